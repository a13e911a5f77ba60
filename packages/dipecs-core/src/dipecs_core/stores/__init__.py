"""What outlives the process: one SQLite file, and the decision records in it."""

from dipecs_core.stores.connections import CorruptState, StateError, obstacle
from dipecs_core.stores.database import Database
from dipecs_core.stores.records import Query, RecordStore
from dipecs_core.stores.resilient import ResilientDatabase
from dipecs_core.stores.sqlite_records import SqliteRecords

__all__ = [
    "CorruptState",
    "Database",
    "Query",
    "RecordStore",
    "ResilientDatabase",
    "SqliteRecords",
    "StateError",
    "obstacle",
]
