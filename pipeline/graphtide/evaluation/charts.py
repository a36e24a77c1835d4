"""The report's two kinds of chart, as inline SVG."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import numpy as np

WIDTH, HEIGHT = 320, 230
LEFT, RIGHT, TOP, BOTTOM = 50, 308, 24, 194
BAR_LEFT, BAR_RIGHT, BAR_PITCH = 112, 254, 24
COLOURS = ("#0b6fb8", "#e08a1e")
GREY, FAINT = "#a3aebb", "#e8ecf1"


class Series(NamedTuple):
    name: str
    xs: Sequence[float]
    ys: Sequence[float | None]
    guide: bool = False


def bar_chart(bars: Sequence[tuple[str, float]], interval: tuple[float, float]) -> str:
    """The first bar is highlighted and carries the interval."""
    scale = (BAR_RIGHT - BAR_LEFT) / (max(interval[1], *(value for _, value in bars)) or 1)
    parts = []
    for index, (name, value) in enumerate(bars):
        top, colour = 8 + index * BAR_PITCH, GREY if index else COLOURS[0]
        parts += [
            f'<rect x="{BAR_LEFT}" y="{top}" width="{value * scale:.1f}" height="16" fill="{colour}"/>',
            _text(BAR_LEFT - 6, top + 12, name, "end"),
            _text(WIDTH, top + 12, f"{value:.4g}", "end"),
        ]
    low, high = (BAR_LEFT + bound * scale for bound in interval)
    parts.append(f'<path d="M{low:.1f} 12v8m0 -4H{high:.1f}m0 -4v8" stroke="#000" fill="none"/>')
    return _svg(parts, 8 + len(bars) * BAR_PITCH)


def line_chart(series: Sequence[Series], x_name: str, y_name: str) -> str:
    lines = [np.array([each.xs, each.ys], dtype=float).T for each in series]
    lines = [points[np.isfinite(points).all(axis=1)] for points in lines]
    every_point = np.concatenate(lines)
    if not len(every_point):
        return ""
    least, extent = every_point.min(axis=0), np.ptp(every_point, axis=0)
    extent[extent == 0] = 1
    parts = _axes(least, extent, x_name, y_name)
    for index, (each, points) in enumerate(zip(series, lines, strict=True)):
        placed = (points - least) / extent * (RIGHT - LEFT, TOP - BOTTOM) + (LEFT, BOTTOM)
        colour, dashes = (GREY, "4 3") if each.guide else (COLOURS[index], "none")
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in placed)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-dasharray="{dashes}"/>')
        if not each.guide:
            parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5" fill="{colour}"/>' for x, y in placed]
        parts.append(f'<g fill="{colour}">{_text(LEFT + 80 * index, 14, each.name, "start")}</g>')
    return _svg(parts, HEIGHT)


def _axes(least: np.ndarray, extent: np.ndarray, x_name: str, y_name: str) -> list[str]:
    parts = [
        _text((LEFT + RIGHT) / 2, HEIGHT - 4, x_name, "middle"),
        f'<g transform="rotate(-90)">{_text(-(TOP + BOTTOM) / 2, 10, y_name, "middle")}</g>',
    ]
    for share in np.linspace(0, 1, 5):
        x_value, y_value = least + share * extent
        x, y = LEFT + share * (RIGHT - LEFT), BOTTOM + share * (TOP - BOTTOM)
        parts += [
            f'<path d="M{LEFT} {y}H{RIGHT}M{x} {TOP}V{BOTTOM}" stroke="{FAINT}"/>',
            _text(x, BOTTOM + 15, f"{x_value:.4g}", "middle"),
            _text(LEFT - 5, y + 4, f"{y_value:.3g}", "end"),
        ]
    return parts


def _text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>'


def _svg(parts: list[str], height: int) -> str:
    return f'<svg viewBox="0 0 {WIDTH} {height}" role="img">{"".join(parts)}</svg>'
