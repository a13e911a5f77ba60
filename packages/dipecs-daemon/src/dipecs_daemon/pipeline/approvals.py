"""Actions that wait for their owner's word."""

import secrets

import attrs

from dipecs_daemon.status_items import Waiting
from dipecs_spec import Intent, SuggestedAction

APPROVAL_SECS = 600
MAX_WAITING = 32


class Approvals:
    """Each exact action waits once, however often it is proposed."""

    def __init__(self) -> None:
        self._waiting: dict[SuggestedAction, tuple[Waiting, Intent]] = {}

    def add(self, action: SuggestedAction, intent: Intent, now_ms: int) -> None:
        self.waiting(now_ms)
        if action not in self._waiting:
            waiting = Waiting(secrets.token_hex(4), action, now_ms + APPROVAL_SECS * 1000)
            self._waiting[action] = (waiting, attrs.evolve(intent, suggested_actions=(action,)))
        if len(self._waiting) > MAX_WAITING:
            del self._waiting[next(iter(self._waiting))]

    def waiting(self, now_ms: int) -> tuple[Waiting, ...]:
        """A clock that is set back does not lengthen the wait: it ends it."""
        self._waiting = {
            action: entry
            for action, entry in self._waiting.items()
            if 0 < entry[0].expires_ms - now_ms <= APPROVAL_SECS * 1000
        }
        return tuple(waiting for waiting, _ in self._waiting.values())

    def take(self, approval_id: str, now_ms: int) -> Intent | None:
        """The intent with that one action, which waits no longer."""
        for waiting in self.waiting(now_ms):
            if waiting.id == approval_id:
                return self._waiting.pop(waiting.action)[1]
        return None

    def forget(self, app: str | None) -> None:
        self._waiting = {
            action: entry
            for action, entry in self._waiting.items()
            if app not in (None, action.target)
        }
