"""Decisions in plain words."""

from dipecs_daemon.formatting import duration, size
from dipecs_spec import (
    ActionResult,
    ActionType,
    BucketSet,
    DecisionOutcome,
    DecisionRoute,
    Evidence,
    Forwarded,
    Kept,
    Loaded,
    Outcome,
    PagedIn,
    ReadThrough,
    Released,
    Reported,
    Settlement,
    SkipReason,
    SuggestedAction,
    Trigger,
    WindowLine,
)
from dipecs_spec.vocabulary import SemanticHint

RESTRAINTS = {
    SkipReason.ALREADY_WARM: "already in memory",
    SkipReason.ALREADY_RUNNING: "already running",
    SkipReason.NO_PROFILE: "no launch has been recorded, so there was nothing to load",
    SkipReason.GAIN_TOO_SMALL: "the likely gain was too small",
    SkipReason.OVER_BUDGET: "warming.hourly_budget_mb or the free memory left no room",
    SkipReason.MEMORY_PRESSURE: "memory was tight",
    SkipReason.IO_PRESSURE: "the disk was busy",
    SkipReason.LOW_BATTERY: "the battery was low",
    SkipReason.USER_AWAY: "you were away",
    SkipReason.BACKED_OFF: "recent warm-ups went unused, so warming was taking a break",
    SkipReason.COOLING_DOWN: "used, shrunk or brought back a moment before",
    SkipReason.IN_USE: "in use",
    SkipReason.PROTECTED: "protected",
    SkipReason.DESKTOP: "part of the desktop",
    SkipReason.BUSY: "busy",
    SkipReason.PLAYING_SOUND: "possibly playing sound",
    SkipReason.FAULTED_BACK: "what was last taken had to be read back",
    SkipReason.OOMD_RUNNING: "systemd-oomd was running, and would have killed it sooner",
}

OUTCOMES = {
    DecisionOutcome.ACTED: "Acted",
    DecisionOutcome.SIMULATED: "Simulated",
    DecisionOutcome.FAILED: "An action failed",
    DecisionOutcome.UNSUPPORTED: "Not possible on this machine",
    DecisionOutcome.DENIED: "Denied by the policy",
    DecisionOutcome.NOTHING_TO_DO: "Nothing to do",
    DecisionOutcome.OVER_BUDGET: "Over budget",
    DecisionOutcome.PAUSED: "Paused",
    DecisionOutcome.WAITING: "Waited for approval",
    DecisionOutcome.BACKEND_FAILED: "A backend failed",
    DecisionOutcome.EXCEPTION: "Ended by a fault in DiPECS",
    DecisionOutcome.CANCELLED: "Cancelled",
}

TRIGGERS = {
    Trigger.WINDOW: "DiPECS saw",
    Trigger.RECHECK: "DiPECS took another look",
    Trigger.ADVICE: "Advice came in",
    Trigger.COMMAND: "You typed a command",
    Trigger.APPROVAL: "You approved an action",
}

ROUTES = {
    DecisionRoute.RULE_BASED: "the rules",
    DecisionRoute.LOCAL_EVALUATOR: "the local planner",
    DecisionRoute.CLOUD_LLM: "the language model",
    DecisionRoute.FALLBACK_NO_OP: "the fallback",
    DecisionRoute.MOCK: "a stand-in backend",
    DecisionRoute.PLUGIN: "a plugin",
    DecisionRoute.USER: "you",
}

#: By the name of the sanitized event. APP stands for the app that it came from.
SIGNALS = {
    "AppTransition": "a change of focus for APP",
    "AppLaunched": "the start of APP",
    "AppExited": "the end of APP",
    "InterAppInteraction": "a call to a service by APP",
    "ProcessResource": "a change in the processes of APP",
    "FileActivity": "file use by APP",
    "Notification": "a notification from APP",
    "Screen": "a change in the screen's state",
    "SystemStatus": "the state of battery and network",
    "ResourceStatus": "a change in memory or disk pressure",
}

HINTS = {
    SemanticHint.FILE_MENTION: "a file",
    SemanticHint.IMAGE_MENTION: "an image",
    SemanticHint.AUDIO_MESSAGE: "a voice message",
    SemanticHint.LINK_ATTACHMENT: "a link",
    SemanticHint.USER_MENTIONED: "a mention of you",
    SemanticHint.CALENDAR_INVITATION: "an invitation",
    SemanticHint.FINANCIAL_CONTEXT: "money",
    SemanticHint.VERIFICATION_CODE: "a verification code",
}

_VERBS = {
    ActionType.PRE_WARM_PROCESS: ("warm", "Warmed"),
    ActionType.PREFETCH_FILE: ("prefetch", "Prefetched"),
    ActionType.KEEP_ALIVE: ("keep", "Kept"),
    ActionType.RELEASE_MEMORY: ("release memory of", "Released memory of"),
    ActionType.PLUGIN_ACTION: ("run a plugin on", "Ran a plugin on"),
    ActionType.NO_OP: ("do nothing about", "Did nothing about"),
}


def verb_phrase(kind: ActionType, target: str) -> str:
    return f"{_VERBS[kind][0]} {target}"


def action_phrase(action: SuggestedAction) -> str:
    """As in "warm firefox"."""
    bound = f" (up to {size(action.max_bytes)})" if action.max_bytes else ""
    which = f" ({action.name})" if action.name else ""
    return verb_phrase(action.action_type, action.target or "no app") + which + bound


def result_sentence(result: ActionResult) -> str:
    verb, past = _VERBS[result.action_type]
    target = result.target or "no app"
    is_keep = result.action_type is ActionType.KEEP_ALIVE
    opening = {
        Outcome.DONE: f"{past} {target}",
        Outcome.NOTHING_TO_DO: f"{'Changed nothing' if is_keep else 'No need'} to {verb} {target}",
        Outcome.UNSUPPORTED: f"Cannot {verb} {target} here",
        Outcome.FAILED: f"Failed to {verb} {target}",
        Outcome.CANCELLED: f"Did not get to {verb} {target}",
        Outcome.SIMULATED: f"Would {verb} {target}",
    }[result.outcome]
    facts = [result.detail, result.evidence and _evidence_phrase(result.evidence)]
    told = "; ".join(fact.rstrip(".") for fact in facts if fact)
    took_ms = result.latency_us // 1000
    took = f" in {duration(took_ms)}" if took_ms and result.outcome is Outcome.DONE else ""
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
            changes = []
            if evidence.new_score != evidence.old_score:
                changes.append(f"oom_score_adj {evidence.old_score} to {evidence.new_score}")
            if evidence.others_raised:
                changes.append(f"oom_score_adj raised for {evidence.others_raised} other apps")
            if evidence.memory_low_bytes:
                changes.append(f"memory.low {size(evidence.memory_low_bytes)}")
            return ", ".join([*changes, f"for {duration(evidence.lease_secs * 1000)}"])
        case Released():
            phrase = f"freed {size(evidence.freed_bytes)} of {size(evidence.resident_before_bytes)}"
            cooled = f", marked {size(evidence.cooled_bytes)} as cold"
            return phrase + (cooled if evidence.cooled_bytes else "")
        case ReadThrough():
            return f"read {size(evidence.requested_bytes)} in {evidence.files} files"
        case BucketSet():
            phrase = f"standby bucket {evidence.old_bucket} to {evidence.new_bucket}"
            return f"{phrase}, for {duration(evidence.lease_secs * 1000)}"
        case Forwarded():
            return "sent to the collector app, which acts only on itself"
        case Reported():
            return "it reports " + ", ".join(f"{name} {n}" for name, n in evidence.figures)
        case PagedIn():
            return f"paged in {size(evidence.read_bytes)} of {size(evidence.swapped_bytes)} in swap"


def settlement_sentence(settlement: Settlement) -> str:
    wasted = f"{size(settlement.wasted_bytes)} wasted"
    if not settlement.hit:
        return f"Later: no launch of {settlement.app} used the warm-up in time; {wasted}."
    return (
        f"Later: {settlement.app} started and used {size(settlement.used_bytes)} of the warm-up, "
        f"which saved about {duration(settlement.saved_ms)}; {wasted}."
    )


def window_sentence(window: WindowLine) -> str:
    context = window.context
    actions = [
        action_phrase(verdict.action) + (f" (denied: {verdict.reason})" if verdict.reason else "")
        for verdict in window.verdicts
        if verdict.action.target
    ]
    events = f"{len(context.events)} event{'s' * (len(context.events) != 1)}"
    return f"{context.window_start_ms}  {events}: {', '.join(actions) or 'nothing to do'}"
