"""The undo journal's entries."""

import attrs

from dipecs_spec.processes import ProcessId


@attrs.frozen(kw_only=True)
class Lease:
    """A change to a process, written down before it is made."""

    boot_id: str
    app: str
    uid: int
    process: ProcessId
    old: int
    new: int
    expires_boot_ms: int
