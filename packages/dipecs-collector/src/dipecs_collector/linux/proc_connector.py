"""The process connector: the netlink socket on which the kernel reports fork, exec and exit.

pyroute2 builds and parses the messages. It takes over 10 MiB for good, so it is imported only
once the connector is known to be permitted.
"""

import ctypes
import errno
import importlib
import socket
import struct
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from types import ModuleType

import trio

from dipecs_collector.linux.errors import INSTALL_SERVICE, is_out_of_resources
from dipecs_collector.linux.procfs import INITIAL_PID_NAMESPACE, pid_namespace
from dipecs_spec.protocols.sources import Unavailable

BUFFER_BYTES = 2 << 20
MAX_BATCH = 256

FORK, EXEC, EXIT = 0x1, 0x2, 0x8000_0000
_NETLINK_CONNECTOR = 11
_CN_IDX_PROC = 1
_SO_ATTACH_FILTER, _SO_RCVBUFFORCE = 26, 33
_SO_MEMINFO, _MEMINFO = 55, struct.Struct("=32xI")  # the ninth counter is of dropped messages

# For the socket filter: where an event has its kind, and a thread id followed by a process id.
_KIND_AT, _IDS_AT, _CHILD_IDS_AT = 36, 52, 60
_MAX_MESSAGE_BYTES = 256

_REMEDY = f"{INSTALL_SERVICE}, outside any container"
_SILENT = "the process connector is silent, as it is in a container"


class Subscription:
    def __init__(self, connector: socket.socket, cn_proc: ModuleType) -> None:
        self.socket = trio.socket.from_stdlib_socket(connector)
        self._marshal = cn_proc.ProcEventMarshal()

    async def receive(self) -> list[tuple[int, int, int]]:
        """Read queued events as (kind, pid, forked child), without waiting for more."""
        events: list[tuple[int, int, int]] = []
        while len(events) < MAX_BATCH and self.socket.is_readable():
            try:
                data, (sender, _) = await self.socket.recvfrom(_MAX_MESSAGE_BYTES)
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                continue
            for event in self._marshal.parse(data) if sender == 0 else ():
                if event["what"] == FORK:
                    events.append((FORK, event["parent_tgid"], event["child_pid"]))
                else:
                    events.append((event["what"], event["process_tgid"], 0))
        return events

    def drops(self) -> int:
        counters = self.socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO.size)
        return int(_MEMINFO.unpack(counters)[0])


def check_permitted() -> None:
    with _permitted_socket([]):
        return


async def probe() -> None:
    """Check that events arrive, by starting a thread. A kernel may be built without them."""
    async with subscription([FORK], threads=True) as connector:
        # The kernel queues the event before the thread runs, so there is nothing to wait for.
        thread = threading.Thread(target=lambda: None)
        thread.start()
        if any(child == thread.native_id for _, _, child in await connector.receive()):
            return
    raise Unavailable(_SILENT, _REMEDY)


@asynccontextmanager
async def subscription(
    kinds: Sequence[int], *, threads: bool = False
) -> AsyncIterator[Subscription]:
    check_permitted()
    module = "pyroute2.netlink.connector.cn_proc"
    cn_proc = await trio.to_thread.run_sync(importlib.import_module, module)
    with _permitted_socket(kinds, threads=threads) as connector:
        connector.send(_request(cn_proc, cn_proc.PROC_CN_MCAST_LISTEN))
        try:
            yield Subscription(connector, cn_proc)
        finally:
            # Before Linux 6.6, closing alone leaves the kernel making events for nobody.
            connector.send(_request(cn_proc, cn_proc.PROC_CN_MCAST_IGNORE))


@contextmanager
def _permitted_socket(kinds: Sequence[int], *, threads: bool = False) -> Iterator[socket.socket]:
    try:
        connector = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_CONNECTOR)
    except OSError as error:
        raise _unavailable(error) from None
    with connector:
        try:
            _attach_filter(connector, kinds, threads)
            connector.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, BUFFER_BYTES)
            connector.bind((0, _CN_IDX_PROC))
            connector.send(bytes(16))  # ignored, but refused in a network namespace
        except OSError as error:
            raise _unavailable(error) from None
        if pid_namespace() != INITIAL_PID_NAMESPACE:
            raise Unavailable(_SILENT, _REMEDY)
        yield connector


def _request(cn_proc: ModuleType, action: int) -> bytes:
    message = cn_proc.proc_event_control()
    message.update(idx=cn_proc.CN_IDX_PROC, val=cn_proc.CN_VAL_PROC, len=4, action=action)
    message["header"]["type"] = cn_proc.NLMSG_DONE
    message.encode()
    return bytes(message.data)


def _unavailable(error: OSError) -> Unavailable:
    if error.errno == errno.EPERM:
        return Unavailable("the process connector needs CAP_NET_ADMIN", _REMEDY)
    reason = f"the process connector cannot be opened: {error.strerror}"
    if is_out_of_resources(error.errno):
        return Unavailable(reason, lasting=False)
    return Unavailable(reason, _REMEDY)


def _attach_filter(connector: socket.socket, kinds: Sequence[int], threads: bool) -> None:
    """Attach a socket filter that drops other kinds of event, and those of threads."""
    load, to_x, if_equal, if_equal_x, give = 0x20, 0x07, 0x15, 0x1D, 0x06
    program = []
    for kind in kinds:
        ids_at = _CHILD_IDS_AT if kind == FORK else _IDS_AT
        program += [
            (load, 0, 0, _KIND_AT),
            (if_equal, 0, 5, socket.htonl(kind)),  # a filter loads words as big-endian
            (load, 0, 0, ids_at),
            (to_x, 0, 0, 0),
            (load, 0, 0, ids_at + 4),
            (if_equal_x, 0, 0 if threads else 1, 0),
            (give, 0, 0, _MAX_MESSAGE_BYTES),
        ]
    program.append((give, 0, 0, 0))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    descriptor = struct.pack("HP", len(program), ctypes.addressof(code))
    connector.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, descriptor)
