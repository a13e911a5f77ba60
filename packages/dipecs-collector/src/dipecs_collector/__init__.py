"""The sources of DiPECS: processes, files, pressure and the desktop.

The names here are public. The modules behind them may change.
"""

from dipecs_collector.binder import BinderProbe
from dipecs_collector.ebpf import EbpfSource
from dipecs_collector.files import FanotifyMonitor
from dipecs_collector.proc_reader import Change, ProcessChange, ProcReader
from dipecs_collector.proc_source import ProcSource
from dipecs_collector.tracker import AppTracker

__all__ = [
    "AppTracker",
    "BinderProbe",
    "Change",
    "EbpfSource",
    "FanotifyMonitor",
    "ProcReader",
    "ProcSource",
    "ProcessChange",
]
