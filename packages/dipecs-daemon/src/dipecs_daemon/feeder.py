"""A user's desktop events, sent to the system daemon as hints. Text stops here."""

import logging
import os
import signal
from collections.abc import AsyncIterator
from pathlib import Path

import trio

from dipecs_collector.tracker import AppTracker
from dipecs_core.air_gap import PrivacyAirGap
from dipecs_core.bus import ActionBus
from dipecs_core.redaction import redact
from dipecs_daemon.config import SourceSettings, load_config
from dipecs_daemon.control.client import Client
from dipecs_daemon.control.messages import MAX_FED_EVENTS, FeedEvents
from dipecs_daemon.control.protocol import ControlError
from dipecs_daemon.errors import BadInput
from dipecs_daemon.places import SYSTEM_SOCKET
from dipecs_daemon.sources import desktop_sources
from dipecs_daemon.supervisor import start_sources

#: Status reports go out this often even without events, so a restarted daemon learns of us.
REPORT_SECS = 60

log = logging.getLogger(__name__)


async def feed_system_daemon(
    settings: SourceSettings,
    config_file: Path | None = None,
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
) -> None:
    """SIGHUP starts it anew with the config's ``[sources]``, if those have changed."""
    with trio.open_signal_receiver(signal.SIGHUP) as hangups:
        while True:
            async with trio.open_nursery() as nursery:
                await nursery.start(_feed, settings)
                task_status.started()
                task_status = trio.TASK_STATUS_IGNORED
                settings = await _changed(settings, config_file, hangups)
                nursery.cancel_scope.cancel()


async def _changed(
    in_force: SourceSettings, config_file: Path | None, hangups: AsyncIterator[int]
) -> SourceSettings:
    while True:
        await anext(hangups)
        try:
            if (settings := load_config(config_file).sources) != in_force:
                return settings
        except BadInput as error:
            log.error("%s; the settings in force stay", error.message)


async def _feed(settings: SourceSettings, task_status: trio.TaskStatus[None]) -> None:
    """Events that the daemon cannot take are dropped: they would be stale by its return."""
    bus, air_gap = ActionBus(MAX_FED_EVENTS), PrivacyAirGap()
    excluded = tuple(str(folder.expanduser().resolve()) for folder in settings.excluded)
    with AppTracker(uid=os.geteuid()) as tracker:
        async with trio.open_nursery() as nursery:
            sources = await start_sources(nursery, desktop_sources(settings, tracker), bus)
            task_status.started()
            wait_secs, was_heard = 0, True
            while True:
                envelopes = []
                with trio.move_on_after(wait_secs):
                    envelopes = await bus.receive_raw_events()
                wait_secs = REPORT_SECS
                request = FeedEvents(
                    events=tuple(redact(e.event, air_gap.sanitize(e.event)) for e in envelopes),
                    sources={source.name: source.status() for source in sources},
                    exclude_folders=excluded,
                )
                try:
                    await trio.to_thread.run_sync(_send, request, abandon_on_cancel=True)
                    was_heard = True
                except (OSError, ControlError) as error:
                    if was_heard:
                        log.warning("the system daemon takes no events: %s", error)
                    was_heard = False


def _send(request: FeedEvents) -> None:
    with Client(SYSTEM_SOCKET, timeout_secs=5) as client:
        client.call(request)
