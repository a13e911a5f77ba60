"""The DiPECS pipeline: air gap, windows, policy, traces and stores.

The names here are public. The modules behind them may change.
"""

from dipecs_core.air_gap import PrivacyAirGap
from dipecs_core.bus import ActionBus, Envelope
from dipecs_core.policy import PolicyEngine
from dipecs_core.traces import TraceEngine
from dipecs_core.windows import WindowAggregator

__all__ = [
    "ActionBus",
    "Envelope",
    "PolicyEngine",
    "PrivacyAirGap",
    "TraceEngine",
    "WindowAggregator",
]
