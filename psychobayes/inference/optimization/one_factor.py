"""A linear one-factor model, whose local maxima are initial values for the actual model.

Pairwise correlations are biased unless values are missing completely at random: in an adaptive test
most are negative. Full-information maximum likelihood needs only missingness at random, and EM
(Rubin & Thayer 1982) reaches it in a few matrix products per iteration.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csgraph

from psychobayes._util.arrays import Array

MAX_PERSONS = 20_000  # larger data are subsampled
_MAX_COMPONENTS = 4
_MAX_ITERATIONS = 60
_LOADING_TOLERANCE = 2e-3
_MIN_UNIQUENESS = 0.1
_MIN_GAIN_RATIO = 0.4  # of a secondary solution's `gain` to the best one's
_MAX_CONGRUENCE = 0.9  # of two solutions that count as distinct


@dataclass(frozen=True)
class FactorSolutions:
    """z = intercept + loading * factor + residual. Each array is variables x solutions."""

    loadings: Array
    intercepts: Array
    uniquenesses: Array
    gain: float  # the first solution's log-likelihood, minus that of independent variables

    def compute_rest_scores(self, z: Array, observed_mask: Array, solution_index: int) -> Array:
        """Persons x variables: the factor's posterior mean given the other variables."""
        loadings = self.loadings[:, solution_index]
        coefficients = observed_mask * (loadings / self.uniquenesses[:, solution_index])
        scores = coefficients * (z - self.intercepts[:, solution_index])
        information = coefficients * loadings
        precision = 1 + information.sum(axis=1, keepdims=True) - information
        return (scores.sum(axis=1, keepdims=True) - scores) / precision


def standardize_columns(scores: Array, observed_mask: Array, weights: Array) -> Array:
    """Each column with weighted mean 0 and variance 1 where it is observed, and 0 elsewhere."""
    totals = np.maximum(weights @ observed_mask, 1e-12)
    scores = np.where(observed_mask, scores, 0)
    centered = (scores - weights @ scores / totals) * observed_mask
    return centered / np.sqrt(weights @ centered**2 / totals + 1e-12)


def select_rows(row_count: int) -> Array:
    """All row indices, or a fixed random subset of `MAX_PERSONS` of them."""
    if row_count <= MAX_PERSONS:
        return np.arange(row_count)
    return np.random.default_rng(0).choice(row_count, MAX_PERSONS, replace=False)


def fit_one_factor(scores: Array, observed_mask: Array, weights: Array) -> FactorSolutions:
    """The best solution for standardized ``scores``, followed by any that compete with it.

    Sets of variables that share no person are fitted separately. In each, most loadings that
    differ clearly from 0 are positive.
    """
    z = standardize_columns(scores, observed_mask, weights)
    mask = observed_mask.astype(float)
    set_count, set_index = csgraph.connected_components(mask.T @ mask > 0)
    parameters = np.zeros((3, z.shape[1], _MAX_COMPONENTS))
    parameters[2] = 1
    gain = 0.0
    solution_count = 1
    for index in range(set_count):
        columns = np.flatnonzero(set_index == index)
        if len(columns) < 2 or not z[:, columns].any():
            continue
        estimates, gains = _run_em(z[:, columns], mask[:, columns], weights)
        _align_signs(estimates[0], weights @ mask[:, columns])
        selected = _select_solutions(estimates[0], gains)
        parameters[:, columns] = estimates[..., (selected + selected[:1] * 3)[:_MAX_COMPONENTS]]
        gain += gains[selected[0]]
        solution_count = max(solution_count, len(selected))
    loadings, intercepts, uniquenesses = parameters[..., :solution_count]
    return FactorSolutions(loadings, intercepts, uniquenesses, gain)


def _make_initial_loadings(z: Array, totals: Array, weights: Array) -> Array:
    """Equal positive loadings, the first principal component, and varimax-rotated components."""
    eigenvalues, eigenvectors = np.linalg.eigh(
        (z.T * weights) @ z / np.sqrt(np.outer(totals, totals))
    )
    count = np.clip((eigenvalues > 1).sum(), 1, _MAX_COMPONENTS)
    components = eigenvectors[:, -count:] * np.sqrt(eigenvalues[-count:])
    candidates = [np.full(len(totals), 0.5), components[:, -1]]
    if count > 1:
        candidates.append(_rotate_varimax(components))
    return 0.85 * np.column_stack(candidates)


def _rotate_varimax(loadings: Array) -> Array:
    rotated = loadings
    for _ in range(20):
        target = rotated**3 - rotated * (rotated**2).mean(axis=0)
        left, _, right = np.linalg.svd(loadings.T @ target)
        rotated = loadings @ left @ right
    return rotated


def _run_em(z: Array, mask: Array, weights: Array) -> tuple[Array, Array]:
    """Loadings, intercepts and uniquenesses as 3 x variables x starts, and each start's gain."""
    totals = np.maximum(weights @ mask, 1e-12)[:, None]
    loadings = _make_initial_loadings(z, totals[:, 0], weights)
    intercepts = np.zeros(loadings.shape)
    uniquenesses = 1 - loadings**2
    for _ in range(_MAX_ITERATIONS):
        coefficients = loadings / uniquenesses
        precisions = 1 + mask @ (coefficients * loadings)
        means = (z @ coefficients - mask @ (coefficients * intercepts)) / precisions
        deviances = np.log(uniquenesses) + (1 + intercepts**2) / uniquenesses - 1
        gains = weights @ (precisions * means**2 - np.log(precisions)) - totals[:, 0] @ deviances
        # Standardizing the factor is parameter expansion, which speeds up EM.
        means -= weights @ means / weights.sum()
        squares = means**2 + 1 / precisions
        variance = weights @ squares / weights.sum()
        weighted_means = weights[:, None] * means / np.sqrt(variance)
        first_moments = mask.T @ weighted_means / totals
        second_moments = mask.T @ (weights[:, None] * squares / variance) / totals
        covariances = z.T @ weighted_means / totals
        previous = loadings
        loadings = covariances / (second_moments - first_moments**2 + 1e-12)
        intercepts = -loadings * first_moments
        uniquenesses = np.maximum(1 - loadings * covariances, _MIN_UNIQUENESS)
        if np.abs(loadings - previous).max() < _LOADING_TOLERANCE:
            break
    return np.array([loadings, intercepts, uniquenesses]), gains / 2


def _align_signs(loadings: Array, totals: Array) -> None:
    """Negate, in place, each solution in which most loadings are negative; in a tie, the first."""
    for solution in loadings.T:
        statistics = np.abs(solution) * np.sqrt(totals)
        votes = np.sign(solution[statistics >= min(3, 0.3 * statistics.max())])
        solution *= np.sign(votes.sum()) or votes[0]


def _select_solutions(loadings: Array, gains: Array) -> list[int]:
    """The indices of the best solution, and of those that are distinct and nearly as good."""
    directions = loadings / (np.linalg.norm(loadings, axis=0) + 1e-12)
    best, *others = np.argsort(-gains).tolist()
    selected = [best]
    for index in others:
        congruence = np.abs(directions[:, index] @ directions[:, selected]).max()
        if gains[index] > _MIN_GAIN_RATIO * gains[best] and congruence < _MAX_CONGRUENCE:
            selected.append(index)
    return selected[:_MAX_COMPONENTS]
