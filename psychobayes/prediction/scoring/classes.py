"""Persons' classes and skills, and their continuous latent values across the classes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from psychobayes._util.arrays import Array, draw_columns
from psychobayes.data import MISSING, Sample
from psychobayes.likelihood import Grid, Nodes, Support
from psychobayes.likelihood.quadrature.mixture import ClassStratum
from psychobayes.prediction.scoring import posterior
from psychobayes.prediction.scoring.joint import JointScorer
from psychobayes.prediction.scoring.linear import LinearScorer
from psychobayes.spec import Layout
from psychobayes.spec.families import Families


class ClassScorer:
    """Each method takes draws x values, and averages over those draws or uses each in turn.

    Unless ``conditioned``, the prior is that of the whole population at the covariates' means.
    """

    def __init__(
        self,
        layout: Layout,
        families: Families,
        supports: list[Support],
        sample: Sample,
        nodes: Nodes,
        conditioned: bool,
    ) -> None:
        self.layout, self.description, self.supports = layout, layout.description, supports
        self.families = families
        assert self.description.classes is not None
        self.classes, self.nodes, self.conditioned = self.description.classes, nodes, conditioned
        # An outcome of a second step must not move anyone between classes.
        later = [
            np.isin(list(names), self.classes.later)
            for names in (self.description.items, self.description.measures)
        ]
        codes = np.where(later[0], MISSING, sample.codes)
        values = np.where(later[1], np.nan, sample.values)
        self.sample = replace(sample, codes=codes, values=values)
        members = (np.flatnonzero(sample.groups == n) for n in range(len(supports)))
        self.strata = [
            ClassStratum(layout, support, self.sample, rows)
            for support, rows in zip(supports, members)
            if len(rows)
        ]

    def expectations(self, draws: Array, functions: Array | sparse.csr_array) -> Array:
        """Persons x outputs: the posterior means of a (sparse) matrix of cells x outputs."""
        found = np.zeros((len(self.sample), functions.shape[1]))
        for stratum in self.strata:
            sums = np.zeros((len(stratum.codes), found.shape[1]))
            for values in draws:
                by_class = self._within(stratum.support, values) @ functions
                for rows, own in self._posteriors(stratum, values):
                    sums[rows] += own.sum(axis=-1) @ by_class
            found[stratum.rows] = sums[stratum.position] / len(draws)
        return found

    def moments(self, draws: Array) -> Array:
        """Mean and SD of the continuous latent variables, as 2 x latents x persons."""
        sums = np.zeros((2, len(self.description.latents), len(self.sample)))
        (stratum,), prior = self.strata, "own" if self.conditioned else "marginal"
        persons = self.sample
        if self.description.predicting and not self.conditioned:  # skills count, but no covariate
            measures = self.description.measures.values()
            means = [m.mean if m.exogenous else np.nan for m in measures]
            data = np.where(np.isnan(means), persons.values, means)
            persons, prior = replace(persons, values=data), "own"
        draws = draws[:16] if self.description.structured else draws
        for values in draws:
            if (populations := stratum.support.populations) and not self.description.structured:
                theta = np.concatenate([p.place(values, self.nodes.z) for p in populations], axis=1)
                own = np.empty((*sums.shape[:2], len(stratum.codes)))
                for rows, weights in self._posteriors(stratum, values):
                    own[..., rows] = (
                        np.stack([theta, theta**2]) @ weights.reshape(len(weights), -1).T
                    )
                sums += own[..., stratum.position]
                continue
            support, memberships = stratum.support, self._memberships(stratum, values)
            for k in range(len(support.variants)):
                sample = support.as_variant(persons, k)
                weights = memberships @ (support.variant == k)
                mean, sd = self._given_class(sample, values, prior).moments()
                sums += weights * np.stack([mean, mean**2 + sd**2])
        mean, square = sums / len(draws)
        return np.stack([mean, np.sqrt(square - mean**2)])

    def draws(self, draws: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Cells as draws x persons, and the continuous values with them as latents x those."""
        cells = np.empty((len(draws), len(self.sample)), np.intp)
        theta = np.empty((len(self.description.latents), *cells.shape))
        for n, values in enumerate(draws):
            for stratum in self.strata:
                drawn = draw_columns(self._memberships(stratum, values), rng)
                shares = self._cell_shares(stratum.support, values)
                cells[n, stratum.rows] = stratum.support.draw_cells(shares, drawn, rng)
            support, populations = self.supports[0], self.supports[0].populations
            sample = support.as_variant(self.sample, support.variant[support.classes[cells[n]]])
            if populations and not self.description.structured:
                for own in Grid.of_traits(populations, sample, self.nodes).strata:
                    theta[:, n, own.rows] = posterior.draws(own, self.nodes, values[None], rng)[
                        :, 0
                    ]
            elif len(theta):
                theta[:, n] = self._given_class(sample, values, "own").draws(rng)[:, 0]
        return cells, theta

    def _given_class(self, sample: Sample, values: Array, prior: str) -> LinearScorer | JointScorer:
        if self.description.structured:
            return JointScorer(self.layout, self.families, sample, values[None], prior, points=64)
        return LinearScorer(self.layout, sample, values[None], prior)

    def _cell_shares(self, support: Support, values: Array) -> Array:
        grouping = self.description.grouping
        if self.conditioned or grouping is None:
            return support.cell_shares(values)
        return np.average([s.cell_shares(values) for s in self.supports], 0, grouping.shares)

    def _within(self, support: Support, values: Array) -> sparse.csr_array:
        """Classes x cells: how each class divides among its cells."""
        shares = np.maximum(self._cell_shares(support, values), 1e-300)
        shares = shares / np.bincount(support.classes, shares)[support.classes]
        return sparse.csr_array((shares, (support.classes, np.arange(len(shares)))))

    def _posteriors(self, stratum: ClassStratum, values: Array) -> Iterator[tuple[slice, Array]]:
        """In chunks: the patterns, and their posteriors as patterns x classes x nodes."""
        support, shares = stratum.support, None
        if not self.conditioned:
            shares = np.bincount(support.classes, self._cell_shares(support, values))[None]
        for rows, _, own in stratum.posteriors(values, self.nodes, shares):
            yield rows, own.reshape(len(own), support.size, -1)

    def _memberships(self, stratum: ClassStratum, values: Array) -> Array:
        chunks = [own.sum(axis=-1) for _, own in self._posteriors(stratum, values)]
        return np.concatenate(chunks)[stratum.position]
