"""Turns the bytes of a user's file into text."""

import io
from collections.abc import Iterator
from typing import IO

_CHUNK_BYTES = 1 << 16  # large enough that a reader's work for each chunk does not show


def decode_text(file: IO[bytes], errors: str = "strict") -> Iterator[str]:
    """Yield the file's text in chunks, with every line ending as ``\\n``.

    The text is UTF-8, or UTF-16 if a byte order mark says so, as in what PowerShell saves.
    ``errors`` is as in ``bytes.decode``.
    """
    import webencodings  # only the commands that read a file load it

    texts, _ = webencodings.iter_decode(iter(lambda: file.read(_CHUNK_BYTES), b""), "utf-8", errors)
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    yield from map(newlines.decode, texts)
    yield newlines.decode("", final=True)
