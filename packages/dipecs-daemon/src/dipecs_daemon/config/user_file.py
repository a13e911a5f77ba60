"""Reads a user's own config file for the system daemon.

The daemon reads the file with the user's rights. It cannot always: the home may be encrypted or on
NFS. So it stores the restrictions that it last read or was sent, and those apply in the meantime.
"""

import contextlib
import io
import itertools
import os
import pwd
import time
from collections.abc import Sequence
from pathlib import Path

import attrs

from dipecs_action import UserFiles
from dipecs_core.stores import Database
from dipecs_daemon.config.restrictions import Restrictions, restricted, restrictions_in
from dipecs_daemon.config.schema import Config
from dipecs_daemon.config.toml_text import load_toml
from dipecs_spec import OPTIONAL, FormatError

MAX_FOLDERS = 100
#: The file is parsed on the daemon's main thread, so a large one would hold up other users.
MAX_USER_CONFIG_BYTES = 64 << 10
#: Events and decisions check the file for changes, at most this often.
CHECK_SECS = 1
_FILES_KEY = "config-files"
_FOLDERS_KEY = "excluded-folders"
_FOLDERS = "sources.exclude_folders"


@attrs.frozen
class _Files:
    """Restrictions by the path of the file that set them."""

    restrictions: dict[str, Restrictions] = attrs.field(repr=False)


@attrs.frozen
class _Excluded:
    """Folders that a client resolved, and how its config file spells each, if it sent one."""

    folders: tuple[str, ...] = attrs.field(repr=False)
    spellings: tuple[str, ...] = attrs.field(default=(), repr=False, metadata=OPTIONAL)


class UserConfig:
    """Follows ``~/.config/dipecs/config.toml``, and the file that the user last reported."""

    def __init__(self, uid: int, database: Database) -> None:
        self._uid = uid
        self._home = "/nonexistent"
        with contextlib.suppress(KeyError):
            self._home = pwd.getpwuid(uid).pw_dir
        self._default = f"{self._home}/.config/dipecs/config.toml"
        self._stored_files = database.table("switches", uid, _Files)
        self._stored_folders = database.table("switches", uid, _Excluded)
        self._files = (self._stored_files.get(_FILES_KEY) or _Files({})).restrictions
        self._folders = self._stored_folders.get(_FOLDERS_KEY) or _Excluded(())
        self._versions: dict[str, tuple[int, int]] = {}
        self._problems: dict[str, str] = {}
        self._check_due = 0.0

    @property
    def path(self) -> str:
        return next((path for path in self._files if path != self._default), self._default)

    @property
    def problem(self) -> str | None:
        """Why a file is invalid, if one is. DiPECS then only observes for this user."""
        return next(iter(self._problems.values()), None)

    def apply_to(self, config: Config) -> Config:
        if time.monotonic() >= self._check_due:
            self._check_due = time.monotonic() + CHECK_SECS
            self._check()
        for restrictions in (*self._files.values(), {_FOLDERS: self._reported_folders()}):
            config = restricted(config, self._with_home(restrictions))
        return restricted(config, {"policy.mode": "observe"}) if self.problem else config

    def report_file(self, path: str, restrictions: Restrictions) -> None:
        """Store the restrictions that a client sent. Raises ``FormatError`` or ``OSError``."""
        restricted(Config(), self._with_home(restrictions))
        self._check_due = 0
        self._problems.clear()
        self._versions.clear()
        kept = {name: each for name, each in self._files.items() if name == self._default}
        self._save(kept | {path: restrictions})

    def report_folders(self, folders: Sequence[str], source: Restrictions) -> None:
        """Replace the folders that the user reported before. Raises as ``report_file`` does."""
        restricted(Config(), {_FOLDERS: list(folders)})
        spellings = tuple(dict.fromkeys(source.get(_FOLDERS, ())))
        excluded = _Excluded(tuple(folders), spellings if len(spellings) == len(folders) else ())
        if excluded != self._folders:
            self._folders = self._stored_folders[_FOLDERS_KEY] = excluded

    def _reported_folders(self) -> list[str]:
        """The reported folders, less those that have since been removed from their file."""
        listed = {each for file in self._files.values() for each in file.get(_FOLDERS, ())}
        pairs = itertools.zip_longest(self._folders.folders, self._folders.spellings)
        return [folder for folder, spelling in pairs if spelling is None or spelling in listed]

    def _with_home(self, restrictions: Restrictions) -> Restrictions:
        """Expand ``~`` in excluded folders to this user's home, not the daemon's."""
        folders = restrictions.get(_FOLDERS, [])
        if not isinstance(folders, list) or len(folders) > MAX_FOLDERS:
            raise FormatError(f"expected a list of at most {MAX_FOLDERS} as {_FOLDERS}")
        own = [self._home + each[1:] if f"{each}/".startswith("~/") else each for each in folders]
        return restrictions | {_FOLDERS: own}

    def _check(self) -> None:
        files = dict(self._files)
        for path in {self._default, *files}:
            try:
                if (restrictions := self._read_if_changed(path)) is not None:
                    restricted(Config(), self._with_home(restrictions))
                    files[path] = restrictions
                    self._problems.pop(path, None)
            except FormatError as error:
                self._problems[path] = f"{path} is no valid config: {error}"
            except OSError:
                continue
        with contextlib.suppress(OSError):  # they still apply from memory
            self._save(files)

    def _read_if_changed(self, path: str) -> Restrictions | None:
        """Raises ``OSError`` if the file is unreadable, and ``FormatError`` if it is bad."""
        files = UserFiles(self._uid)
        try:
            real = files.real_path(path)
        except FileNotFoundError:
            # It was deleted, unless ~/.config is missing too, as in a home that is locked.
            folder = Path(path).parent
            files.real_path(str(folder.parent if folder.name == "dipecs" else folder))
            self._versions.pop(path, None)
            return {}
        with files.open(real) as (fd, status):
            if self._versions.get(path) == (version := (status.st_ino, status.st_ctime_ns)):
                return None
            content = os.pread(fd, MAX_USER_CONFIG_BYTES + 1, 0)
        self._versions[path] = version
        if len(content) > MAX_USER_CONFIG_BYTES:
            raise FormatError("the system daemon reads 64 KiB of it at most")
        return restrictions_in(load_toml(io.BytesIO(content)))

    def _save(self, files: dict[str, Restrictions]) -> None:
        if files != self._files:
            self._files = files
            self._stored_files[_FILES_KEY] = _Files(files)
