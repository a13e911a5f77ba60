"""Which files apps open, and which downloads finish."""

from dipecs_collector.files.monitor import FanotifyMonitor

__all__ = ["FanotifyMonitor"]
