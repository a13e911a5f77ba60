"""Language models as a backend. Only making an ``LlmClient`` needs the ``llm`` extra."""

from dipecs_agent.llm.backend import LlmBackend, NotAsked, ReplayRouter
from dipecs_agent.llm.client import LlmClient
from dipecs_agent.llm.comparison import ModelComparison, compare_models, sample_cases
from dipecs_agent.llm.errors import LlmError, LlmSetupError
from dipecs_agent.llm.limits import DailyRequests
from dipecs_agent.llm.providers import ChatMessage
from dipecs_agent.llm.question import Question, object_schema

__all__ = [
    "ChatMessage",
    "DailyRequests",
    "LlmBackend",
    "LlmClient",
    "LlmError",
    "LlmSetupError",
    "ModelComparison",
    "NotAsked",
    "Question",
    "ReplayRouter",
    "compare_models",
    "object_schema",
    "sample_cases",
]
