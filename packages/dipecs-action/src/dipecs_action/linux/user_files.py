"""Opening files on a user's behalf: only regular files, on local disks, that they may read."""

import copy
import errno
import fcntl
import itertools
import os
import pwd
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from dipecs_action.linux.page_cache import is_hidden
from dipecs_action.linux.process import opened
from dipecs_action.linux.thread_settings import Credentials
from dipecs_spec.host.mounts import MountTable

_MAX_LINKS = 40
_NOBODY = 65534
_MAX_LISTED = 20_000


def _credentials(uid: int) -> Credentials:
    try:
        user = pwd.getpwuid(uid)
    except KeyError:
        return Credentials(uid, _NOBODY, ())
    return Credentials(uid, user.pw_gid, tuple(os.getgrouplist(user.pw_name, user.pw_gid)))


def _keep_access_time(fd: int) -> None:
    """Mail readers and cleaners of old files take a new access time for the user's doing."""
    with suppress(PermissionError):  # only the owner and root may keep it
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_NONBLOCK | os.O_NOATIME)


class UserFiles:
    """Opens files with a user's rights. It caches mounts, so make one for each job and thread."""

    def __init__(self, uid: int) -> None:
        self.mounts = MountTable(Path("/proc/self/mountinfo").read_bytes())
        self._user = None if uid == os.geteuid() else _credentials(uid)
        self._folders: dict[str, str] = {}
        self._not_links: set[str] = set()

    def _as_user(self) -> AbstractContextManager[None]:
        return self._user.assumed() if self._user else nullcontext()

    @contextmanager
    def assumed(self) -> Iterator["UserFiles"]:
        """Take the user's rights once, for this thread and those that it starts meanwhile."""
        with self._as_user():
            files = copy.copy(self)
            files._user = None
            yield files

    def hides_residency(self, fd: int, size: int) -> bool:
        """Whether we act for another user, from whom the kernel hides this file's residency."""
        if self._user is None:
            return False
        with self._as_user():
            return is_hidden(fd, size)

    def real_path(self, path: str) -> str:
        """The user's ``os.path.realpath``, which stops short of a mount that could hang."""
        with self._as_user():
            return self._resolve(path)

    def _resolve(self, path: str) -> str:
        if not path.startswith("/") or "\0" in path:
            raise OSError(errno.EINVAL, "not an absolute path")
        real, pending, links = "", path.split("/")[::-1], 0
        while pending:
            name = pending.pop()
            if name == "..":
                real = real.rpartition("/")[0]
            elif name not in ("", "."):
                step = f"{real}/{name}"
                if step in self._not_links or not stat.S_ISLNK(
                    os.lstat(self._checked(step)).st_mode
                ):
                    self._not_links.add(step)
                    real = step
                    continue
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, "too many links")
                target = os.readlink(step)  # noqa: PTH115
                real = "" if target.startswith("/") else real
                pending += target.split("/")[::-1]
        return real or "/"

    def _checked(self, path: str) -> str:
        if not self.mounts.is_safe(path):
            raise OSError(errno.EREMOTE, "not on a local disk")
        return path

    def _located(self, path: str) -> str:
        folder, _, name = path.rpartition("/")
        if not path.startswith("/") or "\0" in name:
            raise OSError(errno.EINVAL, "not an absolute path")
        if folder not in self._folders:
            self._folders[folder] = self.real_path(f"{folder}/").rstrip("/")
        return self._checked(f"{self._folders[folder]}/{name}")

    def look_up(self, path: str) -> None:
        """Have the kernel cache this name's inode, or that there is none."""
        with suppress(OSError):
            path = self._located(path)
            with self._as_user():
                if stat.S_ISLNK(os.lstat(path).st_mode):
                    os.readlink(path)  # noqa: PTH115 (a long target has a block of its own)

    def list_folder(self, path: str) -> None:
        """Have the kernel cache this folder's entries."""
        with suppress(OSError):
            path = self._located(f"{path}/").rstrip("/") or "/"
            with self._as_user(), opened(path, os.O_DIRECTORY | os.O_NOFOLLOW) as fd:
                _keep_access_time(fd)
                with os.scandir(fd) as entries:
                    deque(itertools.islice(entries, _MAX_LISTED), maxlen=0)

    @contextmanager
    def open(self, path: str) -> Iterator[tuple[int, os.stat_result]]:
        """Open a regular file, not a symlink, with readahead off. Raises ``OSError``."""
        path = self._located(path)
        # Opening a device or a FIFO has effects of its own. O_PATH has none, and reopening that
        # descriptor leaves no moment in which to swap the file.
        with self._as_user(), opened(path, os.O_PATH | os.O_NOFOLLOW) as handle:
            status = os.fstat(handle)
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "not a regular file")
            # O_NONBLOCK: do not wait for the holder of a lease.
            fd = os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)
        try:
            _keep_access_time(fd)
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
            yield fd, status
        finally:
            os.close(fd)
