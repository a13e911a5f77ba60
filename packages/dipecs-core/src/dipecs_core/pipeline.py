"""The one synchronous path from a raw event to authorized actions.

The live daemon, replay and library users all call it. Time and ids are passed in.
"""

from collections.abc import Callable

import attrs

from dipecs_core.policy import PolicyEngine
from dipecs_core.presence import Presence
from dipecs_core.privacy.air_gap import PrivacyAirGap
from dipecs_core.privacy.handles import Handles
from dipecs_core.windows import WindowAggregator
from dipecs_spec import (
    ActionResult,
    AuthorizedAction,
    Gate,
    IdSource,
    IntentBatch,
    Outcome,
    PolicySettings,
    RawEvent,
    Router,
    SanitizedEvent,
    Situation,
    StructuredContext,
    SuggestedAction,
    Verdict,
    WindowLine,
    random_id,
)
from dipecs_spec.sanitized import FileActivity
from dipecs_spec.vocabulary import SourceTier


@attrs.frozen
class Decision:
    """What was proposed, what the policy saw, and what it allowed."""

    batch: IntentBatch
    gate: Gate
    verdicts: tuple[Verdict, ...]
    authorized: tuple[AuthorizedAction, ...]

    def simulated(self, context: StructuredContext) -> WindowLine:
        """The window's trace line, with no action carried out."""
        return WindowLine(context, self.batch, self.verdicts, tuple(map(simulate, self.authorized)))


class Pipeline:
    """Air gap, window, router and policy for one user or phone.

    ``in_catalog`` tells whether a target that no event has named is a known app or file handle.
    """

    def __init__(
        self,
        router: Router,
        settings: PolicySettings | None = None,
        *,
        window_secs: float = 10,
        early_close: bool = True,
        ids: IdSource = random_id,
        handles: Handles | None = None,
        in_catalog: Callable[[str], bool] | None = None,
    ) -> None:
        self.router = router
        self.settings = settings or PolicySettings()
        self.windows = WindowAggregator(window_secs, early_close=early_close, ids=ids)
        self.presence = Presence()
        self._air_gap = PrivacyAirGap(ids=ids, handles=handles)
        self._in_catalog = in_catalog

    def push(self, event: RawEvent, now_ms: int, tier: SourceTier | None = None) -> SanitizedEvent:
        """Sanitize an event and add it to the open window."""
        sanitized = self.sanitize(event, tier)
        self.push_sanitized(sanitized, now_ms)
        return sanitized

    def sanitize(self, event: RawEvent, tier: SourceTier | None = None) -> SanitizedEvent:
        return self._air_gap.sanitize(event, tier)

    def push_sanitized(self, event: SanitizedEvent, now_ms: int) -> bool:
        """False if the window is full. The event still updates the focus and the readings."""
        self.presence.update(event.event_type)
        return self.windows.push(event, now_ms)

    def close_window(self, now_ms: int) -> StructuredContext | None:
        """None if no window is open."""
        return self.windows.close(now_ms)

    def decide(
        self,
        context: StructuredContext,
        situation: Situation | None = None,
        *,
        paused: bool = False,
        gate: Gate | None = None,
    ) -> Decision:
        """Ask the router about a window, and put its proposals to the policy.

        The default situation is what the events have told. Pass ``gate`` to replay a recorded one.
        """
        situation = situation or self.presence.situation()
        batch = self.router.decide(context, situation)
        if gate:
            return judge(batch, situation, gate)
        known = known_targets(batch, context, situation, self._in_catalog)
        return self.authorize(batch, situation, known, paused=paused)

    def authorize(
        self,
        batch: IntentBatch,
        situation: Situation,
        known: frozenset[str],
        *,
        paused: bool = False,
        granted: SuggestedAction | None = None,
    ) -> Decision:
        """Put a batch to the policy. ``known`` and ``granted`` are as in ``Gate``."""
        gate = Gate(settings=self.settings, known=known, paused=paused, granted=granted)
        return judge(batch, situation, gate)


def judge(batch: IntentBatch, situation: Situation, gate: Gate) -> Decision:
    ruling = PolicyEngine().evaluate(batch, situation, gate)
    return Decision(batch, gate, ruling.verdicts, ruling.authorized)


def known_targets(
    batch: IntentBatch,
    context: StructuredContext,
    situation: Situation,
    in_catalog: Callable[[str], bool] | None = None,
) -> frozenset[str]:
    """Those of the batch's targets that a source has named, or that the catalog knows."""
    named = {situation.focused}
    for event in context.events:
        named.add(event.app_package)
        if isinstance(event.event_type, FileActivity):
            named.update((event.event_type.handle, event.event_type.opens_with))
    for prediction in situation.forecast:
        named.add(prediction.app)
    return frozenset(
        target
        for intent in batch.intents
        for action in intent.suggested_actions
        if (target := action.target) and (target in named or (in_catalog and in_catalog(target)))
    )


def simulate(authorized: AuthorizedAction) -> ActionResult:
    """The result of an action in a replay or a dry run."""
    action = authorized.action
    return ActionResult(
        action_type=action.action_type,
        target=action.target,
        latency_us=0,
        outcome=Outcome.SIMULATED if action.target else Outcome.NOTHING_TO_DO,
    )
