"""Decisions in plain words."""

from dipecs_spec.actions import ActionResult, Outcome
from dipecs_spec.evidence import Evidence, Kept, Loaded, PagedIn, Released
from dipecs_spec.intents import ActionType, SuggestedAction
from dipecs_spec.trace import WindowLine
from dipecs_spec.verdicts import DenialReason

DENIALS = {
    DenialReason.RISK_EXCEEDS_CAPABILITY: "it is riskier than its backend may propose",
    DenialReason.RISK_EXCEEDS_CONFIG: "it is riskier than policy.max_risk allows",
    DenialReason.CONFIDENCE_TOO_LOW: "its confidence is below policy.min_confidence",
    DenialReason.BATCH_ACTION_CAP_EXCEEDED: "it is beyond policy.max_actions_per_intent",
    DenialReason.ACTION_TYPE_BLOCKED: "policy.blocked_actions lists that action",
    DenialReason.ACTION_URGENCY_DEFERRED: "it was marked as deferred",
    DenialReason.ACTION_CAPABILITY_DENIED: "its backend may not propose that action",
    DenialReason.TARGET_NOT_IN_CONTEXT: "no such app of yours is known, or it is not running",
    DenialReason.TARGET_IGNORED: "policy.ignored_apps lists that app",
    DenialReason.MEMORY_PRESSURE: "memory was tight",
    DenialReason.IO_PRESSURE: "the disk was busy",
    DenialReason.ON_BATTERY: "the machine was on battery, and policy.warm_on_battery is off",
    DenialReason.PAUSED: "DiPECS was paused (dipecs resume ends that)",
    DenialReason.OBSERVE_ONLY: "policy.mode is observe",
    DenialReason.AWAITING_APPROVAL: "it had to wait for dipecs approve",
}

_VERBS = {
    ActionType.PRE_WARM_PROCESS: ("warm", "Warmed"),
    ActionType.PREFETCH_FILE: ("prefetch", "Prefetched"),
    ActionType.KEEP_ALIVE: ("keep", "Kept"),
    ActionType.RELEASE_MEMORY: ("release memory of", "Released memory of"),
    ActionType.NO_OP: ("do nothing about", "Did nothing about"),
}


def size(count: int) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def duration(ms: int) -> str:
    for unit, scale in (("days", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000)):
        if ms >= scale:
            return f"{ms / scale:.1f} {unit}"
    return f"{ms} ms"


def action_phrase(action: SuggestedAction) -> str:
    """As in "warm firefox"."""
    bound = f" (up to {size(action.max_bytes)})" if action.max_bytes else ""
    return f"{_VERBS[action.action_type][0]} {action.target or 'no app'}{bound}"


def result_sentence(result: ActionResult) -> str:
    verb, past = _VERBS[result.action_type]
    target = result.target or "no app"
    opening = {
        Outcome.DONE: f"{past} {target}",
        Outcome.NOTHING_TO_DO: f"No need to {verb} {target}",
        Outcome.UNSUPPORTED: f"Cannot {verb} {target} here",
        Outcome.FAILED: f"Failed to {verb} {target}",
        Outcome.CANCELLED: f"Did not get to {verb} {target}",
        Outcome.SIMULATED: f"Would {verb} {target}",
    }[result.outcome]
    facts = [result.detail, result.evidence and _evidence_phrase(result.evidence)]
    told = "; ".join(fact.rstrip(".") for fact in facts if fact)
    took = f" in {duration(result.latency_us // 1000)}" if result.outcome is Outcome.DONE else ""
    return f"{opening}{took}: {told}." if told else f"{opening}."


def _evidence_phrase(evidence: Evidence) -> str:
    match evidence:
        case Loaded():
            phrase = f"read {size(evidence.read_bytes)} from disk"
            phrase += f" for {size(evidence.requested_bytes)} in {evidence.files} files"
            if evidence.resident_after_bytes is not None:
                phrase += f", {size(evidence.resident_after_bytes)} now in memory"
            return phrase + (
                f", {evidence.skipped_files} skipped" if evidence.skipped_files else ""
            )
        case Kept():
            phrase = f"oom_score_adj {evidence.old_score} to {evidence.new_score}"
            if evidence.others_raised:
                phrase += f", raised for {evidence.others_raised} other apps"
            if evidence.memory_low_bytes:
                phrase += f", memory.low {size(evidence.memory_low_bytes)}"
            return f"{phrase}, for {duration(evidence.lease_secs * 1000)}"
        case Released():
            phrase = f"freed {size(evidence.freed_bytes)} of {size(evidence.resident_before_bytes)}"
            cooled = f", marked {size(evidence.cooled_bytes)} as cold"
            return phrase + (cooled if evidence.cooled_bytes else "")
        case PagedIn():
            return f"paged in {size(evidence.read_bytes)} of {size(evidence.swapped_bytes)} in swap"


def window_sentence(window: WindowLine) -> str:
    context = window.context
    actions = [
        action_phrase(verdict.action) + (f" (denied: {verdict.reason})" if verdict.reason else "")
        for verdict in window.verdicts
        if verdict.action.target
    ]
    events = f"{len(context.events)} event{'s' * (len(context.events) != 1)}"
    return f"{context.window_start_ms}  {events}: {', '.join(actions) or 'nothing to do'}"
