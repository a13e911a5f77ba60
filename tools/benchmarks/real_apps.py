"""Real apps that run from private copies, which a benchmark may evict without hurting anyone.

with private_apps(folder) as apps, io_group("launch", folder, slow=True) as group:
    apps.evict(apps.files("gimp"))
    print(measure(apps.command("gimp"), group))
"""

import glob
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import attrs

from dipecs_action.linux.page_cache import resident
from dipecs_spec.host.ranges import total
from tools.benchmarks.slow_disk import Group

DEFAULT_FOLDER = Path("/var/tmp/dipecs-real-apps")
#: Each starts, does a token of work and exits. Debian's packages: chromium, libreoffice-writer,
#: gimp, default-jre-headless, python3-scipy.
APPS = {
    "chromium": ["chromium", "--headless", "--no-sandbox", "--dump-dom", "data:text/html,<p>Hi"],
    "libreoffice": ["soffice", "--headless", "--convert-to", "pdf", "letter.txt"],
    "gimp": [
        "gimp",
        "--no-interface",
        "--batch-interpreter=plug-in-script-fu-eval",
        "-b",
        "(gimp-quit 0)",
    ],
    "java": ["keytool", "-list", "-cacerts", "-storepass", "changeit"],
    "scipy": ["python3", "-c", "import scipy.optimize, scipy.signal, scipy.stats"],
}
_COPIED = """
    /usr/bin /usr/lib/*-linux-gnu /usr/lib/chromium /usr/lib/gimp /usr/lib/jvm /usr/lib/libreoffice
    /usr/lib/python3* /usr/share/chromium /usr/share/fonts /usr/share/gimp /usr/share/libreoffice
"""


@attrs.frozen
class Measured:
    secs: float
    read_bytes: int
    wait_secs: float


def measure(command: Sequence[str], group: Group) -> Measured:
    """Run a command to its end. The figures are the whole group's."""
    read_bytes, wait_secs = group.read_bytes(), group.wait_secs()
    began = time.monotonic()
    null = subprocess.DEVNULL
    subprocess.run([*group.join, *command], stdin=null, stdout=null, stderr=null, check=True)
    secs = time.monotonic() - began
    return Measured(secs, group.read_bytes() - read_bytes, group.wait_secs() - wait_secs)


@attrs.define
class PrivateApps:
    """``enter`` runs the command that follows where the copies stand in for the originals."""

    folder: Path
    enter: list[str]
    _files: dict[str, list[Path]] = attrs.Factory(dict)
    _copies: list[Path] = attrs.Factory(list)

    def home(self, app: str) -> Path:
        return self.folder / "home" / app

    def command(self, app: str) -> list[str]:
        home = self.home(app)
        settings = f"HOME={home}", "PATH=/usr/bin:/bin", "LANG=C.UTF-8"
        return [*self.enter, "env", "-i", f"--chdir={home}", *settings, *APPS[app]]

    def files(self, app: str) -> list[Path]:
        """The private files that a launch reads: those with cached pages after a cold one."""
        if app not in self._files:
            home = self.home(app)
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir(parents=True)
            (home / "letter.txt").write_text("Hello\n")
            self._run(app)  # the first launch sets up the home folder
            self.evict_all()
            self._run(app)
            self._files[app] = [path for path in self._copies if resident_bytes([path])]
        return [*self._files[app], *_regular_files(self.home(app))]

    def evict_all(self) -> None:
        self._copies = self._copies or list(_regular_files(self.folder / "usr"))
        self.evict(self._copies)

    def evict(self, paths: Iterable[Path]) -> None:
        inside, homes = f"{self.folder}/", f"{self.folder}/home/"
        for path in paths:
            if not str(path).startswith(inside):
                raise ValueError("only private copies may be evicted")
            with path.open("rb", buffering=0) as file:
                if str(path).startswith(homes):
                    os.fdatasync(file.fileno())  # dirty pages cannot be dropped
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def _run(self, app: str) -> None:
        subprocess.run(self.command(app), stdin=subprocess.DEVNULL, capture_output=True, check=True)


def resident_bytes(paths: Iterable[Path]) -> int:
    cached = 0
    for path in paths:
        with path.open("rb", buffering=0) as file:
            if size := os.fstat(file.fileno()).st_size:
                cached += total(resident(file.fileno(), size, ((0, size),)) or ())
    return cached


def _regular_files(folder: Path) -> Iterator[Path]:
    for entry in os.scandir(folder):
        if entry.is_dir(follow_symlinks=False):
            yield from _regular_files(Path(entry))
        elif entry.is_file(follow_symlinks=False):
            yield Path(entry)


@contextmanager
def private_apps(folder: Path = DEFAULT_FOLDER) -> Iterator[PrivateApps]:
    """Copies are kept in ``folder`` for the next run. The apps get no network. Needs root."""
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.is_symlink() or folder.stat().st_uid != 0:
        sys.exit(f"{folder} must be a folder of root's own, as programs are run from it")
    folder = folder.resolve()
    originals = [path for pattern in _COPIED.split() for path in sorted(glob.glob(pattern))]  # noqa: PTH207
    for original in originals:
        if not (copy := Path(f"{folder}{original}")).exists():
            print(f"copying {original}", file=sys.stderr)
            copy.parent.mkdir(parents=True, exist_ok=True)
            subprocess.run(["cp", "-aT", "--reflink=never", original, f"{copy}.new"], check=True)
            subprocess.run(["sync", "--file-system", folder], check=True)
            Path(f"{copy}.new").rename(copy)
    # The holder of the namespace starts first, so that it keeps no copy mapped.
    holder_command = ["unshare", "--mount", "--net", "sh", "-c", "echo; read -r _"]
    pipe = subprocess.PIPE
    with subprocess.Popen(holder_command, stdin=pipe, stdout=pipe) as holder:
        if not (holder.stdout and holder.stdout.readline()):
            sys.exit("cannot make a mount namespace")
        enter = ["nsenter", f"--target={holder.pid}", "--mount", "--net"]
        for original in originals:
            subprocess.run([*enter, "mount", "--bind", f"{folder}{original}", original], check=True)
        yield PrivateApps(folder, enter)
