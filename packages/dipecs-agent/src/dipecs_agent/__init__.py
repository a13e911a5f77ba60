"""The decision backends of DiPECS: rules, next-app model and router."""

from dipecs_agent.model.next_app import NextAppModel
from dipecs_agent.planners.memory import MemoryPlanner
from dipecs_agent.planners.warming import WarmingPlanner
from dipecs_agent.router import RULE_ROUTE, DecisionRouter, Route, as_intent

__all__ = [
    "RULE_ROUTE",
    "DecisionRouter",
    "MemoryPlanner",
    "NextAppModel",
    "Route",
    "WarmingPlanner",
    "as_intent",
]
