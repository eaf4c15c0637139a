"""Means and covariances of continuous variables with gaps, beside those that a model implies."""

import math

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.likelihood import System, systems
from psychobayes.spec import Description, Layout

_LOG_2PI = math.log(2 * math.pi)


def is_normal(description: Description) -> bool:
    """Whether each group's persons are independent draws from one normal distribution."""
    return not (
        description.items or description.classes or description.cluster or description.products
    )


class GroupMoments:
    """One group's standardized measures. Columns that it lacks are left out."""

    def __init__(
        self, description: Description, system: System, sample: Sample, group: int
    ) -> None:
        self.system, self.rows = system, np.flatnonzero(sample.groups == group)
        self.columns = np.flatnonzero(~np.isnan(sample.values[self.rows]).all(axis=0))
        measures = description.measures.values()
        self.centre, self.sd = np.array([(m.mean, m.sd) for m in measures])[self.columns].T
        self.weights, self.gaps = sample.frequencies[self.rows], np.isnan(self.data(sample.values))
        counts, self._blocks = self.gaps.sum(axis=1), []
        for count in np.unique(counts[counts > 0]):
            rows = np.flatnonzero(counts == count)
            self._blocks.append((rows, np.nonzero(self.gaps[rows])[1].reshape(len(rows), -1)))

    def data(self, x: Array) -> Array:
        return (x.take(self.rows, 0).take(self.columns, 1) - self.centre) / self.sd

    def implied(self, values: Array) -> tuple[Array, Array]:
        return self.standardized(*self.system.observed_moments(values)[:2])

    def standardized(self, mean: Array, covariance: Array) -> tuple[Array, Array]:
        """Leading axes are kept."""
        own = covariance[..., self.columns, :][..., self.columns]
        return (mean[..., self.columns] - self.centre) / self.sd, own / np.outer(self.sd, self.sd)

    def completed(
        self, x: Array, mean: Array, covariance: Array
    ) -> tuple[Array, Array, float, Array]:
        """Residuals with each gap at its expectation; squared Mahalanobis distances; the
        log-likelihood; and the gaps' summed conditional covariance."""
        precision, residuals = np.linalg.inv(covariance), np.where(self.gaps, 0, x - mean)
        logs, extra = np.full(len(x), np.linalg.slogdet(covariance)[1]), np.zeros(precision.shape)
        for rows, columns in self._blocks:
            cells = columns[:, :, None], columns[:, None]
            inner = np.linalg.inv(precision[cells])
            pull = np.take_along_axis(residuals[rows] @ precision, columns, axis=1)
            residuals[rows[:, None], columns] = -np.matvec(inner, pull)
            logs[rows] -= np.linalg.slogdet(inner)[1]
            np.add.at(extra, cells, inner * self.weights[rows, None, None])
        distances = ((residuals @ precision) * residuals).sum(axis=1)
        logs += distances + (~self.gaps).sum(axis=1) * _LOG_2PI
        return residuals, distances, -0.5 * float(logs @ self.weights), extra

    def saturated(self, x: Array, mean: Array, covariance: Array) -> tuple[Array, Array, float]:
        """The unrestricted moments and log-likelihood, by EM from these (Dempster et al. 1977)."""
        # With fewer persons than variables, the peak would be at infinity.
        ridge, before, total = 1e-9 * np.eye(len(mean)), -math.inf, self.weights.sum()
        if not self._blocks:
            mean = self.weights @ x / total
            covariance = ((x - mean).T * self.weights) @ (x - mean) / total + ridge
            logs = np.linalg.slogdet(covariance)[1] + len(mean) * (_LOG_2PI + 1)
            return mean, covariance, -0.5 * total * logs
        for _ in range(300):
            residuals, _, log_likelihood, extra = self.completed(x, mean, covariance)
            if log_likelihood - before < 0.005:
                break
            shift = self.weights @ residuals / total
            squares = ((residuals.T * self.weights) @ residuals + extra) / total
            mean, covariance = mean + shift, squares - np.outer(shift, shift) + ridge
            before = log_likelihood
        return mean, covariance, log_likelihood

    def compute_pattern_deviations(
        self, x: Array, implied: tuple[Array, Array], pattern_index: Array
    ) -> tuple[Array, Array]:
        """For each missing-data pattern, the sums of r and of r r' - S over its persons.

        Here r = x - m, with m and S the saturated moments, and a missing r is 0. Both sums are 0
        for complete data, and have mean 0 if the patterns are independent of the values.
        """
        mean, covariance, _ = self.saturated(x, *implied)
        residuals = np.where(self.gaps, 0, x - mean)
        counts = np.bincount(pattern_index, self.weights)
        sums = np.zeros((len(counts), len(mean)))
        products = -counts[:, None, None] * covariance
        order = np.argsort(pattern_index, kind="stable")
        for pattern, rows in enumerate(np.split(order, np.cumsum(np.bincount(pattern_index))[:-1])):
            weighted = residuals[rows].T * self.weights[rows]
            sums[pattern] = weighted.sum(axis=1)
            products[pattern] += weighted @ residuals[rows]
        return sums, products


def group_moments(layout: Layout, sample: Sample) -> list[GroupMoments]:
    return [
        GroupMoments(layout.description, system, sample, group)
        for group, system in enumerate(systems(layout))
        if (sample.groups == group).any()
    ]
