"""ProcReader on copies of /proc."""

import json
import os
import shutil

import attrs
import pytest

from dipecs_collector.proc_reader import Change, ProcReader, ScanMethod
from dipecs_spec.vocabulary import ProcState
from tests.support.procfs import PAGE_KB, parse_stat, parse_uid, stat_text


def put(root, pid, name=b"app", uid=1000, **fields):
    (root / str(pid)).mkdir(exist_ok=True)
    (root / f"{pid}/stat").write_bytes(stat_text(pid, name, **fields))
    (root / f"{pid}/status").write_text(f"Name:\tapp\nUid:\t{uid}\t0\t0\t0\n")


def kinds(reader):
    return [(change.kind, change.pid) for change in reader.scan()]


@pytest.fixture
def reader(tmp_path):
    put(tmp_path, 10)
    with ProcReader(proc_root=tmp_path) as reader:
        assert kinds(reader) == [(Change.APPEARED, 10)]
        yield reader


def test_an_unchanged_tree_gives_no_changes(reader):
    assert reader.scan() == []
    assert reader.method is ScanMethod.PROC


@pytest.mark.parametrize(
    ("change", "field", "value"),
    [
        ({"name": b"other"}, "name", "other"),
        ({"uid": 4294967294}, "uid", 4294967294),
        ({"ppid": 3}, "ppid", 3),
        ({"rss": 100}, "rss_kb", 100 * PAGE_KB),
        ({"ticks": 98}, "cpu_ms", 1000),
        ({"threads": 4}, "threads", 4),
        ({"state": b"R"}, "state", ProcState.RUNNING),
        ({"state": b"Z"}, "state", ProcState.ZOMBIE),
        ({"state": b"T"}, "state", ProcState.UNKNOWN),
        ({"flags": 0x200000}, "is_kernel_thread", True),
    ],
)
def test_a_change_to_any_field_is_reported_once(tmp_path, reader, change, field, value):
    put(tmp_path, 10, **change)
    [found] = reader.scan()
    assert (found.kind, getattr(found, field)) == (Change.CHANGED, value)
    assert reader.scan() == []


def test_another_kind_of_sleep_is_no_change(tmp_path, reader):
    put(tmp_path, 10, state=b"D")
    assert reader.scan() == []


def test_a_reused_pid_is_an_exit_and_an_appearance(tmp_path, reader):
    shutil.rmtree(tmp_path / "10")
    put(tmp_path, 10, b"heir", start=8)
    assert [(c.kind, c.name, c.start_ticks) for c in reader.scan()] == [
        (Change.EXITED, "app", 7),
        (Change.APPEARED, "heir", 8),
    ]


@pytest.mark.parametrize("stat", [None, b"", b"10 (app", stat_text(10, state=b"X")])
def test_a_process_that_vanishes_midway_is_an_ordinary_exit(tmp_path, reader, stat):
    (tmp_path / "10/stat").unlink()
    if stat is not None:
        (tmp_path / "10/stat").write_bytes(stat)
    assert kinds(reader) == [(Change.EXITED, 10)]
    assert reader.read(10) is None


def test_a_name_cut_within_a_character_is_still_text(tmp_path, reader):
    put(tmp_path, 10, "a微信".encode()[:-1])
    assert reader.scan()[0].name == "a微\ufffd"


def test_entries_that_are_no_process_are_passed_over(tmp_path, reader):
    for name in ("sys", "010", "0", "12x", "9" * 30):
        shutil.copytree(tmp_path / "10", tmp_path / name)
    (tmp_path / "11").touch()
    (tmp_path / "12").mkdir()
    os.mkfifo(tmp_path / "12/stat")
    assert reader.scan() == []


def test_changes_come_by_pid_whatever_the_order_of_the_folder(tmp_path, reader):
    pids = [n * 7919 % 1000 + 11 for n in range(200)]
    for pid in pids:
        put(tmp_path, pid)
    assert [change.pid for change in reader.scan()] == sorted(pids)


def test_reading_one_process_leaves_the_diff_alone(tmp_path, reader):
    put(tmp_path, 10, b"new")
    assert reader.read(10).name == "new"
    assert kinds(reader) == [(Change.CHANGED, 10)]
    assert [reader.read(pid) for pid in (11, 0, -1, 2**40)] == [None] * 4


def test_a_closed_reader_refuses_to_work(reader):
    reader.close()
    for call in (reader.scan, lambda: reader.read(10)):
        with pytest.raises(ValueError, match="closed"):
            call()


def test_a_missing_root_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        ProcReader(tmp_path / "nowhere")


def test_a_public_tree_is_read_as_python_reads_it(tmp_path, data):
    files = json.loads((data / "linux/prometheus_procfs.json").read_text())["files"]
    expected = {}
    for path, text in files.items():
        match path.split("/"):
            case ["proc", pid, "stat" | "status" as name] if pid.isdigit():
                (tmp_path / pid).mkdir(exist_ok=True)
                (tmp_path / pid / name).write_text(text)
                if name == "stat":
                    uid = parse_uid(files.get(f"proc/{pid}/status", "").encode())
                    row = parse_stat(text.encode())
                    del row["state"]
                    expected[int(pid)] = row | {
                        "pid": int(pid),
                        "name": row["name"].decode(),
                        "uid": os.geteuid() if uid is None else uid,
                    }
    with ProcReader(tmp_path) as reader:
        wanted = attrs.filters.exclude("kind", "state")
        assert {c.pid: attrs.asdict(c, filter=wanted) for c in reader.scan()} == expected
    assert expected[584]["name"] == "(a b ) ( c d) "
