"""Keep the time at which a launch first used each MiB of each file."""

from collections import defaultdict
from collections.abc import Iterable

from dipecs_collector.profiling.trace import CHUNK_BYTES
from dipecs_spec.profiles import LAST_RANK


class FirstUses:
    def __init__(self) -> None:
        self._times: defaultdict[str, dict[int, float]] = defaultdict(dict)

    def note(self, path: str, offset: int, time: float) -> None:
        times, start = self._times[path], offset - offset % CHUNK_BYTES
        times[start] = min(time, times.get(start, time))

    def ranks(self, paths: Iterable[str]) -> dict[str, tuple[tuple[int, int], ...]]:
        """Return each file's ``first_use``. Unlike times, ranks compare across launches."""
        files = {path: sorted(self._times[path].items()) for path in paths}
        times = sorted(time for chunks in files.values() for _, time in chunks)
        rank = {time: place * LAST_RANK // len(times) for place, time in [*enumerate(times)][::-1]}
        return {
            path: tuple((offset, rank[time]) for offset, time in chunks)
            for path, chunks in files.items()
        }
