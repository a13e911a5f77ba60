"""Takes paths and secrets out of text that is bound for a model, and knows them again after."""

import os
import re
from collections.abc import Iterable
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["path", "secret", "app"]

PLACEHOLDER = re.compile(r"<(?:path|secret|app)\d+>")

_OPENING, _CLOSING = "([{\"'`“‘«", ".,;:!?)]}\"'`”’»"
_QUOTED = r"""(?<!\w)(?:"[^"]+"|'[^']+'|`[^`]+`|“[^”]+”|‘[^’]+’)(?!\w)"""
_WORD = re.compile(rf"{_QUOTED}|(?:\\ |\S)+")
_LABELLED = re.compile(
    r"((?:password|passphrase|passwd|secret|token|key|\bpin)(?:\s*[:=]\s*|\s+is\s+)"
    rf"|\b(?:bearer|password|passphrase)\s+(?!manager))({_QUOTED}|\S+)",
    re.IGNORECASE,
)
#: A URL, an address, or a long run of letters and digits.
_SECRET = re.compile(
    r"://|\w@\w|(?=[\w+=-]*\d)(?=[\w+=-]*[A-Za-z])[\w+=-]{16}|[\w+=]{32}", re.ASCII
)
_PATH = re.compile(r"/|\\|^~\D|^~$")
_NO_PATH = re.compile(r"and/or|on/off|i/o|24/7|\d*[mg]i?b/(h|hr|hour)", re.IGNORECASE)
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)
_MAX_PATH_WORDS = 8


def secrets_in_environment() -> list[str]:
    named = (value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    return [value.strip() for value in named if len(value.strip()) >= 8]


class Placeholders:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self._originals: dict[str, str] = {}

    def hide(self, kind: Kind, original: str) -> str:
        own = {text: name for name, text in self._originals.items() if name.startswith(f"<{kind}")}
        name = own.get(original, f"<{kind}{len(own) + 1}>")
        self._originals[name] = original
        return name

    def original(self, kind: Kind, name: str) -> str | None:
        name = f"<{name.strip('<>')}>"
        return self._originals.get(name) if name.startswith(f"<{kind}") else None

    def restored(self, text: str) -> str:
        """For the user's eyes. Secrets stay hidden."""
        return PLACEHOLDER.sub(
            lambda found: (
                self.original("path", found[0]) or self.original("app", found[0]) or found[0]
            ),
            text,
        )

    def masked(self, text: str) -> str:
        for secret in self._secrets:
            if secret in text:
                text = text.replace(secret, self.hide("secret", secret))
        text = _LABELLED.sub(lambda found: found[1] + self.hide("secret", found[2]), text)
        return self._masked_words(text)

    def _masked_words(self, text: str) -> str:
        words = _WORD.findall(text)
        masked = []
        while words:
            count = _words_in_path(words)
            word, words = " ".join(words[:count]), words[count:]
            core = _core(word)
            head, _, tail = word.partition(core) if core else (word, "", "")
            if "://" not in core and _PATH.search(core) and not _NO_PATH.fullmatch(core):
                core = self.hide("path", core.replace("\\ ", " "))
            elif _SECRET.search(core):
                core = self.hide("secret", core)
            masked.append(head + core + tail)
        return " ".join(masked)


def _core(word: str) -> str:
    return word.lstrip(_OPENING).rstrip(_CLOSING)


def _words_in_path(words: list[str]) -> int:
    """Only the disk can tell where a path with spaces and no quotes ends."""
    if _PATH.search(_core(words[0])):
        for count in range(min(len(words), _MAX_PATH_WORDS), 1, -1):
            if os.path.lexists(os.path.expanduser(_core(" ".join(words[:count])))):  # noqa: PTH111
                return count
    return 1
