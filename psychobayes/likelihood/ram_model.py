"""One group's linear model as two matrices (McArdle & McDonald 1984): v = A v + e, cov(e) = S."""

import numpy as np

from psychobayes._util.arrays import Array, positions
from psychobayes.spec import Layout
from psychobayes.spec.parameters import COVARIANCES, MEANS, PATHS, VARIANCES

_CHUNK = 2_000_000  # matrix entries held at once
_SIMULATED = 20_000  # persons
EIGENVALUE_TOLERANCE = 1e-10  # an eigenvalue of a correlation matrix this close to 0 is 0


class System:
    """The nodes are the measures, their parts between clusters, the latents, any products, and 1.

    Means are paths from the constant. In a two-level model a measure's own node is its part
    within clusters, and `observe` adds the two parts up.
    """

    def __init__(self, layout: Layout, group: str | None, working: bool = False) -> None:
        """With ``working``, each latent variable is on its working scale, if it has one."""
        self.layout = layout
        description = layout.description
        self.nodes = [*description.measures, *description.components.values(), *description.latents]
        self.nodes += description.products
        self.place = place = {name: n for n, name in enumerate(self.nodes)}
        size = len(self.nodes) + 1
        self.latents = positions([place[name] for name in description.latents])
        self.products = {
            place[name]: positions([place[x] for x in own])
            for name, own in description.products.items()
        }
        self.between = np.isin([*self.nodes, ""], description.between)
        self.covariates = positions(
            [place[n] for n, m in description.measures.items() if m.exogenous]
        )
        self._explained = np.setdiff1d(np.arange(size), self.covariates)
        self.observe = np.eye(len(description.measures), size)
        for name, part in description.components.items():
            self.observe[place[name], place[part]] = 1

        # Each matrix is values[slots] plus a part that is given.
        self.path_slots, self.spread_slots = np.full((2, size, size), layout.index(None))
        scopes, explained = description.scopes(group), place.keys() - description.predicting
        for row in description:
            if row.group in scopes and row.labels and row.labels[0] in explained:
                first, last = place[row.labels[0]], place.get(row.labels[-1])
                slot = layout.working_slot(row.name) if working else layout.slots[row.name]
                if row.kind in PATHS:
                    self.path_slots[first, last] = slot
                elif row.kind in MEANS:
                    carrier = description.components.get(row.labels[0], row.labels[0])
                    self.path_slots[place[carrier], -1] = slot
                elif row.kind in VARIANCES + COVARIANCES:
                    self.spread_slots[first, last] = self.spread_slots[last, first] = slot
        self.given_paths, self.given_spread = np.zeros((2, size, size))
        for node in self.covariates:
            moments = description.measures[self.nodes[node]].moments[
                description.groups.index(group)
            ]
            self.given_paths[node, -1] = moments[0]
            self.given_spread[node, self.covariates] = moments[1:]
        self._exact_indicators = self._find_exact_indicators(layout.constants != 0)

    def _find_exact_indicators(self, is_present: Array) -> list[tuple[int, int]]:
        """Each node whose residual has a variance of 0 and yet covaries, with its factor."""
        has_covariance = is_present[self.spread_slots]
        nodes = np.flatnonzero(has_covariance.any(axis=1) & ~np.diag(has_covariance))
        has_path = is_present[self.path_slots[np.ix_(nodes, self.latents)]]
        return [(nodes[row], self.latents[column]) for row, column in np.argwhere(has_path)]

    def _absorb_residuals(self, paths: Array, spread: Array) -> Array:
        """Move the residual of each exact indicator x = loading * f into f.

        With e' = e + (I - A)[:, f] e[x] / loading, the residual of x is 0 and every node but f is
        unchanged. The observed moments are the same, and cov(e') can be positive semidefinite.
        """
        for indicator, factor in self._exact_indicators:
            identity = np.eye(len(self.between))
            loading = paths[..., indicator, factor, None]
            direction = (identity[factor] - paths[..., factor]) / np.where(loading == 0, 1, loading)
            direction[..., indicator] = -1
            transform = identity + direction[..., None] * identity[indicator]
            spread = transform @ spread @ transform.mT
        return spread

    def matrices(self, values: Array) -> tuple[Array, Array]:
        """A and S. Leading axes are kept."""
        paths = values[..., self.path_slots] + self.given_paths
        spread = values[..., self.spread_slots] + self.given_spread
        return paths, self._absorb_residuals(paths, spread)

    def moments(self, paths: Array, spread: Array) -> tuple[Array, Array, Array]:
        """The nodes' means, and their covariances within and between clusters."""
        effects = np.linalg.inv(np.eye(len(self.between)) - paths)
        within = effects @ (spread * ~self.between) @ effects.mT
        nested = self.between.any()
        between = effects @ (spread * self.between) @ effects.mT if nested else 0 * within
        return effects[..., -1], within, between

    def overall(self, paths: Array, spread: Array) -> tuple[Array, Array]:
        """The nodes' means and covariances over all persons. With products, they are simulated."""
        if not self.products:
            mean, within, between = self.moments(paths, spread)
            return mean, within + between
        if paths.ndim > 2:
            return tuple(map(np.array, zip(*map(self.overall, paths, spread))))  # type: ignore[return-value]
        sources = self.draw_residuals(spread, np.arange(_SIMULATED), np.random.default_rng(0))
        sources[:, -1] = 1
        nodes = self.solve(paths, sources.T)
        return nodes.mean(axis=1), np.cov(nodes)

    def moments_of(self, values: Array, names: list[str]) -> tuple[Array, Array]:
        """`overall` for a few latent variables, at little cost however many the covariates."""
        own, (paths, spread) = [self.place[name] for name in names], self.matrices(values)
        if self.products:
            mean, covariance = self.overall(paths, spread)
            return mean[own], covariance[np.ix_(own, own)]
        given, rest, effects = self.covariates, self._explained, np.zeros((len(own), len(paths)))
        inverse = np.linalg.inv(np.eye(len(rest)) - paths[np.ix_(rest, rest)])
        effects[:, rest] = inverse[np.searchsorted(rest, own)]
        effects[:, given] = effects[:, rest] @ paths[np.ix_(rest, given)]
        return effects[:, -1] + effects[:, given] @ paths[given, -1], effects @ spread @ effects.T

    def solve(self, paths: Array, sources: Array) -> Array:
        """The nodes that follow from their residuals, both as nodes x persons."""
        effects = np.linalg.inv(np.eye(len(paths)) - paths)
        sources = sources.copy() if self.products else sources
        for _ in self.products:  # each pass gets at least one more of them right
            nodes = effects @ sources
            for node, factors in self.products.items():
                sources[node] = nodes[factors].prod(axis=0)
        return effects @ sources

    def given_measures(self, values: Array, names: list[str]) -> Array:
        """The covariance of some latent variables, given all the measures."""
        own, count = [self.place[name] for name in names], len(self.observe)
        total = self.overall(*self.matrices(values))[1]
        cross = total[own, :count]
        return total[np.ix_(own, own)] - cross @ np.linalg.solve(total[:count, :count], cross.T)

    def chunks(self, values: Array) -> list[Array]:
        """The draws as rows, in parts whose matrices fit in memory."""
        flat = values.reshape(-1, values.shape[-1])
        return np.array_split(
            flat, min(len(flat), 1 + len(flat) * len(self.between) ** 2 // _CHUNK)
        )

    def observed_moments(self, values: Array) -> tuple[Array, Array, Array]:
        """The measures' means, and their covariances within and between clusters."""
        mean, within, between = self.moments(*self.matrices(values))
        observe = self.observe
        return mean @ observe.T, observe @ within @ observe.T, observe @ between @ observe.T

    def definite(self, values: Array) -> Array:
        """Whether S is positive semidefinite."""
        eigenvalues = np.linalg.eigvalsh(self.compute_residual_correlations(values))
        return eigenvalues[..., 0] > -EIGENVALUE_TOLERANCE

    def compute_residual_correlations(self, values: Array) -> Array:
        """S as correlations. A covariate, or a residual of variance 0, has 1 on the diagonal."""
        spread = values[..., self.spread_slots]
        if self._exact_indicators:
            spread = self._absorb_residuals(values[..., self.path_slots], spread)
        is_constant = np.diagonal(spread, axis1=-2, axis2=-1) == 0
        return scale_to_correlations(spread) + is_constant[..., None] * np.eye(len(self.between))

    def draw_residuals(self, spread: Array, clusters: Array, rng: np.random.Generator) -> Array:
        """e, as persons x nodes. Persons of one cluster share its part between clusters."""
        sd = np.sqrt(np.diag(spread))
        scale = np.where(sd > 0, sd, 1.0)
        spreads, axes = np.linalg.eigh(spread / np.outer(scale, scale))
        root = (axes * np.sqrt(spreads.clip(0))) @ axes.T * sd
        z = rng.standard_normal((len(clusters), len(sd)))
        if self.between.any():
            _, first, cluster = np.unique(clusters, return_index=True, return_inverse=True)
            z = np.where(self.between, z[first[cluster]], z)
        return z @ root


def scale_to_correlations(covariance: Array) -> Array:
    """Divide by the SDs that are not 0. The result is finite. Supports batch dimensions."""
    sd = np.sqrt(np.abs(np.diagonal(covariance, axis1=-2, axis2=-1)))
    scale = np.where(sd > 0, sd, 1.0)
    return np.nan_to_num(covariance / scale[..., None] / scale[..., None, :]).clip(-1e6, 1e6)


def systems(layout: Layout) -> list[System]:
    return [System(layout, group) for group in layout.description.groups]
