"""Runs recorded events through the pipeline on their own clock, with simulated actions."""

from collections.abc import Callable

from dipecs_agent import DecisionRouter, Route
from dipecs_core import Pipeline, TraceEngine
from dipecs_daemon.config.schema import Config
from dipecs_daemon.pipeline.model_store import ModelStore
from dipecs_spec import GoldenTrace, IdSource, ReplayResult, Router, WindowLine, counted_ids
from dipecs_spec.raw import RawEvent
from dipecs_spec.sanitized import SanitizedEvent
from dipecs_spec.vocabulary import SourceTier

#: Rows arrive a little out of order. One that is this much earlier has another clock.
_CLOCK_STEP_MS = 86_400_000


class Replay:
    """``emit`` is given each window as it closes. Only ``predict`` keeps a model.

    ``wrap_router`` can add the answers of a language model.
    """

    def __init__(
        self,
        routes: tuple[Route, ...],
        config: Config,
        emit: Callable[[WindowLine], None],
        *,
        early_close: bool,
        predict: bool,
        wrap_router: Callable[[Router, IdSource], Router],
    ) -> None:
        self._ids = counted_ids()
        self._pipeline = Pipeline(
            wrap_router(DecisionRouter(routes, ids=self._ids), self._ids),
            config.policy,
            window_secs=config.window_secs,
            early_close=early_close,
            ids=self._ids,
        )
        self._model = ModelStore({}, 0) if predict else None
        self._emit = emit
        self._latest_ms = -(2**63)

    def raw_event(self, event: RawEvent, clock_ms: int) -> None:
        self._advance(clock_ms)
        self._learn(self._pipeline.push(event, clock_ms, SourceTier.PUBLIC_API))

    def sanitized_event(self, event: SanitizedEvent) -> None:
        self._advance(event.timestamp_ms)
        self._pipeline.push_sanitized(event, event.timestamp_ms)
        self._learn(event)

    def golden_trace(self, trace: GoldenTrace, routes: tuple[Route, ...]) -> ReplayResult:
        """Replay a golden trace as one window, with these backends, and compare the result."""
        self.finish()
        engine = TraceEngine(DecisionRouter(routes, ids=self._ids), ids=self._ids)
        line = engine.replay(trace)
        self._emit(line)
        return engine.verify(trace, line)

    def finish(self) -> None:
        self._close(self._latest_ms)

    def _advance(self, clock_ms: int) -> None:
        if clock_ms < self._latest_ms - _CLOCK_STEP_MS:  # the window would wait for its return
            self.finish()
            self._latest_ms = clock_ms
        elif self._pipeline.windows.is_expired(clock_ms):
            self._close(clock_ms)
        self._latest_ms = max(self._latest_ms, clock_ms)

    def _learn(self, event: SanitizedEvent) -> None:
        if self._model:
            self._model.learn(event)

    def _close(self, clock_ms: int) -> None:
        if context := self._pipeline.close_window(clock_ms):
            forecast = self._model.forecast(context.window_end_ms) if self._model else ()
            decision = self._pipeline.decide(context, self._pipeline.presence.situation(forecast))
            self._emit(decision.simulated(context))
