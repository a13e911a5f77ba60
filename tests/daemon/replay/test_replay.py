import gzip
import hashlib
import json

import pytest
from click.testing import CliRunner

from dipecs_daemon.cli import main
from dipecs_daemon.replay.recordings import is_recording
from tests.support.daemon import dipecs, foreground, notification

ORIGINAL = [
    "sample_replay",
    "noop_matrix",
    "android_synthetic_large.redacted",
    "emulator-e2e-20260630-022449",
    "emulator-e2e-20260630-022555",
]
ROWS = [
    {"rawEvent": foreground("editor", 1000)},
    {"rawEvent": None},
    {"timestampMs": 3000, "rawEvent": notification("chat", "zq7 a.pdf", timestamp_ms=3000)},
    {"rawEvent": foreground("chat", 30_000)},
]
CLEAN = "".join(json.dumps(row) + "\n" for row in ROWS)


def replay(path, *flags):
    run = CliRunner().invoke(main, ["replay", str(path), "--json", *flags])
    assert run.exit_code == 0, run.stderr
    *windows, last = map(json.loads, run.stdout.splitlines())
    return windows, last["summary"], run.stderr


@pytest.fixture
def saved(tmp_path):
    def save(content, name="rows.jsonl"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def test_windows_close_early_unless_they_are_fixed(saved):
    def sizes(*flags):
        return [len(window["context"]["events"]) for window in replay(saved(CLEAN), *flags)[0]]

    assert sizes() == [1, 1, 1]
    assert sizes("--fixed-windows") == [2, 1]
    assert sizes("--fixed-windows", "--window-secs", "60") == [3]


def test_actions_are_simulated_and_no_text_comes_out(saved):
    windows, summary, _ = replay(saved(CLEAN))
    [result] = windows[1]["results"]
    assert (result["target"], result["outcome"]) == ("chat", "Simulated")
    assert (summary["events"], summary["skipped"], summary["invalid"]) == (3, 1, 0)
    assert "zq7" not in json.dumps(windows)


@pytest.mark.parametrize("backend", ["rules", "auto"])
def test_two_runs_give_the_same_bytes_and_the_digest_is_theirs(saved, backend):
    path = saved(CLEAN * 5)
    first, second = (
        dipecs("replay", path, "--json", "--backend", backend, env={"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first.stdout == second.stdout
    *lines, last = first.stdout.splitlines(keepends=True)
    assert hashlib.sha256("".join(lines).encode()).hexdigest() in last


@pytest.mark.parametrize(
    "variant",
    ["\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), CLEAN.replace("\n", "\n \n"), CLEAN.rstrip()],
    ids=["bom", "crlf", "blank lines", "no last newline"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved, variant):
    assert replay(saved(variant)) == replay(saved(CLEAN))


@pytest.mark.parametrize(
    "bad", ["zq7 not json", '{"rawEvent": {"zq7": {}}}', "[1]", "zq7" * 2**20], ids=range(4)
)
def test_a_bad_row_is_reported_with_its_line_and_the_rest_are_used(saved, bad):
    first, rest = CLEAN.split("\n", 1)
    windows, summary, errors = replay(saved(f"{first}\n{bad}\n{rest}"))
    assert (windows, summary["invalid"]) == (replay(saved(CLEAN))[0], 1)
    assert "line 2:" in errors
    assert "zq7" not in errors


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (CLEAN.encode("utf-16")[:-1], "UTF-16"),
        (gzip.compress(CLEAN.encode()), "gzipped"),
        (json.dumps(ROWS, indent=2), "one JSON list"),
        ('{\n"a": 1}', "golden trace"),
        ('{\n"a": 1,\n}', "(line "),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_read_gives_one_message_and_status_2(saved, content, message):
    path = saved(content) if content else "missing.jsonl"
    run = CliRunner().invoke(main, ["replay", str(path)])
    assert (run.exit_code, run.stdout, len(run.stderr.splitlines())) == (2, "", 1)
    assert message in run.stderr


@pytest.mark.parametrize("start", ["", "\ufeff\r\n", "  ", "Events of Monday\n\n"], ids=range(4))
def test_eval_tells_json_lines_from_a_table_however_they_begin(saved, start):
    assert is_recording(saved(start + CLEAN.replace('{"', '{ "')))
    assert not is_recording(saved(start + 'time,app,more\n1,kate,{"a": 1}\n'))


def test_window_lines_can_be_replayed(saved):
    windows, _, _ = replay(saved(CLEAN))
    again, _, _ = replay(saved("\n".join(map(json.dumps, windows))))
    assert [window["results"] for window in again] == [window["results"] for window in windows]


def test_the_originals_golden_trace_passes_until_it_is_altered(data, saved):
    text = (data / "original/golden_sample.json").read_text()
    assert replay(saved(text))[1]["events"] == 3
    run = CliRunner().invoke(main, ["replay", str(saved(text.replace("photo.jpg", "film.mkv")))])
    assert run.exit_code == 1
    assert 'extension_category: recorded "Image", now "Video"' in run.stderr


@pytest.mark.parametrize("name", ORIGINAL)
def test_replay_agrees_with_the_original(data, name):
    def expected(kind):
        lines = (data / f"original/expected/{name}.{kind}.jsonl").read_text().splitlines()
        return list(map(json.loads, lines))

    def comparable(event):
        [(kind, fields)] = event["event_type"].items()
        fields = {key: fields[key] for key in fields.keys() - {"channel_id", "handle"}}
        return event | {"event_id": None, "event_type": {kind: fields}}

    windows, summary, _ = replay(data / f"original/{name}.jsonl", "--fixed-windows")
    contexts = [window["context"] for window in windows]
    assert [comparable(event) for context in contexts for event in context["events"]] == [
        comparable(row["sanitized"]) for row in expected("sanitized")
    ]
    assert [(c["window_start_ms"], len(c["events"]), c["summary"]) for c in contexts] == [
        (row["window_start_ms"], row["event_count"], row["summary"]) for row in expected("windows")
    ]
    if "large" in name:
        assert (summary["events"], summary["skipped"], summary["invalid"]) == (1631, 570, 199)


def test_a_golden_trace_that_cannot_be_read_fails_the_check(saved):
    run = CliRunner().invoke(main, ["replay", str(saved('{"trace_id": "t", "raw_events": 1}'))])
    assert (run.exit_code, "line 1" in run.stderr) == (1, True)


@pytest.mark.parametrize(("scale", "unit"), [(1, "like seconds"), (10**6, "like microseconds")])
def test_another_unit_of_time_refuses_the_file_or_if_it_comes_later_the_row(saved, scale, unit):
    good, odd = (
        json.dumps({"rawEvent": foreground("editor", 1_700_000_000 * each)}) + "\n"
        for each in (1000, scale)
    )
    for command in ("replay", "eval"):
        run = CliRunner().invoke(main, [command, str(saved(odd + good))])
        assert (run.exit_code, run.stdout, unit in run.stderr) == (2, "", True)
    windows, summary, errors = replay(saved(good + odd + good))
    assert (windows, summary["invalid"]) == (replay(saved(good * 2))[0], 1)
    assert f"line 2: the time looks {unit}" in errors
