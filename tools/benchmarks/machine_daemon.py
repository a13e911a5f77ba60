"""dipecsd on a benchmark's machine, as root or as its user, driven from outside."""

import compileall
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import attrs

from dipecs_daemon.control.client import daemon_answers
from tools.benchmarks.machine import HOME, PYTHON, Machine
from tools.benchmarks.real_apps import APPS

ROOT, USER = WHO = "root", "user"
#: How long an app stays open in a launch that is learned from, and how long until the next.
STAY_SECS, GAP_SECS = 3, 1
NO_PREDICTION = "warming.predict = false"


@attrs.frozen
class Dipecs:
    """An installation, whose state lasts from one run of the daemon to the next."""

    box: Machine
    uid: int
    folder: Path

    @property
    def log(self) -> Path:
        return self.folder / "dipecsd.log"

    @contextmanager
    def running(self, config: str = "", flags: Sequence[str] = ()) -> Iterator[int]:
        """Yields the daemon's pid."""
        (settings := self.folder / "config.toml").write_text(config)
        command = [*_python("dipecs_daemon.dipecsd"), "--no-daemon", self._state, *flags]
        command += [f"--scope={self.box.scope}", f"--config={settings}"]
        with (
            self.log.open("a") as log,
            subprocess.Popen(
                self.box.service(command, self.uid),
                stderr=log,
                env=_environment(),
                start_new_session=True,
            ) as daemon,
        ):
            try:
                while daemon.poll() is None and not daemon_answers(self._socket):
                    time.sleep(0.05)
                if daemon.poll() is None:
                    yield daemon.pid
                if daemon.poll() is not None:
                    raise RuntimeError(f"dipecsd has stopped:\n{self.log.read_text()[-2000:]}")
            finally:
                daemon.terminate()

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Whatever a daemon learns inside is forgotten after."""
        state, saved = self.folder / "state", self.folder / "saved"
        subprocess.run(["cp", "-a", state, saved], check=True)
        yield
        shutil.rmtree(state)
        saved.rename(state)

    def cli(self, *words: str) -> str:
        """What ``dipecs`` prints when the user types it."""
        command = [*_python("dipecs_daemon.cli"), *words, self._state]
        run = subprocess.run(
            self.box.off_disk(command, self.box.uid),
            env=_environment(),
            capture_output=True,
            text=True,
        )
        if run.returncode:
            raise RuntimeError(f"`dipecs {' '.join(words)}` failed:\n{run.stdout}{run.stderr}")
        return run.stdout

    def use(self, name: str, times: int) -> None:
        """Ordinary cold launches, from which a running daemon learns."""
        works = APPS[name].learned
        for number in range(times):
            self.box.go_cold()
            time.sleep(GAP_SECS)
            launch = self.box.launch(name, works[number % len(works)], STAY_SECS)
            print(f"{name}, learning: {launch.secs:.2f} s", file=sys.stderr)
        time.sleep(GAP_SECS)

    @property
    def _state(self) -> str:
        return f"--state-dir={self.folder}/state"

    @property
    def _socket(self) -> Path:
        return self.folder / "state/control.sock"


def _python(module: str) -> list[str]:
    """A plain user may be unable to reach this Python where it is installed."""
    program = Path(sys.executable).resolve().name
    return [f"{PYTHON}/bin/{program}", "-S", "-m", module]


def _packages() -> list[str]:
    """Where the project and its dependencies are, without the standard library."""
    inside = Path(sys.base_prefix, "lib")
    return [
        path for path in sys.path[1:] if "-packages" in path or inside not in Path(path).parents
    ]


def _environment() -> dict[str, str]:
    """Without the desktop of whoever runs the benchmark."""
    search = ":".join(_packages())
    return {"PATH": "/usr/bin:/bin", "HOME": HOME, "PYTHONHOME": PYTHON, "PYTHONPATH": search}


@contextmanager
def installed(box: Machine, who: str) -> Iterator[Dipecs]:
    # As an installer would. A plain user cannot save the compiled files.
    for folder in _packages():
        for package in Path(folder).glob("dipecs_*"):
            compileall.compile_dir(package, quiet=1)
    uid = 0 if who == ROOT else box.uid
    with TemporaryDirectory(prefix="dipecs-benchmark-") as name:
        subprocess.run(["install", "-d", "-m755", f"-o{uid}", name], check=True)
        yield Dipecs(box, uid, Path(name))
