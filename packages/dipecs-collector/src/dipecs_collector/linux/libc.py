"""The collector's one binding of libc, for system calls that ``os`` lacks."""

import ctypes
import os
import sys

_library = ctypes.CDLL(None, use_errno=True)

#: Python's own mmap refuses to map past the end of a file. This one returns -1 if it fails.
mmap = ctypes.CFUNCTYPE(
    ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64
)(("mmap" if sys.maxsize > 2**32 else "mmap64", _library))


def call(name: str, *arguments: object) -> int:
    """Call a function that returns an int, and raise its errno as ``OSError``."""
    result: int = getattr(_library, name)(*arguments)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result
