"""Teaches one owner's next-app model from sanitized events, and keeps it across restarts."""

import logging
from collections.abc import Iterable

import attrs

from dipecs_agent.model import NextAppModel
from dipecs_daemon import clock
from dipecs_spec.catalog import Table
from dipecs_spec.codec import FormatError
from dipecs_spec.sanitized import AppLaunched, AppTransition, Notification, SanitizedEvent
from dipecs_spec.situation import Prediction
from dipecs_spec.vocabulary import Transition

FORECAST_LENGTH = 8
_KEY = "next-app"

log = logging.getLogger(__name__)


@attrs.frozen
class StoredModel:
    """``learned_until_ms`` is the time of the last event that the model has seen."""

    model: str
    learned_until_ms: int


class Habits:
    def __init__(self, table: Table[StoredModel], started_ms: int) -> None:
        self._table = table
        self._model = NextAppModel()
        self._until_ms: int | None = None
        self._seen_before_ms = float("-inf")
        self._is_saved = True
        if stored := table.get(_KEY):
            try:
                self._model = NextAppModel.loads(stored.model)
            except FormatError as error:
                log.warning("the stored model is damaged, so a new one is begun: %s", error)
            else:
                # An events file is read from its start again after a restart.
                self._until_ms = stored.learned_until_ms
                self._seen_before_ms = min(stored.learned_until_ms, started_ms)

    def learn(self, event: SanitizedEvent) -> None:
        kind, time_ms = event.event_type, event.timestamp_ms
        # A clock that has been set back dates new events before that time as well.
        if time_ms <= self._seen_before_ms <= clock.now_ms():
            return
        if isinstance(kind, Notification) and not kind.is_ongoing:
            self._model.notified(kind.source_package, time_ms)
        elif isinstance(kind, AppLaunched) or (
            isinstance(kind, AppTransition) and kind.transition is Transition.FOREGROUND
        ):
            self._model.observe(kind.package_name, time_ms)
            self._until_ms = time_ms
            self._is_saved = False

    def study(self, uses: Iterable[tuple[str, int]]) -> None:
        """Learn a recording's switches, even those from before what has been seen live."""
        for app, time_ms in uses:
            self._model.observe(app, time_ms)
            self._until_ms = max(time_ms, self._until_ms or time_ms)
            self._is_saved = False

    def forecast(self, now_ms: int, length: int = FORECAST_LENGTH) -> tuple[Prediction, ...]:
        return self._model.forecast(length, now_ms)

    def save(self) -> None:
        """Writes only if something was learned since the last time."""
        if not self._is_saved and self._until_ms is not None:
            self._table[_KEY] = StoredModel(self._model.dumps(), self._until_ms)
            self._is_saved = True

    def forget(self, app: str | None) -> None:
        if app is None:
            self._model = NextAppModel()
        else:
            self._model.forget(app)
        self._is_saved = False
        self.save()
