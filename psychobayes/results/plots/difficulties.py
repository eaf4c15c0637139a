"""The items of a Wright map."""

from typing import Any

import numpy as np

from psychobayes._util.arrays import Array


def draw_difficulties(axes: Any, limits: list[Array], low: float, high: float) -> None:
    """Each item's (lower, median, upper) x boundaries, cut at ``low`` and ``high``.

    An item with a slope near 0 lies far off the scale. A triangle marks each cut: an open one for
    an interval, and a filled one for a median.
    """
    from matplotlib.lines import Line2D

    open_style: dict[str, Any] = {"color": "0.35", "mfc": "white", "ms": 6, "ls": "none"}
    legend = {}
    for index, item_limits in enumerate(limits):
        lower, _, upper = item_limits.clip(low, high)
        axes.vlines([index] * len(lower), lower, upper, color="0.6", lw=1)
        for edge, marker, is_beyond in (
            (low, "v", item_limits < low),
            (high, "^", item_limits > high),
        ):
            if is_beyond[1].any():
                legend["Median beyond the axis"] = Line2D([], [], marker="^", color="C1", ls="none")
            elif is_beyond.any():
                axes.plot(index, edge, marker=marker, **open_style)
                legend["Interval continues"] = Line2D([], [], marker="^", **open_style)
        for boundary, median in enumerate(item_limits[1]):
            marker = "^" if median > high else "v" if median < low else "o"
            size = 4.5 if marker == "o" else 6
            axes.plot(index, np.clip(median, low, high), marker, color=f"C{boundary + 1}", ms=size)
    if legend:
        axes.figure.legend(
            legend.values(), legend, loc="outside lower right", ncols=2, frameon=False, fontsize=8
        )
