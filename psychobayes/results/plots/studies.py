"""Figures of simulation studies."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError
from psychobayes.results.plots.canvas import literal, one_line, panels

_MOST_LEVELS, _MOST_LINES = 60, 20
_TARGETS = {"bias": 0, "coverage": 0.95}


def means(summary: pd.DataFrame, measures: list[str]) -> Any:
    """The index's first level runs along the axis, and the last names the measure."""
    levels, keys = summary.index.to_frame(index=False), summary.index.names[:-1]
    summary, text = summary.reset_index(drop=True), levels[keys].astype(str)
    x = text[keys[0]] if keys else pd.Series("", summary.index)
    lines = text[keys[1:]].agg(", ".join, axis=1) if keys[1:] else pd.Series("", summary.index)
    places, names = pd.Index(x.unique()), lines[levels.measure.isin(measures)].unique()
    if len(places) > _MOST_LEVELS or len(names) > _MOST_LINES:
        raise ModelError(
            f"A figure holds {_MOST_LEVELS} levels and {_MOST_LINES} lines, and this study has "
            f"{len(places)} and {len(names)}. Plot a part of summary() yourself."
        )
    figure, grid = panels(len(measures), (max(3.4, 0.25 * len(places)), 3.2), most_abreast=4)
    handles = {}
    for axes, measure in zip(grid, measures):
        for n, name in enumerate(names):
            own = summary[(levels.measure == measure) & (lines == name)]
            where = places.get_indexer(x[own.index]) + 0.3 * ((n + 0.5) / len(names) - 0.5)
            joined = bool(keys) and pd.api.types.is_numeric_dtype(levels[keys[0]])
            style = {"color": f"C{n % 10}", "marker": "os"[n // 10], "ls": "-" if joined else ""}
            handles[name] = axes.errorbar(where, own["mean"], 2 * own.mc_error, ms=4, lw=1, **style)
        if measure in _TARGETS:
            axes.axhline(_TARGETS[measure], color="0.6", lw=0.8, zorder=0)
        slanted = sum(map(len, places)) > 30
        turn = {"rotation": 40, "ha": "right"} if slanted else {}
        axes.set_xticks(range(len(places)), map(one_line, places), **turn)
        axes.set(title=literal(measure), xlabel=one_line(keys[0]) if keys else "")
        axes.set_xlim(-0.5, len(places) - 0.5)
    if keys[1:]:
        title, labels = one_line(", ".join(keys[1:])), list(map(one_line, handles))
        figure.legend(
            handles.values(), labels, title=title, loc="outside right center", frameon=False
        )
        figure.set_figwidth(figure.get_figwidth() + 0.6 + 0.08 * max(map(len, labels)))
    return figure


def rank_curves(
    counts: dict[str, Array], band: tuple[Array, Array], shares: Array, total: int
) -> Any:
    figure, grid = _rank_panels(list(counts), "Share of ranks below, less the uniform's")
    x = np.r_[0, shares, 1]
    for axes, own in zip(grid, counts.values()):
        low, high, curve = (np.r_[0, y / total - shares, 0] for y in (*band, own))
        axes.fill_between(x, low, high, color="0.88", lw=0)
        axes.plot(x, curve, color="C3" if ((curve < low) | (curve > high)).any() else "C0")
    return figure


def rank_histograms(ranks: pd.DataFrame, highest: int) -> Any:
    """The band holds 95% of the counts of each bar."""
    figure, grid = _rank_panels(list(ranks), "Replications")
    edges = np.unique(np.linspace(0, highest + 1, 11).round())
    shares = edges / (highest + 1)
    low, high = stats.binom.interval(0.95, len(ranks), np.diff(shares))
    for axes, (_, own) in zip(grid, ranks.items()):
        axes.stairs(high, shares, baseline=low, fill=True, color="0.88")
        axes.stairs(np.histogram(own, edges - 0.5)[0], shares, color="C0", lw=1.5)
    return figure


def _rank_panels(names: list[str], axis: str) -> tuple[Any, list[Any]]:
    figure, grid = panels(len(names), (2.6, 2.0 if len(names) > 4 else 2.9), most_abreast=4)
    for axes, name in zip(grid, names):
        axes.set_title(literal(name), fontsize=9)
        axes.set_xlim(0, 1)
    figure.supxlabel("Rank of the truth, as a share of the draws", fontsize=10)
    figure.supylabel(axis, fontsize=10)
    return figure, grid
