"""Find the ranges of files that a launch read with read(), from its descriptors' offsets."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

import attrs

from dipecs_collector.linux import procfs
from dipecs_spec.host.processes import ProcessId
from dipecs_spec.host.ranges import Ranges, merge
from dipecs_spec.profiles import MAX_PROFILE_FILES

#: What a process may read from elsewhere between two samples, such as its settings.
_OTHER_BYTES = 2 << 20


@attrs.frozen
class _Sample:
    """A process's offsets by descriptor and path, and its ``rchar`` before and after them."""

    before: int = 0
    offsets: dict[tuple[str, str], int] = attrs.Factory(dict)
    after: int = 0


class ReadOffsets:
    """Accumulates, by path, the ranges that offsets have advanced over between samples.

    A seek moves an offset too, and ``rchar`` also counts pipes. So an advance counts only if the
    two agree: the process read as much as its offsets advanced, and little more.
    """

    def __init__(self) -> None:
        self.ranges: defaultdict[str, Ranges] = defaultdict(tuple)
        self._samples: dict[ProcessId, _Sample] = {}

    def sample(self, process: ProcessId, here: Callable[[str], str | None]) -> None:
        pid, last = process.pid, self._samples.get(process, _Sample())
        if (before := procfs.copied_bytes(pid)) == last.before:
            return
        offsets = {}
        for fd, name in procfs.open_files(pid):
            with suppress(OSError):
                if path := here(name):
                    offsets[fd, path] = procfs.file_offset(pid, fd)
        now = self._samples[process] = _Sample(before, offsets, procfs.copied_bytes(pid))
        steps = [
            (key[1], start, end - start)
            for key, end in offsets.items()
            if end > (start := last.offsets.get(key, 0))
        ]
        advance = sum(length for _, _, length in steps)
        at_least, at_most = now.before - last.after, now.after - last.before
        if advance <= at_most and at_least <= advance * 1.1 + _OTHER_BYTES:
            for path, start, length in steps:
                if path in self.ranges or len(self.ranges) < MAX_PROFILE_FILES:
                    self.ranges[path] = merge([*self.ranges[path], (start, length)])
