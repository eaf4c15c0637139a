"""Each person's contribution to the gradient of the log-likelihood."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.inference.density.posterior import Posterior
from psychobayes.likelihood import Joint
from psychobayes.likelihood.joint.latent_approximation import Whitening

_STEP = 1e-5  # along a direction, which is about one posterior SD long
_NEWTON_STEPS = 5
_ANTITHETIC_PAIRS = 4


@dataclass(frozen=True)
class Scores:
    """The rows that have a positive count and weight."""

    values: Array  # rows x directions
    counts: Array
    weights: Array  # as the user gave them
    likelihood_weights: Array  # as the posterior's likelihood applies them
    clusters: Array | None  # each row's cluster index, if the model has clusters


def compute_scores(posterior: Posterior, x: Array, directions: Array) -> Scores:
    """The derivatives of each person's unweighted log-likelihood along the rows of `directions`."""
    likelihood = posterior.likelihood
    clusters = None
    if isinstance(likelihood, Joint):
        evaluate = _build_expected_log_density(likelihood, posterior.values(x))
        counts = np.ones(likelihood.count)
        weights = likelihood.average_by_unit(posterior.sample.persons().weights)[likelihood.units]
        likelihood_weights = likelihood.weights[likelihood.units]
        if len(likelihood.firsts) < likelihood.count:
            clusters = likelihood.units
    else:
        evaluate = likelihood.log_likelihoods
        counts = posterior.sample.counts
        weights = posterior.sample.weights
        likelihood_weights = likelihood.sample.weights
    used = counts * weights > 0
    baseline = evaluate(posterior.values(x))[used]
    values = np.zeros((len(baseline), len(directions)))
    for index, point in enumerate(posterior.values(x + _STEP * directions)):
        with contextlib.suppress(np.linalg.LinAlgError):
            values[:, index] = (evaluate(point)[used] - baseline) / _STEP
    # At a boundary of the parameter space, a step can leave the support, and has no score.
    values[:, ~np.isfinite(values).all(axis=0)] = 0
    return Scores(
        values=values,
        counts=counts[used],
        weights=weights[used],
        likelihood_weights=likelihood_weights[used],
        clusters=None if clusters is None else clusters[used],
    )


def _build_expected_log_density(joint: Joint, values: Array) -> Callable[[Array], Array]:
    """Each person's joint log density, averaged over their normal approximation at `values`.

    By Fisher's identity its gradient is the score. The latent variables are non-centered, so the
    score is exactly 0 along a direction that leaves the person's distribution unchanged. Any error
    there would be multiplied by the ratio of the weights.
    """
    joint = joint.without_centering()
    whitening = Whitening.of(joint, values, _NEWTON_STEPS)
    # With random signs, every coordinate has exactly the mean and variance of a standard normal.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_ANTITHETIC_PAIRS, joint.size))
    points = [whitening.place(u)[0] for u in (*signs, *-signs)]

    def evaluate(moved: Array) -> Array:
        return np.mean([joint.linearize(moved, z)[0] for z in points], axis=0)

    return evaluate
