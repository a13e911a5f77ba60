"""A buffered connection to one of the desktop's servers."""

import contextlib
from collections.abc import AsyncIterator, Iterator

import trio

from dipecs_spec.protocols.sources import Unavailable

ANSWER_SECS = 10
_CHUNK_BYTES = 64 * 1024


class Link:
    """Whatever goes wrong on the socket is raised as an ``Unavailable`` that may pass."""

    def __init__(self, stream: trio.abc.Stream, peer: str) -> None:
        self._stream = stream
        self._peer = peer
        self._buffer = bytearray()
        #: Bytes read or skipped so far.
        self.position = 0

    def fault(self, what: str) -> Unavailable:
        return Unavailable(f"{self._peer} {what}", lasting=False)

    @contextlib.contextmanager
    def promptly(self) -> Iterator[None]:
        """Give up on a server that hangs."""
        with trio.move_on_after(ANSWER_SECS) as wait:
            yield
        if wait.cancelled_caught:
            raise self.fault("does not answer")

    async def send(self, data: bytes) -> None:
        try:
            await self._stream.send_all(data)
        except trio.BrokenResourceError:
            raise self.fault("went away") from None

    async def read(self, size: int) -> bytes:
        while len(self._buffer) < size:
            await self._fill()
        data = bytes(self._buffer[:size])
        await self.skip(size)
        return data

    async def skip(self, size: int) -> None:
        """Drop bytes as they arrive, so that their number costs no memory."""
        self.position += size
        while size > len(self._buffer):
            size -= len(self._buffer)
            self._buffer.clear()
            await self._fill()
        del self._buffer[:size]

    async def _fill(self) -> None:
        try:
            data = await self._stream.receive_some(_CHUNK_BYTES)
        except trio.BrokenResourceError:
            data = b""
        if not data:
            raise self.fault("went away")
        self._buffer += data


@contextlib.asynccontextmanager
async def open_link(path: str, peer: str) -> AsyncIterator[Link]:
    """Connect to a Unix socket. ``peer`` names the server in messages."""
    try:
        stream = await trio.open_unix_socket(path)
    except OSError as error:
        raise Unavailable(
            f"{peer} cannot be reached: {error.strerror or 'bad address'}", lasting=False
        ) from None
    async with stream:
        yield Link(stream, peer)
