"""The ``notifications`` source: monitors desktop notifications on the session bus."""

import os
from typing import Any, TypeVar

import attrs
from jeepney import message_bus
from jeepney.bus_messages import Monitoring

from dipecs_collector.desktop.dbus import Bus, no_bus, open_bus, session_bus
from dipecs_collector.desktop.dbus_message import Message
from dipecs_collector.desktop.sender import is_watched, read_sender, sending_app
from dipecs_collector.linux.clock import now_ms
from dipecs_collector.processes.tracker import AppTracker
from dipecs_spec import Feed, Unavailable
from dipecs_spec.host.processes import ProcStat
from dipecs_spec.raw import NotificationInteraction, NotificationPosted
from dipecs_spec.vocabulary import NotificationAction

K = TypeVar("K")
V = TypeVar("V")

_SERVER = "org.freedesktop.Notifications"
# A portal passes each notification on by one of the two calls below, with the app's id. Its own
# interface is left unwatched, or they would be seen twice.
_RULES = [
    f"type='method_call',interface='{_SERVER}',member='Notify'",
    f"type='method_call',interface='{_SERVER}',member='GetServerInformation'",
    "type='method_call',interface='org.gtk.Notifications',member='AddNotification'",
    f"type='method_return',sender='{_SERVER}'",
    f"type='signal',sender='{_SERVER}',interface='{_SERVER}'",
]
_WATCHED_MEMBERS = {"Notify", "AddNotification", "ActionInvoked", "NotificationClosed"}
_PIXEL_HINTS = {"image-data", "image_data", "icon_data"}
# The other reasons, expiry and "undefined", say nothing of the person or the app.
_CLOSE_REASONS = {2: NotificationAction.DISMISSED, 3: NotificationAction.CANCELLED}
_MAX_REMEMBERED = 512


class NotificationSource:
    name = "notifications"

    def __init__(self, tracker: AppTracker) -> None:
        self._tracker = tracker

    async def run(self, feed: Feed) -> None:
        address = session_bus()
        if address is None:
            raise no_bus("there is no session bus")
        # The bus disconnects a monitor that sends, so queries need their own connection.
        async with open_bus(address, feed) as monitor, open_bus(address, feed) as queries:
            if await monitor.call(Monitoring().BecomeMonitor(_RULES), "") is None:
                raise Unavailable(
                    "the session bus does not allow monitors",
                    "run dipecsd as the session's user, outside any sandbox",
                )
            feed.ready()
            table = _NotificationTable(self._tracker, queries, feed)
            while True:
                await table.take(await monitor.receive())


@attrs.frozen
class _Shown:
    app: str
    text_hash: int = attrs.field(repr=False)


class _NotificationTable:
    """Tracks the visible notifications by their server-assigned ids, and emits events."""

    def __init__(self, tracker: AppTracker, bus: Bus, feed: Feed) -> None:
        self._tracker = tracker
        self._bus = bus
        self._feed = feed
        self._senders: dict[str, ProcStat] = {}
        self._unanswered: dict[tuple[str, int], _Shown] = {}
        self._shown: dict[int, _Shown] = {}

    async def take(self, message: Message) -> None:
        match message.member, message.signature:
            case "Notify", "susssasa{sv}i":
                await self._notify(message)
            case "GetServerInformation", _:
                # notify-send asks this first, and exits as soon as it has notified.
                if sender := await self._sender(message):
                    _remember(self._senders, message.sender, sender)
            case "AddNotification", "ssa{sv}":
                await self._add_notification(message)
            case "", "u" if isinstance(message.reply_to, int):
                if shown := self._unanswered.pop((message.destination, message.reply_to), None):
                    _remember(self._shown, message.body[0], shown)
            case "ActionInvoked", "us":
                self._end(message.body[0], NotificationAction.TAPPED)
            case "NotificationClosed", "uu":
                self._end(message.body[0], _CLOSE_REASONS.get(message.body[1]))
            case member, _ if member in _WATCHED_MEMBERS:
                self._feed.lost(1)

    async def _notify(self, call: Message) -> None:
        sender = await self._sender(call)
        # On GNOME the server is a proxy, which repeats each call to the shell.
        if await self._bus.call(message_bus.GetNameOwner(_SERVER), "s") == (call.sender,):
            return
        app_name, replaces, _, title, text, _, hints, _ = call.body
        app = self._app(sender, _text(hints, "desktop-entry"), app_name)
        if app is None:
            return
        shown = _Shown(app, hash((title, text)))
        _remember(self._unanswered, (call.sender, call.serial), shown)
        before = self._shown.get(replaces)
        is_progress = "value" in hints
        if before and (before == shown or is_progress):
            self._feed.count(1)
            return
        self._post(
            app,
            title,
            text,
            _text(hints, "category"),
            is_ongoing=bool(before or is_progress or hints.get("resident")),
            has_picture=_has_picture(hints),
        )

    async def _add_notification(self, call: Message) -> None:
        desktop_entry, _, parts = call.body
        if app := self._app(await self._sender(call), desktop_entry, ""):
            icon = parts.get("icon")  # a serialised GIcon: its kind, then its content
            self._post(
                app,
                _text(parts, "title"),
                _text(parts, "body"),
                _text(parts, "category"),
                is_ongoing=False,
                has_picture=isinstance(icon, tuple) and icon[:1] in [("bytes",), ("file",)],
            )

    async def _sender(self, call: Message) -> ProcStat | None:
        if sender := self._senders.pop(call.sender, None):
            return sender
        # Not the sender-pid hint: a sandboxed app fills that in from its own pid namespace.
        reply = await self._bus.call(message_bus.GetConnectionUnixProcessID(call.sender), "u")
        return read_sender(reply[0]) if reply else None

    def _app(self, sender: ProcStat | None, desktop_entry: str, app_name: str) -> str | None:
        if is_watched(self._tracker, sender) and (
            app := sending_app(self._tracker, sender, desktop_entry.strip(), app_name.strip())
        ):
            return app
        self._feed.count(1)
        return None

    def _post(
        self, app: str, title: str, text: str, category: str, *, is_ongoing: bool, has_picture: bool
    ) -> None:
        event = NotificationPosted(
            timestamp_ms=now_ms(),
            package_name=app,
            category=category or None,
            raw_title=title,
            raw_text=text,
            is_ongoing=is_ongoing,
            has_picture=has_picture,
        )
        self._feed.emit(event, owner=os.getuid())

    def _end(self, key: int, action: NotificationAction | None) -> None:
        # A server closes a notification after a click too. Only the first ending counts.
        shown = self._shown.pop(key, None)
        if shown and action:
            event = NotificationInteraction(
                timestamp_ms=now_ms(),
                package_name=shown.app,
                notification_key=str(key),
                action=action,
            )
            self._feed.emit(event, owner=os.getuid())


def _text(hints: dict[str, Any], key: str) -> str:
    value = hints.get(key)
    return value if isinstance(value, str) else ""


def _has_picture(hints: dict[str, Any]) -> bool:
    # Without a slash, a "path" is the name of an icon in the theme.
    path = _text(hints, "image-path") or _text(hints, "image_path")
    return "/" in path or not _PIXEL_HINTS.isdisjoint(hints)


def _remember(memory: dict[K, V], key: K, value: V) -> None:
    memory.pop(key, None)
    memory[key] = value
    if len(memory) > _MAX_REMEMBERED:
        del memory[next(iter(memory))]
