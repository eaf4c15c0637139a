"""MAP, ML and WLE scores, at one set of parameter values."""

from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
from scipy import integrate

from psychobayes._util.arrays import Array
from psychobayes.likelihood import Nodes
from psychobayes.likelihood.quadrature.group_likelihood import Stratum
from psychobayes.likelihood.response_patterns import Patterns

# Where ML and WLE are sought, in SDs or logits if larger: finely in the middle, and far out.
_LINE = 4 * np.sinh(np.linspace(-3.5, 3.5, 901))
_NO_INFORMATION = 1e-12


def posterior_modes(stratum: Stratum, nodes: Nodes, values: Array) -> Array:
    """Mode and SD from the curvature there, as 2 x traits x patterns.

    Newton's method starts at the best node, so it finds the highest of several peaks.
    """
    population, factor = stratum.population, stratum.population.factor(values)

    def standardized(likelihood: Callable[..., Array], z: Array) -> Array:
        return likelihood(values, population.place(values, z))

    found = np.empty((2, nodes.dimensions, len(stratum.codes)))
    for rows, _, posterior in stratum.posteriors(values, nodes):
        likelihood = population.conditional(stratum.codes[rows])
        z = nodes.z[:, posterior.argmax(axis=1)]
        for _ in range(5):
            slope, bend = _derivatives(partial(standardized, likelihood), z)
            covariance = np.linalg.inv(np.eye(nodes.dimensions) - bend)
            step = np.einsum("nij,jn->in", covariance, slope - z)
            z = z + step.clip(-nodes.spacing, nodes.spacing)
        variance = np.einsum("ij,njk,ik->in", factor, covariance, factor)
        found[:, :, rows] = population.place(values, z), np.sqrt(variance)
    return found


def _derivatives(function: Callable[[Array], Array], z: Array) -> tuple[Array, Array]:
    steps = 1e-3 * np.eye(len(z))[..., None]
    slope = np.array([function(z + step) - function(z - step) for step in steps]) / 2e-3
    bend = np.empty((z.shape[1], len(z), len(z)))
    for i, j in combinations_with_replacement(range(len(z)), 2):
        corners = (
            a * b * function(z + a * steps[i] + b * steps[j]) for a in (1, -1) for b in (1, -1)
        )
        bend[:, i, j] = bend[:, j, i] = sum(corners) / 4e-6
    return slope, bend


def likelihood_estimates(stratum: Stratum, values: Array, weighted: bool) -> Array:
    """Estimate, 1 / sqrt(information), and whether ML has no finite peak; by trait and pattern.

    The weighted estimate solves d log L + J / 2I = 0 (Warm 1989), and stands in where ML has no
    finite peak. Each trait is estimated from its own items; with none answered, it is NaN.
    """
    population = stratum.population
    mean, covariance = population.moments(values)
    theta = mean[:, None] + np.maximum(np.sqrt(np.diag(covariance)), 1.0)[:, None] * _LINE
    table = population.table(values, theta)
    found = np.empty((3, population.dimensions, len(stratum.codes)))
    for latent, line in enumerate(theta):
        codes = np.full_like(stratum.codes, -1)
        fisher, warm = population.information(values, theta, latent)
        for items in (items for items in population.sets if items.latent == latent):
            codes[:, items.columns] = stratum.codes[:, items.columns]
        patterns = Patterns(codes, population.rows)
        for rows, _, likelihood in patterns.posteriors(np.exp(table), np.ones(len(line))):
            log_likelihood = np.log(np.maximum(likelihood.T, 1e-300))
            answered = 1.0 * (codes[rows].T >= 0)
            information = np.maximum(fisher.T @ answered, 1e-300)
            blind = information < _NO_INFORMATION
            correction = np.where(blind, 0, warm.T @ answered) / (2 * information)
            penalty = integrate.cumulative_trapezoid(correction, line, axis=0, initial=0)
            penalty -= 1e3 * blind
            extreme = log_likelihood.max(axis=0) < log_likelihood[[0, -1]].max(axis=0) + 1e-8
            estimate, at = _peaks(
                log_likelihood + penalty * (weighted | extreme), line, information
            )
            found[:, latent, rows] = estimate, at**-0.5, extreme & answered.any(axis=0)
            found[:2, latent, rows][:, ~answered.any(axis=0)] = np.nan
    return found


def _peaks(heights: Array, line: Array, other: Array) -> tuple[Array, Array]:
    """Each column's highest point, between nodes, and the value of another function there."""
    best, columns = heights.argmax(axis=0).clip(1, len(line) - 2), np.arange(heights.shape[1])
    around = best + np.array([[-1], [0], [1]]), columns
    left, middle, right = heights[around]
    offset = ((left - right) / (2 * np.minimum(left - 2 * middle + right, -1e-300))).clip(-1, 1)
    left, middle, right = np.log(other[around])
    value = middle + offset * (right - left) / 2 + offset**2 * (left - 2 * middle + right) / 2
    return np.interp(best + offset, np.arange(len(line)), line), np.exp(value)
