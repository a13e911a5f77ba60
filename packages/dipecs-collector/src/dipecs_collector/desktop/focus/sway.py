"""Ask sway for the pid of the focused window, which the Wayland protocol omits."""

import contextlib
import os
import re
import struct

from dipecs_collector.desktop.connection import connect
from dipecs_spec.protocols.sources import Unavailable

_HEADER = struct.Struct("=6sII")
_GET_TREE = 4
_MAX_TREE_BYTES = 2**22
# The reply is JSON with every title in it, so it is searched as bytes and never decoded. A title
# cannot pose as a key, because its quotes are escaped. "id" opens a node.
_KEYS = re.compile(rb'"(id|focused|pid)": ?(true|[0-9]{1,10})')


async def focused_pids() -> tuple[int, ...]:
    """Return the focused window's pid, or () if the compositor is not sway or does not answer."""
    if path := os.environ.get("SWAYSOCK"):
        with contextlib.suppress(Unavailable):
            async with connect(path, "sway") as connection:
                with connection.timeout():
                    await connection.send(_HEADER.pack(b"i3-ipc", 0, _GET_TREE))
                    _, size, _ = _HEADER.unpack(await connection.read(_HEADER.size))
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
