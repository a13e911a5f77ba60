"""The length and script of a text.

The ranges are those of the Android collector, which supplies hints of its own. They are wider
than the scripts (`_` is Latin, CJK punctuation is Hanzi) so that both ends agree on one text.
"""

import re

from dipecs_spec.vocabulary import ScriptHint, TextHint

_LATIN = re.compile("[A-z\xc0-\u024f]")
_SCRIPTS = (
    (ScriptHint.LATIN, _LATIN),
    (ScriptHint.HANZI, re.compile("[\u3000-\u303f\u3400-\u4dbf\u4e00-\u9fff\uff00-\uffef]")),
    (ScriptHint.CYRILLIC, re.compile("[\u0400-\u052f]")),
    (ScriptHint.ARABIC, re.compile("[\u0600-\u06ff\u0750-\u077f\ufb50-\ufdff\ufe70-\ufeff]")),
)
_EMOJI = re.compile(
    "[\u200d\u2600-\u27bf\ufe00-\ufe0f\U0001f1e0-\U0001f1ff"
    "\U0001f300-\U0001f64f\U0001f680-\U0001f6ff\U0001f900-\U0001f9ff]++"
)
_EMPTY = TextHint(length_chars=0, script=ScriptHint.UNKNOWN, is_emoji_only=False)


def text_hint(text: str) -> TextHint:
    """Describe the whole of `text`, in time linear in its length."""
    if not text:
        return _EMPTY
    if text.isascii():
        script = ScriptHint.LATIN if _LATIN.search(text) else ScriptHint.UNKNOWN
        return TextHint(len(text), script, False)
    present = [script for script, letters in _SCRIPTS if letters.search(text)]
    if not present:
        return TextHint(len(text), ScriptHint.UNKNOWN, _EMOJI.fullmatch(text) is not None)
    return TextHint(len(text), ScriptHint.MIXED if len(present) > 1 else present[0], False)
