"""The sources of DiPECS: processes, files, pressure and the desktop."""

from dipecs_collector.apps.installed import normalised
from dipecs_collector.desktop.focus.source import FocusSource
from dipecs_collector.desktop.notifications import NotificationSource
from dipecs_collector.desktop.screen import ScreenSource
from dipecs_collector.event_file.rows import MAX_LINE_BYTES, LineSplitter, Row, parse_row
from dipecs_collector.event_file.source import EventFileSource, Position
from dipecs_collector.files import FanotifyMonitor
from dipecs_collector.linux.resources import read_resources
from dipecs_collector.linux.transient_errors import is_shortage
from dipecs_collector.pressure import PressureSource
from dipecs_collector.proc_reader import Change, ProcessChange, ProcReader
from dipecs_collector.processes.binder import BinderProbe
from dipecs_collector.processes.ebpf import EbpfSource
from dipecs_collector.processes.proc_events import ProcEventsSource
from dipecs_collector.processes.proc_source import ProcSource
from dipecs_collector.processes.tracker import AppTracker
from dipecs_collector.profiling.command import MAX_SECS, record_command
from dipecs_collector.profiling.profiler import LaunchProfiler
from dipecs_collector.system.source import SystemSource

__all__ = [
    "MAX_LINE_BYTES",
    "MAX_SECS",
    "AppTracker",
    "BinderProbe",
    "Change",
    "EbpfSource",
    "EventFileSource",
    "FanotifyMonitor",
    "FocusSource",
    "LaunchProfiler",
    "LineSplitter",
    "NotificationSource",
    "Position",
    "PressureSource",
    "ProcEventsSource",
    "ProcReader",
    "ProcSource",
    "ProcessChange",
    "Row",
    "ScreenSource",
    "SystemSource",
    "is_shortage",
    "normalised",
    "parse_row",
    "read_resources",
    "record_command",
]
