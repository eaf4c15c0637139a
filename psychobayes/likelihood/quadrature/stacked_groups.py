"""The groups of a model of one trait in one pass, so that a group adds no calls."""

from dataclasses import dataclass

import numpy as np

from psychobayes._util.arrays import Array, scatter_add
from psychobayes.likelihood.item_blocks import ItemSet
from psychobayes.likelihood.quadrature.group_likelihood import Stratum
from psychobayes.likelihood.quadrature.rule import Nodes
from psychobayes.likelihood.quadrature_kernels import add_sums
from psychobayes.likelihood.response_patterns import Patterns


@dataclass(frozen=True)
class Stacked:
    """Each group has its own copy of every item, whose theta is that group's nodes."""

    sets: list[ItemSet]
    patterns: Patterns
    frequencies: Array
    mean: Array  # slots, by group
    variance: Array

    @classmethod
    def of(cls, strata: list) -> Stacked | None:
        if len(strata) < 2 or type(strata[0]) is not Stratum or strata[0].explained:
            return None
        populations, first = [stratum.population for stratum in strata], strata[0].population
        if first.dimensions > 1 or any(
            items.weights is not None or not items.family.compensatory for items in first.sets
        ):
            return None
        count, places, start = len(strata), np.empty((len(strata), first.categories), np.intp), 0
        for items in first.sets:
            own = np.arange(count * items.rows.size).reshape(len(items.rows), count, -1)
            places[:, items.rows], start = start + own.swapaxes(0, 1), start + own.size
        return cls(
            [ItemSet.joined(same) for same in zip(*(own.sets for own in populations))],
            Patterns.joined([stratum.patterns for stratum in strata], places),
            np.concatenate([stratum.frequencies for stratum in strata]),
            np.concatenate([own.mean for own in populations]),
            np.concatenate([own.covariance[0] for own in populations]),
        )

    def add_gradient(self, values: Array, nodes: Nodes, gradient: Array) -> float:
        z, sd = nodes.z[0], np.sqrt(values[self.variance])
        theta = values[self.mean, None] + sd[:, None] * z
        parts = [
            items.family.linearize(
                theta.repeat(len(items.columns), axis=0), items.arguments(values)
            )
            for items in self.sets
        ]
        table = np.exp(np.concatenate([own.reshape(-1, len(z)) for own, _ in parts]))
        total, counts, _ = self.patterns.expected(table, nodes.weights, self.frequencies)
        by_theta, start = np.zeros(theta.shape), 0
        for items, (own, back) in zip(self.sets, parts):
            rows = own.size // len(z)
            found, start = back(counts[start : start + rows].reshape(own.shape)), start + rows
            for name, slots in items.slots.items():
                add_sums(gradient, slots.ravel(), found[name].reshape(-1, len(z)))
            by_theta += found["theta"].reshape(-1, len(sd), len(items.columns), len(z)).sum((0, 2))
        scatter_add(gradient, self.mean, by_theta.sum(axis=1))
        scatter_add(gradient, self.variance, by_theta @ z / (2 * sd))
        return total
