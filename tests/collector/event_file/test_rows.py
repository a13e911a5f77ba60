import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dipecs_collector.event_file.rows import MAX_ROW_BYTES, EventRow, LineSplitter, parse_event_row
from dipecs_spec.codec import FormatError
from dipecs_spec.raw import ScreenState
from dipecs_spec.vocabulary import ScreenMode

TAGGED = {"ScreenState": {"timestamp_ms": 5, "state": "Interactive"}}
EVENT = ScreenState(timestamp_ms=5, state=ScreenMode.INTERACTIVE)


def parse(row):
    return parse_event_row(json.dumps(row).encode())


def split(*chunks):
    splitter = LineSplitter()
    return [line for chunk in chunks for line in splitter.feed(chunk)] + splitter.finish()


def test_the_clock_is_the_outer_time_or_else_the_events_own():
    assert parse({"timestampMs": 9, "rawEvent": TAGGED, "text": "x"}) == EventRow(9, EVENT)
    assert parse({"timestampMs": 0, "rawEvent": TAGGED}) == EventRow(0, EVENT)
    assert parse({"rawEvent": TAGGED}) == parse(TAGGED) == EventRow(5, EVENT)


@pytest.mark.parametrize("row", [{}, {"rawEvent": None}, {"timestampMs": 1}, {"a": 1, "b": 2}])
def test_a_row_without_an_event_is_skipped(row):
    assert parse(row) is None


@pytest.mark.parametrize(
    "line",
    [
        b"secret",
        b'"secret"',
        b'["secret"]',
        b'{"a": "secret\xff"}',
        b'{"rawEvent": "secret"}',
        b'{"rawEvent": {"secret": {}}}',
        b'{"Secret": {}}',
        b'{"ScreenState": "secret"}',
        b'{"ScreenState": {"timestamp_ms": 1, "state": "secret"}}',
        json.dumps({**TAGGED, "secret": 1}).encode(),
        json.dumps({"rawEvent": TAGGED, "timestampMs": "secret"}).encode(),
        json.dumps({"rawEvent": TAGGED, "timestampMs": 2**63}).encode(),
        pytest.param(b'{"a":' + b"[" * 100_000, id="deep"),
    ],
)
def test_a_bad_row_is_refused_without_being_quoted(line):
    with pytest.raises(FormatError) as caught:
        parse_event_row(line)
    assert "secret" not in str(caught.value).lower()
    assert caught.value.__context__ is None


SWITCH = {"timestamp_ms": 5, "package_name": "a", "transition": "Foreground"}


@pytest.mark.parametrize(
    ("row", "fix"),
    [
        ({"screenstate": TAGGED["ScreenState"]}, "write it as ScreenState"),
        ({"ScreenStat": {}}, "the nearest is ScreenState"),
        ({"timestampMs": 9, "raw_event": TAGGED}, "write it as rawEvent"),
        ({"TimestampMS": 9, "rawEvent": TAGGED}, "write it as timestampMs"),
        ({"AppTransition": SWITCH | {"activityClass": "A"}}, "write it as activity_class"),
        ({"AppTransition": SWITCH | {"transition": "FOREGROUND"}}, "the nearest is Foreground"),
        ([TAGGED], "not a list"),
    ],
    ids=range(7),
)
def test_another_spelling_is_refused_with_the_right_one(row, fix):
    with pytest.raises(FormatError, match=fix):
        parse(row)


def test_keys_that_only_resemble_known_ones_are_still_ignored():
    assert parse({"AppTransition": SWITCH | {"packageName": "b"}}).event.package_name == "a"
    assert parse({"timestampMs": 1, "screenState": "on"}) is None


@pytest.mark.parametrize(
    ("encoding", "newline", "fix"),
    [("utf-16", "\r\n", "save it as UTF-8"), ("utf-8", "\r", "not CR")],
)
def test_another_encoding_or_line_end_is_named(encoding, newline, fix):
    [*_, (_, last)] = split(((json.dumps(TAGGED) + newline) * 2).encode(encoding))
    with pytest.raises(FormatError, match=fix):
        parse_event_row(last)


def test_marks_line_ends_and_blank_lines_keep_the_numbering():
    assert split(b"\xef\xbb", b"\xbfa\r\n\r\n \nb") == [(1, b"a"), (4, b"b")]


@given(st.lists(st.lists(st.sampled_from([b"a", b"\n", b"\r\n", b" "])).map(b"".join)))
def test_lines_do_not_depend_on_where_chunks_end(chunks):
    lines = enumerate(b"".join(chunks).split(b"\n"), 1)
    assert split(*chunks) == [(number, line.strip()) for number, line in lines if line.strip()]


def test_an_endless_line_is_refused_once_and_not_held():
    splitter, chunk = LineSplitter(), b"x" * 65536
    tracemalloc.start()
    found = [line for _ in range(500) for line in splitter.feed(chunk)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * MAX_ROW_BYTES
    [(number, marker)] = found
    assert number == 1
    with pytest.raises(FormatError, match="1 MiB"):
        parse_event_row(marker)
    assert splitter.feed(b"x\nnext\n") == [(2, b"next")]


def test_the_limit_is_exactly_one_mebibyte():
    line = json.dumps(TAGGED).encode().rjust(MAX_ROW_BYTES)
    [(_, fits), (_, too_long)] = split(line + b"\n " + line + b"\n")
    assert parse_event_row(fits) == EventRow(5, EVENT)
    with pytest.raises(FormatError, match="1 MiB"):
        parse_event_row(too_long)


def test_the_originals_large_trace_gives_the_originals_counts(data):
    outcomes = []
    for _, line in split((data / "original/android_synthetic_large.redacted.jsonl").read_bytes()):
        try:
            outcomes.append("event" if parse_event_row(line) else "none")
        except FormatError:
            outcomes.append("bad")
    assert [outcomes.count(kind) for kind in ("event", "none", "bad")] == [1631, 570, 199]
