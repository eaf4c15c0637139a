"""An interior-point method for maxima on or near the boundary of the parameter space.

Unconstrained coordinates put each boundary at infinity, where the gradient vanishes even if the
objective increases into the interior. A line search that overshoots then stops at a variance of 0,
a correlation of 1 or a probability of 0. The log prior plus the log Jacobian is a barrier: it
tends to minus infinity at every boundary. As its weight decreases, the maximum of objective +
weight * barrier approaches a point from which no feasible direction ascends (Fiacco & McCormick
1968).
"""

import copy

import numpy as np

from psychobayes._util.arrays import Array, scatter_add
from psychobayes.inference.density import JointPrior, Posterior
from psychobayes.inference.gaussian_approximation import Gaussian
from psychobayes.inference.optimization.modes import Mode, climb
from psychobayes.likelihood import systems
from psychobayes.spec.correlations import correlation_blocks

WEIGHTS = (0.1, 0.01, 0.001)


class Barrier:
    """The barrier of a likelihood, or of a posterior without its Jacobian."""

    def __init__(self, objective: Posterior, start: Array) -> None:
        layout = objective.layout
        self.objective = objective
        self._prior = JointPrior(layout)
        # The transform does not keep a constrained covariance matrix positive definite, so those
        # need a term of their own. Fixed values can make one singular, so its rank is stored.
        self._matrices: list[tuple[Array, int]] = []
        if correlation_blocks(layout)[1]:
            values = layout.complete(start)
            for system in systems(layout):
                nodes = np.flatnonzero(values[np.diag(system.spread_slots)] > 0)
                slots = system.spread_slots[np.ix_(nodes, nodes)]
                sd = np.sqrt(np.diag(values[slots]))
                eigenvalues = np.linalg.eigvalsh(values[slots] / np.outer(sd, sd))
                self._matrices.append((slots, int((eigenvalues > 1e-8).sum())))

    def make_density(self, weight: float) -> Posterior:
        """objective + ``weight`` * barrier, in the objective's coordinates."""
        density = copy.copy(self.objective)
        density.jacobian = weight
        prior_weight = weight if self.objective.prior is None else 1.0
        density.prior = _Penalty(self._prior, prior_weight, self._matrices, weight)  # type: ignore[assignment]
        return density

    def follow_path(self, x: Array, guide: Gaussian, weights: tuple[float, ...] = WEIGHTS) -> Mode:
        """Maximize at each of ``weights`` in turn, and then without the barrier."""
        for weight in weights:
            x = climb(self.make_density(weight), x, guide, 1e-10).x
        return climb(self.objective, x, guide, 1e-13)


class _Penalty:
    """A weighted log prior, plus weighted log pseudo-determinants of correlation matrices."""

    def __init__(
        self,
        prior: JointPrior,
        prior_weight: float,
        matrices: list[tuple[Array, int]],
        matrix_weight: float,
    ) -> None:
        self._prior = prior
        self._prior_weight = prior_weight
        self._matrices = matrices
        self._matrix_weight = matrix_weight

    def add_gradient(self, values: Array, gradient: Array) -> float:
        prior_gradient = np.zeros(len(gradient))
        total = self._prior_weight * self._prior.add_gradient(values, prior_gradient)
        gradient += self._prior_weight * prior_gradient
        for slots, rank in self._matrices:
            sd = np.sqrt(np.diag(values[slots]))
            correlations = values[slots] / np.outer(sd, sd)
            if not np.isfinite(correlations).all():
                return -np.inf
            eigenvalues, eigenvectors = np.linalg.eigh(correlations)
            eigenvalues = eigenvalues[len(sd) - rank :]
            eigenvectors = eigenvectors[:, len(sd) - rank :]
            derivative = (eigenvectors / eigenvalues) @ eigenvectors.T
            derivative -= np.diag((derivative * correlations).sum(axis=1))
            scatter_add(gradient, slots, self._matrix_weight * derivative / np.outer(sd, sd))
            total += self._matrix_weight * np.log(eigenvalues).sum()
        return total
