"""What classes answer, and which skills persons hold."""

from typing import Any

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError
from psychobayes.likelihood import Nodes, systems
from psychobayes.prediction.scoring import Classifier, Scorer
from psychobayes.results.plots.canvas import literal, panels

_DRAWS = 400
_MARKERS = "osD^v<>PX*"


def profiles(scorer: Scorer, known: int) -> Any:
    description, classifier = scorer.layout.description, Classifier(scorer)
    if not classifier.classes.mixture:
        return _masters(scorer, known)
    support, draws = scorer.supports[known], scorer.spread(_DRAWS)
    nodes = Nodes(len(description.traits), 0.5, 4.0)
    tables = np.array([support.table(values, nodes.z)[0] for values in draws])
    tables = (
        tables.reshape(len(draws), -1, support.size, len(nodes.weights)) @ nodes.weights
        if description.items
        else tables
    )
    answers = {
        f"{name} = {label}": tables[:, support.rows[column, k]]
        for column, (name, item) in enumerate(description.items.items())
        for k, label in enumerate(item.coding.labels)
        if k or len(item.coding.labels) > 2
    }
    every = systems(scorer.layout)
    means = np.stack([every[n].observed_moments(draws)[0] for n in support.positions], axis=-1)
    levels = {
        name: (means[:, column] - measure.mean) / measure.sd
        for column, (name, measure) in enumerate(description.measures.items())
        if not measure.exogenous
    }
    names = description.class_labels
    if scorer.sample is not None or not classifier.classes.predictors:
        shares = list(classifier.shares(draws, None).values())[known * support.size :]
        names = [f"{k} ({share.mean():.0%})" for k, share in zip(names, shares)]
    parts = {"Probability": answers, "Mean, in SDs from that of all": levels}
    return _dots({axis: own for axis, own in parts.items() if own}, names, classifier.classes.name)


def _masters(scorer: Scorer, known: int) -> Any:
    """Each item's expected score, with the lowest and the highest level of every skill."""
    support, draws = scorer.supports[known], scorer.spread(_DRAWS)
    ends = support.classes[[0, -1]]
    tables = np.array([support.table(values, np.zeros((0, 1)))[0][:, ends] for values in draws])
    scores = {}
    for column, (name, item) in enumerate(scorer.layout.description.items.items()):
        count = len(item.coding.labels)
        scores[name] = np.linspace(0, 1, count) @ tables[:, support.rows[column, :count]]
    return _dots({"Expected share of the full score": scores}, ["none", "all"], "Skills held")


def mastery(scorer: Scorer, known: int) -> Any:
    classifier, draws = Classifier(scorer), scorer.spread(_DRAWS)
    if classifier.classes.mixture:
        raise ModelError(
            "plot.mastery() is for Diagnostic and Network models. Use plot.profiles()."
        )
    parts = {}
    for by, axis in (
        ("attribute", "Share of persons"),
        ("profile", "Share of the commonest profiles"),
    ):
        named = list(classifier.shares(draws, by).items())
        size = len(named) // len(scorer.supports)
        own = named[known * size : (known + 1) * size]
        if by == "profile":
            own = [
                (n.partition("=")[2], x) for n, x in sorted(own, key=lambda p: -p[1].mean())[:12]
            ]
        cut = len(scorer.supports) > 1
        parts[axis] = {name.rpartition(" | ")[0] if cut else name: x[:, None] for name, x in own}
    return _dots(parts, [], "", lines=False)


def _dots(
    parts: dict[str, dict[str, Array]], series: list[str], title: str, lines: bool = True
) -> Any:
    """A panel for each axis label, with a row for each name's draws x series."""
    longest = max(map(len, parts.values()))
    height = 1.0 + longest * (0.2 + 0.025 * len(series))
    figure, grid = panels(len(parts), (5.4, max(height, 2.4)))
    for axes, (axis, named) in zip(grid, parts.items()):
        draws, rows = np.stack(list(named.values()), axis=1), np.arange(len(named))
        count = draws.shape[-1]
        for k, own in enumerate(np.moveaxis(draws, -1, 0)):
            y, colour = rows + 0.5 * (k - (count - 1) / 2) / count, f"C{k}"
            axes.hlines(y, *np.quantile(own, [0.025, 0.975], axis=0), color=colour, lw=1.4)
            axes.plot(own.mean(axis=0), y, color=colour, lw=0.7 * lines, alpha=0.45)
            axes.plot(own.mean(axis=0), y, _MARKERS[(k + k // 10) % 10], color=colour, ms=4)
        axes.set_yticks(rows, [literal(name, 36) for name in named], fontsize=8)
        axes.set(xlabel=axis, ylim=(len(named) - 0.4, -0.6))
        axes.grid(axis="x", alpha=0.25)
        if not axis.startswith("Mean"):
            axes.set_xlim(-0.02, None if "commonest" in axis else 1.02)
    if series:
        style = {"frameon": False, "fontsize": 9, "title": literal(title)}
        figure.legend(grid[0].lines[1::2], series, loc="outside right upper", **style)
    return figure
