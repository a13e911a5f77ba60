"""Reads and replaces a file exactly. A byte that is not UTF-8 is held as a lone surrogate."""

import os
import shutil
import stat
import tempfile
from pathlib import Path

from dipecs_daemon.config.toml_text import MAX_TOML_BYTES
from dipecs_daemon.errors import BadInput


def read_text(path: Path) -> str | None:
    """Return the text, or None if there is no such file."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise BadInput(f"{path} is not a regular file")
        if status.st_size > MAX_TOML_BYTES:
            raise BadInput(f"{path} is larger than 1 MiB")
        return path.read_bytes().decode(errors="surrogateescape")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None


def replace_text(path: Path, text: str | None) -> None:
    """Replace the file atomically, or remove it if ``text`` is None.

    A symbolic link is followed. The owner, mode and ACL stay; a new file is private.
    """
    path = Path(os.path.realpath(path))
    if text is None:
        path.unlink()
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=".dipecs-", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:  # noqa: PTH123
            if path.exists():
                # rename() checks only the folder's permissions, so check the file's here.
                os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))
                status = path.stat()
                os.fchown(descriptor, status.st_uid, status.st_gid)
                # Use the descriptor, since the folder's owner could swap the name for a link.
                shutil.copystat(path, f"/proc/self/fd/{descriptor}")
            file.write(text.encode(errors="surrogateescape"))
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
