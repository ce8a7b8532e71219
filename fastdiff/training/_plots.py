"""Small plots as SVG. Their text is the page's own, so any script's letters show."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
from numpy.typing import ArrayLike

_COLOURS = ("#2166ac", "#d6604d", "#1b7837", "#762a83", "#b8860b", "#35978f", "#c51b7d", "#555")
MOST_SERIES = len(_COLOURS)
_LEFT, _TOP, _SIDE, _RIGHT, _BOTTOM = 62, 10, 232, 18, 42
_MOST_POINTS = 1500


@dataclass(frozen=True)
class Series:
    """Series of one `name` share a colour. `marks` are dots, which are joined if it is a `line`."""

    name: str
    x: ArrayLike
    y: ArrayLike
    line: bool = True
    marks: bool = False


def plot(title: str, x: str, y: str, series: Sequence[Series], *, diagonal: bool = False) -> str:
    """A figure with a legend. With the `diagonal`, both axes have the same range."""
    points = [_drawable(each) for each in series]
    every = np.hstack(points)
    ticks = [_ticks(every.ravel() if diagonal else values) for values in every]

    def place(values: np.ndarray, axis: int) -> np.ndarray:
        share = (values - ticks[axis][0]) / np.ptp(ticks[axis])
        return (_TOP + _SIDE * (1 - share) if axis else _LEFT + _SIDE * share).round(1)

    right, bottom, parts = _LEFT + _SIDE, _TOP + _SIDE, []
    for tick, at in zip(ticks[0], place(ticks[0], 0), strict=True):
        parts.append(f'<path class="grid" d="M{at} {_TOP}V{bottom}"/>')
        parts.append(f'<text x="{at}" y="{bottom + 15}">{tick:g}</text>')
    for tick, at in zip(ticks[1], place(ticks[1], 1), strict=True):
        parts.append(f'<path class="grid" d="M{_LEFT} {at}H{right}"/>')
        parts.append(f'<text class="end" x="{_LEFT - 5}" y="{at + 4:.1f}">{tick:g}</text>')
    if diagonal:
        parts.append(f'<path class="diagonal" d="M{_LEFT} {bottom}L{right} {_TOP}"/>')
    colours = dict(zip(dict.fromkeys(each.name for each in series), _COLOURS, strict=False))
    for each, (xs, ys) in zip(series, points, strict=True):
        pairs = [f"{a} {b}" for a, b in zip(place(xs, 0), place(ys, 1), strict=True)]
        stroke = f'stroke="{colours[each.name]}"'
        if each.line and pairs:
            parts.append(f'<path class="line" {stroke} d="M{"L".join(pairs)}"/>')
        if each.marks and pairs:
            kind = "cloud" if len(pairs) > 100 else "marks"
            parts.append(f'<path class="{kind}" {stroke} d="M{"h0M".join(pairs)}h0"/>')
    parts.append(f'<text x="{_LEFT + _SIDE // 2}" y="{bottom + 34}">{escape(x)}</text>')
    parts.append(
        f'<text transform="rotate(-90)" x="{-_TOP - _SIDE // 2}" y="12">{escape(y)}</text>'
    )
    legend = (
        f'<span><b style="color:{c}">●</b> {escape(n)}</span>' for n, c in colours.items() if n
    )
    return (
        f'<figure class="plot"><figcaption>{escape(title)}</figcaption>'
        f'<svg role="img" aria-label="{escape(title)}" '
        f'viewBox="0 0 {right + _RIGHT} {bottom + _BOTTOM}">{"".join(parts)}</svg>'
        f"<p>{' '.join(legend)}</p></figure>"
    )


def _drawable(series: Series) -> np.ndarray:
    """[2, points]: the finite ones, evenly thinned."""
    points = np.array([series.x, series.y], dtype=float)
    points = points[:, np.isfinite(points).all(0)]
    count = points.shape[1]
    return points[:, np.linspace(0, count - 1, min(count, _MOST_POINTS)).round().astype(int)]


def _ticks(values: np.ndarray) -> np.ndarray:
    from matplotlib.ticker import MaxNLocator

    low, high = (values.min(), values.max()) if len(values) else (0, 1)
    return np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high))
