"""Trace what a launch's processes use, with native/bpf/launches.bpf.c. The methods block."""

import itertools
import os
import struct
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum

import attrs

from dipecs_collector.linux import bpf
from dipecs_collector.linux.bpf_map import HashMap
from dipecs_collector.linux.procfs import PAGE
from dipecs_spec.host.ranges import from_flags
from dipecs_spec.protocols.sources import Unavailable

CHUNK_BYTES = 1 << 20

_NUMBER = struct.Struct("=I")
_LAUNCH = struct.Struct("=5I")
_MEMBER = struct.Struct("=2I")
_KEY = struct.Struct("=IIQ")
_CHUNK = struct.Struct("=QQ")
_USE = struct.Struct("=Q4I6i320s")
_MAPS = {
    "launches": (_NUMBER, _LAUNCH),
    "members": (_NUMBER, _MEMBER),
    "paths": (_KEY, _USE),
    "chunks": (_KEY, _CHUNK),
    "early": (_KEY, _USE),
}
_STANDING = "dipecs_load"
_BASIC = ("dipecs_fork", "dipecs_syscall")
#: Their tracepoints came with Linux 6.12.
_EXACT = ("dipecs_read", "dipecs_map", "dipecs_fault")
_FLAGS = bytes.maketrans(b"01", b"\0\1")


class Kind(IntEnum):
    FILE = 0
    FOLDER = 1
    PROBE = 2


@attrs.frozen(kw_only=True, repr=False)
class Use:
    """The first use of a path, at a time of ``time.monotonic``.

    ``path`` is below the root of the file system ``device``. With no device, it is as the process
    wrote it, in ``mount_namespace``. ``chunks`` has the time and the ranges of each MiB that was
    used, and is None where those are not known.
    """

    kind: Kind
    time: float
    path: str
    device: str | None
    mount_namespace: int
    uid: int
    #: The process, and perhaps its ancestors.
    lineage: tuple[int, ...]
    chunks: list[tuple[float, list[tuple[int, int]]]] | None = None


class Tracer:
    """The loaded programs. All but one are attached only while a launch is traced."""

    def __init__(self, descriptors: dict[str, int]) -> None:
        self.maps = {
            name: HashMap(descriptors[name], key.size, value.size)
            for name, (key, value) in _MAPS.items()
        }
        self.is_exact = _EXACT[0] in descriptors
        self._programs = [descriptors[name] for name in (*_BASIC, *_EXACT) if name in descriptors]
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._links = ExitStack()
        self._traces = 0

    @contextmanager
    def trace(self, uid: int) -> Iterator["Trace"]:
        with self._attached():
            trace = Trace(self, _NUMBER.pack(next(self._numbers)), uid)
            try:
                yield trace
            finally:
                trace.erase()

    @contextmanager
    def _attached(self) -> Iterator[None]:
        with self._lock, ExitStack() as links:
            if not self._traces:
                for program in self._programs:
                    links.enter_context(bpf.linked(program))
                self._links = links.pop_all()
            self._traces += 1
        try:
            yield
        finally:
            with self._lock:
                self._traces -= 1
                if not self._traces:
                    self._links.close()


@contextmanager
def loaded_tracer() -> Iterator[Tracer]:
    """Load the programs that this kernel has tracepoints for, or raise ``Unavailable``."""
    names = (*_MAPS, _STANDING, *_BASIC)
    with ExitStack() as stack:
        try:
            descriptors = stack.enter_context(bpf.loaded("launches", (*names, *_EXACT)))
        except Unavailable:
            descriptors = stack.enter_context(bpf.loaded("launches", names))
        try:
            stack.enter_context(bpf.linked(descriptors[_STANDING]))
        except OSError as error:
            raise bpf.explain(error.errno or 0) from None
        yield Tracer(descriptors)


class Trace:
    """One launch. A process that is added brings its later children along."""

    def __init__(self, tracer: Tracer, number: bytes, uid: int) -> None:
        self._maps, self._is_exact = tracer.maps, tracer.is_exact
        self._number = number
        self._uid = uid
        self._maps["launches"].set(number, _LAUNCH.pack(uid, PAGE.bit_length() - 1, 0, 0, 0))
        self._before = [_use(Kind.FILE, value) for _, value in self._maps["early"].items()]

    def add(self, pid: int, *, only_children: bool = False) -> None:
        self._maps["members"].set(_NUMBER.pack(pid), self._number + _NUMBER.pack(only_children))

    def remove(self, pid: int) -> None:
        """Stop tracing a process, unless another launch has taken it over."""
        members = self._maps["members"]
        for key, value in members.items(_NUMBER.pack(pid)):
            if value.startswith(self._number):
                members.discard(key)

    def is_complete(self) -> bool:
        """Whether the maps had room for everything."""
        launches = self._maps["launches"].items(self._number)
        return not any(_LAUNCH.unpack(value)[-1] for _, value in launches)

    def loaded_earlier(self, pids: Collection[int], since: float) -> list[Use]:
        """The files that these processes and their children loaded before they were added."""
        later = (_use(Kind.FILE, value) for _, value in self._maps["early"].items())
        return [
            use
            for use in {*self._before, *later}
            if use.uid == self._uid and use.time >= since and any(p in pids for p in use.lineage)
        ]

    def uses(self) -> Iterator[Use]:
        chunks = defaultdict(list)
        for key, value in self._maps["chunks"].items(self._number):
            (_, number, file), (time_ns, bits) = _KEY.unpack(key), _CHUNK.unpack(value)
            flags = f"{bits:b}"[::-1].encode().translate(_FLAGS)
            ranges = list(from_flags(flags, number * CHUNK_BYTES, CHUNK_BYTES // 64))
            chunks[file].append((time_ns / 1e9, ranges))
        is_exact = self._is_exact and self.is_complete()
        for key, value in self._maps["paths"].items(self._number):
            _, kind, file = _KEY.unpack(key)
            use = _use(Kind(kind), value)
            yield attrs.evolve(use, chunks=chunks[file]) if is_exact and kind == Kind.FILE else use

    def erase(self) -> None:
        self._maps["launches"].discard(self._number)
        for name in ("paths", "chunks"):
            for key, _ in self._maps[name].items(self._number):
                self._maps[name].discard(key)


def _use(kind: Kind, value: bytes) -> Use:
    time_ns, device, namespace, uid, size, *lineage, text = _USE.unpack(value)
    written, *names = os.fsdecode(text[: size - 1]).split("\0")
    if not (is_absolute := written.startswith("/")):
        written = "/" + "/".join(filter(None, (*reversed(names), written)))
    return Use(
        kind=kind,
        time=time_ns / 1e9,
        path=written,
        device=None if is_absolute else f"{device >> 20}:{device & 0xFFFFF}",
        mount_namespace=namespace,
        uid=uid,
        lineage=tuple(lineage),
    )
