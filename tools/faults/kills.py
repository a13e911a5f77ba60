"""kill -9 at random moments of a daemon's start and work."""

import contextlib
import itertools
import multiprocessing
import os
import random
import re
import shutil
import signal
import sqlite3
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from dipecs_agent import NextAppModel
from dipecs_core.payoff.ledger import Ledger
from dipecs_core.stores.database import Database
from dipecs_core.stores.records import Query, RecordStore
from dipecs_daemon import dipecsd
from dipecs_daemon.control import Client, Cost, FeedEvents, Forget, Keep, Undo, Warm
from dipecs_daemon.control.client import daemon_answers
from dipecs_daemon.pipeline.model_store import StoredModel
from dipecs_spec import LaunchProfile, from_json
from dipecs_spec.host.leases import Lease
from tests.support.daemon import KEEPABLE, list_in_menu, oom_score, scoped_daemon, sleeper, wait_for
from tests.support.desktop import without_desktop
from tools.faults.finding import Finding
from tools.faults.switches import switch_to

#: A kill before the daemon is ready follows one that is likely to have left it something to undo.
MOMENTS = ("changes", "recovery", "writes", "start-up", "forget")
_APPS = ("alpha", "beta", "gamma", "forker.py")
_KINDS: dict[str, Any] = {
    "profiles": LaunchProfile,
    "leases": Lease,
    "models": StoredModel,
    "payoffs": Ledger,
    "costs": Cost,
}
#: Daemons are forked after the imports, so that no kill is spent on those.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__])
#: ``start`` reaps every ended child, which only one thread at a time may do.
_REAPING = threading.Lock()
#: Its children inherit whatever score it has at the time.
_FORKER = """
import os, signal
children = []
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
while signal.sigwait([signal.SIGUSR1]):
    children.append(os.fork() or signal.pause())
    if len(children) > 3:
        os.kill(children.pop(0), signal.SIGKILL)
"""


def run(folder: Path, quick: bool) -> Iterator[Finding]:
    lanes, each = (2, 5) if quick else (4, 50)
    rounds = lanes * each
    with ThreadPoolExecutor(lanes) as pool:
        trials = list(pool.map(lambda seed: _run_lane(folder, seed, each), range(lanes)))
    count = sum((trial.count for trial in trials), Counter[str]())
    moments = ", ".join(f"{count[moment]} in {moment}" for moment in MOMENTS)
    landed = sum(count[moment] for moment in MOMENTS)
    yield Finding("Kills", moments, str(rounds), landed == rounds)
    whole = count["whole"]
    yield Finding("The database is whole", f"after {whole}", "after all", whole == rounds)
    lost = sum(len(trial.lost) for trial in trials)
    finished = sum(len(trial.finished) for trial in trials)
    yield Finding("Finished records lost", f"{lost} of {finished}", "0", finished > 0 == lost)
    left = count["left"]
    yield Finding("Kills that left new changes behind", str(left), "some", left > 0)
    stayed = f"{count['stayed']} of {count['starts']}"
    yield Finding("Starts after which a change stayed", stayed, "0", not count["stayed"])
    alarms = count["alarms"]
    yield Finding("Warnings and errors in the log", str(alarms), "0", not alarms)


def _run_lane(parent: Path, seed: int, rounds: int) -> "_Trial":
    """One state folder, and the daemons that follow each other in it."""
    (folder := parent / str(seed)).mkdir()
    with scoped_daemon(folder) as daemon:
        trial = _Trial(folder, daemon, seed)
        for moment in itertools.islice(itertools.cycle(MOMENTS), rounds):
            trial.kill_during(moment)
        trial.stop_cleanly()
        trial.count["alarms"] = len(re.findall(" WARNING | ERROR ", daemon.log.read_text()))
    return trial


def _serve(arguments: list[str], log: Path, env: dict[str, str]) -> None:
    environment = without_desktop() | env
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), 2)
    dipecsd.main(arguments)


def _has_ended(process: Any) -> bool:
    with _REAPING:
        return not process.is_alive()


def _wait(process: Any) -> int:
    wait_for(lambda: _has_ended(process), 120)
    return int(process.exitcode)


class _Trial:
    def __init__(self, folder: Path, daemon: Any, seed: int) -> None:
        self.count: Counter[str] = Counter()
        self.finished: set[str] = set()
        self.lost: set[str] = set()
        self._daemon = daemon
        self._scratch = folder / "copy"
        self._chance = random.Random(seed)
        self._start_secs = 0.0
        daemon.config.write_text('window_secs = 3600\nsources.disabled = ["pressure", "system"]')
        (folder / "forker.py").write_text(_FORKER)
        list_in_menu(folder, *_APPS)
        for name in _APPS[:-1]:
            daemon.scope.start(sleeper(folder, name), 86_400, score=KEEPABLE)
        self._forker = daemon.scope.start(sys.executable, folder / "forker.py", score=KEEPABLE)

    def kill_during(self, moment: str) -> None:
        was_changed = self._is_changed()
        process, worker = self._spawn(), None
        try:
            if moment == "start-up":
                time.sleep(self._chance.uniform(0, self._start_secs))
            elif moment == "recovery":
                self._wait_until_it_holds_the_database(process.pid)
                time.sleep(self._chance.uniform(0, self._start_secs / 4))
            else:
                self._wait_until_ready(process)
                was_changed, under_way = False, threading.Event()
                worker = threading.Thread(target=self._work, args=(moment, under_way))
                worker.start()
                assert under_way.wait(120), "the daemon did no work"
                time.sleep(self._chance.uniform(0, 0.3))
        finally:
            process.kill()
            exit_code = _wait(process)
        if worker:
            worker.join()
        self.count[moment] += exit_code == -signal.SIGKILL
        self.count["left"] += self._is_changed() and not was_changed
        self.count["whole"] += self._is_whole()

    def stop_cleanly(self) -> None:
        process = self._spawn()
        try:
            self._wait_until_ready(process)
        finally:
            process.terminate()
            _wait(process)

    def _spawn(self) -> Any:
        command = self._daemon.command("--no-daemon")
        arguments = command[command.index("--scope") :]
        process = _FORKS.Process(
            target=_serve, args=(arguments, self._daemon.log, self._daemon.env)
        )
        with _REAPING:
            process.start()
        return process

    def _wait_until_it_holds_the_database(self, pid: int) -> None:
        deadline = time.monotonic() + 120
        while True:
            with contextlib.suppress(FileNotFoundError):  # a descriptor was closed meanwhile
                if self._daemon.state / "dipecs.db" in map(
                    Path.readlink, Path(f"/proc/{pid}/fd").iterdir()
                ):
                    return
            assert time.monotonic() < deadline, "the daemon never opened its database"
            time.sleep(0.002)

    def _wait_until_ready(self, process: Any) -> None:
        began = time.monotonic()
        wait_for(lambda: daemon_answers(self._daemon.socket) or _has_ended(process), 120)
        assert not _has_ended(process), self._daemon.log.read_text()[-2000:]
        self._start_secs = time.monotonic() - began
        self.count["starts"] += 1
        self.count["stayed"] += self._is_changed()

    def _work(self, moment: str, under_way: threading.Event) -> None:
        """Until the daemon dies. Each reply that is a record counts as a finished one."""
        chance = random.Random(self.count["starts"])
        with contextlib.suppress(OSError), Client(self._daemon.socket) as client:
            self.finished.add(client.call(Keep(app=chance.choice(_APPS))).record_id)
            while True:
                os.kill(self._forker, signal.SIGUSR1)
                app = chance.choice(_APPS)
                client.call(FeedEvents(events=(switch_to("ghost"), switch_to(app))))
                under_way.set()
                if moment == "forget":
                    client.call(Forget(app="ghost"))
                elif moment == "changes" and chance.random() < 0.3:
                    client.call(Undo())
                request = Warm(app="alpha") if moment == "writes" else Keep(app=app)
                self.finished.add(client.call(request).record_id)

    def _is_changed(self) -> bool:
        for process in psutil.Process(self._daemon.scope.pid).children(recursive=True):
            with contextlib.suppress(OSError, psutil.Error):
                if oom_score(process.pid) != KEEPABLE and process.status() != "zombie":
                    return True
        return False

    def _is_whole(self) -> bool:
        """Looks at a copy, so that the next daemon finds the files as the kill left them."""
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir()
        for file in self._daemon.state.glob("dipecs.db*"):
            shutil.copy(file, self._scratch)
        try:
            with contextlib.closing(Database(self._scratch / "dipecs.db")) as database:
                for table, kind in _KINDS.items():
                    for (body,) in database.read(f"SELECT body FROM {table}"):
                        if isinstance(value := from_json(body, kind), StoredModel):
                            NextAppModel.loads(value.model)
                records = RecordStore(database).find(Query(limit=10**6))
                self.lost |= self.finished - {record.record_id for record in records}
                return (
                    database.read("PRAGMA integrity_check") == [("ok",)]
                    and not database.read("PRAGMA foreign_key_check")
                    and len(records) == len(RecordStore(database))
                    and all(each.is_intact for record in records for each in record.results)
                    and not list(self._scratch.glob("*.corrupt-*"))
                )
        except (OSError, ValueError, sqlite3.Error):
            return False
