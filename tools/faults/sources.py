"""Each source is taken from a running daemon, and given back."""

import contextlib
import ctypes
import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from dipecs_collector.linux import libc
from dipecs_daemon.control.client import Client
from dipecs_daemon.control.messages import GetStatus
from dipecs_spec.host.mounts import MountTable
from dipecs_spec.protocols.sources import SourceStatus
from tests.support import adb_device, desktop
from tests.support.daemon import DIPECSD, foreground, scoped_daemon, sleeper
from tools.faults.finding import Finding
from tools.faults.gauges import secs_until

TARGET = "says so, carries on, comes back"
_CLONE_NEWNS = 0x20000
_numbers = itertools.count()


class _Trial:
    """One loss. Each step is a condition that must come to hold."""

    def __init__(self, daemon: Any, what: str, target: str = TARGET) -> None:
        self._target = target
        self._daemon = daemon
        self._what = what
        self._notes: list[str] = []
        self._met = True

    def source(self, name: str) -> SourceStatus:
        status: SourceStatus = self._daemon.status().sources[name]
        return status

    def expect(self, note: str, condition: Callable[[], object]) -> None:
        secs = secs_until(condition)
        self._met &= secs is not None
        self._notes.append(f"NEVER: {note}" if secs is None else note.format(secs=f"{secs:.1f} s"))

    def goes_off(self, name: str) -> None:
        self.says(name, lambda status: not status.active)

    def says(self, name: str, holds: Callable[[SourceStatus], object]) -> None:
        said: list[str | None] = [None]

        def has_said() -> object:
            said[0] = (status := self.source(name)).reason
            return status.reason and holds(status)

        self.expect(name, has_said)
        self._notes[-1] += f': "{said[0]}"'

    def comes_back(self, name: str) -> None:
        self.expect(f"{name} is back after {{secs}}", lambda: self.source(name).active)

    def delivers(self, name: str, cause: Callable[[], object]) -> None:
        before = self.source(name).events
        cause()
        self.expect("events arrive", lambda: self.source(name).events > before)

    def start_app(self) -> tuple[str, int]:
        program = sleeper(self._daemon.log.parent, f"app{next(_numbers)}")
        return program.name, self._daemon.scope.start(program, 600)

    def sees_launch(self, started: tuple[str, int] | None = None) -> None:
        """By its log: asking the daemon what runs would make it scan."""
        app, pid = started or self.start_app()
        log = self._daemon.log
        self.expect("a launch is seen", lambda: f"AppLaunched {app}\n" in log.read_text())
        os.kill(pid, signal.SIGKILL)

    def finding(self) -> Finding:
        is_alive = self._daemon.process.poll() is None
        return Finding(self._what, "; ".join(self._notes), self._target, self._met and is_alive)


@contextlib.contextmanager
def _daemon_in(folder: Path, name: str) -> Iterator[Any]:
    (folder / name).mkdir()
    with scoped_daemon(folder / name) as daemon:
        yield daemon


def _injected(folder: Path) -> Iterator[Finding]:
    with _daemon_in(folder, "injected") as daemon:
        (flags := folder / "flags").mkdir()
        command = daemon.command("--no-daemon")[len(DIPECSD) :]
        shim = [sys.executable, "-m", "tools.faults.breakable", flags]
        daemon.command = lambda *_: [*shim, *command]
        daemon.start()

        trial = _Trial(daemon, "ebpf, then proc_events too (injected)")
        (flags / "ebpf").touch()
        trial.goes_off("ebpf")
        trial.expect("proc_events takes over", lambda: trial.source("proc_events").active)
        trial.sees_launch()
        (flags / "proc_events").touch()
        trial.goes_off("proc_events")
        trial.says("proc", lambda status: "scanning" in (status.reason or ""))
        trial.sees_launch()
        for name in ("proc_events", "ebpf"):
            (flags / name).unlink()
            trial.comes_back(name)
        trial.sees_launch()
        yield trial.finding()

        for name in ("proc", "fanotify", "system", "binder"):
            trial = _Trial(daemon, f"{name} (injected)")
            if name == "binder" and not trial.source(name).active:
                trial = _Trial(daemon, "binder (not on this machine, so never lost)", "says so")
                trial.says(name, lambda status: status.remedy)
            else:
                (flags / name).touch()
                trial.goes_off(name)
                started = trial.start_app()
                (flags / name).unlink()
                trial.comes_back(name)
                trial.sees_launch(started)
            yield trial.finding()


def _desktop(folder: Path) -> Iterator[Finding]:
    # Far from the numbers that other X servers pick, so that it is still free at the restart.
    number = f":{10_000 + os.getpid() % 10_000}"
    with (
        desktop.notification_bus() as bus,
        desktop.x11_desktop(number) as display,
        _daemon_in(folder, "desktop") as daemon,
    ):
        # As in a login session, the bus is found by its socket, which goes with it.
        daemon.start(env=display.env | {"XDG_RUNTIME_DIR": str(bus.folder)})

        def start(*command: str) -> None:
            settings = (f"{name}={value}" for name, value in (bus.env | display.env).items())
            daemon.scope.start("env", *settings, *command)

        trial = _Trial(daemon, "notifications and screen: the session bus ends")
        bus.stop()
        trial.goes_off("notifications")
        trial.goes_off("screen")
        trial.sees_launch()
        bus.launch()
        bus.serve(desktop.NOTIFICATIONS.bus_name, desktop.notification_server())
        trial.comes_back("notifications")
        trial.comes_back("screen")
        trial.delivers("notifications", lambda: start("notify-send", "Hello"))
        yield trial.finding()

        trial = _Trial(daemon, "focus: the X server ends")
        display.end(display.process)
        trial.goes_off("focus")
        display.launch(number)
        trial.comes_back("focus")
        trial.delivers("focus", lambda: start("xterm", "-e", "cat"))
        yield trial.finding()


def _events(folder: Path) -> Iterator[Finding]:
    with _daemon_in(folder, "events") as daemon:
        daemon.start()

        def send() -> None:
            daemon.send(foreground("a"))

        trial = _Trial(daemon, "events: the file is deleted, then truncated, then rotated")
        trial.delivers("events", send)
        daemon.events.unlink()
        trial.says("events", lambda status: status.reason)
        trial.delivers("events", lambda: daemon.send(foreground("a-longer-name")))
        daemon.events.write_text("")
        trial.delivers("events", send)
        daemon.events.rename(daemon.events.with_suffix(".1"))
        trial.delivers("events", send)
        trial.expect("each of the 4 once", lambda: trial.source("events").events == 4)
        yield trial.finding()


def _cgroup(folder: Path) -> Iterator[Finding]:
    mounts = MountTable(Path("/proc/self/mountinfo").read_bytes())
    root = next(mount.point for mount in mounts if mount.kind == "cgroup2")
    home = Path(root + Path("/proc/self/cgroup").read_text().split("0::")[1].strip())
    own = home / f"dipecs-faults-{os.getpid()}"
    with contextlib.ExitStack() as stack:
        own.mkdir()
        stack.callback(lambda: own.rmdir() if own.exists() else None)
        daemon = stack.enter_context(_daemon_in(folder, "cgroup"))
        (own / "cgroup.procs").write_text(str(daemon.scope.pid))
        daemon.start()
        trial = _Trial(daemon, "pressure: the watched cgroup is removed")
        (home / "cgroup.procs").write_text(str(daemon.scope.pid))
        own.rmdir()
        trial.goes_off("pressure")
        trial.comes_back("pressure")
        yield trial.finding()


def _disk(folder: Path) -> Iterator[Finding]:
    """The thread gets a mount namespace of its own, which ends with it and its children."""
    with ThreadPoolExecutor(1) as thread:
        yield thread.submit(_lose_a_disk, folder).result()


def _lose_a_disk(folder: Path) -> Finding:
    libc.call("unshare", ctypes.c_int(_CLONE_NEWNS))
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    image, point = folder / "disk.img", Path("/mnt")  # files below /var make no events
    subprocess.run(["mkfs.ext4", "-q", image, "8M"], check=True, capture_output=True)
    reader = shutil.copy(shutil.which("tail") or "tail", folder / "reader")

    def read_a_document() -> None:
        (document := point / f"{next(_numbers)}.pdf").write_text("text")
        readers.append(daemon.scope.start(reader, "-f", document))

    readers: list[int] = []
    subprocess.run(["mount", "-o", "loop", image, point], check=True)
    with _daemon_in(folder, "disk") as daemon:
        daemon.start()
        trial = _Trial(daemon, "fanotify: a watched disk is unmounted, and mounted again")
        trial.delivers("fanotify", read_a_document)
        os.kill(readers.pop(), signal.SIGKILL)
        umount = ["umount", "--quiet", str(point)]
        trial.expect("it unmounts", lambda: not subprocess.run(umount, check=False).returncode)
        trial.expect("the other disks stay watched", lambda: trial.source("fanotify").active)
        marks = _marks(daemon.process.pid)
        subprocess.run(["mount", "-o", "loop", image, point], check=True)
        trial.expect("marked again after {secs}", lambda: _marks(daemon.process.pid) > marks)
        trial.delivers("fanotify", read_a_document)
        return trial.finding()


def _marks(pid: int) -> int:
    count = 0
    for descriptor in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            count += descriptor.read_text().count("fanotify sdev:")
    return count


def _phone(folder: Path) -> Iterator[Finding]:
    with (
        _daemon_in(folder, "adb") as daemon,
        contextlib.closing(adb_device.AdbServer(folder / "adb")) as server,
        contextlib.closing(adb_device.StandInPhone(folder / "phone", server)) as phone,
    ):
        phone.plug()
        daemon.start("--adb", env=server.env)
        trial = _Trial(daemon, "adb: a stand-in phone is unplugged")
        trial.expect("on at first", lambda: trial.source("adb").active)
        phone.unplug()
        trial.goes_off("adb")
        phone.plug()
        trial.comes_back("adb")
        trial.delivers("adb", lambda: phone.log(adb_device.resume(adb_device.CHAT)))
        yield trial.finding()
        daemon.stop()  # while it has a server, or its adb would start one


def _descriptors(folder: Path) -> Iterator[Finding]:
    with _daemon_in(folder, "descriptors") as daemon:
        daemon.start()
        pid, before = daemon.process.pid, daemon.status().sources
        trial = _Trial(daemon, "proc, and all that opens a file: no descriptors are left")
        # No new client can be accepted either.
        with Client(daemon.socket) as client:
            client.call(GetStatus())
            limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
            daemon.status = lambda: client.call(GetStatus())
            started = trial.start_app()
            daemon.send(foreground("a"))
            trial.goes_off("proc")
            restarts = trial.source("proc").restarts
            trial.expect("it is retried", lambda: trial.source("proc").restarts > restarts)
            resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
            del daemon.status

        def is_as_before() -> bool:
            now = daemon.status().sources
            return all(
                (now[name].active, now[name].reason) == (was.active, was.reason)
                for name, was in before.items()
            )

        trial.expect("every source is as before after {secs}", is_as_before)
        trial.sees_launch(started)
        yield trial.finding()


def run(folder: Path, quick: bool) -> Iterator[Finding]:
    """``quick`` leaves nothing out. Each loss is mostly waiting, so they go side by side."""
    losses = _injected, _descriptors, _desktop, _events, _cgroup, _disk, _phone
    with ThreadPoolExecutor(3) as threads:
        for findings in threads.map(lambda loss: list(loss(folder)), losses):
            yield from findings
