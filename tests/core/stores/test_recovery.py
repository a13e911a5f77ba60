import contextlib
import os
import random
import shutil

import pytest
import trio
import trio.testing

from dipecs_core.stores import Database, ResilientDatabase, StateError
from dipecs_core.stores.records import Query, RecordStore
from dipecs_core.stores.recovery import quarantine, salvage
from dipecs_core.stores.schema import FORMAT_VERSION
from tests.support.damage import PAGE, overwrite, record, root_of
from tests.support.plain_user import NOBODY, as_nobody, public_folder


class Reports(list):
    def cannot_save(self, reason):
        self.append(reason)

    def saves_again(self, reason, failed_writes):
        self.append(f"saves again after {failed_writes}")

    def damaged(self, message):
        self.append(message)


def fill(database):
    database.table("leases", 0, int)["undo"] = 7
    for number in range(100):
        RecordStore(database).add(record(str(number), number, "kate"))


@pytest.fixture
def path(tmp_path):
    with contextlib.closing(Database(tmp_path / "state.db")) as database:
        fill(database)
    return tmp_path / "state.db"


@contextlib.contextmanager
def opened(path):
    reports = Reports()
    with contextlib.closing(ResilientDatabase(path, reports)) as database:
        yield database, reports


def as_after_a_kill(folder):
    """A state file whose rows are all still in its write-ahead log."""
    with contextlib.closing(Database(folder / "live.db")) as database:
        database.read("PRAGMA wal_checkpoint(TRUNCATE)")
        for number in range(9):
            database.table("leases", 0, int)["undo"] = number
        for suffix in ("", "-wal"):
            shutil.copy(folder / f"live.db{suffix}", folder / f"state.db{suffix}")
    return folder / "state.db"


async def finish_repairs(database):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(database.run, lambda: None)
        await trio.testing.wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()


def test_a_newer_format_is_refused_and_left_alone(path):
    with contextlib.closing(Database(path)) as database:
        database.read(f"PRAGMA user_version={FORMAT_VERSION + 1}")
    before = path.read_bytes()
    with pytest.raises(StateError, match="upgrade DiPECS"):
        ResilientDatabase(path, Reports())
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def test_a_file_that_is_no_database_is_quarantined_and_only_a_few_are_kept(path):
    for _ in range(quarantine.MAX_FILES + 1):
        overwrite(path, 0)
        damaged = path.read_bytes()
        with opened(path) as (database, reports):
            database.table("models", 0, int)["a"] = 1
    kept = sorted(path.parent.glob("*corrupt*[0-9]"))
    assert (len(kept), kept[-1].read_bytes()) == (quarantine.MAX_FILES, damaged)
    assert kept[-1].name in reports[0]


@pytest.mark.parametrize("checked_bytes", [0, 2**30], ids=["while running", "at the start"])
async def test_a_repair_keeps_the_undo_journal_and_the_records(path, monkeypatch, checked_bytes):
    monkeypatch.setattr(salvage, "FULL_CHECK_BYTES", checked_bytes)
    overwrite(path, root_of(path, "decisions_by_time"))
    with opened(path) as (database, reports):
        assert bool(reports) == bool(checked_bytes)
        RecordStore(database).add(record("new", 1000, "kate"))
        assert database.table("leases", 0, int).get("undo") == 7
        await finish_repairs(database)
        assert len(RecordStore(database).find(Query(app="kate", limit=1000))) == 101
        assert "corrupt" in reports[0]


async def test_what_is_forgotten_does_not_come_back_from_quarantine(path):
    overwrite(path, root_of(path, "decisions_by_time"))
    with opened(path) as (database, _):
        async with database.erasing():
            list(RecordStore(database).forget(0, "kate"))
        await finish_repairs(database)
        assert len(RecordStore(database)) == 0
        assert database.damaged_copies() == 1
        database.delete_damaged_copies()
    assert list(path.parent.glob("*corrupt*")) == []


async def test_a_repair_that_was_cut_short_goes_on_at_the_next_start(path):
    overwrite(path, root_of(path, "decisions_by_time"))
    with opened(path) as (database, _):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(database.run, lambda: None)
            while len(RecordStore(database)) < 10:
                await trio.lowlevel.checkpoint()
            nursery.cancel_scope.cancel()
        assert len(RecordStore(database)) < 100
    with contextlib.closing(Database(path)) as database, pytest.raises(StateError, match="start"):
        async with database.erasing():
            pass
    with opened(path) as (database, _):
        await finish_repairs(database)
        assert len(RecordStore(database)) == 100
    assert quarantine.unread(path) == []


async def test_erasing_through_a_link_rewrites_its_target(path):
    link = path.with_name("link.db")
    link.symlink_to(path)
    with opened(link) as (database, _):
        async with database.erasing():
            list(RecordStore(database).forget(0, None))
    assert link.is_symlink()
    assert b"kate" not in path.read_bytes()


def test_a_file_restored_from_an_sql_dump_opens_whole(path):
    with contextlib.closing(Database(path)) as database:
        database.read("PRAGMA user_version=0")
    with opened(path) as (database, reports):
        RecordStore(database).add(record("new"))
        assert (len(RecordStore(database)), reports) == (101, [])


def test_another_programs_lock_is_waited_for_only_once(path):
    with opened(path) as (database, reports), contextlib.closing(Database(path)) as other:
        table = database.table("models", 0, int)
        with other.transaction():
            with pytest.raises(StateError, match="locked"):
                table["a"] = 1
            assert database.read("PRAGMA busy_timeout") == [(0,)]
        table["a"] = 1
        assert database.read("PRAGMA busy_timeout") == [(2000,)]
    assert reports[1:] == ["saves again after 1"]


@pytest.mark.parametrize("seed", range(12))
async def test_garbage_anywhere_leaves_a_database_that_works(path, seed):
    chance, size = random.Random(seed), path.stat().st_size
    overwrite(path, chance.randrange(100, size), chance.choice([8, 200, PAGE]))
    if seed % 4 == 0:
        os.truncate(path, chance.randrange(size))
    with opened(path) as (database, _):
        await finish_repairs(database)
        RecordStore(database).add(record("new", 1000))
        assert RecordStore(database).find(Query(limit=1000))[0].record_id == "new"
        assert database.read("PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("offset", [None, 0, 3 * PAGE])
def test_damage_to_the_write_ahead_log_is_reported(tmp_path, offset):
    path = as_after_a_kill(tmp_path)
    if offset is not None:
        overwrite(tmp_path / "state.db-wal", offset, 64)
    with opened(path) as (database, reports):
        is_whole = database.table("leases", 0, int).get("undo") == 8
    assert is_whole == (not reports) == (offset is None)


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
def test_a_folder_in_a_files_place_is_quarantined(path, suffix):
    folder = path.with_name(path.name + suffix)
    folder.unlink(missing_ok=True)
    folder.mkdir()
    with opened(path) as (database, reports):
        RecordStore(database).add(record("new"))
        assert len(RecordStore(database)) == (101 if suffix else 1)
    assert "no file" in reports[0]


def test_an_outage_is_reported_once_and_ends_when_there_is_room(path):
    with opened(path) as (database, reports):
        table = database.table("models", 0, str)
        database.read("VACUUM")
        database.read("PRAGMA max_page_count=1")
        for _ in range(3):
            with pytest.raises(StateError, match="full"):
                table["large"] = "x" * 100_000
        database.read("PRAGMA max_page_count=100000")
        table["large"] = "x" * 100_000
    assert reports[1:] == ["saves again after 3"]


def test_a_read_only_folder_is_read_with_its_log_and_written_once_it_can_be():
    def work():
        path = as_after_a_kill(folder)
        for file in folder.iterdir():
            file.chmod(0o400)
        folder.chmod(0o500)
        with opened(path) as (database, reports):
            leases = database.table("leases", 0, int)
            assert leases.get("undo") == 8
            with pytest.raises(StateError, match="read-only"):
                leases["new"] = 1
            for file in (folder, *folder.iterdir()):
                file.chmod(0o700)
            leases["new"] = 1
            return list(leases), list(reports)

    with public_folder() as folder:
        os.chown(folder, NOBODY, NOBODY)
        keys, reports = as_nobody(work)
    assert keys == ["undo", "new"]
    assert reports == ["the state folder is read-only", "saves again after 1"]
