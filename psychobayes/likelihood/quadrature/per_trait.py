"""Many correlated traits, each summed out on a line given the others."""

import math
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from psychobayes._util.arrays import Array, scatter_add
from psychobayes.data import Sample
from psychobayes.errors import ModelError
from psychobayes.likelihood.population import Population
from psychobayes.likelihood.quadrature.likelihood import Grid
from psychobayes.likelihood.quadrature.rule import Nodes, suited_nodes
from psychobayes.likelihood.response_patterns import Patterns, distinct_rows

_NARROWEST = 1e-4  # a trait's variance given the others, as a share of its own
_CORRECTIONS = 2
_ONE = np.ones(1)


class Blocked:
    """There is no marginal likelihood. Called, this treats the traits as independent.

    That serves to find starting values, and the spacing that each trait's line needs.
    """

    def __init__(self, populations: list[Population], sample: Sample, values: Array) -> None:
        self.populations, self.sample, self.grids = populations, sample, []
        for n in range(populations[0].dimensions):
            own = [population.of_trait(n) for population in populations]
            codes = own[0].own_answers(sample.codes)
            nodes = suited_nodes(own, values, distinct_rows(codes >= 0)[0])
            self.grids.append(Grid.of_traits(own, replace(sample, codes=codes), nodes))
        self.inputs = np.concatenate([population.inputs for population in populations])

    def __call__(self, values: Array) -> tuple[float, Array]:
        try:
            for population in self.populations:
                population.factor(values)
        except np.linalg.LinAlgError:
            return -math.inf, np.zeros(len(values))
        logs, gradients = zip(*(grid(values) for grid in self.grids))
        return sum(logs), np.sum(gradients, axis=0)

    def refined(self, points: Array, margin: float = 1.0) -> Blocked:
        grids = [grid.refined(points, margin) for grid in self.grids]
        if all(new is old for new, old in zip(grids, self.grids)):
            return self
        refined = object.__new__(Blocked)
        vars(refined).update(vars(self), grids=grids)
        return refined

    def log_likelihoods(self, values: Array) -> Array:
        raise ModelError("With more than 3 traits there is no marginal likelihood.")


@lru_cache(256)
def _line(spacing: float, radius: float) -> Array:
    return Nodes(1, spacing, radius).z


class Trait:
    """One trait of some persons of one population. ``nodes`` are accurate for it alone."""

    def __init__(self, population: Population, n: int, codes: Array, nodes: Nodes) -> None:
        self.whole, self.own, self.n, self.nodes = population, population.of_trait(n), n, nodes
        self.others = np.delete(np.arange(population.dimensions), n)
        self.codes = self.own.own_answers(codes)
        self.patterns = Patterns(self.codes, self.own.rows)
        self.links = population.covariance[n, self.others]

    @cached_property
    def _observed(self) -> list[tuple]:
        return self.own.observed(self.codes)

    def given(self, values: Array, theta: Array) -> tuple[Array, Array]:
        """The other traits' precision, and that times their deviations: all that they say."""
        others, whole = self.others, self.whole
        precision = np.linalg.inv(values[whole.covariance[np.ix_(others, others)]])
        return precision, precision @ (theta[others] - values[whole.mean[others], None])

    def line(self, variance: float) -> Array:
        """Standardized points, closer as the prior is narrower. It moves in a few fixed steps."""
        ratio = 1 + max(1 / variance - 1, 0) * (self.nodes.spacing / 1.2) ** 2
        steps = math.ceil(math.log(ratio) / 2 / -math.log(0.9))
        return _line(self.nodes.spacing * 0.9**steps, self.nodes.radius + 1)

    def add_gradient(self, values: Array, given: tuple[Array, Array], gradient: Array) -> float:
        """The log-likelihood of its items given the other traits, by all that concerns it."""
        links, mean, variance = self._prior(values, given)
        if not variance > _NARROWEST:
            return -math.inf
        z, count = self.line(variance), len(mean)
        table, pullback = self.own.linearize(values, z)
        prior = bell(z[0], mean, variance)
        total, counts, posterior = self.patterns.expected(
            np.exp(table), _ONE, np.ones(count), prior
        )
        pullback(counts, gradient)
        centre = posterior @ z[0]
        squares = posterior.sum(axis=0) @ z[0] ** 2 - (2 * centre - mean) @ mean
        by_links = given[1] @ (centre - mean) - (squares / variance - count) * (given[0] @ links)
        own, by_links = self.own.covariance[0, 0], by_links / variance
        scatter_add(gradient, self.links, by_links / math.sqrt(values[own]))
        gradient[own] -= by_links @ links / (2 * values[own])
        return total + count * math.log((z[0, 1] - z[0, 0]) / math.sqrt(2 * math.pi * variance))

    def posteriors(self, values: Array, z: Array, prior: Array) -> Array:
        """persons x points"""
        table = np.exp(self.own.table(values, self.own.place(values, z)))
        return np.concatenate([own for *_, own in self.patterns.posteriors(table, _ONE, prior)])

    def draw(self, values: Array, theta: Array, rng: np.random.Generator) -> Array:
        """The trait given the answers and the other traits, whatever it was before.

        Proposals follow the posterior's log, joined by straight lines between the points, which
        is within a few percent of it. Each Metropolis correction leaves a few percent of that.
        """
        _, mean, variance = self._prior(values, self.given(values, theta))
        z = self.line(max(variance, _NARROWEST))
        posterior = self.posteriors(values, z, bell(z[0], mean, variance)) + 1e-300
        logs = np.log(posterior)
        rise = np.diff(logs)
        rise[np.abs(rise) < 1e-6] = 1e-6
        mass = (
            np.exp(np.maximum(logs[:, 1:], logs[:, :-1])) * -np.expm1(-np.abs(rise)) / np.abs(rise)
        )
        # Person i's distribution function runs from i to i + 1, so one search serves all.
        cumulative = np.cumsum(mass / mass.sum(axis=1, keepdims=True))
        persons = np.arange(len(mean))
        drawn, ratio = np.zeros(len(mean)), np.full(len(mean), -np.inf)
        for _ in range(1 + _CORRECTIONS):
            cell = np.searchsorted(cumulative, persons + rng.random(len(mean)))
            cell = (cell - persons * rise.shape[1]).clip(0, rise.shape[1] - 1)
            slope = rise[persons, cell]
            fall = np.log1p(rng.random(len(mean)) * np.expm1(-np.abs(slope))) / -np.abs(slope)
            part = np.where(slope > 0, 1 - fall, fall)
            point = z[0, cell] + part * (z[0, 1] - z[0, 0])
            placed = self.own.place(values, point[None])
            new = self.own.log_likelihoods(self._observed, values, placed)
            new -= (point - mean) ** 2 / (2 * variance) + logs[persons, cell] + part * slope
            accept = new - ratio > -rng.standard_exponential(len(mean))
            drawn, ratio = np.where(accept, placed[0], drawn), np.where(accept, new, ratio)
        return drawn

    def _prior(self, values: Array, given: tuple[Array, Array]) -> tuple[Array, Array, float]:
        """Of the standardized trait: its covariances, each person's mean, and the variance."""
        links = values[self.links] / np.sqrt(values[self.own.covariance[0, 0]])
        return links, links @ given[1], float(1 - links @ given[0] @ links)


def bell(z: Array, mean: Array, variance: Array | float) -> Array:
    """persons x points: a normal density, without its constant."""
    weight = -0.5 / variance + 0 * mean
    powers = np.column_stack([weight, -2 * weight * mean, weight * mean**2])
    exponents = powers @ np.array([z**2, z, z**0])
    return np.exp(np.maximum(exponents, -200, out=exponents), out=exponents)
