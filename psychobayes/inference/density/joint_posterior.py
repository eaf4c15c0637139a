"""The posterior of parameters and persons together, in coordinates that part the two.

Given the parameters, each person's posterior is close to normal. Its mean and its width are made
to follow the parameters, to first order, so that a standardized person u says next to nothing of
them (Kleppe 2019; Osmundsen, Kleppe & Liesenfeld 2021). The parameters then move as if the persons
were summed out. Any such map leaves the posterior as it is, so a poor one costs only time.

Sampling weights are powers of the units' marginal likelihoods, which no joint density has. So the
two take turns: persons given the parameters, without weights, and parameters given the persons,
with them. By Fisher's identity the force on the parameters is then, on average, that of the
weighted posterior. Redrawing u adds noise in proportion to sum(w^2), and holding it adds curvature
in proportion to sum(w). The two cancel to second order if those sums are equal, which
`inference.weighting.domains` ensures.
"""

import math
from collections.abc import Callable

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.errors import ModelError
from psychobayes.inference.density.posterior import Posterior
from psychobayes.likelihood import Joint
from psychobayes.likelihood.joint.latent_approximation import Whitening, transitions
from psychobayes.spec import Layout
from psychobayes.spec.parameters import VARIANCES

MAX_ENTRIES = 400_000_000  # latent values times parameters
_STEP = 1e-4
_LEAST_WEIGHT = 1e-9  # a unit's own force is found by dividing by its weight
_KNOWN_WELL = 0.35  # a residual's posterior variance


class Transported(Posterior):
    """z = mean + colour(drift' d + stretch(d) u), with d the parameters' distance from `origin`.

    It takes the parameters' coordinates followed by u. Without u, it averages over a few fixed
    values of u, which is close to the marginal density.
    """

    likelihood: Joint

    def __init__(self, layout: Layout, joint: Joint, sample: Sample | None = None) -> None:
        super().__init__(layout, joint, sample=sample)
        self.count, self.extra = len(layout.free), joint.size
        if self.count * joint.size > MAX_ENTRIES:
            raise ModelError(
                f"The model has {joint.size:,} latent values and {self.count:,} parameters. The "
                f"limit of their product is {MAX_ENTRIES:,}. Fit a sample of the persons, and then "
                "score them all."
            )
        # A person's mean follows an SD more nearly than it does its logarithm.
        self._sds = np.array([row.role in VARIANCES for row in layout.free], bool)
        # Each group of each level has a stretch of its own.
        self._blocks = [
            (level, rows if level == 0 else slice(joint.units[rows][0], joint.units[rows][-1] + 1))
            for level in (0, 1)
            for rows in joint.groups
            if joint.depths[level]
        ]
        self._ends = np.cumsum([0, *(joint.depths[level] ** 2 for level, _ in self._blocks)])
        self._points = self._fixed_points()
        self.takes_turns = joint.sample.weighted
        self._weights = np.maximum(joint.weights, _LEAST_WEIGHT)
        # The unit of each column of each block.
        self._units = [
            np.arange(len(joint.firsts))[rows] if level else joint.units[rows]
            for level, rows in self._blocks
        ]
        self._sizes = [self._weights[units].sum() for units in self._units]
        self.whitening: Whitening | None = None
        self.origin = np.zeros(self.count)
        self.drift: Array | None = None
        self.stretch: Array | None = None

    def __call__(self, x: Array) -> tuple[float, Array]:
        if len(x) > self.count:
            return self._at(x[: self.count], x[self.count :])
        logs, gradients = zip(*(self._at(x, u) for u in self._points))
        return float(np.mean(logs)), np.mean(gradients, axis=0)[: self.count]

    def redrawn(self, x: Array, u: Array, rng: np.random.Generator) -> Array:
        """u after one exact transition, given the parameters."""
        distance, u = self._features(x, self.chart.forward(x)[0]) - self.origin, u.copy()
        shift = self._shift(distance)

        def place(point: Array) -> tuple[Array, Callable]:
            z, _, back = self._place(distance, shift, point)
            return z, lambda by_z: back(by_z)[2]

        next(transitions(self.likelihood, self.values(x), place, u, 1, rng))
        return u

    def settle(self, x: Array, steps: int) -> None:
        """Fit the persons' normals at these parameters, and hold them there."""
        values = self.values(x)
        self.drift = self.stretch = None
        self.whitening = self.whitening or Whitening.of(self.likelihood, values, 3)
        for _ in range(steps):
            self.whitening = self.whitening.refitted(values)
        self.origin = self._features(x, self.chart.forward(x)[0])

    def centre(self, x: Array) -> None:
        """Once the normals are settled, centre the latent variables that are known well."""
        assert self.whitening is not None
        chosen, values = self.whitening.variances() < _KNOWN_WELL, self.values(x)
        if chosen.any():
            z = self.likelihood.centre(values, self.whitening.mean, chosen)
            self.whitening = Whitening.of(self.likelihood, values, 3, z)

    def follow(self, x: Array) -> Array:
        """Let the settled normals follow the parameters. Returns the curvature that is left."""
        joint, size, moved = self.likelihood, self.count, x + _STEP * np.eye(self.count)
        steps = np.diag(self._features(moved, self.chart.forward(moved)[0])) - self.origin
        drift, still = np.empty((size, joint.size), np.float32), np.zeros(joint.size)
        here = self._at(x, still)[1][size:]
        for n, point in enumerate(moved):
            drift[n] = (self._at(point, still)[1][size:] - here) / steps[n]
        self.drift = drift
        before = [self._at(x, u)[1] for u in self._points]
        hessian, bends = np.zeros((size, size)), np.zeros((size, self._ends[-1]))
        for n, point in enumerate(moved):
            for u, gradient in zip(self._points, before):
                change = (self._at(point, u)[1] - gradient) / (_STEP * len(before))
                hessian[n] += change[:size]
                bends[n] -= np.concatenate(
                    [(a @ b.T).ravel() for a, b in zip(self._parts(change[size:]), self._parts(u))]
                )
        self.stretch = np.zeros(bends.shape)
        for low, high, own in zip(self._ends, self._ends[1:], self._parts(still)):
            depth, units = own.shape
            bend = bends[:, low:high].reshape(size, depth, depth)
            # Few units say little of it, and too much stretch is worse than none.
            bend = (bend + bend.mT) / (2 * (units + 2))
            hessian += units / 2 * np.einsum("pij,qij->pq", bend, bend)
            lower = -bend * (np.tri(depth) - np.eye(depth) / 2)
            self.stretch[:, low:high] = lower.reshape(size, -1) * (_STEP / steps)[:, None]
        return -(hessian + hessian.T) / 2

    def _at(self, x: Array, u: Array) -> tuple[float, Array]:
        """Weights enter the log density and its gradient by x, but not that by u."""
        weights = self._weights if self.takes_turns else None
        with np.errstate(all="ignore"):
            free, log_jacobian, pullback = self.chart.linearize(x)
            distance = self._features(x, free) - self.origin
            z, volumes, back = self._place(distance, self._shift(distance), u)
            logp, gradient = self.of_parameters(free, z, by_z := np.zeros(len(z)), weights)
            by_features, by_shift, by_u = back(by_z)
            if self.drift is not None:
                by_features += self.drift @ by_shift.astype(np.float32)
            if weights is not None:
                by_u /= weights[self.likelihood.owners]
            gradient[self._sds] += by_features[self._sds] / (2 * np.sqrt(free[self._sds]))
            gradient = np.append(pullback(gradient, 1.0) + by_features * ~self._sds, by_u)
            logp += log_jacobian + sum(a * b for a, b in zip(self._sizes, volumes))
            if math.isfinite(logp + gradient.sum()):
                return float(logp), gradient
        return -math.inf, np.zeros(len(x) + len(u))

    def _features(self, x: Array, free: Array) -> Array:
        return np.where(self._sds, np.sqrt(np.abs(free)), x)

    def _parts(self, u: Array) -> list[Array]:
        """Views of each block."""
        levels = self.likelihood.split(u)
        return [levels[level][:, rows] for level, rows in self._blocks]

    def _shift(self, distance: Array) -> Array | float:
        return 0.0 if self.drift is None else distance.astype(np.float32) @ self.drift

    def _place(
        self, distance: Array, shift: Array | float, u: Array
    ) -> tuple[Array, list[float], Callable]:
        """z; the log volume of one column of each block; and the pullback to the arguments."""
        whitening, stretch = self.whitening, self.stretch
        assert whitening is not None
        moved, volumes, roots = u.copy(), [], []
        if stretch is not None:
            for flat, own in zip(
                np.split(distance @ stretch, self._ends[1:-1]), self._parts(moved)
            ):
                root = flat.reshape(len(own), -1)
                volumes.append(root.trace())
                np.fill_diagonal(root, np.exp(root.diagonal()))
                own[:] = root @ own
                roots.append(root)

        def pullback(by_z: Array) -> tuple[Array, Array, Array]:
            by_shift, by_roots = whitening.pull(by_z), []
            by_u = by_shift.copy()
            for root, own, before, size in zip(
                roots, self._parts(by_u), self._parts(u), self._sizes
            ):
                by_root = own @ before.T
                np.fill_diagonal(by_root, by_root.diagonal() * root.diagonal() + size)
                by_roots.append(by_root.ravel())
                own[:] = root.T @ own
            if stretch is None:
                return np.zeros(self.count), by_shift, by_u
            return stretch @ np.concatenate(by_roots), by_shift, by_u

        return whitening.mean + whitening.colour(moved + shift), volumes, pullback

    def _fixed_points(self) -> list[Array]:
        """Opposite pairs, whose second moments in each block are exactly those of u."""
        rng, joint = np.random.default_rng(0), self.likelihood
        shapes = [own.shape for own in self._parts(np.zeros(joint.size))]
        pairs = int(np.clip(max(-(-40 * depth // units) for depth, units in shapes), 1, 6))
        points = rng.standard_normal((pairs, joint.size))
        for views in zip(*map(self._parts, points)):
            own = np.hstack(views)
            if own.shape[1] > 2 * len(own):
                root = np.linalg.cholesky(own @ own.T / own.shape[1])
                for view in views:
                    view[:] = np.linalg.solve(root, view)
        return [*points, *-points]
