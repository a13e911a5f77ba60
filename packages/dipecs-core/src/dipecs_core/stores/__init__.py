"""The SQLite state file: its key-value tables and its decision records."""

from dipecs_core.stores.connections import CorruptState, StateError, why_unwritable
from dipecs_core.stores.database import Database
from dipecs_core.stores.records import Query, RecordStore
from dipecs_core.stores.recovery.resilient import ResilientDatabase

__all__ = [
    "CorruptState",
    "Database",
    "Query",
    "RecordStore",
    "ResilientDatabase",
    "StateError",
    "why_unwritable",
]
