"""Figures of predictive checks, comparisons and DIF."""

from typing import Any

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.evaluation.predictive.checks import Check
from psychobayes.results.plots.canvas import band, forest, literal, one_line, panels
from psychobayes.spec.p_values import format_p_statement


def overview(checks: dict[str, Check]) -> Any:
    """A realized value that is the same in every draw gets a histogram, and any other a scatter."""
    figure, grid = panels(len(checks), (3.0, 2.7), most_abreast=4)
    for axes, (name, check) in zip(grid, checks.items()):
        realized, replicated = check.extremes
        what = "" if check.realized.shape[1] == 1 and check.of != "person" else ", most extreme"
        if np.ptp(realized) == 0:
            axes.hist(replicated[np.isfinite(replicated)], 20, color="C0", alpha=0.6)
            axes.axvline(realized[0], color="C3")
            axes.set(xlabel=f"Replicated{what}; red is realized", yticks=[])
            axes.xaxis.label.set_size(8)
        else:
            limits = np.nanmin(check.extremes), np.nanmax(check.extremes)
            axes.plot(limits, limits, color="C3", lw=1)
            axes.plot(realized, replicated, ".", ms=3, alpha=0.6)
            axes.set_xlabel(f"Realized{what}", fontsize=8)
            axes.set_ylabel("Replicated", fontsize=8)
        axes.tick_params(labelsize=8)
        axes.locator_params(nbins=4)
        axes.set_title(_format_title(name, check), fontsize=10)
    return figure


def elements(name: str, check: Check) -> Any:
    table = check.table
    title = _format_title(name, check)
    if check.of == "pair":
        z = table.z if "z" in table else table.realized - table.replicated
        return heat_map(z, title, "Realized less replicated, in SDs", 4)
    if check.of == "person":
        figure, (axes,) = panels(1, (5.0, 3.2))
        axes.hist(table.p_value.dropna(), np.linspace(0, 1, 21), color="C0", alpha=0.7)
        axes.set(
            title=title, xlabel="Each person's p-value; a small one is a misfit", ylabel="Persons"
        )
        return figure
    limits = np.nanquantile(check.replicated, [0.025, 0.5, 0.975], axis=0)
    figure, places = forest(
        list(map(str, table.index)), "Replicated, with 95% limits; red is realized"
    )
    for (axes, y), (low, middle, high), realized in zip(places, limits.T, table.realized):
        axes.plot([low, high], [y, y], color="C0", lw=1.5)
        axes.plot(middle, y, "|", color="C0")
        axes.plot(realized, y, "o", color="C3", ms=4)
    figure.suptitle(title, fontsize=10)
    return figure


def _format_title(name: str, check: Check) -> str:
    return f"{literal(name)}: {format_p_statement(check.p_value, check.replicate_count)}"


def heat_map(pairs: pd.Series, title: str, label: str, least: float) -> Any:
    """The lower triangle of a Series indexed by pairs. The colours span at least +-``least``."""
    from matplotlib import pyplot

    firsts, seconds = (list(pairs.index.get_level_values(n)) for n in (0, 1))
    names = list(dict.fromkeys([*firsts, *seconds]))
    place, matrix = {name: n for n, name in enumerate(names)}, np.full((len(names),) * 2, np.nan)
    rows, columns = np.sort([[place[x] for x in own] for own in (firsts, seconds)], axis=0)[::-1]
    matrix[rows, columns] = pairs
    labels = [one_line(str(name)) for name in names]
    cell = float(np.clip(11 / len(names), 0.11, 0.45))
    font = min(9.0, 62 * cell)
    side = cell * len(names) + 0.0085 * font * max(map(len, labels)) + 0.8
    figure, axes = pyplot.subplots(figsize=(side + 1.3, side), layout="constrained")
    reach = max(least, float(np.nanquantile(np.abs(pairs), 0.99)))
    image = axes.imshow(matrix[1:, :-1], cmap="RdBu_r", vmin=-reach, vmax=reach)
    axes.set_xticks(range(len(names) - 1), labels[:-1], rotation=90, fontsize=font)
    axes.set_yticks(range(len(names) - 1), labels[1:], fontsize=font)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    axes.set_title(title, fontsize=10)
    figure.colorbar(image, label=label, shrink=min(0.9, 3.5 / side), extend="both")
    return figure


def differences(table: pd.DataFrame, criterion: str) -> Any:
    """Each model's criterion, less the best one's, with two SEs of that difference."""
    figure, places = forest(
        list(map(str, table.index)), f"{criterion.upper()} less the best, with 2 SEs", 0.4
    )
    for (axes, y), gap, se in zip(places, table.difference, table.difference_se):
        axes.errorbar(gap, y, xerr=2 * se, fmt="o", color="C0")
    for axes in figure.axes:
        axes.axvline(0, color="0.6", lw=0.8, zorder=0)
    return figure


def dif_curves(named: dict[str, tuple[str, list[Array]]], theta: Array, groups: list[str]) -> Any:
    """Each item's title, and its expected scores in each group, as draws x points."""
    figure, grid = panels(len(named), (2.7, 2.3))
    for axes, (name, (note, curves)) in zip(grid, named.items()):
        lines = [band(axes, theta, own, f"C{n}") for n, own in enumerate(curves)]
        axes.set_title(literal(name) + note, fontsize=10, color="C3" if note else "black")
    figure.legend(lines, [literal(x, 20) for x in groups], loc="outside right upper", frameon=False)
    figure.supxlabel("Trait, in the first group's SDs", fontsize=10)
    figure.supylabel("Expected score", fontsize=10)
    return figure
