"""Masks every word of a request outside a fixed vocabulary, and restores the words later."""

import re
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import attrs

from dipecs_daemon.ask.vocabulary import WORDS

#: A ``name`` comes from the request. The others come from the config.
Kind: TypeAlias = Literal["name", "path", "app"]

PLACEHOLDER = re.compile(r"<(?:name|path|app)\d+>")

_OPENING, _CLOSING = "([{\"'`“‘«", ".,;:!?)]}\"'`”’»"
_QUOTED = r"""[(\[]?(?:"[^"]+"|'.+?'|`[^`]+`|“[^”]+”|‘.+?’|«[^»]+»)[.,;:!?)\]]*(?!\S)"""
_WORD = re.compile(rf"{_QUOTED}|(?:\\ |\S)+")
_UNIT = r"(?:[mg]i?b|[mg]|megs?|gigs?|(?:me|gi)(?:ga|bi)bytes?)(?:/(?:h|hr|hour))?"
_NUMBER = r"[0-9]{1,6}(?:[.,][0-9]{1,3})?"
_BEFORE_BUDGET = re.compile(r"\b(?:budget|limit|cap)(?: (?:to|of|at|is|by))?$", re.IGNORECASE)
#: The longest name that a file or folder can have.
_NAME_MAX = 255


@attrs.frozen
class _Span:
    """One or more words, without the punctuation around them."""

    start: int
    end: int
    is_public: bool = False
    #: It is quoted or names a file, so the words beside it are no part of it.
    is_whole: bool = False


class Placeholders:
    def __init__(self) -> None:
        self._originals: dict[str, str] = {}

    def hide(self, kind: Kind, original: str) -> str:
        own = {text: name for name, text in self.of_kind(kind).items()}
        name = own.get(original, f"<{kind}{len(own) + 1}>")
        self._originals[name] = original
        return name

    def of_kind(self, kind: Kind) -> dict[str, str]:
        return {name: text for name, text in self._originals.items() if name.startswith(f"<{kind}")}

    def original(self, name: str) -> str | None:
        return self._originals.get(f"<{name.strip().strip('<>')}>")

    def restored(self, text: str) -> str:
        """Put the original words back, for showing to the user."""
        return PLACEHOLDER.sub(lambda found: self.original(found[0]) or found[0], text)

    def masked(self, request: str, exists: Callable[[str], object]) -> str:
        """Replace names with placeholders. ``exists`` finds file names that span several words."""
        pieces, done = [], 0
        for span in _join_hidden_words(request, _join_file_names(request, _words(request), exists)):
            text = request[span.start : span.end]
            shown = text if span.is_public else self.hide("name", text.replace("\\ ", " "))
            pieces += [request[done : span.start], shown]
            done = span.end
        return "".join([*pieces, request[done:]])


def _words(request: str) -> list[_Span]:
    """Split into words, leaving out white space, punctuation and a possessive 's."""
    spans = []
    for found in _WORD.finditer(request):
        start = found.end() - len(found[0].lstrip(_OPENING))
        end = start + len(request[start : found.end()].rstrip(_CLOSING))
        if start == end:
            continue
        if re.fullmatch(_QUOTED, found[0]):
            spans.append(_Span(start, end, is_whole=True))
            continue
        is_public = _is_public(
            request[:start].rstrip(), request[start:end], request[end:], request.isupper()
        )
        if not is_public and end - start > 2 and request.endswith(("'s", "’s"), start, end):
            end -= 2
        spans.append(_Span(start, end, is_public))
    return spans


def _is_public(before: str, word: str, after: str, is_all_capitals: bool) -> bool:
    """Whether the word may be sent: a vocabulary word that is no name, or an amount of data."""
    word = word.replace("’", "'")
    if is_all_capitals or not before or before[-1] in ".!?":
        word = word.lower()
    if re.fullmatch(_NUMBER, word):
        return bool(
            re.match(rf" {_UNIT}(?![^\s.,;!?])", after, re.I) or _BEFORE_BUDGET.search(before)
        )
    return word in WORDS or bool(re.fullmatch(rf"(?:{_NUMBER})?{_UNIT}", word, re.I | re.A))


def _join_file_names(
    request: str, words: Sequence[_Span], exists: Callable[[str], object]
) -> list[_Span]:
    """Join the longest run of words that names an existing file or folder into one span."""
    spans, index = [], 0
    while index < len(words):
        span, start = words[index], words[index].start
        for last in range(index, len(words)):
            text = request[start : words[last].end]
            folder, slash, name = text.rpartition("/")
            if len(name) > _NAME_MAX or (last > index and slash and not exists(folder or "/")):
                break
            end = words[last].end
            if request.startswith((")", "]"), end) and exists(
                text + request[end]
            ):  # "report (final)"
                span = _Span(start, end + 1, is_whole=True)
            elif last > index and exists(text):
                span = _Span(start, end, is_whole=True)
        spans.append(span)
        while index < len(words) and words[index].start < span.end:
            index += 1
    return spans


def _join_hidden_words(request: str, spans: Sequence[_Span]) -> list[_Span]:
    """Join hidden words separated only by spaces, as in "Visual Studio Code"."""
    runs: list[_Span] = []
    for span in spans:
        pair = [*runs[-1:], span]
        is_open = not any(each.is_public or each.is_whole for each in pair)
        if runs and is_open and request[runs[-1].end : span.start].isspace():
            runs[-1] = _Span(runs[-1].start, span.end)
        else:
            runs.append(span)
    return runs
