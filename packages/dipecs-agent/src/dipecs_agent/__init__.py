"""The decision backends of DiPECS: rules, next-app model and router.

The names here are public. The modules behind them may change.
"""

from dipecs_agent.model import NextAppModel
from dipecs_agent.router import DecisionRouter

__all__ = ["DecisionRouter", "NextAppModel"]
