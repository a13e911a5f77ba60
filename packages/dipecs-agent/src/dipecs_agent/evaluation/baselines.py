"""The simple predictors that the model is measured beside. None ranks the current app."""

from collections import Counter, defaultdict
from heapq import nlargest
from itertools import islice

#: Only so many of the latest apps are ranked, which keeps a log of endless names linear in time.
MAX_RANKED = 1000
#: A chain with more (context, next app) pairs than this keeps the commoner half.
MAX_PAIRS = 200_000


class MostRecent:
    def __init__(self) -> None:
        self._apps: dict[str, None] = {}

    def observe(self, app: str, timestamp_ms: int) -> None:
        self._apps.pop(app, None)
        self._apps[app] = None
        if len(self._apps) > MAX_RANKED + 1:
            del self._apps[next(iter(self._apps))]

    def rank(self, n: int) -> list[str]:
        return list(islice(reversed(self._apps), 1, n + 1))


class Markov:
    """What most often followed the last ``order`` apps. Ties go to shorter contexts."""

    def __init__(self, order: int) -> None:
        self._order = order
        self._by_recency = MostRecent()
        self._recent: tuple[str, ...] = ()
        self._counts: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
        self._pairs = 0

    def observe(self, app: str, timestamp_ms: int) -> None:
        for context in self._contexts():
            counts = self._counts[context]
            self._pairs += app not in counts
            counts[app] += 1
        if self._pairs > MAX_PAIRS:
            self._drop_rare_pairs()
        self._by_recency.observe(app, timestamp_ms)
        self._recent = (*self._recent[-self._order - 1 :], app)

    def rank(self, n: int) -> list[str]:
        ranking = self._by_recency.rank(MAX_RANKED)
        for context in reversed(self._contexts()):
            ranking.sort(key=self._counts[context].__getitem__, reverse=True)
        return ranking[:n]

    def _drop_rare_pairs(self) -> None:
        pairs = ((n, key, app) for key, apps in self._counts.items() for app, n in apps.items())
        kept = nlargest(MAX_PAIRS // 2, pairs, key=lambda pair: pair[0])
        self._counts, self._pairs = defaultdict(Counter), len(kept)
        for count, context, app in kept:
            self._counts[context][app] = count

    def _contexts(self) -> list[tuple[str, ...]]:
        known = len(self._recent)
        return [self._recent[start:] for start in range(max(0, known - self._order), known + 1)]
