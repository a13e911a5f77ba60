"""The ``screen`` source: lock, idle and sleep events from the screen saver and logind."""

import os
from collections.abc import Awaitable, Callable

import trio
from jeepney import DBusAddress, Properties, message_bus, new_method_call

from dipecs_collector.desktop.dbus import (
    SESSION_REMEDY,
    Bus,
    BusAddress,
    no_bus,
    open_bus,
    session_bus,
    system_bus,
)
from dipecs_collector.desktop.dbus_message import Message
from dipecs_collector.linux.clock import now_ms
from dipecs_spec.protocols.sources import Feed, Unavailable
from dipecs_spec.raw import ScreenState
from dipecs_spec.vocabulary import ScreenMode

_SAVERS = [
    f"org.{name}.ScreenSaver" for name in ("freedesktop", "gnome", "cinnamon", "mate", "xfce")
]
_SAVER_RULES = [f"type='signal',interface='{saver}',member='ActiveChanged'" for saver in _SAVERS]

_LOGIND = "org.freedesktop.login1"
_SESSION = f"{_LOGIND}.Session"
_MANAGER = DBusAddress("/org/freedesktop/login1", _LOGIND, f"{_LOGIND}.Manager")
_LOGIND_RULES = [
    f"type='signal',sender='{_LOGIND}',member='PrepareForSleep'",
    f"type='signal',sender='{_LOGIND}',interface='{_SESSION}'",
    f"type='signal',sender='{_LOGIND}',member='PropertiesChanged',arg0='{_SESSION}'",
]
_WATCHED_MEMBERS = {"ActiveChanged", "PrepareForSleep", "Lock", "Unlock", "PropertiesChanged"}

# One lock is announced up to four times. A later repeat is a new event, because some lockers never
# announce the unlock in between.
_DUPLICATE_SECS = 5
_MAX_RETRY_SECS = 300


class ScreenSource:
    name = "screen"

    async def run(self, feed: Feed) -> None:
        screen = _Screen(feed)
        buses = [(session_bus(), screen.follow_savers), (system_bus(), screen.follow_logind)]
        async with trio.open_nursery() as nursery:
            for address, follow in buses:
                if address:
                    screen.pending_or_up.add(address.name)
                    nursery.start_soon(screen.stay_connected, address, follow, nursery.cancel_scope)
        raise screen.failure or no_bus("there is no session bus and no system bus")


class _Screen:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._last: dict[str, tuple[ScreenMode, float]] = {}
        self._subscribed: set[str] = set()
        #: The buses that are connected, or being connected to.
        self.pending_or_up: set[str] = set()
        self.failure: Unavailable | None = None

    async def stay_connected(
        self,
        address: BusAddress,
        follow: Callable[[Bus, str], Awaitable[None]],
        everything: trio.CancelScope,
    ) -> None:
        """Reconnect to one bus with back-off. The source fails only when both buses are down."""
        pause = 1
        while True:
            self.pending_or_up.add(address.name)
            try:
                async with open_bus(address, self._feed) as bus:
                    await follow(bus, address.name)
            except Unavailable as failure:
                if self.failure is None or self.failure.lasting:
                    self.failure = failure
            self.pending_or_up.discard(address.name)
            if address.name in self._subscribed:
                self._subscribed.remove(address.name)
                self._report_status()
                pause = 1
            if not self.pending_or_up:
                everything.cancel()
            await trio.sleep(pause)
            pause = min(pause * 2, _MAX_RETRY_SECS)

    async def follow_savers(self, bus: Bus, name: str) -> None:
        await self._subscribe(bus, name, _SAVER_RULES)
        while True:
            signal = await self._signal(bus)
            if (signal.member, signal.signature) == ("ActiveChanged", "b"):
                self._locked(signal.body[0])
            else:
                self._feed.lost(1)

    async def follow_logind(self, bus: Bus, name: str) -> None:
        await self._subscribe(bus, name, _LOGIND_RULES)
        if path := await _own_session(bus):
            hint = Properties(DBusAddress(path, _LOGIND, _SESSION)).get("LockedHint")
            if await bus.call(hint, "v") == (True,):
                self._locked(True)
        while True:
            signal = await self._signal(bus)
            match signal.member, signal.signature:
                case "PrepareForSleep", "b":
                    self._away(signal.body[0])
                case "Lock" | "Unlock", "":
                    if signal.path == await _own_session(bus):
                        self._locked(signal.member == "Lock")
                case "PropertiesChanged", "sa{sv}as":
                    changed = signal.body[1]
                    if signal.path == await _own_session(bus):
                        if "LockedHint" in changed:
                            self._locked(changed["LockedHint"])
                        if "IdleHint" in changed:
                            self._away(changed["IdleHint"])
                case _:
                    self._feed.lost(1)

    async def _subscribe(self, bus: Bus, name: str, rules: list[str]) -> None:
        for rule in rules:
            if await bus.call(message_bus.AddMatch(rule), "") is None:
                raise Unavailable(f"{name} refuses to pass on signals", SESSION_REMEDY)
        self._subscribed.add(name)
        self._report_status()

    async def _signal(self, bus: Bus) -> Message:
        while True:
            message = await bus.receive()
            # Any user can address a message to this connection, and no match rule vets those.
            if message.member in _WATCHED_MEMBERS and not message.destination:
                return message

    def _report_status(self) -> None:
        if len(self._subscribed) == 2:
            self._feed.ready()
        elif self._subscribed:
            self._feed.ready(f"on {min(self._subscribed)} alone")

    def _locked(self, on: object) -> None:
        self._emit("lock", ScreenMode.KEYGUARD_SHOWN if on else ScreenMode.KEYGUARD_HIDDEN)

    def _away(self, on: object) -> None:
        self._emit("use", ScreenMode.NON_INTERACTIVE if on else ScreenMode.INTERACTIVE)

    def _emit(self, aspect: str, mode: ScreenMode) -> None:
        now = trio.current_time()
        last = self._last.get(aspect)
        if last and last[0] is mode and now - last[1] < _DUPLICATE_SECS:
            self._feed.count(1)
            return
        self._last[aspect] = mode, now
        event = ScreenState(timestamp_ms=now_ms(), state=mode)
        self._feed.emit(event, owner=os.getuid())


async def _own_session(bus: Bus) -> str | None:
    """Return the path of our logind session, or else of the user's graphical session."""
    reply = await bus.call(new_method_call(_MANAGER, "GetSession", "s", ("auto",)), "o")
    return reply[0] if reply else None
