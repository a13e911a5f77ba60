"""The ``system`` source: polls battery, network and memory, and emits significant changes."""

from contextlib import closing
from pathlib import Path

import trio

from dipecs_collector.linux.clock import now_ms
from dipecs_collector.linux.resources import PROC, read_resources
from dipecs_collector.system.battery import read_battery
from dipecs_collector.system.network import NetworkMonitor
from dipecs_spec.host.memory import Resources
from dipecs_spec.protocols.sources import Feed
from dipecs_spec.raw import ResourceState, SystemState
from dipecs_spec.vocabulary import LocationType, NetworkType, RingerMode

INTERVAL_SECS = 30
#: Reading the routes takes half a second of CPU, which the start should not wait for.
_ROUTES_AFTER_SECS = 5
_BATTERY_STEP_PCT = 5
_LOW_BATTERY_PCT = 20
_MEMORY_STEP = 0.1


class SystemSource:
    """``scope`` is a pid whose cgroup's memory limit applies."""

    name = "system"

    def __init__(
        self, scope: int | None = None, *, proc_root: Path = PROC, sys_root: Path = Path("/sys")
    ) -> None:
        self._scope = scope
        self._proc_root = proc_root
        self._sys_root = sys_root

    async def run(self, feed: Feed) -> None:
        with closing(NetworkMonitor(self._sys_root)) as network:
            await self._poll(network, feed)

    async def _poll(self, network: NetworkMonitor, feed: Feed) -> None:
        last_state: SystemState | None = None
        last_resources: Resources | None = None
        while True:
            network_type = await network.read(may_wait=last_state is not None)
            # An ACPI battery is read through the firmware, which can take a second.
            state, resources = await trio.to_thread.run_sync(
                self._read, network_type, abandon_on_cancel=True
            )
            feed.ready(None if resources else "memory figures cannot be read here")
            if last_state is None or _state_differs(last_state, state):
                feed.emit(last_state := state)
            if resources and (last_resources is None or _memory_differs(last_resources, resources)):
                last_resources = resources
                feed.emit(ResourceState(timestamp_ms=state.timestamp_ms, resources=resources))
            await trio.sleep(INTERVAL_SECS if network.has_read else _ROUTES_AFTER_SECS)

    def _read(self, network: NetworkType) -> tuple[SystemState, Resources | None]:
        battery = read_battery(self._sys_root)
        state = SystemState(
            timestamp_ms=now_ms(),
            battery_pct=battery.percent,
            is_charging=battery.is_charging,
            network=network,
            ringer_mode=RingerMode.UNKNOWN,
            location_type=LocationType.UNKNOWN,
            headphone_connected=None,
            bluetooth_connected=None,
        )
        return state, read_resources(self._scope, proc_root=self._proc_root)


def _state_differs(last: SystemState, now: SystemState) -> bool:
    if (last.is_charging, last.network) != (now.is_charging, now.network):
        return True
    before, after = last.battery_pct, now.battery_pct
    if before is None or after is None:
        return before != after
    crossed = (before < _LOW_BATTERY_PCT) != (after < _LOW_BATTERY_PCT)
    return crossed or abs(after - before) >= _BATTERY_STEP_PCT


def _memory_differs(last: Resources, now: Resources) -> bool:
    step = now.total_bytes * _MEMORY_STEP
    return (
        last.memory_is_tight != now.memory_is_tight
        or abs(now.available_bytes - last.available_bytes) >= step
        or abs(now.total_bytes - last.total_bytes) >= step
        or bool(last.swap_total_bytes) != bool(now.swap_total_bytes)
    )
