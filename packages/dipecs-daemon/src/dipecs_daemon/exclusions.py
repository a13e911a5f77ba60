"""The folders that a user of the system daemon has excluded in their own config."""

import os
from collections.abc import Sequence

import attrs

from dipecs_core.stores.database import Database
from dipecs_spec.fields import Owner
from dipecs_spec.profiles import LaunchObservation

MAX_FOLDERS = 100
_KEY = "excluded-folders"


@attrs.frozen
class Excluded:
    """Each ends in a slash."""

    folders: tuple[str, ...] = attrs.field(repr=False)


class Exclusions:
    """Stored, so that they hold before the user's feeder has started."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[Owner, tuple[str, ...]] = {}

    def replace(self, uid: int, folders: Sequence[str]) -> None:
        prefixes = tuple(os.path.normpath(folder).rstrip("/") + "/" for folder in folders)
        if prefixes != self._of(uid):
            self._known[uid] = prefixes
            self._database.table("switches", uid, Excluded)[_KEY] = Excluded(prefixes)

    def hides(self, owner: Owner, path: str) -> bool:
        return path.startswith(self._of(owner))

    def visible(self, seen: LaunchObservation) -> LaunchObservation:
        return attrs.evolve(
            seen,
            files=tuple(file for file in seen.files if not self.hides(seen.uid, file.path)),
            cached=tuple(file for file in seen.cached if not self.hides(seen.uid, file.path)),
        )

    def _of(self, owner: Owner) -> tuple[str, ...]:
        if owner not in self._known:
            stored = self._database.table("switches", owner, Excluded).get(_KEY)
            self._known[owner] = stored.folders if stored else ()
        return self._known[owner]
