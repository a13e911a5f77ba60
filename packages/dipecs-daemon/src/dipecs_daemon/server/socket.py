"""Serves the control socket. No client can hold up another, or the daemon."""

import contextlib
import logging
import os
import socket
import struct
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

import trio

from dipecs_collector import is_out_of_resources
from dipecs_daemon.control.address import short_address
from dipecs_daemon.control.messages import Request
from dipecs_daemon.control.protocol import (
    MAX_REQUEST_BYTES,
    ControlError,
    ErrorCode,
    parse_envelope,
    parse_request,
    reply_line,
    request_id,
)
from dipecs_daemon.errors import Failure

MAX_CONNECTIONS = 256
MAX_CONNECTIONS_PER_USER = 64
REQUESTS_PER_SEC = 200
REQUEST_BURST = 1000
#: How long a connection may be silent, a begun line may take, and an operation may run.
IDLE_SECS = 60
LINE_SECS = 5
OPERATION_SECS = 600
ACCEPT_RETRY_SECS = 0.2

_CREDENTIALS = struct.Struct("iII")

log = logging.getLogger(__name__)


class ControlServer:
    """``perform`` is given each request with the client's uid, from ``SO_PEERCRED``."""

    def __init__(self, perform: Callable[[Request[object], int], Awaitable[object]]) -> None:
        self._perform = perform
        self._connections: Counter[int] = Counter()
        #: For each user, the time until which their past requests have used up the rate.
        self._spent_until: dict[int, float] = {}
        self._fairness_locks: defaultdict[int, trio.Lock] = defaultdict(trio.Lock)

    async def run(
        self, path: Path, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        with trio.socket.socket(socket.AF_UNIX) as listening:
            try:
                path.unlink(missing_ok=True)
                with short_address(path) as address:
                    await listening.bind(address)
                path.chmod(0o666 if os.geteuid() == 0 else 0o600)
            except OSError as error:
                raise Failure(f"cannot listen on {path}: {error.strerror}") from None
            try:
                listening.listen(MAX_CONNECTIONS)
                task_status.started()
                listener = trio.SocketListener(listening)
                async with trio.open_nursery() as clients:
                    while True:
                        clients.start_soon(self._serve, await _accept(listener))
            finally:
                with contextlib.suppress(OSError):  # the folder may have become read-only
                    path.unlink()

    async def _serve(self, stream: trio.SocketStream) -> None:
        credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        _, uid, _ = _CREDENTIALS.unpack(credentials)
        with stream.socket, contextlib.suppress(trio.BrokenResourceError, trio.TooSlowError):
            try:
                with self._admitted(uid):
                    await self._answer_requests(stream, uid)
            except ControlError as error:
                await _send(stream, reply_line(None, error))

    @contextlib.contextmanager
    def _admitted(self, uid: int) -> Iterator[None]:
        # The daemon's own user may connect even when other users hold every connection.
        full = self._connections.total() >= MAX_CONNECTIONS and uid != os.geteuid()
        if full or self._connections[uid] >= MAX_CONNECTIONS_PER_USER:
            raise ControlError(ErrorCode.BUSY, "too many connections; close some and try again")
        self._connections[uid] += 1
        try:
            yield
        finally:
            self._connections[uid] -= 1

    async def _answer_requests(self, stream: trio.SocketStream, uid: int) -> None:
        received = bytearray()
        while (line := await _next_line(stream, received)) is not None:
            # trio runs all ready tasks before it looks at a socket again. This lets one of a user's
            # requests into each round, however many connections they have.
            async with self._fairness_locks[uid]:
                pass
            if line.strip():
                await _send(stream, await self._answer(line, uid))

    async def _answer(self, line: bytes, uid: int) -> bytes:
        identifier = None
        try:
            within_rate = self._spend(uid)
            envelope = parse_envelope(line)
            identifier = request_id(envelope)
            if not within_rate:
                raise ControlError(ErrorCode.RATE_LIMITED, f"over {REQUESTS_PER_SEC} a second")
            request = parse_request(envelope)
            with trio.move_on_after(OPERATION_SECS):
                return reply_line(identifier, await self._perform(request, uid))
            raise ControlError(ErrorCode.TIMEOUT, f"not done after {OPERATION_SECS} s")
        except ControlError as error:
            return reply_line(identifier, error)
        except Exception as error:
            log.exception("a request failed")
            failure = ControlError(ErrorCode.INTERNAL, f"internal error: {type(error).__name__}")
            return reply_line(identifier, failure)

    def _spend(self, uid: int) -> bool:
        now = trio.current_time()
        until = max(now, self._spent_until.get(uid, now)) + 1 / REQUESTS_PER_SEC
        if until - now > REQUEST_BURST / REQUESTS_PER_SEC:
            return False
        self._spent_until[uid] = until
        return True


async def _accept(listener: trio.SocketListener) -> trio.SocketStream:
    """Retry while descriptors or memory are short. ``trio.serve_listeners`` logs each try."""
    has_warned = False
    while True:
        try:
            return await listener.accept()
        except OSError as error:
            if not is_out_of_resources(error.errno):
                raise
            if not has_warned:
                log.warning("no client can be accepted for now: %s", error.strerror)
            has_warned = True
        await trio.sleep(ACCEPT_RETRY_SECS)


async def _next_line(stream: trio.SocketStream, received: bytearray) -> bytes | None:
    """Takes one line out of ``received``, reading as needed. None at the end of the stream."""
    with trio.move_on_after(LINE_SECS if received else IDLE_SECS) as waiting:
        while (end := received.find(b"\n")) < 0 and len(received) <= MAX_REQUEST_BYTES:
            chunk = await stream.receive_some(MAX_REQUEST_BYTES)
            if not chunk and not received:
                return None
            waiting.deadline = min(waiting.deadline, trio.current_time() + LINE_SECS)
            received += chunk or b"\n"
        if not 0 <= end <= MAX_REQUEST_BYTES:
            raise ControlError(ErrorCode.TOO_LARGE, "a request is 64 KiB at most")
        line = bytes(received[:end])
        del received[: end + 1]
        return line
    raise ControlError(ErrorCode.TIMEOUT, "no whole request came in time")


async def _send(stream: trio.SocketStream, line: bytes) -> None:
    with trio.fail_after(LINE_SECS):
        await stream.send_all(line)
