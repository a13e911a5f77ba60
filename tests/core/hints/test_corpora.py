import json
from collections import Counter

import attrs

from dipecs_core.hints import semantic_hints, text_hint
from dipecs_spec.vocabulary import SemanticHint


def records(folder, pattern):
    paths = sorted(folder.glob(pattern))
    found = [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]
    assert found
    return found


def test_95_percent_of_one_time_codes_are_found(data):
    texts = [case["text"] for case in records(data, "text/otp_*.jsonl") if case["code"]]
    found = sum(SemanticHint.VERIFICATION_CODE in semantic_hints("", text) for text in texts)
    assert found >= 0.95 * len(texts)


def test_each_hint_fires_on_under_one_percent_of_everyday_messages(data):
    rows = (data / "text/sms_spam_collection.tsv").read_text(encoding="utf-8").splitlines()
    texts = [row.removeprefix("ham\t") for row in rows if row.startswith("ham\t")]
    counts = Counter(hint for text in texts for hint in semantic_hints("", text))
    assert max(counts.values()) < len(texts) / 100, counts


def test_a_telegram_template_gives_exactly_its_hint(data):
    for case in records(data, "text/notif_telegram_*.jsonl"):
        expected = (case["hint"],) if case["hint"] else ()
        assert semantic_hints("", case["text"]) == expected, case["key"]


def test_the_original_differs_only_where_it_matches_inside_a_word(data):
    differing = set()
    for case in records(data, "original/expected/sanitizer-cases.jsonl"):
        raw = case["raw"].get("NotificationPosted")
        if not raw or "sanitized" not in case:
            continue
        expected = case["sanitized"]["event_type"]["Notification"]
        for field in ("title", "text"):
            if f"{field}_hint" not in raw:
                assert attrs.asdict(text_hint(raw[f"raw_{field}"])) == expected[f"{field}_hint"]
        hints = list(semantic_hints(raw["raw_title"], raw["raw_text"]))
        if not raw.get("semantic_hints") and hints != expected["semantic_hints"]:
            assert hints == []
            differing.add(raw["raw_text"])
    inside_words = {"doctor", "profile", "library", "gift", "hourly", "Isaac", "hotpot"}
    assert differing == inside_words | {"kim@example.org"}
