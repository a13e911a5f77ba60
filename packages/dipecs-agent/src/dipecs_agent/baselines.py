"""The simple predictors that the model is measured beside. None ranks the current app."""

from collections import Counter, defaultdict
from itertools import islice


class MostRecent:
    def __init__(self) -> None:
        self._apps: dict[str, None] = {}

    def observe(self, app: str, timestamp_ms: int) -> None:
        self._apps.pop(app, None)
        self._apps[app] = None

    def rank(self, n: int) -> list[str]:
        return list(islice(reversed(self._apps), 1, n + 1))


class Markov:
    """What most often followed the last ``order`` apps, then fewer, down to plain frequency."""

    def __init__(self, order: int) -> None:
        self._order = order
        self._recent: tuple[str, ...] = ()
        self._counts: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)

    def observe(self, app: str, timestamp_ms: int) -> None:
        for context in self._contexts():
            self._counts[context][app] += 1
        self._recent = (*self._recent[-self._order - 1 :], app)

    def rank(self, n: int) -> list[str]:
        ranking = dict.fromkeys(self._recent[-1:])
        for context in self._contexts():
            ranking.update((app, None) for app, _ in self._counts[context].most_common(n + 1))
        return list(ranking)[1 : n + 1]

    def _contexts(self) -> list[tuple[str, ...]]:
        known = len(self._recent)
        return [self._recent[start:] for start in range(max(0, known - self._order), known + 1)]


class MostFrequent(Markov):
    def __init__(self) -> None:
        super().__init__(0)
