"""A normal approximation to a density, which gives samplers their coordinates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from psychobayes._util.arrays import Array

type Density = Callable[[Array], tuple[float, Array]]  # log density and gradient


@dataclass(frozen=True)
class Gaussian:
    """``x = mean + factor @ z``, with z standard normal."""

    mean: Array
    factor: Array
    inverse: Array

    @classmethod
    def from_precision(cls, mean: Array, precision: Array) -> Gaussian:
        """Directions that are flat or curve the wrong way get a finite scale."""
        scale = np.sqrt(np.maximum(np.abs(np.diag(precision)), 1e-2))
        curvatures, axes = np.linalg.eigh(precision / np.outer(scale, scale))
        roots = np.sqrt(np.maximum(np.abs(curvatures), 1e-7))
        # The symmetric root does not depend on the signs or order of the eigenvectors.
        factor, inverse = (axes / roots) @ axes.T, (axes * roots) @ axes.T
        return cls(mean, factor / scale[:, None], inverse * scale)

    def whiten(self, x: Array) -> Array:
        return (x - self.mean) @ self.inverse.T

    def colour(self, z: Array) -> Array:
        return self.mean + z @ self.factor.T

    def recentred(self, x: Array, gradients: Array) -> Gaussian:
        """Move to the mean of these draws. Gradients have mean 0, and cancel most of the noise."""
        z, pull = self.whiten(x), gradients @ self.factor
        return Gaussian(self.colour((z + pull).mean(axis=0)), self.factor, self.inverse)

    def refitted(self, x: Array, gradients: Array) -> Gaussian:
        """The normal closest in Fisher divergence to these draws, shrunk towards this one.

        Its covariance is the geometric mean of the draws' and the inverse of the gradients'.
        """
        z, pull = self.whiten(x), gradients @ self.factor
        shrinkage = (5 + len(self.mean) / 4) * np.eye(len(self.mean))
        spread, steepness = ((a - a.mean(0)).T @ (a - a.mean(0)) + shrinkage for a in (z, pull))
        root, inverse_root = _powers(steepness, 0.5, -0.5)
        covariance = inverse_root @ _powers(root @ spread @ root, 0.5)[0] @ inverse_root
        factor, inverse = _powers(covariance, 0.5, -0.5)
        mean = self.colour(z.mean(axis=0) + covariance @ pull.mean(axis=0))
        return Gaussian(mean, self.factor @ factor, inverse @ self.inverse)


def _powers(matrix: Array, *powers: float) -> list[Array]:
    scales, axes = np.linalg.eigh(matrix)
    return [(axes * np.maximum(scales, 1e-12) ** power) @ axes.T for power in powers]
