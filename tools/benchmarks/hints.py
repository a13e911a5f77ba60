"""How well and how fast the semantic hints are found, beside the original's substring search."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from dipecs_core.hints import semantic_hints, text_hint
from dipecs_spec.vocabulary import SemanticHint

Finder = Callable[[str, str], Sequence[SemanticHint]]

ORIGINAL_KEYWORDS = {
    hint: keywords.split(",")
    for hint, keywords in zip(
        SemanticHint,
        (
            "attachment,doc,docx,file,pdf,ppt,pptx,rar,xls,xlsx,zip,文件,附件",
            "gif,image,jpeg,jpg,photo,png,screenshot,webp,图片,照片,截图,相册",
            "aac,audio,mp3,voice,wav,语音,录音,通话",
            "http,link,url,www.,链接",
            "@,mentioned you,提到了你",
            "calendar,invitation,meeting,schedule,会议,日历,日程,邀请",
            "balance,payment,transaction,支付,付款,转账,红包,余额",
            "captcha,code,otp,verification,验证",
        ),
        strict=True,
    )
}
HOSTILE_UNITS = (
    "a",
    "1",
    "1,",
    "@",
    "a@a.",
    "vs code ",
    "kod ",
    "rs a 1 ",
    "邀请玩",
    "\ufdfa",
    "\u0315\u0300",
)
IMPORT_PROBE = """
import resource, time, dipecs_spec.vocabulary
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
before, start = resident(), time.process_time()
import dipecs_core.hints
print(f"{(time.process_time() - start) * 1e3:.0f} ms, {(resident() - before) / 2**20:.1f} MiB")
"""


def substring_hints(title: str, text: str) -> list[SemanticHint]:
    lowered = f"{title} {text}".lower()
    return [hint for hint, words in ORIGINAL_KEYWORDS.items() if any(w in lowered for w in words)]


FINDERS: tuple[Finder, ...] = (semantic_hints, substring_hints)


def records(*paths: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]


def row(name: str, ours: str, peer: str = "", target: str = "", met: bool = True) -> None:
    verdict = f"{target}: {'met' if met else 'missed'}" if target else ""
    print(f"| {name} | {ours} | {peer} | {verdict} |")


def rate_row(
    name: str, texts: list[str], hint: SemanticHint, target: str, meets: Callable[[float], bool]
) -> None:
    counts = [sum(hint in find("", text) for text in texts) for find in FINDERS]
    ours, peer = (f"{count} ({count / len(texts):.1%})" for count in counts)
    row(f"{name}, of {len(texts):,}", ours, peer, target, meets(counts[0] / len(texts)))


def microseconds(call: Callable[[str, str], object], texts: list[str], title: str = "") -> float:
    """CPU time a call, in the best of seven passes."""
    passes = []
    for _ in range(7):
        start = time.process_time()
        for text in texts:
            call(title, text)
        passes.append(time.process_time() - start)
    return min(passes) / len(texts) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bank", type=Path, help='bank messages, one {"text": ...} a line')
    bank = parser.parse_args().bank
    if not os.environ.get("DIPECS_TEST_DATA"):
        parser.error("set DIPECS_TEST_DATA to the folder of test data")
    folder = Path(os.environ["DIPECS_TEST_DATA"], "text")
    messages = (folder / "sms_spam_collection.tsv").read_text(encoding="utf-8").splitlines()
    everyday = [line.removeprefix("ham\t") for line in messages if line.startswith("ham\t")]
    codes = [case["text"] for case in records(*folder.glob("otp_*.jsonl")) if case["code"]]
    templates = records(*folder.glob("notif_telegram_*.jsonl"))

    print("| Measure | DiPECS | Substring search | Target |\n|---|---|---|---|")
    rate_row("One-time codes", codes, SemanticHint.VERIFICATION_CODE, "95%", lambda r: r >= 0.95)
    if bank:
        texts = [case["text"] for case in records(bank)]
        rate_row("Bank messages", texts, SemanticHint.FINANCIAL_CONTEXT, "90%", lambda r: r >= 0.9)
    ours, peer = (
        sum(list(find("", t["text"])) == ([t["hint"]] if t["hint"] else []) for t in templates)
        for find in FINDERS
    )
    total = len(templates)
    row(f"Telegram templates right, of {total}", str(ours), str(peer), "all", ours == total)
    for hint in SemanticHint:
        rate_row(f"{hint} on everyday messages", everyday, hint, "under 1%", lambda r: r < 0.01)

    for name, title, texts in (
        ("an everyday message", "Messages", everyday),
        ("a Telegram template", "Telegram", [case["text"] for case in templates] * 20),
        ("a one-time code", "Messages", codes * 20),
        ("empty text", "", [""] * 10_000),
    ):
        cost, peer_cost = (microseconds(find, texts, title) for find in FINDERS)
        row(f"Time for {name}", f"{cost:.1f} µs", f"{peer_cost:.1f} µs", "under 15 µs", cost < 15)
    script_cost = microseconds(lambda _, text: text_hint(text), everyday)
    row("Time for `text_hint` of an everyday message", f"{script_cost:.1f} µs")
    worst = max(
        microseconds(
            lambda _, text: (semantic_hints(text, text), text_hint(text)),
            [unit * (2**20 // len(unit))],
        )
        for unit in HOSTILE_UNITS
    )
    row("Both functions, slowest hostile text of 2^20 characters", f"{worst / 1e3:.0f} ms")
    row("Import", subprocess.check_output([sys.executable, "-c", IMPORT_PROBE], text=True).strip())


if __name__ == "__main__":
    main()
