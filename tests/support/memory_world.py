"""Real processes, and a table of them that a test fills by hand."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import trio

from dipecs_action.linux.process import open_process
from dipecs_action.memory.actions import MemoryActions
from dipecs_action.memory.leases import LeaseTable, boot_ms
from dipecs_spec.codec import from_json, to_json
from dipecs_spec.decisions.intents import ActionType, DecisionRoute
from dipecs_spec.host.leases import Lease
from dipecs_spec.host.memory import Resources
from dipecs_spec.host.processes import AppProcess, ProcessId
from dipecs_spec.settings.actions import MemorySettings
from tests.support.authorize import authorized

MIB = 1 << 20
TIGHT = Resources(1000 * MIB, 50 * MIB, 0, 0)
AMPLE = Resources(1000 * MIB, 900 * MIB, 0, 0)


def identify(pid):
    return ProcessId(pid, int(Path(f"/proc/{pid}/stat").read_bytes().rsplit(b")")[-1].split()[19]))


def score(pid):
    return int(Path(f"/proc/{pid}/oom_score_adj").read_text())


def set_score(pid, value):
    """As a plain user would, so that the process's minimum stays where it is."""
    with open_process(identify(pid), None) as process:
        process.set_score(value, None)


def status(pid, key):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(f"{key}:"))


class Journal:
    """Holds JSON, as the database does."""

    def __init__(self):
        self.rows = {}
        self.writes = 0
        self.full = False

    def get(self, key):
        return from_json(self.rows[key], Lease) if key in self.rows else None

    def __setitem__(self, key, lease):
        if self.full:
            raise OSError("the disk is full")
        self.rows[key] = to_json(lease)
        self.writes += 1

    def __delitem__(self, key):
        if self.full:
            raise OSError("the disk is full")
        del self.rows[key]

    def __iter__(self):
        return iter(self.rows)


class Child:
    def __init__(self, command, **options):
        self.popen = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, **options
        )
        self.pid = self.popen.pid

    def ask(self, text):
        self.popen.stdin.write(text.encode())
        return int(self.popen.stdout.readline())

    def end(self):
        with self.popen:
            self.popen.kill()


class World:
    """Serves as both the process table and one user's resolver."""

    def __init__(self, **settings):
        self.scope = os.getpid()
        self.uid = os.geteuid()
        self.table = {}
        self.journal = Journal()
        self.skipped_ms = 0
        self._settings = MemorySettings(**settings)
        self._children = []
        self._offspring = []
        self.restart()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._offspring:
            with suppress(psutil.NoSuchProcess):  # also if its pid has been reused
                process.kill()
        for child in self._children:
            child.end()

    def restart(self):
        """Lose all that was in memory, as ``kill -9`` does."""
        self.leases = LeaseTable(self.journal, self, clock=lambda: boot_ms() + self.skipped_ms)
        self.actions = MemoryActions(self, self.leases, self._settings)

    def find(self, pid):
        return self.table.get(pid)

    def running(self, uid=None):
        apps = {}
        for process in self.table.values():
            apps.setdefault(process.app, []).append(process)
        return apps

    def enter(self, pid, app, **fields):
        fields = {
            "id": identify(pid),
            "uid": self.uid,
            "executable": None,
            "is_listed": True,
        } | fields
        self.table[pid] = AppProcess(app=app, **fields)

    def start(self, app, command=("sh",), *, is_desktop=False, score=None, **options):
        """With no ``app``, the process stays out of the table."""
        child = Child(list(map(str, command)), **options)
        self._children.append(child)
        child.ask("echo 0\n" if command == ("sh",) else "t")
        if score is not None:
            set_score(child.pid, score)
        if app:
            self.enter(child.pid, app, is_desktop=is_desktop)
        return child

    def fork(self, shell, *, orphan=False):
        command = "sleep 600 >/dev/null & echo $!"
        pid = shell.ask(f"echo $({command})\n" if orphan else f"{command}\n")
        self._offspring.append(psutil.Process(pid))
        return pid

    def _act(self, executor, kind, app, typed, **parameters):
        route = DecisionRoute.USER if typed else DecisionRoute.LOCAL_EVALUATOR
        return trio.run(executor, authorized(kind, app, route, **parameters))

    def keep(self, app, rank=0):
        return self._act(self.actions.keep, ActionType.KEEP_ALIVE, app, rank is None, rank=rank)

    def release(self, app, *, typed=False, **parameters):
        return self._act(self.actions.release, ActionType.RELEASE_MEMORY, app, typed, **parameters)

    def swap_in(self, app, *, typed=False, **parameters):
        kind = ActionType.PRE_WARM_PROCESS
        return self._act(self.actions.swap_in, kind, app, typed, **parameters)

    def survey(self, resources=TIGHT, forecast=(), focused=None):
        entries = trio.run(self.actions.survey, resources, forecast, focused)
        return {entry.app: entry for entry in entries}
