"""Runs recorded events through the pipeline on their own clock, with simulated actions."""

from collections.abc import Callable

from dipecs_agent import DecisionRouter, Route
from dipecs_core import Pipeline, PolicyEngine, TraceEngine, known_targets, simulate
from dipecs_daemon.config.schema import Config
from dipecs_daemon.pipeline.model_store import ModelStore
from dipecs_spec import Gate, GoldenTrace, IdSource, ReplayResult, Router, WindowLine, counted_ids
from dipecs_spec.raw import RawEvent
from dipecs_spec.sanitized import SanitizedEvent
from dipecs_spec.vocabulary import SourceTier

#: Rows arrive a little out of order. One that is this much earlier has another clock.
_CLOCK_STEP_MS = 86_400_000


class Replay:
    """``emit`` is given each window as it closes. Only ``predict`` keeps a model.

    ``advised`` wraps the router, to add the answers of a language model.
    """

    def __init__(
        self,
        routes: tuple[Route, ...],
        config: Config,
        emit: Callable[[WindowLine], None],
        *,
        early_close: bool,
        predict: bool,
        advised: Callable[[Router, IdSource], Router] = lambda router, _: router,
    ) -> None:
        self._ids = counted_ids()
        self._pipeline = Pipeline(
            self._ids, window_secs=config.window_secs, early_close=early_close
        )
        self._router = advised(DecisionRouter(routes, ids=self._ids), self._ids)
        self._policy = PolicyEngine()
        self._settings = config.policy
        self._habits = ModelStore({}, 0) if predict else None
        self._emit = emit
        self._latest_ms = -(2**63)

    def raw_event(self, event: RawEvent, clock_ms: int) -> None:
        self._advance(clock_ms)
        self._accept(self._pipeline.air_gap.sanitize(event, SourceTier.PUBLIC_API), clock_ms)

    def sanitized_event(self, event: SanitizedEvent) -> None:
        self._advance(event.timestamp_ms)
        self._accept(event, event.timestamp_ms)

    def golden_trace(self, trace: GoldenTrace, routes: tuple[Route, ...]) -> ReplayResult:
        """A trace is a window of its own, decided by the backends that are to match it."""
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

    def _accept(self, event: SanitizedEvent, clock_ms: int) -> None:
        if self._habits:
            self._habits.learn(event)
        self._pipeline.accept(event, clock_ms)

    def _close(self, clock_ms: int) -> None:
        context = self._pipeline.windows.close(clock_ms)
        if context is None:
            return
        forecast = self._habits.forecast(context.window_end_ms) if self._habits else ()
        situation = self._pipeline.presence.situation(forecast)
        batch = self._router.decide(context, situation)
        gate = Gate(settings=self._settings, known=known_targets(batch, context, situation))
        ruling = self._policy.evaluate(batch, situation, gate)
        results = tuple(map(simulate, ruling.authorized))
        self._emit(WindowLine(context, batch, ruling.verdicts, results))
