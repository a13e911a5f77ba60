"""A machine in small for real apps: limited memory, one slow disk, and a shell to start them."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import attrs

from tools.benchmarks.real_apps import PrivateApps
from tools.benchmarks.slow_disk import Group, io_group

#: Each stays open until it is ended, as an app in use does.
OPEN_APPS = {
    "chromium": "chromium --headless --no-sandbox --disable-gpu --no-first-run "
    "--disable-background-networking --disable-component-update about:blank",
    "libreoffice": "soffice --headless --norestore --nolockcheck --writer",
    "gimp": "gimp --no-interface",
    "java": "keytool -genkeypair -keyalg EC -keystore keys -storepass secret",
    "scipy": "python3 analysis.py",
}
_ANALYSIS = "import scipy.optimize, scipy.signal, scipy.stats\ninput()\n"
_MEMORY = Path("/sys/fs/cgroup/memory")
_QUIET_SECS = 0.5
_LAUNCH_LIMIT_SECS = 120


@attrs.frozen
class SmallMachine:
    """``apps`` and ``prefetcher`` share the memory and the disk of ``whole``."""

    copies: PrivateApps
    homes: Path
    memory: Path
    whole: Group
    apps: Group
    prefetcher: Group
    shell: "subprocess.Popen[str]"

    def type(self, line: str) -> None:
        print(line, file=self.shell.stdin, flush=True)

    def join(self, group: Group) -> list[str]:
        return _join(self.memory, group)

    def launch(self, app: str) -> None:
        """Start the app, and return when it neither computes nor reads any more."""
        home = self.homes / app
        settings = f"HOME={home}", f"TMPDIR={home}", "PATH=/usr/bin:/bin", "LANG=C.UTF-8"
        command = shlex.join([*self.apps.join, "env", "-i", f"--chdir={home}", *settings])
        silence = shlex.quote(str(home / "silence"))
        self.type(f"{command} {OPEN_APPS[app]} <>{silence} >/dev/null 2>&1")
        deadline = time.monotonic() + _LAUNCH_LIMIT_SECS
        began = before = self._busy_secs()
        while time.monotonic() < deadline:
            time.sleep(_QUIET_SECS)
            before, last = self._busy_secs(), before
            if before > began and before - last < _QUIET_SECS / 10:
                if not pids(self.apps):
                    raise RuntimeError(f"{app} did not stay open; is it installed?")
                return
        raise RuntimeError(f"{app} was still starting after {_LAUNCH_LIMIT_SECS} s")

    def close_app(self) -> None:
        _end_all(self.apps)

    def empty_cache(self) -> None:
        """As a restart or a large copy would."""
        self.copies.evict_all()

    def prefetched_bytes(self) -> int:
        """A process's count includes the children that it has waited for."""
        total = 0
        for pid in pids(self.prefetcher):
            try:
                total += _figure(Path(f"/proc/{pid}/io"), "read_bytes: ")
            except (FileNotFoundError, ProcessLookupError):
                return self.prefetched_bytes()
        return total

    def meminfo(self) -> str:
        """As ``/proc/meminfo`` would read on a machine of this size."""
        limit = _figure(self.memory / "memory.limit_in_bytes")
        free = max(0, limit - _figure(self.memory / "memory.usage_in_bytes"))
        cached = _figure(self.memory / "memory.stat", "total_cache ")
        sizes = {"MemTotal": limit, "MemFree": free, "Buffers": 0, "Cached": cached}
        return "".join(f"{name}: {size >> 10:12} kB\n" for name, size in sizes.items())

    def _busy_secs(self) -> float:
        running = _figure(self.apps.unified / "cpu.stat", "usage_usec ")
        queueing = _figure(self.apps.unified / "cpu.pressure", "total=")
        return (running + queueing) / 1e6 + self.apps.wait_secs()


def pids(group: Group) -> list[str]:
    return (group.unified / "cgroup.procs").read_text().split()


def _end_all(group: Group) -> None:
    """All at once, so that no helper outlives its app. A dying process still holds its group."""
    (group.unified / "cgroup.kill").write_text("1")
    while _figure(group.unified / "cgroup.events", "populated "):
        time.sleep(0.02)


def _figure(path: Path, label: str = "") -> int:
    return int(re.findall(rf"{label}(\d+)", path.read_text())[0])


def _join(memory: Path, group: Group) -> list[str]:
    return [*Group(memory, None, group.disk).join, *group.join]


@contextmanager
def small_machine(
    name: str, copies: PrivateApps, memory_mb: int, confine: Sequence[str] = ()
) -> Iterator[SmallMachine]:
    """Starts with nothing cached. ``confine`` is put before the shell's command."""
    own = re.search(r":memory:/(.*)", Path("/proc/self/cgroup").read_text())
    if not own:
        sys.exit("this benchmark needs the memory and blkio controllers of cgroup v1")
    for app in OPEN_APPS:
        if not copies.home(app).exists():
            copies.files(app)  # its first launch sets up its home
    # A cached page counts against the group that first read it.
    copies.evict_all()
    with ExitStack() as stack:
        # In memory, so that no wait is for a write, which no prefetcher could spare.
        homes = Path(stack.enter_context(TemporaryDirectory(dir="/dev/shm")))
        for app in OPEN_APPS:
            shutil.copytree(copies.home(app), homes / app, symlinks=True)
            os.mkfifo(homes / app / "silence")
        (homes / "scipy/analysis.py").write_text(_ANALYSIS)
        memory = _MEMORY / own[1] / f"dipecs-{name}-{os.getpid()}"
        memory.mkdir()
        stack.callback(memory.rmdir)
        (memory / "memory.limit_in_bytes").write_text(str(memory_mb << 20))
        whole = stack.enter_context(io_group(name, copies.folder, slow=False))
        apps, prefetcher = (
            attrs.evolve(whole, unified=whole.unified / part) for part in ("apps", "ahead")
        )
        for group in (apps, prefetcher):
            group.unified.mkdir()
            stack.callback(group.unified.rmdir)
        command = [*_join(memory, whole), *copies.enter, *confine, "sh"]
        # The kernel shares the processors among sessions, so each machine gets one of its own.
        shell = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        stack.enter_context(shell)
        stack.callback(_end_all, whole)
        yield SmallMachine(copies, homes, memory, whole, apps, prefetcher, shell)
