"""Parses ``mountinfo``, to judge a path without touching the file system that holds it.

Any call on a dead NFS or FUSE mount may never return, so the question comes before the call.
"""

import os
import re
from collections.abc import Callable, Iterator

import attrs

# Local storage that has no block device of its own.
_POOLED = frozenset({"bcachefs", "btrfs", "overlay", "ubifs", "zfs"})
_IN_MEMORY = frozenset({"ramfs", "rootfs", "tmpfs"})
# These have a block device, but wait for a daemon or a cluster.
_SERVED = frozenset({"fuseblk", "gfs2", "ocfs2"})
_LINKS_FOLLOWED = 40  # as in the kernel
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2})")


@attrs.frozen
class Mount:
    """One mount. ``root`` is the directory of the file system that appears at ``point``."""

    device: str
    root: str = attrs.field(repr=False)
    point: str = attrs.field(repr=False)
    kind: str
    source: str = attrs.field(repr=False)

    @property
    def is_disk(self) -> bool:
        if self.kind.partition(".")[0] in _SERVED:
            return False
        return self.kind in _POOLED or not self.device.startswith("0:")

    @property
    def is_local(self) -> bool:
        return self.is_disk or self.kind in _IN_MEMORY


def _unescape(field: bytes) -> str:
    return os.fsdecode(_ESCAPE.sub(lambda match: bytes([int(match[1], 8)]), field))


def is_within(path: str, *folders: str) -> bool:
    """Whether the path is one of these, or lies below one."""
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def _moved(path: str, old: str, new: str) -> str | None:
    if not is_within(path, old):
        return None
    return new.rstrip("/") + path[len(old.rstrip("/")) :]


class MountTable:
    """One mount namespace. Paths must be absolute and free of symbolic links."""

    def __init__(self, mountinfo: bytes) -> None:
        self._by_point: dict[str, Mount] = {}
        for line in mountinfo.split(b"\n"):
            own, found, shared = line.partition(b" - ")
            if found:
                mount = Mount(*map(_unescape, own.split(b" ")[2:5] + shared.split(b" ")[:2]))
                self._by_point[mount.point] = mount  # a later mount hides an earlier one

    def __iter__(self) -> Iterator[Mount]:
        return iter(self._by_point.values())

    def _crossed(self, path: str) -> Iterator[Mount]:
        while path:
            if mount := self._by_point.get(path):
                yield mount
            path = path.rpartition("/")[0]

    def holder(self, path: str) -> Mount | None:
        """The mount that holds this path. None in a chroot, whose root is not listed."""
        return next(self._crossed(path), self._by_point.get("/"))

    def is_safe(self, path: str) -> bool:
        """Whether every mount that this path crosses is local, so that no call can hang."""
        holder = self.holder(path)
        return (holder is None or holder.is_local) and all(
            mount.is_local for mount in self._crossed(path)
        )

    def aliases(self, path: str, theirs: "MountTable") -> Iterator[str]:
        """Translate ``path`` from another mount namespace, such as a Flatpak's, to this one."""
        there = theirs.holder(path)
        if there and (inner := _moved(path, there.point, there.root)):
            yield from self.on_device(there.device, inner)

    def on_device(self, device: str, inner: str) -> Iterator[str]:
        """Where a path below a file system's root appears, through its narrowest mount first."""
        mounts = (mount for mount in self if mount.device == device)
        for mount in sorted(mounts, key=lambda mount: -len(mount.root)):
            alias = _moved(inner, mount.root, mount.point)
            if alias is not None and self.holder(alias) is mount:
                yield alias or "/"

    def resolve(self, path: str, readlink: Callable[[str], str]) -> str | None:
        """Like ``realpath``, but None where that would step onto a network or FUSE mount."""
        done, ahead, links = "", path.split("/")[::-1], 0
        while ahead:
            step = os.path.normpath(f"{done}/{ahead.pop()}").rstrip("/")
            if not self.is_safe(step):
                return None
            try:
                target = readlink(step or "/")
            except (OSError, ValueError):
                done = step
                continue
            if (links := links + 1) > _LINKS_FOLLOWED:
                return None
            done = "" if target.startswith("/") else done
            ahead += target.split("/")[::-1]
        return done or "/"

    def names(self, path: str, readlink: Callable[[str], str]) -> set[str]:
        """Every path at which this file or folder, or a part of it, is linked or mounted."""
        real = self.resolve(path, readlink) or os.path.normpath(path)
        found = {os.path.normpath(path), real, *self.aliases(real, self)}
        holder = self.holder(real)
        if holder and (inner := _moved(real, holder.point, holder.root)):
            same_disk = (mount for mount in self if mount.device == holder.device)
            found.update(mount.point for mount in same_disk if is_within(mount.root, inner))
        return found
