"""Language models as a backend. Only making an ``LlmClient`` needs the ``llm`` extra."""

from dipecs_agent.llm.budget import Spending
from dipecs_agent.llm.client import LlmClient
from dipecs_agent.llm.comparison import Comparison, compare, sample_cases
from dipecs_agent.llm.consultant import Consultant, NotAsked
from dipecs_agent.llm.errors import LlmError, LlmSetupError
from dipecs_agent.llm.providers import Message
from dipecs_agent.llm.question import Question
from dipecs_agent.llm.waiting_router import WaitingRouter

__all__ = [
    "Comparison",
    "Consultant",
    "LlmClient",
    "LlmError",
    "LlmSetupError",
    "Message",
    "NotAsked",
    "Question",
    "Spending",
    "WaitingRouter",
    "compare",
    "sample_cases",
]
