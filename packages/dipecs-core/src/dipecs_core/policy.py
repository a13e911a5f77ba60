"""The gate between a proposal and a system call."""

import attrs

from dipecs_spec.decisions.actions import AuthorizedAction
from dipecs_spec.decisions.grant import grant
from dipecs_spec.decisions.intents import (
    CAPABILITIES,
    ActionType,
    ActionUrgency,
    DecisionRoute,
    Intent,
    IntentBatch,
    RiskLevel,
    SuggestedAction,
)
from dipecs_spec.decisions.situation import Situation
from dipecs_spec.decisions.verdicts import DenialReason, Gate, Verdict
from dipecs_spec.settings.policy import Mode

LOW_RISK_RELEASE_BYTES = 256 * 2**20
#: I/O stall in percent from which nothing is loaded, and the same while the machine starts.
IO_STALL_LIMIT = 60
BOOT_IO_STALL_LIMIT = 5

_LOADS = (ActionType.PRE_WARM_PROCESS, ActionType.PREFETCH_FILE)
_NO_GUESSES = (DecisionRoute.USER, DecisionRoute.LAUNCH)
_PROCESS_CHANGES = (ActionType.KEEP_ALIVE, ActionType.RELEASE_MEMORY, ActionType.PLUGIN_ACTION)


@attrs.frozen
class Ruling:
    """One verdict for each proposed action, and the approved ones in the same order."""

    verdicts: tuple[Verdict, ...]
    authorized: tuple[AuthorizedAction, ...]


class PolicyEngine:
    """Judges each action from its arguments alone, so a record of them explains the verdict."""

    def evaluate(self, batch: IntentBatch, situation: Situation, gate: Gate) -> Ruling:
        verdicts = []
        authorized = []
        for intent in batch.intents:
            for position, action in enumerate(intent.suggested_actions):
                risk = _risk(intent, action)
                reason = _flaw(intent, action, position, risk, gate)
                if reason is None and action.action_type is not ActionType.NO_OP:
                    reason = _bad_moment(intent, action, situation, gate) or _not_permitted(
                        intent, action, risk, gate
                    )
                verdicts.append(
                    Verdict(intent_id=intent.intent_id, action=action, risk=risk, reason=reason)
                )
                if reason is None:
                    authorized.append(grant(action, intent))
        return Ruling(tuple(verdicts), tuple(authorized))


def _risk(intent: Intent, action: SuggestedAction) -> RiskLevel:
    """A backend's own label can raise the risk, but not lower it."""
    large_release = (
        action.action_type is ActionType.RELEASE_MEMORY
        and action.target is not None
        and (action.max_bytes is None or action.max_bytes > LOW_RISK_RELEASE_BYTES)
    )
    if large_release and intent.risk_level is RiskLevel.LOW:
        return RiskLevel.MEDIUM
    return intent.risk_level


def _flaw(
    intent: Intent, action: SuggestedAction, position: int, risk: RiskLevel, gate: Gate
) -> DenialReason | None:
    """What is wrong with the proposal itself."""
    settings = gate.settings
    capability = CAPABILITIES[intent.route]
    if intent.route is not DecisionRoute.USER:
        if risk.exceeds(capability.max_risk):
            return DenialReason.RISK_EXCEEDS_CAPABILITY
        if risk.exceeds(settings.max_risk):
            return DenialReason.RISK_EXCEEDS_CONFIG
        if not intent.confidence >= settings.min_confidence:  # true for NaN as well
            return DenialReason.CONFIDENCE_TOO_LOW
        if position >= settings.max_actions_per_intent:
            return DenialReason.BATCH_ACTION_CAP_EXCEEDED
    if action.action_type in settings.blocked_actions:
        return DenialReason.ACTION_TYPE_BLOCKED
    if action.urgency is ActionUrgency.DEFERRED:
        return DenialReason.ACTION_URGENCY_DEFERRED
    if action.action_type not in capability.actions:
        return DenialReason.ACTION_CAPABILITY_DENIED
    if action.target is None or action.action_type is ActionType.NO_OP:
        return None
    if action.target not in gate.known:
        return DenialReason.TARGET_NOT_IN_CONTEXT
    if action.target in settings.ignored_apps:
        return DenialReason.TARGET_IGNORED
    return None


def _bad_moment(
    intent: Intent, action: SuggestedAction, situation: Situation, gate: Gate
) -> DenialReason | None:
    """Why a sound proposal should not run now.

    Only a pause stops a typed command, or reading ahead of an app that reads those bytes anyway.
    """
    if gate.paused:
        return DenialReason.PAUSED
    if intent.route in _NO_GUESSES or action.action_type not in _LOADS:
        return None
    if resources := situation.resources:
        # With half of memory available, a stall is that of some cgroup at its own limit.
        if resources.memory_is_tight and resources.available_bytes * 2 < resources.total_bytes:
            return DenialReason.MEMORY_PRESSURE
        limit = BOOT_IO_STALL_LIMIT if situation.just_booted else IO_STALL_LIMIT
        if (resources.io_stall_pct or 0) >= limit:
            return DenialReason.IO_PRESSURE
    if not gate.settings.warm_on_battery and situation.system and situation.system.is_on_battery:
        return DenialReason.ON_BATTERY
    return None


def _not_permitted(
    intent: Intent, action: SuggestedAction, risk: RiskLevel, gate: Gate
) -> DenialReason | None:
    """What the permission mode says. A typed command is its own approval."""
    mode = gate.settings.mode
    if mode is Mode.OBSERVE:
        return DenialReason.OBSERVE_ONLY
    if mode is Mode.UNATTENDED or intent.route is DecisionRoute.USER or action == gate.granted:
        return None
    changes_a_process = action.action_type in _PROCESS_CHANGES and action.target is not None
    if risk is not RiskLevel.LOW or (mode is Mode.ASK and changes_a_process):
        return DenialReason.AWAITING_APPROVAL
    return None
