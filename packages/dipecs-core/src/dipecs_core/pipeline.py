"""The synchronous steps that the live daemon, replay and tests all drive."""

from collections.abc import Callable

from dipecs_core.presence import Presence
from dipecs_core.privacy.air_gap import PrivacyAirGap
from dipecs_core.privacy.handles import Handles
from dipecs_core.windows import WindowAggregator
from dipecs_spec.decisions.actions import ActionResult, AuthorizedAction, Outcome
from dipecs_spec.decisions.context import StructuredContext
from dipecs_spec.decisions.intents import IntentBatch
from dipecs_spec.decisions.situation import Situation
from dipecs_spec.ids import IdSource
from dipecs_spec.sanitized import FileActivity, SanitizedEvent


class Pipeline:
    """One owner's way from a raw event to a closed window."""

    def __init__(
        self,
        ids: IdSource,
        *,
        window_secs: float = 10,
        early_close: bool = True,
        handles: Handles | None = None,
    ) -> None:
        self.air_gap = PrivacyAirGap(ids=ids, handles=handles)
        self.windows = WindowAggregator(window_secs, early_close=early_close, ids=ids)
        self.presence = Presence()

    def accept(self, event: SanitizedEvent, now_ms: int) -> bool:
        """False if the window had no room for the event. Its state counts all the same."""
        self.presence.update(event.event_type)
        return self.windows.push(event, now_ms)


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
