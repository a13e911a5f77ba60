"""Scores next-app predictors on a usage log. ``usage_table`` reads such a log."""

from dipecs_agent.evaluation.scoring import Evaluation, NoSwitches, evaluate, merge_repeats
from dipecs_agent.evaluation.usage import COLUMN_ROLES, MAX_PROBLEMS, UsageLog

__all__ = [
    "COLUMN_ROLES",
    "MAX_PROBLEMS",
    "Evaluation",
    "NoSwitches",
    "UsageLog",
    "evaluate",
    "merge_repeats",
]
