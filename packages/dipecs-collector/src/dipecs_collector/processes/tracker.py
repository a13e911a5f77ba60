"""The table of running apps, kept true by process events or by scans."""

import contextlib
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import trio

from dipecs_collector.apps.names import app_named
from dipecs_collector.linux.blocking_reads import PATIENCE_SECS, STUCK_SECS
from dipecs_collector.linux.resources import PROC
from dipecs_collector.linux.transient_errors import is_out_of_resources
from dipecs_collector.proc_reader import ProcReader
from dipecs_collector.processes.launches import Report
from dipecs_collector.processes.scanner import Census
from dipecs_collector.processes.schedule import Agenda
from dipecs_collector.processes.tree import ProcessTree
from dipecs_spec.host.processes import AppProcess, ProcessId

#: Sources of process events, best first.
FEEDERS = ("ebpf", "proc_events")
BATCH_SECS = 0.04
RESCAN_SECS = 0.5
#: One decision asks what is running several times. For so long, one scan serves them all.
FRESH_SECS = 0.2
MAX_STALE = 32_768
MAX_UNREAD_LAUNCHES = 1024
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
        self._watchers: list[trio.MemorySendChannel[AppProcess]] = []
        self._uid = uid
        self._feeders: list[str] = []
        self._feeder_changed = trio.Event()
        self._agenda = Agenda()
        self._scanned = -math.inf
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

    @contextlib.contextmanager
    def watch_launches(self) -> Iterator[trio.MemoryReceiveChannel[AppProcess]]:
        """Yield a channel of each new launch's root process, sent as soon as it is seen.

        Short-lived commands are included. A watcher that falls ``MAX_UNREAD_LAUNCHES`` behind
        misses the newest ones.
        """
        send, receive = trio.open_memory_channel[AppProcess](MAX_UNREAD_LAUNCHES)
        self._watchers.append(send)
        try:
            yield receive
        finally:
            self._watchers.remove(send)
            send.close()

    def find(self, pid: int) -> AppProcess | None:
        if not 0 < pid < 2**31:
            return None
        tree = self._tree
        if not self._agenda.is_attended and self._prune_due <= time.monotonic():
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
        self._refresh()
        apps: dict[str, list[AppProcess]] = {}
        for launch in self._tree.launches:
            if launch.uid == uid and launch.members:
                apps.setdefault(launch.app, []).extend(launch.members.values())
        return apps

    def app_named(self, name: str, uid: int) -> str:
        """The id for a window class, Wayland app id, desktop-entry hint or display name."""
        running = (launch.app for launch in self._tree.launches if launch.uid == uid)
        return app_named(name, self._tree.apps.latest(uid), running)

    def installed_app(self, name: str, uid: int) -> str | None:
        """The id of the installed app with this entry id, name, window class or command."""
        entry = self._tree.apps.latest(uid).named(name.strip().removesuffix(".desktop"))
        return (entry.package or entry.id) if entry else None

    def executable_of(self, app: str, uid: int) -> str | None:
        """The file that an installed app would run. The caller checks that the user may read it."""
        entry = self._tree.apps.latest(uid).with_id(app)
        if entry and (entry.executable or entry.package):
            return entry.executable
        return None if "/" in app else self._tree.apps.command(app, uid)

    def executed(self, pid: int) -> None:
        now = time.monotonic()
        self._agenda.count_exec(now)
        stale = self._tree.stale
        if len(stale) < MAX_STALE:
            stale[pid] = now
            self._agenda.wake_in(self._agenda.grace + BATCH_SECS)
        else:
            self.rescan()

    def exited(self, pid: int) -> None:
        tree = self._tree
        if pid in tree.nodes:
            tree.drop(pid)
            if tree.launches.has_emptied or pid == self.scope:
                self._agenda.wake_in(BATCH_SECS)
        elif pid in tree.stale:
            del tree.stale[pid]
            tree.launches.short_lived += 1
            self._agenda.sweep_soon()

    def rescan(self) -> None:
        """Events were lost."""
        wait = self._scanned + RESCAN_SECS - time.monotonic()
        if wait > 0:
            self._agenda.scan_in(wait)
        else:
            self._agenda.scan_due = 0  # should this scan fail, it stays due
            self._scan(after_loss=True)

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
        self._agenda.scan_in(0)  # for what happened in between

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
        tree, launches, agenda = self._tree, self._tree.launches, self._agenda
        now = time.monotonic()
        if agenda.scan_due <= now:
            self._scan(after_loss=True)
        grace = agenda.grace
        ripe = [pid for pid, at in tree.stale.items() if at is None or at + grace <= now]
        for launch, due in launches.on_trial.items():
            if due <= now and not launch.has_entry:
                ripe += launch.members
        self._census.examine(ripe)
        # No event tells of a fork, and a fork may carry on when the process we know has ended.
        if agenda.sweep_due <= now or launches.is_exit_due:
            self._census.sweep()
            agenda.sweep_due = math.inf
        self._follow_up()
        counted = launches.short_lived
        launches.settle(now)
        if launches.short_lived > counted and self._feeders:
            agenda.sweep_soon()
        agenda.due = min(agenda.scan_due, agenda.sweep_due, *launches.on_trial.values())
        if tree.stale:
            agenda.due = min(agenda.due, now + grace)
        news = launches.take_reports(), launches.short_lived
        launches.short_lived = 0
        return news

    async def wait(self) -> None:
        """Sleep until ``settle`` has work."""
        await self._agenda.wait()

    def _refresh(self) -> None:
        """Short of descriptors, the table stays as it is: executors check each process anyway."""
        try:
            if self._agenda.is_attended and time.monotonic() - self._scanned < FRESH_SECS:
                self._census.catch_up()
                self._follow_up()
            else:
                self._scan()
        except OSError as error:
            if not is_out_of_resources(error.errno):
                raise

    def _scan(self, *, after_loss: bool = False) -> None:
        self._census.scan(after_loss=after_loss)
        self._scanned = time.monotonic()
        if after_loss:
            self._agenda.scan_due = math.inf
        self._follow_up()

    def _prune(self) -> None:
        """With no timers, as in a feeder, every process that was ever asked about would stay."""
        self._prune_due = time.monotonic() + UNATTENDED_SECS
        self._scan()
        self._tree.launches.settle(time.monotonic())

    def _follow_up(self) -> None:
        launches = self._tree.launches
        if self._tree.stale or launches.has_emptied:
            self._agenda.wake_in(self._agenda.grace)
        while launches.started:
            self._agenda.wake_in(0)
            root = launches.started.popleft()
            for watcher in self._watchers:
                with contextlib.suppress(trio.WouldBlock):
                    watcher.send_nowait(root)
