"""The memory backend: protects likely apps, reclaims from unlikely ones, and swaps in early.

A proposal's confidence estimates that the step is right. It is not the app's chance of being next.
"""

from collections.abc import Iterator, Sequence

import attrs

from dipecs_agent.planners.rules import proposal
from dipecs_agent.planners.warming import has_app_switch
from dipecs_spec.decisions.intents import (
    ActionType,
    ActionUrgency,
    HeldBack,
    Idle,
    Proposal,
    SkipReason,
    SuggestedAction,
    SwitchToApp,
)
from dipecs_spec.decisions.situation import Situation, StructuredContext
from dipecs_spec.host.memory import RANKS, AppMemory, Resources, memory_is_short
from dipecs_spec.settings.actions import MemorySettings

# These three keep each step small, so that its effect is measured before the next.
STEP_BYTES = 256 << 20
MAX_RELEASES = 3
MAX_SWAP_INS = 3
#: An app this likely to be next is never shrunk.
LIKELY = 0.15
#: An app less likely than this is not brought back.
UNLIKELY = 0.01
#: An app loses memory to another only if that is this many times as likely, to avoid flapping.
ADVANTAGE = 1.5


@attrs.frozen
class _App:
    memory: AppMemory
    probability: float


@attrs.frozen
class MemoryPlanner:
    """Proposes one step that moves memory from the unlikely apps to the likely ones.

    ``situation.running`` lists the apps likeliest first.
    """

    settings: MemorySettings

    def __call__(
        self, context: StructuredContext, situation: Situation
    ) -> Iterator[Proposal | HeldBack]:
        chances = {each.app: each.probability for each in situation.forecast}
        apps = [
            _App(memory, chances.get(memory.app, 0))
            for memory in situation.running
            if memory.app != situation.focused
        ]
        apps.sort(key=lambda app: -app.probability)
        tight = situation.resources and situation.resources.memory_is_tight
        # Between switches ranks are left to expire, so that an idle machine stays idle. With the
        # focus unknown, a ranking could protect other apps at the cost of the one in use.
        if situation.focused and (has_app_switch(context) or tight):
            yield from _rank(apps, situation)
        if situation.resources:
            yield from self._rebalance(apps, situation, situation.resources)

    def _rebalance(
        self, apps: Sequence[_App], situation: Situation, resources: Resources
    ) -> Iterator[Proposal | HeldBack]:
        total = resources.total_bytes
        least, step = total // 200, min(STEP_BYTES, total // 4)
        # The kernel counts mapped files as available, though the apps would miss them.
        spare = resources.available_bytes - sum(each.file_bytes for each in situation.running)
        shortfall = _shortfall(resources, spare)
        donors = [
            attrs.evolve(app, memory=attrs.evolve(app.memory, spared=SkipReason.PROTECTED))
            if app.memory.app in self.settings.protected
            else app
            for app in reversed(apps)
            if app.probability < LIKELY and app.memory.releasable_bytes > least
        ]
        room, why = max(0, spare), "memory_pressure"
        swap_ins, unlisted = 0, _unlisted_chance(situation)
        for app in apps:
            size = min(app.memory.absent_bytes, step)
            if size <= least or app.probability < UNLIKELY or swap_ins == MAX_SWAP_INS:
                continue
            if reason := _swap_in_obstacle(app, situation, resources):
                yield HeldBack(ActionType.PRE_WARM_PROCESS, app.memory.app, reason)
                continue
            if room > least:
                yield _swap_in(app, min(size, room))
                swap_ins += 1
                donors = [each for each in donors if each.memory.app != app.memory.app]
            room -= size
            if room < -least:
                # Free memory now, and swap in at the next recheck, once that is measured.
                threshold = app.probability / ADVANTAGE
                less_likely = [
                    each for each in donors if (each.probability or unlisted) < threshold
                ]
                can_reclaim = situation.focused and any(
                    not each.memory.spared for each in less_likely
                )
                if can_reclaim and -room > shortfall:
                    donors, shortfall, why = less_likely, -room, "room_for_likelier_app"
                break

        if shortfall > least:
            yield from _release(donors, min(shortfall, step), why)
        elif situation.focused and memory_is_short(resources):
            yield from _cool(donors, total // 4)


def _unlisted_chance(situation: Situation) -> float:
    """The highest plausible probability of an app that is not in the forecast."""
    chances = [each.probability for each in situation.forecast]
    return min(0.1, 1 - sum(chances), *chances)


def _swap_in(app: _App, size: int) -> Proposal:
    action = SuggestedAction(ActionType.PRE_WARM_PROCESS, app.memory.app, max_bytes=size)
    confidence = 0.5 + app.probability / 2
    return proposal(SwitchToApp(app.memory.app), confidence, "likely_app_in_swap", action)


def _rank(apps: Sequence[_App], situation: Situation) -> Iterator[Proposal]:
    ranked = [(0, each) for each in situation.running if each.app == situation.focused]
    likely = (app.memory for app in apps if app.probability > 0)
    ranked += zip(range(1, RANKS), likely, strict=False)
    actions = tuple(
        SuggestedAction(ActionType.KEEP_ALIVE, memory.app, rank=rank)
        for rank, memory in ranked
        if memory.rank != rank
    )
    if actions:
        yield proposal(Idle(), 0.9, "rank_by_forecast", *actions)


def _shortfall(resources: Resources, spare: int) -> int:
    """The bytes to free to end the pressure. More would evict pages needlessly."""
    if not resources.memory_is_tight:
        return 0
    total = resources.total_bytes
    return max(total // 9 - resources.available_bytes, total // 50 - max(0, spare))


def _swap_in_obstacle(app: _App, situation: Situation, resources: Resources) -> SkipReason | None:
    system = situation.system
    if situation.away:
        return SkipReason.USER_AWAY
    if system and system.battery_is_low and not system.is_charging:
        return SkipReason.LOW_BATTERY
    if resources.available_bytes * 10 < resources.total_bytes:
        return SkipReason.MEMORY_PRESSURE
    return SkipReason.COOLING_DOWN if app.memory.just_released else None


def _release(donors: Sequence[_App], size: int, why: str) -> Iterator[Proposal | HeldBack]:
    taken = 0
    for app in donors:
        if size <= 0 or taken == MAX_RELEASES:
            return
        if app.memory.spared:
            yield HeldBack(ActionType.RELEASE_MEMORY, app.memory.app, app.memory.spared)
            continue
        share = min(size, app.memory.releasable_bytes)
        size, taken = size - share, taken + 1
        action = SuggestedAction(ActionType.RELEASE_MEMORY, app.memory.app, max_bytes=share)
        yield _shrink(app, action, why)


def _cool(donors: Sequence[_App], size: int) -> Iterator[Proposal]:
    """Propose marking apps for early reclaim. That frees nothing, so a wrong guess is free."""
    for app in [app for app in donors if not app.memory.spared][:MAX_RELEASES]:
        if size <= 0:
            return
        size -= app.memory.releasable_bytes
        if not app.memory.cooled:
            action = SuggestedAction(
                ActionType.RELEASE_MEMORY, app.memory.app, ActionUrgency.IDLE_TIME, STEP_BYTES
            )
            yield _shrink(app, action, "memory_running_short")


def _shrink(app: _App, action: SuggestedAction, why: str) -> Proposal:
    return Proposal(
        intent_type=Idle(),
        confidence=0.9 * (1 - app.probability),
        suggested_actions=(action,),
        rationale_tags=(why, "unlikely_next_app"),
    )
