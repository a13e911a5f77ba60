import json
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dipecs_spec.codec import FormatError, from_json, structure, to_json, unstructure
from dipecs_spec.decisions.actions import ActionResult, AuthorizedAction, Outcome
from dipecs_spec.decisions.intents import ActionType, HandleFile, Idle, IntentType, OpenApp
from dipecs_spec.decisions.trace import GoldenTrace
from dipecs_spec.fields import app_id
from dipecs_spec.json_text import canonical_json, parse_json
from dipecs_spec.raw import RawEvent
from dipecs_spec.vocabulary import ExtensionCategory, ScreenMode, extension_category
from tests.support import events

EVERY_KIND = [
    events.posted(),
    events.switched(),
    events.launched(),
    events.accessed(),
    events.called(),
    events.changed(),
    events.screen(),
    events.battery(None),
]


@pytest.mark.parametrize("event", EVERY_KIND, ids=lambda event: type(event).__name__)
def test_an_event_survives_json(event):
    assert from_json(to_json(event, RawEvent), RawEvent) == event


def test_a_variant_is_an_object_with_one_key():
    text = '{"ScreenState":{"timestamp_ms":1000,"state":"Interactive"}}'
    assert to_json(events.screen(), RawEvent) == text
    assert from_json(text, RawEvent).state is ScreenMode.INTERACTIVE


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Idle(), '"Idle"'),
        (OpenApp("org.demo.chat"), '{"OpenApp":"org.demo.chat"}'),
        (HandleFile(ExtensionCategory.IMAGE), '{"HandleFile":"Image"}'),
    ],
)
def test_an_intent_type_holds_a_bare_value(value, text):
    assert to_json(value, IntentType) == text
    assert from_json(text, IntentType) == value


def test_nullable_fields_are_written_and_additions_are_left_out():
    written = unstructure(events.posted(), RawEvent)["NotificationPosted"]
    assert written["group_key"] is None
    assert not {"title_hint", "text_hint", "semantic_hints"} & written.keys()


def test_file_activity_is_a_list_of_pairs():
    summary = json.loads(to_json(events.window(events.accessed("/a.png")).summary))
    assert summary["file_activity"] == [["Image", 1]]


@pytest.mark.parametrize(
    "path", ["/报告.pdf", "/latin-1-\udce9.pdf", "/\x1b\x9b.pdf"], ids=range(3)
)
def test_any_path_survives_as_printable_ascii(path):
    text = to_json(events.accessed(path), RawEvent)
    assert (text.isascii(), text.isprintable()) == (True, True)
    assert from_json(text, RawEvent).file_path == path


def test_unknown_keys_are_ignored():
    data = {"ScreenState": {"timestamp_ms": 1000, "state": "Interactive", "later": 1}}
    assert structure(data, RawEvent) == events.screen()


@pytest.mark.parametrize(
    ("event", "key", "value"),
    [
        (events.screen(), "state", "interactive"),
        (events.screen(), "timestamp_ms", 1.0),
        (events.screen(), "timestamp_ms", True),
        (events.screen(), "timestamp_ms", 2**63),
        (events.battery(5), "battery_pct", 256),
        (events.battery(5), "is_charging", 1),
        (events.changed(), "pid", -1),
        (events.posted(), "raw_text", None),
        (events.posted(), "package_name", 7),
        (events.posted(), "semantic_hints", None),
        (events.posted(), "semantic_hints", {"FileMention": 1}),
        (events.posted(), "semantic_hints", ["Gossip"]),
    ],
)
def test_nothing_is_coerced_and_the_key_is_named(event, key, value):
    data = unstructure(event, RawEvent)
    data[type(event).__name__][key] = value
    with pytest.raises(FormatError, match=key):
        structure(data, RawEvent)


@pytest.mark.parametrize(
    "text",
    [
        '{"ScreenState": {"timestamp_ms": 1, "state": "SECRET"}}',
        '{"SECRET": {}}',
        '{"ScreenState": "SECRET"}',
        '{"ScreenState": SECRET',
        b'"SECRET\xff"',
        "[" * 100_000 + '"SECRET"',
        "1" * 5000,
    ],
    ids=range(7),
)
def test_an_error_holds_none_of_the_data(text):
    with pytest.raises(FormatError) as caught:
        from_json(text, RawEvent)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


awkward = st.lists(
    st.sampled_from(["\\", "u0000", "udce9", "\0", "\x7f", "\udce9", "\ud83dx", '"', "👍"])
    | st.text(max_size=2)
).map("".join)


@given(st.dictionaries(awkward, st.lists(awkward | st.floats(-1e300, 1e300))))
def test_text_beyond_ascii_is_written_as_pythons_json_module_writes_it(data):
    text = json.dumps(["é", data], separators=(",", ":"))
    assert to_json(["é", data]) == text
    assert parse_json(text) == ["é", data]


@given(st.dictionaries(st.text("abc_"), awkward | st.floats(-1e300, 1e300)))
def test_checksums_cover_the_same_text_as_in_stored_records(data):
    assert canonical_json(data) == json.dumps(data, sort_keys=True, separators=(",", ":"))


def test_the_originals_golden_trace_is_read_and_written_unchanged(data):
    text = (data / "original/golden_sample.json").read_text()
    assert json.loads(to_json(from_json(text, GoldenTrace))) == json.loads(text)


def test_an_authorized_action_cannot_be_constructed():
    with pytest.raises(TypeError, match="PolicyEngine"):
        AuthorizedAction()


def test_a_result_without_evidence_is_never_done():
    with pytest.raises(ValueError, match="evidence"):
        ActionResult(action_type=ActionType.KEEP_ALIVE, latency_us=1, outcome=Outcome.DONE)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("org.kde.kate", "org.kde.kate"),
        ("/home/someone/bin/tool", "tool"),
        ("a\x1b[2Jb\n\udc80", "a\ufffd[2Jb\ufffd\ufffd"),
        ("x" * 1000, "x" * 128),
    ],
    ids=range(4),
)
def test_an_app_id_is_printable_bounded_and_no_path(name, expected):
    assert app_id(name) == expected


@pytest.mark.parametrize(
    ("path", "category"),
    [
        ("/Download/report.PDF", "Document"),
        ("/a/b.tar.gz/", "Archive"),
        ("/a.py/notes", "Unknown"),
        ("/a/.bashrc", "Unknown"),
        ("/a/name.", "Unknown"),
        ("/a/b.xyz", "Other"),
    ],
)
def test_the_last_extension_gives_the_category(path, category):
    assert extension_category(path) == category
