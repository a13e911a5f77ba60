"""The table of running apps, kept true by process events or by scans."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import trio

from dipecs_collector.census import Census
from dipecs_collector.installed_apps import normalised
from dipecs_collector.launches import Report
from dipecs_collector.proc_reader import ProcReader
from dipecs_collector.process_tree import ProcessTree
from dipecs_collector.resources import PROC
from dipecs_collector.slow_reads import PATIENCE_SECS, STUCK_SECS
from dipecs_spec.processes import AppProcess, ProcessId

#: Sources of process events, best first.
FEEDERS = ("ebpf", "proc_events")
#: Most processes of a build are gone by then, and so cost nothing to identify.
GRACE_SECS = 0.06
STORM_GRACE_SECS = 0.3
STORM_SWEEP_SECS = 5.0
STORM_EXECS_PER_SEC = 12
STORM_MEMORY_SECS = 2.0
BATCH_SECS = 0.04
RESCAN_SECS = 0.5
SWEEP_SECS = 1.0
MAX_STALE = 32_768
UNATTENDED_SECS = 600.0


class AppTracker:
    """A ``ProcessTable`` of one user's apps or of everyone's; with ``scope``, of its descendants.

    Entering it scans once, and raises ``ProcessLookupError`` if the scope is no live process,
    or if /proc is another PID namespace's. ``ProcSource`` drives its timers; without that, the
    table is right whenever it is asked. Call it from one thread only.
    """

    def __init__(
        self,
        *,
        scope: int | None = None,
        uid: int | None = None,
        proc_root: str | os.PathLike[str] = PROC,
    ) -> None:
        self.scope = scope
        self.proc_root = Path(proc_root)
        #: Called with the root of each new launch, before it is known to last.
        self.launch_listeners: list[Callable[[AppProcess], None]] = []
        self._uid = uid
        self._feeders: list[str] = []
        self._feeder_changed = trio.Event()
        self._alarm: trio.CancelScope | None = None
        self._due = math.inf
        self._scanned = -math.inf
        self._scan_due = math.inf
        self._sweep_due = math.inf
        self._executed = -math.inf
        self._exec_rate = 0.0
        self._prune_due = time.monotonic() + UNATTENDED_SECS

    def __enter__(self) -> Self:
        # Every pid would name two processes: one in /proc, and another in a system call.
        if self.proc_root == PROC and os.path.realpath(PROC / "self") != f"{PROC}/{os.getpid()}":
            raise ProcessLookupError(
                "/proc is not that of this PID namespace; mount it anew (unshare --mount-proc)"
            )
        with contextlib.ExitStack() as stack:
            self.reader = stack.enter_context(ProcReader(self.proc_root))
            scope = None
            if self.scope is not None:
                process = self.reader.read(self.scope) if 0 < self.scope < 2**31 else None
                if process is None:
                    raise ProcessLookupError(f"the scope, pid {self.scope}, is not running")
                scope = ProcessId(process.pid, process.start_ticks)
            self._tree = ProcessTree(self.reader, str(self.proc_root), scope, self._uid)
            self._tree.reads.patience = STUCK_SECS  # nothing else is waiting yet
            self._tree.apps.latest(os.geteuid() if self._uid is None else self._uid)
            self._census = Census(self._tree, self.reader, self.proc_root)
            self._census.scan(is_first=True)
            self._follow_up()
            self._tree.reads.patience = PATIENCE_SECS
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.reader.close()

    def find(self, pid: int) -> AppProcess | None:
        if not 0 < pid < 2**31:
            return None
        tree = self._tree
        if self._prune_due <= time.monotonic():
            self._prune()
        node = tree.nodes.get(pid)
        is_current = node is not None and pid not in tree.stale
        if node and is_current and not self._feeders:
            process = tree.read(pid)
            is_current = process is not None and not tree.is_outdated(node, process)
        if not is_current:
            self._census.examine([pid])
            self._follow_up()
            node = tree.nodes.get(pid)
        return node.launch.members[pid] if node and node.launch else None

    @property
    def scope_has_ended(self) -> bool:
        return self._tree.scope_has_ended

    def spare_children(self) -> None:
        """From now on, what this process starts is part of DiPECS, and no app."""
        self._tree.spares_children = True

    def has_entry(self, pid: int) -> bool:
        """Whether a known process is part of an app with a desktop entry or a package."""
        node = self._tree.nodes.get(pid)
        return bool(node and node.launch and node.launch.has_entry)

    def running(self, uid: int) -> Mapping[str, Sequence[AppProcess]]:
        self._scan()
        apps: dict[str, list[AppProcess]] = {}
        for launch in self._tree.launches:
            if launch.uid == uid and launch.members:
                apps.setdefault(launch.app, []).extend(launch.members.values())
        return apps

    def app_named(self, name: str, uid: int) -> str:
        """The id for a window class, Wayland app id, desktop-entry hint or display name."""
        apps = self._tree.apps.latest(uid)
        name = name.strip()
        if entry := apps.named(name) or apps.named(name := name.removesuffix(".desktop")):
            return entry.package or entry.id
        folded = normalised(name)
        running = {launch.app for launch in self._tree.launches if launch.uid == uid}
        if name in running:
            return name
        alike = (app for app in running if folded in map(normalised, (app, Path(app).stem)))
        return min(alike, key=len, default=folded)

    def executable_of(self, app: str, uid: int) -> str | None:
        """The file that an installed app would run. The caller checks that the user may read it."""
        entry = self._tree.apps.latest(uid).with_id(app)
        if entry and (entry.executable or entry.package):
            return entry.executable
        return None if "/" in app else self._tree.apps.command(app, uid)

    def executed(self, pid: int) -> None:
        now = time.monotonic()
        decay = math.exp((self._executed - now) / STORM_MEMORY_SECS)
        self._exec_rate, self._executed = self._exec_rate * decay + 1 / STORM_MEMORY_SECS, now
        stale = self._tree.stale
        if len(stale) < MAX_STALE:
            stale[pid] = now
            self._wake_in(self._grace + BATCH_SECS)
        else:
            self.rescan()

    def exited(self, pid: int) -> None:
        tree = self._tree
        if pid in tree.nodes:
            tree.drop(pid)
            if tree.launches.has_emptied or pid == self.scope:
                self._wake_in(BATCH_SECS)
        elif pid in tree.stale:
            del tree.stale[pid]
            tree.launches.short_lived += 1
            self._sweep_soon()

    def rescan(self) -> None:
        """Events were lost."""
        wait = self._scanned + RESCAN_SECS - time.monotonic()
        if wait <= 0:
            self._scan(after_loss=True)
        else:
            self._scan_due = self._scanned + RESCAN_SECS
            self._wake_in(wait)

    @property
    def descendants(self) -> set[int]:
        """The scope's descendants by fork events, which tell even of a parent that died at once."""
        return self._tree.descendants

    def forked(self, parent: int, child: int) -> None:
        tree = self._tree
        node = tree.nodes.get(parent)
        if parent in tree.descendants or (node and tree.leads_into_scope(node)):
            tree.descendants.add(child)
            if (known := tree.nodes.get(child)) and not known.in_scope:
                self.executed(child)

    @property
    def feeder(self) -> str | None:
        """The best source that is delivering events."""
        return min(self._feeders, key=FEEDERS.index, default=None)

    @contextlib.contextmanager
    def fed_by(self, source: str) -> Iterator[None]:
        """Says that a source reports every exec and exit, so that no timer need scan."""
        self._feeders.append(source)
        try:
            self._hand_over()
            yield
        finally:
            self._feeders.remove(source)
            self._hand_over()

    async def feeder_changed(self) -> None:
        await self._feeder_changed.wait()

    def _hand_over(self) -> None:
        self._census.has_events = bool(self._feeders)
        self._census.young.clear()
        self._feeder_changed.set()
        self._feeder_changed = trio.Event()
        self._scan_due = time.monotonic()  # for what happened in between
        self._wake_in(0)

    @property
    def has_young(self) -> bool:
        """Whether ``glance`` has work even if no task starts or ends."""
        return bool(self._census.young)

    def glance(self, new_pids: range | None) -> None:
        """Stand in for process events, at a fraction of a scan's cost. See ``Census.glance``."""
        self._census.glance(new_pids)
        self._follow_up()

    def settle(self) -> tuple[list[Report], int]:
        """Do what is due. Returns the new events, and how many short-lived processes ended."""
        tree, launches = self._tree, self._tree.launches
        now = time.monotonic()
        if self._scan_due <= now:
            self._scan(after_loss=True)
        grace = self._grace
        ripe = [pid for pid, at in tree.stale.items() if at is None or at + grace <= now]
        for launch, due in launches.on_trial.items():
            if due <= now and not launch.has_entry:
                ripe += launch.members
        self._census.examine(ripe)
        # No event tells of a fork, and a fork may carry on when the process we know has ended.
        if self._sweep_due <= now or launches.is_exit_due:
            self._sweep_due = math.inf
            self._census.sweep()
        self._follow_up()
        counted = launches.short_lived
        launches.settle(now)
        if launches.short_lived > counted and self._feeders:
            self._sweep_soon()
        self._due = min(self._scan_due, self._sweep_due, *launches.on_trial.values())
        if tree.stale:
            self._due = min(self._due, now + grace)
        news = list(launches.reports), launches.short_lived
        launches.reports.clear()
        launches.short_lived = 0
        return news

    async def wait(self) -> None:
        """Sleep until ``settle`` has work."""
        self._prune_due = math.inf
        try:
            with trio.move_on_after(max(0, self._due - time.monotonic())) as alarm:
                self._alarm = alarm
                await trio.sleep_forever()
        finally:
            self._alarm = None

    @property
    def _is_storm(self) -> bool:
        return self._exec_rate > STORM_EXECS_PER_SEC

    @property
    def _grace(self) -> float:
        return STORM_GRACE_SECS if self._is_storm else GRACE_SECS

    def _wake_in(self, seconds: float) -> None:
        due = time.monotonic() + seconds
        if due < self._due:
            self._due = due
            if self._alarm:
                self._alarm.relative_deadline = min(self._alarm.relative_deadline, seconds)

    def _sweep_soon(self) -> None:
        if self._sweep_due == math.inf:
            wait = STORM_SWEEP_SECS if self._is_storm else SWEEP_SECS
            self._sweep_due = time.monotonic() + wait
            self._wake_in(wait)

    def _scan(self, *, after_loss: bool = False) -> None:
        self._scanned = time.monotonic()
        if after_loss:
            self._scan_due = math.inf
        self._census.scan(after_loss=after_loss)
        self._follow_up()

    def _prune(self) -> None:
        """With no timers, as in a feeder, every process that was ever asked about would stay."""
        self._prune_due = time.monotonic() + UNATTENDED_SECS
        self._scan()
        self._tree.launches.settle(time.monotonic())

    def _follow_up(self) -> None:
        launches = self._tree.launches
        if self._tree.stale or launches.has_emptied:
            self._wake_in(self._grace)
        while launches.started:
            self._wake_in(0)
            root = launches.started.popleft()
            for listener in self.launch_listeners:
                listener(root)
