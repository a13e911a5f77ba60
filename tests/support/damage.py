"""Ways to damage a state file, and small records to put in one."""

import contextlib
import sqlite3
import zlib

from dipecs_core.stores.zlib_dictionary import ZLIB_DICTIONARY
from dipecs_spec.decisions.records import DecisionOutcome, DecisionRecord, Signal, Trigger

PAGE = 4096


def record(name, time_ms=0, *apps):
    return DecisionRecord(
        record_id=name,
        time_ms=time_ms,
        owner=0,
        trigger=Trigger.WINDOW,
        outcome=DecisionOutcome.ACTED,
        signals=tuple(Signal("AppLaunched", app) for app in apps),
    )


def overwrite(path, offset, size=PAGE):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xffarbage!" * (size // 8))


def root_of(path, name):
    """The offset of a table's or an index's first page."""
    with contextlib.closing(sqlite3.connect(path)) as connection:
        [(page,)] = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [name])
    return (page - 1) * PAGE


def alter_record(database, record_id, old, new):
    """Change a stored record's text, so that it still decodes."""
    [(stored,)] = database.read("SELECT reasoning FROM decisions WHERE record_id = ?", record_id)
    text = zlib.decompressobj(zdict=ZLIB_DICTIONARY).decompress(stored).decode()
    altered = zlib.compress(text.replace(old, new).encode())
    database.read("UPDATE decisions SET reasoning = ? WHERE record_id = ?", altered, record_id)
