"""Finds OOM scores that release 0.4.0 may have left behind without a journal entry.

Its clean exit deleted the journal even if a child, such as ssh-agent, could not be restored. A
value alone does not prove who wrote it, so these scores are reported and never changed.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from dipecs_action.linux.process import ProcessHandle
from dipecs_action.memory.oom_scores import holders, name_if_unrestored
from dipecs_spec.evidence import Kept
from dipecs_spec.fields import app_id
from dipecs_spec.host.leases import Score

#: What 0.4.0 added to a score: without privilege, and with it.
_SHIFTS = (487, 44, 258, -487, -443, -229)
#: The scores that a login, systemd and browsers give.
_USUAL = (0, 100, 200, 300)
_ORIGINALS = {usual + shift: usual for usual in _USUAL for shift in _SHIFTS}

#: Given a uid and a time in ms since the epoch, yields that user's keeps since then.
KeepsSince = Callable[[int, int], Iterable[Kept]]


def find_strays(keeps_since: KeepsSince) -> dict[int, list[Score]]:
    """By uid, the processes with one of 0.4.0's values, if it changed scores in this boot."""
    found: dict[int, list[Score]] = {}
    for holder in holders(_ORIGINALS):
        with suppress(OSError, KeyError), ProcessHandle(holder.pid) as process:
            score = process.score()
            stray = Score(process=holder, old=_ORIGINALS[score], new=score)
            found.setdefault(process.uid(), []).append(stray)
    booted_ms = round((time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)) * 1000)
    return {
        uid: scores
        for uid, scores in found.items()
        if any(map(_is_by_0_4_0, keeps_since(uid, booted_ms)))
    }


def _is_by_0_4_0(kept: Kept) -> bool:
    """No later release raises a score, or lowers one below 0."""
    return kept.others_raised > 0 or kept.new_score < min(0, kept.old_score)


def stray_warnings(scores: Iterable[Score]) -> Iterator[str]:
    for score in scores:
        if (name := name_if_unrestored(score)) is not None:
            pid = score.process.pid
            yield (
                f"{app_id(name.decode(errors='replace'))} (pid {pid}) has an OOM score of "
                f"{score.new}, probably from DiPECS 0.4.0, which left no record of it: log out "
                f"once, or run sudo choom -p {pid} -n {score.old}"
            )
