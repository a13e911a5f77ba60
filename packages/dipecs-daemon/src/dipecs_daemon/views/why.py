"""One decision record in plain sentences."""

import time
from collections.abc import Iterator

from dipecs_daemon.formatting import DENIALS, duration, listed, percent, size
from dipecs_daemon.views.overview import EVENTFUL
from dipecs_daemon.views.text import (
    HINTS,
    RESTRAINTS,
    ROUTES,
    SIGNALS,
    TRIGGERS,
    action_phrase,
    result_sentence,
    settlement_sentence,
    verb_phrase,
)
from dipecs_spec import (
    ActionType,
    DecisionRecord,
    HeldBack,
    Intent,
    IntentBatch,
    Outcome,
    Prediction,
    Situation,
    SkipReason,
    Trigger,
    Verdict,
)
from dipecs_spec.vocabulary import SemanticHint

_MAX_APPS = 3
_MAX_CANDIDATES = 4


def when(time_ms: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time_ms // 1000))


def explain(record: DecisionRecord, app: str | None = None) -> Iterator[str]:
    """Each step that the decision reached. With ``app``, what was done to others is left out."""
    yield _trigger(record)
    if record.decision and record.trigger not in (Trigger.COMMAND, Trigger.APPROVAL):
        yield from _routes(record.decision)
    if record.situation and record.situation.forecast:
        yield _candidates(record.situation.forecast, app)
    yield from held_back(record, app)
    yield from _verdicts(record, app)
    yield from dict.fromkeys(result_sentence(e) for e in record.results if _is_about(e.target, app))
    yield from (settlement_sentence(e) for e in record.settlements if _is_about(e.app, app))
    if record.error:
        yield f"The decision ended with {record.error}. The daemon's log says where."


def gist(record: DecisionRecord) -> str:
    """The most telling sentences of a decision, for one line. Routine keeping comes last."""
    told = []
    kept: dict[str, None] = {}
    for result in record.results:
        if result.action_type is ActionType.KEEP_ALIVE and result.outcome is Outcome.DONE:
            kept[result.target or ""] = None
        elif result.target and result.outcome is not Outcome.NOTHING_TO_DO:
            told.append(result_sentence(result))
    told += [
        f"Did not {action_phrase(verdict.action)}: {DENIALS[verdict.reason]}."
        for verdict in record.verdicts
        if verdict.reason and verdict.action.target
    ]
    told += [f"Kept {listed(list(kept))}."] if kept else []
    return " ".join(dict.fromkeys(told or held_back(record, None))) or _trigger(record)


def is_eventful(record: DecisionRecord, app: str | None) -> bool:
    """Whether more happened, to the app if one is given, than that it was left alone."""
    if record.decision is None or any(routing.sent for routing in record.decision.routes):
        return True
    if app is None:
        return record.outcome in EVENTFUL
    return any(verdict.action.target == app for verdict in record.verdicts)


def held_back(record: DecisionRecord, app: str | None) -> Iterator[str]:
    """Apps that were passed over for the same reason share a sentence."""
    groups: dict[tuple[ActionType, SkipReason], list[HeldBack]] = {}
    for held in record.decision.held_back if record.decision else ():
        if _is_about(held.target, app):
            groups.setdefault((held.action_type, held.reason), []).append(held)
    for (kind, reason), group in groups.items():
        targets = listed([held.target for held in group], "or")
        figures = _figures(group[0], record.situation) if len(group) == 1 else None
        detail = f" ({figures})" if figures else ""
        yield f"Did not {verb_phrase(kind, targets)}: {RESTRAINTS[reason]}{detail}."


def prediction_phrase(prediction: Prediction) -> str:
    reasons = f" ({', '.join(prediction.reasons)})" if prediction.reasons else ""
    return f"{prediction.app} {percent(prediction.probability)}{reasons}"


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


def _routes(batch: IntentBatch) -> Iterator[str]:
    reasons: dict[str, list[str]] = {}
    for routing in batch.routes:
        reasons.setdefault(ROUTES[routing.route], []).append(routing.reason.rstrip("."))
    if reasons:
        asked = [f"{who} ({'; '.join(why)})" for who, why in reasons.items()]
        yield f"Routing: {listed(asked)}."
    for routing in batch.routes:
        if routing.error:
            yield f"No answer from {ROUTES[routing.route]}: {routing.error.rstrip('.')}."
        if routing.sent:
            yield "This is all the text that the model was given:"
            yield from (f"  | {line}" for line in routing.sent.splitlines())
        if routing.placeholders:
            yield f"Known only here: {listed(routing.placeholders)}."


def _candidates(forecast: tuple[Prediction, ...], app: str | None) -> str:
    """Reasons are given for the app in question, or else for the likeliest."""
    phrases = [
        prediction_phrase(each)
        if each.app == (app or forecast[0].app)
        else f"{each.app} {percent(each.probability)}"
        for place, each in enumerate(forecast)
        if place < _MAX_CANDIDATES or each.app == app
    ]
    return f"Likely next: {', '.join(phrases)}."


def _figures(held: HeldBack, situation: Situation | None) -> str | None:
    """The numbers that the backend had before it."""
    if situation is None:
        return None
    cost = next((each for each in situation.launches if each.app == held.target), None)
    chance = next((e.probability for e in situation.forecast if e.app == held.target), None)
    resources, allowance, system = situation.resources, situation.allowance, situation.system
    match held.reason:
        case SkipReason.GAIN_TOO_SMALL if cost and chance is not None:
            return f"{percent(chance)} likely next, {duration(cost.wait_ms)} to save"
        case SkipReason.ALREADY_WARM if cost and cost.unseen_bytes:
            return "it was warmed in the last minute"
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
    for intent in record.decision.intents if record.decision else ():
        for verdict in record.verdicts:
            if verdict.intent_id == intent.intent_id and _is_about(verdict.action.target, app):
                yield _verdict(verdict, intent)


def _verdict(verdict: Verdict, intent: Intent) -> str:
    who = ROUTES[intent.route]
    grounds = [tag.replace("_", " ") for tag in intent.rationale_tags[:1]]
    if verdict.action.name:
        grounds.append(verdict.action.name)
    if verdict.action.rank:
        grounds.append(f"place {verdict.action.rank}")
    grounds += [f"confidence {percent(intent.confidence)}", f"{verdict.risk.lower()} risk"]
    ruling = f"refused: {DENIALS[verdict.reason]}" if verdict.reason else "allowed it"
    if verdict.action.max_bytes:
        grounds.append(f"up to {size(verdict.action.max_bytes)}")
    wish = verb_phrase(verdict.action.action_type, verdict.action.target or "")
    return f"{who.capitalize()} asked to {wish} ({', '.join(grounds)}). The policy {ruling}."
