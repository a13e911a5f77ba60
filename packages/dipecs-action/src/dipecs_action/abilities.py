"""Which actions a process has the rights for, and how to get the others."""

from enum import IntEnum

import attrs

from dipecs_action.linux.cgroups import oomd_is_running
from dipecs_action.linux.process import read_file, status_field

_SERVICE = "install the system service: sudo dipecs service install"


class Capability(IntEnum):
    FOWNER = 3
    SYS_NICE = 23


@attrs.frozen
class Ability:
    """Whether an action works here. One that does may still have a ``reason`` for doing less."""

    works: bool
    reason: str | None = None
    remedy: str | None = None


def has_capability(capability: Capability, pid: int | None = None) -> bool:
    [held] = status_field(read_file(f"/proc/{pid or 'self'}/status"), b"CapEff")
    return bool(int(held, 16) >> capability & 1)


def probe_abilities(pid: int | None = None) -> dict[str, Ability]:
    """Check which actions the process with this pid, or this process, has the rights for."""
    warm = keep = release = Ability(True)
    if not has_capability(Capability.FOWNER, pid):
        reason = "the kernel hides which pages of system files are cached, so that is estimated"
        warm = Ability(True, reason, f"it needs CAP_FOWNER; {_SERVICE}")
    if not has_capability(Capability.SYS_NICE, pid):
        reason = "process_madvise is refused; only an app with a cgroup of its own can be shrunk"
        release = Ability(False, reason, f"it needs CAP_SYS_NICE; {_SERVICE}")
    elif oomd_is_running():
        reason = "systemd-oomd would kill a shrunk app sooner, so only dipecs release shrinks one"
        release = Ability(True, reason)
    elif not int(status_field(read_file("/proc/meminfo"), b"SwapTotal")[0]):
        release = Ability(True, "with no swap, only file pages can go", "set up zram or swap")
    return {"warm": warm, "keep": keep, "release": release}
