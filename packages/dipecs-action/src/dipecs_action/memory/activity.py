"""An app's size, and whether it is at work behind the user's back."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import attrs

from dipecs_action.linux.process import TICKS_PER_SEC, ProcessHandle, Usage, field, pin_each
from dipecs_spec.decisions.intents import SkipReason
from dipecs_spec.host.processes import AppProcess

BUSY_SHARE = 0.05
#: The threads through which libpulse and libpipewire feed a sound server.
_SOUND_THREADS = (b"threaded-ml", b"data-loop", b"pw-data-loop")
#: A process that has loaded one of these can play from any of its threads.
_SOUND_LIBRARY = re.compile(rb"/lib(?:pulse|pipewire-[\d.]+|jack|asound|sndio)\.so")


@attrs.frozen(kw_only=True)
class Reading:
    """``usage.file`` is the largest of one process, since an app's processes share their files."""

    boot_ms: int
    usage: Usage
    major_faults: int
    cpu_ticks: dict[int, int]
    sound_wakeups: int
    has_sound_card: bool
    has_sound_library: bool = False


def sound_card_users() -> set[int]:
    """The threads that are playing straight to an ALSA device."""
    users = set()
    for path in Path("/proc/asound").glob("card*/pcm*p/sub*/status"):
        with suppress(OSError):
            if owner := re.search(r"state: RUNNING\nowner_pid\s*: (\d+)", path.read_text()):
                users.add(int(owner[1]))
    return users


def read_app(
    processes: Sequence[AppProcess], uid: int, boot_ms: int, card_users: set[int] | None
) -> Reading:
    """Threads, which cost the most to read, are looked at only when ``card_users`` is given."""
    usage, file, faults, ticks, wakeups, has_card = Usage(), 0, 0, {}, 0, False
    has_library = False
    for process in pin_each(processes, uid):
        with suppress(OSError):
            own = process.check(uid)
            usage, file = usage + own, max(file, own.file)
            faults += process.stat.major_faults
            ticks[process.pid] = process.stat.cpu_ticks
            if card_users is not None:
                threads = _threads(process)
                may_play = _has_sound_library(process)
                has_library = has_library or may_play
                wakeups += sum(_sound_wakeups(process, thread, may_play) for thread in threads)
                has_card = has_card or not card_users.isdisjoint(threads)
    return Reading(
        boot_ms=boot_ms,
        usage=attrs.evolve(usage, file=file),
        major_faults=faults,
        cpu_ticks=ticks,
        sound_wakeups=wakeups,
        has_sound_card=has_card,
        has_sound_library=has_library,
    )


def _threads(process: ProcessHandle) -> list[int]:
    folder = os.open("task", os.O_RDONLY | os.O_CLOEXEC, dir_fd=process.folder)
    try:
        return list(map(int, os.listdir(folder)))  # noqa: PTH208
    finally:
        os.close(folder)


def _has_sound_library(process: ProcessHandle) -> bool:
    try:
        return bool(_SOUND_LIBRARY.search(process.read("maps")))
    except PermissionError:  # not dumpable, so it may have one
        return True


def _sound_wakeups(process: ProcessHandle, thread: int, any_thread: bool) -> int:
    """Such a thread stays when playback stops, but then it sleeps."""
    with suppress(OSError):
        if any_thread or process.read(f"task/{thread}/comm").startswith(_SOUND_THREADS):
            status = process.read(f"task/{thread}/status")
            return int(field(status, b"voluntary_ctxt_switches")[0])
    return 0


def activity(before: Reading, after: Reading) -> SkipReason | None:
    if after.has_sound_card or after.sound_wakeups > before.sound_wakeups:
        return SkipReason.PLAYING_SOUND
    ticks = sum(now - before.cpu_ticks.get(pid, 0) for pid, now in after.cpu_ticks.items())
    secs = (after.boot_ms - before.boot_ms) / 1000
    # One tick can be the rounding of next to nothing.
    return SkipReason.BUSY if ticks > max(1, BUSY_SHARE * secs * TICKS_PER_SEC) else None
