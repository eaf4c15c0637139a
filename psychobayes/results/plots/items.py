"""`Plots`, and the item and test curves."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.data.cell_values import tidy
from psychobayes.errors import ModelError, check_known
from psychobayes.evaluation.item_tables import chosen_trait
from psychobayes.evaluation.predictive.checks import predictive_checks
from psychobayes.prediction.scoring import Scorer
from psychobayes.results import tables
from psychobayes.results.plots import chains, checks, classes, quality
from psychobayes.results.plots.canvas import band, finished, literal, panels
from psychobayes.results.plots.path_diagram import diagram

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DRAWS = 400


class Plots:
    """``fit.plot``. Each method returns its Matplotlib figure. Bands are pointwise, at 95%.

    With `Groups`, a figure shows one ``group``, by default the first, and names it in its title.
    In a `Mixture`, curves and paths take a class's number as the group.
    """

    def __init__(self, scorer: Scorer, slowest: list[str], warmup: Any = None) -> None:
        self._scorer, self._description = scorer, scorer.layout.description
        self._slowest, self._warmup = slowest, warmup

    def traces(self, kind: str | list[str] | None = None) -> Figure:
        """Each chain's draws, after its warm-up if that was kept.

        This and the next two show the parameters named, or else the six that mix worst.
        """
        return finished(chains.traces(*self._chains(kind)))

    def autocorrelation(self, kind: str | list[str] | None = None, lags: int = 50) -> Figure:
        """Each chain's correlation with itself, some draws later."""
        return finished(chains.autocorrelations(self._chains(kind)[0], lags))

    def psrf(self, kind: str | list[str] | None = None) -> Figure:
        """The PSRF of the later half of the draws so far, against their number.

        It should fall below the dashed line, at 1.1, and stay there (Brooks & Gelman 1998).
        """
        return finished(chains.psrf(*self._chains(kind)))

    def _chains(self, kind: str | list[str] | None) -> tuple[chains.Named, chains.Named]:
        layout, warmup = self._scorer.layout, {}
        if not (rows := tables.select(layout, kind or self._slowest or None)):
            raise ModelError("Every parameter is fixed, so there are no chains to show.")
        for row in rows if self._warmup is not None else ():
            own = self._warmup[row.kind]
            warmup[row.name] = (own.loc[:, :, row.label] if own.ndim > 2 else own).to_numpy()
        return {row.name: self._scorer.draws[..., layout.slots[row.name]] for row in rows}, warmup

    def paths(self, standardized: bool = True, group: Any = None) -> Figure:
        """The path diagram, labelled with posterior means. Fixed parameters are dashed.

        Paths and covariances that are fixed at 0 are left out, as are means and variances. Arrows
        to discrete items show their slopes; if ``standardized``, for one SD of the trait.
        """
        if self._description.classes and not self._description.latents:
            raise ModelError("plot.paths() needs factors or traits. Use plot.profiles().")
        position, title = self._group(group)
        return finished(diagram(self._scorer, position, standardized, title))

    def curves(self, items: Any = None, group: Any = None) -> Figure:
        """P(category | theta) for all items, or those named. Other traits stay at their means."""
        self._need_items("curves")
        (position, title), chosen, lines_ = self._group(group), self._columns(items), self._lines()
        population, draws = self._scorer.populations[position], self._scorer.spread(_DRAWS)
        chances: dict[int, Array] = {}
        for trait in {self._description.items[name].latent for name in chosen}:
            theta = population.along(
                self._scorer.centre, population.traits.index(trait), lines_[trait]
            )
            own = [
                column
                for name, column in chosen.items()
                if self._description.items[name].latent == trait
            ]
            tables_ = np.exp([population.table(v, theta)[population.rows[own]] for v in draws])
            chances |= dict(zip(own, tables_.swapaxes(0, 1)))
        figure, grid = panels(len(chosen), (2.7, 2.3))
        shared = len({self._description.items[name].coding.labels for name in chosen}) == 1
        for axes, (name, column) in zip(grid, chosen.items()):
            item = self._description.items[name]
            labels, x = item.coding.labels, lines_[item.latent]
            shown = range(len(labels)) if len(labels) > 2 else [1]
            lines = [band(axes, x, chances[column][:, k], f"C{n}") for n, k in enumerate(shown)]
            axes.set(ylim=(0, 1.02), yticks=[0, 0.5, 1], xlabel=literal(item.latent))
            axes.set_title(literal(name), fontsize=10)
            names = [literal(labels[k], 16) for k in shown]
            style = {"frameon": False, "fontsize": 8, "handlelength": 1}
            if labels != ("0", "1") and not shared:
                axes.legend(lines, names, loc="center left", bbox_to_anchor=(1, 0.5), **style)
            elif labels != ("0", "1") and axes is grid[0]:
                figure.legend(lines, names, loc="outside right center", **style)
        figure.supylabel("Probability", fontsize=10)
        return self._titled(figure, title)

    def information(self, items: Any = None, group: Any = None) -> Figure:
        """The test information, sum of P'(theta)^2 / P(theta); or that of each item named."""
        self._need_items("information")
        (position, title), lines, description = self._group(group), self._lines(), self._description
        population, draws = self._scorer.populations[position], {}
        for trait, line in lines.items():
            n = population.traits.index(trait)
            theta = population.along(self._scorer.centre, n, line)
            draws[trait] = np.array(
                [population.information(v, theta, n)[0] for v in self._scorer.spread(_DRAWS)]
            )
        shown: list[tuple[str, str, Any]] = [
            ("Test information", name, slice(None)) for name in lines
        ]
        if items is not None:
            shown = [
                (name, description.items[name].latent, [n])
                for name, n in self._columns(items).items()
            ]
        figure, grid = panels(len(shown), (4.6, 3.0) if items is None else (2.4, 2.3))
        for axes, (name, latent, columns) in zip(grid, shown):
            band(axes, lines[latent], draws[latent][:, columns].sum(axis=1))
            axes.set_xlabel(literal(latent))
            axes.set_title(literal(name), fontsize=10)
        top = max(axes.get_ylim()[1] for axes in grid)
        for axes in grid:
            axes.set_ylim(0, top)
        figure.supylabel("Information", fontsize=10)
        return self._titled(figure, title)

    def item_fit(self, items: Any = None) -> Figure:
        """Each item's mean in groups of the scale's score, beside the band of its replicates."""
        if len(self._description.items) < 2:
            raise ModelError("plot.item_fit() needs discrete items. Use plot.pairs().")
        names = None if items is None else [tidy(name) for name in np.ravel(items)]
        check_known(names or (), self._description.items, "The model has no item")
        return finished(quality.item_fit(self._scorer, names))

    def wright(self, latent: str | None = None, group: Any = None) -> Figure:
        """The persons' plausible values beside the items' difficulties (Wright & Stone 1979).

        Bars are 95% intervals. Those that reach far beyond the persons are cut, and end in a
        triangle: an open one, or a filled one if the median is cut off too.
        """
        self._need_items("wright")
        own = chosen_trait(list(self._lines()), latent)
        position, title = self._group(group)
        return self._titled(quality.wright(self._scorer, own, position), title)

    def pairs(self, check: str = "correlation") -> Figure:
        """A heat map of how far each pair lies from its replicates, by a check of `Fit.ppmc`."""
        found = predictive_checks(self._scorer, check, 200, "posterior", np.random.default_rng(0))
        if found[check].of != "pair":
            raise ModelError(f"{check!r} is not a check of pairs. Use ppmc().plot({check!r}).")
        return finished(checks.elements(check, found[check]))

    def loadings(self, standardized: bool = True) -> Figure:
        """A forest plot of the loadings or discriminations, with 95% intervals."""
        return finished(quality.loadings(self._scorer, standardized))

    def profiles(self, group: Any = None) -> Figure:
        """What each class answers, with 95% intervals; the legend has the classes' shares.

        For skills, it shows each item's score with none of them and with all.
        """
        position, title = self._group(group, by_class=False)
        return self._titled(classes.profiles(self._scorer, position), title)

    def mastery(self, group: Any = None) -> Figure:
        """The share of persons with each attribute or level, and with the commonest profiles."""
        position, title = self._group(group, by_class=False)
        return self._titled(classes.mastery(self._scorer, position), title)

    def _need_items(self, plot: str) -> None:
        if self._description.classes and not self._description.traits:
            raise ModelError(f"plot.{plot}() needs items of a trait. Use plot.profiles().")
        if not self._description.traits:
            raise ModelError(
                f"plot.{plot}() needs discrete items, and this model's variables are continuous. "
                "Use plot.paths()."
            )

    def _group(self, group: Any, by_class: bool = True) -> tuple[int, str]:
        """A group's position and title."""
        position, column, label = self._description.locate(group, by_class)
        return position, f"{literal(column)} = {literal(label)}" * bool(column)

    def _titled(self, figure: Any, title: str) -> Any:
        if title:
            figure.suptitle(title, fontsize=10)
        return finished(figure)

    def _lines(self) -> dict[str, Array]:
        """Four SDs, and at least four units, on each side of each trait's mean in every group."""
        description, populations = self._description, self._scorer.populations
        means, covariances = map(
            np.array, zip(*(p.moments(self._scorer.centre) for p in populations))
        )
        least = [float(trait not in description.linear) for trait in description.traits]
        reach = 4 * np.maximum(np.sqrt(np.diagonal(covariances, axis1=1, axis2=2)), least)
        lines = np.linspace((means - reach).min(axis=0), (means + reach).max(axis=0), 97, axis=1)
        return {
            t: line for t, line in zip(description.traits, lines) if t not in description.effects
        }

    def _columns(self, items: Any) -> dict[str, int]:
        columns = {
            name: column
            for column, (name, item) in enumerate(self._description.items.items())
            if item.nodes and item.latent in self._description.latents
        }
        names = list(columns) if items is None else [tidy(name) for name in np.ravel(items)]
        check_known(names or [""], columns, "The model has no item")
        return {name: columns[name] for name in names}
