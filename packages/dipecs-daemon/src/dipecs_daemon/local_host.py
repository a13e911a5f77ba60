"""This machine as one user's ``Host``: their catalog, executors and payoff."""

import logging
import time
from collections.abc import Mapping

import attrs

from dipecs_action.dispatch import ActionExecutor
from dipecs_action.latest_launch import LatestLaunch
from dipecs_action.leases import Leases
from dipecs_action.memory import MemoryActions
from dipecs_action.warm import Warmer
from dipecs_collector.resources import read_resources
from dipecs_collector.tracker import AppTracker
from dipecs_core.catalog import Catalog
from dipecs_core.payoff import Ledger, Payoff
from dipecs_core.stores.database import Database
from dipecs_core.stores.records import RecordStore
from dipecs_daemon.clock import now_ms
from dipecs_daemon.config import Config
from dipecs_spec.actions import ActionResult, AuthorizedAction, Effect, Executor, Outcome
from dipecs_spec.evidence import Loaded
from dipecs_spec.intents import ActionType, DecisionRoute
from dipecs_spec.processes import AppProcess
from dipecs_spec.profiles import LaunchObservation, LaunchProfile
from dipecs_spec.resources import Resources
from dipecs_spec.situation import Situation

#: For this long after boot, the disk belongs to whatever else is starting.
BOOT_SECS = 120
#: How long a reported stall counts: the window of a PSI trigger.
REPORT_SECS = 2

log = logging.getLogger(__name__)


class LocalHost:
    def __init__(
        self,
        uid: int,
        config: Config,
        database: Database,
        records: RecordStore,
        tracker: AppTracker,
        leases: Leases,
        plugin_actions: Mapping[str, Executor],
    ) -> None:
        profiles = database.table("profiles", uid, LaunchProfile)
        self._catalog = Catalog(uid, profiles, tracker, tracker.executable_of)
        self._payoff = Payoff(database.table("payoffs", uid, Ledger), config.warming)
        self._records = records
        self._scope = tracker.scope
        self._leases = leases
        self._plugin_actions = plugin_actions
        self._reported: Resources | None = None
        self._reported_at = 0.0
        self._latest_launch = LatestLaunch(self._catalog)
        self._forgotten: dict[str | None, int] = {}
        self._warmer = Warmer(self._catalog)
        self._memory = MemoryActions(self._catalog, leases, config.memory)
        self.handles = self._catalog.handles
        self.executor = ActionExecutor(
            {
                ActionType.PRE_WARM_PROCESS: self._prewarm,
                ActionType.PREFETCH_FILE: self._warmer.prefetch,
                ActionType.KEEP_ALIVE: self._memory.keep,
                ActionType.RELEASE_MEMORY: self._memory.release,
                ActionType.PLUGIN_ACTION: self._plugin_action,
            },
            launch_over=self._latest_launch.wait_until_over,
        )
        self.configure(config)
        tracker.launch_listeners.append(self._give_way)
        self._has_entry = tracker.has_entry

    def _give_way(self, root: AppProcess) -> None:
        """I/O priority is not enough: many disks ignore it, and a load takes memory as well.

        Any user's launch counts, if it is that of an app and no passing command.
        """
        if self._has_entry(root.id.pid) or self._catalog.has_learned(root.app):
            self.executor.give_way()
            self._warmer.give_way(root.app)
            if root.uid == self._catalog.uid:
                self._latest_launch.began(root.app)

    def configure(self, config: Config) -> None:
        self._payoff.settings = config.warming
        # Keeping one app can mean demoting others, which an ignored app is spared as well.
        protected = config.memory.protected | config.policy.ignored_apps
        self._memory.settings = attrs.evolve(config.memory, protected=protected)

    def knows(self, target: str) -> bool:
        return self._catalog.knows(target) or self.runs(target)

    def runs(self, app: str) -> bool:
        return app in self._catalog.running()

    async def survey(self, situation: Situation) -> Situation:
        resources = self._read_resources(situation.resources)
        forecast, focused = situation.forecast, situation.focused
        # No forecast holds the latest app, but its files take room in the cache like the others'.
        cached = filter(None, (*(each.app for each in forecast), self._latest_launch.app))
        return attrs.evolve(
            situation,
            focused_is_running=focused is not None and self.runs(focused),
            just_booted=time.clock_gettime(time.CLOCK_BOOTTIME) < BOOT_SECS,
            resources=resources,
            allowance=self._payoff.allowance(now_ms()),
            running=await self._memory.survey(resources, forecast, focused),
            launches=await self._warmer.survey(list(dict.fromkeys(cached))),
        )

    def _read_resources(self, reported: Resources | None) -> Resources | None:
        """The kernel's 10 s averages lag behind a stall that a trigger has only just reported."""
        fresh = read_resources(self._scope)
        if reported is not self._reported:
            self._reported, self._reported_at = reported, time.monotonic()
        if not (fresh and reported) or time.monotonic() - self._reported_at > REPORT_SECS:
            return fresh or reported
        stalls = filter(None, (fresh.memory_stall_pct, reported.memory_stall_pct))
        return attrs.evolve(fresh, memory_stall_pct=max(stalls, default=fresh.memory_stall_pct))

    async def _prewarm(self, authorized: AuthorizedAction) -> Effect:
        """A running app is warm when its own pages are in; any other, when its files are."""
        if not self.runs(authorized.action.target or ""):
            return await self._warmer.prewarm(authorized)
        paged_in = await self._memory.bring_back(authorized)
        if authorized.route is DecisionRoute.LOCAL_EVALUATOR:
            return paged_in
        loaded = await self._warmer.prewarm(authorized)
        only_paged_in = paged_in.outcome is Outcome.DONE and loaded.outcome is not Outcome.DONE
        return paged_in if only_paged_in else loaded

    async def _plugin_action(self, authorized: AuthorizedAction) -> Effect:
        if perform := self._plugin_actions.get(authorized.action.name or ""):
            return await perform(authorized)
        return Effect(Outcome.UNSUPPORTED, "the plugin that provides it is not running")

    def account(self, record_id: str, authorized: AuthorizedAction, result: ActionResult) -> None:
        if not isinstance(result.evidence, Loaded) or result.target is None:
            return
        predicted = authorized.is_predicted
        if result.action_type is ActionType.PRE_WARM_PROCESS:
            took_ms = result.latency_us // 1000
            self._payoff.warmed(
                result.target, record_id, predicted, result.evidence, took_ms, now_ms()
            )
        elif predicted:
            self._payoff.spent(result.evidence.read_bytes, now_ms())

    def learn(self, seen: LaunchObservation) -> LaunchProfile:
        if any(self._forgotten.get(app, -1) >= seen.started_ms for app in (None, seen.app)):
            return LaunchProfile()  # it was being recorded as it was forgotten
        profile = self._catalog.learn(seen)
        log.debug("learned %d files of %s", len(profile.files), seen.app)
        if not seen.provisional:
            for settlement in self._payoff.launched(seen.app, seen.read_bytes, seen.started_ms):
                self._records.settle(settlement)
        return profile

    def settle(self) -> None:
        for settlement in self._payoff.expire(now_ms()):
            self._records.settle(settlement)

    async def undo(self) -> int:
        return self._leases.undo(self._catalog.uid)

    def forget(self, app: str | None) -> None:
        now = now_ms()
        recent = {name: at for name, at in self._forgotten.items() if 0 <= now - at < 600_000}
        self._forgotten = recent | {app: now}
        self._latest_launch.app = None
        self._catalog.forget(app)
        self._payoff.forget(app)
