"""The rows of one known group, summed over classes and over the nodes within them."""

from collections.abc import Iterator

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.likelihood.discrete.latent_model import Support
from psychobayes.likelihood.gaussian.likelihood import Normal
from psychobayes.likelihood.quadrature.conditional_prior import Explained
from psychobayes.likelihood.quadrature.group_likelihood import distinct_persons
from psychobayes.likelihood.quadrature.rule import Nodes
from psychobayes.likelihood.response_patterns import Patterns
from psychobayes.spec import Layout


class ClassStratum:
    """Continuous variables are integrated in closed form within each class.

    Their likelihood joins the class's share as a person's own prior, so that one sweep over the
    discrete answers serves every kind of mixture.
    """

    def __init__(self, layout: Layout, support: Support, sample: Sample, rows: Array) -> None:
        self.support, self.rows = support, rows
        distinct, self.position = distinct_persons(sample, rows)
        self.codes, self.data = distinct.codes, distinct.values
        self.patterns = Patterns(
            self.codes, support.rows, support.size <= 16 and not support.populations
        )
        measures = layout.description.measures.values()
        self.used = ~layout.description.dropped(distinct)
        self.frequencies = np.bincount(self.position, sample.frequencies[rows]) * self.used
        self.normals = [
            Normal(layout, support.as_variant(distinct, variant))
            for variant in range(len(support.variants))
            if not all(measure.exogenous for measure in measures)
            if not layout.description.structured
        ]
        self.explained = [Explained(own, self.data) for own in support.populations if own.system]
        self.inputs = np.concatenate([support.inputs, *(n.inputs for n in self.normals[:1])])

    def add_gradient(self, values: Array, nodes: Nodes, gradient: Array) -> float:
        """Add the log-likelihood's gradient to a vector, and return the log-likelihood."""
        shares, by_share = self.support.shares(values, self.data)
        shares, weights, levels, backs = self._priors(values, nodes, shares)
        table, by_table = self.support.table(values, nodes.z)
        total, counts, members = self.patterns.expected(table, weights, self.frequencies, shares)
        by_table(counts, gradient)
        if backs:
            members = members.reshape(len(members), len(backs), -1)
            for k, back in enumerate(backs):
                back(members[:, k], gradient)
            members = members.sum(axis=-1)
        by_share(members, gradient)
        for n, normal in enumerate(self.normals):
            normal.add_weighted_gradient(values, members @ (self.support.variant == n), gradient)
        return total + (float(levels @ self.frequencies) if len(levels) else 0.0)

    def posteriors(
        self, values: Array, nodes: Nodes, shares: Array | None = None
    ) -> Iterator[tuple[slice, Array, Array]]:
        """In chunks: the patterns, their log-likelihoods, and their posteriors over the support.

        ``shares`` replaces the prior of the classes.
        """
        shares = self.support.shares(values, self.data)[0] if shares is None else shares
        shares, weights, levels, _ = self._priors(values, nodes, shares)
        table = self.support.table(values, nodes.z)[0]
        for rows, logs, posterior in self.patterns.posteriors(table, weights, shares):
            yield rows, (logs + levels[rows] if len(levels) else logs) * self.used[rows], posterior

    def _priors(
        self, values: Array, nodes: Nodes, shares: Array
    ) -> tuple[Array, Array, Array, list]:
        """The shares and the nodes' weights given each person's continuous values; those values'
        log density; and where the shares run over the nodes too, the pullback of each class's."""
        parts = [own.linearize(values, nodes.z) for own in self.explained]
        logs = [own for own, *_ in parts] or [n.person_densities(values) for n in self.normals]
        if not logs:
            return shares, nodes.weights, np.zeros(0), []
        top = np.max(logs, axis=0)
        joint = np.exp(logs - top)[self.support.variant] * shares.T
        total = joint.sum(axis=0)
        shares, levels = np.ascontiguousarray((joint / total).T), top + np.log(total)
        if not parts:
            return shares, nodes.weights, levels, []
        shares = np.hstack([share[:, None] * own for share, (_, own, _) in zip(shares.T, parts)])
        return shares, np.ones(1), levels, [back for *_, back in parts]
