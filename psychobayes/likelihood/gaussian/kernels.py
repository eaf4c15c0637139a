"""The normal likelihood and its gradient, compiled once by Numba and cached on disk.

The matrices are small, so in NumPy the calls would cost far more than the arithmetic.
"""

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes._util.compilation import compiled


@compiled
def _invert(matrix: Array) -> float:
    """Invert in place by sweeping. Returns the log determinant; NaN if not positive definite.

    I - A needs no pivoting either: without feedback loops, its pivots are all 1.
    """
    size, log_determinant = np.uint64(len(matrix)), 0.0
    for k in range(size):
        pivot = matrix[k, k]
        log_determinant += np.log(pivot)
        matrix[k, k] = 1.0
        for j in range(size):
            matrix[k, j] /= pivot
        for i in range(size):
            if i != k and matrix[i, k] != 0:
                factor, matrix[i, k] = matrix[i, k], 0.0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[k, j]
    return log_determinant


@compiled
def _terms(
    moments: Array,
    bounds: Array,
    entries: Array,
    shares: Array,
    counts: Array,
    scatters: Array,
    slopes: Array,
) -> float:
    """The sum of -(n log det C + trace(T / C)) / 2. Its derivative goes to ``slopes``.

    An entry of a term is a variable and its block. Two entries covary as in ``moments[1]``, plus,
    if they are in one block, their share of ``moments[0]``. ``counts`` holds each term's n and
    its weight on ``moments[1]``.
    """
    total, used = 0.0, 0
    for term in range(len(counts)):
        first, size = bounds[term], bounds[term + 1] - bounds[term]
        n, outer = counts[term, 0], counts[term, 1]
        precision = np.empty((size, size))
        for i in range(size):
            for j in range(size):
                a, b = entries[first + i, 0], entries[first + j, 0]
                inner = shares[first + i] * (entries[first + i, 1] == entries[first + j, 1])
                precision[i, j] = inner * moments[0, a, b] + outer * moments[-1, a, b]
        total -= 0.5 * n * _invert(precision)
        ratio = np.dot(precision, scatters[used : used + size * size].reshape(size, size))
        sandwich = np.dot(ratio, precision)
        used += size * size
        for i in range(size):
            total -= 0.5 * ratio[i, i]
            for j in range(size):
                a, b = entries[first + i, 0], entries[first + j, 0]
                inner = shares[first + i] * (entries[first + i, 1] == entries[first + j, 1])
                slope = 0.5 * (sandwich[i, j] - n * precision[i, j])
                slopes[0, a, b] += inner * slope
                slopes[-1, a, b] += outer * slope
    return total


@compiled
def _implied(
    values: Array, slots: Array, given: Array, observe: Array, levels: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """The steps to each level's second moments. A and S are ``values[slots] + given``."""
    size, depth = len(levels), levels.max() + 1
    effects, spread = np.empty((size, size)), np.empty((size, size))
    for i in range(size):
        for j in range(size):
            effects[i, j] = (i == j) - values[slots[0, i, j]] - given[0, i, j]
            spread[i, j] = values[slots[1, i, j]] + given[1, i, j]
    _invert(effects)
    seen = np.dot(observe, effects)
    parts = np.zeros((depth, len(seen), size))  # the effects of each level's sources
    for i in range(len(seen)):
        for j in range(size):
            parts[levels[j], i, j] = seen[i, j]
    weighted, moments = np.empty(parts.shape), np.empty((depth, len(seen), len(seen)))
    for level in range(depth):
        np.dot(parts[level], spread, weighted[level])
        np.dot(weighted[level], seen.T, moments[level])
    return effects, seen, parts, weighted, moments


@compiled
def person_terms(
    values: Array,
    slots: Array,
    given: Array,
    observe: Array,
    levels: Array,
    bounds: Array,
    entries: Array,
    firsts: Array,
    data: Array,
) -> Array:
    """-(log det C + z' z / C) / 2 for each column z of ``data``, without clusters.

    The columns from ``firsts[term]`` on belong to a term, and begin with its entries.
    """
    moments, logs = _implied(values, slots, given, observe, levels)[4][0], np.empty(data.shape[1])
    for term in range(len(firsts) - 1):
        first, size = bounds[term], bounds[term + 1] - bounds[term]
        precision = np.empty((size, size))
        for i in range(size):
            for j in range(size):
                precision[i, j] = moments[entries[first + i, 0], entries[first + j, 0]]
        low, high = np.uint64(firsts[term]), np.uint64(firsts[term + 1])
        level = -0.5 * _invert(precision)
        for n in range(low, high):
            logs[n] = level
        for i in range(size):
            for j in range(i + 1):
                weight = precision[i, j] * (0.5 if i == j else 1.0)
                for n in range(low, high):
                    logs[n] -= weight * data[i, n] * data[j, n]
    return logs


@compiled
def weighted_sums(weights: Array, bounds: Array, firsts: Array, data: Array) -> tuple[Array, Array]:
    """The counts and scatters of `add_gradient`, for persons laid out as for `person_terms`."""
    counts, used = np.zeros((len(firsts) - 1, 2)), 0
    for term in range(len(counts)):
        used += (bounds[term + 1] - bounds[term]) ** 2
    scatters, used = np.empty(used), 0
    for term in range(len(counts)):
        size, total = bounds[term + 1] - bounds[term], 0.0
        for i in range(size):
            for j in range(i + 1):
                total = 0.0
                for n in range(np.uint64(firsts[term]), np.uint64(firsts[term + 1])):
                    total += weights[n] * data[i, n] * data[j, n]
                scatters[used + i * size + j] = scatters[used + j * size + i] = total
        counts[term, 0] = total  # the last entry is the constant
        used += size * size
    return counts, scatters


@compiled
def add_gradient(
    values: Array,
    gradient: Array,
    slots: Array,
    given: Array,
    observe: Array,
    levels: Array,
    bounds: Array,
    entries: Array,
    shares: Array,
    counts: Array,
    scatters: Array,
) -> float:
    """One group's log-likelihood, less a constant."""
    size, depth = len(levels), levels.max() + 1
    effects, seen, parts, weighted, moments = _implied(values, slots, given, observe, levels)

    slopes = np.zeros(moments.shape)
    total = _terms(moments, bounds, entries, shares, counts, scatters, slopes)

    for level in range(depth):
        by_paths = np.dot(np.dot(seen.T, np.dot(slopes[level], weighted[level])), effects.T)
        by_spread = np.dot(parts[level].T, np.dot(slopes[level], parts[level]))
        for i in range(size):
            for j in range(size):
                gradient[slots[0, i, j]] += 2 * by_paths[i, j]
                gradient[slots[1, i, j]] += by_spread[i, j]
    return total
