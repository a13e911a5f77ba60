"""Which backends a router asks."""

from dipecs_agent.memory_planner import MemoryPlanner
from dipecs_agent.router import Route
from dipecs_agent.warming_planner import WarmingPlanner
from dipecs_daemon.config import Config
from dipecs_spec.intents import DecisionRoute


def local_routes(config: Config) -> tuple[Route, ...]:
    local = DecisionRoute.LOCAL_EVALUATOR
    return (
        Route(local, "warming", "it weighs what to warm", WarmingPlanner(config.warming)),
        Route(local, "memory", "it weighs what to keep", MemoryPlanner(config.memory)),
    )
