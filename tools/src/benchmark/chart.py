# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Draws each row's ratio to stock as a bar, on a logarithmic scale, in SVG."""

import math
from collections.abc import Iterator, Mapping
from html import escape

from .report import MET, MISSED, UNDECIDED, Comparison, Instructions

TICKS = 0.25, 0.5, 1, 2, 4, 8
LABELS, PLOT, NOTES, LINE = 170, 500, 170, 20
COLOURS = {MET: "#0072b2", MISSED: "#d55e00", UNDECIDED: "#999999", None: "#999999"}
LEGEND = (
    "Times better than stock, on a model of the card. Blue meets its target (the stroke) and orange"
    " misses it. A line is the 95% interval."
)


def _x(ratio: float) -> float:
    """A ratio beyond the scale is drawn at its end."""
    low, high = TICKS[0], TICKS[-1]
    return round(LABELS + PLOT * math.log(min(max(ratio, low), high) / low, high / low), 1)


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y + 14}" {style}>{escape(text)}</text>'


def _upright(ratio: float, top: float, length: float, colour: str) -> str:
    return f'<path d="M{_x(ratio)} {top}v{length}" stroke="{colour}" stroke-width="1.5"/>'


def _row(name: str, result: Comparison | Instructions, y: int) -> Iterator[str]:
    if isinstance(result, Instructions):
        ratio, target, words = result.ratio, result.target, [result.outcome]
    else:
        ratio, target = result.speed, (result.target.speed or 0) if result.target else 0
        words = [result.verdict, result.outcome or ""]
    yield _text(LABELS - 10, y, name, 'text-anchor="end"')
    left, right = sorted((_x(1), _x(ratio or 1)))
    yield (
        f'<rect x="{left}" y="{y + 4}" width="{max(right - left, 2):.1f}" height="{LINE - 8}"'
        f' fill="{COLOURS[result.outcome]}"/>'
    )
    if result.interval:
        low, high = map(_x, result.interval)
        yield f'<path d="M{low} {y + LINE / 2}H{high}" stroke="#444444"/>'
    if target:
        yield _upright(target, y + 1, LINE - 2, "black")
    words.insert(0, f"{ratio:.2f}x" if ratio else "")
    yield _text(LABELS + PLOT + 10, y, ", ".join(filter(None, words)))


def chart(sections: Mapping[str, Mapping[str, Comparison | Instructions]]) -> str:
    """Takes the results under each heading."""
    parts, y = [_text(10, 6, LEGEND)], 2 * LINE
    for heading, results in sections.items():
        parts.append(_text(10, y, heading, 'font-weight="bold"'))
        y += LINE
        for tick in TICKS:
            parts.append(_text(_x(tick), y, f"{tick:g}x", 'text-anchor="middle"'))
            parts.append(_upright(tick, y + LINE, LINE * len(results), "#dddddd"))
        for name, result in results.items():
            y += LINE
            parts.extend(_row(name, result, y))
        y += 2 * LINE
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{LABELS + PLOT + NOTES}" height="{y}"'
            ' font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
