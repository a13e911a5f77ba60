"""Safely read a file at a path that another user controls."""

import os
import stat
from pathlib import Path


def read_regular(path: str, limit: int, reader: int = 0) -> str:
    """Read the start of a regular file that uid ``reader`` owns or anyone may read, else "".

    Opening a FIFO blocks and opening a device can act, so the path is pinned with ``O_PATH``,
    which opens nothing, and only then opened through that descriptor.
    """
    try:
        pinned = os.open(path, os.O_PATH)
        try:
            status = os.fstat(pinned)
            may_read = reader in (0, os.geteuid(), status.st_uid) or status.st_mode & stat.S_IROTH
            if not (stat.S_ISREG(status.st_mode) and status.st_size and may_read):
                return ""  # /proc/kmsg is regular and blocks, but has no size
            with Path(f"/proc/self/fd/{pinned}").open("rb") as file:
                return os.fsdecode(file.read(limit))
        finally:
            os.close(pinned)
    except (OSError, ValueError):
        return ""
