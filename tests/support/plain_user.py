"""Running part of a test as a user who owns nothing."""

import ctypes
import os
import pickle
import tempfile
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

import trio

from tests.support.needs import need_root

NOBODY = 65534
_PR_SET_DUMPABLE = 4


@contextmanager
def public_folder():
    """Root's, and readable by all. pytest's own folders are closed to other users."""
    need_root()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder).resolve()


def as_nobody(function):
    """Call ``function`` in a child without privileges. It may be unable to import anything."""
    need_root()
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # about other tests' idle threads
        pid = os.fork()
    if not pid:
        try:
            # trio's idle threads did not come along.
            trio._core._thread_cache.THREAD_CACHE._idle_workers.clear()
            os.setgroups([])
            os.setresgid(NOBODY, NOBODY, NOBODY)
            os.setresuid(NOBODY, NOBODY, NOBODY)
            ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 1)  # as after an exec
            answer = (None, function())
        except BaseException:
            answer = (traceback.format_exc(), None)
        try:
            with os.fdopen(writer, "wb") as pipe:
                pickle.dump(answer, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        error, value = pickle.load(pipe)
    os.waitpid(pid, 0)
    assert error is None, error
    return value
