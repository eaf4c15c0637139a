"""Each person's posterior, with the parameters' uncertainty in it."""

from collections.abc import Callable

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes._util.compilation import compiled
from psychobayes.likelihood import Nodes
from psychobayes.likelihood.quadrature.group_likelihood import Stratum
from psychobayes.likelihood.response_patterns import Patterns

FINER = 4  # the nodes of `above`, since a step function needs more
_METROPOLIS_STEPS = 6
_BULGE = 1.1  # between nodes half an SD apart, a normal density is at most 1.03 times the higher


def moments(stratum: Stratum, nodes: Nodes, parameters: Array) -> Array:
    """Mean and SD, as 2 x traits x patterns, of the mixture over draws of the parameters."""
    sums = np.zeros((len(stratum.codes), 2 * nodes.dimensions))
    for values in parameters:
        theta = stratum.population.place(values, nodes.z)
        powers = np.concatenate([theta, theta**2]).T
        for rows, _, posterior in stratum.posteriors(values, nodes):
            sums[rows] += posterior @ powers
    mean, square = np.split(sums.T / len(parameters), 2)
    return np.stack([mean, np.sqrt(square - mean**2)])


def above(stratum: Stratum, nodes: Nodes, parameters: Array, cuts: Array) -> Array:
    """patterns x cuts: the chance that the one trait lies above each draw's own cuts."""
    sums = np.zeros((len(stratum.codes), cuts.shape[1]))
    for values, own in zip(parameters, cuts):
        (theta,) = stratum.population.place(values, nodes.z)
        parts = ((theta[:, None] - own) / (theta[1] - theta[0]) + 0.5).clip(0, 1)
        for rows, _, posterior in stratum.posteriors(values, nodes):
            sums[rows] += posterior @ parts
    return sums / len(parameters)


def draws(stratum: Stratum, nodes: Nodes, parameters: Array, rng: np.random.Generator) -> Array:
    """One draw a person for each draw of the parameters, as traits x sets x persons.

    A node plus uniform jitter is close to the posterior, but too wide. It serves as the proposal
    of an independence Metropolis sampler on the exact posterior. The proposal is so close that
    each step removes most of the remaining error.
    """
    population, codes = stratum.population, stratum.codes[stratum.position]
    patterns = Patterns(codes, population.rows)
    likelihoods: dict[int, Callable[[Array, Array], Array]] = {}
    found = np.empty((nodes.dimensions, len(parameters), len(codes)))
    for n, values in enumerate(parameters):
        table = population.table(values, population.place(values, nodes.z))
        for rows, _, posterior in patterns.posteriors(np.exp(table), nodes.weights):
            if rows.start not in likelihoods:
                likelihoods[rows.start] = population.conditional(codes[rows])
            persons = np.arange(len(posterior))
            # Person i's distribution function runs from i to i + 1, so one search serves all.
            cumulative, ratio = np.cumsum(posterior), np.full(len(persons), -np.inf)
            for _ in range(1 + _METROPOLIS_STEPS):
                cell = np.searchsorted(cumulative, persons + rng.random(len(persons)))
                node = (cell - persons * posterior.shape[1]).clip(0, posterior.shape[1] - 1)
                jitter = rng.uniform(-0.5, 0.5, (nodes.dimensions, len(persons)))
                z = nodes.z[:, node] + nodes.spacing * jitter
                theta = population.place(values, z)
                target = likelihoods[rows.start](values, theta) - 0.5 * (z**2).sum(axis=0)
                new = target - np.log(posterior[persons, node])
                accept = new - ratio > -rng.exponential(size=len(persons))
                np.copyto(found[:, n, rows], theta, where=accept)
                np.copyto(ratio, new, where=accept)
    return found


def on_a_line(stratum: Stratum, nodes: Nodes, parameters: Array, rng: np.random.Generator) -> Array:
    """`draws` of one trait, by rejection from the log posterior interpolated between the nodes.

    The cubic is exact for a normal posterior. With nodes half the least posterior SD apart, the
    density is off by at most 0.3%, beside one very steep item.
    """
    order = np.argsort(stratum.position, kind="stable")
    patterns, found = stratum.position[order], np.empty((1, len(parameters), len(order)))
    for n, values in enumerate(parameters):
        (theta,) = stratum.population.place(values, nodes.z[:, :2])
        for rows, _, posterior in stratum.posteriors(values, nodes):
            own = slice(*np.searchsorted(patterns, [rows.start, rows.stop]))
            steps = _between_nodes(posterior, patterns[own] - rows.start, rng)
            found[0, n, order[own]] = theta[0] + (theta[1] - theta[0]) * steps
    return found


@compiled
def _between_nodes(posterior: Array, patterns: Array, rng: np.random.Generator) -> Array:
    found, envelope = np.full(len(patterns), np.nan), np.empty(posterior.shape[1] - 3)
    for n, row in enumerate(patterns):
        p, total = posterior[row], 0.0
        if n == 0 or row != patterns[n - 1]:
            for k in range(np.uint64(len(envelope))):
                total += max(p[k + np.uint64(1)], p[k + np.uint64(2)])
                envelope[k] = total
        while envelope[-1] > 0:
            k, t = np.searchsorted(envelope, rng.random() * envelope[-1]) + 1, rng.random()
            a, b = np.log(p[k - 1] + 1e-300), np.log(p[k] + 1e-300)
            c, d = np.log(p[k + 1] + 1e-300), np.log(p[k + 2] + 1e-300)
            bend = (2 - t) * (a - 2 * b + c) + (1 + t) * (b - 2 * c + d)
            log = b + t * (c - b) - t * (1 - t) * bend / 6
            if log - max(b, c) - np.log(_BULGE) > -rng.standard_exponential():
                found[n] = k + t
                break
    return found
