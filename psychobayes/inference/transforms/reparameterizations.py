"""Changes of coordinates that leave the posterior as it is, but make it closer to normal."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from psychobayes._util.arrays import Array, Namespace, Tensor, positions, scatter_add
from psychobayes.inference import density_kernels
from psychobayes.inference.transforms.bounds import Layer, Pull


class Standardized(Layer):
    """Sample an item as factor analysis sees it.

    The data fix an item's threshold, intercept / sqrt(1 + slope^2), far better than its slope, so
    slope and intercept lie in a curved funnel. With slope = c sinh(u) and intercept = t cosh(u),
    tanh(u) is the standardized loading and t the threshold, and the funnel is gone.
    """

    def __init__(self, items: Sequence[tuple[int, float, list[int]]]) -> None:
        self.count = len(items)
        self.scale = np.array([scale for _, scale, _ in items])
        self.owner = positions([n for n, (_, _, own) in enumerate(items) for _ in own])
        self.index = positions([item[0] for item in items] + [s for item in items for s in item[2]])
        self.powers = 1.0 + np.bincount(self.owner, minlength=self.count)

    def forward(self, xp: Namespace, v: Tensor) -> tuple[Tensor, Tensor, Pull]:
        x = v.take(self.index, -1)
        u, thresholds = x[..., : self.count], x[..., self.count :]
        sinh, cosh = np.sinh(u), np.cosh(u)
        stretch = cosh[..., self.owner]

        def pull(gradient: Array, jacobian: float) -> None:
            density_kernels.pull_items(
                gradient, jacobian, x, sinh, cosh, self.index, self.owner, self.scale
            )

        new = np.concatenate([self.scale * sinh, thresholds * stretch], axis=-1)
        return new, np.log(cosh) @ self.powers, pull

    def inverse(self, xp: Namespace, v: Tensor) -> Tensor:
        own = v.take(self.index, -1)
        u = np.arcsinh(own[..., : self.count] / self.scale)
        return np.concatenate([u, own[..., self.count :] / np.cosh(u)[..., self.owner]], axis=-1)


class Guessed(Layer):
    """Sample a guessable item by its share of right answers, and the part of those that is luck.

    The data fix that share, p = guessing + (1 - guessing) * logistic(threshold), far better than
    either term. In come logit(p) and guessing / p; out go the threshold and guessing.
    """

    def __init__(self, items: Sequence[tuple[int, float, int]]) -> None:
        self.count = len(items)
        self.scale = np.array([scale for _, scale, _ in items])  # logits in a unit of threshold
        self.index = positions([item[end] for end in (0, 2) for item in items])

    def forward(self, xp: Namespace, v: Tensor) -> tuple[Tensor, Tensor, Pull]:
        x = v.take(self.index, -1)
        logit, luck = x[..., : self.count], x[..., self.count :]
        share, skill = special.expit(logit), 1 - luck
        guessing = share * luck

        def pull(gradient: Array, jacobian: float) -> None:
            own = gradient[self.index]
            by_logit = own[: self.count] / self.scale
            by_guessing = own[self.count :] - jacobian / (1 - guessing)
            own[: self.count] = by_logit + (by_guessing * guessing + jacobian) * (1 - share)
            own[self.count :] = by_guessing * share + (jacobian - by_logit) / skill
            gradient[self.index] = own

        new = np.concatenate([(logit + np.log(skill)) / self.scale, guessing], axis=-1)
        return new, np.log(share * (1 - guessing) / skill).sum(axis=-1), pull

    def inverse(self, xp: Namespace, v: Tensor) -> Tensor:
        own = v.take(self.index, -1)
        threshold, guessing = self.scale * own[..., : self.count], own[..., self.count :]
        logit = np.logaddexp(threshold, np.log(guessing)) - np.log1p(-guessing)
        return np.concatenate([logit, guessing / special.expit(logit)], axis=-1)


class Pooled(Layer):
    """Standardize each member of a normal hierarchy by its approximate conditional posterior.

    If the data alone say `estimate` with some `precision`, the member is normal given mu and
    sigma. That is the non-centred form where the data are weak and the centred one where they
    are strong (Papaspiliopoulos, Roberts & Skold 2007), so neither case makes a funnel.
    """

    def __init__(self, rows: Sequence[tuple[int, int, int]]) -> None:
        self.index, self.mu, self.sigma = positions(rows).T
        self.estimate, self.precision = np.zeros((2, len(rows)))

    def _conditional(self, v: Array) -> tuple[Array, Array, Array]:
        prior = v[..., self.sigma] ** -2.0
        total = prior + self.precision
        share = prior / total
        return self.estimate + share * (v[..., self.mu] - self.estimate), total**-0.5, share

    def forward(self, xp: Namespace, v: Tensor) -> tuple[Tensor, Tensor, Pull]:
        x, sigma = v.take(self.index, -1), v[..., self.sigma]
        mean, sd, share = self._conditional(v)

        def pull(gradient: Array, jacobian: float) -> None:
            own = gradient[self.index]
            by_mean = -2 * (1 - share) * (mean - self.estimate) * own
            scatter_add(gradient, self.mu, own * share)
            scatter_add(gradient, self.sigma, (by_mean + (own * x * sd + jacobian) * share) / sigma)
            gradient[self.index] = own * sd

        return mean + sd * x, np.log(sd).sum(axis=-1), pull

    def inverse(self, xp: Namespace, v: Tensor) -> Tensor:
        mean, sd, _ = self._conditional(v)
        return (v.take(self.index, -1) - mean) / sd


class Affine(Layer):
    """``centre + scale * x``"""

    def __init__(self, rows: Sequence[tuple[int, float, float]]) -> None:
        self.index = positions([row[0] for row in rows])
        self.centre, self.scale = np.array([row[1:] for row in rows]).T

    def forward(self, xp: Namespace, v: Tensor) -> tuple[Tensor, Tensor, Pull]:
        def pull(gradient: Array, jacobian: float) -> None:
            gradient[self.index] *= self.scale

        return self.centre + self.scale * v.take(self.index, -1), 0.0, pull

    def inverse(self, xp: Namespace, v: Tensor) -> Tensor:
        return (v.take(self.index, -1) - self.centre) / self.scale
