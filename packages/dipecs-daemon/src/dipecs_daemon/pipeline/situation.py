"""Builds the ``Situation`` that one owner's decisions see."""

import math

import attrs
import trio

from dipecs_core import Pipeline
from dipecs_daemon.clock import now_ms
from dipecs_daemon.hosts.base import Host
from dipecs_daemon.pipeline.model_store import ModelStore
from dipecs_spec import Allowance, SanitizedEvent, Situation
from dipecs_spec.sanitized import ResourceStatus, SystemStatus

#: With no activity for this long the user counts as away, and rechecks end.
AWAY_SECS = 1800
#: A decision goes on without measurements rather than wait longer for a slow disk.
SURVEY_SECS = 3.0


class SituationReader:
    def __init__(self, pipeline: Pipeline, model: ModelStore, host: Host) -> None:
        self._presence = pipeline.presence
        self._model = model
        self._host = host
        self._active_at = -math.inf

    def note(self, event: SanitizedEvent) -> None:
        if not isinstance(event.event_type, SystemStatus | ResourceStatus):
            self._active_at = trio.current_time()

    def from_events(self) -> Situation:
        """What the events and the model tell, with nothing measured."""
        idle = trio.current_time() - self._active_at > AWAY_SECS
        return self._presence.situation(self._model.forecast(now_ms()), idle=idle)

    async def survey(self, situation: Situation | None = None) -> Situation:
        """Add measurements of memory and the page cache. The default is ``from_events``."""
        situation = situation or self.from_events()
        with trio.move_on_after(SURVEY_SECS):
            return await self._host.survey(situation)
        return attrs.evolve(situation, allowance=Allowance(bytes_left=0, unmeasured=True))
