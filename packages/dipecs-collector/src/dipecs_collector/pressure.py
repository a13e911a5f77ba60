"""The ``pressure`` source: memory and I/O stalls from PSI triggers, without polling."""

import contextlib
import math
import os
import select
from pathlib import Path

import attrs
import trio

from dipecs_collector.linux.clock import now_ms
from dipecs_collector.linux.errors import INSTALL_SERVICE, is_out_of_resources
from dipecs_collector.linux.pollpri import wait_priority
from dipecs_collector.linux.resources import pressure_files, read_resources, read_stall
from dipecs_spec.protocols.sources import Feed, Unavailable
from dipecs_spec.raw import ResourceState

# Without CAP_SYS_RESOURCE the kernel takes only multiples of 2 s.
_WINDOW_US = 2_000_000
#: Pressure is over once no trigger has fired for this long.
CALM_SECS = 10.0


@attrs.frozen
class _Rule:
    resource: str
    threshold_pct: float
    quiet_secs: float

    @property
    def threshold_us(self) -> int:
        return int(_WINDOW_US * self.threshold_pct / 100)


_RULES = (_Rule("memory", 5, quiet_secs=0), _Rule("io", 30, quiet_secs=60))


class _Trigger:
    """A PSI trigger. Closing its descriptor removes it."""

    def __init__(self, rule: _Rule, path: Path) -> None:
        self.rule = rule
        self.path = path
        self.quiet_until = -math.inf
        self.fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        try:
            # The kernel overwrites the last byte with a terminator.
            os.write(self.fd, f"some {rule.threshold_us} {_WINDOW_US}\0".encode())
        except OSError:
            os.close(self.fd)
            raise
        stall = read_stall(path)
        self._total_us = stall.total_us if stall else 0
        self._read_at = trio.current_time()

    def measure(self, *, fired: bool) -> float | None:
        """Return the percentage of time stalled since the last call, or None for a false alarm.

        If the trigger fired, the result is at least its threshold, since a long quiet period would
        dilute the average. A new trigger can fire once for stalls that happened before it was set.
        """
        stall = read_stall(self.path)
        if stall is None:
            return None
        stalled_us = stall.total_us - self._total_us
        if fired and stalled_us < self.rule.threshold_us:
            return None
        now = trio.current_time()
        share_pct = stalled_us / max(now - self._read_at, 1e-3) / 1e4
        self._total_us, self._read_at = stall.total_us, now
        if fired:
            # The kernel's 10 s average lags behind a stall that has just begun.
            share_pct = max(share_pct, self.rule.threshold_pct, stall.average_pct)
        return round(min(share_pct, 100.0), 2)


class PressureSource:
    """Emits when tasks stall, and once more when that is over.

    ``scope`` is a pid: its cgroup is watched if that has pressure files, else the machine.
    """

    name = "pressure"

    def __init__(self, scope: int | None = None) -> None:
        self._scope = scope

    async def run(self, feed: Feed) -> None:
        with contextlib.ExitStack() as stack:
            triggers = []
            for rule in _RULES:
                triggers.append(trigger := self._arm(rule))
                stack.callback(os.close, trigger.fd)
            feed.ready()
            await self._report(triggers, feed)

    def _arm(self, rule: _Rule) -> _Trigger:
        for path in pressure_files(rule.resource, self._scope):
            try:
                return _Trigger(rule, path)
            except OSError as error:
                if is_out_of_resources(error.errno):
                    reason = f"a PSI trigger cannot be set: {error.strerror}"
                    raise Unavailable(reason, lasting=False) from None
                problem = error.strerror
        if read_stall(path) is None:
            raise Unavailable(
                "the kernel shows no pressure figures (PSI)",
                "boot a kernel built with CONFIG_PSI, with psi=1 on its command line",
            )
        raise Unavailable(
            f"the kernel refuses a PSI trigger: {problem}",
            f"{INSTALL_SERVICE}, or use Linux 6.5 or later, where every user may set one",
        )

    async def _report(self, triggers: list[_Trigger], feed: Feed) -> None:
        pressed: set[_Trigger] = set()
        while True:
            events = await wait_priority(
                [trigger.fd for trigger in triggers], CALM_SECS if pressed else None
            )
            if any(event & select.POLLERR for event in events.values()):
                raise Unavailable("the watched cgroup was removed", lasting=False)
            if not events:
                self._emit(
                    {each.rule.resource: each.measure(fired=False) for each in pressed}, feed
                )
                pressed.clear()
                continue
            fired = {each: each.measure(fired=True) for each in triggers if each.fd in events}
            now = trio.current_time()
            due = [each for each, pct in fired.items() if pct and now >= each.quiet_until]
            for trigger in due:
                trigger.quiet_until = now + trigger.rule.quiet_secs
            pressed.update(due)
            if due:
                self._emit({each.rule.resource: pct for each, pct in fired.items()}, feed)
            else:
                feed.count(len(fired))

    def _emit(self, stalls: dict[str, float | None], feed: Feed) -> None:
        resources = read_resources(self._scope)
        if resources is None:
            feed.lost(1)
            return
        if (pct := stalls.get("memory")) is not None:
            resources = attrs.evolve(resources, memory_stall_pct=pct)
        if (pct := stalls.get("io")) is not None:
            resources = attrs.evolve(resources, io_stall_pct=pct)
        feed.emit(ResourceState(timestamp_ms=now_ms(), resources=resources))
