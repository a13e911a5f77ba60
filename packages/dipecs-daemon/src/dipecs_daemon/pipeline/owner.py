"""One owner's place at the daemon: their window, model and decisions, and when each is due."""

import logging
import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

import trio

from dipecs_core import Envelope, Pipeline
from dipecs_daemon.clock import now_ms
from dipecs_daemon.config.schema import Config
from dipecs_daemon.hosts.base import Host
from dipecs_daemon.pipeline.decider import Decider, empty_context
from dipecs_daemon.pipeline.model_store import ModelStore
from dipecs_spec import (
    ActionType,
    DecisionOutcome,
    DecisionRecord,
    IntentBatch,
    Owner,
    Situation,
    StructuredContext,
    Trigger,
    random_id,
)
from dipecs_spec.raw import RawEvent
from dipecs_spec.sanitized import ResourceStatus, SanitizedEvent, SystemStatus

#: After a decision the situation is looked at again, at doubling intervals within these bounds.
FIRST_RECHECK_SECS = 2
LAST_RECHECK_SECS = 64
#: This long after the user's last sign of life they count as away, and the rechecks end.
AWAY_SECS = 1800
SAVE_SECS = 60
CONFIG_SECS = 1

#: Hears of each decided window, with its raw events if they are being recorded.
Listener: TypeAlias = Callable[[StructuredContext, DecisionRecord, list[RawEvent]], None]
#: What a recording keeps of a raw event.
Recorded: TypeAlias = Callable[[RawEvent, SanitizedEvent], RawEvent]

log = logging.getLogger(__name__)


class OwnerPipeline:
    def __init__(
        self,
        owner: Owner,
        host: Host,
        habits: ModelStore,
        decider: Decider,
        current_config: Callable[[], Config],
        config: Config,
        listeners: Iterable[Listener] = (),
        recorded: Recorded | None = None,
    ) -> None:
        self.owner = owner
        self.host = host
        self.habits = habits
        self.decider = decider
        #: Counts calls of ``forget``, so that an answer asked for before one can be dropped.
        self.erasures = 0
        #: The settings in force for this owner's apps.
        self.config = config
        self._current_config = current_config
        self._config_due = -math.inf
        self._rules_changed = False
        self._listeners = listeners
        self._recorded = recorded
        self._window_secs = config.window_secs
        self._pipeline = Pipeline(random_id, window_secs=config.window_secs, handles=host.handles)
        self._raw_events: list[RawEvent] = []
        # Deadlines are on trio's clock, which a step of the wall clock does not move.
        self._alarm = trio.CancelScope()
        self._window_due = self._recheck_due = math.inf
        self._recheck_secs: float = FIRST_RECHECK_SECS
        self._active_at = self._saved_at = -math.inf
        self._tried_in_vain: frozenset[tuple[ActionType, str | None]] = frozenset()

    def refresh_config(self, *, at_once: bool = False) -> None:
        """Take up a change to the owner's own config file, or to the app that a name means."""
        if not at_once and trio.current_time() < self._config_due:
            return
        self._config_due = trio.current_time() + CONFIG_SECS
        old, new = self.config, self._current_config()
        if new == old:
            return
        self.config = new
        self.host.configure(new)
        self.decider.configure(new)
        if (old.policy, old.memory.protected) != (new.policy, new.memory.protected):
            self._rules_changed = True
            self._alarm.cancel()

    def accept(self, envelope: Envelope) -> None:
        self.refresh_config()
        if envelope.source in self.config.sources.disabled:
            return
        now = now_ms()
        event = self._pipeline.air_gap.sanitize(envelope.event, envelope.tier)
        log.debug(
            "%s: %s %s", envelope.source, type(envelope.event).__name__, event.app_package or ""
        )
        self.habits.learn(event)
        if self._pipeline.accept(event, now) and self._recorded:
            self._raw_events.append(self._recorded(envelope.event, event))
        if not isinstance(event.event_type, SystemStatus | ResourceStatus):
            self._active_at = trio.current_time()
        left_secs = ((self._pipeline.windows.closes_at_ms or now) - now) / 1000
        due = trio.current_time() + min(left_secs, self._window_secs)
        self._window_due = min(self._window_due, due)
        self._set_alarm()

    def situation(self) -> Situation:
        """What the events and the model tell, before anything is measured."""
        self.refresh_config()
        idle = trio.current_time() - self._active_at > AWAY_SECS
        return self._pipeline.presence.situation(self.habits.forecast(now_ms()), idle=idle)

    async def run(self) -> None:
        async with trio.open_nursery() as decisions:
            while True:
                with trio.CancelScope() as self._alarm:
                    self._set_alarm()
                    await trio.sleep(0 if self._rules_changed else math.inf)
                if self._rules_changed:
                    # What the new rules still allow is made again at the next decision.
                    self._rules_changed = False
                    await self.host.undo()
                elif self._window_due <= trio.current_time():
                    await decisions.start(self.close_window)
                elif await self._recheck_finds_work():
                    await decisions.start(self._decide, Trigger.RECHECK, empty_context(), [])
                self._keep_books()

    async def close_window(
        self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        context = self._pipeline.windows.close(now_ms())
        raw_events, self._raw_events = self._raw_events, []
        self._window_due = math.inf
        if context is None:
            task_status.started()
            return
        self.refresh_config(at_once=True)  # the window may hold the first sign of a listed app
        log.debug("a window of %d events closes", len(context.events))
        self._recheck_in(FIRST_RECHECK_SECS)
        await self._decide(Trigger.WINDOW, context, raw_events, task_status)

    def rest(self) -> None:
        """No recheck until the next window, or it would make again what was just undone."""
        self._recheck_due = math.inf
        self._set_alarm()

    def forget(self, app: str | None) -> None:
        """Erase the app from all but the decision records, the open window included."""
        self._pipeline.windows.close(now_ms())
        self._raw_events.clear()
        self.erasures += 1
        self._pipeline.presence.forget(app)
        self.decider.approvals.forget(app)
        self.habits.forget(app)
        self.host.forget(app)

    async def _decide(
        self,
        trigger: Trigger,
        context: StructuredContext,
        raw_events: list[RawEvent],
        task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        """Reports itself started once the policy has spoken: the next window need not wait."""
        to_tell = [task_status]

        def judged() -> None:
            while to_tell:
                to_tell.pop().started()

        record = await self.decider.decide(trigger, context, self.situation, judged)
        judged()
        if record.outcome in (DecisionOutcome.ACTED, DecisionOutcome.CANCELLED):
            self._tried_in_vain = frozenset()
            self._recheck_in(FIRST_RECHECK_SECS)
        elif record.decision:
            self._tried_in_vain = _work(record.decision)
        for listener in self._listeners:
            try:
                listener(context, record, raw_events)
            except Exception:
                log.exception("a decided window could not be passed on")

    async def _recheck_finds_work(self) -> bool:
        """A look that finds nothing new to propose is no decision, and writes nothing."""
        self._recheck_in(min(self._recheck_secs * 2, LAST_RECHECK_SECS))
        try:
            situation = await self.decider.survey(self.situation())
        except Exception:
            self._recheck_due = math.inf
            return True  # the decision meets the same fault, and records it
        if self._recheck_due == math.inf:  # told to rest during the survey
            return False
        if situation.away or not (situation.forecast or situation.running):
            self._recheck_due = math.inf
        batch = self.decider.router.decide(empty_context(), situation)
        self._tried_in_vain &= _work(batch)
        return _work(batch) != self._tried_in_vain

    def _recheck_in(self, secs: float) -> None:
        self._recheck_secs = secs
        self._recheck_due = trio.current_time() + secs
        self._set_alarm()

    def _set_alarm(self) -> None:
        self._alarm.deadline = min(self._window_due, self._recheck_due)

    def _keep_books(self) -> None:
        try:
            self.host.settle()
            if trio.current_time() - self._saved_at >= SAVE_SECS or self._recheck_due == math.inf:
                self._saved_at = trio.current_time()
                self.habits.save()
        except OSError as error:
            log.warning("what was learned could not be saved: %s", error)


def _work(batch: IntentBatch) -> frozenset[tuple[ActionType, str | None]]:
    return frozenset(
        (action.action_type, action.target)
        for intent in batch.intents
        for action in intent.suggested_actions
        if action.target
    )
