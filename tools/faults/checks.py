"""Findings that are a list of things that had to come true."""

import contextlib
from collections.abc import Callable, Mapping

from tests.support.daemon import wait_for
from tools.faults.finding import Finding


def comes_true(condition: Callable[[], object]) -> bool:
    with contextlib.suppress(AssertionError):
        return bool(wait_for(condition))
    return False


def all_of(what: str, checks: Mapping[str, bool]) -> Finding:
    told = ", ".join(check if held else f"**not**: {check}" for check, held in checks.items())
    return Finding(what, told, "all", all(checks.values()))
