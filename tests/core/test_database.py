import contextlib
import logging
import sqlite3

import pytest

from dipecs_core.stores.database import FORMAT_VERSION, CorruptState, Database, StateError
from dipecs_core.stores.records import Query
from dipecs_core.stores.sqlite_records import SqliteRecords
from dipecs_spec.records import DecisionOutcome, DecisionRecord, Trigger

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


def test_a_damaged_row_is_passed_over(database):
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
    records = SqliteRecords(database, keep=1)
    first, second = (
        DecisionRecord(
            record_id=name,
            time_ms=0,
            owner=0,
            trigger=Trigger.WINDOW,
            outcome=DecisionOutcome.ACTED,
        )
        for name in "ab"
    )
    records.add(first)
    database.read("CREATE TRIGGER t BEFORE DELETE ON decisions BEGIN SELECT raise(FAIL, 'no'); END")
    with pytest.raises(sqlite3.IntegrityError):
        records.add(second)
    assert records.find(Query()) == [first]


def test_a_newer_format_is_refused_and_left_alone(database, path):
    database.read(f"PRAGMA user_version={FORMAT_VERSION + 1}")
    with pytest.raises(StateError, match="upgrade DiPECS"):
        Database.recovering(path)
    assert not list(path.parent.glob("*corrupt*"))


@pytest.mark.parametrize("offset", [0, 4096])
def test_a_corrupt_file_is_set_aside(path, caplog, offset):
    Database(path).close()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"garbage!" * 1024)
    damaged = path.read_bytes()
    with caplog.at_level(logging.WARNING), contextlib.closing(Database.recovering(path)) as fresh:
        fresh.table("models", 0, int)["a"] = 1
    [aside] = path.parent.glob("*corrupt*")
    assert aside.read_bytes() == damaged
    assert aside.name in caplog.text


def test_corruption_in_a_long_history_is_set_aside_at_the_start_after_it_is_met(path, monkeypatch):
    monkeypatch.setattr("dipecs_core.stores.database._CHECKED_WHOLE_BYTES", 0)
    with contextlib.closing(Database(path)) as database:
        [(page,)] = database.read("SELECT rootpage FROM sqlite_master WHERE name = 'decisions'")
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"garbage!" * 512)
    with contextlib.closing(Database.recovering(path)) as database, pytest.raises(CorruptState):
        database.read("SELECT * FROM decisions")
    with contextlib.closing(Database.recovering(path)) as database:
        assert database.read("SELECT * FROM decisions") == []


def test_a_scrub_leaves_no_copy_of_what_was_deleted(database, path):
    table = database.table("models", 0, str)
    table["key"] = "zq7secret" * 1000
    del table["key"]
    assert b"zq7secret" in b"".join(file.read_bytes() for file in path.parent.iterdir())
    database.scrub()
    assert b"zq7secret" not in b"".join(file.read_bytes() for file in path.parent.iterdir())
