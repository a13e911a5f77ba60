"""Medians with their spread, and Markdown tables of them."""

import statistics
from collections.abc import Iterable, Sequence

from tools.benchmarks.bar_chart import Bar


def bar(values: Sequence[float]) -> Bar:
    return Bar(statistics.median(values), min(values), max(values))


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, then the least and the greatest."""
    median, low, high = (f"{f(values):.{digits}f}" for f in (statistics.median, min, max))
    return median if len(values) == 1 else f"{median} ({low} to {high})"


def verdict(is_met: bool) -> str:
    return "met" if is_met else "missed"


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n| {' | '.join(heads)} |\n|{'---|' * len(heads)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
