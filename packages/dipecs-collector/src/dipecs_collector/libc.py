"""Calls of the C library that ``os`` lacks."""

import ctypes
import os

_library = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: object) -> int:
    """Call a function that returns an int, and raise its errno as ``OSError``."""
    result: int = getattr(_library, name)(*arguments)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result
