"""Which backends a router asks."""

from dipecs_agent import MemoryPlanner, Route, WarmingPlanner
from dipecs_daemon.config.schema import Config
from dipecs_spec import DecisionRoute


def local_routes(config: Config) -> tuple[Route, ...]:
    local = DecisionRoute.LOCAL_EVALUATOR
    return (
        Route(local, "warming", "it weighs what to warm", WarmingPlanner(config.warming)),
        Route(local, "memory", "it weighs what to keep", MemoryPlanner(config.memory)),
    )
