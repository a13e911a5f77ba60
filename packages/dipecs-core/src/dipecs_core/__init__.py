"""The DiPECS pipeline: air gap, windows, policy, traces and stores."""

from dipecs_core.bus import ActionBus, Advice, Envelope
from dipecs_core.catalog.catalog import Catalog
from dipecs_core.decisions import Decision, deciding
from dipecs_core.pipeline import Pipeline, known_targets, simulate
from dipecs_core.policy import LOW_RISK_RELEASE_BYTES, PolicyEngine
from dipecs_core.privacy.air_gap import PrivacyAirGap
from dipecs_core.privacy.handles import Handles
from dipecs_core.privacy.redaction import redact
from dipecs_core.traces import TraceEngine
from dipecs_core.windows import WindowAggregator, build_context

__all__ = [
    "LOW_RISK_RELEASE_BYTES",
    "ActionBus",
    "Advice",
    "Catalog",
    "Decision",
    "Envelope",
    "Handles",
    "Pipeline",
    "PolicyEngine",
    "PrivacyAirGap",
    "TraceEngine",
    "WindowAggregator",
    "build_context",
    "deciding",
    "known_targets",
    "redact",
    "simulate",
]
