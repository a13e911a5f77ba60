"""The maps that tell processes.bpf.c which processes to report."""

import contextlib
import os
import struct
import sys
from collections.abc import Iterable, Sequence
from typing import Protocol

from dipecs_collector._native import lib
from dipecs_collector.linux.bpf_map import HashMap

MAPS = ("variables", "names", "followed", "in_scope", "processes")
_NUMBER = struct.Struct("I")


class PidSet(Protocol):
    def __contains__(self, pid: int, /) -> bool: ...
    def add(self, pid: int, /) -> None: ...
    def discard(self, pid: int, /) -> None: ...


class _NumberMap:
    """A map of 32-bit numbers. What a full one leaves out is found later, by a scan or a timer."""

    def __init__(self, fd: int) -> None:
        self._map = HashMap(fd, _NUMBER.size, _NUMBER.size)

    def __contains__(self, key: int) -> bool:
        return self._map.get(_NUMBER.pack(key)) is not None

    def __getitem__(self, key: int) -> int:
        return int.from_bytes(self._map.get(_NUMBER.pack(key)) or b"", sys.byteorder)

    def add(self, key: int, value: int = 1) -> None:
        with contextlib.suppress(OSError):
            self._map.set(_NUMBER.pack(key), _NUMBER.pack(value))

    def discard(self, key: int) -> None:
        self._map.discard(_NUMBER.pack(key))


def name_hash(path: str) -> int:
    """Hash a base name without digits, dots and dashes, so that a new version still matches."""
    value = 0
    for byte in os.fsencode(path).rpartition(b"/")[2]:
        if byte > ord("9"):
            value = (value ^ byte) * lib.DP_HASH_PRIME & 0xFFFF_FFFF
    return value


class ProcessFilter:
    """``descriptors`` end with those of ``MAPS``."""

    def __init__(self, descriptors: Sequence[int]) -> None:
        self._variables, self._names, followed, in_scope, _ = map(
            _NumberMap, descriptors[-len(MAPS) :]
        )
        #: Each exec and the exit of these processes are reported.
        self.followed = followed
        #: The kernel adds the children of these processes as they fork.
        self.in_scope = in_scope
        self._kinds: dict[int, int] = {}
        self._counted = 0

    def limit_to_scope(self) -> None:
        self._variables.add(lib.DP_IS_SCOPED)

    def set_names(self, apps: Iterable[str], interpreters: Iterable[str]) -> None:
        """Report an exec of these apps at once, and look for them in interpreters' arguments."""
        kinds = dict.fromkeys(map(name_hash, apps), lib.DP_NAMES_APP)
        kinds |= dict.fromkeys(map(name_hash, interpreters), lib.DP_NAMES_INTERPRETER)
        kinds.pop(0, None)
        for name in self._kinds.keys() - kinds.keys():
            self._names.discard(name)
        for name, kind in kinds.items() - self._kinds.items():
            self._names.add(name, kind)
        self._kinds = kinds

    def take_short_lived(self) -> int:
        """How many commands have ended unreported since the last call."""
        total = self._variables[lib.DP_SHORT_LIVED]
        new, self._counted = (total - self._counted) % 2**32, total
        return new
