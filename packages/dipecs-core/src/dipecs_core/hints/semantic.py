"""Finds a notification's topics, such as a file, a payment or a one-time code."""

import re

from dipecs_core.hints import codes, money, topics
from dipecs_core.hints.words import Lexicon, fold
from dipecs_spec.vocabulary import SemanticHint

SCAN_LIMIT = 2048
"""How many characters of a title, and of a text, are read for semantic hints."""

_ORDER = tuple(SemanticHint)
_PLAIN = {term: hint for hint, listed in topics.PLAIN.items() for term in listed}
_PHRASES = {
    keyword: [(hint, pattern) for hint, keywords, pattern in topics.PHRASES if keyword in keywords]
    for _, listed, _ in topics.PHRASES
    for keyword in listed
}
_LEXICON = Lexicon([*_PLAIN, *_PHRASES, *topics.FALSE_MATCHES, *codes.KEYWORDS, *money.KEYWORDS])

# ASCII, Arabic, Persian and Devanagari. Naming them is quicker than `\d`.
_DIGIT = re.compile("[0-9\u0660-\u0669\u06f0-\u06f9\u0966-\u096f]")
_ADDRESS = re.compile(r"(?<![a-z0-9._%+-])[a-z0-9._%+-]++@[a-z0-9-]++(?:\.[a-z0-9-]++)++")
# Not "@ 5" or "@5pm", which mean "at", nor the tail of an address with a Chinese name.
_MENTION = re.compile(r"@(?<![a-z0-9._-]@)(?!(?<=\w@)[a-z0-9-]++\.[a-z])[^\W\d]|^\s*+@\s*+$")


def semantic_hints(title: str, text: str) -> tuple[SemanticHint, ...]:
    """The hints that a title and text give, each at most once, in the enum's order."""
    if not title and not text:
        return ()
    # Folding can turn one character into eighteen, so cut again after it.
    body = fold(text[:SCAN_LIMIT])[:SCAN_LIMIT]
    folded = f"{fold(title[:SCAN_LIMIT])[:SCAN_LIMIT]} {body}"
    hints = set()
    if "@" in folded:
        folded = _ADDRESS.sub(" - ", folded)
        if _MENTION.search(folded):
            hints.add(SemanticHint.USER_MENTIONED)

    found = _LEXICON.find(folded)
    for term in found:
        if term in _PLAIN:
            hints.add(_PLAIN[term])
        for hint, pattern in _PHRASES.get(term, ()):
            if hint not in hints and pattern.search(folded):
                hints.add(hint)

    has_digit = _DIGIT.search(folded) is not None
    if has_digit and SemanticHint.FINANCIAL_CONTEXT not in hints and money.has_money(folded, found):
        hints.add(SemanticHint.FINANCIAL_CONTEXT)
    if (
        (has_digit or not found.isdisjoint(codes.KEYWORDS))
        and SemanticHint.VERIFICATION_CODE not in hints
        and (codes.has_code(folded, found) or codes.is_bare_code(body))
    ):
        hints.add(SemanticHint.VERIFICATION_CODE)
    return tuple(filter(hints.__contains__, _ORDER)) if hints else ()
