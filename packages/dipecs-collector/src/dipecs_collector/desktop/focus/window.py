"""What a desktop tells of the focus."""

from collections.abc import Callable
from typing import TypeAlias

import attrs


@attrs.frozen(kw_only=True)
class Window:
    """Clues to the app behind a window: its class or app id, and the processes that may own it."""

    name: str = ""
    pids: tuple[int, ...] = ()


#: Called with the focused window, or None if there is none. Repeats are harmless.
Report: TypeAlias = Callable[[Window | None], None]


class CannotTell(Exception):
    """This way of following the focus does not apply to this desktop. The text says why."""
