"""Explains one decision record in sentences, for ``why``, ``top`` and the report."""

from collections.abc import Iterator

from dipecs_daemon.formatting import DENIALS, duration, listed, percent, size
from dipecs_daemon.views.text import (
    HINTS,
    ROUTES,
    SIGNALS,
    SKIP_REASONS,
    TRIGGERS,
    grouped,
    result_sentences,
    settlement_sentence,
    verb_phrase,
)
from dipecs_spec import (
    ActionType,
    ActionUrgency,
    Arrival,
    DecisionOutcome,
    DecisionRecord,
    HeldBack,
    Intent,
    IntentBatch,
    OpenApp,
    Outcome,
    Prediction,
    Situation,
    SkipReason,
    Trigger,
    Verdict,
)
from dipecs_spec.vocabulary import SemanticHint

QUIET = frozenset({DecisionOutcome.NOTHING_TO_DO})
NOTABLE = frozenset(DecisionOutcome) - QUIET

_MAX_APPS = 3
_MAX_CANDIDATES = 4
_ARRIVALS = {
    Arrival.START: "DiPECS had just started",
    Arrival.LOGIN: "You had just logged in",
    Arrival.UNLOCK: "You had just unlocked the screen",
    Arrival.RESUME: "The machine or its screen had just woken up",
    None: "Some of your apps were no longer in memory",
}


def explain(record: DecisionRecord, app: str | None = None) -> Iterator[str]:
    """Describe each step of the decision. With ``app``, leave out actions on other apps."""
    fill = _fill_sentence(record)
    if not (fill and record.trigger is Trigger.RECHECK):
        yield _trigger(record)
    if fill:
        yield fill
    if record.decision and record.trigger in (Trigger.WINDOW, Trigger.RECHECK, Trigger.ADVICE):
        yield from _routes(record.decision)
    if record.situation and record.situation.forecast:
        yield _candidates(record.situation.forecast, app)
    yield from skip_sentences(record, app)
    yield from _verdicts(record, app)
    yield from result_sentences(e for e in record.results if _is_about(e.target, app))
    yield from (settlement_sentence(e) for e in record.settlements if _is_about(e.app, app))
    if record.error:
        yield f"The decision ended with {record.error}. The daemon's log says where."


def one_line_summary(record: DecisionRecord) -> str:
    """Summarize what was done or refused. Routine keep actions come last."""
    results = [e for e in record.results if e.target and e.outcome is not Outcome.NOTHING_TO_DO]
    kept = [
        each
        for each in results
        if each.action_type is ActionType.KEEP_ALIVE and each.outcome is Outcome.DONE
    ]
    sentences = list(result_sentences(each for each in results if each not in kept))
    for group in grouped((e for e in record.verdicts if e.action.target), lambda e: e.reason):
        if reason := group[0].reason:
            actions = verb_phrase((verdict.action for verdict in group), "or")
            sentences.append(f"Did not {actions}: {DENIALS[reason]}.")
    if kept:
        sentences.append(f"Kept {listed(list(dict.fromkeys(e.target or '' for e in kept)))}.")
    return " ".join(sentences or skip_sentences(record, None)) or _trigger(record)


def is_notable(record: DecisionRecord, app: str | None) -> bool:
    """Whether an action was proposed (on ``app``, if given), a model was asked, or it crashed."""
    if record.decision is None or any(routing.sent for routing in record.decision.routes):
        return True
    if app is None:
        return record.outcome in NOTABLE
    return any(verdict.action.target == app for verdict in record.verdicts)


def skip_sentences(record: DecisionRecord, app: str | None) -> Iterator[str]:
    """Describe the actions that a planner skipped, with one sentence for each reason."""
    skipped = record.decision.held_back if record.decision else ()
    for group in grouped((e for e in skipped if _is_about(e.target, app)), lambda e: e.reason):
        figures = _figures(group[0], record.situation) if len(group) == 1 else None
        detail = f" ({figures})" if figures else ""
        yield f"Did not {verb_phrase(group, 'or')}: {SKIP_REASONS[group[0].reason]}{detail}."


def _is_about(target: str | None, app: str | None) -> bool:
    return target is not None and app in (None, target)


def _trigger(record: DecisionRecord) -> str:
    if record.trigger is not Trigger.WINDOW:
        return f"{TRIGGERS[record.trigger]}."
    apps: dict[tuple[str, tuple[SemanticHint, ...]], list[str]] = {}
    for signal in record.signals:
        apps.setdefault((signal.kind, signal.hints), []).extend(filter(None, [signal.app]))
    phrases = []
    for (kind, hints), names in apps.items():
        if len(names) > _MAX_APPS + 1:
            names = [*names[-_MAX_APPS:], f"{len(names) - _MAX_APPS} more"]
        phrase = SIGNALS.get(kind, kind).replace("APP", listed(names) or "an app", 1)
        phrases.append(f"{phrase} about {listed([HINTS[h] for h in hints])}" if hints else phrase)
    return f"{TRIGGERS[record.trigger]} {'; '.join(phrases) or 'events'}."


def _fill_sentence(record: DecisionRecord) -> str | None:
    intents = record.decision.intents if record.decision else ()
    launches = (each for each in intents if isinstance(each.intent_type, OpenApp))
    actions = (action for each in launches for action in each.suggested_actions)
    fill = ActionType.PRE_WARM_PROCESS, ActionUrgency.IDLE_TIME
    if record.situation and any((each.action_type, each.urgency) == fill for each in actions):
        return (
            f"{_ARRIVALS[record.situation.arrival]}, so spare memory was to be filled with the apps"
            " that you use regularly, likeliest first."
        )
    return None


def _routes(batch: IntentBatch) -> Iterator[str]:
    reasons: dict[str, list[str]] = {}
    for routing in batch.routes:
        reasons.setdefault(ROUTES[routing.route], []).append(routing.reason.rstrip("."))
    if reasons:
        asked = [f"{who} ({'; '.join(dict.fromkeys(why))})" for who, why in reasons.items()]
        yield f"Routing: {listed(asked)}."
    for routing in batch.routes:
        if routing.error:
            yield f"No answer from {ROUTES[routing.route]}: {routing.error.rstrip('.')}."
        if routing.sent:
            yield "This is all the text that the model was given:"
            yield from (f"  | {line}" for line in routing.sent.splitlines())
        if routing.placeholders:
            yield f"Names that were not sent: {listed(routing.placeholders)}."


def _candidates(forecast: tuple[Prediction, ...], app: str | None) -> str:
    """List the likely next apps, with reasons for ``app`` or else for the likeliest."""
    phrases = []
    for rank, each in enumerate(forecast):
        if rank < _MAX_CANDIDATES or each.app == app:
            has_reasons = each.reasons and each.app == (app or forecast[0].app)
            reasons = f" ({', '.join(each.reasons)})" if has_reasons else ""
            phrases.append(f"{each.app} {percent(each.probability)}{reasons}")
    return f"Likely next: {', '.join(phrases)}."


def _figures(held: HeldBack, situation: Situation | None) -> str | None:
    """Give the measurements that made the planner skip the action."""
    if situation is None:
        return None
    cost = next((each for each in situation.launches if each.app == held.target), None)
    chance = next((e.probability for e in situation.forecast if e.app == held.target), None)
    resources, allowance, system = situation.resources, situation.allowance, situation.system
    match held.reason:
        case SkipReason.GAIN_TOO_SMALL if cost and chance is not None:
            return f"{percent(chance)} likely next, {duration(cost.wait_ms)} to save"
        case SkipReason.ALREADY_WARM if cost and cost.unseen_bytes:
            return "it had been warmed or launched"
        case SkipReason.ALREADY_WARM if cost:
            return f"{size(cost.missing_bytes)} of {size(cost.profile_bytes)} missing"
        case SkipReason.OVER_BUDGET if cost and allowance:
            return f"{size(cost.missing_bytes)} needed, {size(allowance.bytes_left)} left this hour"
        case SkipReason.MEMORY_PRESSURE if resources:
            return f"{size(resources.available_bytes)} of {size(resources.total_bytes)} available"
        case SkipReason.IO_PRESSURE if situation.just_booted:
            return "the machine had just started"
        case SkipReason.IO_PRESSURE if resources and resources.io_stall_pct:
            return f"tasks waited for it {resources.io_stall_pct:.0f}% of the time"
        case SkipReason.LOW_BATTERY if system:
            return f"{system.battery_pct}%"
    return None


def _verdicts(record: DecisionRecord, app: str | None) -> Iterator[str]:
    """Describe each proposed action. Those with the same verdict are followed by it, once."""
    proposals = [
        (_proposal(verdict, intent), verdict.reason)
        for intent in (record.decision.intents if record.decision else ())
        for verdict in record.verdicts
        if verdict.intent_id == intent.intent_id and _is_about(verdict.action.target, app)
    ]
    for group in grouped(proposals, lambda proposal: proposal[1]):
        sentence, reason = group[0]
        if len(group) == 1:
            ruling = f"refused: {DENIALS[reason]}" if reason else "allowed it"
            yield f"{sentence} The policy {ruling}."
        else:
            these = f"these {len(group)} actions"
            ruling = f"refused {these}: {DENIALS[reason]}" if reason else f"allowed {these}"
            yield from (sentence for sentence, _ in group)
            yield f"The policy {ruling}."


def _proposal(verdict: Verdict, intent: Intent) -> str:
    action = verdict.action
    facts = [
        *(tag.replace("_", " ") for tag in intent.rationale_tags[:1]),
        action.name,
        f"rank {action.rank}" if action.rank else None,
        f"confidence {percent(intent.confidence)}",
        f"{verdict.risk.lower()} risk",
        f"up to {size(action.max_bytes)}" if action.max_bytes else None,
    ]
    who = ROUTES[intent.route].capitalize()
    return f"{who} asked to {verb_phrase([action])} ({', '.join(filter(None, facts))})."
