"""The state that a decision sees besides its window. It holds ids and numbers only."""

from collections.abc import Iterable
from typing import Protocol

import attrs

from dipecs_spec.decisions.context import StructuredContext
from dipecs_spec.decisions.intents import HeldBack, IntentBatch, Proposal
from dipecs_spec.decisions.warming import Allowance, LaunchCost
from dipecs_spec.fields import OPTIONAL, Probability
from dipecs_spec.host.memory import AppMemory, Resources
from dipecs_spec.sanitized import SystemStatus


@attrs.frozen
class Prediction:
    """A likely next app. ``reasons`` are phrases like "often follows kate", strongest first."""

    app: str
    probability: Probability
    reasons: tuple[str, ...] = attrs.field(default=(), metadata=OPTIONAL)


@attrs.frozen(kw_only=True)
class Situation:
    """The machine's state as a window closes. Backends, policy and record all see this one."""

    focused: str | None = attrs.field(default=None, metadata=OPTIONAL)
    focused_is_running: bool = attrs.field(default=False, metadata=OPTIONAL)
    cannot_keep: bool = attrs.field(default=False, metadata=OPTIONAL)
    just_booted: bool = attrs.field(default=False, metadata=OPTIONAL)
    away: bool = attrs.field(default=False, metadata=OPTIONAL)
    system: SystemStatus | None = attrs.field(default=None, metadata=OPTIONAL)
    resources: Resources | None = attrs.field(default=None, metadata=OPTIONAL)
    forecast: tuple[Prediction, ...] = attrs.field(default=(), metadata=OPTIONAL)
    launches: tuple[LaunchCost, ...] = attrs.field(default=(), metadata=OPTIONAL)
    allowance: Allowance | None = attrs.field(default=None, metadata=OPTIONAL)
    running: tuple[AppMemory, ...] = attrs.field(default=(), metadata=OPTIONAL)


class Backend(Protocol):
    """A pure function from a window and its situation to proposals."""

    def __call__(
        self, context: StructuredContext, situation: Situation
    ) -> Iterable[Proposal | HeldBack]: ...


class Router(Protocol):
    def decide(self, context: StructuredContext, situation: Situation) -> IntentBatch: ...
