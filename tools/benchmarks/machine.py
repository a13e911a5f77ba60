"""A machine for the real apps: a user, a shell, and ``/usr`` on a modelled disk. Needs root.

with machine(HARD_DISK) as box:
    box.go_cold()
    print(box.launch("gimp"))

Each has its own mount namespace, user and disk, so several can run at once. Home folders are in
memory, so that no wait is for a write, which no prefetcher could spare.
"""

import os
import select
import shlex
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import attrs

from tools.benchmarks.app_image import CACHE, app_image
from tools.benchmarks.cgroups import Group, memory_group, unified_group
from tools.benchmarks.modelled_disk import MODELS, Disk, DiskWork, modelled_disk
from tools.benchmarks.real_apps import APPS

HOME = "/run/home"
#: Where the machine sees the host's ``/usr``, and the Python that runs the benchmark.
HOST_USR, PYTHON = "/run/host/usr", "/run/python"
_LIMIT_SECS = 180
_NAMESPACE = f"""
set -e
mount -t tmpfs -o mode=755 none /run
mkdir -p {HOME} {HOST_USR} {PYTHON}
mount --bind /usr {HOST_USR}
mount --bind "$0" {PYTHON}
cp /etc/passwd /run/passwd
mount --bind /run/passwd /etc/passwd
echo
read -r _
"""


@attrs.frozen
class Launch:
    """From the command to the end of the app's work.

    ``queued_secs`` is the part in which the app could have run, but others held the processors.
    """

    secs: float
    queued_secs: float
    disk: DiskWork


@attrs.frozen
class Machine:
    """``apps`` holds the user's shell, whose pid is ``scope``, and ``services`` a prefetcher."""

    disk: Disk
    uid: int
    scope: int
    apps: Group
    services: Group
    memory: Group | None
    _enter: list[str]
    _shell: "subprocess.Popen[bytes]"

    def path(self, inside: str) -> Path:
        return Path(f"/proc/{self.scope}/root{inside}")

    def off_disk(self, command: Sequence[str], uid: int = 0) -> list[str]:
        """Runs a program of the host's in the machine. It maps nothing from the modelled disk."""
        libraries = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"))
        loader = next(libraries.glob("ld-linux*"))
        search = f"LD_LIBRARY_PATH={PYTHON}/lib:/run/host{libraries}"
        user = f"--setuid={uid}", f"--setgid={uid}"
        return ["env", "LC_ALL=C", search, *self._enter, *user, f"/run/host{loader}", *command]

    def service(self, command: Sequence[str], uid: int = 0) -> list[str]:
        """The same, within the memory limit and with its CPU time counted."""
        limit = self.memory.join if self.memory else []
        return [*limit, *self.services.join, *self.off_disk(command, uid)]

    def mount(self) -> None:
        subprocess.run(
            ["mount", "-N", str(self.scope), "-r", "-t", "ext4", self.disk.device, "/usr"],
            check=True,
        )

    def unmount(self) -> None:
        """Waits for a load under way to end."""
        deadline = time.monotonic() + _LIMIT_SECS
        command = ["umount", "-N", str(self.scope), "/usr"]
        while (run := subprocess.run(command, capture_output=True, text=True)).returncode:
            if time.monotonic() > deadline:
                raise RuntimeError(f"something keeps the modelled disk open: {run.stderr}")
            time.sleep(0.1)

    def go_cold(self) -> None:
        """As after a boot: no page, inode or folder entry of the disk stays cached."""
        self.unmount()
        self.mount()

    def run(self, line: str, until: bytes | None = None) -> float:
        """Type a command, and time it until it prints ``until`` or, with None, ends well."""
        assert self._shell.stdin and self._shell.stdout
        output, seen = self._shell.stdout.fileno(), b""
        began = time.monotonic()
        self._shell.stdin.write(f'({line}) <>{HOME}/silence; echo "<status $?>"\n'.encode())
        while (until or b"<status 0>\n") not in seen:
            if b"<status " in seen or not select.select([output], [], [], _LIMIT_SECS)[0]:
                raise RuntimeError(f"`{line}` failed:\n{seen[-2000:].decode(errors='replace')}")
            seen += os.read(output, 1 << 16) or b"<status of a shell that has ended>"
        return time.monotonic() - began

    def open(self, name: str, work: str | None = None) -> Launch:
        """Launch an app, by default on other work than is learned, and leave it open."""
        app, before, queued = APPS[name], self.disk.work(), self.apps.queued_secs()
        secs = self.run(_at_home(name, app.command.format(work or app.other)), app.ready)
        return Launch(secs, self.apps.queued_secs() - queued, self.disk.work() - before)

    def close(self, name: str) -> None:
        """End the app, and put its home folder back as it was."""
        self._end_app()
        self.restore_home(name)

    def launch(self, name: str, work: str | None = None, stay_secs: float = 0) -> Launch:
        launch = self.open(name, work)
        time.sleep(stay_secs)
        self.close(name)
        return launch

    def restore_home(self, name: str) -> None:
        script = 'rm -rf "$1" && cp -a "$0" "$1" && chown -hR "$2:$2" "$1"'
        places = CACHE / "homes" / name, self.path(f"{HOME}/{name}")
        subprocess.run(["sh", "-c", script, *places, str(self.uid)], check=True)

    def make_home(self, name: str) -> None:
        """An app's very first launch does work that no later one does."""
        print(f"setting up {name}", file=sys.stderr)
        home, app = self.path(f"{HOME}/{name}"), APPS[name]
        self.run(f"mkdir {HOME}/{name}; {_at_home(name, app.setup)}")
        for document, text in app.documents.items():
            (home / document).write_text(text)
        self.open(name, app.learned[0])
        time.sleep(3)
        self._end_app()
        for lock in ("Singleton*", ".lock", ".~lock.*"):
            for path in list(home.rglob(lock)):
                path.unlink()
        (CACHE / "homes").mkdir(exist_ok=True)
        with TemporaryDirectory(dir=CACHE) as folder:
            subprocess.run(["cp", "-a", home, folder], check=True)
            Path(folder, name).rename(CACHE / "homes" / name)

    def _end_app(self) -> None:
        assert self._shell.stdin and self._shell.stdout
        self.apps.empty(spared={self.scope, self._shell.pid})
        self._shell.stdin.write(b"echo '<closed>'\n")
        for line in self._shell.stdout:
            if line.endswith(b"<closed>\n"):
                break


def _at_home(name: str, command: str) -> str:
    return f"cd {HOME}/{name}; export HOME=$PWD TMPDIR=$PWD; exec {command}"


def _remove_sockets(uid: int) -> None:
    """LibreOffice puts one in /tmp, whatever TMPDIR says."""
    for socket in Path("/tmp").glob(f"OSL_PIPE_{uid}_*"):
        socket.unlink()


@contextmanager
def machine(
    disk: str, memory_mb: int | None = None, *, own_pids: bool = False
) -> Iterator[Machine]:
    """It starts cold. ``own_pids`` hides the host's processes, for a daemon with no scope."""
    if os.geteuid() != 0:
        sys.exit("this benchmark needs root, for a disk, namespaces and cgroups of its own")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to clean up, as after Ctrl-C
    pipe = subprocess.PIPE
    with ExitStack() as stack:
        device = stack.enter_context(modelled_disk(app_image(), MODELS[disk]))
        memory = stack.enter_context(memory_group(memory_mb)) if memory_mb else None
        apps, services = (stack.enter_context(unified_group()) for _ in range(2))
        pids = ["--pid", "--kill-child", "--mount-proc"] if own_pids else []
        command = ["unshare", "--mount", *pids, "sh", "-c", _NAMESPACE, sys.base_prefix]
        holder = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
        stack.enter_context(holder)
        if not (holder.stdout and holder.stdout.readline()):
            raise RuntimeError("cannot make a mount namespace")
        enter = ["nsenter", f"--mount=/proc/{holder.pid}/ns/mnt"]
        enter += [f"--pid=/proc/{holder.pid}/ns/pid_for_children"] if own_pids else []
        # LibreOffice hands over to any instance of the same user.
        uid = 20_000 + holder.pid % 40_000
        stack.callback(_remove_sockets, uid)
        root = f"/proc/{holder.pid}/root"
        with Path(f"{root}/run/passwd").open("a") as passwd:
            print(f"benchmark:x:{uid}:{uid}::{HOME}:/bin/sh", file=passwd)
        os.mkfifo(f"{root}{HOME}/silence")
        for path in (HOME, f"{HOME}/silence"):
            os.chown(root + path, uid, uid)
        # The shell starts before the mount, so that it does not keep the disk open.
        user = shlex.split(f"setpriv --reuid={uid} --regid={uid} --clear-groups")
        command = [*(memory.join if memory else []), *apps.join, *enter, "unshare", "--net", *user]
        shell = subprocess.Popen(
            [*command, "sh"],
            bufsize=0,
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.STDOUT,
            env={"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": HOME},
            start_new_session=True,
        )
        stack.enter_context(shell)
        stack.callback(apps.empty)
        stack.callback(services.empty)
        assert shell.stdin and shell.stdout
        shell.stdin.write(b"echo\n")
        if (said := shell.stdout.readline()) != b"\n":
            raise RuntimeError(f"cannot start the user's shell: {said.decode()}")
        # To enter a PID namespace, nsenter forks.
        (scope,) = apps.pids() - {shell.pid} if own_pids else {shell.pid}
        box = Machine(device, uid, scope, apps, services, memory, enter, shell)
        box.mount()
        for name in APPS:
            if not (CACHE / "homes" / name).exists():
                box.make_home(name)
            box.restore_home(name)
        box.go_cold()
        yield box
