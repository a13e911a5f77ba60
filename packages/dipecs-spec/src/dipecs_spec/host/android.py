"""Types that the Android sources and executors share."""

import re
from typing import Protocol

import attrs

from dipecs_spec.fields import MAX_APP_ID_CHARS

_PACKAGE = re.compile(r"android|[A-Za-z]\w*(\.[A-Za-z]\w*)+", re.ASCII)


def is_package(name: str) -> bool:
    """Whether this is a valid Android package name, and so safe as a shell argument."""
    return len(name) <= MAX_APP_ID_CHARS and _PACKAGE.fullmatch(name) is not None


class PhoneGone(Exception):
    """The phone cannot be reached. The text says why, and what to do."""


@attrs.frozen
class Output:
    """A command's status, and its stdout and stderr. Before Android 7, ``status`` is always 0."""

    status: int
    text: str = attrs.field(repr=False)


class Shell(Protocol):
    async def __call__(self, command: str, /) -> Output:
        """Run a command line on the phone. Raises ``PhoneGone``."""


@attrs.frozen
class PhoneProcess:
    """A process on the phone. It has no pid, so it cannot be mistaken for a local one.

    ``is_cached`` is true only if Android has said so, of every process with this uid.
    """

    name: str
    uid: int
    rss_bytes: int
    is_cached: bool = False


@attrs.frozen(kw_only=True)
class BucketLease:
    """A journal entry of release 0.4.0: an app's standby bucket before that made it active."""

    old: int
    set_ms: int
    expires_ms: int
