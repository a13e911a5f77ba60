"""The life of a daemon: start, collect and process, and stop without leaving a change behind."""

import contextlib
import logging
import os
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

import attrs
import trio

from dipecs_collector import AppTracker, EventFilePosition, LaunchProfiler
from dipecs_core import redact
from dipecs_core.stores import ResilientDatabase
from dipecs_daemon.config.schema import Config
from dipecs_daemon.control.client import daemon_answers
from dipecs_daemon.errors import BadInput, Failure
from dipecs_daemon.lifecycle.health import HealthMonitor
from dipecs_daemon.lifecycle.lock import removal_check
from dipecs_daemon.lifecycle.sd_notify import Systemd
from dipecs_daemon.lifecycle.supervisor import start_sources
from dipecs_daemon.paths import SOCKET_NAME, SYSTEM_SOCKET, DaemonPaths, make_fallback_folder
from dipecs_daemon.pipeline.trace_files import TraceFile
from dipecs_daemon.runtime import Runtime
from dipecs_daemon.server.operations import Operations
from dipecs_daemon.server.socket import ControlServer
from dipecs_daemon.status_items import TroubleKind
from dipecs_daemon.wiring.dispatch import finish, process
from dipecs_daemon.wiring.extensions import run_extensions
from dipecs_daemon.wiring.forwarder import feed_system_daemon
from dipecs_daemon.wiring.sources import all_sources
from dipecs_spec import Source
from dipecs_spec.profiles import LaunchObservation

#: How long the last actions may take once the daemon is told to stop.
GRACE_SECS = 2
#: How often the daemon looks whether a system daemon has started, or its state was deleted.
LOOK_SECS = 30

log = logging.getLogger(__name__)


@attrs.frozen(kw_only=True)
class Options:
    places: DaemonPaths
    config: Config
    config_file: Path | None
    dry_run: bool
    scope: int | None
    events_file: Path | None
    trace_output: TraceFile | None
    recording: TraceFile | None
    record_private_text: bool
    #: Each gives a device its seat, and returns the sources that serve it.
    devices: Sequence[Callable[[Runtime], Sequence[Source]]] = ()


async def serve(options: Options, tell_parent: Callable[[], None]) -> None:
    """Run until SIGINT or SIGTERM. Beside a system daemon, a user's daemon only feeds it."""
    stop, systemd = trio.Event(), Systemd()

    def ready() -> None:
        tell_parent()
        systemd.ready()

    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is a runtime to reload
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_watch_signals, signals, stop, systemd)
            nursery.start_soon(systemd.ping_watchdog)
            if not _must_hand_over(options):
                await _run(options, ready, stop)
            if not stop.is_set():
                log.info("a system daemon is running, so this one only feeds it desktop events")
                await nursery.start(feed_system_daemon, options.config.sources, options.config_file)
                ready()
                await stop.wait()
            nursery.cancel_scope.cancel()


async def _watch_signals(signals: AsyncIterator[int], stop: trio.Event, systemd: Systemd) -> None:
    async for _ in signals:
        systemd.stopping()
        stop.set()


async def _reload_on_hangup(runtime: Runtime) -> None:
    with trio.open_signal_receiver(signal.SIGHUP) as hangups:
        async for _ in hangups:
            try:
                runtime.reload()
            except BadInput as error:
                log.error("%s; the settings in force stay", error.message)


async def _note_standstills(troubles: HealthMonitor) -> None:
    with trio.open_signal_receiver(signal.SIGCONT) as continuations:
        async for _ in continuations:
            # systemd follows each SIGTERM with a SIGCONT. By then this task has been cancelled.
            await trio.sleep(0.5)
            message = "dipecsd was stopped and has been continued; it may have missed events"
            troubles.note(TroubleKind.STANDSTILL, message)


async def _listen(nursery: trio.Nursery, runtime: Runtime, places: DaemonPaths) -> None:
    server = ControlServer(Operations(runtime).perform)
    try:
        await nursery.start(server.run, places.socket)
    except Failure as refusal:
        socket = make_fallback_folder(places.state_dir) / SOCKET_NAME
        await nursery.start(server.run, socket)
        message = f"{refusal.message}; the socket is {socket} until dipecsd is restarted"
        runtime.troubles.note(TroubleKind.SOCKET, message)


def _must_hand_over(options: Options) -> bool:
    if options.devices:  # a system daemon does not serve this user's phone
        return False
    return os.geteuid() != 0 and options.scope is None and daemon_answers(SYSTEM_SOCKET)


async def _run(options: Options, ready: Callable[[], None], stop: trio.Event) -> None:
    troubles = HealthMonitor()
    with (
        contextlib.closing(ResilientDatabase(options.places.database, troubles)) as database,
        AppTracker(scope=options.scope, uid=os.geteuid() or None) as tracker,
    ):
        runtime = Runtime(
            options.config,
            database,
            tracker,
            config_file=options.config_file,
            dry_run=options.dry_run,
            troubles=troubles,
        )
        was_deleted = removal_check(options.places)
        tracker.spare_children()
        _attach_trace_files(runtime, options)
        undo: Callable[[], int] = (lambda: 0) if options.dry_run else runtime.leases.undo
        if left_over := undo():
            log.info("undid %d changes that the last run left behind", left_over)
        try:
            async with trio.open_nursery() as processing:
                await processing.start(process, runtime)
                async with trio.open_nursery() as edges:
                    # A repair may have lost the undo of a change that is in force.
                    edges.start_soon(database.run, undo)
                    edges.start_soon(_reload_on_hangup, runtime)
                    edges.start_soon(_note_standstills, troubles)
                    edges.start_soon(run_extensions, runtime)
                    await _start_sources(edges, runtime, options)
                    await _listen(edges, runtime, options.places)
                    log.info("dipecsd is ready, pid %d", os.getpid())
                    ready()
                    while not (stop.is_set() or _must_hand_over(options) or was_deleted()):
                        with trio.move_on_after(LOOK_SECS):
                            await stop.wait()
                    edges.cancel_scope.cancel()
                await finish(runtime, GRACE_SECS)
                processing.cancel_scope.cancel()
        finally:
            undo()
    log.info("dipecsd has stopped acting")
    if was_deleted() and not stop.is_set():
        raise Failure(f"the state in {options.places.state_dir} was deleted; start dipecsd again")


def _attach_trace_files(runtime: Runtime, options: Options) -> None:
    if options.trace_output:
        runtime.listeners.append(options.trace_output.window_line)
    if options.recording:
        runtime.listeners.append(options.recording.golden_trace)
        runtime.recorded = (lambda raw, _: raw) if options.record_private_text else redact


async def _note_launches(runtime: Runtime, task_status: trio.TaskStatus[None]) -> None:
    with runtime.tracker.watch_launches() as launches:
        task_status.started()
        async for root in launches:
            runtime.note_launch(root)


async def _learn(runtime: Runtime, observations: AsyncIterator[LaunchObservation]) -> None:
    async for seen in observations:
        try:
            runtime.learn(seen)
        except OSError as error:
            log.warning("a launch profile could not be saved: %s", error)


async def _start_sources(nursery: trio.Nursery, runtime: Runtime, options: Options) -> None:
    settings = runtime.config.sources
    recorder = LaunchProfiler(
        runtime.tracker, exclude=settings.excluded, was_warmed=runtime.was_warmed
    )
    runtime.unrecorded_launches = recorder.unrecorded
    nursery.start_soon(recorder.run)
    nursery.start_soon(_learn, runtime, recorder.observations)
    await nursery.start(_note_launches, runtime)
    positions = runtime.database.table("switches", runtime.uid, EventFilePosition)
    sources = all_sources(settings, runtime.tracker, recorder, options.events_file, positions)
    devices = [source for attach in options.devices for source in attach(runtime)]
    sources = list({source.name: source for source in [*sources, *devices]}.values())
    runtime.sources += await start_sources(nursery, sources, runtime.bus)
