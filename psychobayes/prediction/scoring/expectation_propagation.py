"""Persons' posteriors over more traits than a grid can hold."""

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.likelihood import Nodes, Population
from psychobayes.likelihood.quadrature.per_trait import Trait, bell

CHUNK = 5000  # persons
_PASSES, _TOLERANCE = 30, 1e-4
_SWEEPS = 10  # from a draw of the normal approximation


class ManyTraits:
    def __init__(self, population: Population, codes: Array, nodes: list[Nodes]) -> None:
        self.population, self.count = population, len(codes)
        self.traits = [Trait(population, n, codes, own) for n, own in enumerate(nodes)]

    def moments(self, parameters: Array) -> Array:
        """Mean and SD, as 2 x traits x persons, of the mixture over draws of the parameters."""
        sums = np.zeros((2, len(self.traits), self.count))
        for values in parameters:
            mean, covariance = self._normal(values)
            sums += mean.T, (mean**2 + np.diagonal(covariance, axis1=1, axis2=2)).T
        mean, square = sums / len(parameters)
        return np.stack([mean, np.sqrt(square - mean**2)])

    def draws(self, parameters: Array, rng: np.random.Generator) -> Array:
        """traits x sets x persons, by Gibbs sweeps over the traits."""
        found = []
        for values in parameters:
            mean, covariance = self._normal(values)
            noise = rng.standard_normal(mean.shape)
            theta = (mean + np.matvec(np.linalg.cholesky(covariance), noise)).T
            for trait in self.traits * _SWEEPS:
                theta[trait.n] = trait.draw(values, theta, rng)
            found.append(theta)
        return np.stack(found, axis=1)

    def _normal(self, values: Array) -> tuple[Array, Array]:
        """Each person's mean and covariance, by expectation propagation (Minka 2001).

        Each trait's items are replaced in turn by the normal factor that gives it the right mean
        and variance, given the other traits' factors. It is exact for independent traits.
        """
        prior = values[self.population.covariance]
        sd = np.sqrt(np.diag(prior))
        correlations = prior / np.outer(sd, sd)
        narrowest = 1 / np.diag(np.linalg.inv(correlations))
        lines = [trait.line(max(own, 1e-4)) for trait, own in zip(self.traits, narrowest)]
        likelihoods = [
            trait.posteriors(values, z, np.ones((1, z.shape[1])))
            for trait, z in zip(self.traits, lines)
        ]
        mean, precisions, pulls = np.zeros((3, self.count, len(sd)))
        covariance, moving = np.tile(correlations, (self.count, 1, 1)), np.arange(self.count)
        for _ in range(_PASSES):
            m, c = mean[moving], covariance[moving]
            for n, ((z,), likelihood) in enumerate(zip(lines, likelihoods)):
                # Items that guess can widen a posterior, but never past the prior of the others.
                without = np.maximum(1 / c[:, n, n] - precisions[moving, n], 0.2)
                centre = (m[:, n] / c[:, n, n] - pulls[moving, n]) / without
                sums = (bell(z, centre, 1 / without) * likelihood[moving]) @ np.array(
                    [z**0, z, z**2]
                ).T
                first = sums[:, 1] / sums[:, 0]
                variance = sums[:, 2] / sums[:, 0] - first**2
                precisions[moving, n] = 1 / variance - without
                pulls[moving, n] = first / variance - centre * without
                slopes = c[:, n] / c[:, n, n, None]
                m += slopes * (first - m[:, n])[:, None]
                c += (slopes * (variance - c[:, n, n])[:, None])[..., None] * slopes[:, None]
            change = np.abs(m - mean[moving]).max(axis=1)
            mean[moving], covariance[moving] = m, c
            if not len(moving := moving[change > _TOLERANCE]):
                break
        return values[self.population.mean] + sd * mean, covariance * np.outer(sd, sd)
