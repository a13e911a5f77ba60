"""Who dies when memory runs out: under the kernel alone, and beside a real dipecsd.

Needs root. Every kill happens inside a memory cgroup that this makes, of v1 or v2.
"""

import argparse
import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import psutil

from dipecs_action.linux.cgroups import memory_cgroup
from dipecs_action.linux.process import ProcessHandle
from dipecs_daemon.control import Keep, Undo
from tests.support.daemon import Scope, foreground, oom_score, scoped_daemon, wait_for
from tools.benchmarks.memory_app import build

LIMIT_MIB, SWAP_MIB = 128, 16
OTHER_USER = 61003
#: Sizes in MiB. The first three are the session's own.
SIZES = {"systemd": 1, "pipewire": 2, "gnome-shell": 8, "editor": 12, "vim": 4, "browser": 20}
#: These sources have nothing to tell here, and are slow to start under emulation.
CONFIG = 'sources.disabled = ["ebpf", "binder", "fanotify", "notifications", "screen", "focus"]'
_ROOT = Path("/sys/fs/cgroup")


@attrs.frozen
class Case:
    """The process named ``hog`` leaks until it is killed."""

    title: str
    focus: str = "editor"
    hog_is_child: bool = False
    hog_user: int | None = None
    typed: str | None = None
    #: The OOM score that the typed app starts with, if not the session's.
    typed_score: int | None = None


CASES = (
    Case("in the background"),
    Case("in focus", focus="hog"),
    Case("a child of the focused app", hog_is_child=True),
    Case("another user's", hog_user=OTHER_USER),
    Case("kept by a typed `keep`", focus="hog", typed="hog"),
    Case("kept by a typed `keep`, from a score of 600", typed="hog", typed_score=600),
    Case("beside an editor kept from a score of 850", typed="editor", typed_score=850),
)
#: The score of a session's processes. With systemd, its manager has 100 less.
SESSIONS = {"systemd": 200, "bare": 0}


@attrs.frozen
class Result:
    dead: frozenset[str]
    #: Those whose score was not their own when the leak began.
    changed: frozenset[str]


class Desktop:
    """The children of one ``Scope``, under one memory limit. In v2 each has a cgroup of its own."""

    def __init__(self, folder: Path, cgroup: Path, scope: Any, daemon: Any = None) -> None:
        self._folder, self._cgroup, self._scope, self._daemon = folder, cgroup, scope, daemon
        self._processes: dict[str, psutil.Process] = {}
        self._scores: dict[str, int] = {}
        self._inputs: dict[str, int] = {}
        self._join("session", scope.pid)

    def run(self, case: Case, score: int) -> Result:
        try:
            self._start_all(case, score)
            if self._daemon:
                self._tell_daemon(case)
            pids = {name: process.pid for name, process in self._processes.items()}
            changed = {name for name, pid in pids.items() if oom_score(pid) != self._scores[name]}
            os.write(self._inputs["hog"], b"g" * 2 * LIMIT_MIB)
            wait_for(lambda: _is_dead(self._processes["hog"]), 120)
            dead = {name for name, process in self._processes.items() if _is_dead(process)}
            return Result(frozenset(dead), frozenset(changed))
        finally:
            self._end_all()

    def _start_all(self, case: Case, score: int) -> None:
        sizes = SIZES if case.hog_is_child else SIZES | {"hog": 1}
        for name, mib in sizes.items():
            own = score // 2 if name == "systemd" else score
            if name == case.typed and case.typed_score:
                own = case.typed_score
            if score or name != "systemd":
                self._start(name, mib, own, case.hog_user if name == "hog" else None)
        if case.hog_is_child:
            os.write(self._inputs[case.focus], b"f")
            [self._processes["hog"]] = wait_for(self._processes[case.focus].children)
            self._inputs["hog"] = os.dup(self._inputs[case.focus])
            self._scores["hog"] = score

    def _start(self, name: str, mib: int, score: int, user: int | None) -> None:
        pipe = self._folder / f"{uuid.uuid4()}.in"
        os.mkfifo(pipe)
        pipe.chmod(0o644)
        self._inputs[name] = os.open(pipe, os.O_RDWR)
        command = "sh", "-c", 'exec "$0" 64 <"$1"', self._folder / name, pipe
        process = psutil.Process(self._scope.start(*command, user=user, score=score))
        self._processes[name], self._scores[name] = process, score
        self._join(name, process.pid)
        os.write(self._inputs[name], b"g" * mib)
        wait_for(lambda: process.name() == name and process.memory_info().rss >= mib << 20)

    def _join(self, name: str, pid: int) -> None:
        leaf = self._cgroup / name if _is_v2() else self._cgroup
        leaf.mkdir(exist_ok=True)
        (leaf / "cgroup.procs").write_text(str(pid))

    def _tell_daemon(self, case: Case) -> None:
        """Switch to the app in focus, and wait until the daemon has kept it."""
        daemon = self._daemon
        wait_for(lambda: {"vim", "browser", case.focus} <= set(daemon.status().running), 120)
        for app in ("browser", case.focus):
            known = {record.record_id for record in daemon.records(app=app)}
            daemon.send(foreground(app))
            wait_for(lambda app=app, known=known: _has_kept(daemon, app, known), 120)
        if case.typed:
            daemon.call(Keep(app=case.typed))

    def _end_all(self) -> None:
        if self._daemon:
            self._daemon.call(Undo())
        for process in self._processes.values():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        wait_for(lambda: all(map(_is_dead, self._processes.values())))
        for fd in self._inputs.values():
            os.close(fd)
        self._processes, self._inputs = {}, {}


def _has_kept(daemon: Any, app: str, known: set[str]) -> bool:
    return any(
        (result.action_type, result.target) == ("KeepAlive", app)
        for record in daemon.records(app=app)
        if record.record_id not in known
        for result in record.results
    )


def _is_dead(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def _is_v2() -> bool:
    return (_ROOT / "cgroup.controllers").exists()


@contextlib.contextmanager
def limited_cgroup() -> Iterator[Path]:
    with ProcessHandle(os.getpid()) as own:
        cgroup = Path(_ROOT if _is_v2() else memory_cgroup(own) or "", f"dipecs-{uuid.uuid4()}")
    cgroup.mkdir()
    try:
        if _is_v2():
            (cgroup / "memory.max").write_text(f"{LIMIT_MIB}M")
            (cgroup / "memory.swap.max").write_text(f"{SWAP_MIB}M")
            (cgroup / "cgroup.subtree_control").write_text("+memory")
        else:
            (cgroup / "memory.limit_in_bytes").write_text(f"{LIMIT_MIB}M")
            (cgroup / "memory.swappiness").write_text("0")
        yield cgroup
    finally:
        for folder in (*filter(Path.is_dir, cgroup.iterdir()), cgroup):
            wait_for(lambda folder=folder: not (folder / "cgroup.procs").read_text())
            folder.rmdir()


@contextlib.contextmanager
def desktops() -> Iterator[tuple[Desktop, Desktop]]:
    """One under the kernel alone, and one under a daemon with the default memory settings."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        program = build(folder)
        for name in (*SIZES, "hog"):
            shutil.copy(program, folder / name)
        first, second = (stack.enter_context(limited_cgroup()) for _ in range(2))
        alone = Desktop(folder, first, stack.enter_context(contextlib.closing(Scope())))
        daemon = stack.enter_context(scoped_daemon(folder))
        helped = Desktop(folder, second, daemon.scope, daemon)
        daemon.start(config=CONFIG)
        yield alone, helped


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmarks.memory_kills")
    parser.description = __doc__
    parser.add_argument("--runs", type=int, default=3, help="of each case in each kind of session")
    runs = parser.parse_args().runs
    print("| The leaking process is | Killed by the kernel alone | With DiPECS | Extra kills |")
    print("|---|---|---|---|")
    with desktops() as (alone, helped):
        for case in CASES:
            scores = [*SESSIONS.values()] * runs
            pairs = [(alone.run(case, each).dead, helped.run(case, each).dead) for each in scores]
            arms = zip(*pairs, strict=True)
            victims = ("; or ".join(sorted({", ".join(sorted(x)) for x in arm})) for arm in arms)
            extra = sum(len(ours - theirs) for theirs, ours in pairs)
            print(f"| {case.title} | {' | '.join(victims)} | {extra} in {len(pairs)} runs |")


if __name__ == "__main__":
    main()
