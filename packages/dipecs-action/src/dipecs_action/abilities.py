"""Which actions a process has the rights for, and how to get the others."""

import re
from pathlib import Path

import attrs

_CAP_FOWNER = 3
_CAP_SYS_NICE = 23
_CAP_SYS_RESOURCE = 24


@attrs.frozen
class Ability:
    """An action that works may still have a ``reason`` why it does less than it could."""

    works: bool
    reason: str | None = None
    remedy: str | None = None


def abilities(pid: int | None = None) -> dict[str, Ability]:
    """Of the process with this pid, or of this one."""
    status = Path(f"/proc/{pid or 'self'}/status").read_bytes()
    [held] = (int(mask, 16) for mask in re.findall(rb"^CapEff:\s*(\w+)", status, re.MULTILINE))
    has_swap = not re.search(rb"^SwapTotal:\s*0 ", Path("/proc/meminfo").read_bytes(), re.MULTILINE)
    warm = keep = release = Ability(True)
    if not held >> _CAP_FOWNER & 1:
        reason = "the kernel hides which pages of system files are cached, so that is estimated"
        warm = Ability(True, reason, "run dipecsd as root, or with CAP_FOWNER")
    if not held >> _CAP_SYS_RESOURCE & 1:
        reason = "no OOM score may go below 0, so the other apps' are raised"
        keep = Ability(True, reason, "run dipecsd as root with CAP_SYS_RESOURCE")
    if not held >> _CAP_SYS_NICE & 1:
        reason = "process_madvise is refused; only an app with a cgroup of its own can be shrunk"
        release = Ability(False, reason, "run dipecsd as root, or with CAP_SYS_NICE")
    elif not has_swap:
        release = Ability(True, "with no swap, only file pages can go", "set up zram or swap")
    return {"warm": warm, "keep": keep, "release": release}
