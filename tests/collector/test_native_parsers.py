"""The C parsers, under AddressSanitizer, against plain Python readings of the same bytes."""

import json
import struct
import subprocess
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.needs import need, need_programs
from tests.support.procfs import PAGE_KB, TICKS, parse_stat, parse_uid, stat_text
from tools.fuzz import RING, STAT, STATUS, TASKS, compile_harness

FIELDS = ("pid", "ppid", "uid", "threads", "state", "is_kernel_thread", "start_ticks", "rss_kb")
APPEARED, CHANGED, EXITED = range(3)


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    need_programs("cc")
    folder = tmp_path_factory.mktemp("asan")
    trial = ["cc", "-fsanitize=address,undefined", "-xc", "-", "-o", folder / "trial"]
    need(not subprocess.run(trial, input=b"int main(void){}").returncode, "AddressSanitizer")
    compile_harness(folder / "harness", "cc", "-Wall", "-Wextra", "-Werror")

    def ask(message):
        harness.stdin.write(struct.pack("=I", len(message)) + message)
        harness.stdin.flush()
        line = harness.stdout.readline()
        assert line.endswith(b"\n"), "a sanitizer stopped the harness: see its standard error"
        return json.loads(line)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([folder / "harness"], **pipes) as harness:
        yield ask
    assert harness.returncode == 0, "memory leaked"


def named(row):
    *numbers, cpu_ms, name = row
    fields = dict(zip(FIELDS, numbers, strict=True))
    return fields | {"state": bytes([row[4]]), "cpu_ms": cpu_ms, "name": bytes.fromhex(name)}


def assert_stat_agrees(ask, text):
    row, expected = ask(STAT + text), parse_stat(text)
    assert (row and named(row)) == (expected and expected | {"uid": 0})
    return expected


pieces = st.sampled_from(
    [b")", b"(", b" ", b"\n", b"\t", b"-", b"\0", b"9" * 20, b") S 1", b"\xe4"]
)
names = st.lists(pieces | st.binary(max_size=30), max_size=5).map(b"".join)
stats = st.builds(
    stat_text,
    st.integers(0, 2**31 - 1),
    names,
    ppid=st.integers(0, 2**31 - 1),
    flags=st.integers(0, 2**32 - 1),
    ticks=st.integers(0, 2**52),
    threads=st.integers(0, 2**32 - 1),
    start=st.integers(0, 2**64 - 1),
    rss=st.integers(0, 2**52),
)


@given(stats)
def test_any_name_leaves_the_other_fields_right(ask, text):
    assert assert_stat_agrees(ask, text)


@settings(max_examples=300)
@given(stats, st.integers(0, 200), st.integers(0, 5), pieces)
@example(stat_text(1, start=2**64), 0, 0, b"")
@example(stat_text(2**31), 0, 0, b"")
def test_damaged_stat_is_read_or_refused_as_python_does(ask, text, at, cut, piece):
    assert_stat_agrees(ask, text[:at] + piece + text[at + cut :])


def test_text_cut_short_anywhere_is_not_read_past_its_end(ask):
    stat, status = Path("/proc/self/stat").read_bytes(), b"Name:\tUid:\t5\nUid:\t1000\t0\t0\t0\n"
    for end in range(len(stat) + 1):
        assert_stat_agrees(ask, stat[:end])
    for end in range(len(status) + 1):
        assert ask(STATUS + status[:end]) == parse_uid(status[:end])
    assert ask(STATUS + status) == 1000


@settings(max_examples=200)
@given(st.lists(pieces | st.sampled_from([b"\nUid:", b"Uid:\t", b"42", b"4294967295"])))
def test_the_uid_is_read_as_python_does(ask, parts):
    assert ask(STATUS + b"".join(parts)) == parse_uid(b"".join(parts))


def test_the_public_samples_are_read_as_python_does(ask, data):
    for name in ("pid_stat", "pid_stat_hack", "pid_stat_w_space_and_nl_in_comm"):
        assert assert_stat_agrees(ask, (data / "linux/proc" / name).read_bytes())
    status = (data / "linux/proc/pid_status").read_bytes()
    assert ask(STATUS + status) == parse_uid(status) is not None


def record(body, flags=0):
    return struct.pack("=I4x", len(body) | flags) + body + bytes(-len(body) % 8)


def process_record(pid, flags=0):
    return record(struct.pack("=i", pid), flags)


def drained(ask, offset, content):
    answer = ask(RING + bytes([offset]) + content)
    records = answer.pop("records")[:-1]
    pids = [item for item in records if isinstance(item, int)]
    return pids, [item[0] for item in records if isinstance(item, list)], answer


@given(st.integers(0, 12), st.lists(st.tuples(st.sampled_from("pcdx"), st.integers(0, 2**31 - 1))))
@example(3, [("p", n) for n in range(9000)] + [("c", n) for n in range(600)])
def test_records_come_out_in_order_across_the_end_of_the_ring(ask, offset, items):
    make = {
        "p": lambda n: process_record(-n),
        "c": lambda n: record(struct.pack("=20xI8x", n)),
        "d": lambda n: process_record(n, flags=1 << 30),
        "x": lambda n: record(bytes(5 + n % 20)),
    }
    pids, codes, rest = drained(ask, offset, b"".join(make[kind](n) for kind, n in items))
    assert pids == [-n for kind, n in items if kind == "p"]
    assert codes == [n for kind, n in items if kind == "c"]
    assert rest == {"malformed": sum(kind == "x" for kind, _ in items), "unread": 0}


def test_a_record_still_being_written_is_left_for_later(ask):
    content = process_record(1) + process_record(2, flags=1 << 31) + process_record(3)
    assert drained(ask, 0, content) == ([1], [], {"malformed": 0, "unread": 32})


@given(st.integers(0, 255), st.integers(64, 2**30 - 1), st.binary(max_size=48))
def test_a_record_longer_than_the_ring_holds_is_counted_and_dropped(ask, offset, length, tail):
    content = process_record(1) + struct.pack("=I4x", length) + tail
    assert drained(ask, offset, content) == ([1], [], {"malformed": 1, "unread": 0})


small = st.integers(1, 2)
tables = st.dictionaries(st.integers(1, 6), st.tuples(small, small, st.lists(small, min_size=1)))


def task_records(table, random):
    tick = 10**9 // TICKS
    records = [
        struct.pack(
            "=QiIQQiII12x16s", cpu * tick, pid, not thread, start * tick, rss, 0, 5, 1, b"x" * 16
        )
        for pid, (start, rss, threads) in table.items()
        for thread, cpu in enumerate(threads[:4])
    ]
    random.shuffle(records)
    return records


@given(tables, tables, st.randoms())
def test_threads_in_any_order_are_summed_and_diffed(ask, before, after, random):
    first, second = task_records(before, random), task_records(after, random)
    _, changes = ask(TASKS + bytes([len(first)]) + b"".join(first + second) + b"torn")

    def view(table, pid):
        if pid in table:
            start, rss, threads = table[pid]
            return pid, start, rss * PAGE_KB, sum(threads[:4]) * 1000 // TICKS
        return None

    expected = []
    for pid in sorted({*before, *after}):
        old, new = view(before, pid), view(after, pid)
        if old and new and old[1] == new[1]:
            expected += [(CHANGED, *new)] if old != new else []
        else:
            expected += [(kind, *row) for kind, row in ((EXITED, old), (APPEARED, new)) if row]
    assert [(kind, row[0], *row[6:9]) for kind, row in changes] == expected


@given(st.binary(min_size=72, max_size=600), st.integers(0, 4))
def test_garbage_from_the_iterator_yields_only_positive_pids_in_order(ask, garbage, first):
    for changes in ask(TASKS + bytes([first]) + garbage):
        pids = [row[0] for _, row in changes]
        assert pids == sorted(pids)
        assert all(pid > 0 for pid in pids)
