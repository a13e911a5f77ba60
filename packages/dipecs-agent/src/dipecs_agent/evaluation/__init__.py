"""Scores next-app predictors on a usage log. ``table`` reads such a log, and loads dateutil."""

from dipecs_agent.evaluation.scoring import (
    BASELINES,
    Evaluation,
    NoSwitches,
    calibration,
    evaluate,
    merge_repeats,
)
from dipecs_agent.evaluation.usage import COLUMN_ROLES, MAX_PROBLEMS, UsageLog

__all__ = [
    "BASELINES",
    "COLUMN_ROLES",
    "MAX_PROBLEMS",
    "Evaluation",
    "NoSwitches",
    "UsageLog",
    "calibration",
    "evaluate",
    "merge_repeats",
]
