"""Runs one command and records its launch, with no daemon."""

import os
import resource
import shutil
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import attrs
import trio

from dipecs_collector.linux import libc, procfs
from dipecs_collector.linux.clock import now_ms
from dipecs_collector.linux.path_filter import PathFilter
from dipecs_collector.profiling.footprint import MAX_PROCESSES, Footprint
from dipecs_collector.profiling.layout import LayoutFinder
from dipecs_collector.profiling.trace import loaded_tracer
from dipecs_spec.host.processes import ProcessId
from dipecs_spec.profiles import LaunchObservation
from dipecs_spec.protocols.sources import Unavailable

MAX_COMMAND_SECS = 60.0
#: How long what the command leaves behind is followed after it has stopped reading.
QUIET_SECS = 1.0

_PR_SET_CHILD_SUBREAPER = 36


@attrs.frozen
class RecordedCommand:
    """``status`` is None if the command is still running, and negative after a signal."""

    observation: LaunchObservation
    status: int | None
    was_interrupted: bool


@contextmanager
def _adopting_orphans() -> Iterator[None]:
    libc.call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        libc.call("prctl", _PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


async def record_command(
    app: str,
    command: Sequence[str],
    *,
    exclude: Sequence[Path] = (),
    stdout_to_stderr: bool = False,
) -> RecordedCommand:
    """Record until the command ends, SIGINT or SIGTERM comes, or a minute has passed.

    The signal is passed on. After the minute the command is left running. Raises ``OSError`` if
    it cannot be started.
    """
    path_filter = PathFilter(exclude)
    started_ms = now_ms()
    read_before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock
    interrupted = False
    with (
        trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals,
        _adopting_orphans(),
        Footprint(path_filter) as footprint,
    ):
        try:
            footprint.start_trace(footprint.enter_context(loaded_tracer()), os.geteuid())
        except Unavailable:
            footprint.start_watch()
        if footprint.trace:
            footprint.trace.add(os.getpid(), only_children=True)
        tree = _Tree(footprint)
        root = os.posix_spawnp(  # noqa: ASYNC221 (a Popen could not be left running)
            command[0],
            list(command),
            os.environ,
            file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)] * stdout_to_stderr,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these
        )
        program = os.path.realpath(shutil.which(command[0]) or command[0])
        tree.root, tree.executable = root, program

        async def stop_on_signal() -> None:
            nonlocal interrupted
            number = await anext(signals)
            interrupted = True
            await trio.sleep(0.3)  # a terminal sends Ctrl-C to the command too
            with suppress(PermissionError):
                os.kill(root, number)
            nursery.cancel_scope.cancel()

        with trio.move_on_after(MAX_COMMAND_SECS):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(stop_on_signal)
                await trio.to_thread.run_sync(tree.follow)
                nursery.cancel_scope.cancel()
        status = tree.reap()
        read = 512 * (resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock - read_before)
        footprint.read_bytes = max(footprint.read_bytes or 0, read)
        launch = LaunchObservation(
            app=app,
            uid=os.geteuid(),
            started_ms=started_ms,
            executable=None if path_filter.is_excluded(tree.executable or "") else tree.executable,
            files=(),
            read_bytes=None,
            saw_every_open=bool(
                footprint.trace and footprint.trace.is_complete() and not interrupted
            ),
            layout=tree.finder.layout(path_filter),
        )
        seen = await trio.to_thread.run_sync(footprint.observe, launch, [program])
    return RecordedCommand(seen, status, interrupted)


class _Tree:
    """Follows the command's process tree, including orphans reparented to this process."""

    def __init__(self, footprint: Footprint) -> None:
        self.root = 0
        self.executable: str | None = None
        self.finder = LayoutFinder(os.geteuid())
        self._footprint = footprint
        self._earlier_children = set(procfs.children(os.getpid()))

    def reap(self) -> int | None:
        """Reap ended children, which frees their pids, and return the root's status."""
        for pid in set(procfs.children(os.getpid())) - self._earlier_children - {self.root}:
            os.waitpid(pid, os.WNOHANG)
        ended, status = os.waitpid(self.root, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if ended else None

    def follow(self) -> None:
        began = busy_at = time.monotonic()
        alive: set[ProcessId] = set()
        children: set[int] = {self.root}
        inspected = None
        while True:
            trio.from_thread.check_cancelled()
            cpu, progress = time.thread_time(), self._footprint.progress
            orphans = set(procfs.children(os.getpid())) - self._earlier_children
            for pid in (children | orphans) - {process.pid for process in alive}:
                with suppress(OSError):
                    status = procfs.status(pid)
                    if not status.has_ended and len(alive) < MAX_PROCESSES:
                        alive.add(status.id)
            if not alive:
                return
            with suppress(OSError):
                self.executable = procfs.executable(self.root)
            if inspected != self.executable:
                inspected = self.executable
                self.finder.inspect(self.root)
            alive, children = self._footprint.sample(alive)
            now, pids = time.monotonic(), {process.pid for process in alive}
            if self.root in pids or self._footprint.progress > progress:
                busy_at = now
            elif now > busy_at + QUIET_SECS:
                return
            secs = max(min((now - began) / 50, 0.1), 0.001, time.thread_time() - cpu)
            if not self._footprint.trace:
                self._footprint.catch_reads(alive, secs, sleep_ratio=2)
            elif alive:
                time.sleep(secs)
