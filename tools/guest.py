"""Run a command as root on a Debian kernel in QEMU: ``python -m tools.guest [-- COMMAND...]``.

The guest has what a development machine often lacks: cgroup v2, zram swap and Binder. It has no
network. It sees the host's files, but its writes land in memory and vanish. ``TMPDIR`` is a real
ext4 disk, because the pages of a tmpfs cannot be evicted.

Needs Debian's ``qemu-system-x86``, ``busybox-static``, ``cpio``, ``kmod`` and ``e2fsprogs``.
"""

import argparse
import fcntl
import lzma
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO

#: Meta-packages, best first: Debian 12 has 6.12 under its own name, Debian 13 as its default.
KERNELS = ("linux-image-6.12-amd64", "linux-image-amd64")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dipecs-guest"
_PROGRAMS = ("qemu-system-x86_64", "busybox", "cpio", "depmod", "modprobe", "mke2fs", "apt-get")
_MODULES = (
    *("virtio_pci", "virtio_console", "virtio_blk", "9pnet_virtio", "9p", "overlay"),
    *("crc32c_generic", "ext4", "zram", "binder_linux"),
)
# On a loaded host the timer check misses its ticks, and the kernel panics.
_KERNEL_OPTIONS = "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests"
_PASSED_ON = re.compile(r"PATH|HOME|LANG|PYTHON\w+|DIPECS_\w+")

_INIT = """\
#!/busybox sh
set -e
/busybox mkdir -p /bin /proc /host /memory /new
/busybox mount -t proc proc /proc
/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs memory /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/host,upperdir=/memory/upper,workdir=/memory/work root /new
mkdir -p /new/guest/scratch /new/guest/result /new/lib/modules
cp /busybox /run.sh /new/guest
ln -sfn {modules} /new/lib/modules/"$(uname -r)"
mount -t 9p -o trans=virtio,version=9p2000.L result /new/guest/result
mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t cgroup2 cgroup2 /new/sys/fs/cgroup
mount -t devtmpfs devtmpfs /new/dev
mkdir /new/dev/pts /new/dev/shm
mount -t devpts devpts /new/dev/pts
mount -t tmpfs shm /new/dev/shm
mount -t tmpfs -o mode=755 run /new/run
ln -s /proc/self/fd /new/dev/fd
mount -t ext4 /new/dev/vda /new/guest/scratch
chmod 1777 /new/guest/scratch
echo +memory +io +pids > /new/sys/fs/cgroup/cgroup.subtree_control
echo {swap_mb}M > /new/sys/block/zram0/disksize
mkswap /new/dev/zram0
swapon /new/dev/zram0
ip link set lo up
exec switch_root /new /guest/busybox sh /guest/run.sh
"""

_RUN = """\
cd {folder} && /guest/busybox env -i {environment} {command} </dev/null >/dev/vport0p1 2>&1
echo $? > /guest/result/status
/guest/busybox poweroff -f
"""


class GuestError(Exception):
    """The guest could not be prepared, or stopped before its command did."""


def _call(*command: str | Path, cwd: Path | None = None, stdin: bytes | None = None) -> bytes:
    done = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, check=False)
    if done.returncode:
        raise GuestError(f"{command[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _image_package(candidates: Sequence[str]) -> str:
    """The package that holds the files: the first known candidate, or what it stands for."""
    for name in candidates:
        listing = subprocess.run(
            ["apt-cache", "depends", name], capture_output=True, text=True, check=False
        ).stdout
        if listing.startswith(f"{name}\n"):
            image = re.search(r"Depends: (linux-image-\S+)", listing)
            return image[1] if image else name
    raise GuestError(f"apt knows no {' or '.join(candidates)}: run apt-get update on Debian")


def unpack_kernel(package: str | None) -> Path:
    """The folder with this kernel's files. It is downloaded once and never installed."""
    folder = CACHE / (package or "default")
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.exists():
            return folder
        with tempfile.TemporaryDirectory(dir=CACHE) as name:
            work, root = Path(name), Path(name, "root")
            _call(
                "apt-get", "download", _image_package([package] if package else KERNELS), cwd=work
            )
            _call("dpkg", "-x", next(work.glob("*.deb")), root)
            if not (root / "lib").exists():
                (root / "lib").symlink_to("usr/lib")
            _call("depmod", "-b", root, _release(root))
            root.rename(folder)
    return folder


def _release(kernel: Path) -> str:
    return next((kernel / "lib/modules").iterdir()).name


def _write_initramfs(work: Path, kernel: Path, command: Sequence[str], swap_mb: int) -> None:
    tree = work / "initramfs"
    (tree / "modules").mkdir(parents=True)
    plan = _call(
        "modprobe", "-d", kernel, "-S", _release(kernel), "-C", os.devnull, "-Da", *_MODULES
    )
    for order, name in enumerate(dict.fromkeys(re.findall(r"insmod (\S+)", plan.decode()))):
        # Its other variant needs a CPU feature that emulation may lack.
        if "crc32c-intel" not in name:
            packed = Path(name).read_bytes()
            module = lzma.decompress(packed) if name.endswith(".xz") else packed
            (tree / "modules" / f"{order:02}.ko").write_bytes(module)
    shutil.copy(str(shutil.which("busybox")), tree / "busybox")
    modules = shlex.quote(str(kernel / "lib/modules" / _release(kernel)))
    (tree / "init").write_text(_INIT.format(modules=modules, swap_mb=swap_mb))
    (tree / "init").chmod(0o755)
    environment = {key: value for key, value in os.environ.items() if _PASSED_ON.fullmatch(key)}
    environment |= {"TMPDIR": "/guest/scratch", "DIPECS_GUEST": "1", "PYTHONUNBUFFERED": "1"}
    (tree / "run.sh").write_text(
        _RUN.format(
            folder=shlex.quote(str(Path.cwd())),
            environment=shlex.join(f"{key}={value}" for key, value in environment.items()),
            command=shlex.join(command),
        )
    )
    names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
    (work / "initrd").write_bytes(_call("cpio", "-o", "-H", "newc", cwd=tree, stdin=names.encode()))


def _compile_ahead(command: Sequence[str]) -> None:
    """Python's compiler, and pytest's rewriting of asserts, take minutes under emulation."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    steps = [[sys.executable, "-m", "compileall", "-q", "packages", "tools"]]
    if "pytest" in (Path(word).name for word in command[:3]):
        steps.append([*command, "--collect-only"])
    for step in steps:
        subprocess.run(step, env=environment, capture_output=True, check=False)


def _qemu(kernel: Path, memory_mb: int, cpus: int, virtual_time: bool) -> list[str]:
    accelerator = "kvm" if os.access("/dev/kvm", os.R_OK | os.W_OK) and not virtual_time else "tcg"
    return [
        *("qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none", "-nic", "none"),
        *("-accel", accelerator, "-m", str(memory_mb), "-smp", str(cpus)),
        *(("-icount", "shift=0,sleep=off") if virtual_time else ()),
        *("-kernel", str(next(kernel.glob("boot/vmlinuz-*"))), "-initrd", "initrd"),
        *("-append", _KERNEL_OPTIONS),
        *("-serial", "file:console", "-chardev", "file,id=output,path=/dev/stdout"),
        *("-device", "virtio-serial-pci", "-device", "virtserialport,chardev=output"),
        *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
        *("-virtfs", "local,path=result,mount_tag=result,security_model=none"),
        *("-drive", "file=scratch,format=raw,if=virtio,cache=unsafe"),
    ]


def run(
    command: Sequence[str],
    *,
    kernel: str | None = None,
    memory_mb: int = 1024,
    cpus: int = 1,
    timeout_secs: float = 900,
    virtual_time: bool = False,
    output: IO[bytes] | None = None,
) -> int:
    """Run ``command`` in a new guest, copy its output to ours, and return its exit status.

    In ``virtual_time`` an instruction takes a nanosecond and idle time is skipped. So sleeping is
    free, and neither emulation nor the host's load shows on the guest's clocks.
    """
    output = output or sys.stdout.buffer
    if missing := [name for name in _PROGRAMS if not shutil.which(name)]:
        raise GuestError(f"not on PATH: {', '.join(missing)}; --help lists the packages")
    files = unpack_kernel(kernel)
    _compile_ahead(command)
    with tempfile.TemporaryDirectory(prefix="dipecs-guest-") as name:
        work = Path(name)
        (work / "result").mkdir()
        _write_initramfs(work, files, command, swap_mb=2 * memory_mb)
        _call("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", work / "scratch", "2G")
        with subprocess.Popen(
            _qemu(files, memory_mb, cpus, virtual_time),
            cwd=work,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        ) as qemu:
            deadline = threading.Timer(timeout_secs, qemu.kill)
            deadline.start()
            try:
                while qemu.stdout and (chunk := os.read(qemu.stdout.fileno(), 65536)):
                    output.write(chunk)
                    output.flush()
            finally:
                deadline.cancel()
                qemu.kill()
        if (work / "result/status").exists():
            return int((work / "result/status").read_text())
        console = "".join(path.read_text(errors="replace") for path in work.glob("console"))
        raise GuestError(
            f"the guest crashed or ran over {timeout_secs:g} s; its console:\n{console[-4000:]}"
        )


def _guest_tests() -> list[str]:
    """Names the files too, because importing every test takes minutes under emulation."""
    files = [
        path for path in Path("tests").rglob("test_*.py") if b"mark.guest" in path.read_bytes()
    ]
    return [sys.executable, "-m", "pytest", "-m", "guest", *sorted(map(str, files))]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.guest", description=__doc__)
    parser.add_argument("--kernel", metavar="PACKAGE", help="such as linux-image-amd64")
    parser.add_argument("--memory-mb", type=int, default=1024)
    parser.add_argument("--cpus", type=int, default=1)
    parser.add_argument("--timeout-secs", type=float, default=900)
    parser.add_argument("command", nargs="*", help="default: the tests marked `guest`")
    options = vars(parser.parse_args())
    command = options.pop("command") or _guest_tests()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that QEMU ends with us
    try:
        return run(command, **options)
    except GuestError as error:
        print(f"guest: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
