"""Each person's own prior over the nodes, where equations tie traits to observed variables."""

import math
from collections.abc import Callable

import numpy as np

from psychobayes._util.arrays import Array, positions, scatter_add
from psychobayes.likelihood.population import Population
from psychobayes.likelihood.response_patterns import distinct_rows
from psychobayes.spec.correlations import correlation_blocks


class Explained:
    """Given the covariates, the traits and the other measures are jointly normal.

    The gradient is that of their normal density, averaged over the traits' posterior (Fisher's
    identity), so it needs only each person's first two moments. A shift of all persons is left out:
    it moves the nodes, and `Population` has its exact derivative. The quadrature error of that term
    would otherwise be multiplied by the means of the covariates.
    """

    def __init__(self, population: Population, data: Array) -> None:
        system = population.system
        assert system is not None
        self.population, self.count = population, len(data)
        self._system = system
        self._check_definite = correlation_blocks(system.layout)[1]
        size, count = len(system.between), data.shape[1]
        own = np.setdiff1d(np.arange(size - 1), system.covariates)
        given = np.append(system.covariates, size - 1)
        self.paths, self.slopes = (system.path_slots[np.ix_(own, x)] for x in (own, given))
        self.spread = system.spread_slots[np.ix_(own, own)]
        measures, traits = own[own < count], [system.place[name] for name in population.traits]
        x = np.column_stack([np.nan_to_num(data[:, system.covariates]), np.ones(len(data))])
        self.traits = np.searchsorted(own, traits)
        self.predictor_means = np.append(system.given_paths[system.covariates, -1], 1)
        patterns, position = distinct_rows(~np.isnan(data[:, measures]))
        self.patterns = []
        for n, seen in enumerate(measures[pattern] for pattern in patterns):
            rows = np.flatnonzero(position == n)
            nodes = positions(np.searchsorted(own, [*seen, *traits]))
            self.patterns.append((rows, nodes, x[rows], data[np.ix_(rows, seen)]))

    def linearize(self, values: Array, z: Array) -> tuple[Array, Array, Callable[..., None]]:
        """The log density of each person's measures, and their weights as persons x nodes.

        The function takes the posteriors times the frequencies, and adds to a gradient.
        """
        if self._check_definite and not self._system.definite(values):
            raise np.linalg.LinAlgError("The residual covariances are not positive definite.")
        effects = np.linalg.inv(np.eye(len(self.paths)) - values[self.paths])
        slopes, total = effects @ values[self.slopes], effects @ values[self.spread] @ effects.T
        theta, d = self.population.place(values, z), len(z)
        centre = theta.mean(axis=1)
        theta = theta - centre[:, None]
        levels, logs, kept = np.zeros(self.count), np.empty((self.count, z.shape[1])), []
        for rows, nodes, x, y in self.patterns:
            root = np.linalg.cholesky(total[np.ix_(nodes, nodes)])
            inverse, k = np.linalg.inv(root), y.shape[1]
            # The residuals of the measures, and of traits at the centre of the nodes
            residuals = np.column_stack([y, np.tile(centre, (len(y), 1))]) - x @ slopes[nodes].T
            white, points = residuals @ inverse.T, inverse[k:, k:] @ theta
            levels[rows] = -0.5 * ((white[:, :k] ** 2).sum(axis=1) + k * math.log(2 * math.pi))
            levels[rows] -= np.log(np.diag(root)[:k]).sum()
            left = np.column_stack([white[:, k:], (white[:, k:] ** 2).sum(axis=1), np.ones(len(y))])
            right = np.vstack([-points, np.full(z.shape[1], -0.5), -0.5 * (points**2).sum(axis=0)])
            logs[rows] = left @ right
            kept.append((residuals, inverse.T @ inverse))
        weights = np.exp(np.maximum(logs, -600, out=logs), out=logs)
        weights /= weights.sum(axis=1, keepdims=True)

        def pullback(posterior: Array, gradient: Array) -> None:
            by_slopes, by_total = np.zeros(slopes.shape), np.zeros(total.shape)
            squares = (theta[:, None] * theta).reshape(d * d, -1)
            moments = posterior @ np.vstack([np.ones(z.shape[1]), theta, squares]).T
            for (rows, nodes, x, _), (residuals, precision) in zip(self.patterns, kept):
                own, first = moments[rows], np.zeros(residuals.shape)
                first[:, -d:] = own[:, 1 : d + 1]
                weighted = residuals * own[:, :1] + first
                scatter = weighted.T @ residuals + residuals.T @ first
                scatter[-d:, -d:] += own[:, d + 1 :].sum(axis=0).reshape(d, d)
                by_slopes[nodes] += precision @ weighted.T @ x
                excess = precision @ scatter @ precision - own[:, 0].sum() * precision
                by_total[np.ix_(nodes, nodes)] += excess / 2
            by_slopes[self.traits] -= np.outer(by_slopes[self.traits, -1], self.predictor_means)
            scatter_add(gradient, self.slopes, effects.T @ by_slopes)
            scatter_add(gradient, self.spread, effects.T @ by_total @ effects)
            by_paths = effects.T @ (by_slopes @ slopes.T + 2 * by_total @ total)
            scatter_add(gradient, self.paths, by_paths)

        return levels, weights, pullback
