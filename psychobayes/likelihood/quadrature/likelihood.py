"""The Grid integrator: persons summed out over a finite support."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.errors import ModelError
from psychobayes.likelihood.discrete.latent_model import Support
from psychobayes.likelihood.population import Population
from psychobayes.likelihood.quadrature.group_likelihood import Stratum
from psychobayes.likelihood.quadrature.mixture import ClassStratum
from psychobayes.likelihood.quadrature.rule import Nodes
from psychobayes.likelihood.quadrature.stacked_groups import Stacked
from psychobayes.likelihood.quadrature.two_tier import TieredStratum
from psychobayes.spec import Layout
from psychobayes.spec.families import Families

SHIFT_TOLERANCE = 1e-3  # of any person's log-likelihood, when the nodes move half a step
RIM_TOLERANCE = 1e-4  # of any person's posterior, on the outermost nodes


class Grid[S: (Stratum, ClassStratum)]:
    """The marginal likelihood, log sum_q w_q prod_j P(y_j | theta_q), with its gradient.

    This is the quadrature of Bock & Aitkin (1981). The nodes are standardized, so they
    follow each population's mean and covariance. With classes, the support is classes times nodes.
    """

    def __init__(self, strata: list[S], sample: Sample, nodes: Nodes) -> None:
        self.strata: list[S] = strata
        self.sample, self.nodes = sample, nodes
        self.inputs = np.concatenate([stratum.inputs for stratum in strata])

    @staticmethod
    def of_traits(populations: list[Population], sample: Sample, nodes: Nodes) -> Grid[Stratum]:
        return Grid(
            [Stratum(own, sample, rows) for own, rows in _members(populations, sample)],
            sample,
            nodes,
        )

    @staticmethod
    def of_tiers(layout: Layout, families: Families, sample: Sample, nodes: Nodes) -> Grid[Stratum]:
        members = _members(layout.description.groups, sample)
        return Grid(
            [TieredStratum(layout, families, g, sample, r) for g, r in members], sample, nodes
        )

    @staticmethod
    def of_classes(
        layout: Layout, supports: list[Support], sample: Sample, nodes: Nodes
    ) -> Grid[ClassStratum]:
        strata = [
            ClassStratum(layout, own, sample, rows) for own, rows in _members(supports, sample)
        ]
        return Grid(strata, sample, nodes)

    def __call__(self, values: Array) -> tuple[float, Array]:
        gradient = np.zeros(len(values))
        try:
            return sum(s.add_gradient(values, self.nodes, gradient) for s in self._parts), gradient
        except np.linalg.LinAlgError:  # the latent covariances are not positive definite
            return -np.inf, gradient

    @cached_property
    def _parts(self) -> list:
        return [stacked] if (stacked := Stacked.of(self.strata)) else self.strata

    def log_likelihoods(self, values: Array, nodes: Nodes | None = None) -> Array:
        """The marginal log-likelihood of one person of each row."""
        return self._by_row(values, nodes or self.nodes)[0]

    def refined(self, points: Array, margin: float = 1.0) -> Grid[S]:
        """This grid if it is accurate at each row of values, or else a finer or wider one."""
        try:
            nodes = self._nodes_for(points, margin)
        except ModelError:  # the margin is a convenience; only the tolerances are a must
            nodes = self._nodes_for(points, min(margin, 1.0))
        if nodes == self.nodes:
            return self
        refined = copy.copy(self)
        refined.nodes = nodes
        return refined

    def with_sample(self, sample: Sample) -> Grid[S]:
        """The same grid, for a sample that differs only in its weights."""
        strata = [copy.copy(stratum) for stratum in self.strata]
        for stratum in strata:
            totals = np.bincount(stratum.position, sample.frequencies[stratum.rows])
            stratum.frequencies = totals * stratum.used
        return Grid(strata, sample, self.nodes)

    def _nodes_for(self, points: Array, margin: float) -> Nodes:
        nodes = self.nodes
        for values in points if nodes.dimensions else ():
            while True:
                here, rim = self._by_row(values, nodes)
                if rim.max() * margin > RIM_TOLERANCE:
                    nodes = replace(nodes, radius=nodes.radius + max(nodes.spacing, 0.25))
                    continue
                moved = np.abs(self.log_likelihoods(values, replace(nodes, shift=0.5)) - here)
                if not moved.max() * margin > SHIFT_TOLERANCE:
                    break
                nodes = replace(nodes, spacing=nodes.spacing * 0.88)
        return nodes

    def _by_row(self, values: Array, nodes: Nodes) -> Array:
        found = np.zeros((2, len(self.sample)))
        for stratum in self.strata:
            own = np.empty((2, len(stratum.codes)))
            for patterns, log_likelihoods, posterior in stratum.posteriors(values, nodes):
                by_class = posterior.reshape(len(posterior), -1, len(nodes.rim))
                own[:, patterns] = log_likelihoods, by_class[..., nodes.rim].sum(axis=(1, 2))
            found[:, stratum.rows] = own[:, stratum.position]
        return found


def _members[T](groups: list[T], sample: Sample) -> Iterator[tuple[T, Array]]:
    """The groups that have persons, each with its rows."""
    for position, group in enumerate(groups):
        if len(rows := np.flatnonzero(sample.groups == position)):
            yield group, rows
