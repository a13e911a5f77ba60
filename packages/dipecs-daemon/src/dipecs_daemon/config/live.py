"""The config of a running daemon, which can be reloaded, and each user's restrictions on it."""

import logging
import os
from pathlib import Path

import trio

from dipecs_core.stores import Database
from dipecs_daemon.config.schema import Config, load_config
from dipecs_daemon.config.user_file import UserConfig
from dipecs_daemon.paths import default_config
from dipecs_spec import Owner

log = logging.getLogger(__name__)


class LiveConfig:
    def __init__(self, config: Config, file: Path | None, database: Database) -> None:
        self.current = config
        self._file = file
        self._database = database
        self._uid = os.geteuid()
        self._users: dict[int, UserConfig] = {}
        self._reloaded = trio.Event()

    @property
    def file(self) -> Path:
        return self._file or default_config()

    def reload(self) -> None:
        """Read the file again. Raises ``BadInput``, and changes nothing, if it is bad."""
        self.current = load_config(self._file)
        log.info("the config was read again")
        self._reloaded.set()
        self._reloaded = trio.Event()

    async def wait_for_reload(self) -> None:
        await self._reloaded.wait()

    def of_user(self, uid: int) -> UserConfig:
        if uid not in self._users:
            self._users[uid] = UserConfig(uid, self._database)
        return self._users[uid]

    def for_owner(self, owner: Owner) -> Config:
        """The daemon's config, made stricter by the owner's own."""
        if isinstance(owner, int) and (owner != self._uid or owner in self._users):
            return self.of_user(owner).apply_to(self.current)
        return self.current

    def problem(self, uid: int) -> str | None:
        """What is wrong with another user's own config file."""
        return None if uid == self._uid else self.of_user(uid).problem
