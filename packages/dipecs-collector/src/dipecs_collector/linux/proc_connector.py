"""The process connector: the netlink socket on which the kernel reports fork, exec and exit.

The messages are unpacked here and not by pyroute2, which takes about 0.1 ms for each and over
10 MiB to import. A daemon with ``--scope`` reads every fork on the machine, even beside eBPF.
"""

import ctypes
import errno
import socket
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dipecs_collector.linux.errors import INSTALL_SERVICE, is_out_of_resources
from dipecs_spec.protocols.sources import Unavailable

BUFFER_BYTES = 2 << 20
MAX_BATCH = 4096

FORK, EXEC, EXIT = 0x1, 0x2, 0x8000_0000
_NETLINK_CONNECTOR = 11
_CN_IDX_PROC = _CN_VAL_PROC = 1
_LISTEN, _IGNORE = 1, 2
_NLMSG_DONE = 3
_SO_ATTACH_FILTER, _SO_RCVBUFFORCE = 26, 33
_SO_MEMINFO, _MEMINFO = 55, struct.Struct("=32xI")  # the ninth counter is of dropped messages

# nlmsghdr, cn_msg, and the operation.
_REQUEST = struct.Struct("=IHHII IIIIHH I")
# After those two headers: what, cpu, time, and a thread and process id. A fork gives its parent's
# ids first, and then the child's.
_KIND_AT = 36
_EVENT = struct.Struct(f"={_KIND_AT}x I 16x II 4x")

_REMEDY = f"{INSTALL_SERVICE}, outside any container"


def probe() -> None:
    """Check that events arrive by starting a thread. In a container none do, or with host pids."""
    with subscription([FORK], threads=True) as connector:
        # The kernel queues the event before the thread runs, so there is nothing to wait for.
        thread = threading.Thread(target=lambda: None)
        thread.start()
        if any(child == thread.native_id for _, _, child in receive(connector)[0]):
            return
    raise Unavailable("the process connector is silent, as it is in a container", _REMEDY)


def receive(connector: socket.socket) -> tuple[list[tuple[int, int, int]], bool]:
    """Read queued events as (kind, pid, forked child), and return whether the queue is empty."""
    events: list[tuple[int, int, int]] = []
    for _ in range(MAX_BATCH):
        try:
            message, (sender, _) = connector.recvfrom(_EVENT.size)
        except BlockingIOError:
            return events, True
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
        else:
            if sender == 0 and len(message) == _EVENT.size:
                events.append(_EVENT.unpack(message))
    return events, False


def drops(connector: socket.socket) -> int:
    counters = connector.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO.size)
    return int(_MEMINFO.unpack(counters)[0])


@contextmanager
def subscription(kinds: Sequence[int], *, threads: bool = False) -> Iterator[socket.socket]:
    try:
        connector = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_CONNECTOR)
    except OSError as error:
        raise _unavailable(error) from None
    with connector:
        try:
            connector.setblocking(False)
            _attach_filter(connector, kinds, threads)
            try:
                connector.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, BUFFER_BYTES)
            except PermissionError:
                connector.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
            connector.bind((0, _CN_IDX_PROC))
            _request(connector, _LISTEN)
        except OSError as error:
            raise _unavailable(error) from None
        try:
            yield connector
        finally:
            # Before Linux 6.6, closing alone leaves the kernel making events for nobody.
            _request(connector, _IGNORE)


def _request(connector: socket.socket, operation: int) -> None:
    header = _REQUEST.size, _NLMSG_DONE, 0, 0, 0
    connector.send(_REQUEST.pack(*header, _CN_IDX_PROC, _CN_VAL_PROC, 0, 0, 4, 0, operation))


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
        ids_at = _EVENT.size - (8 if kind == FORK else 16)
        program += [
            (load, 0, 0, _KIND_AT),
            (if_equal, 0, 5, socket.htonl(kind)),  # a filter loads words as big-endian
            (load, 0, 0, ids_at),
            (to_x, 0, 0, 0),
            (load, 0, 0, ids_at + 4),
            (if_equal_x, 0, 0 if threads else 1, 0),
            (give, 0, 0, _EVENT.size),
        ]
    program.append((give, 0, 0, 0))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    descriptor = struct.pack("HP", len(program), ctypes.addressof(code))
    connector.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, descriptor)
