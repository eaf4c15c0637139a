"""Observed against fitted items, the Wright map, and loadings."""

from typing import Any

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError
from psychobayes.evaluation import standardization
from psychobayes.evaluation.item_tables import locations
from psychobayes.evaluation.predictive import residual_discrepancies, response_discrepancies
from psychobayes.evaluation.predictive.completion import Completion, iterate_realized
from psychobayes.evaluation.predictive.replicates import Replicator
from psychobayes.prediction.scoring import Scorer
from psychobayes.results.plots.canvas import band, forest, literal, one_line, panels
from psychobayes.results.plots.difficulties import draw_difficulties

_DRAWS = 200


def item_fit(scorer: Scorer, names: list[str] | None) -> Any:
    source = Replicator(scorer)
    completion = Completion(source)
    observed_counts, replicated_counts = _count_by_score_group(completion)

    def compute_means(counts: Array) -> Array:
        sizes = counts.sum(axis=-3)
        totals = np.einsum("jk,...kjg->...jg", source.points, counts)
        return totals / np.where(sizes > 0, sizes, np.nan)

    real = compute_means(observed_counts)
    sizes = observed_counts.sum(axis=0)
    replicated = compute_means(replicated_counts)
    shown = {item.name: n for n, item in enumerate(source.items)}
    shown = {name: shown[name] for name in names or shown if name in shown}
    figure, grid = panels(len(shown), (2.7, 2.3))
    for axes, (name, n) in zip(grid, shown.items()):
        percentiles = 100 * (np.cumsum(sizes[n]) - sizes[n] / 2) / max(sizes[n].sum(), 1)
        filled = np.isfinite(real[n]) & (np.isfinite(replicated[:, n]).mean(axis=0) > 0.5)
        own = replicated[:, n, filled]
        band(axes, percentiles[filled], np.where(np.isnan(own), np.nanmedian(own, axis=0), own))
        axes.plot(percentiles[filled], real[n, filled], "o", color="C3", ms=3.5)
        top = source.points[n].max()
        axes.set(xlim=(0, 100), ylim=(-0.04 * top, 1.04 * top), xticks=[0, 50, 100])
        axes.set_title(literal(name), fontsize=10)
    label = "Percentile of the scale's score; red is observed"
    if completion.is_sparse:
        label = "Percentile of the item's expected score; red is observed"
    elif completion.is_needed:
        label = "Percentile of the scale's score; red is the completed data"
    figure.supxlabel(label, fontsize=10)
    figure.supylabel("Mean points", fontsize=10)
    return figure


def _count_by_score_group(completion: Completion) -> tuple[Array, Array]:
    """The tables of the check ``item_fit``, as categories x items x groups: the realized one,
    averaged over the draws, and the replicated one of each draw."""
    kind = (
        residual_discrepancies.ItemFit if completion.is_sparse else response_discrepancies.ItemFit
    )
    source = completion.get_replicator(kind.comparison)
    check = kind(source)
    if isinstance(check, response_discrepancies.ItemFit):
        check.groups(source.observed)  # sets the cuts before any thread reads them

    def count_chunk(draws: Array, rng: np.random.Generator) -> list[tuple[Array, Array]]:
        realized = iterate_realized(completion, [source], draws, False, rng)
        return [
            (
                check.count_responses(data),
                check.count_responses(source.replicate_like(data, draw, rng)),
            )
            for draw, (data,) in zip(draws, realized)
        ]

    draws = source.scorer.spread(_DRAWS)
    counts = np.concatenate(source.over_draws(count_chunk, draws, np.random.default_rng(0)))
    return counts[:, 0].mean(axis=0), counts[:, 1]


def wright(scorer: Scorer, latent: str, position: int) -> Any:
    from matplotlib import pyplot

    description = scorer.layout.description
    found = locations(scorer, description.groups[position], scorer.spread(1000))
    found = {name: x for name, x in found.items() if description.items[name].latent == latent}
    if not found:
        raise ModelError(f"The items of {latent!r} have no difficulties. Use plot.curves().")
    limits = {name: np.quantile(x, [0.025, 0.5, 0.975], axis=0) for name, x in found.items()}
    names = sorted(limits, key=lambda name: limits[name][1].mean())
    labels, persons = [one_line(name) for name in names], scorer.read(None, True).persons()
    persons = scorer.drawn(persons, scorer.spread(5), np.random.default_rng(0))[latent].ravel()
    width = max(3.0, len(names) * float(np.clip(12 / len(names), 0.12, 0.45)))
    size = width + 2.4, 4.4 + 0.06 * max(map(len, labels))
    figure, (left, right) = pyplot.subplots(
        1, 2, sharey=True, figsize=size, width_ratios=[1.6, width], layout="constrained"
    )
    left.hist(persons, 30, orientation="horizontal", color="C0", alpha=0.6)
    left.invert_xaxis()
    left.set(xticks=[], ylabel=literal(latent, 50), title="Persons")
    reach = 4.5 * max(persons.std(), 1)
    draw_difficulties(
        right, [limits[name] for name in names], persons.mean() - reach, persons.mean() + reach
    )
    right.set_xticks(range(len(names)), labels, rotation=90, fontsize=8 if len(names) < 70 else 7)
    right.set(xlim=(-0.7, len(names) - 0.3), title="Item difficulties")
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.25)
    return figure


def loadings(scorer: Scorer, standardized: bool) -> Any:
    layout = scorer.layout
    if standardized:
        named = standardization.standardized(layout, scorer.draws)
    else:
        named = {row.name: scorer.draws[..., layout.slots[row.name]] for row in layout.reported}
    named = {
        name: x for name, x in named.items() if name.startswith(("loading[", "discrimination["))
    }
    if not named:
        raise ModelError("The model has no free loadings or discriminations.")
    labels = [name.partition("[")[2][:-1] for name in named]
    figure, places = forest(
        labels, "Standardized loading" if standardized else "Loading or discrimination"
    )
    colours: dict[str, int] = {}
    for (axes, y), label, draws in zip(places, labels, named.values()):
        colour = f"C{colours.setdefault(label.rpartition(', ')[2], len(colours))}"
        axes.plot(np.quantile(draws, [0.025, 0.975]), [y, y], color=colour, lw=1.5)
        axes.plot(draws.mean(), y, "o", color=colour, ms=4)
    for axes in figure.axes:
        axes.axvline(0, color="0.6", lw=0.8, zorder=0)
    return figure
