"""Copies the records that a wreck still holds into the new state file."""

import contextlib
import logging
from pathlib import Path

import trio

from dipecs_core.stores import quarantine, salvage
from dipecs_core.stores.connections import as_state_error
from dipecs_core.stores.database import Database
from dipecs_core.stores.records import RecordStore, decode

log = logging.getLogger(__name__)


async def take_over(wreck: Path, database: Database) -> None:
    """It can be cancelled, or fail with ``StateError``, and be run again."""
    records, taken = RecordStore(database, keep=2**31), 0
    with contextlib.closing(salvage.record_rows(wreck)) as found:
        for rows in found:
            for record_id, *stored in rows:
                if database.read("SELECT 1 FROM decisions WHERE record_id = ?", record_id):
                    taken += 1
                elif record := decode(*stored):
                    records.add(record)
                    taken += 1
            await trio.lowlevel.checkpoint()
    with as_state_error(wreck):
        quarantine.mark_as_read(wreck)
    log.info("took over %d records from %s", taken, wreck.name)
