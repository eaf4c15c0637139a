"""The linear model, given every node's value (Scheines, Hoijtink & Boomsma 1999)."""

from collections import defaultdict

import numpy as np
from scipy.sparse import csgraph

from psychobayes._util.arrays import Array, positions
from psychobayes.errors import ModelError
from psychobayes.inference.gibbs.state import State, Terms
from psychobayes.likelihood import System
from psychobayes.spec import Layout


class Equations:
    """Nodes whose residuals covary form a block, and the blocks are independent."""

    def __init__(self, layout: Layout) -> None:
        description = layout.description
        systems = [System(layout, group, working=True) for group in description.groups]
        self.system, self.count, self.size = systems[0], len(systems), len(systems[0].between)
        self.paths = np.array([system.path_slots for system in systems])
        self.spread = np.array([system.spread_slots for system in systems])
        self.modelled = np.setdiff1d(np.arange(self.size - 1), self.system.covariates)
        present, items = layout.constants != 0, description.items.values()
        reasons = {
            "clusters": description.cluster is not None,
            "products or reports": description.products or any(i.source for i in items),
            "items of a column": any(set(i.nodes) - set(description.latents) for i in items),
            "classes and equations": description.classes and description.structured,
            "skills in a regression": description.classes
            and description.measures
            and not description.class_labels,
            "a feedback loop": np.linalg.matrix_power(present[self.paths].any(0), self.size).any(),
            "a variance of 0": not present[self.spread[:, self.modelled, self.modelled]].all(),
        }
        for reason in (reason for reason, applies in reasons.items() if applies):
            raise ModelError(
                f"This sampler cannot hold a model with {reason}. Use the sampler 'auto'."
            )
        block = csgraph.connected_components(present[self.spread].any(axis=0))[1][self.modelled]
        alike = defaultdict(list)
        for rows in (self.modelled[block == k] for k in np.unique(block)):
            alike[len(rows)].append(rows)
        self.terms = [EquationTerms(layout, self, positions(rows)) for rows in alike.values()]

    def moments(self, state: State) -> Array:
        """Each population's sums of products of the nodes. The last node is 1."""
        if self.count == 1:
            return (state.nodes @ state.nodes.T)[None]
        return np.array(
            [x @ x.T for x in (state.nodes[:, state.members == k] for k in range(self.count))]
        )

    def precision(self, values: Array) -> tuple[Array, Array]:
        """By population, Q and c such that the nodes' log density is c - v'Qv / 2."""
        total, level = np.zeros((self.count, self.size, self.size)), np.zeros(self.count)
        for terms in self.terms:
            rows, (inverse, log_determinant) = terms.rows(values), terms.inverse(values)
            flat = rows.reshape(self.count, -1, self.size)
            total += flat.mT @ (inverse @ rows).reshape(flat.shape)
            level -= log_determinant.reshape(self.count, -1).sum(axis=1) / 2
        return total, level


class EquationTerms(Terms):
    """One term for each population and each block of one size."""

    def __init__(self, layout: Layout, equations: Equations, blocks: Array) -> None:
        self.equations, size = equations, blocks.shape[1]
        self.paths = equations.paths[:, blocks].reshape(-1, size, equations.size)
        self.spread = equations.spread[:, blocks[..., None], blocks[:, None]].reshape(
            -1, size, size
        )
        self._own = np.tile(np.eye(equations.size)[blocks], (equations.count, 1, 1))
        self._population = np.arange(equations.count).repeat(len(blocks))
        self.inputs = [np.unique(np.append(*pair)) for pair in zip(self.paths, self.spread)]
        # The paths that vary come first, and constants pad each term to one length.
        flat = self.paths.reshape(len(self.paths), -1)
        varies = np.isnan(layout.constants[flat])
        entries = np.argsort(~varies, axis=1, kind="stable")[:, : varies.sum(axis=1).max()]
        self._entries = np.divmod(entries, equations.size)
        self.linear = np.take_along_axis(flat, entries, axis=1)

    def apart_from(self, form: str) -> Array:
        others = {"linear": self.spread, "spread": self.paths}
        return others[form].ravel() if form in others else super().apart_from(form)

    def rows(self, values: Array) -> Array:
        """terms x block x nodes: the weights that turn the nodes into residuals."""
        return self._own - values[self.paths]

    def inverse(self, values: Array) -> tuple[Array, Array]:
        """Of the residual covariances, with log determinants that are NaN if impossible."""
        spread = values[self.spread]
        if spread.shape[1] == 1:
            return 1 / spread, np.log(spread[:, 0, 0])
        sd = np.sqrt(np.diagonal(spread, axis1=1, axis2=2))[..., None]
        scales, axes = np.linalg.eigh(np.nan_to_num(spread / sd / sd.mT))
        axes /= sd
        return axes / scales[:, None] @ axes.mT, np.log(scales * sd[..., 0] ** 2).sum(axis=1)

    def _moments(self, state: State) -> Array:
        return state.statistic("moments", self.equations.moments)[self._population]

    def residuals(self, state: State, values: Array) -> tuple[Array, Array]:
        """Each term's number of persons, and their residuals' sums of products."""
        moments, rows = self._moments(state), self.rows(values)
        return moments[:, -1, -1], rows @ moments @ rows.mT

    def parts(self, state: State, values: Array) -> Array:
        (persons, scatter), (inverse, log_determinant) = (
            self.residuals(state, values),
            self.inverse(values),
        )
        return -0.5 * (persons * log_determinant + (inverse * scatter).sum(axis=(1, 2)))

    def quadratic(self, state: State) -> tuple[Array, Array]:
        moments, inverse = self._moments(state), self.inverse(state.values)[0]
        term, (row, column) = np.arange(len(moments))[:, None], self._entries
        gradient = (inverse @ self.rows(state.values) @ moments)[term, row, column]
        by_row = inverse[term[..., None], row[..., None], row[:, None]]
        return gradient, by_row * moments[term[..., None], column[..., None], column[:, None]]
