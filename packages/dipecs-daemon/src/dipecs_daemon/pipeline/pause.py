"""The state of ``dipecs pause``."""

from dipecs_spec import Table


class Pause:
    """One owner's pause. ``parent`` is that of the daemon's own user, which holds for everyone."""

    def __init__(self, switches: Table[bool], parent: "Pause | None" = None) -> None:
        self._switches = switches
        self._parent = parent
        self._is_set = bool(switches.get("paused"))

    @property
    def is_on(self) -> bool:
        return self._is_set or (self._parent is not None and self._parent.is_on)

    def set(self, paused: bool) -> None:
        """Takes effect at once, and lasts until a restart unless it is saved."""
        self._is_set = paused

    def save(self) -> None:
        self._switches["paused"] = self._is_set
