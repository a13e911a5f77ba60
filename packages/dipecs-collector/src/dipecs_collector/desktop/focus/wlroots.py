"""Follow the focus on wlroots compositors, such as sway, through a Wayland protocol.

``wlr-foreign-toplevel-management`` sends each title as an event of its own, which is dropped by
its length without being decoded.
"""

import contextlib
import os
import re
import struct
import sys
from pathlib import Path

import attrs

from dipecs_collector.desktop.connection import Connection, connect
from dipecs_collector.desktop.focus.window import FocusUnsupported, Report, Window
from dipecs_spec import Feed, Unavailable

_INTERFACE = b"zwlr_foreign_toplevel_manager_v1\0"
_DISPLAY, _REGISTRY, _SYNCED, _MANAGER = 1, 2, 3, 4  # this client's objects
_SYNC, _GET_REGISTRY, _BIND, _DESTROY = 0, 1, 0, 7  # requests
_ERROR, _GLOBAL, _TOPLEVEL = 0, 0, 0  # events of the display, the registry and the manager
_APP_ID, _STATE, _DONE, _CLOSED = 1, 4, 5, 6  # events of a window
_ACTIVATED = 2

_SWAY_HEADER = struct.Struct("=6sII")
_GET_TREE = 4
_MAX_TREE_BYTES = 2**22
# The reply is JSON with every title in it, so it is searched as bytes and never decoded. A title
# cannot pose as a key, because its quotes are escaped. "id" opens a node.
_KEYS = re.compile(rb'"(id|focused|pid)": ?(true|[0-9]{1,10})')


@attrs.define
class _Toplevel:
    app_id: str = ""
    is_active: bool = False


async def follow(display: str, feed: Feed, report: Report) -> None:
    path = Path(os.environ.get("XDG_RUNTIME_DIR", ""), display)
    if not path.is_absolute():
        raise FocusUnsupported("WAYLAND_DISPLAY is set, but XDG_RUNTIME_DIR is not")
    async with connect(str(path), "the compositor") as connection:
        with connection.timeout():
            await _bind_manager(connection)
        feed.ready("wlr-foreign-toplevel")
        windows: dict[int, _Toplevel] = {}
        focused = None
        while True:
            source, event, size = await _header(connection)
            window = windows.get(source)
            if source == _MANAGER and event == _TOPLEVEL:
                windows[_word(await connection.read(size))] = _Toplevel()
            elif window and event == _APP_ID:
                window.app_id = _counted(await connection.read(size))[:-1].decode(errors="replace")
            elif window and event == _STATE:
                window.is_active = _ACTIVATED in memoryview(
                    _counted(await connection.read(size))
                ).cast("I")
            else:
                await connection.skip(size)

            if window and event == _CLOSED:
                window.is_active = False
                del windows[source]
                await _send(connection, source, _DESTROY)
            if window and event in (_DONE, _CLOSED):
                if window.is_active:
                    # A new title ends in "done" too, and a terminal sets many.
                    if focused != (source, window.app_id):
                        focused = source, window.app_id
                        report(Window(name=window.app_id, pids=await _sway_focused_pids()))
                elif focused and focused[0] == source:
                    focused = None
                    report(None)


async def _bind_manager(connection: Connection) -> None:
    await _send(connection, _DISPLAY, _GET_REGISTRY, struct.pack("=I", _REGISTRY))
    await _send(connection, _DISPLAY, _SYNC, struct.pack("=I", _SYNCED))
    while True:
        source, event, size = await _header(connection)
        body = await connection.read(size)
        if source == _SYNCED:
            raise FocusUnsupported("the compositor does not tell which window has the focus")
        if (source, event) == (_REGISTRY, _GLOBAL) and _counted(body[4:]) == _INTERFACE:
            # A binding repeats the announcement, up to the version.
            await _send(connection, _REGISTRY, _BIND, body[:-4] + struct.pack("=II", 1, _MANAGER))
            return


async def _send(connection: Connection, target: int, request: int, body: bytes = b"") -> None:
    await connection.send(struct.pack("=II", target, (8 + len(body)) << 16 | request) + body)


async def _header(connection: Connection) -> tuple[int, int, int]:
    """The next event's object, its opcode, and the size of its arguments."""
    source, word = struct.unpack("=II", await connection.read(8))
    size, event = divmod(word, 1 << 16)
    if size < 8 or (source, event) == (_DISPLAY, _ERROR):
        raise connection.failure("ended the connection with an error")
    return source, event, size - 8


def _word(data: bytes) -> int:
    return int.from_bytes(data[:4], sys.byteorder)


def _counted(data: bytes) -> bytes:
    return data[4 : 4 + _word(data)]


async def _sway_focused_pids() -> tuple[int, ...]:
    """Ask sway for the focused window's pid, which Wayland omits. Empty if there is no answer."""
    if path := os.environ.get("SWAYSOCK"):
        with contextlib.suppress(Unavailable):
            async with connect(path, "sway") as connection:
                with connection.timeout():
                    await connection.send(_SWAY_HEADER.pack(b"i3-ipc", 0, _GET_TREE))
                    _, size, _ = _SWAY_HEADER.unpack(await connection.read(_SWAY_HEADER.size))
                    if size <= _MAX_TREE_BYTES:
                        return _pids_in(await connection.read(size))
    return ()


def _pids_in(tree: bytes) -> tuple[int, ...]:
    is_focused = False
    for key, value in _KEYS.findall(tree):
        if key == b"pid" and is_focused and value.isdigit():
            return (int(value),)
        is_focused = key == b"focused"
    return ()
