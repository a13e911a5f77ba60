"""The types that every focus backend shares."""

from collections.abc import Callable
from typing import TypeAlias

import attrs


@attrs.frozen(kw_only=True)
class Window:
    """A focused window: its class or app id, and the processes that may own it."""

    name: str = ""
    pids: tuple[int, ...] = ()


#: Called with the focused window, or None if there is none. Repeats are harmless.
Report: TypeAlias = Callable[[Window | None], None]


class FocusUnsupported(Exception):
    """This backend cannot follow the focus on this desktop. The message says why."""
