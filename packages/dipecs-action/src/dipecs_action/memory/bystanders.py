"""Finds the lowest OOM score that does not get an unrelated process (a bystander) killed first.

The kernel kills the process with the most points: its ``oom_score_adj``, plus one for each
thousandth of memory that it holds. An app whose score alone exceeds a bystander's points is
therefore killed before that bystander, whatever size the app has or grows to.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from dipecs_action.linux.cgroups import memory_cgroup, memory_limits
from dipecs_action.linux.process import ProcessHandle, all_pids, open_processes, status_field
from dipecs_spec.host.processes import AppProcess

#: What systemd gives a user's services. Their manager has 100 less, and may start one at any time.
_SERVICE_SCORE, _ABOVE_MANAGER = 200, 100
_UNKILLABLE = -1000
_COUNTED = (b"VmRSS", b"VmSwap", b"VmPTE")


def lowest_safe_score(
    kept: Sequence[AppProcess],
    uid: int,
    *,
    may_go_first: Collection[int],
    inherited: Collection[int] = (),
    scope: int | None = None,
    growth: int,
) -> int:
    """The lowest score that keeps the app ahead of every bystander at ``growth`` times its size.

    All processes are bystanders, but for the pids in ``may_go_first`` and those of the user's that
    have an ``inherited`` score. Outside ``scope``, only what could be a service counts.
    """
    limits: dict[PurePosixPath, int] = {}
    for process in open_processes(kept, uid):
        with suppress(OSError):
            limits |= memory_limits(process)
    most = 0
    for pid in all_pids():
        if pid == 1 or pid in may_go_first:
            continue
        with suppress(OSError), ProcessHandle(pid) as process:
            score = process.score()
            if score == _UNKILLABLE or process.stat.is_kernel_thread or process.stat.has_ended:
                continue
            if score in inherited and process.uid() == uid:
                continue
            if score > _SERVICE_SCORE and scope and not _descends_from(process, scope):
                continue
            if process.stat.name == b"systemd":
                score += _ABOVE_MANAGER
            most = max(most, score + _size_points(process, limits, growth))
    return most + 1


def _size_points(process: ProcessHandle, limits: Mapping[PurePosixPath, int], growth: int) -> int:
    """When a cgroup runs out, a point is a thousandth of its limit. Swap would only add to that."""
    status = process.read("status")
    size = sum(int((status_field(status, key) or [b"0"])[0]) << 10 for key in _COUNTED)
    totals = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if limits and (own := memory_cgroup(process)):
        totals += (limit for cgroup, limit in limits.items() if own.is_relative_to(cgroup))
    return -(-1000 * growth * size // max(1, min(totals)))


def _descends_from(process: ProcessHandle, ancestor: int) -> bool:
    stat = process.stat
    while stat.id.pid != ancestor:
        if not stat.parent:
            return False
        with ProcessHandle(stat.parent) as parent:
            stat = parent.stat
    return True
