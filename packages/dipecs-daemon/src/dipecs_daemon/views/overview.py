"""What ``top``, ``report`` and ``metrics`` are drawn from."""

import attrs

from dipecs_daemon.control.messages import History, Status
from dipecs_spec import DecisionOutcome, DecisionRecord, Situation

QUIET = frozenset({DecisionOutcome.NOTHING_TO_DO})
EVENTFUL = frozenset(DecisionOutcome) - QUIET


@attrs.frozen
class Present:
    status: Status
    situation: Situation
    decisions: tuple[DecisionRecord, ...]


@attrs.frozen
class Past:
    status: Status
    history: History
    decisions: tuple[DecisionRecord, ...]
