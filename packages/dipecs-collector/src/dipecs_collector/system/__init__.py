"""Battery, network and memory readings."""

from dipecs_collector.system.source import SystemSource

__all__ = ["SystemSource"]
