"""Read small text files: the kernel's, and those at paths that another user controls."""

import os
import stat
from pathlib import Path


def read_kernel_file(path: Path) -> str:
    """Read and strip a procfs or sysfs file. Returns "" if it is missing, denied or disabled."""
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


def read_regular(path: str, limit: int, reader: int = 0) -> str:
    """Read the start of a regular file that uid ``reader`` owns or anyone may read, else "".

    Opening a FIFO blocks and opening a device can act, so the path is resolved with ``O_PATH``,
    which opens nothing, and only then opened through that descriptor.
    """
    try:
        path_fd = os.open(path, os.O_PATH)
        try:
            status = os.fstat(path_fd)
            may_read = reader in (0, os.geteuid(), status.st_uid) or status.st_mode & stat.S_IROTH
            if not (stat.S_ISREG(status.st_mode) and status.st_size and may_read):
                return ""  # /proc/kmsg is regular and blocks, but has no size
            with Path(f"/proc/self/fd/{path_fd}").open("rb") as file:
                return os.fsdecode(file.read(limit))
        finally:
            os.close(path_fd)
    except (OSError, ValueError):
        return ""
