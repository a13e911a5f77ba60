"""The page cache as the kernel reports it, read without any of the code under test."""

import ctypes
import mmap
import os
import time
from pathlib import Path

import pytest

_libc = ctypes.CDLL(None, use_errno=True)


def resident_pages(path):
    """The numbers of the cached pages. Only the file's owner and root are told the truth."""
    size = Path(path).stat().st_size
    if not size:
        return set()
    vector = ctypes.create_string_buffer(-(-size // mmap.PAGESIZE))
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as mapping:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapping)))
        if _libc.mincore(address, ctypes.c_size_t(size), vector):
            raise OSError(ctypes.get_errno(), "mincore failed")
    return {page for page, state in enumerate(vector.raw) if state & 1}


def resident_fraction(path):
    pages = -(-Path(path).stat().st_size // mmap.PAGESIZE)
    return len(resident_pages(path)) / pages if pages else 1.0


def evict(*paths):
    """Drop the test's own files from the cache. Skips where that cannot be done, as on tmpfs."""
    for path in paths:
        # Pages that are mapped, dirty or still being read stay, so it may take a few tries.
        for _ in range(100):
            with Path(path).open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            if not resident_pages(path):
                break
            time.sleep(0.02)
        else:
            pytest.skip("needs a temporary folder on a disk, whose pages can be evicted")


def cold_file(path, size):
    """Write a file of random bytes and evict it."""
    path.write_bytes(os.urandom(size))
    evict(path)
    return path
