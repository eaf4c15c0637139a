"""The location and covariance that sampling weights imply, relative to a fitted posterior.

With scores s, let B1 = sum(w s s') and B2 = sum(w^2 s s'). The weighted score g = sum(w s) defines
the estimate, whose information is G = B1 B2^-1 B1 (Godambe 1960; Binder 1983). The rescaled score
B1 B2^-1 g has the same root, and has G as both its slope and its variance, as the score of an
ordinary likelihood does. Adding the prior's gradient to it therefore weighs the prior against the
information in the sample.

Outer products of scores are noisy estimates of information. So they enter only as a ratio, which
rescales the curvature of the fitted posterior, and which is 1 where the weights are constant.

Information matrices are in the whitened coordinates of the fitted posterior's normal approximation.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from psychobayes._util.arrays import Array
from psychobayes.inference.density import Posterior, Transported
from psychobayes.inference.density.score_contributions import Scores, compute_scores
from psychobayes.inference.gaussian_approximation import Gaussian
from psychobayes.inference.optimization.modes import laplace

_RANK_TOLERANCE = 1e-9  # an eigenvalue of information, where the fitted posterior's precision is 1
_FACTOR_DECIMALS = 6  # rows whose weights were rescaled by the same log factor form a domain
_DESIGN_EFFECT_RANGE = (4.0, 10.0)  # factors from 1 that count not at all, and in full
_MAX_LEVERAGE = 0.5
_MIN_EIGENVALUE = 0.1  # of the clusters' score variance, relative to its model-based value
_MIN_VARIANCE_RATIO = 0.25  # the same, for the marginal variance of one coordinate
_MAX_ITERATIONS = 40
_MEMORY = 6  # iterations
# One iteration moves a coordinate by at most the larger of these two distances.
_MAX_MOVE = 0.5
_MAX_MOVE_SDS = 2.0
# Shifts, in posterior SDs, after which the curvature is recomputed: while iterating, and finally.
LINEAR_RANGE = 3.0
_CURVATURE_RANGE = 1.0
_MIN_PRECISION_RATIO = 0.5  # of a recomputed curvature to the previous one
_NEWTON_STEPS = 4
_PRIOR_STEP = 1e-5


@dataclass(frozen=True)
class Adjustment:
    """The weighted posterior's center and a root of its covariance, in chart coordinates."""

    center: Array
    factor: Array
    converged: bool


@dataclass(frozen=True)
class _Information:
    """The sums over persons at one point."""

    fitted: Array  # sum(v s s'), for the likelihood's weights v
    fitted_score: Array  # sum(v s), in chart coordinates
    godambe: Array  # G
    rescaled_score: Array  # B1 B2^-1 g, in chart coordinates
    rescaled_slope: Array  # G, with the thresholded design effects that the rescaled score has
    cluster_excess: Array | None  # the variance of the rescaled score over clusters, less its slope


def compute_adjustment(posterior: Posterior, gaussian: Gaussian, tolerance: float) -> Adjustment:
    """Solve rescaled score + prior gradient = 0, to within `tolerance` posterior SDs.

    `gaussian` approximates the fitted posterior. If its mean is a posterior mean, the gradient
    there is not 0, and the equation keeps that offset. Without a prior the likelihood must have
    the user's weights, and the center stays where it is.
    """
    center = gaussian.mean
    information = _compute_information(posterior, center, gaussian)
    covariance, factor = _compute_covariances(posterior, gaussian, information)
    if posterior.prior is None:
        return Adjustment(center, factor, True)
    fitted_gradient = information.fitted_score + posterior.compute_prior_gradient(center)
    gradient_offset = fitted_gradient
    step_offset = np.zeros(len(center))
    if posterior.extra:
        # Approximate scores have a bias that is constant as a distance, not as a gradient.
        gradient_offset = np.zeros(len(center))
        step_offset = gaussian.factor @ (fitted_gradient @ gaussian.factor)
    history: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY)

    for _ in range(_MAX_ITERATIONS):
        gradient = information.rescaled_score + posterior.compute_prior_gradient(center)
        step = covariance @ (gradient - gradient_offset) - step_offset
        sd = np.sqrt(np.diag(covariance))
        if (np.abs(step) < tolerance * sd).all():
            center = center + step
            if (np.abs(center - gaussian.mean) > _CURVATURE_RANGE * sd).any():
                gaussian = _move_gaussian(posterior, gaussian, center)
                information = _compute_information(posterior, center, gaussian)
                factor = _compute_covariances(posterior, gaussian, information)[1]
            return Adjustment(center, factor, True)
        history.append((center / sd, step / sd))
        move = sd * _extrapolate_step(history)
        move /= max((np.abs(move) / np.maximum(_MAX_MOVE_SDS * sd, _MAX_MOVE)).max(), 1.0)
        center = center + _shorten_to_support(posterior, center, move)
        if (np.abs(center - gaussian.mean) < LINEAR_RANGE * sd).all():
            information = _compute_information(posterior, center, gaussian)
        else:
            gaussian = _move_gaussian(posterior, gaussian, center)
            information = _compute_information(posterior, center, gaussian)
            covariance, factor = _compute_covariances(posterior, gaussian, information)
            history.clear()
    return Adjustment(center, factor, False)


def fit_gaussian(posterior: Posterior, x: Array) -> Gaussian:
    """The normal with the posterior's curvature at `x`. Sampled persons are refitted there."""
    if isinstance(posterior, Transported):
        posterior.settle(x, _NEWTON_STEPS)
        posterior.follow(x)
    return laplace(posterior, x)


def _move_gaussian(posterior: Posterior, gaussian: Gaussian, x: Array) -> Gaussian:
    """`fit_gaussian`, with a limit on widening: away from the mode, a direction can be flat."""
    relative = fit_gaussian(posterior, x).inverse @ gaussian.factor
    eigenvalues, eigenvectors = np.linalg.eigh(relative.T @ relative)
    roots = np.sqrt(np.maximum(eigenvalues, _MIN_PRECISION_RATIO))
    factor = gaussian.factor @ (eigenvectors / roots) @ eigenvectors.T
    return Gaussian(x, factor, (eigenvectors * roots) @ eigenvectors.T @ gaussian.inverse)


def _compute_covariances(
    posterior: Posterior, gaussian: Gaussian, information: _Information
) -> tuple[Array, Array]:
    """In chart coordinates: the inverse slope of the equation, and a root of the sandwich."""
    prior_precision = _compute_prior_precision(posterior, gaussian)
    whitener = _compute_power(information.fitted + prior_precision, -0.5)
    root = _compute_power(whitener @ (information.godambe + prior_precision) @ whitener, -0.5)
    factor = gaussian.factor @ root
    if information.cluster_excess is not None:
        factor = allow_for_clusters(factor, root @ information.cluster_excess @ root)
    slope = whitener @ (information.rescaled_slope + prior_precision) @ whitener
    return gaussian.factor @ _compute_power(slope, -1.0) @ gaussian.factor.T, factor


def _shorten_to_support(posterior: Posterior, x: Array, move: Array) -> Array:
    """Halve `move` until twice its length from `x` still has a finite density."""
    for _ in range(_MAX_ITERATIONS):
        if np.isfinite(posterior(x + 2 * move)[0]):
            break
        move = move / 2
    return move


def _extrapolate_step(history: deque[tuple[Array, Array]]) -> Array:
    """Anderson acceleration (Walker & Ni 2011) of the last of these pairs of point and step.

    Where the model fits poorly, outer products misjudge the slope in a few directions.
    """
    points, steps = np.array(history).swapaxes(0, 1)
    point_changes = np.diff(points, axis=0).T
    step_changes = np.diff(steps, axis=0).T
    coefficients = np.linalg.lstsq(step_changes, steps[-1], rcond=1e-6)[0]
    return steps[-1] - (point_changes + step_changes) @ coefficients


def _compute_information(posterior: Posterior, x: Array, gaussian: Gaussian) -> _Information:
    scores = compute_scores(posterior, x, gaussian.factor.T)
    frequencies = scores.counts * scores.likelihood_weights
    centered = _center_by_domain(scores)
    eigenvalues, eigenvectors = np.linalg.eigh((centered.T * frequencies) @ centered)
    informed = eigenvalues > _RANK_TOLERANCE
    standardizer = eigenvectors[:, informed] / np.sqrt(eigenvalues[informed])
    standardized = centered @ standardizer
    # A ratio of sums of outer products discounts rows of high leverage, as the HC0 sandwich does.
    leverages = scores.likelihood_weights * (standardized**2).sum(axis=1)
    row_scales = np.sqrt(scores.counts / (1 - np.minimum(leverages, _MAX_LEVERAGE)))[:, None]
    scaled = row_scales * centered
    # R'R is B2 if the design effect is constant within each domain. QR avoids squaring its range.
    roots = np.sqrt(scores.likelihood_weights)[:, None]
    basis, triangle = np.linalg.qr(row_scales * scores.weights[:, None] / roots * standardized)
    basis *= roots
    design_effects, axes = np.linalg.eigh(basis.T @ basis)
    coordinates = axes.T @ (basis.T @ scaled)
    weighted_score = (scores.counts * scores.weights) @ scores.values @ standardizer
    whitened_score = np.linalg.solve(triangle.T, weighted_score) @ axes
    efficient = coordinates / design_effects[:, None]
    thresholded = coordinates / _threshold_design_effects(design_effects)[:, None]
    excess = None
    if scores.clusters is not None:
        rescaled = basis @ (axes @ efficient) / row_scales
        excess = _sum_cluster_excess(scores.clusters, centered, rescaled)
    return _Information(
        fitted=(scaled.T * scores.likelihood_weights) @ scaled,
        fitted_score=frequencies @ scores.values @ gaussian.inverse,
        godambe=coordinates.T @ efficient,
        rescaled_score=whitened_score @ thresholded @ gaussian.inverse,
        rescaled_slope=coordinates.T @ thresholded,
        cluster_excess=excess,
    )


def _threshold_design_effects(design_effects: Array) -> Array:
    """Set those near 1 to 1, and keep those far from it, as an oversampled latent class has.

    They set the prior's weight in the estimating equation, where their noise would move the center
    of a weakly identified model.
    """
    exponents = np.interp(np.abs(np.log(design_effects)), np.log(_DESIGN_EFFECT_RANGE), [0, 1])
    return design_effects**exponents


def _center_by_domain(scores: Scores) -> Array:
    """The scores less their domain's mean, which reflects misfit and carries no information.

    Of a domain of n independent units, 1 / sqrt(n) of the mean is left. That is as much as one
    unit adds to a sum of outer products, so a small domain keeps its rank.
    """
    log_factors = np.round(np.log(scores.weights / scores.likelihood_weights), _FACTOR_DECIMALS)
    centered = scores.values.copy()
    for log_factor in np.unique(log_factors):
        rows = log_factors == log_factor
        unit_count = scores.counts[rows].sum()
        if scores.clusters is not None:
            unit_count = len(np.unique(scores.clusters[rows]))
        frequencies = scores.counts[rows] * scores.weights[rows]
        centered[rows] -= (1 - unit_count**-0.5) * np.average(centered[rows], 0, frequencies)
    return centered


def _sum_cluster_excess(clusters: Array, plain: Array, rescaled: Array) -> Array:
    """sum(t t' - t s') over clusters, where t and s total the rescaled and the plain scores."""
    membership = sparse.csr_array((np.ones(len(clusters)), (clusters, np.arange(len(clusters)))))
    totals = membership @ rescaled
    excess = totals.T @ (totals - membership @ plain)
    return (excess + excess.T) / 2


def allow_for_clusters(factor: Array, excess: Array) -> Array:
    """A root of factor (I + excess) factor'.

    With few clusters the middle matrix is indefinite by chance, although its estimate of each
    marginal variance is unbiased. So its eigenvalues get a floor, and the rows are then scaled
    back to the variances that they had without the floor.
    """
    ratios, eigenvectors = np.linalg.eigh(np.eye(len(excess)) + excess)
    rotated = factor @ eigenvectors
    variances = np.maximum(rotated**2 @ ratios, _MIN_VARIANCE_RATIO * (factor**2).sum(axis=1))
    floored = (rotated * np.sqrt(np.maximum(ratios, _MIN_EIGENVALUE))) @ eigenvectors.T
    return floored * (np.sqrt(variances) / np.linalg.norm(floored, axis=1))[:, None]


def _compute_prior_precision(posterior: Posterior, gaussian: Gaussian) -> Array:
    """The positive part of the log prior's negative Hessian."""
    points = gaussian.mean + _PRIOR_STEP * gaussian.factor.T
    gradients = np.array([posterior.compute_prior_gradient(x) for x in points])
    changes = (posterior.compute_prior_gradient(gaussian.mean) - gradients) @ gaussian.factor
    return _compute_power((changes + changes.T) / (2 * _PRIOR_STEP), 1.0)


def _compute_power(matrix: Array, power: float) -> Array:
    """A power of a symmetric matrix, whose eigenvalues are first made positive."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return (eigenvectors * np.maximum(eigenvalues, _RANK_TOLERANCE) ** power) @ eigenvectors.T
