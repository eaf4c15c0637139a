"""Weighted least squares under replicate weights, which may leave the design singular."""

from functools import cached_property

import numpy as np

from psychobayes._util.arrays import Array

_NULL_EIGENVALUE = 1e-11  # relative to the largest
_ESTIMABLE_TOLERANCE = 1e-6  # of the cosine between a coefficient and the null space


class LeastSquares:
    """Regresses ``y`` (sets x persons x outcomes) on ``x`` (1 or sets x persons x terms).

    The first term is the intercept. The design is orthonormalized once, so a null eigenvalue
    comes from the weights, and not from the origins or units of the predictors.
    """

    def __init__(self, x: Array, y: Array) -> None:
        self._y = y
        self._centers = np.append(0, x[..., 1:].mean(axis=(0, 1)))
        centered = x - self._centers
        norms = np.linalg.norm(centered, axis=(0, 1))
        self._norms = np.where(norms > 0, norms, 1)
        self._basis, self._triangle = np.linalg.qr(centered / self._norms)
        ranks = np.linalg.matrix_rank(self._triangle, rtol=1e-10)
        self.has_full_rank = bool((ranks == x.shape[-1]).all())

    @cached_property
    def _transform(self) -> Array:
        """From the coefficients of the orthonormal basis to those of the terms."""
        transform = np.linalg.inv(self._triangle) / self._norms[:, None]
        transform[:, 0] -= self._centers @ transform
        return transform

    def estimate(self, weights: Array) -> Array:
        """Sets x (outcomes * terms), with NaN for a coefficient that is not estimable."""
        weighted = (self._basis * weights[:, None]).mT
        coefficients = self._invert(weighted) @ (weighted @ self._y)
        return coefficients.mT.reshape(len(self._y), -1)

    def compute_influence(self, weights: Array) -> Array:
        """Persons x (outcomes * terms): the multiplier of each person's y, in the first set."""
        weighted = (self._basis * weights[:, None]).mT
        return np.tile((self._invert(weighted)[0] @ weighted[0]).T, self._y.shape[-1])

    def _invert(self, weighted: Array) -> Array:
        """The transform times the pseudo-inverse of the cross-products."""
        eigenvalues, eigenvectors = np.linalg.eigh(weighted @ self._basis)
        null = (eigenvalues <= _NULL_EIGENVALUE * eigenvalues[:, -1:])[:, None]
        loadings = self._transform @ eigenvectors
        inverse = (loadings / np.where(null, np.inf, eigenvalues[:, None])) @ eigenvectors.mT
        null_norms = np.linalg.norm(loadings * null, axis=-1)
        inverse[null_norms > _ESTIMABLE_TOLERANCE * np.linalg.norm(loadings, axis=-1)] = np.nan
        return inverse
