"""The Normal integrator: linear models of normal responses, in closed form."""

import math
from collections import defaultdict
from functools import cached_property

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.likelihood.gaussian.kernels import add_gradient, person_terms, weighted_sums
from psychobayes.likelihood.gaussian.missing_patterns import Design, designs
from psychobayes.likelihood.gaussian.observed_products import convert_products_to_covariates
from psychobayes.likelihood.ram_model import System, systems
from psychobayes.spec import Layout
from psychobayes.spec.correlations import correlation_blocks

_LOG_2PI = math.log(2 * math.pi)


class Normal:
    """The likelihood of the implied means and covariances, given the covariates.

    It needs only a matrix of sums of squares for each pattern of missing values (Arbuckle 1996)
    and shape of cluster, so its cost does not grow with persons. A column of ones among the data
    lets that one matrix carry the means too.
    """

    def __init__(self, layout: Layout, sample: Sample) -> None:
        self.used = ~layout.description.dropped(sample)
        layout, self._raw_data = convert_products_to_covariates(layout, sample.values)
        measures = layout.description.measures.values()
        self.sample, self.systems = sample, systems(layout)
        self.inputs = np.unique([[s.path_slots, s.spread_slots] for s in self.systems])
        self.nested = layout.description.cluster is not None
        self.check_definite = correlation_blocks(layout)[1]
        # Standardized data keep their digits, whatever their units.
        self._centre, self._sd = np.array([(m.mean, m.sd) for m in measures]).T
        self._data = (self._raw_data - self._centre) / self._sd
        self.designs = [
            designs(
                ~np.isnan(self._data),
                np.flatnonzero(self.used & (sample.groups == group)),
                sample.clusters if self.nested else None,
                system.between[: len(measures)],
            )
            for group, system in enumerate(self.systems)
        ]
        self._constant = 0.0
        self._arguments = [
            self._prepare(*pair) for pair in zip(self.systems, self.designs) if pair[1]
        ]

    def __call__(self, values: Array) -> tuple[float, Array]:
        gradient, total = np.zeros(len(values)), self._constant
        if self.check_definite and not all(system.definite(values) for system in self.systems):
            return -math.inf, gradient
        for arguments in self._arguments:
            total += add_gradient(values, gradient, *arguments)
        return total, gradient

    def refined(self, points: Array, margin: float = 1.0) -> Normal:
        """It is exact."""
        return self

    def log_likelihoods(self, values: Array) -> Array:
        """Each person's log-likelihood; a cluster's stands in its first row."""
        log_likelihoods = np.zeros(len(self.sample))
        data = self._raw_data
        for system, own in zip(self.systems, self.designs):
            mean, within, between = system.observed_moments(values)
            for design in own:
                residuals = design.means(data) - mean[design.columns]
                total = _log_density(residuals, design.covariance(within, between))
                for block in (block for block in design.blocks if block.rows.shape[1] > 1):
                    x, n = block.values(data), block.rows.shape[1]
                    covariance = within[np.ix_(block.columns, block.columns)]
                    total += _log_density(x - x.mean(axis=1, keepdims=True), covariance).sum(axis=1)
                    total -= (
                        _log_density(0 * x[:, 0], covariance) + len(block.columns) * np.log(n) / 2
                    )
                rows = design.blocks[0].rows[:, 0]
                log_likelihoods[rows] = total - self._of_covariates(system, design)
        return log_likelihoods

    def person_densities(self, values: Array) -> Array:
        """`log_likelihoods`, faster, where all are in one group and there are no clusters."""
        found = np.zeros(len(self.sample))
        if self.check_definite and not all(system.definite(values) for system in self.systems):
            raise np.linalg.LinAlgError("The covariances are not positive definite.")
        for arguments in self._arguments:
            rows, firsts, data, constants = self._persons
            found[rows] = person_terms(*(values, *arguments[:6], firsts, data)) + constants
        return found

    def add_weighted_gradient(self, values: Array, weights: Array, gradient: Array) -> None:
        """Add the gradient of ``weights @ person_densities(values)`` to a vector."""
        for arguments in self._arguments:
            rows, firsts, data, _ = self._persons
            sums = weighted_sums(weights[rows], arguments[4], firsts, data)
            add_gradient(values, gradient, *(arguments[:7] + sums))

    @cached_property
    def _persons(self) -> tuple[Array, Array, Array, Array]:
        """Rows in order of design, where each design begins, their values, and their constants."""
        system, own = next(pair for pair in zip(self.systems, self.designs) if pair[1])
        rows = [design.blocks[0].rows[:, 0] for design in own]
        firsts = np.cumsum([0, *map(len, rows)])
        data, constants = np.ones((len(self._sd) + 1, firsts[-1])), np.empty(firsts[-1])
        for design, first, end in zip(own, firsts, firsts[1:]):
            columns = design.columns
            data[: len(columns), first:end] = design.means(self._data).T
            level = (1 - len(columns) * _LOG_2PI) / 2 - np.log(self._sd[columns]).sum()
            constants[first:end] = level - self._of_covariates(system, design)
        return np.concatenate(rows), firsts, data, constants

    def _of_covariates(self, system: System, design: Design) -> Array:
        """Each cluster's log density of its covariates, on which the likelihood is conditional."""
        total = np.zeros(len(design.blocks[0].rows))
        for block in design.blocks:
            columns = np.intersect1d(block.columns, system.covariates)
            x = self._raw_data[block.rows[..., None], columns] - system.given_paths[columns, -1]
            total += _log_density(x, system.given_spread[np.ix_(columns, columns)]).sum(axis=1)
        return total

    def _prepare(self, system: System, own: list[Design]) -> tuple[Array, ...]:
        """The arguments of the compiled loop. Also adds to the constant."""
        one, terms = len(self._sd), []
        deviations = defaultdict(list)
        for design in own:
            weights = self.sample.frequencies[design.blocks[0].rows[:, 0]]
            means = np.column_stack([design.means(self._data), np.ones(len(weights))])
            entries = np.column_stack([[*design.columns, one], [*design.owners, 0]])
            scatter = (means.T * weights) @ means
            terms.append((entries, [*design.shares, 1], (weights.sum(), self.nested), scatter))
            self._constant += weights.sum() / 2 - weights @ self._of_covariates(system, design)
            for block in design.blocks:
                n, size = block.rows.shape[1], len(block.columns)
                each = size * _LOG_2PI / 2 + np.log(self._sd[block.columns]).sum()
                self._constant -= weights.sum() * (n * each + size * math.log(n) / 2)
                if n > 1 and size:
                    x = block.values(self._data)
                    x = (x - x.mean(axis=1, keepdims=True)).reshape(-1, size)
                    deviations[tuple(block.columns)].append((len(x) - len(weights), x.T @ x))
        for columns, parts in deviations.items():
            count, scatter = map(sum, zip(*parts))
            entries = np.column_stack([columns, np.zeros(len(columns), int)])
            terms.append((entries, [1] * len(columns), (count, False), scatter))

        observe = np.vstack([system.observe / self._sd[:, None], np.zeros(len(system.between))])
        observe[:, -1] = [*(-self._centre / self._sd), 1]
        given = np.array([system.given_paths, system.given_spread])
        levels = system.between.astype(int)
        given[1, -1, -1], levels[-1] = 1, self.nested
        entries, shares, counts, scatters = zip(*terms)
        return (
            np.array([system.path_slots, system.spread_slots]),
            given,
            observe,
            levels,
            np.cumsum([0, *map(len, entries)]),
            np.concatenate(entries).astype(int),
            np.concatenate(shares).astype(float),
            np.array(counts, float),
            np.concatenate([np.ravel(scatter) for scatter in scatters]),
        )


def _log_density(residuals: Array, covariance: Array) -> Array:
    factor = np.linalg.cholesky(covariance)
    z = residuals @ np.linalg.inv(factor).T
    return -0.5 * ((z**2).sum(axis=-1) + len(factor) * _LOG_2PI) - np.log(np.diag(factor)).sum()
