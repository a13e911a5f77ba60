import contextlib
import itertools
import sqlite3

import pytest
import trio

from dipecs_core.stores.database import Database
from dipecs_core.stores.records import Query, RecordStore
from dipecs_core.stores.recovery import scrubbing
from dipecs_spec.codec import to_json
from tests.support.damage import record
from tools.benchmarks.made_up_decisions import decisions

TABLES = {
    *("profiles", "leases", "models", "payoffs", "switches", "costs"),
    *("decisions", "decision_subjects", "decision_count"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.db"


@pytest.fixture
def database(path):
    with contextlib.closing(Database(path)) as database:
        yield database


def test_the_schema_creates_every_table(database):
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    assert {name for (name,) in database.read(query)} == TABLES


def test_the_files_are_private(database, path):
    database.table("switches", 0, bool)["paused"] = True
    assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}


def test_a_table_keeps_each_owners_values_in_order_of_writing(database, path):
    table = database.table("models", 1000, int)
    table["a"], table["b"], table["a"], table["c"] = 1, 2, 3, 4
    del table["c"]
    database.table("models", "1000", int)["d"] = 5
    with contextlib.closing(Database(path)) as again:
        reopened = again.table("models", 1000, int)
        assert [(key, reopened.get(key)) for key in reopened] == [("b", 2), ("a", 3)]


def test_a_damaged_row_is_skipped(database):
    database.table("models", 0, str)["a"] = "text"
    assert database.table("models", 0, int).get("a") is None


def test_a_full_disk_is_an_os_error_and_the_file_stays_usable(database):
    table = database.table("models", 0, str)
    database.read("PRAGMA max_page_count=1")
    with pytest.raises(OSError, match="full"):
        table["large"] = "x" * 1_000_000
    table["small"] = "x"
    assert list(table) == ["small"]


def test_the_insert_and_the_trim_are_one_transaction(database):
    records = RecordStore(database, keep=1)
    first, second = record("a"), record("b")
    records.add(first)
    database.read("CREATE TRIGGER t BEFORE DELETE ON decisions BEGIN SELECT raise(FAIL, 'no'); END")
    with pytest.raises(sqlite3.IntegrityError):
        records.add(second)
    assert records.find(Query()) == [first]


def test_a_file_that_was_open_to_all_is_made_private(database, path):
    for file in path.parent.iterdir():
        file.chmod(0o666)
    Database(path).close()
    assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}


def test_records_made_after_the_clock_was_set_back_are_kept(database):
    records = RecordStore(database, keep=3)
    for name, day in zip("abcde", (300, 301, 302, 1, 2), strict=True):
        records.add(record(name, day * 86_400_000))
    assert [each.record_id for each in records.find(Query())] == list("ced")


def test_a_real_record_takes_under_a_fifth_of_its_json(database):
    made = list(itertools.islice(decisions(1000, 0), 20))
    for each in made:
        RecordStore(database).add(each)
    [(stored,)] = database.read("SELECT sum(length(body) + length(reasoning)) FROM decisions")
    assert stored < len(to_json(made)) / 5


async def test_erasing_leaves_no_copy_of_what_was_deleted(database, path):
    table = database.table("models", 0, str)
    database.read("PRAGMA secure_delete=OFF")  # stands for the copies that it misses
    table["key"] = "zq7secret" * 1000
    async with database.erasing():
        del table["key"]
        assert b"zq7secret" in b"".join(file.read_bytes() for file in path.parent.iterdir())
    assert b"zq7secret" not in b"".join(file.read_bytes() for file in path.parent.iterdir())


async def test_erasing_holds_up_no_write_and_loses_none(database, path, monkeypatch):
    table, records = database.table("leases", 0, int), RecordStore(database, keep=2)
    table["changed"], table["deleted"], table["left"] = 1, 2, 3
    records.add(record("a", 1, "kate"))
    records.add(record("b", 2, "kate"))
    vacuum_into = scrubbing._vacuum_into

    def write():
        table["changed"], table["new"] = 4, 5
        del table["deleted"]
        records.add(record("c", 3, "kate"))

    def copy_and_be_overtaken(*paths):
        vacuum_into(*paths)
        trio.from_thread.run_sync(write)

    monkeypatch.setattr(scrubbing, "_vacuum_into", copy_and_be_overtaken)
    inode = path.stat().st_ino
    async with database.erasing():
        pass
    assert path.stat().st_ino != inode
    assert [(key, table.get(key)) for key in table] == [("left", 3), ("changed", 4), ("new", 5)]
    assert [each.record_id for each in records.find(Query(app="kate"))] == ["c", "b"]
    assert (len(records), database.read("PRAGMA integrity_check")) == (2, [("ok",)])


async def test_a_file_that_another_program_has_open_is_scrubbed_in_place(database, path):
    table = database.table("models", 0, str)
    table["key"] = "zq7secret"
    with contextlib.closing(Database(path)) as other:
        other.table("models", 0, str)["other"] = "x"
        async with database.erasing():
            del table["key"]
        assert b"zq7secret" not in b"".join(file.read_bytes() for file in path.parent.iterdir())
        table["later"] = "y"
        assert list(other.table("models", 0, str)) == ["other", "later"]


async def test_a_failed_scrub_leaves_no_copy_and_can_be_run_again(database, path, monkeypatch):
    table = database.table("models", 0, int)
    table["kept"] = 1

    def fill_the_disk(_, copy):
        copy.touch()
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(scrubbing, "_vacuum_into", fill_the_disk)
        with pytest.raises(OSError, match="No space"):
            async with database.erasing():
                pass
    assert not scrubbing.copy_path(path).exists()
    async with database.erasing():
        table["new"] = 2
    assert list(table) == ["kept", "new"]
