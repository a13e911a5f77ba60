"""The guest's half of the memory benchmark: two copies of a desktop, one of them with dipecsd.

Both go through each switch at the same moment. It prints one JSON line for each measurement.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from tools.benchmarks.memory_app import write_uncached

DISK = Path("/run/disk")
_TRAFFIC = ("pswpin", "pswpout", "pgpgin", "pgpgout")


def traffic() -> dict[str, int]:
    """KiB. The ``pgpg`` counters cover every block device, zram included."""
    counters = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    swap_in, swap_out, read, _ = (int(counters[name]) for name in _TRAFFIC)
    return {"swap_in": 4 * swap_in, "swap_out": 4 * swap_out, "disk": read - 4 * swap_in}


class Desktop:
    """Apps under one memory limit, all children of one shell. Each may have its own cgroup."""

    def __init__(self, name: str, plan: dict[str, Any]) -> None:
        self.name = name
        self._plan = plan
        self._folder = DISK / name
        self._folder.mkdir()
        self._cgroup = Path("/sys/fs/cgroup", name)
        self._cgroup.mkdir()
        (self._cgroup / "memory.max").write_text(str(plan["limit_kib"] << 10))
        self.shell = subprocess.Popen(["sh"], stdin=subprocess.PIPE, bufsize=0)
        (self._cgroup / "cgroup.subtree_control").write_text("+memory")
        self._leaf("session").write_text(str(self.shell.pid))
        self._pipes: dict[str, tuple[int, int]] = {}
        for app, (_, file_kib) in plan["apps"].items():
            shutil.copy(plan["program"], self._folder / app)
            write_uncached(self._folder / f"{app}.data", file_kib << 10)
            self.launch(app)

    def _leaf(self, name: str) -> Path:
        (self._cgroup / name).mkdir(exist_ok=True)
        return self._cgroup / name / "cgroup.procs"

    def launch(self, app: str) -> None:
        path, pipe = self._folder / app, f"/run/{self.name}-{app}"
        for end in (f"{pipe}.in", f"{pipe}.out"):
            os.mkfifo(end)
        leaf = self._leaf(app if self._plan["own_cgroups"] else "session")
        program = f"{path} {self._plan['apps'][app][0]} {path}.data"
        line = f"(echo 0 >{leaf}; exec {program}) <{pipe}.in >{pipe}.out &\n"
        assert self.shell.stdin
        self.shell.stdin.write(line.encode())
        self._pipes[app] = os.open(f"{pipe}.in", os.O_WRONLY), os.open(f"{pipe}.out", os.O_RDONLY)
        self.ask(app, "t")

    def ask(self, app: str, letter: str) -> int:
        os.write(self._pipes[app][0], letter.encode())
        return int(os.read(self._pipes[app][1], 64))


class Daemon:
    def __init__(self, plan: dict[str, Any], scope: int) -> None:
        self._state = shutil.copytree(plan["state"], Path("/run/state"))
        self._events = Path("/run/events.jsonl")
        self._events.touch()
        self.process = subprocess.Popen(
            [
                *(sys.executable, "-m", "dipecs_daemon.dipecsd", "--no-daemon"),
                *("--scope", str(scope), "--state-dir", self._state, "--events", self._events),
                *("--config", plan["config"], *(["--verbose"] if plan["verbose"] else [])),
            ]
        )
        while not (self._state / "control.sock").exists():
            if self.process.poll() is not None:
                sys.exit("dipecsd did not start")
            time.sleep(5)

    def switched(self, app: str) -> None:
        now_ms = time.time_ns() // 10**6
        event = {"timestamp_ms": now_ms, "package_name": app, "transition": "Foreground"}
        with self._events.open("a") as file:
            print(json.dumps({"AppTransition": event}), file=file)


def set_clock(time_ms: int) -> None:
    """The model sees the log's own times, though the pauses between them are cut short."""
    time.clock_settime(time.CLOCK_REALTIME, time_ms / 1000)


def report(**row: object) -> None:
    print(json.dumps(row), flush=True)


def main() -> None:
    if "DIPECS_GUEST" not in os.environ:
        sys.exit("this sets the clock: use tools.benchmarks.memory")
    plan = json.loads(Path(sys.argv[1]).read_text())
    # A RAM disk answers at once. While the guest waits for a real one, virtual time races ahead.
    setup = "modprobe brd rd_size=262144 && mke2fs -q -t ext4 /dev/ram0 && mount /dev/ram0 $0"
    DISK.mkdir()
    subprocess.run(["sh", "-c", setup, DISK], check=True)
    set_clock(plan["steps"][0]["time_ms"] - 600_000)
    alone, helped = Desktop("kernel", plan), Desktop("dipecs", plan)
    daemon = Daemon(plan, helped.shell.pid)
    time.sleep(plan["dwell_secs"])

    for step in plan["steps"]:
        app = step["app"]
        set_clock(max(step["time_ms"], time.time_ns() // 10**6))
        for desktop in (alone, helped):
            before = traffic()
            faults = desktop.ask(app, "t")
            if desktop is helped:
                # Only now, so that the daemon cannot help with a switch that it did not foresee.
                daemon.switched(app)
                time.sleep(plan["dwell_secs"])
            moved = {name: kib - before[name] for name, kib in traffic().items()}
            report(arm=desktop.name, run=step["run"], app=app, faults=faults, **moved)
    daemon.process.terminate()
    sys.exit(daemon.process.wait())


if __name__ == "__main__":
    main()
