"""One daemon for each state folder, in the foreground or detached."""

import contextlib
import fcntl
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from dipecs_daemon.errors import Failure


@contextlib.contextmanager
def sole_instance(state_dir: Path) -> Iterator[None]:
    """The kernel drops the lock with the process, so no stale file can block a start."""
    lock = os.open(state_dir / "dipecsd.pid", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(lock, 20).decode(errors="replace").strip() or "unknown"
            raise Failure(f"dipecsd is already running for {state_dir} (pid {holder})") from None
        with contextlib.suppress(OSError):  # on a full disk the lock holds without the pid
            os.ftruncate(lock, 0)
            os.write(lock, b"%d\n" % os.getpid())
        yield
    finally:
        os.close(lock)


def is_locked(state_dir: Path) -> bool:
    """Whether a daemon is using this folder."""
    try:
        with (state_dir / "dipecsd.pid").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def detach() -> Callable[[], None]:
    """Go on in a child with a session of its own, and return what it calls once it is ready.

    Until then the child shares the terminal, and the parent waits, so that a failure to start
    reaches the user as a message and an exit status.
    """
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        if os.read(reader, 1):
            os._exit(0)
        os._exit(abs(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
    os.close(reader)
    os.setsid()
    waiting = [writer]

    def ready() -> None:
        if not waiting:
            return
        sys.stderr.flush()
        os.chdir("/")
        with Path(os.devnull).open("r+b") as nothing:
            for standard in (0, 1, 2):
                os.dup2(nothing.fileno(), standard)
        with os.fdopen(waiting.pop(), "wb", buffering=0) as pipe:
            pipe.write(b"1")

    return ready
