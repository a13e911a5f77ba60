"""The next-app models of phones, which are stored whether or not a phone is being served."""

from collections.abc import Iterator

from dipecs_core.stores import Database
from dipecs_daemon.clock import now_ms
from dipecs_daemon.pipeline.model_store import ModelStore, StoredModel
from dipecs_daemon.pipeline.owner import OwnerPipeline
from dipecs_spec import Owner

#: The owner for a phone that is known only through the collector app, or from a recording.
UNNAMED_PHONE = "android"


def phone_habits(database: Database, seats: dict[Owner, OwnerPipeline]) -> tuple[str, ModelStore]:
    """The owner and model of the phone being served, or else of the one that learned last."""
    for owner, seat in seats.items():
        if isinstance(owner, str):
            return owner, seat.habits
    query = "SELECT owner FROM models WHERE typeof(owner) = 'text' ORDER BY rowid DESC LIMIT 1"
    [(name,)] = database.read(query) or [(UNNAMED_PHONE,)]
    return name, _stored(database, name)


def absent_phones(
    database: Database, seats: dict[Owner, OwnerPipeline]
) -> Iterator[tuple[str, ModelStore]]:
    for owner in database.owners() - seats.keys():
        if isinstance(owner, str):
            yield owner, _stored(database, owner)


def adopt_head_start(database: Database, owner: str) -> None:
    """The first phone to be served takes over what was learned before any had a name."""
    unnamed = database.table("models", UNNAMED_PHONE, StoredModel)
    own = database.table("models", owner, StoredModel)
    if not list(own):
        for key in unnamed:
            if model := unnamed.get(key):
                own[key] = model
            del unnamed[key]


def _stored(database: Database, owner: str) -> ModelStore:
    return ModelStore(database.table("models", owner, StoredModel), now_ms())
