"""What all figures share."""

import math
import textwrap
from typing import Any

import numpy as np

from psychobayes._util.arrays import Array


def literal(text: str, width: int = 28) -> str:
    """Users' text, wrapped, and safe from being read as mathematics."""
    if len(text) > 2 * width:  # items often differ only in how they end
        text = f"{text[: width - 3]}...{text[-width:]}"
    return textwrap.fill(text, width).replace("$", r"\$")


def panels(count: int, size: tuple[float, float], most_abreast: int = 5) -> tuple[Any, list[Any]]:
    """A figure with a grid of axes."""
    from matplotlib import pyplot

    columns = count if count <= most_abreast else min(8, math.ceil(math.sqrt(1.3 * count)))
    rows = math.ceil(count / columns)
    inches = (0.6 + size[0] * columns, 0.5 + size[1] * rows)
    figure, grid = pyplot.subplots(
        rows, columns, figsize=inches, squeeze=False, layout="constrained"
    )
    for spare in grid.flat[count:]:
        spare.remove()
    for axes in grid.flat[:count]:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, list(grid.flat[:count])


def finished(figure: Any) -> Any:
    """Release a figure from a notebook's own list, which would show it a second time."""
    from matplotlib import get_backend, pyplot

    if "inline" in get_backend():
        pyplot.close(figure)
    return figure


def band(axes: Any, x: Array, draws: Array, colour: Any = "C0") -> Any:
    """Draw the posterior mean of a curve, inside its pointwise 95% band."""
    axes.fill_between(
        x, *np.quantile(draws, [0.025, 0.975], axis=0), color=colour, alpha=0.22, lw=0
    )
    axes.margins(x=0)
    return axes.plot(x, draws.mean(axis=0), color=colour)[0]


def one_line(text: str, width: int = 36) -> str:
    """`literal`, cut to one line."""
    text = " ".join(text.split())
    short = text if len(text) <= width else f"{text[: width // 2 - 1]}…{text[-(width // 2) :]}"
    return short.replace("$", r"\$")


def forest(names: list[str], axis: str, row: float = 0.22) -> tuple[Any, list[tuple[Any, int]]]:
    """Labelled rows, in as many columns as keep the figure in shape; and each row's axes and y."""
    columns = min(5, math.ceil(len(names) / 40))
    each, labels = math.ceil(len(names) / columns), [one_line(name) for name in names]
    figure, grid = panels(columns, (3.4 + 0.065 * max(map(len, labels)), 0.9 + row * max(each, 4)))
    places = []
    for n, axes in enumerate(grid):
        own = labels[n * each : (n + 1) * each]
        axes.set_yticks(range(len(own)), own, fontsize=8)
        axes.set_ylim(each - 0.4, -0.6)
        axes.grid(axis="x", alpha=0.25)
        if n:
            axes.sharex(grid[0])
        places += [(axes, y) for y in range(len(own))]
    figure.supxlabel(axis, fontsize=10)
    return figure, places
