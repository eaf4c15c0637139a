"""Finds residuals that are linearly dependent at all parameter values, as at a correlation of 1."""

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError, listing
from psychobayes.likelihood.ram_model import EIGENVALUE_TOLERANCE, System, systems
from psychobayes.spec import Layout
from psychobayes.spec.correlations import correlation_blocks


def make_generic_values(layout: Layout) -> Array:
    """Values at which a matrix has its generic rank. They need not satisfy any inequality."""
    scales = np.array([parameter.typical for parameter in layout.free])
    with np.errstate(all="ignore"):
        return layout.complete(scales * np.random.default_rng(0).uniform(0.2, 0.6, len(scales)))


def compute_null_space(system: System, generic_values: Array) -> Array:
    """An orthonormal basis, as nodes x dimensions, of the residual correlations' null space."""
    eigenvalues, eigenvectors = np.linalg.eigh(system.compute_residual_correlations(generic_values))
    return eigenvectors[:, np.abs(eigenvalues) < EIGENVALUE_TOLERANCE]


def require_full_rank(layout: Layout, subject: str, remedy: str) -> None:
    """Raise `ModelError` if ``subject``, which needs a density of the residuals, has none."""
    if not correlation_blocks(layout)[1]:
        return
    generic_values = make_generic_values(layout)
    for system in systems(layout):
        weights = np.linalg.norm(compute_null_space(system, generic_values), axis=1)
        names = [name for name, weight in zip(system.nodes, weights) if weight > 1e-6]
        if names:
            raise ModelError(
                f"{subject} does not support the singular covariance matrix of {listing(names)}, "
                f"as at a correlation that is fixed at 1 or -1. {remedy}"
            )
