"""A quadrature grid with an accuracy margin, for samplers that keep the grid fixed."""

import contextlib

import numpy as np

from psychobayes.errors import ModelError
from psychobayes.inference.density import Posterior
from psychobayes.inference.gaussian_approximation import Gaussian
from psychobayes.likelihood import Integrator


def roomy_grid(posterior: Posterior, gaussian: Gaussian) -> Integrator:
    x = gaussian.colour(np.random.default_rng(0).standard_normal((12, len(gaussian.mean))))
    grid = posterior.likelihood.refined(posterior.values(gaussian.mean[None]))
    for point in (gaussian.mean, *(point for point in x if np.isfinite(posterior(point)[0]))):
        # The normal's tails may ask too much. The real draws are checked afterwards.
        with contextlib.suppress(ModelError):
            grid = grid.refined(posterior.values(point[None]), margin=10)
    return grid
