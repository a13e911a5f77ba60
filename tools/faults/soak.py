"""Half an hour of a busy desktop. What the daemon holds must stop growing."""

import contextlib
import itertools
import os
import random
import re
import shutil
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import attrs

from dipecs_daemon.control.messages import Predict, Warm, Why
from dipecs_daemon.control.protocol import ControlError
from tests.support import desktop
from tests.support.daemon import foreground, scoped_daemon
from tools.faults.finding import Finding
from tools.faults.gauges import MIB, cpu_secs, holdings, secs_until

SECS, QUICK_SECS = 1800, 12
TICK_SECS = 0.25
#: Far below the default, which half an hour would not reach.
KEEP_RECORDS = 300
#: Long enough to count as an app, and to be recorded.
APP_SECS = 3
FAVOURITES = 8
STOP_SECS = 10
#: By how much the last quarter's highest reading may exceed that of the quarter before.
LEEWAY = {"RSS, MiB": 0.5, "Descriptors": 8, "Threads": 3, "State folder, MiB": 0.25}
#: A trial ends long before any table is full.
QUICK_LEEWAY = {"RSS, MiB": 3, "Descriptors": 12, "Threads": 6, "State folder, MiB": 2}
FED_SOURCES = ("proc", "ebpf", "fanotify", "notifications", "focus", "events")


@attrs.define
class _Person:
    """Does everything in the daemon's scope. Each name and text is a new one."""

    daemon: Any
    display: Any
    env: dict[str, str]
    programs: Path
    documents: Path
    chance: random.Random = attrs.Factory(lambda: random.Random(1))
    numbers: Iterator[int] = attrs.Factory(itertools.count)
    open_apps: deque[tuple[float, int]] = attrs.Factory(deque)
    windows: deque[str] = attrs.Factory(deque)
    new_apps: int = 0
    warm_ups: int = 0

    def start(self, *command: object) -> int:
        settings = (f"{name}={value}" for name, value in self.env.items())
        return int(self.daemon.scope.start("env", *settings, *command))

    def open_window(self, name: str) -> None:
        """A copy, since two windows of one program are one app, and no switch."""
        program = shutil.copy(shutil.which("xterm") or "xterm", self.programs / name)
        pid = self.start(program, "-class", name, "-e", "cat")
        search = "xdotool", "search", "--onlyvisible", "--pid", str(pid)
        self.windows.append(desktop.wait_for(lambda: self.display.run(*search), "a window"))

    def launch(self, app: str) -> None:
        """An app that opens a new document, and stays."""
        if not (program := self.programs / app).exists():
            program.hardlink_to(self.programs / "tail")
        document = self.documents / f"{next(self.numbers)}.pdf"
        document.write_text("text")
        pid = self.daemon.scope.start(program, "-f", document)
        self.open_apps.append((time.monotonic() + APP_SECS, pid))
        self.daemon.send(foreground(app))
        while self.open_apps[0][0] < time.monotonic():
            os.kill(self.open_apps.popleft()[1], signal.SIGKILL)

    def launch_new(self) -> None:
        self.new_apps += 1
        self.launch(f"app{self.new_apps}")

    def favourite(self) -> str:
        return f"favourite{self.chance.randrange(FAVOURITES)}"

    def notify(self) -> None:
        number = next(self.numbers)
        self.start("notify-send", f"--app-name=chat{number}", "Hello", f"See report{number}.pdf")

    def warm(self) -> None:
        app = f"app{max(1, self.new_apps - 3)}"
        with contextlib.suppress(ControlError):  # it has not been learned yet
            self.daemon.call(Warm(app=app))
            self.warm_ups += 1

    def switch_windows(self) -> None:
        self.windows.rotate()
        self.display.run("xdotool", "windowactivate", self.windows[0])

    def habits(self) -> list[tuple[float, Callable[[], object]]]:
        """Each with the seconds between two times."""
        call = self.daemon.call
        return [
            (1.5, self.launch_new),
            (4, lambda: self.launch(self.favourite())),
            (0.5, lambda: self.daemon.scope.start("true")),
            (3, self.notify),
            (5, self.switch_windows),
            (2, self.daemon.status),
            (5, lambda: call(Why(limit=20))),
            (7, lambda: call(Predict())),
            (6, self.warm),
        ]


def _reading(daemon: Any) -> dict[str, float]:
    held = holdings(daemon.process.pid)
    stored = sum(path.stat().st_size for path in daemon.state.iterdir()) / MIB
    figures = held.rss_mib, held.descriptors, held.threads, stored
    return dict(zip(LEEWAY, figures, strict=True))


def _live(person: _Person, secs: float) -> list[dict[str, float]]:
    habits, readings, began = person.habits(), [], time.monotonic()
    for tick in itertools.count():
        if time.monotonic() - began >= secs:
            break
        for every_secs, act in habits:
            if tick % round(every_secs / TICK_SECS) == 0:
                act()
        readings.append(_reading(person.daemon))
        time.sleep(max(0, began + tick * TICK_SECS - time.monotonic()))
    return readings


def _failures(log: Path) -> list[str]:
    """Each with its frames. The daemon's own log of an exception has no "Traceback" line."""
    return re.findall(
        r"(?m)^(?:\S+ \S+ (?:ERROR|CRITICAL) |Traceback).*\n(?:\D.*\n)*", log.read_text()
    )


def _show_failures(log: Path) -> None:
    """The log is deleted with the folder."""
    for failure in _failures(log)[:3]:
        print(failure, file=sys.stderr)


def run(folder: Path, quick: bool) -> Iterator[Finding]:
    secs = QUICK_SECS if quick else SECS
    with contextlib.ExitStack() as stack:
        bus = stack.enter_context(desktop.notification_bus())
        display = stack.enter_context(desktop.x11_desktop())
        # Files below /var are the system's, and make no events.
        documents = stack.enter_context(TemporaryDirectory(prefix="dipecs-", dir=Path.home()))
        daemon = stack.enter_context(scoped_daemon(folder))
        env = bus.env | display.env
        daemon.start(config=f"keep_records = {KEEP_RECORDS}", env=env)
        stack.callback(_show_failures, daemon.log)
        (programs := folder / "programs").mkdir()
        shutil.copy(shutil.which("tail") or "tail", programs)
        person = _Person(daemon, display, env, programs, Path(documents))
        person.open_window("Editor")
        person.open_window("Mail")
        spent = cpu_secs(daemon.process.pid)
        readings = _live(person, secs)
        spent = cpu_secs(daemon.process.pid) - spent
        status, decisions = daemon.status(), len(daemon.windows())
        daemon.process.terminate()
        stop_secs = secs_until(lambda: daemon.process.poll() is not None, 120)
        daemon.process.kill()

    events = {name: status.sources[name].events for name in FED_SOURCES}
    yield Finding(
        f"The load of {secs} s",
        f"{person.new_apps} new apps, {person.warm_ups} warm-ups, {decisions} windows, "
        f"{len(status.profiles)} profiles kept, {100 * spent / secs:.1f}% of a core; events: "
        + ", ".join(f"{name} {count}" for name, count in events.items()),
        "some of each",
        all(events.values()) and person.warm_ups > 0,
    )
    failures = len(_failures(daemon.log))
    restarts = sum(source.restarts for source in status.sources.values())
    measured = f"{failures} and {restarts}"
    yield Finding("Logged failures, restarts of sources", measured, "0", not failures + restarts)
    yield Finding(
        "Stopping afterwards",
        "never" if stop_secs is None else f"{stop_secs:.1f} s",
        f"{STOP_SECS} s at most",
        stop_secs is not None and stop_secs <= STOP_SECS,
    )
    size = len(readings) // 4
    for name, leeway in (QUICK_LEEWAY if quick else LEEWAY).items():
        peaks = [max(each[name] for each in readings[n * size :][:size]) for n in range(4)]
        yield Finding(
            f"{name}: the highest in each quarter",
            ", ".join(f"{round(peak, 2):g}" for peak in peaks),
            f"the last grows by {leeway} at most",
            peaks[3] <= peaks[2] + leeway,
        )
