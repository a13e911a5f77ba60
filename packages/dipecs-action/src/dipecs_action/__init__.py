"""The executors of DiPECS: warm, keep and release.

The names here are public. The modules behind them may change.
"""

from dipecs_action.dispatch import ActionExecutor
from dipecs_action.warm import Warmer

__all__ = ["ActionExecutor", "Warmer"]
