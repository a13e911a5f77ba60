"""Applies a config change: snapshot, write, reload, and roll back if the reload fails."""

import contextlib
import functools
import os
from pathlib import Path
from typing import TypeVar

import attrs

from dipecs_daemon.config.schema import Config, load_config
from dipecs_daemon.control.client import Client, daemon_answers
from dipecs_daemon.control.messages import FeedEvents, GetStatus, Reload, Request, Status
from dipecs_daemon.control.own_config import with_own_config
from dipecs_daemon.control.protocol import ControlError
from dipecs_daemon.editing.change import Change, KeyChange, needs_restart
from dipecs_daemon.editing.snapshots import Snapshots
from dipecs_daemon.editing.storage import read_text, replace_text
from dipecs_daemon.editing.values import FOLDERS_KEY
from dipecs_daemon.errors import BadInput, Failure
from dipecs_daemon.lifecycle.lock import is_locked
from dipecs_daemon.paths import DaemonPaths, default_config, sockets_to_try

R = TypeVar("R")


@attrs.frozen(kw_only=True)
class Outcome:
    """The result of an edit. ``snapshot`` numbers the old version, if the file was written."""

    file: str
    applied: bool
    changes: tuple[KeyChange, ...]
    snapshot: int | None = None
    reloaded: bool = False
    needs_restart: tuple[str, ...] = ()


class Editor:
    """Edits ``config_file``; else the file that the user's running daemon reads; else the default.

    So a user of the system daemon edits their own file, and root edits the system's.
    """

    def __init__(self, state_dir: Path | None, config_file: Path | None) -> None:
        self.paths = DaemonPaths.of(state_dir)
        self.timeout_secs: float = 30
        self._config_file = config_file
        self._sockets = sockets_to_try(state_dir)

    @functools.cached_property
    def status(self) -> Status | None:
        """The daemon's status, or None if no daemon runs."""
        try:
            return self.call(GetStatus())
        except (ControlError, OSError) as error:
            raise Failure(f"the daemon does not answer ({_reason(error)})") from None

    @functools.cached_property
    def path(self) -> Path:
        if self._config_file:
            return self._config_file.absolute()
        if self.status is None or self.is_on_system_daemon:
            return default_config()
        return Path(self.status.config_file)

    @property
    def is_on_system_daemon(self) -> bool:
        """Whether this user is served by the system daemon, which root runs."""
        return bool(self.status and self.status.own_config_file)

    @property
    def snapshots(self) -> Snapshots:
        return Snapshots(
            DaemonPaths.of(None) if self.is_on_system_daemon else self.paths, self.path
        )

    def read(self) -> str | None:
        return read_text(self.path)

    def load(self) -> Config:
        """Load the config. As in the daemon, only a file named by ``--config`` must exist."""
        return load_config(self.path) if self._config_file or self.read() else Config()

    def apply(self, change: Change) -> Outcome:
        """Save the change and reload the daemon. On ``Failure``, the old file is restored."""
        if change.after == change.before:
            return Outcome(file=str(self.path), applied=False, changes=())
        vars(self).pop("status", None)  # a daemon may have started while the user read the diff
        is_read = any(_is_same_file(file, self.path) for file in self._files_daemon_reads())
        snapshots = self.snapshots
        try:
            with snapshots.locked():
                if self.read() != change.before:
                    raise Failure(f"{self.path} has changed since it was read; try again")
                number = snapshots.save(change.before or "")
                try:
                    replace_text(self.path, change.after)
                    reloaded = is_read and self._reload_or_undo(change)
                finally:
                    if self.read() == change.before:
                        snapshots.discard(number)
                snapshots.prune()
        except OSError as error:
            cause = f"{_reason(error)} ({error.filename or self.path})"
            raise Failure(f"cannot change {self.path}: {cause}") from None
        if any(each.key == FOLDERS_KEY for each in change.keys):
            self._purge_excluded(change.config)
        return Outcome(
            file=str(self.path),
            applied=True,
            changes=tuple(change.keys),
            snapshot=number,
            reloaded=reloaded,
            needs_restart=tuple(each.key for each in change.keys if needs_restart(each)),
        )

    def _files_daemon_reads(self) -> list[str]:
        if self.status is None:
            return []
        if self.status.own_config_file:
            return [self.status.own_config_file, str(default_config())]
        return [self.status.config_file]

    def _reload(self) -> bool:
        if self.is_on_system_daemon:
            return self.call(with_own_config(FeedEvents(events=()), self.path)) is not None
        return self.call(Reload()) is not None

    def _purge_excluded(self, config: Config) -> None:
        """Delete the newly excluded paths from a state file that no daemon has open."""
        if self.is_on_system_daemon:
            paths = DaemonPaths.of(None)
            is_open = daemon_answers(paths.socket)
        else:
            paths = self.paths
            is_open = self.status is not None or is_locked(paths.state_dir)
        if not is_open:
            from dipecs_daemon.offline import purge_excluded  # loads every layer

            purge_excluded(paths, config, self.path)

    def _socket(self) -> Path | None:
        return next(filter(daemon_answers, self._sockets), None)

    def _reload_or_undo(self, change: Change) -> bool:
        try:
            return self._reload()
        except (ControlError, OSError, KeyboardInterrupt) as error:
            problem = f"the daemon did not take the change ({_reason(error)})"
        if self.read() != change.after:
            raise Failure(f"{problem}, and {self.path} was edited meanwhile, so it stays as it is")
        replace_text(self.path, change.before)
        # A daemon that did not answer may have read the new text anyway.
        with contextlib.suppress(BadInput, ControlError, OSError):
            self._reload()
        raise Failure(f"{problem}, so {self.path} was rolled back")

    def call(self, request: Request[R]) -> R | None:
        """Send a request to the daemon. Return None if no daemon runs."""
        if (socket := self._socket()) is None:
            return None
        with Client(socket, timeout_secs=self.timeout_secs) as client:
            return client.call(request)


def _is_same_file(one: str, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _reason(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error) or "interrupted"
