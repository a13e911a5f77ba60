"""A state folder that is full, read-only, corrupt or newer than the daemon."""

import contextlib
import ctypes
import json
import os
import signal
import sqlite3
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs

from dipecs_core.stores.recovery.salvage import FULL_CHECK_BYTES
from dipecs_daemon.control import Keep, Undo, Warm
from dipecs_daemon.control.client import daemon_answers
from dipecs_daemon.paths import DaemonPaths
from tests.support.daemon import KEEPABLE, list_in_menu, oom_score, scoped_daemon, sleeper, wait_for
from tests.support.damage import PAGE, overwrite, root_of
from tests.support.desktop import without_desktop
from tools.faults.checks import all_of, comes_true
from tools.faults.finding import Finding

_CLONE_NEWNS = 0x20000
_CONFIG = 'window_secs = 3600\nsources.disabled = ["pressure", "system"]'


class _Case:
    """A daemon with two apps, whose state folder lies on a small disk of its own."""

    def __init__(self, folder: Path, daemon: Any) -> None:
        self.daemon = daemon
        self.disk = folder / "disk"
        daemon.state = self.disk / "state"
        daemon.config.write_text(_CONFIG)
        self.database: Path = daemon.state / "dipecs.db"
        self.checks: dict[str, bool] = {}
        list_in_menu(folder, "a", "b")
        self._pids = [
            daemon.scope.start(sleeper(folder, name), 3600, score=KEEPABLE) for name in ("a", "b")
        ]
        self._stored: set[str] = set()

    @property
    def is_changed(self) -> bool:
        return bool(oom_score(self._pids[0]) != oom_score(self._pids[1]))

    def start(self) -> None:
        daemon = self.daemon
        with daemon.log.open("a") as log:
            daemon.process = subprocess.Popen(
                daemon.command("--no-daemon"),
                stderr=log,
                env=without_desktop() | daemon.env,
                umask=0,
            )

        def socket() -> Path | None:
            assert daemon.process.poll() is None, daemon.log.read_text()
            return next(filter(daemon_answers, DaemonPaths.of(daemon.state).sockets), None)

        daemon.socket = wait_for(socket, 120)

    def store(self) -> None:
        self._stored |= {self.daemon.call(Warm(app="a")).record_id for _ in range(5)}

    def crash_with_a_change(self) -> None:
        self.start()
        self.store()
        self.daemon.call(Keep(app="a"))
        self.daemon.stop(signal.SIGKILL)
        assert self.is_changed

    def fill(self) -> None:
        with contextlib.suppress(OSError), (self.disk / "filler").open("wb", 0) as filler:
            while True:
                filler.write(bytes(1 << 16))

    def remount(self, options: str) -> None:
        subprocess.run(["mount", "-o", f"remount,{options}", self.disk], check=True)

    def expect_undone(self) -> None:
        self.checks["undoes the last run's change"] = not self.is_changed

    def expect_reported(self, words: str) -> None:
        troubles = json.loads(self.daemon.cli("status", "--json").stdout).get("troubles")
        outputs = (self.daemon.log.read_text(), self.daemon.cli("status").stdout, str(troubles))
        self.checks["says so"] = all(words in place for place in outputs)

    def expect_no_change(self) -> None:
        outcome = self.daemon.call(Keep(app="a")).outcome
        self.checks["changes nothing meanwhile"] = outcome == "failed" and not self.is_changed

    def expect_nothing_lost(self) -> None:
        self.checks["loses no record"] = comes_true(lambda: self._stored <= self._found())

    def expect_saving(self) -> None:
        def has_recovered() -> bool:
            troubles = self.daemon.status().troubles
            return not any(each.is_ongoing for each in troubles)

        recovered = comes_true(has_recovered)
        kept = self.daemon.call(Keep(app="a"))
        self.checks["saves again"] = (
            recovered and self.is_changed and kept.record_id in self._found()
        )
        self.daemon.call(Undo())
        files = [path for path in self.daemon.state.iterdir() if path.is_file()]
        self.checks["keeps its files private"] = not any(f.stat().st_mode & 0o077 for f in files)
        self.checks["exits with 0"] = self.daemon.stop() == 0

    def _found(self) -> set[str]:
        return {record.record_id for record in self.daemon.records()}


def _full_at_the_first_start(case: _Case) -> None:
    case.remount("nr_inodes=2")  # so that not even the folder can be made
    case.fill()
    case.start()
    case.expect_reported("is full")
    case.expect_no_change()
    (case.disk / "filler").unlink()
    case.remount("nr_inodes=100")


def _full_at_a_start_after_a_crash(case: _Case) -> None:
    case.crash_with_a_change()
    Path(f"{case.database}-shm").unlink()  # or its blocks would be there to use again
    case.fill()
    case.start()
    case.expect_undone()
    case.expect_reported("is full")
    case.expect_no_change()
    (case.disk / "filler").unlink()
    case.expect_nothing_lost()


def _full_while_running(case: _Case) -> None:
    case.start()
    case.store()
    case.fill()
    case.expect_no_change()
    case.expect_reported("is full")
    (case.disk / "filler").unlink()
    case.expect_nothing_lost()


def _read_only_after_a_crash(case: _Case) -> None:
    case.crash_with_a_change()
    case.remount("ro")
    case.start()
    case.expect_undone()
    case.expect_reported("is read-only")
    case.expect_no_change()
    case.expect_nothing_lost()
    case.remount("rw")


def _garbage_for_a_database(case: _Case) -> None:
    case.daemon.state.mkdir()
    case.database.write_bytes(b"garbage" * 9999)
    case.start()
    case.expect_reported("corrupt")


def _garbage_in_an_index_after_a_crash(case: _Case) -> None:
    case.crash_with_a_change()
    overwrite(case.database, root_of(case.database, "decisions_by_id"))
    case.start()
    case.expect_undone()
    case.expect_reported("corrupt")
    case.expect_nothing_lost()


def _garbage_in_the_write_ahead_log(case: _Case) -> None:
    case.start()
    case.store()
    case.daemon.stop()
    case.start()
    for _ in range(5):
        case.daemon.call(Warm(app="b"))
    case.daemon.stop(signal.SIGKILL)
    overwrite(Path(f"{case.database}-wal"), 2 * PAGE)
    case.start()
    case.expect_reported("write-ahead log was corrupt")
    case.expect_nothing_lost()  # of those from before that log


def _garbage_met_while_running(case: _Case) -> None:
    case.start()
    case.store()
    case.daemon.stop()
    overwrite(case.database, root_of(case.database, "decisions_by_time"))
    os.truncate(case.database, FULL_CHECK_BYTES)  # too long to be read through at the start
    case.start()
    assert not case.daemon.status().troubles
    case.expect_nothing_lost()
    case.expect_reported("corrupt")


def _folders_in_place_of_files(case: _Case) -> None:
    for name in ("dipecs.db", "dipecs.db-wal", "dipecs.db-shm", "dipecsd.pid", "control.sock"):
        (case.daemon.state / name).mkdir(parents=True)
    case.start()
    case.expect_reported("no file")


def _newer_format(case: _Case) -> None:
    case.daemon.cli("pause", umask=0)
    case.checks["a command makes it private"] = case.database.stat().st_mode & 0o777 == 0o600
    with contextlib.closing(sqlite3.connect(case.database)) as connection:
        connection.execute("PRAGMA user_version=99")
    before = case.database.read_bytes()
    command = case.daemon.command("--no-daemon")
    refused = subprocess.run(command, capture_output=True, text=True, timeout=120)
    case.checks["is refused"] = refused.returncode == 2 and "upgrade DiPECS" in refused.stderr
    case.checks["is left untouched"] = case.database.read_bytes() == before


@attrs.frozen
class _Fault:
    cause: Callable[[_Case], None]
    is_in_quick: bool = False


_FAULTS = (
    _Fault(_full_at_the_first_start),
    _Fault(_full_at_a_start_after_a_crash, is_in_quick=True),
    _Fault(_full_while_running),
    _Fault(_read_only_after_a_crash, is_in_quick=True),
    _Fault(_garbage_for_a_database),
    _Fault(_garbage_in_an_index_after_a_crash),
    _Fault(_garbage_in_the_write_ahead_log),
    _Fault(_garbage_met_while_running, is_in_quick=True),
    _Fault(_folders_in_place_of_files),
    _Fault(_newer_format, is_in_quick=True),
)


def run(folder: Path, quick: bool) -> Iterator[Finding]:
    _keep_mounts_private()
    for fault in (each for each in _FAULTS if each.is_in_quick or not quick):
        name = fault.cause.__name__.strip("_")
        (folder / name).mkdir()
        with _small_disk(folder / name / "disk"), scoped_daemon(folder / name) as daemon:
            case = _Case(folder / name, daemon)
            fault.cause(case)
            if daemon.process:
                case.expect_saving()
        yield all_of(name.replace("_", " ").capitalize(), case.checks)


def _keep_mounts_private() -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNS):
        raise OSError(ctypes.get_errno(), "no mount namespace could be made; run this as root")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


@contextlib.contextmanager
def _small_disk(folder: Path) -> Iterator[None]:
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m,mode=700", "none", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
