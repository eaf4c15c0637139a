"""Two-tier reduction (Gibbons & Hedeker 1992; Cai 2010).

A specific trait is independent of all others, and shares no item with another such. Each is summed
out on a line of its own, at every node of the general traits.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.likelihood.population import Population
from psychobayes.likelihood.quadrature.group_likelihood import Stratum
from psychobayes.likelihood.quadrature.rule import Nodes
from psychobayes.likelihood.response_patterns import Patterns, distinct_rows
from psychobayes.spec import Description, Layout
from psychobayes.spec.families import Families
from psychobayes.spec.parameters import CORRELATIONS, PATHS


def general_traits(description: Description) -> list[str]:
    """Those that the grid must span."""
    if description.classes:
        return description.traits
    rows = (row for row in description if row.kind in PATHS + CORRELATIONS and row.value != 0)
    tied = {name for row in rows if row.labels[0] not in description.items for name in row.labels}
    items = {
        trait: {name for name, item in description.items.items() if trait in item.nodes}
        for trait in description.traits
    }
    general, taken = list(items), set[str]()
    for trait in sorted(items, key=lambda name: len(items[name])):
        within = any(items[trait] & items[other] for other in general if other != trait)
        if within and trait not in tied and taken.isdisjoint(items[trait]):
            general.remove(trait)
            taken |= items[trait]
    return general


class _Tier:
    """The items of one specific trait, or of none."""

    def __init__(self, population: Population, own: Population | None, codes: Array) -> None:
        self.population, self.own = population, own
        distinct, self.position = distinct_rows(population.own_answers(codes))
        self.patterns = Patterns(distinct, population.rows)
        self.order = np.argsort(self.position, kind="stable")
        self.firsts = np.searchsorted(self.position[self.order], np.arange(len(distinct)))

    def linearize(self, values: Array, general: Array, nodes: Nodes) -> tuple[Array, Callable]:
        """Each person's log-likelihood at each general node, and the pullback of its weights."""
        line = replace(nodes, dimensions=int(self.own is not None), radius=nodes.radius + 0.5)
        size, count = len(line.weights), general.shape[1]
        specific = self.own.place(values, line.z) if self.own else line.z
        theta = np.vstack([general.repeat(size, axis=1), np.tile(specific, count)])
        logs, back = self.population.linearize_at(values, theta)
        table, chances = np.exp(logs), np.empty((len(self.patterns), count))
        levels = np.empty(len(chances))
        for rows, level, own in self.patterns.posteriors(table, line.weights, np.ones((1, count))):
            levels[rows], chances[rows] = level, own.reshape(-1, count, size) @ np.ones(size)
        chances += 1e-290

        def pullback(posterior: Array, gradient: Array, by_general: Array) -> None:
            weights = np.add.reduceat(posterior[self.order], self.firsts) + 1e-290
            totals, shares = weights.sum(axis=1), weights / chances
            shares /= shares.max(axis=1, keepdims=True)
            counts = self.patterns.expected(table, line.weights, totals, shares)[1]
            back(counts, gradient, by_theta := np.zeros(theta.shape))
            by_theta = by_theta.reshape(-1, count, size)
            by_general += by_theta[: len(general)].sum(axis=2)
            if self.own:
                self.own.pull_placement(values, line.z, by_theta[-1:].sum(axis=1), gradient)

        return (np.log(chances) + levels[:, None])[self.position], pullback


class TieredStratum(Stratum):
    """Its `population` has the general traits, and no items."""

    def __init__(
        self, layout: Layout, families: Families, group: str | None, sample: Sample, rows: Array
    ) -> None:
        description, general = layout.description, general_traits(layout.description)
        super().__init__(Population(layout, families, group, general, ()), sample, rows)
        left, self.tiers = {name for name, item in description.items.items() if item.nodes}, []
        for trait in (trait for trait in description.traits if trait not in general):
            names = {name for name in left if trait in description.items[name].nodes}
            whole = Population(layout, families, group, [*general, trait], names)
            alone = Population(layout, families, group, [trait], ())
            alone = alone.with_distribution(alone.mean, alone.covariance)
            self.tiers.append(_Tier(whole, alone, self.codes))
            left -= names
        if left:
            rest = Population(layout, families, group, general, left)
            self.tiers.append(_Tier(rest, None, self.codes))
        if self.explained:
            self._of_kind = sparse.eye_array(self.explained.count, format="csc")[:, self.kinds]
        self.inputs = np.concatenate([tier.population.inputs for tier in self.tiers])

    def add_gradient(self, values: Array, nodes: Nodes, gradient: Array) -> float:
        logs, posterior, pullback = self._linearize(values, nodes)
        pullback(posterior * self.frequencies[:, None], gradient)
        return float(logs @ self.frequencies)

    def posteriors(self, values: Array, nodes: Nodes) -> Iterator[tuple[slice, Array, Array]]:
        logs, posterior, _ = self._linearize(values, nodes)
        yield slice(None), logs * self.used, posterior

    def _linearize(self, values: Array, nodes: Nodes) -> tuple[Array, Array, Callable]:
        theta = self.population.place(values, nodes.z)
        levels, prior = np.zeros(len(self.codes)), nodes.weights
        if self.explained:
            levels, prior, by_prior = self.explained.linearize(values, nodes.z)
            levels, prior = levels[self.kinds], prior[self.kinds]
        parts = [tier.linearize(values, theta, nodes) for tier in self.tiers]
        logs = np.sum([own for own, _ in parts], axis=0)
        top = logs.max(axis=1, keepdims=True)
        joint = np.exp(logs - top) * prior
        total = joint.sum(axis=1, keepdims=True)

        def pullback(posterior: Array, gradient: Array) -> None:
            by_theta = np.zeros(theta.shape)
            for _, back in parts:
                back(posterior, gradient, by_theta)
            if self.explained:
                by_prior(self._of_kind @ posterior, gradient)
            self.population.pull_placement(values, nodes.z, by_theta, gradient)

        return (top + np.log(total))[:, 0] + levels, joint / total, pullback
