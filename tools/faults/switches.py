"""The event with which scenarios tell a daemon of the app in use."""

import time

from dipecs_spec.raw import AppTransition
from dipecs_spec.vocabulary import Transition


def switch_to(app: str, ahead_secs: int = 0) -> AppTransition:
    """``ahead_secs`` is how far the daemon's clock is ahead of this process's."""
    timestamp_ms = time.time_ns() // 10**6 + ahead_secs * 1000
    return AppTransition(
        timestamp_ms=timestamp_ms, package_name=app, transition=Transition.FOREGROUND
    )
