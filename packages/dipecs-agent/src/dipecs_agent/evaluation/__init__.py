"""Scores next-app predictors on a usage log. ``table`` reads such a log, and loads dateutil."""

from dipecs_agent.evaluation.scoring import (
    BASELINES,
    Evaluation,
    TooShort,
    calibration,
    evaluate,
    merge_repeats,
)
from dipecs_agent.evaluation.usage import MAX_PROBLEMS, ROLES, Usage

__all__ = [
    "BASELINES",
    "MAX_PROBLEMS",
    "ROLES",
    "Evaluation",
    "TooShort",
    "Usage",
    "calibration",
    "evaluate",
    "merge_repeats",
]
