"""Real file systems on loop devices, filled from a folder and mounted cold."""

import contextlib
import subprocess

from tests.support.needs import need_programs, need_root

KINDS = ("ext4", "btrfs", "xfs", "squashfs")
_IMAGE_BYTES = 512 << 20  # sparse; XFS takes no less than 300 MiB


def _run(*words):
    subprocess.run(list(map(str, words)), check=True, stdout=subprocess.DEVNULL)


def compressible(size):
    """Bytes that compress to a small part of their size, and are no hole."""
    return (b"the same line again\n" * (size // 20 + 1))[:size]


class LoopMount:
    def __init__(self, kind, image, point):
        self.point = point
        options = {"btrfs": "loop,compress-force=zstd", "squashfs": "loop,ro"}.get(kind, "loop")
        self._mount = ("mount", "-t", kind, "-o", options, image, point)

    def mount(self):
        _run(*self._mount)

    def go_cold(self):
        """Drop data, folders and inodes from the cache. Fails if anything holds the mount busy."""
        _run("umount", self.point)
        self.mount()


@contextlib.contextmanager
def loop_mount(kind, source):
    """Mount a copy of the folder ``source`` beside it. Btrfs and squashfs compress it."""
    need_root()
    need_programs("mksquashfs" if kind == "squashfs" else f"mkfs.{kind}")
    image, point = (source.with_name(f"{source.name}-{kind}{end}") for end in (".img", ""))
    point.mkdir()
    if kind == "squashfs":
        _run("mksquashfs", source, image, "-quiet", "-no-progress")
    else:
        with image.open("wb") as file:
            file.truncate(_IMAGE_BYTES)
        _run(f"mkfs.{kind}", "-q", image)
    mount = LoopMount(kind, image, point)
    mount.mount()
    try:
        if kind != "squashfs":
            _run("cp", "-a", f"{source}/.", point)
            mount.go_cold()
        yield mount
    finally:
        _run("umount", "--lazy", point)
        image.unlink()
