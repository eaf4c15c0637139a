"""The loops over response cells, compiled once by Numba and cached on disk."""

import math

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes._util.compilation import compiled


@compiled
def _truncated_normal(rng: np.random.Generator, lower: float, upper: float) -> float:
    """By rejection from a proposal that suits the limits, however far out (Robert 1995)."""
    sign = 1.0 if lower + upper >= 0 else -1.0  # so that the interval leans upwards
    low, high = min(sign * lower, sign * upper), max(sign * lower, sign * upper)
    near = max(low, 0.0)
    rate = (near + math.sqrt(near * near + 4)) / 2
    while low < high:  # which rounding or NaN may deny
        if (high - low) * (1 + near) < 2:
            x = low + (high - low) * rng.random()
            cost = (x - near) * (x + near)
        elif low < 0:
            x, cost = rng.standard_normal(), 0.0
        else:
            x = low + rng.standard_exponential() / rate
            cost = (x - rate) ** 2
        if low <= x <= high and cost <= 2 * rng.standard_exponential():
            return sign * x
    return lower


@compiled
def truncated_normals(rng: np.random.Generator, lower: Array, upper: Array) -> Array:
    """Standard normal draws within limits.

    Most cells accept one of a few plain or half-normal draws. Those rounds have no branch, which
    a processor could not predict.
    """
    draws, left = np.empty(len(lower)), np.arange(len(lower)).astype(np.uint32)
    count = np.uint64(len(lower))
    for _ in range(4):
        failed = np.uint64(0)
        for k in range(count):
            n = left[k]
            x, near = rng.standard_normal(), min(max(lower[n], 0.0), upper[n])
            draws[n] = x = math.copysign(x, near + x * (near == 0))
            left[failed] = n
            failed += np.uint64(1) - np.uint64((lower[n] < x) & (x < upper[n]))
        count = failed
    for k in range(count):
        draws[left[k]] = _truncated_normal(rng, lower[left[k]], upper[left[k]])
    return draws


@compiled
def limits(
    theta: Array, persons: Array, items: Array, codes: Array, slopes: Array, cuts: Array
) -> Array:
    """slope * theta in each cell, and the limits between which the noise must lie."""
    found = np.empty((3, len(codes)))
    for n in range(len(codes)):
        item, code = np.uint64(items[n]), np.uint64(codes[n])  # unsigned indices need no check
        found[0, n] = mean = slopes[item] * theta[np.uint64(persons[n])]
        found[1, n] = cuts[item, code] - mean
        found[2, n] = cuts[item, code + np.uint64(1)] - mean
    return found


@compiled
def add_person_sums(
    persons: Array,
    items: Array,
    slopes: Array,
    offsets: Array,
    weights: Array,
    weighted: Array,
    sums: Array,
) -> None:
    """Add each person's precision, and precision times mean, from the latent responses."""
    for n in range(len(persons)):
        person, item = np.uint64(persons[n]), np.uint64(items[n])
        sums[person, 0] += weights[n] * slopes[item] ** 2
        sums[person, 1] += slopes[item] * (weighted[n] - weights[n] * offsets[item])


@compiled
def item_sums(
    theta: Array, persons: Array, items: Array, weights: Array, weighted: Array, count: int
) -> Array:
    """The normal equations of each item's regression on theta and 1, as items x 2 x 3."""
    sums = np.zeros((count, 2, 3))
    for n in range(len(persons)):
        x, item = theta[np.uint64(persons[n])], np.uint64(items[n])
        sums[item, 0, 0] += weights[n] * x * x
        sums[item, 0, 1] += weights[n] * x
        sums[item, 1, 1] += weights[n]
        sums[item, 0, 2] += weighted[n] * x
        sums[item, 1, 2] += weighted[n]
    for n in range(count):
        sums[n, 1, 0] = sums[n, 0, 1]
    return sums
