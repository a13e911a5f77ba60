"""The one way in which the config changes: snapshot, write, reload, and undo if that fails."""

import contextlib
import functools
import os
from pathlib import Path
from typing import TypeVar

import attrs

from dipecs_daemon.config import Config, load_config
from dipecs_daemon.control.client import Client, daemon_answers
from dipecs_daemon.control.messages import GetStatus, Reload, Request, Status
from dipecs_daemon.control.protocol import ControlError
from dipecs_daemon.errors import BadInput, Failure
from dipecs_daemon.places import SYSTEM_SOCKET, Places, default_config, sockets_to_try
from dipecs_daemon.settings.change import Change, KeyChange, needs_restart
from dipecs_daemon.settings.snapshots import Snapshots
from dipecs_daemon.settings.storage import read_text, replace_text

R = TypeVar("R")


@attrs.frozen(kw_only=True)
class Outcome:
    """``snapshot`` is the number of the version that was replaced, if the file was written."""

    file: str
    applied: bool
    changes: tuple[KeyChange, ...]
    snapshot: int | None = None
    reloaded: bool = False
    needs_restart: tuple[str, ...] = ()


class Editor:
    """Edits ``config_file``; else the file that the running daemon reads; else the default."""

    def __init__(self, state_dir: Path | None, config_file: Path | None) -> None:
        self.places = Places.of(state_dir)
        self.timeout_secs: float = 30
        self._config_file = config_file
        self._sockets = sockets_to_try(state_dir)

    @functools.cached_property
    def status(self) -> Status | None:
        """None if no daemon runs."""
        try:
            return self._call(GetStatus())
        except (ControlError, OSError) as error:
            raise Failure(f"the daemon does not answer ({_reason(error)})") from None

    @functools.cached_property
    def path(self) -> Path:
        if self._config_file:
            return self._config_file.absolute()
        return Path(self.status.config_file) if self.status else default_config()

    @property
    def snapshots(self) -> Snapshots:
        return Snapshots(self.places, self.path)

    def read(self) -> str | None:
        path = self.path
        try:
            return read_text(path)
        except BadInput as error:
            raise BadInput(error.message + self._if_roots()) from None

    def load(self) -> Config:
        """As the daemon would: only a file that was asked for has to exist."""
        return load_config(self.path) if self._config_file or self.read() else Config()

    def apply(self, change: Change) -> Outcome:
        """Raises ``Failure``, with the file as it was, if any step fails."""
        if change.after == change.before:
            return Outcome(file=str(self.path), applied=False, changes=())
        vars(self).pop("status", None)  # a daemon may have started while the user read the diff
        is_read = self.status is not None and _same(self.status.config_file, self.path)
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
            raise Failure(f"cannot change {self.path}: {cause}{self._if_roots()}") from None
        return Outcome(
            file=str(self.path),
            applied=True,
            changes=tuple(change.keys),
            snapshot=number,
            reloaded=reloaded,
            needs_restart=tuple(each.key for each in change.keys if needs_restart(each.key)),
        )

    def _if_roots(self) -> str:
        if self._config_file or not os.geteuid() or self._socket() != SYSTEM_SOCKET:
            return ""
        return (
            ". That is the system daemon's config, so use sudo. To set your own [sources],"
            f" add --config {default_config()}, and then restart your dipecsd"
        )

    def _socket(self) -> Path | None:
        return next(filter(daemon_answers, self._sockets), None)

    def _reload_or_undo(self, change: Change) -> bool:
        try:
            return self._call(Reload()) is not None
        except (ControlError, OSError, KeyboardInterrupt) as error:
            problem = f"the daemon did not take the change ({_reason(error)})"
        if self.read() != change.after:
            raise Failure(f"{problem}, and {self.path} was edited meanwhile, so it stays as it is")
        replace_text(self.path, change.before)
        # A daemon that did not answer may have read the new text all the same.
        with contextlib.suppress(ControlError, OSError):
            self._call(Reload())
        raise Failure(f"{problem}, so {self.path} was rolled back")

    def _call(self, request: Request[R]) -> R | None:
        if (socket := self._socket()) is None:
            return None
        with Client(socket, timeout_secs=self.timeout_secs) as client:
            return client.call(request)


def _same(one: str, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _reason(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error) or "interrupted"
