"""The density of the data and the persons together, for models that no grid can hold."""

import copy
import math
from dataclasses import replace

import numpy as np

from psychobayes._util.arrays import Array, positions
from psychobayes.data import MISSING, Sample
from psychobayes.errors import ModelError
from psychobayes.likelihood.item_blocks import item_sets
from psychobayes.likelihood.joint.recursive_solver import Recursion
from psychobayes.likelihood.joint.response_likelihood import Answers
from psychobayes.likelihood.ram_model import System
from psychobayes.spec import Layout
from psychobayes.spec.families import Families

_LOG_2PI = math.log(2 * math.pi)
_MAX_COVARIATE_DISTANCE = 5.0  # of its mean from 0, in SDs
_MAX_CORRELATION = 0.98


class Joint:
    """z holds standard normal residuals: first dimensions x persons, then dimensions x clusters.

    Persons are sorted by group and cluster; `order` has the row of each. A unit is a cluster, or
    without clusters a person. ``given`` replaces the layout's systems, with values that show which
    of their slots are 0. Then z has a row for every measure that could be missing and matter.
    """

    def __init__(
        self,
        layout: Layout,
        families: Families,
        sample: Sample,
        given: tuple[list[System], Array] | None = None,
    ) -> None:
        description, self.sample = layout.description, sample
        self.systems, constants = given or (
            [System(layout, group, working=True) for group in description.groups],
            layout.constants,
        )
        system, present = self.systems[0], constants != 0
        self.order = np.lexsort((sample.clusters, sample.groups))
        own = sample.take(self.order)
        every = (item_sets(layout, families, g, system.nodes) for g in description.groups)
        self.answers = [Answers(layout, list(s), own.codes, own.groups) for s in zip(*every)]
        self.count = len(own)
        begins = np.ones(self.count, bool)
        if system.between.any():
            begins[1:] = np.diff(own.clusters) != 0
        self.firsts, self.units = np.flatnonzero(begins), np.cumsum(begins) - 1
        self.unknown = self._unknown(present, own.values, given is not None)
        self.depths = [int((system.between[self.unknown] == level).sum()) for level in (0, 1)]
        self.size = self.depths[0] * self.count + self.depths[1] * len(self.firsts)
        own_units = zip((self.units, np.arange(len(self.firsts))), self.depths)
        self.owners = np.concatenate([np.tile(*pair) for pair in own_units])  # each entry's unit
        ends = np.searchsorted(own.groups, np.arange(len(self.systems) + 1))
        sizes = np.bincount(self.units)[self.units]
        self.groups = [slice(low, high) for low, high in zip(ends, ends[1:]) if low < high]  # noqa: RUF007
        self.weights = self.average_by_unit(sample.weights)
        self.recursions = [
            Recursion(
                self.systems[own.groups[r.start]], present, self.unknown, own.values[r], sizes[r]
            )
            for r in self.groups
        ]
        self.inputs = np.concatenate(
            [r.inputs for r in self.recursions] + [a.inputs for a in self.answers]
        )

    def __call__(
        self,
        values: Array,
        z: Array | None = None,
        by_z: Array | None = None,
        weights: Array | None = None,
    ) -> tuple[float, Array]:
        """The log density and its gradient; ``by_z`` receives the rest. Without z, nothing.

        ``weights`` multiply the log density of each unit.
        """
        gradient = np.zeros(len(values))
        if z is None or by_z is None:
            return 0.0, gradient
        try:
            logs, by_z[:], _ = self.linearize(values, z, gradient, weights)
        except np.linalg.LinAlgError:  # the covariances are not positive definite
            return -math.inf, gradient
        return float(logs.sum() if weights is None else logs @ weights[self.units]), gradient

    def linearize(
        self, values: Array, z: Array, gradient: Array | None = None, weights: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Each person's log density, the gradient by z, and the nodes. Adds that by the values.

        A cluster's own terms are shared out among its persons.
        """
        gradient = np.zeros(len(values)) if gradient is None else gradient
        within, between = self.split(z)
        both = np.vstack([within, between[:, self.units]]) if len(between) else within
        parts = [
            own.linearize(values, np.ascontiguousarray(both[:, rows]))
            for own, rows in zip(self.recursions, self.groups)
        ]
        nodes, logs = (_abreast([part[0] for part in parts]), _abreast([part[1] for part in parts]))
        by_nodes, each = np.zeros(nodes.shape), None if weights is None else weights[self.units]
        for answers in self.answers:
            logs += answers.add_gradient(values, nodes, gradient, by_nodes, each)
        by_both = _abreast(
            [
                back(
                    np.ascontiguousarray(by_nodes[:, rows]),
                    gradient,
                    None if each is None else each[rows],
                )
                for (*_, back), rows in zip(parts, self.groups)
            ]
        )
        logs -= 0.5 * (np.einsum("dn,dn->n", within, within) + len(within) * _LOG_2PI)
        if len(between):
            own = (between**2 + _LOG_2PI).sum(axis=0) / np.bincount(self.units)
            logs -= 0.5 * own[self.units]
        by_z = self.join(by_both[: len(within)], self.by_unit(by_both[len(within) :]))
        return logs, by_z - (z if weights is None else z * weights[self.owners]), nodes

    def centre(self, values: Array, z: Array, chosen: Array) -> Array:
        """Let these rows of z hold their latent variables' own standardized values. Returns z."""
        nodes, z = self.linearize(values, z)[2], z.copy()
        rows = [row for level in self.split(z) for row in level]
        chosen = chosen & ~self._find_extrapolated_nodes(values)[self.unknown]
        for node, row in (pair for pair, own in zip(zip(self.unknown, rows), chosen) if own):
            if node >= len(self.systems[0].observe) and all(
                node in r.varying for r in self.recursions
            ):
                x = nodes[node] if len(row) == self.count else nodes[node, self.firsts]
                row[:] = (x - x.mean()) / x.std()
                for recursion in self.recursions:
                    recursion.centres[node] = x.mean(), x.std()
        return z

    def _find_extrapolated_nodes(self, values: Array) -> Array:
        """The mask of the nodes whose values refer to covariates of 0, far from the data.

        Such a value changes by many SDs with the parameters, so z must hold its residual instead.
        These are the descendants of an uncentered covariate, and the random intercepts and slopes
        that it makes nearly collinear.
        """
        mask = np.zeros(len(self.systems[0].between), bool)
        for system in self.systems:
            paths, covariance = system.matrices(values)
            sd = np.sqrt(np.diag(covariance))
            is_far = np.abs(system.given_paths[:, -1]) > _MAX_COVARIATE_DISTANCE * sd
            for _ in paths:
                is_far |= (paths != 0) @ is_far
            is_collinear = np.abs(covariance) > _MAX_CORRELATION * np.outer(sd, sd)
            mask |= is_far | (is_collinear.sum(axis=1) > 1)
        return mask

    def without_centering(self) -> Joint:
        """A copy in which every row of z is a standardized residual, as before `centre`."""
        joint = copy.copy(self)
        joint.recursions = [copy.copy(recursion) for recursion in self.recursions]
        for recursion in joint.recursions:
            recursion.centres = np.zeros_like(recursion.centres)
        return joint

    def split(self, z: Array) -> tuple[Array, Array]:
        """Views of the persons' part and of the clusters'."""
        end = self.depths[0] * self.count
        return z[:end].reshape(-1, self.count), z[end:].reshape(-1, len(self.firsts))

    @staticmethod
    def join(within: Array, between: Array) -> Array:
        return np.concatenate([within.ravel(), between.ravel()])

    def by_unit(self, x: Array) -> Array:
        """Sums over the persons of each unit, along the last axis."""
        return x if len(self.firsts) == self.count else np.add.reduceat(x, self.firsts, axis=-1)

    def average_by_unit(self, x: Array) -> Array:
        """Means over the persons of each unit, of a vector in the order of the sample's rows."""
        return self.by_unit(x[self.order]) / np.bincount(self.units)

    def refined(self, points: Array, margin: float = 1.0) -> Joint:
        """It is exact."""
        return self

    def log_likelihoods(self, values: Array) -> Array:
        raise ModelError("This model has no marginal likelihood.")

    def _unknown(self, present: Array, data: Array, every: bool) -> Array:
        """The nodes with a residual to sample. A missing value needs one if others depend on it."""
        system, count = self.systems[0], data.shape[1]
        paths, spread = (
            np.any([present[getattr(own, name)] for own in self.systems], axis=0)
            for name in ("path_slots", "spread_slots")
        )
        needed = paths.any(axis=0) | (spread.sum(axis=0) > 1)
        for nodes in (*system.products.values(), *(own.items.nodes for own in self.answers)):
            needed[nodes] = True
        needed[:count] &= np.isnan(data).any(axis=0) | every
        needed[count:], needed[system.covariates] = True, False
        nodes = np.flatnonzero(needed & np.diag(spread))
        return positions(nodes[np.argsort(system.between[nodes], kind="stable")])


def _abreast(parts: list[Array]) -> Array:
    return np.concatenate(parts, axis=-1) if parts[1:] else parts[0]


def everyone(layout: Layout, sample: Sample) -> Sample:
    """One row a person. Those left out of the fit have no answers, and average covariates."""
    sample, measures = sample.persons(), layout.description.measures.values()
    dropped = layout.description.dropped(sample)[:, None]
    blank = [measure.mean if measure.exogenous else np.nan for measure in measures]
    values = np.where(np.isnan(sample.values) | (dropped & np.isnan(blank)), blank, sample.values)
    return replace(sample, codes=np.where(dropped, MISSING, sample.codes), values=values)
