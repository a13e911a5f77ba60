"""Launches, and when each becomes an event."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

import attrs

from dipecs_collector.linux.clock import now_ms
from dipecs_spec.host.processes import AppProcess
from dipecs_spec.raw import AppExited, AppLaunched

SHORT_LIVED_SECS = 2.0
#: For each user.
MAX_UNSENT = 1024
MAX_MARKS = 8


@attrs.define(eq=False, kw_only=True)
class Launch:
    """``began`` is on the monotonic clock. It is None for what ran before the tracker did."""

    app: str
    uid: int
    root: int
    began: float | None
    has_entry: bool
    is_desktop: bool
    #: What the launch's orphans are recognised by.
    marks: tuple[str, ...] = attrs.field(default=(), repr=False)
    members: dict[int, AppProcess] = attrs.Factory(dict)


@attrs.frozen
class Report:
    """``pid`` is the root of the launch."""

    event: AppLaunched | AppExited
    uid: int
    pid: int


class Launches:
    def __init__(self) -> None:
        self._reports: defaultdict[int, deque[Report]] = defaultdict(
            lambda: deque(maxlen=MAX_UNSENT)
        )
        #: Roots of new launches, whether or not they will last. The tracker takes them at once.
        self.started: deque[AppProcess] = deque()
        #: Launches that have turned out to be another's helpers, examined before their host.
        self.strays: list[Launch] = []
        self.short_lived = 0
        #: The launches that are no event yet, each with the time at which it becomes one.
        self.on_trial: dict[Launch, float] = {}
        self._by_app: dict[tuple[int, str], dict[Launch, None]] = {}
        self._by_mark: dict[tuple[int, str], Launch] = {}
        self._reported: set[tuple[int, str]] = set()
        self._emptied: dict[Launch, None] = {}

    def __iter__(self) -> Iterator[Launch]:
        for launches in self._by_app.values():
            yield from launches

    def by_app(self) -> list[list[Launch]]:
        return [list(launches) for launches in self._by_app.values()]

    def open(self, launch: Launch) -> None:
        key = launch.uid, launch.app
        self._by_app.setdefault(key, {})[launch] = None
        if launch.is_desktop:
            return
        if launch.began is None:
            self._reported.add(key)
        else:
            self.on_trial[launch] = launch.began + (0 if launch.has_entry else SHORT_LIVED_SECS)
            self.started.append(launch.members[launch.root])

    def mark(self, launch: Launch, marks: Iterable[str]) -> None:
        for mark in marks:
            if len(launch.marks) < MAX_MARKS and mark not in launch.marks:
                launch.marks += (mark,)
                earlier = self._by_mark.get((launch.uid, mark))
                if earlier and self._is_stray(earlier, launch):
                    self.strays.append(earlier)
                self._by_mark[launch.uid, mark] = launch

    def _is_stray(self, launch: Launch, host: Launch) -> bool:
        root = launch.members.get(launch.root)
        return (
            root is not None
            and launch.app != host.app
            and launch in self.on_trial
            and not launch.has_entry
            and any(each.id.start_ticks <= root.id.start_ticks for each in host.members.values())
        )

    def marked(self, uid: int, mark: str) -> Launch | None:
        """The newest launch with this mark."""
        return self._by_mark.get((uid, mark))

    def leave(self, launch: Launch, pid: int) -> None:
        del launch.members[pid]
        if not launch.members:
            self._emptied[launch] = None

    @property
    def has_emptied(self) -> bool:
        return bool(self._emptied)

    @property
    def is_exit_due(self) -> bool:
        """Whether ``settle`` would report that an app has ended."""
        return any(
            (key := (launch.uid, launch.app)) in self._reported
            and not any(other.members for other in self._by_app[key])
            for launch in self._emptied
        )

    def settle(self, now: float) -> None:
        timestamp_ms = now_ms()
        for launch, due in list(self.on_trial.items()):
            if launch.has_entry or (due <= now and launch.members):
                del self.on_trial[launch]
                self._reported.add((launch.uid, launch.app))
                members = launch.members
                pid = launch.root if launch.root in members else next(iter(members), launch.root)
                event = AppLaunched(timestamp_ms=timestamp_ms, package_name=launch.app, pid=pid)
                self._reports[launch.uid].append(Report(event, launch.uid, pid))
        for launch in self._emptied:
            if not launch.members:
                self._close(launch, timestamp_ms)
        self._emptied.clear()

    def take_reports(self) -> list[Report]:
        reports = [report for queue in self._reports.values() for report in queue]
        self._reports.clear()
        return reports

    def _close(self, launch: Launch, timestamp_ms: int) -> None:
        key = launch.uid, launch.app
        if self.on_trial.pop(launch, None) is not None:
            self.short_lived += 1
        others = self._by_app[key]
        del others[launch]
        heir = next(reversed(others), None)
        for mark in launch.marks:
            if self._by_mark.get((launch.uid, mark)) is launch:
                del self._by_mark[launch.uid, mark]
                if heir and mark in heir.marks:
                    self._by_mark[launch.uid, mark] = heir
        if heir:
            return
        del self._by_app[key]
        if key in self._reported:
            self._reported.remove(key)
            event = AppExited(timestamp_ms=timestamp_ms, package_name=launch.app)
            self._reports[launch.uid].append(Report(event, launch.uid, launch.root))
