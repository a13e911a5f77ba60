"""Replays a golden trace, and compares the events, intents and actions with the recorded ones."""

from collections.abc import Iterator
from itertools import chain, repeat, zip_longest
from typing import Any

import attrs

from dipecs_core.pipeline import Pipeline
from dipecs_core.windows import build_context
from dipecs_spec.codec import to_json, unstructure
from dipecs_spec.decisions.situation import Router
from dipecs_spec.decisions.trace import GoldenTrace, ReplayResult, WindowLine
from dipecs_spec.ids import IdSource, random_id
from dipecs_spec.vocabulary import SourceTier

#: Ids and times differ from run to run. The original has no handles and no ``is_idle``.
_NOT_COMPARED = {"event_id", "intent_id", "timestamp_ms", "handle", "is_idle"}


class TraceEngine:
    def __init__(self, router: Router, *, ids: IdSource = random_id) -> None:
        self._router = router
        self._ids = ids

    def replay(self, trace: GoldenTrace) -> WindowLine:
        """Decide the window again, in its recorded situation, with simulated actions."""
        pipeline = Pipeline(self._router, ids=self._ids)
        tiers = chain(trace.source_tiers, repeat(SourceTier.PUBLIC_API))
        events = list(map(pipeline.sanitize, trace.raw_events, tiers))
        context = build_context(self._ids(), trace.window_start_ms, trace.window_end_ms, events)
        return pipeline.decide(context, trace.situation, gate=trace.gate).simulated(context)

    def verify(self, trace: GoldenTrace, replayed: WindowLine | None = None) -> ReplayResult:
        """Compare with the recording. If other backends decided it, compare only the events."""
        line = replayed or self.replay(trace)
        events = _compare("event", trace.expected_sanitized, line.context.events)
        result = ReplayResult(
            trace_id=trace.trace_id, sanitization_match=not events, sanitization_divergences=events
        )
        if trace.expected_intents.model != line.decision.model:
            return result
        intents = _compare("intent", trace.expected_intents.intents, line.decision.intents)
        actions = _compare(
            "action",
            tuple({"type": a.action_type, "target": a.target} for a in trace.expected_actions),
            tuple({"type": a.action_type, "target": a.target} for a in line.results),
        )
        return attrs.evolve(
            result,
            policy_match=not intents,
            policy_divergences=intents,
            execution_match=not actions,
            execution_divergences=actions,
        )


def _compare(name: str, recorded: tuple[object, ...], now: tuple[object, ...]) -> tuple[str, ...]:
    return tuple(_differences(name, unstructure(recorded), unstructure(now)))


def _differences(path: str, recorded: Any, now: Any) -> Iterator[str]:
    if isinstance(recorded, dict) and isinstance(now, dict):
        for key in sorted((recorded.keys() | now.keys()) - _NOT_COMPARED):
            yield from _differences(f"{path}.{key}", recorded.get(key), now.get(key))
    elif isinstance(recorded, list) and isinstance(now, list):
        for index, pair in enumerate(zip_longest(recorded, now)):
            yield from _differences(f"{path}[{index}]", *pair)
    elif recorded != now:
        yield f"{path}: recorded {to_json(recorded)}, now {to_json(now)}"
