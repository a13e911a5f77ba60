"""Bar charts by day, as inline SVG."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from xml.etree.ElementTree import Element

import attrs

from dipecs_daemon.views.markup import tag

_WIDTH, _HEIGHT = 480, 190
_LEFT, _TOP, _BOTTOM = 70, 10, 24
_PLOT_WIDTH, _PLOT_HEIGHT = _WIDTH - _LEFT - 18, _HEIGHT - _TOP - _BOTTOM
_MAX_DAY_LABELS = 6


@attrs.frozen
class Series:
    """``style`` is a CSS class. A day with no value has no bar."""

    name: str
    style: str
    values: Mapping[date, float]


@attrs.frozen
class Chart:
    """Series are stacked. ``units`` gives each unit's size in the series' values."""

    title: str
    note: str
    series: Sequence[Series]
    units: Mapping[str, float]
    ceiling: float | None = None


def figure(chart: Chart, days: Sequence[date]) -> Element:
    legend = [tag("span", each.name, class_=f"key {each.style}") for each in chart.series]
    caption = tag(
        "figcaption", tag("h3", chart.title), tag("p", chart.note, *legend * (len(legend) > 1))
    )
    if not any(day in each.values for each in chart.series for day in days):
        return tag("figure", caption, tag("p", "Nothing measured yet", class_="empty"))
    drawing = tag(
        "svg",
        *_drawing(chart, days),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=f"{chart.title} by day",
    )
    return tag("figure", caption, drawing)


def _drawing(chart: Chart, days: Sequence[date]) -> Iterator[Element]:
    totals = [sum(each.values.get(day, 0) for each in chart.series) for day in days]
    highest = chart.ceiling or max(totals) or min(chart.units.values())
    fitting = [unit for unit, scale in chart.units.items() if scale <= highest]
    unit = fitting[-1] if fitting else next(iter(chart.units))
    scale = chart.units[unit]
    step = _round_step(highest / scale) * scale
    steps = math.ceil(highest / step - 1e-9)

    def y(value: float) -> float:
        return round(_TOP + _PLOT_HEIGHT * (1 - value / (step * steps)), 1)

    for value in (step * number for number in range(steps + 1)):
        yield tag("line", x1=_LEFT, x2=_LEFT + _PLOT_WIDTH, y1=y(value), y2=y(value))
        label = f"{value / scale:g}{unit}"
        yield tag("text", label, x=_LEFT - 8, y=y(value) + 4, text_anchor="end")
    yield from _bars(chart, days, y, lambda value: f"{round(value / scale, 2):g}{unit}")


def _bars(
    chart: Chart, days: Sequence[date], y: Callable[[float], float], told: Callable[[float], str]
) -> Iterator[Element]:
    slot = _PLOT_WIDTH / len(days)
    for number, day in enumerate(days):
        left, base = _LEFT + number * slot, 0.0
        if (len(days) - 1 - number) % math.ceil(len(days) / _MAX_DAY_LABELS) == 0:
            x = round(left + slot / 2, 1)
            yield tag("text", f"{day:%b} {day.day}", x=x, y=_HEIGHT - 6, text_anchor="middle")
        for series in (each for each in chart.series if day in each.values):
            value = series.values[day]
            height = max(1, round(y(base) - y(base + value), 1))  # a measured zero is a sliver
            yield tag(
                "rect",
                tag("title", f"{day}: {told(value)} {series.name}"),
                class_=series.style,
                x=round(left + slot * 0.14, 1),
                y=round(y(base) - height, 1),
                width=round(slot * 0.72, 1),
                height=height,
            )
            base += value


def _round_step(highest: float) -> float:
    """A round distance between grid lines, for at most four of them."""
    power = 10.0 ** math.floor(math.log10(highest / 4))
    factors = (1, 2, 5, 10) if power == 1 else (1, 2, 2.5, 5, 10)  # counts have no halves
    return next(power * factor for factor in factors if power * factor * 4 >= highest)
