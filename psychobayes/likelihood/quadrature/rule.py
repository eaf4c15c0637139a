"""Equally spaced quadrature nodes on the standardized latent scale."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError
from psychobayes.likelihood.population import Population

MAX_NODES = 40_000
MAX_DIMENSIONS = 3  # of a grid
MAX_TRAITS = 30


def check_dimensions(latents: list[str], classes: int) -> None:
    if len(latents) > MAX_TRAITS:
        raise ModelError(
            f"The model has {len(latents)} traits, and the limit is {MAX_TRAITS}. Fit smaller sets."
        )
    if len(latents) >= MAX_DIMENSIONS and classes > 5 * (len(latents) == MAX_DIMENSIONS):
        raise ModelError(
            f"{classes} classes on {len(latents)} traits exceed the limit of {MAX_NODES:,} nodes. "
            f"A mixture has at most {MAX_DIMENSIONS} traits, and with that many, at most 5 classes."
        )


@dataclass(frozen=True)
class Nodes:
    """The points of a lattice that lie within `radius` SDs of the population's mean.

    For smooth integrands, the error of this rule falls exponentially with 1 / spacing^2.
    """

    dimensions: int
    spacing: float
    radius: float
    shift: float = 0.0  # in steps

    def __post_init__(self) -> None:
        d = self.dimensions
        count = (math.sqrt(math.pi) * self.radius / self.spacing) ** d / math.gamma(d / 2 + 1)
        if not count <= MAX_NODES:
            raise ModelError(
                f"An accurate grid for this model needs about {count:,.0f} nodes; the limit is "
                f"{MAX_NODES:,}. Use fit(sampler='joint'). With one trait, some slope is "
                "running to infinity: drop items that repeat others, or use priors."
            )

    @cached_property
    def z(self) -> Array:
        """dimensions x nodes"""
        if not self.dimensions:
            return np.zeros((0, 1))
        steps = math.ceil(self.radius / self.spacing)
        axis = (np.arange(-steps, steps + 1) + self.shift) * self.spacing
        points = np.stack(np.meshgrid(*[axis] * self.dimensions)).reshape(self.dimensions, -1)
        return points[:, np.linalg.norm(points, axis=0) <= self.radius + self.spacing / 2]

    @cached_property
    def weights(self) -> Array:
        density = np.exp(-0.5 * (self.z**2).sum(axis=0))
        return density / density.sum()

    @cached_property
    def rim(self) -> Array:
        """Which nodes are the outermost."""
        return np.linalg.norm(self.z, axis=0) > self.radius - self.spacing / 2


def suited_nodes(populations: list[Population], values: Array, answered: Array) -> Nodes:
    """Nodes that are likely to be accurate near these values; `Grid.refined` makes sure."""
    sd = min((posterior_sd(own, values, answered) for own in populations), default=1.0)
    dimensions = populations[0].dimensions if populations else 0
    return Nodes(dimensions, min(1.25 * sd, 0.25 + 0.15 * dimensions), radius=5.0)


def posterior_sd(population: Population, values: Array, answered: Array | None = None) -> float:
    """The smallest posterior SD of z that a person can have: 1 / sqrt(peak information + 1).

    ``answered`` has one row for each set of items that persons answered; by default, all items.
    """
    mean, covariance = population.moments(values)
    factor, peaks = np.linalg.cholesky(covariance), np.zeros(population.dimensions)
    answered = np.ones((1, len(population.rows))) if answered is None else answered
    for n, line in enumerate(np.outer(np.sqrt(np.diag(covariance)), np.linspace(-4, 4, 81))):
        information = population.information(values, population.along(values, n, mean[n] + line), n)
        peaks[n] = (answered @ information[0]).max()
    prior = np.eye(len(peaks))
    if population.system is not None:  # predictors and continuous indicators narrow the prior
        given = population.system.given_measures(values, population.traits)
        prior = factor.T @ np.linalg.solve(given, factor)
    return float(np.linalg.eigvalsh(prior + (factor.T * peaks) @ factor)[-1]) ** -0.5
