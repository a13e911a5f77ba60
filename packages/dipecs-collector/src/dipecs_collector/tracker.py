"""The table of running apps, kept true by process events or by scans."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import trio

from dipecs_collector.installed_apps import normalised
from dipecs_collector.launches import Report
from dipecs_collector.proc_reader import Change, ProcessChange, ProcReader
from dipecs_collector.process_tree import ProcessTree, has_ended
from dipecs_collector.slow_reads import PATIENCE_SECS, STUCK_SECS, Pending
from dipecs_spec.processes import AppProcess, ProcessId

#: Sources of process events, best first.
FEEDERS = ("ebpf", "proc_events")
#: Most processes of a build are gone by then, and so cost nothing to identify.
GRACE_SECS = 0.06
BATCH_SECS = 0.04
RESCAN_SECS = 0.5
SWEEP_SECS = 1.0
YOUNG_SECS = 6.0
MAX_STALE = 32_768
_TICKS_PER_SEC = os.sysconf("SC_CLK_TCK")


class AppTracker:
    """A ``ProcessTable`` of one user's apps or of everyone's; with ``scope``, of its descendants.

    Entering it scans once, and raises ``ProcessLookupError`` if the scope is no live process.
    ``ProcSource`` drives its timers. Call it from one thread only.
    """

    def __init__(
        self,
        *,
        scope: int | None = None,
        uid: int | None = None,
        proc_root: str | os.PathLike[str] = "/proc",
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
        self._young: dict[int, float] = {}

    def __enter__(self) -> Self:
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
            self._scan(is_first=True)
            self._tree.reads.patience = PATIENCE_SECS
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.reader.close()

    def find(self, pid: int) -> AppProcess | None:
        if not 0 < pid < 2**31:
            return None
        tree = self._tree
        node = tree.nodes.get(pid)
        if node is None or pid in tree.stale or not self._feeders:
            process = tree.read(pid)
            if not (node and process) or pid in tree.stale or tree.is_outdated(node, process):
                self._examine([(pid, process)])
                node = tree.nodes.get(pid)
        return node.launch.members[pid] if node and node.launch else None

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
        stale = self._tree.stale
        if len(stale) < MAX_STALE:
            stale[pid] = time.monotonic()
            self._wake_in(GRACE_SECS + BATCH_SECS)
        else:
            self.rescan()

    def exited(self, pid: int) -> None:
        tree = self._tree
        if pid in tree.nodes:
            tree.drop(pid)
            if tree.launches.has_emptied:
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
        self._feeder_changed.set()
        self._feeder_changed = trio.Event()
        self._scan_due = time.monotonic()  # for what happened in between
        self._wake_in(0)

    def poll(self, *, pids_changed: bool) -> None:
        """Stand in for process events, at a fraction of a scan's cost."""
        if pids_changed:
            self._sweep()
        now = time.monotonic()
        self._young = {pid: end for pid, end in self._young.items() if end > now}
        self._examine((pid, None) for pid in list(self._young))

    def settle(self) -> tuple[list[Report], int]:
        """Do what is due. Returns the new events, and how many short-lived processes ended."""
        tree, launches = self._tree, self._tree.launches
        now = time.monotonic()
        if self._scan_due <= now:
            self._scan(after_loss=True)
        ripe = [pid for pid, at in tree.stale.items() if at is None or at + GRACE_SECS <= now]
        for launch, due in launches.on_trial.items():
            if due <= now and not launch.has_entry:
                ripe += launch.members
        self._examine((pid, None) for pid in ripe)
        # No event tells of a fork, and a fork may carry on when the process we know has ended.
        if self._sweep_due <= now or launches.is_exit_due:
            self._sweep()
        counted = launches.short_lived
        launches.settle(now)
        if launches.short_lived > counted and self._feeders:
            self._sweep_soon()
        self._due = min(self._scan_due, self._sweep_due, *launches.on_trial.values())
        if tree.stale:
            self._due = min(self._due, now + BATCH_SECS)
        news = list(launches.reports), launches.short_lived
        launches.reports.clear()
        launches.short_lived = 0
        return news

    async def wait(self, at_most: float) -> None:
        """Sleep until ``settle`` has work."""
        try:
            with trio.move_on_after(max(0, min(at_most, self._due - time.monotonic()))) as alarm:
                self._alarm = alarm
                await trio.sleep_forever()
        finally:
            self._alarm = None

    def _wake_in(self, seconds: float) -> None:
        due = time.monotonic() + seconds
        if due < self._due:
            self._due = due
            if self._alarm:
                self._alarm.relative_deadline = min(self._alarm.relative_deadline, seconds)

    def _sweep_soon(self) -> None:
        if self._sweep_due == math.inf:
            self._sweep_due = time.monotonic() + SWEEP_SECS
            self._wake_in(SWEEP_SECS)

    def _sweep(self) -> None:
        """Compare the list of pids with the table."""
        self._sweep_due = math.inf
        tree = self._tree
        pids = set(map(int, filter(str.isdigit, os.listdir(self.proc_root))))  # noqa: PTH208
        for pid in tree.nodes.keys() - pids:
            tree.drop(pid)
        new = map(tree.read, pids.difference(tree.nodes, tree.stale))
        self._discover([process for process in new if process])

    def _scan(self, *, is_first: bool = False, after_loss: bool = False) -> None:
        tree = self._tree
        self._scanned = time.monotonic()
        if after_loss:
            self._scan_due = math.inf
        may_miss_execs = after_loss or not self._feeders
        live, suspects = [], []
        for process in self.reader.scan():
            node = tree.nodes.get(process.pid)
            if process.kind is Change.EXITED or has_ended(process):
                if node and node.id.start_ticks == process.start_ticks:
                    tree.drop(process.pid)
                continue
            live.append(process.pid)
            if (
                node is None
                or tree.is_outdated(node, process)
                or (may_miss_execs and node.program and node.program.is_interpreted)
            ):
                suspects.append(process)
        if is_first:
            tree.stale.update(dict.fromkeys(live))
        known = {process.pid for process in suspects}
        self._discover(suspects)
        for pid in live:
            if node := tree.nodes.get(pid):
                node.is_scanned = True
        # The reader reports no exit of a process that began and ended between two scans.
        unseen = [pid for pid, node in tree.nodes.items() if not node.is_scanned]
        self._examine((pid, None) for pid in {*unseen, *tree.stale} - known)

    def _discover(self, processes: list[ProcessChange]) -> None:
        tree = self._tree
        now, uptime = time.monotonic(), time.clock_gettime(time.CLOCK_BOOTTIME)
        for process in processes:
            # A process may have run something else for long, until just after the last look.
            age = 0 if process.pid in tree.nodes else uptime - process.start_ticks / _TICKS_PER_SEC
            tree.stale.setdefault(process.pid, now - min(max(age, 0), SWEEP_SECS))
        processes.sort(key=lambda process: (process.start_ticks, process.pid))
        self._examine((process.pid, process) for process in processes if process.pid in tree.stale)

    def _examine(self, processes: Iterable[tuple[int, ProcessChange | None]]) -> None:
        tree, launches = self._tree, self._tree.launches
        for pid, process in processes:
            is_new = pid not in tree.nodes and tree.stale.get(pid, 0) is not None
            with contextlib.suppress(Pending):
                tree.examine(pid, process)
            if is_new and not self._feeders and (node := tree.nodes.get(pid)) and node.program:
                self._young[pid] = time.monotonic() + YOUNG_SECS
        if tree.stale or launches.has_emptied:
            self._wake_in(GRACE_SECS)
        while launches.started:
            self._wake_in(0)
            root = launches.started.popleft()
            for listener in self.launch_listeners:
                listener(root)
