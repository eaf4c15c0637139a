"""Adjusts draws and point estimates for sampling weights.

`inference.weighting.domains` rescales the weights for fitting, and `inference.weighting.sandwich`
gives the center and covariance that the user's weights imply. Draws are transformed to match them
(Williams & Savitsky 2021). Only the model's clusters are allowed for.
"""

from dataclasses import replace

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.inference.convergence_report import Run
from psychobayes.inference.density import Posterior
from psychobayes.inference.gaussian_approximation import Gaussian
from psychobayes.inference.weighting.sandwich import (
    LINEAR_RANGE,
    Adjustment,
    compute_adjustment,
    fit_gaussian,
)
from psychobayes.likelihood import Grid, Normal

# Of the last Newton step, in posterior SDs. That step is taken, so the error is a fraction of it.
_DRAWS_TOLERANCE = 0.1
_ESTIMATE_TOLERANCE = 1e-4


def adjust_run(posterior: Posterior, run: Run) -> None:
    """Move and rescale the draws of a weighted fit, in place."""
    x = posterior.chart.inverse(run.free).reshape(-1, run.free.shape[-1])
    mean = x.mean(axis=0)
    with threadpool_limits(1), np.errstate(all="ignore"):
        gaussian = no_wider(fit_gaussian(posterior, mean), x)
        adjustment = compute_adjustment(posterior, gaussian, _DRAWS_TOLERANCE)
        x = _transform_draws(x, gaussian, adjustment)
    run.free = posterior.chart.forward(x.reshape(run.free.shape))[0]
    run.notes.append("The draws have the sandwich adjustment for the sampling weights.")
    if not adjustment.converged:
        run.faults.append("the adjustment for the sampling weights did not converge")


def adjust_estimate(objective: Posterior, gaussian: Gaussian) -> Adjustment:
    """The weighted estimate and a root of its covariance.

    `gaussian` is the normal approximation at the maximum of `objective`. A likelihood must already
    have the user's weights, from `restore_weights`. A posterior has them afterwards.
    """
    with np.errstate(all="ignore"):
        adjustment = compute_adjustment(objective, gaussian, _ESTIMATE_TOLERANCE)
    restore_weights(objective)
    return adjustment


def restore_weights(objective: Posterior) -> None:
    """Replace the rescaled weights of a marginal likelihood by the user's, in place."""
    if objective.likelihood.sample is not objective.sample:
        _replace_sample(objective, objective.sample)


def restore_weight_ratios(objective: Posterior) -> bool:
    """Give the domains the ratios of the user's weights, in place, and return whether any changed.

    The lightest domain keeps its effective sample size, so that the prior overrules none.
    """
    sample = objective.sample
    used = sample.frequencies > 0
    factors = sample.weights[used] / objective.likelihood.sample.weights[used]
    if np.allclose(factors / factors.min(), 1):
        return False
    _replace_sample(objective, replace(sample, weights=sample.weights / factors.min()))
    return True


def _replace_sample(objective: Posterior, sample: Sample) -> None:
    if isinstance(objective.likelihood, Grid):
        objective.likelihood = objective.likelihood.with_sample(sample)
    else:
        objective.likelihood = Normal(objective.layout, sample)


def _transform_draws(x: Array, gaussian: Gaussian, adjustment: Adjustment) -> Array:
    """Apply the affine map that takes `gaussian` to the adjusted center and covariance.

    The map mixes the coordinates. So it acts on their normal scores, which keeps the long tail of
    one from leaking into the others. A coordinate that moves out of the draws' range becomes
    normal, because their shape says nothing of the posterior there.
    """
    sd = np.linalg.norm(gaussian.factor, axis=1)
    line = special.ndtri((np.arange(len(x)) + 0.5) / len(x))
    normal = (line[x.argsort(axis=0).argsort(axis=0)] * sd) @ gaussian.inverse.T
    adjusted = normal @ adjustment.factor.T
    for index in np.flatnonzero(np.abs(adjustment.center - gaussian.mean) < LINEAR_RANGE * sd):
        adjusted[:, index] = _quantiles(np.sort(x[:, index]), line, adjusted[:, index] / sd[index])
    return adjusted + adjustment.center - adjusted.mean(axis=0)


def no_wider(gaussian: Gaussian, x: Array) -> Gaussian:
    """Near a boundary the curvature at one point can be almost flat, which would inflate the
    scores. Where the draws are narrower than chance allows (Marchenko & Pastur 1967), they decide.
    """
    least = max(1 - (4 * x.shape[1] / len(x)) ** 0.5, 0) ** 2  # a quarter count as effective
    if not least:
        return gaussian
    spreads, axes = np.linalg.eigh(np.atleast_2d(np.cov(gaussian.whiten(x).T)))
    roots = np.sqrt(np.where(spreads < least, spreads.clip(1e-6), 1))
    factor, inverse = (axes * roots) @ axes.T, (axes / roots) @ axes.T
    return Gaussian(gaussian.mean, gaussian.factor @ factor, inverse @ gaussian.inverse)


def _quantiles(ordered: Array, line: Array, scores: Array) -> Array:
    """Beyond the draws, each tail goes on at the slope of its outer quarter."""
    inner = len(line) // 4 + 1
    if inner >= len(line):
        return ordered
    low, high = (
        (ordered[a] - ordered[b]) / (line[a] - line[b]) for a, b in ((0, inner), (-1, -1 - inner))
    )
    beyond = scores - scores.clip(line[0], line[-1])
    return np.interp(scores, line, ordered) + beyond * np.where(beyond < 0, low, high)
