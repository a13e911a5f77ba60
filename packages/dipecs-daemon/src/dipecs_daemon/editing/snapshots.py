"""The earlier versions of one config file, kept in the state folder as ``NUMBER.toml``."""

import contextlib
import fcntl
import hashlib
import os
from pathlib import Path

import attrs

from dipecs_daemon.editing.storage import read_text, replace_text
from dipecs_daemon.lifecycle.lock import locked_folder
from dipecs_daemon.paths import DaemonPaths

MAX_SNAPSHOTS = 20


@attrs.frozen
class Snapshot:
    number: int
    saved_ms: int
    text: str = attrs.field(repr=False)


class Snapshots:
    def __init__(self, paths: DaemonPaths, config_file: Path) -> None:
        name = hashlib.sha256(os.fsencode(os.path.realpath(config_file))).hexdigest()[:16]
        self._paths = paths
        self._folder = paths.state_dir / f"config-history-{name}"

    def newest_first(self) -> list[Snapshot]:
        return [
            Snapshot(int(file.stem), file.stat().st_mtime_ns // 10**6, read_text(file) or "")
            for file in self._files()
        ]

    def locked(self) -> contextlib.AbstractContextManager[int]:
        """Lock out other edits. The folder is private, so no other user can hold the lock."""
        self._paths.create()
        self._folder.mkdir(0o700, exist_ok=True)
        return locked_folder(self._folder, fcntl.LOCK_EX)

    def save(self, text: str) -> int:
        number = max((int(file.stem) for file in self._files()), default=0) + 1
        replace_text(self._folder / f"{number}.toml", text)
        return number

    def discard(self, number: int) -> None:
        (self._folder / f"{number}.toml").unlink()

    def prune(self) -> None:
        for file in self._files()[MAX_SNAPSHOTS:]:
            file.unlink()

    def _files(self) -> list[Path]:
        try:
            files = [file for file in self._folder.iterdir() if file.stem.isdecimal()]
        except FileNotFoundError:
            return []
        kept = (file for file in files if file.suffix == ".toml")
        return sorted(kept, key=lambda file: int(file.stem), reverse=True)
