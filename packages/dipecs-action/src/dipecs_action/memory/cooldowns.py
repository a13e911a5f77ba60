"""What was done to an app's memory since it was last in use, so that nothing is done twice."""

import attrs

from dipecs_action.memory.activity import Reading
from dipecs_spec.decisions.intents import SkipReason

_MAX_BACK_OFF_MS = 3_600_000
#: A player may sleep while the sound server drains its buffer, which holds 2 s by default.
_SOUND_BUFFER_MS = 3000
_NEVER = -(2**62)


@attrs.define
class History:
    """Times are on the boot clock. Using the app starts a new history."""

    used_ms: int = _NEVER
    active_ms: int = _NEVER
    #: When it last may have fed a sound server.
    sound_ms: int = _NEVER
    #: Its anonymous memory while in use. What was in swap even then is not worth bringing back.
    used_bytes: int | None = None
    cooled: bool = False
    #: The resident size under which a release found nothing more.
    floor_bytes: int = 0
    fetched_bytes: int = 0
    fetched_ms: int = _NEVER
    released_ms: int = _NEVER
    _freed_bytes: int = 0
    _after_release: Reading | None = None
    _strikes: int = 0
    _backed_off_until_ms: int = _NEVER

    @property
    def was_fetched(self) -> bool:
        return self.fetched_ms != _NEVER

    def released(self, freed: int, after: Reading, *, exhausted: bool) -> None:
        self.floor_bytes = after.usage.resident if exhausted else 0
        if freed:
            self.released_ms, self.fetched_bytes = after.boot_ms, 0
            self._freed_bytes += freed
            self._after_release = after

    def fetched(self, size: int, now_ms: int) -> None:
        self.fetched_bytes += size
        self.fetched_ms, self.cooled = now_ms, False
        self._freed_bytes, self._after_release = 0, None

    def observe(self, reading: Reading, cooldown_ms: int) -> None:
        """Back off, for twice as long each time, once a quarter of what was freed is back."""
        then = self._after_release
        if then is None or reading.major_faults <= then.major_faults:
            return
        if 4 * (reading.usage.resident - then.usage.resident) > self._freed_bytes:
            self._strikes += 1
            pause_ms = min(cooldown_ms << self._strikes, _MAX_BACK_OFF_MS)
            self._backed_off_until_ms = reading.boot_ms + pause_ms
            self._freed_bytes, self._after_release = 0, None

    def restraint(self, now_ms: int, cooldown_ms: int) -> SkipReason | None:
        """Why nothing should be taken from the app just now."""
        if now_ms < self._backed_off_until_ms:
            return SkipReason.FAULTED_BACK
        if now_ms < max(self.fetched_ms, self.used_ms) + cooldown_ms:
            return SkipReason.COOLING_DOWN
        if now_ms < self.sound_ms + _SOUND_BUFFER_MS:
            return SkipReason.PLAYING_SOUND
        return None

    def absent_bytes(self, reading: Reading) -> int:
        usage = reading.usage
        lost = usage.swap if self.used_bytes is None else self.used_bytes - usage.anon
        return max(0, min(lost, usage.swap) - self.fetched_bytes)
