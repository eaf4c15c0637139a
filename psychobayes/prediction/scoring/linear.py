"""Factor scores and plausible values of linear models, whose posteriors are normal."""

from collections.abc import Iterator

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.likelihood import System, systems
from psychobayes.likelihood.gaussian.missing_patterns import Block, Design, designs
from psychobayes.spec import Layout

_FLAT = 1e7  # times the latent variances: a prior that counts for nothing


class LinearScorer:
    """Scores under a set of draws, as draws x values.

    ``prior`` is ``"own"``, given a person's group and covariates; ``"pooled"``, that of the whole
    population; ``"marginal"``, their group's, whatever their covariates; or ``"flat"``, which
    gives Bartlett's (1937) scores.
    """

    def __init__(self, layout: Layout, sample: Sample, values: Array, prior: str) -> None:
        self.description, self.sample, self.systems = layout.description, sample, systems(layout)
        self.matrices = [system.matrices(values) for system in self.systems]
        first = self.systems[0]
        predicted = (
            first.path_slots[first.latents, : len(first.observe)] != layout.index(None)
        ).any()
        predicted |= bool(set(self.description.effects) & set(self.description.between))
        predicted |= bool(len(first.covariates) and first.products)
        if prior == "flat" or (prior == "pooled" and (predicted or len(self.systems) > 1)):
            pooled = pooled_moments(layout, values)
            for group in range(len(self.systems)):
                self._replace_prior(group, *pooled, _FLAT * (prior == "flat"))
        for group, system in enumerate(self.systems if prior == "marginal" and predicted else ()):
            self._replace_prior(group, *_latent_moments(system, values), 0)
        self._centre = np.array([measure.mean for measure in self.description.measures.values()])

    def moments(self) -> Array:
        """Mean and SD over the draws, as 2 x latents x persons (Thomson 1934, for one draw)."""
        found = np.empty((2, len(self.description.latents), len(self.sample)))
        data = self.sample.values - self._centre
        for group in range(len(self.systems)):
            for design, block, weights, variance in self._regressions(group):
                x, mean = _features(design, block, data), weights.mean(axis=0)
                moved = np.moveaxis(weights - mean, 0, 1)
                doubt = ((x @ (moved.mT @ moved / len(weights))) * x).sum(axis=-1)
                total = variance.mean(axis=0)[:, None] + doubt
                found[:, :, block.rows.ravel()] = mean @ x.T, np.sqrt(total.clip(0))
        return found

    def draws(self, rng: np.random.Generator) -> Array:
        """latents x draws x persons: simulated persons, moved by regression to the real data."""
        count = len(self.matrices[0][0])
        found = np.empty((len(self.description.latents), count, len(self.sample)))
        for (group, system), own in zip(enumerate(self.systems), rng.spawn(len(self.systems))):
            rows = np.flatnonzero(self.sample.groups == group)
            regressions = list(self._regressions(group))
            for n, (paths, spread) in enumerate(zip(*self.matrices[group])):
                residuals = system.draw_residuals(spread, self.sample.clusters[rows], own)
                residuals[:, -1] = 1
                nodes = np.linalg.solve(np.eye(len(paths)) - paths, residuals.T)
                found[:, n, rows] = nodes[system.latents]
                gaps = self.sample.values.copy()
                gaps[rows] -= (system.observe @ nodes).T
                for design, block, weights, _ in regressions:
                    x = _features(design, block, gaps)[:, :-1]
                    found[:, n, block.rows.ravel()] += weights[n, :, :-1] @ x.T
        return found

    def _regressions(self, group: int) -> Iterator[tuple[Design, Block, Array, Array]]:
        """By block: the latents' weights on `_features`, and their remaining variance, by draw."""
        system, sample = self.systems[group], self.sample
        mean, *levels = system.moments(*self.matrices[group])
        within, between = (system.observe @ level @ system.observe.T for level in levels)
        cross = [level[:, system.latents] @ system.observe.T for level in levels]
        prior = np.diagonal(sum(levels), axis1=1, axis2=2)[:, system.latents]
        expected = mean @ system.observe.T - self._centre
        clusters = None if self.description.cluster is None else sample.clusters
        rows, shared = np.flatnonzero(sample.groups == group), system.between[: len(self._centre)]
        for design in designs(~np.isnan(sample.values), rows, clusters, shared):
            columns, covariance = design.columns, design.covariance(within, between)
            for n, block in (
                (n, block) for n, block in enumerate(design.blocks) if not block.between
            ):
                link = cross[1][..., columns] + cross[0][..., columns] * design.shares * (
                    design.owners == n
                )
                on_means = np.linalg.solve(covariance, link.mT).mT
                variance = prior - (on_means * link).sum(axis=-1)
                weights = [on_means]
                if block.rows.shape[1] > 1:
                    own = cross[0][..., block.columns]
                    weights.append(
                        np.linalg.solve(within[:, *np.ix_(block.columns, block.columns)], own.mT).mT
                    )
                    variance -= (weights[1] * own).sum(axis=-1) * (1 - 1 / block.rows.shape[1])
                weights.append(
                    mean[:, system.latents, None] - on_means @ expected[:, columns, None]
                )
                yield design, block, np.concatenate(weights, axis=-1), variance

    def _replace_prior(self, group: int, mean: Array, covariance: Array, inflation: float) -> None:
        latents, (paths, spread) = self.systems[0].latents, self.matrices[group]
        _condition_on_latents(self.systems[group], paths, spread)
        level = self.systems[0].between[latents]
        covariance = covariance * (1 + (inflation + 1e-10) * np.eye(len(latents)))
        covariance *= level[:, None] == level
        paths[:, latents] = spread[:, latents] = spread[:, :, latents] = 0
        paths[:, latents, -1], spread[:, *np.ix_(latents, latents)] = mean, covariance


def _condition_on_latents(system: System, paths: Array, spread: Array) -> None:
    """Rewrite the other nodes as regressions on the latents and covariates, in place.

    A measure that predicts a latent, or covaries with one, then keeps its information when the
    latents get another prior.
    """
    given = np.r_[system.latents, system.covariates]
    rest = np.setdiff1d(np.arange(len(system.nodes)), given)
    links = ..., *np.ix_(system.latents, rest)
    if not (paths[links].any() or spread[links].any()) or system.products:
        return
    mean, *levels = system.moments(paths, spread)
    total = np.sum(levels, axis=0)
    sd = np.sqrt(total[:, given, given])[:, None] + 1e-150
    cross, inner = total[:, *np.ix_(rest, given)], total[:, *np.ix_(given, given)]
    slopes = cross / sd @ np.linalg.pinv(inner / sd / sd.mT, 1e-12, hermitian=True) / sd
    paths[:, rest] = 0
    paths[:, *np.ix_(rest, given)] = slopes
    paths[:, rest, -1] = mean[:, rest] - (slopes @ mean[:, given, None])[..., 0]
    spread[:, *np.ix_(rest, rest)] = total[:, *np.ix_(rest, rest)] - slopes @ cross.mT


def _latent_moments(system: System, values: Array) -> tuple[Array, Array]:
    mean, total = system.overall(*system.matrices(values))
    return mean[:, system.latents], total[:, *np.ix_(system.latents, system.latents)]


def pooled_moments(layout: Layout, values: Array) -> tuple[Array, Array]:
    """The latents' mean and covariance in the whole population, over groups and covariates."""
    grouping, every = layout.description.grouping, systems(layout)
    shares, system = None if grouping is None else grouping.shares, every[0]
    means, covariances = map(np.array, zip(*(_latent_moments(own, values) for own in every)))
    mean, level = np.average(means, axis=0, weights=shares), system.between[system.latents]
    gaps = means - mean
    apart = gaps[..., None] * gaps[..., None, :] * (level[:, None] == level)
    return mean, np.average(covariances + apart, axis=0, weights=shares)


def _features(design: Design, block: Block, data: Array) -> Array:
    """For each person of a block: the cluster's means, their own deviation from them, and 1."""
    x, size = block.values(data), block.rows.shape[1]
    parts = [np.repeat(design.means(data), size, axis=0)]
    if size > 1:
        parts.append((x - x.mean(axis=1, keepdims=True)).reshape(block.rows.size, -1))
    return np.column_stack([*parts, np.ones(block.rows.size)])
