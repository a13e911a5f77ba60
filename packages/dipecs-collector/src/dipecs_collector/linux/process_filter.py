"""The maps that tell processes.bpf.c which processes to report."""

import os
from collections.abc import Iterable, Sequence
from typing import Protocol

from dipecs_collector._native import lib

MAPS = ("variables", "names", "followed", "in_scope", "processes")


class PidSet(Protocol):
    def __contains__(self, pid: int, /) -> bool: ...
    def add(self, pid: int, /) -> None: ...
    def discard(self, pid: int, /) -> None: ...


class _PidMap:
    """A full map takes no more pids. The next scan then finds what became of those."""

    def __init__(self, fd: int) -> None:
        self._fd = fd

    def __contains__(self, pid: int) -> bool:
        return bool(lib.dp_bpf_element(lib.DP_MAP_LOOKUP, self._fd, pid, 0) >= 0)

    def add(self, pid: int) -> None:
        lib.dp_bpf_element(lib.DP_MAP_UPDATE, self._fd, pid, 1)

    def discard(self, pid: int) -> None:
        lib.dp_bpf_element(lib.DP_MAP_DELETE, self._fd, pid, 0)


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
        self._variables, self._names, followed, in_scope, _ = descriptors[-len(MAPS) :]
        #: Each exec and the exit of these processes are reported.
        self.followed = _PidMap(followed)
        #: The kernel adds the children of these processes as they fork.
        self.in_scope = _PidMap(in_scope)
        self._kinds: dict[int, int] = {}
        self._counted = 0

    def limit_to_scope(self) -> None:
        lib.dp_bpf_element(lib.DP_MAP_UPDATE, self._variables, lib.DP_IS_SCOPED, 1)

    def set_names(self, apps: Iterable[str], interpreters: Iterable[str]) -> None:
        """Report an exec of these apps at once, and look for them in interpreters' arguments."""
        kinds = dict.fromkeys(map(name_hash, apps), lib.DP_NAMES_APP)
        kinds |= dict.fromkeys(map(name_hash, interpreters), lib.DP_NAMES_INTERPRETER)
        kinds.pop(0, None)
        for name in self._kinds.keys() - kinds.keys():
            lib.dp_bpf_element(lib.DP_MAP_DELETE, self._names, name, 0)
        for name, kind in kinds.items() - self._kinds.items():
            lib.dp_bpf_element(lib.DP_MAP_UPDATE, self._names, name, kind)
        self._kinds = kinds

    def take_short_lived(self) -> int:
        """How many commands have ended unreported since the last call."""
        total: int = lib.dp_bpf_element(lib.DP_MAP_LOOKUP, self._variables, lib.DP_SHORT_LIVED, 0)
        new, self._counted = (total - self._counted) % 2**32, total
        return new
