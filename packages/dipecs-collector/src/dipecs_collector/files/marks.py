"""Put fanotify marks on the local file systems, choosing a group for each."""

import contextlib
import os
from collections import defaultdict

from dipecs_collector.files.path_filter import PathFilter
from dipecs_collector.linux.fanotify import DescriptorGroup, HandleGroup
from dipecs_spec.host.mounts import Mount

# A queued descriptor event holds its mount, so `umount` would fail just after a copy. Such marks
# therefore go only on file systems that stay until shutdown.
_PERMANENT = frozenset({"/", "/home", "/nix", "/nix/store", "/opt", "/usr", "/var", "/var/home"})


def mark_disks(
    path_filter: PathFilter, handles: HandleGroup | None, descriptors: DescriptorGroup
) -> int:
    """Mark each local disk, and return how many took a mark. Marking one again is harmless."""
    by_device: defaultdict[str, list[Mount]] = defaultdict(list)
    for mount in sorted(path_filter.mounts, key=lambda mount: len(mount.root)):
        if mount.is_disk and path_filter.allows(mount.point):
            by_device[mount.device].append(mount)
    points: defaultdict[int, list[str]] = defaultdict(list)
    marked = 0
    for mounts in by_device.values():
        fsid = _mark_handles(mounts, handles) if handles else None
        if fsid is not None:
            points[fsid] += [mount.point for mount in mounts]
        marked += fsid is not None or _mark_descriptors(mounts, descriptors)
    if handles:
        handles.points = dict(points)
    return marked


def _mark_handles(mounts: list[Mount], group: HandleGroup) -> int | None:
    for mount in mounts:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, fd := os.open(mount.point, os.O_RDONLY | os.O_DIRECTORY))
            return group.mark(fd)
    return None


def _mark_descriptors(mounts: list[Mount], group: DescriptorGroup) -> bool:
    for point in _PERMANENT.intersection(mount.point for mount in mounts):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, fd := os.open(point, os.O_RDONLY | os.O_DIRECTORY))
            group.mark(fd)
            return True
    return False
