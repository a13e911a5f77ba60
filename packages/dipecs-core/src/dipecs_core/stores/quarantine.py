"""Damaged state files that were set aside.

An empty file beside a wreck marks it as unread until its records have been taken over, so that
the work outlasts a restart.
"""

import contextlib
import time
from pathlib import Path

from dipecs_core.stores.connections import with_side_files

KEPT_WRECKS = 3
_UNREAD = "-unread"


def set_aside(path: Path, *, is_unread: bool = False) -> Path:
    """Rename a file with its side files. Only the latest few wrecks are kept."""
    for old in of(path)[: 1 - KEPT_WRECKS]:
        remove(old)
    wreck = Path(f"{path}.corrupt-{time.time_ns()}")
    if is_unread:
        _mark(wreck).touch(0o600)
    # The log goes first. Beside a new file, it would be taken for that one's.
    for file, name in reversed([*zip(with_side_files(path), with_side_files(wreck), strict=True)]):
        with contextlib.suppress(FileNotFoundError):
            file.rename(name)
            if name.is_file() and not name.is_symlink():
                name.chmod(0o600)
    return wreck


def unread(path: Path) -> list[Path]:
    return [wreck for wreck in of(path) if _mark(wreck).exists()]


def mark_as_read(wreck: Path) -> None:
    _mark(wreck).unlink(missing_ok=True)


def remove(path: Path) -> None:
    for file in (*with_side_files(path), _mark(path)):
        with contextlib.suppress(OSError):
            file.unlink()


def of(path: Path) -> list[Path]:
    return sorted(path.parent.glob(f"{path.name}.corrupt-*[0-9]"))


def _mark(wreck: Path) -> Path:
    return Path(f"{wreck}{_UNREAD}")
