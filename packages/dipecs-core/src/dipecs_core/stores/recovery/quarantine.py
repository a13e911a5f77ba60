"""Renames corrupt state files to ``NAME.corrupt-TIME``, and tracks which are still to be read.

An empty ``-unread`` file marks one whose records are not yet copied, so copying survives a restart.
"""

import contextlib
import time
from pathlib import Path

from dipecs_core.stores.connections import with_side_files

MAX_FILES = 3


def add(path: Path, *, is_unread: bool = False) -> Path:
    """Quarantine a file with its side files, and delete the oldest beyond ``MAX_FILES``."""
    for old in files(path)[: 1 - MAX_FILES]:
        remove(old)
    moved = Path(f"{path}.corrupt-{time.time_ns()}")
    if is_unread:
        unread_marker(moved).touch(0o600)
    # The write-ahead log moves first, or SQLite could apply it to the new file.
    for file, name in reversed([*zip(with_side_files(path), with_side_files(moved), strict=True)]):
        with contextlib.suppress(FileNotFoundError):
            file.rename(name)
            if name.is_file() and not name.is_symlink():
                name.chmod(0o600)
    return moved


def files(path: Path) -> list[Path]:
    return sorted(path.parent.glob(f"{path.name}.corrupt-*[0-9]"))


def unread(path: Path) -> list[Path]:
    return [file for file in files(path) if unread_marker(file).exists()]


def unread_marker(file: Path) -> Path:
    return Path(f"{file}-unread")


def remove(path: Path) -> None:
    for file in (*with_side_files(path), unread_marker(path)):
        with contextlib.suppress(OSError):
            file.unlink()
