"""Find processes that events missed: a full scan, a pid-list diff, or new pids only."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterable
from pathlib import Path

from dipecs_collector.linux.blocking_reads import Pending
from dipecs_collector.linux.errors import is_out_of_resources
from dipecs_collector.linux.task_count import Tasks, read_tasks
from dipecs_collector.proc_reader import Change, ProcessChange, ProcReader
from dipecs_collector.processes.tree import ProcessTree, has_ended
from dipecs_spec.host.processes import parse_stat

#: How long a new process is polled for an exec, which allocates no new pid.
EXEC_WATCH_SECS = 6.0
MAX_PROBES = 512
_MAX_NEWEST = 32
_MAX_AGE_SECS = 1.0
_TICKS_PER_SEC = os.sysconf("SC_CLK_TCK")


class ProcScanner:
    def __init__(self, tree: ProcessTree, reader: ProcReader, proc_root: Path) -> None:
        self.has_events = False
        self.recent_pids: dict[int, float] = {}
        self._tree = tree
        self._reader = reader
        self._proc_root = proc_root
        self._tasks: Tasks | None = None
        #: The pids that ``find_execs`` reads, with when it stops, and the last that it has seen.
        self._newest: dict[int, float] = {}
        self._probed_to = 0

    def scan(self, *, is_first: bool = False, after_loss: bool = False) -> None:
        """Read every process."""
        tree, self._tasks = self._tree, None
        tasks = self._read_tasks()
        may_miss_execs = after_loss or not self.has_events
        live, suspects = [], []
        for process in self._reader.scan():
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
        self._discover(suspects)
        for pid in live:
            if node := tree.nodes.get(pid):
                node.is_scanned = True
        # The reader reports no exit of a process that began and ended between two scans.
        unseen = [pid for pid, node in tree.nodes.items() if not node.is_scanned]
        self.examine({*unseen, *tree.stale}.difference(process.pid for process in suspects))
        self._tasks = tasks

    def catch_up(self) -> None:
        """Shortly after a full scan, read only new and stale processes."""
        old, tasks = self._tasks, self._read_tasks()
        if old is None or tasks is None:
            self.scan()
            return
        self.scan_new_pids(tasks.pids_since(old))
        self.examine(list(self._tree.stale))
        self._tasks = tasks

    def _read_tasks(self) -> Tasks | None:
        try:
            return read_tasks(self._proc_root)
        except OSError:  # Android hides the file
            return None

    def diff_pids(self) -> None:
        """Compare the pids in ``/proc`` with the table, and read only the new ones."""
        tree = self._tree
        pids = set(map(int, filter(str.isdigit, os.listdir(self._proc_root))))  # noqa: PTH208
        for pid in tree.nodes.keys() - pids:
            tree.drop(pid)
        self._discover(filter(None, map(tree.read, pids.difference(tree.nodes, tree.stale))))

    def scan_new_pids(self, new_pids: range | None) -> None:
        """Read these pids and recently started processes, and check that each app still runs.

        None means that no task started or ended. An empty range means that the new pids are
        unknown.
        """
        tree, now = self._tree, time.monotonic()
        self.recent_pids = {
            pid: end for pid, end in self.recent_pids.items() if end > now and pid in tree.nodes
        }
        for pid in list(self.recent_pids):
            node, process = tree.nodes.get(pid), tree.read(pid)
            is_binary = node and node.program and not node.program.is_interpreted
            if not (node and process and is_binary) or tree.is_outdated(node, process):
                self.examine([pid])
        if new_pids is None:
            return
        if not 0 < len(new_pids) <= MAX_PROBES or not _has_pidfds():
            self.diff_pids()
            return
        pids = (pid for pid in new_pids if pid not in self.recent_pids and _is_process(pid))
        self._discover(filter(None, map(tree.read, pids)))
        for launches in tree.launches.by_app():
            for pid in (pid for launch in launches for pid in list(launch.members)):
                if _is_process(pid):
                    break
                tree.drop(pid)

    def find_execs(self, *, in_shells: bool) -> None:
        """Read the newest processes that have called exec, and perhaps older shells too."""
        tree, tasks = self._tree, self._read_tasks()
        if tasks is None or not _has_pidfds():
            self.scan_new_pids(range(0))
            return
        first = max(self._probed_to, tasks.newest_pid - _MAX_NEWEST)
        first = first if first <= tasks.newest_pid else 0  # pids have wrapped around
        self._probed_to, now = tasks.newest_pid, time.monotonic()
        new = dict.fromkeys(range(first + 1, tasks.newest_pid + 1), now + EXEC_WATCH_SECS)
        self._newest = {
            pid: end for pid, end in (self._newest | new).items() if end > now and _is_process(pid)
        }
        pids = {*self._newest, *self.recent_pids}
        if in_shells:
            shells = (pid for pid, node in reversed(tree.nodes.items()) if node.may_exec)
            pids.update(itertools.islice(shells, _MAX_NEWEST))
        for pid in sorted(pids):
            node, process = tree.nodes.get(pid), tree.read(pid)
            is_new = process and (node is None or tree.is_outdated(node, process))
            # A shell that becomes `sh script` keeps its executable and its name.
            if (is_new or (process and node and node.may_exec)) and self._is_loaded(pid):
                self._examine(pid, process)

    def _is_loaded(self, pid: int) -> bool:
        """Whether a process has called exec, and the kernel has set up its command line."""
        try:
            line = (self._proc_root / f"{pid}/stat").read_bytes()
            return parse_stat(line).has_executed and line.rpartition(b")")[2].split()[23] != b"0"
        except OSError:
            return False

    def examine(self, pids: Iterable[int]) -> None:
        for pid in pids:
            self._examine(pid, None)

    def _discover(self, found: Iterable[ProcessChange]) -> None:
        tree = self._tree
        processes = sorted(found, key=lambda process: (process.start_ticks, process.pid))
        now, uptime = time.monotonic(), time.clock_gettime(time.CLOCK_BOOTTIME)
        for process in processes:
            # Cap the age: an old process may have called exec only just now.
            age = 0 if process.pid in tree.nodes else uptime - process.start_ticks / _TICKS_PER_SEC
            tree.stale.setdefault(process.pid, now - min(max(age, 0), _MAX_AGE_SECS))
        for process in processes:
            if process.pid in tree.stale:
                self._examine(process.pid, process)

    def _examine(self, pid: int, process: ProcessChange | None) -> None:
        tree = self._tree
        is_new = pid not in tree.nodes and tree.stale.get(pid, 0) is not None
        with contextlib.suppress(Pending):
            tree.examine(pid, process)
        if is_new and not self.has_events and (node := tree.nodes.get(pid)) and node.program:
            self.recent_pids[pid] = time.monotonic() + EXEC_WATCH_SECS


def _has_pidfds() -> bool:
    """Whether pidfd_open works. Termux's Python and Linux before 5.3 lack it."""
    return hasattr(os, "pidfd_open") and _is_process(os.getpid())


def _is_process(pid: int) -> bool:
    """Whether the pid is a live process. Unlike /proc, pidfd_open rejects a thread's id."""
    try:
        os.close(os.pidfd_open(pid))
    except OSError as error:
        if is_out_of_resources(error.errno):
            raise
        return False
    return True
