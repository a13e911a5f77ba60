"""Asks a background app to trim its caches, and Android to compact it. The app keeps running."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence

import trio

from dipecs_action.android.commands import ActivityManager, Unsupported
from dipecs_spec.actions import AuthorizedAction, Effect, Outcome
from dipecs_spec.android import PhoneProcess
from dipecs_spec.evidence import Released
from dipecs_spec.memory import MemorySettings

#: Both commands return before their work is done.
SETTLE_SECS = 1.0


class PhoneReleaser:
    def __init__(
        self,
        am: ActivityManager,
        processes: Callable[[], Awaitable[Mapping[str, Sequence[PhoneProcess]]]],
        settings: MemorySettings,
    ) -> None:
        self.settings = settings
        self._am = am
        self._processes = processes
        self._tried_at: dict[str, float] = {}

    def is_cooling_down(self, package: str) -> bool:
        since = trio.current_time() - self._tried_at.get(package, -math.inf)
        return since < self.settings.cooldown_secs

    async def __call__(self, package: str, authorized: AuthorizedAction) -> Effect:
        if package in self.settings.protected:
            return Effect(Outcome.NOTHING_TO_DO, "the app is protected")
        processes = (await self._processes()).get(package, ())
        if not processes:
            return Effect(Outcome.NOTHING_TO_DO, "the app is not running")
        self._tried_at[package] = trio.current_time()
        before = sum(each.rss_bytes for each in processes)
        limit = authorized.action.max_bytes
        # A compaction takes all that it can, so under a smaller limit the app is only asked.
        may_compact = limit is None or limit >= before
        accepted, lacks = False, []
        # The main process is asked first, and none is compacted until each has answered.
        for process in sorted(processes, key=lambda each: each.name):
            try:
                trim = await self._am("send-trim-memory", process.name, "BACKGROUND")
                if "foreground process" in trim.text:
                    return Effect(Outcome.NOTHING_TO_DO, "Android counts the app as in use")
                accepted |= not trim.status or "higher trim level" in trim.text
            except Unsupported as lack:
                lacks.append(str(lack))
        for process in processes if may_compact else ():
            try:
                accepted |= await self._compact(process)
            except Unsupported as lack:
                lacks.append(str(lack))
        detail = "; ".join(dict.fromkeys(lacks)) or None
        if not accepted:
            outcome = Outcome.UNSUPPORTED if lacks else Outcome.FAILED
            return Effect(outcome, detail or "Android refused to trim or compact the app")
        await trio.sleep(SETTLE_SECS)
        remaining = (await self._processes()).get(package)
        if not remaining:
            return Effect(Outcome.NOTHING_TO_DO, "the app ended meanwhile")
        after = sum(each.rss_bytes for each in remaining)
        evidence = Released(
            processes=len(processes),
            resident_before_bytes=before,
            resident_after_bytes=after,
            freed_bytes=max(0, before - after),
        )
        if after >= before:
            return Effect(Outcome.NOTHING_TO_DO, detail or "the app gave nothing back", evidence)
        return Effect(Outcome.DONE, detail, evidence)

    async def _compact(self, process: PhoneProcess) -> bool:
        """The first form of the command had its arguments in another order, and wanted a uid."""
        for arguments in (("full", process.name), (process.name, str(process.uid), "full")):
            if not (await self._am("compact", *arguments)).status:
                return True
        return False
