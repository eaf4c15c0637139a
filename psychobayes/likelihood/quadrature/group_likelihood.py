"""The rows of one population, collapsed to their distinct response patterns."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.likelihood.population import Population
from psychobayes.likelihood.quadrature.conditional_prior import Explained
from psychobayes.likelihood.quadrature.rule import Nodes
from psychobayes.likelihood.response_patterns import Patterns, distinct_rows

_ONE = np.ones(1)


def distinct_persons(sample: Sample, rows: Array) -> tuple[Sample, Array]:
    """Those that differ in an answer or a value, and each row's position among them."""
    keys = np.column_stack([sample.codes[rows], np.nan_to_num(sample.values[rows], nan=np.inf)])
    position = distinct_rows(keys)[1]
    return sample.take(rows[np.unique(position, return_index=True)[1]]), position


class Stratum:
    def __init__(self, population: Population, sample: Sample, rows: Array) -> None:
        self.population, self.rows, self.explained = population, rows, None
        if population.system is None:
            self.codes, self.position = distinct_rows(sample.codes[rows])
            self.used = np.ones(len(self.codes), bool)
        else:
            distinct, self.position = distinct_persons(sample, rows)
            # Persons with the same values have the same prior.
            self.kinds = distinct_rows(np.nan_to_num(distinct.values, nan=np.inf))[1]
            kinds = distinct.values[np.unique(self.kinds, return_index=True)[1]]
            self.codes, self.explained = distinct.codes, Explained(population, kinds)
            self.used = ~np.isnan(distinct.values[:, population.system.covariates]).any(axis=1)
        self.frequencies = np.bincount(self.position, sample.frequencies[rows]) * self.used
        self.inputs = population.inputs

    @cached_property
    def patterns(self) -> Patterns:
        return Patterns(self.codes, self.population.rows)

    def add_gradient(self, values: Array, nodes: Nodes, gradient: Array) -> float:
        """Add the log-likelihood's gradient to a vector, and return the log-likelihood."""
        table, pullback = self.population.linearize(values, nodes.z)
        if self.explained is None:
            total, counts, _ = self.patterns.expected(
                np.exp(table), nodes.weights, self.frequencies
            )
        else:
            levels, prior, by_prior = self.explained.linearize(values, nodes.z)
            total, counts, own = self.patterns.expected(
                np.exp(table), _ONE, self.frequencies, prior, self.kinds
            )
            total += float(levels[self.kinds] @ self.frequencies)
            by_prior(own, gradient)
        pullback(counts, gradient)
        return total

    def posteriors(self, values: Array, nodes: Nodes) -> Iterator[tuple[slice, Array, Array]]:
        """In chunks: the patterns, their log-likelihoods, and their posteriors over the nodes."""
        table = np.exp(self.population.table(values, self.population.place(values, nodes.z)))
        if self.explained is None:
            levels = np.zeros(len(self.codes))
            found = self.patterns.posteriors(table, nodes.weights)
        else:
            levels, prior, _ = self.explained.linearize(values, nodes.z)
            levels = levels[self.kinds]
            found = self.patterns.posteriors(table, _ONE, prior, self.kinds)
        for rows, logs, posterior in found:
            yield rows, (logs + levels[rows]) * self.used[rows], posterior
