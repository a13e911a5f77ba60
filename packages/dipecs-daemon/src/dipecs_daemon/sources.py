"""The sources that a daemon runs."""

from pathlib import Path

from dipecs_collector.binder import BinderProbe
from dipecs_collector.desktop.focus import FocusSource
from dipecs_collector.desktop.notifications import NotificationSource
from dipecs_collector.desktop.screen import ScreenSource
from dipecs_collector.ebpf import EbpfSource
from dipecs_collector.event_file import EventFileSource, Position
from dipecs_collector.files import FanotifyMonitor
from dipecs_collector.pressure import PressureSource
from dipecs_collector.proc_events import ProcEventsSource
from dipecs_collector.proc_source import ProcSource
from dipecs_collector.recorder import LaunchRecorder
from dipecs_collector.system import SystemSource
from dipecs_collector.tracker import AppTracker
from dipecs_daemon.config import SourceSettings
from dipecs_daemon.supervisor import SwitchedOff
from dipecs_spec.catalog import Table
from dipecs_spec.sources import Source


def desktop_sources(settings: SourceSettings, tracker: AppTracker) -> list[Source]:
    """Those that need the user's session."""
    return _enabled(settings, [NotificationSource(tracker), ScreenSource(), FocusSource(tracker)])


def all_sources(
    settings: SourceSettings,
    tracker: AppTracker,
    recorder: LaunchRecorder | None,
    events_file: Path | None,
    positions: Table[Position] | None = None,
) -> list[Source]:
    ebpf = EbpfSource(tracker)
    machine: list[Source] = [
        ProcSource(tracker),
        ProcEventsSource(tracker),
        ebpf,
        BinderProbe(ebpf.ring, tracker, is_scoped=tracker.scope is not None),
        FanotifyMonitor(tracker, exclude=settings.excluded, recorder=recorder),
        PressureSource(tracker.scope),
        SystemSource(tracker.scope),
    ]
    events: Source = (
        EventFileSource(events_file, positions)
        if events_file
        else SwitchedOff("events", "no file was given", "start dipecsd with --events FILE")
    )
    adb = SwitchedOff("adb", "no phone was given", "start dipecsd with --adb")
    return [*_enabled(settings, machine), *desktop_sources(settings, tracker), events, adb]


def _enabled(settings: SourceSettings, sources: list[Source]) -> list[Source]:
    disabled = {name.value for name in settings.disabled}
    remedy = "take it out of sources.disabled"
    return [
        SwitchedOff(source.name, "the config disables it", remedy)
        if source.name in disabled
        else source
        for source in sources
    ]
