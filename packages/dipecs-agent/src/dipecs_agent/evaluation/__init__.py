"""Scores next-app predictors on a usage log. ``table`` reads such a log, and loads dateutil."""

from dipecs_agent.evaluation.scoring import (
    BASELINES,
    TooShort,
    calibration,
    evaluate,
    merge_repeats,
)

__all__ = ["BASELINES", "TooShort", "calibration", "evaluate", "merge_repeats"]
