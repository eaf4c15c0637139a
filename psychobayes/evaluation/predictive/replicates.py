"""Data sets that the model could have given, with the real one's gaps, groups and covariates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array, draw_columns
from psychobayes._util.compilation import compiled
from psychobayes._util.parallel import in_threads
from psychobayes.data import MISSING, Sample
from psychobayes.errors import DataError
from psychobayes.prediction.scoring import Scorer
from psychobayes.prediction.scoring.joint import JointScorer
from psychobayes.prediction.simulation.observed_entries import Cells, PairSums
from psychobayes.prediction.simulation.persons import Persons, Simulator
from psychobayes.spec import Item

DRAWS_PER_CHUNK = 50  # draws for which the persons' sampler holds the matrices
_FEWEST_SHARED = 30_000  # cells, below which threads only wait for each other


def fitted_sample(scorer: Scorer) -> Sample:
    """The rows that are in the fit."""
    scorer.check_no_added_terms("This check or criterion")
    if scorer.sample is None:
        raise DataError("This fit was saved without its persons, and a check needs their answers.")
    used = ~scorer.layout.description.dropped(scorer.sample) & (scorer.sample.counts > 0)
    return scorer.sample.take(np.flatnonzero(used))


def item_points(item: Item) -> list[int]:
    """Of each category. An unordered item with a key is right or wrong."""
    coding = item.coding
    return list(
        map(int, coding.keyed if coding.key and not coding.scored else range(len(coding.labels)))
    )


def get_response_values(item: Item) -> Array:
    """Each category's value: as coded, or its index if the item has text labels or is scored."""
    coding = item.coding
    if coding.scored or any(isinstance(category, str) for category in coding.categories):
        return np.arange(len(coding.labels), dtype=float)
    return np.array(coding.categories, float)


class Replicator:
    """Its variables are the items that have a column, and then the measures.

    Replicates have the missing-data pattern of ``sample``, by default the fitted one. They are
    comparable with it only if that pattern is independent of the responses; see `completion`.
    """

    keeps_persons = False

    def __init__(self, scorer: Scorer, sample: Sample | None = None) -> None:
        self.scorer, self.layout = scorer, scorer.layout
        self.description = description = scorer.layout.description
        self.sample = fitted_sample(scorer).persons() if sample is None else sample
        self.simulator = Simulator(scorer.layout, scorer.families)
        items = list(description.items.values())
        self.columns = np.flatnonzero([not item.unseen for item in items])
        self.items = [items[column] for column in self.columns]
        self.measures = [x for x in description.measures if x not in description.predicting]
        self.measure_columns = np.flatnonzero([x in self.measures for x in description.measures])
        self.score_groups: Any = None  # which checks share, from the first data that they see
        width = self.simulator.sizes.max(initial=1)
        self.points = np.zeros((len(self.items), width), np.float32)
        for points, own in zip(self.points, map(item_points, self.items)):
            points[: len(own)] = own
        self.observed = self._data(self.sample.codes, self.sample.values)

    @property
    def names(self) -> list[str]:
        return [*(item.name for item in self.items), *self.measures]

    @property
    def observed_pairs(self) -> Array:
        """variables x variables: whether some person has an observed value of both."""
        return self.observed.variables.pair_totals > 0

    def over_draws[T](
        self,
        function: Callable[[Array, np.random.Generator], T],
        draws: Array,
        rng: np.random.Generator,
        threads: bool = True,
    ) -> list[T]:
        """``function(some, rng)`` of the draws in parts, each with a generator of its own."""
        parts = np.array_split(draws, -(-len(draws) // DRAWS_PER_CHUNK))
        large = threads and len(self.observed.variables) > _FEWEST_SHARED
        return list(in_threads(function, zip(parts, rng.spawn(len(parts))), large))

    def replicate(self, values: Array, rng: np.random.Generator) -> Data:
        """New persons and clusters. Where a model explains the gaps, they are new too."""
        sample, simulator, real = self.sample, self.simulator, self.observed
        persons = simulator.persons(values, sample.values, sample.groups, sample.clusters, rng)
        x, given = persons.nodes.T @ simulator.systems[0].observe.T, simulator.systems[0].covariates
        x[:, given] = sample.values[:, given]
        if simulator.reports or any(item.answered for item in self.items):
            return self.given(
                self._gapped(simulator.codes(values, persons, rng), x), values, persons
            )
        x[np.isnan(sample.values)] = np.nan
        chances = simulator.chances(values, persons, real.cells, self.columns)
        codes = draw_columns(chances.T, rng).astype(np.int8)
        return Data(self, real.cells, real.variables, codes, x, values, chances)

    def replicate_like(self, realized: Data, values: Array, rng: np.random.Generator) -> Data:
        """The replicate that ``realized`` is compared with."""
        return self.replicate(values, rng)

    def given(self, data: Data, values: Array, persons: Persons | None) -> Data:
        """The same answers, with a draw of the parameters and any of the persons."""
        chances = persons and self.simulator.chances(values, persons, data.cells, self.columns)
        other = replace(data, values=values, chances=chances)
        other.points = data.points
        return other

    def realized(self, draws: Array, rng: np.random.Generator) -> Iterator[Data]:
        """The real data, given each draw and the real persons' latent variables under it."""
        for values, persons in zip(draws, self.own_persons(draws, rng)):
            yield self.given(self.observed, values, persons)

    def own_persons(self, draws: Array, rng: np.random.Generator) -> Iterator[Persons]:
        scorer, sample, description = self.scorer, self.sample, self.description
        system = self.simulator.systems[0]
        nodes, cells = np.ones((len(system.between), len(sample))), np.zeros(len(sample), np.intp)
        nodes[: sample.values.shape[1]] = sample.values.T
        if description.classes:
            classes, support = scorer.of_classes(sample, True), scorer.supports[0]
            for values in draws:
                (cells,), theta = classes.draws(values[None], rng)
                nodes[system.latents], each = theta[:, 0], len(support.positions)
                for name in description.predicting:
                    nodes[system.place[name]] = support.cells[name][cells]
                yield Persons(nodes, sample.groups * each + cells % each, cells)
        elif scorer.on_a_line:
            for nodes[0] in scorer.drawn(sample, draws, rng)[description.traits[0]]:
                yield Persons(nodes, sample.groups, cells)
        else:
            for some in np.array_split(draws, -(-len(draws) // DRAWS_PER_CHUNK)):
                joint = JointScorer(self.layout, scorer.families, sample, some, "own")
                yield from (Persons(own, sample.groups, cells) for own in joint.nodes(rng, True))

    def _gapped(self, codes: Array, x: Array) -> Data:
        gaps = np.column_stack([self.sample.codes < 0, np.isnan(self.sample.values)])
        names = [*self.description.items, *self.description.measures]
        for column, item in enumerate(self.description.items.values()):
            if item.answered:
                gaps[:, names.index(item.answered)] = codes[:, column] == 0
        codes[gaps[:, : codes.shape[1]]], x[gaps[:, codes.shape[1] :]] = MISSING, np.nan
        return self._data(codes, x)

    def _data(self, codes: Array, x: Array) -> Data:
        codes, weights = codes.T[self.columns], self.sample.weights
        cells = variables = Cells(codes >= 0, weights)
        if self.measures:
            variables = Cells(np.vstack([cells.seen, ~np.isnan(self.standardized(x))]), weights)
        return Data(self, cells, variables, codes[cells.seen], x)

    def standardized(self, x: Array) -> Array:
        """measures x persons"""
        pairs = zip(self.description.measures.items(), x.T)
        rows = [(own - m.mean) / m.sd for (name, m), own in pairs if name in self.measures]
        return np.array(rows, np.float32).reshape(len(rows), len(x))


@dataclass
class Data:
    """A real or replicated data set; with a draw of the parameters, and the chances under it."""

    source: Replicator
    cells: Cells  # of the items
    variables: Cells  # and of the measures too
    codes: Array  # by cell
    x: Array  # persons x measures
    values: Array | None = None
    chances: Array | None = None  # categories x cells
    shared: dict[str, Any] = field(default_factory=dict)  # what does not depend on the draw

    @cached_property
    def sample(self) -> Sample:
        codes = np.full_like(self.source.sample.codes, MISSING)
        codes[:, self.source.columns] = self.cells.table(self.codes, MISSING).T
        return replace(self.source.sample, codes=codes, values=self.x)

    @cached_property
    def categories(self) -> Array:
        """Each answer's place in items x categories."""
        return self.cells.variables * self.source.points.shape[1] + self.codes.view(np.uint8)

    @cached_property
    def points(self) -> Array:
        return self.source.points.take(self.categories)

    @cached_property
    def scores(self) -> Array:
        """Of all `variables`: the items' points, and the standardized measures."""
        x = self.source.standardized(self.x)
        return np.append(self.points, x[self.variables.seen[len(self.cells.seen) :]])

    @cached_property
    def residuals(self) -> tuple[Array, Array]:
        """The points less their expectation, and their variance."""
        assert self.chances is not None
        return _residuals(self.cells.starts, self.source.points, self.chances, self.points)

    @cached_property
    def residual_sums(self) -> PairSums:
        return self.cells.pair_sums(self.residuals[0])

    def frame(self) -> pd.DataFrame:
        """As users see it. Text answers become their positions, and keyed ones 0 and 1."""
        description, sample, columns = self.source.description, self.source.sample, {}
        for item, codes in zip(self.source.items, self.cells.table(self.codes, MISSING)):
            columns[item.name] = np.where(codes < 0, np.nan, get_response_values(item)[codes])
        columns |= {
            x: own for x, own in zip(description.measures, self.x.T) if x in self.source.measures
        }
        if grouping := description.grouping:
            columns[grouping.column] = np.array(grouping.labels, object)[sample.groups]
        if description.cluster:
            columns[description.cluster] = sample.clusters
        return pd.DataFrame(columns, sample.index)


@compiled
def _residuals(starts: Array, points: Array, chances: Array, own: Array) -> tuple[Array, Array]:
    gaps, variances = np.zeros(len(own), np.float32), np.zeros(len(own), np.float32)
    for item in range(len(points)):
        first, end = np.uint64(starts[item]), np.uint64(starts[item + 1])
        for k in range(len(chances)):
            for n in range(first, end):
                gaps[n] += chances[k, n] * (own[n] - points[item, k])
        for k in range(len(chances)):
            for n in range(first, end):
                variances[n] += chances[k, n] * (own[n] - gaps[n] - points[item, k]) ** 2
    return gaps, variances
