"""A chart of grouped bars with their ranges, as SVG."""

from collections.abc import Mapping, Sequence
from html import escape

import attrs

_COLOURS = ("#8c8c8c", "#e69f00", "#0072b2", "#9fd0c0", "#cc79a7")
_WIDTH, _LEFT, _RIGHT, _TOP, _ROW, _GAP = 720, 110, 56, 68, 15, 14


@attrs.frozen
class Bar:
    value: float
    low: float
    high: float


def bar_chart(title: str, series: Sequence[str], groups: Mapping[str, Sequence[Bar]]) -> str:
    scale = (_WIDTH - _LEFT - _RIGHT) / max(bar.high for bars in groups.values() for bar in bars)
    height = _TOP + len(groups) * (len(series) * _ROW + _GAP)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" role="img"'
        f' width="{_WIDTH}" font-family="sans-serif" font-size="12" fill="#222">',
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{_LEFT}" y="24" font-size="15" font-weight="bold">{escape(title)}</text>',
    ]
    for index, name in enumerate(series):
        x = _LEFT + 120 * index
        parts.append(f'<rect x="{x}" y="39" width="12" height="12" fill="{_COLOURS[index]}"/>')
        parts.append(f'<text x="{x + 17}" y="49">{escape(name)}</text>')
    y = _TOP
    for name, bars in groups.items():
        middle = y + len(bars) * _ROW // 2 + 3
        parts.append(f'<text x="{_LEFT - 10}" y="{middle}" text-anchor="end">{escape(name)}</text>')
        for colour, bar in zip(_COLOURS, bars, strict=False):
            width, low, high = (round(n * scale) for n in (bar.value, bar.low, bar.high))
            parts += [
                f'<rect x="{_LEFT}" y="{y}" width="{width}" height="{_ROW - 2}" fill="{colour}"/>',
                f'<path d="M{_LEFT + low} {y + 6.5}H{_LEFT + high}" stroke="#222"/>',
                f'<text x="{_LEFT + high + 6}" y="{y + 11}">{bar.value:.1f}</text>',
            ]
            y += _ROW
        y += _GAP
    return "\n".join([*parts, "</svg>\n"])
