"""Normalizes text and splits it into words, so that most matching is a set lookup."""

import re
import unicodedata
from collections.abc import Iterable

# The lower-case letters of the scripts that put spaces between words: Latin, Greek, Cyrillic and
# Arabic. Unlike `\w` this leaves out Chinese, so "pdf" is a whole word in "发送pdf给你".
LETTER = "a-z\xdf-\u024f\u0370-\u052f\u0620-\u063f\u0641-\u065f\u066e-\u06d3\u1e00-\u1eff"

_WORD = re.compile(f"[{LETTER}]+")
_BLANK_NON_LETTERS = bytes(byte if chr(byte).islower() else 0x20 for byte in range(256))
_FIRST_UNSPACED = "\u3040"  # kana, then Hanzi and Hangul


def fold(text: str) -> str:
    """Lower-case `text`, with full-width and half-width forms made ordinary."""
    if text.isascii():
        return text.lower()
    # Turkish İ lower-cases to i and a combining dot, which would cut its word in two.
    return unicodedata.normalize("NFKC", text).lower().replace("\u0307", "")


def terms(listing: str) -> frozenset[str]:
    """Split a whitespace-separated list of terms."""
    return frozenset(listing.split())


def any_of(listing: str) -> str:
    """Join whitespace-separated patterns into one alternation."""
    return f"(?:{'|'.join(listing.split())})"


class Lexicon:
    """Finds known terms: whole words, or substrings in Chinese, Japanese and Korean.

    The longest substring wins, so a long term masks a short one inside it.
    """

    def __init__(self, known: Iterable[str]) -> None:
        self._known = frozenset(known)
        # `re` tries alternatives one by one, so group them under their first character.
        tails: dict[str, list[str]] = {}
        for term in sorted(self._known, key=len, reverse=True):
            if term >= _FIRST_UNSPACED:
                tails.setdefault(term[0], []).append(term[1:])
        self._unspaced = re.compile(
            "|".join(f"{head}(?:{'|'.join(rest)})" for head, rest in tails.items())
        )

    def find(self, folded: str) -> frozenset[str]:
        if folded.isascii():
            words = folded.encode().translate(_BLANK_NON_LETTERS).decode().split()
        else:
            words = _WORD.findall(folded) + self._unspaced.findall(folded)
        return self._known.intersection(words)
