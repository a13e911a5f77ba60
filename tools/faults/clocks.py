"""Steps of one daemon's wall clock, made with libfaketime, and a stop and continue."""

import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dipecs_daemon.control import FeedEvents, Keep, Predict
from tests.support.daemon import (
    KEEPABLE,
    foreground,
    list_in_menu,
    oom_score,
    scoped_daemon,
    sleeper,
)
from tools.faults.checks import all_of, comes_true
from tools.faults.finding import Finding
from tools.faults.switches import switch_to

_YEAR_SECS = 365 * 86_400
_LEASE_SECS = 3
_QUEUED = 300
_MOST_WINDOWS = 4
_CONFIG = f"""
window_secs = 1
keep_records = 4
memory.lease_secs = {_LEASE_SECS}
sources.disabled = ["pressure", "system"]
"""


def run(folder: Path, quick: bool) -> Iterator[Finding]:
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if library is None:
        raise SystemExit("the clocks scenario needs libfaketime; install it")
    with scoped_daemon(folder) as daemon:
        trial = _Trial(folder, daemon, library)
        steps = [_YEAR_SECS, -2 * _YEAR_SECS, *(() if quick else (3600, -3600))]
        for step_secs in steps:
            yield trial.step(step_secs)
        yield trial.stop_and_continue()
        spans = [each["context"] for each in daemon.windows()]
        lengths = [each["window_end_ms"] - each["window_start_ms"] for each in spans]
        measured = f"{min(lengths)} to {max(lengths)} ms"
        yield Finding(
            "Windows last", measured, "0 to 1 s", 0 <= min(lengths) <= max(lengths) <= 1000
        )
        errors = daemon.log.read_text().count(" ERROR ")
        yield Finding("Errors in the log", str(errors), "0", not errors)


class _Trial:
    def __init__(self, folder: Path, daemon: Any, library: Path) -> None:
        self._daemon = daemon
        self._offset_file = folder / "offset"
        self._ahead_secs = 0
        self._set_clock(0)
        list_in_menu(folder, "a", "b")
        self._pids = [
            daemon.scope.start(sleeper(folder, name), 3600, score=KEEPABLE) for name in ("a", "b")
        ]
        environment = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self._offset_file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",  # which can hang the wait for the GIL
        }
        # A stored model and a full store of records are what a step can get in the way of.
        daemon.start(config=_CONFIG)
        for app in ("w", "x", "y", "z"):
            self._is_recorded(app)
        daemon.stop()
        daemon.start(env=environment)

    def step(self, step_secs: int) -> Finding:
        windows, began = self._change_something()
        self._switch("early")  # a window is open as the clock moves
        self._set_clock(self._ahead_secs + step_secs)
        way, new = "forward" if step_secs > 0 else "back", f"new{step_secs}"
        # Within a day of each other, records are dropped strictly by their time.
        checks = {"records go on": self._is_recorded(new)} if step_secs != -3600 else {}
        self._switch(new)
        self._switch("later")
        checks["the model learns"] = comes_true(lambda: new in self._predicted())
        checks["the lease runs its time"] = (
            comes_true(lambda: not self._is_changed()) and time.monotonic() - began >= _LEASE_SECS
        )
        checks["says so"] = self._has_told(f"the clock was set {way}")
        span = f"{abs(step_secs) // 86_400} days" if abs(step_secs) > 3600 else "an hour"
        return self._finding(f"Clock set {way} by {span}", checks, windows)

    def stop_and_continue(self) -> Finding:
        windows, _ = self._change_something()
        before = self._daemon.status().sources["events"].events
        self._daemon.process.send_signal(signal.SIGSTOP)
        try:
            for number in range(_QUEUED):
                self._daemon.send(foreground(f"queued{number % 7}"))
                time.sleep(2 * _LEASE_SECS / _QUEUED)
        finally:
            self._daemon.process.send_signal(signal.SIGCONT)
        checks = {
            "reads every queued event": comes_true(
                lambda: self._daemon.status().sources["events"].events == before + _QUEUED
            ),
            "the lease has expired": not self._is_changed(),
            "says so": self._has_told("was stopped and has been continued"),
        }
        time.sleep(2)
        what = f"Stopped for {2 * _LEASE_SECS} s, with {_QUEUED} switches waiting"
        return self._finding(what, checks, windows)

    def _finding(self, what: str, checks: dict[str, bool], before: int) -> Finding:
        windows = self._windows() - before
        return all_of(what, checks | {f"no burst of windows ({windows})": windows <= _MOST_WINDOWS})

    def _change_something(self) -> tuple[int, float]:
        began = time.monotonic()
        assert self._daemon.call(Keep(app="a")).outcome == "acted"
        return self._windows(), began

    def _set_clock(self, ahead_secs: int) -> None:
        self._ahead_secs = ahead_secs
        draft = self._offset_file.with_suffix(".new")
        draft.write_text(f"{ahead_secs:+d}\n")
        draft.replace(self._offset_file)

    def _switch(self, app: str) -> None:
        self._daemon.call(FeedEvents(events=(switch_to(app, self._ahead_secs),)))

    def _is_recorded(self, app: str) -> bool:
        self._switch(app)
        return comes_true(lambda: bool(self._daemon.records(app=app)))

    def _predicted(self) -> set[str]:
        return {each.app for each in self._daemon.call(Predict(count=100)).predictions}

    def _is_changed(self) -> bool:
        return bool(oom_score(self._pids[0]) != oom_score(self._pids[1]))

    def _windows(self) -> int:
        return sum(bool(each["context"]["events"]) for each in self._daemon.windows())

    def _has_told(self, words: str) -> bool:
        """A continuation is told half a second later."""
        is_logged = comes_true(lambda: words in self._daemon.log.read_text())
        return is_logged and words in self._daemon.cli("status").stdout
