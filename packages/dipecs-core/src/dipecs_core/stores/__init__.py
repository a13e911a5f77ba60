"""What outlives the process: one SQLite file, and the decision records in it."""

from dipecs_core.stores.connections import CorruptState, StateError, why_unwritable
from dipecs_core.stores.database import Database
from dipecs_core.stores.records import Query, RecordStore
from dipecs_core.stores.resilient import ResilientDatabase

__all__ = [
    "CorruptState",
    "Database",
    "Query",
    "RecordStore",
    "ResilientDatabase",
    "StateError",
    "why_unwritable",
]
