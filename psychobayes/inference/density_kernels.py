"""Steps of the density that cost many NumPy calls for little arithmetic, compiled once by Numba.

They work on one vector, with its gradient. Tests hold them to the array forms in `Stage` and
`Correlated`, which serve batches of draws and PyTensor.
"""

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes._util.compilation import compiled


@compiled
def _power(base: float, power: float) -> float:
    if power == 0.5:
        return np.sqrt(base)
    return base if power == 1 else base**power


@compiled
def derive(values: Array, slots: Array, coefficients: Array, inputs: Array, powers: Array) -> None:
    """Fill in a stage's sums of products."""
    for row in range(len(slots)):
        total = 0.0
        for term in range(len(coefficients)):
            product = coefficients[term, row]
            for k in range(len(inputs)):
                product *= _power(values[inputs[k, term, row]], powers[k, term, row])
            total += product
        values[slots[row]] = total


@compiled
def underive(
    values: Array, gradient: Array, slots: Array, coefficients: Array, inputs: Array, powers: Array
) -> None:
    """Pass the gradient by a stage's results on to its inputs."""
    for row in range(len(slots)):
        for term in range(len(coefficients)):
            for k in range(len(inputs) if coefficients[term, row] else 0):
                slope = gradient[slots[row]] * coefficients[term, row] * powers[k, term, row]
                for j in range(len(inputs)):
                    power = powers[j, term, row] - (j == k)
                    slope *= _power(values[inputs[j, term, row]], power) if power else 1.0
                gradient[inputs[k, term, row]] += slope


@compiled
def add_parabolas(values: Array, gradient: Array, parabolas: Array) -> float:
    """Their sum, with its gradient added. The rows hold a centre, and the slope and bend there."""
    total = 0.0
    for n in range(parabolas.shape[1]):
        offset = values[n] - parabolas[0, n]
        total += (parabolas[1, n] + parabolas[2, n] * offset) * offset
        gradient[n] += parabolas[1, n] + 2 * parabolas[2, n] * offset
    return total


@compiled
def pull_items(
    gradient: Array,
    jacobian: float,
    x: Array,
    sinh: Array,
    cosh: Array,
    slots: Array,
    owners: Array,
    scales: Array,
) -> None:
    """The pullback of `Standardized`. The slopes come first, and then their intercepts."""
    count = len(scales)
    for n in range(count):
        gradient[slots[n]] = gradient[slots[n]] * scales[n] * cosh[n] + jacobian * sinh[n] / cosh[n]
    for k in range(len(owners)):
        n, slot = owners[k], slots[count + k]
        gradient[slots[n]] += (gradient[slot] * x[count + k] + jacobian / cosh[n]) * sinh[n]
        gradient[slot] *= cosh[n]


@compiled
def pull_sticks(
    gradient: Array,
    jacobian: float,
    slots: Array,
    order: Array,
    c: Array,
    x: Array,
    parts: Array,
    left: Array,
    log_hazard: Array,
) -> Array:
    """The pullback of `Sticks`. Returns each simplex's sum of its parts times their gradients."""
    count, size = slots.shape
    sums, by_part = np.zeros(count), np.zeros(size + 1)
    for n in range(count):
        for k in range(size + 1):
            by_part[k] = gradient[slots[n, order[n, k]]] if order[n, k] < size else 0.0
        sums[n] = by_part[size] * parts[n, size]
        for k in range(size - 1, -1, -1):
            by_kept = sums[n] - by_part[k] * left[n, k] + jacobian * (size - k)
            hazard = np.exp(log_hazard[n, k])
            gradient[slots[n, k]] = (jacobian - by_kept / c[n, k]) * hazard - jacobian * x[n, k]
            sums[n] += by_part[k] * parts[n, k]
    return sums


@compiled
def pull_paths(
    gradient: Array,
    jacobian: float,
    slots: Array,
    sources: Array,
    paths: Array,
    variances: Array,
    stretch: Array,
) -> None:
    """The pullback of `PerSD`."""
    for n in range(len(slots)):
        gradient[sources[n]] -= (gradient[slots[n]] * paths[n] + jacobian) / (2 * variances[n])
        gradient[slots[n]] *= stretch[n]


@compiled
def pull_variances(
    gradient: Array, jacobian: float, slots: Array, sizes: Array, x: Array, log_hazard: Array
) -> None:
    """The pullback of `Variances`."""
    for n in range(len(slots)):
        by_rise = gradient[slots[n]] * sizes[n] + jacobian
        gradient[slots[n]] = by_rise * np.exp(log_hazard[n]) - jacobian * x[n]


@compiled
def correlate(v: Array, entries: Array, fills: Array, powers: Array) -> tuple[Array, float, Array]:
    """Correlations, log Jacobian and L. An entry is a place in v, a row and a column."""
    size, log_jacobian = len(powers), 0.0
    factor, squares = np.zeros((size, size)), np.zeros(size)
    for i in range(size):
        factor[i, i] = 1.0
    for n in range(len(entries)):
        factor[entries[n, 1], entries[n, 2]] = np.sinh(v[entries[n, 0]])
        log_jacobian += np.log(np.cosh(v[entries[n, 0]]))
    for n in range(len(fills)):
        i, j = fills[n, 0], fills[n, 1]
        for k in range(j):
            factor[i, j] -= factor[i, k] * factor[j, k]
    for i in range(size):
        for k in range(i + 1):
            squares[i] += factor[i, k] ** 2
        log_jacobian -= powers[i] * np.log(squares[i])
    correlations = np.zeros(len(entries))
    for n in range(len(entries)):
        i, j = entries[n, 1], entries[n, 2]
        for k in range(j + 1):
            correlations[n] += factor[i, k] * factor[j, k]
        correlations[n] /= np.sqrt(squares[i] * squares[j])
    return correlations, log_jacobian, factor


@compiled
def uncorrelate(
    gradient: Array,
    jacobian: float,
    correlations: Array,
    factor: Array,
    entries: Array,
    fills: Array,
    powers: Array,
) -> None:
    """Rewrite the gradient by the correlations as that by the inputs of `correlate`."""
    size = len(powers)
    by_factor, squares, inward = np.zeros((size, size)), np.zeros(size), np.zeros(size)
    for i in range(size):
        inward[i] = 2 * jacobian * powers[i]
        for k in range(i + 1):
            squares[i] += factor[i, k] ** 2
    for n in range(len(entries)):
        own, i, j = gradient[entries[n, 0]], entries[n, 1], entries[n, 2]
        inward[i] += own * correlations[n]
        inward[j] += own * correlations[n]
        own /= np.sqrt(squares[i] * squares[j])
        for k in range(j + 1):
            by_factor[i, k] += own * factor[j, k]
            by_factor[j, k] += own * factor[i, k]
    for i in range(size):
        for k in range(i):
            by_factor[i, k] -= inward[i] * factor[i, k] / squares[i]
    for n in range(len(fills) - 1, -1, -1):
        i, j = fills[n, 0], fills[n, 1]
        for k in range(j):
            by_factor[i, k] -= by_factor[i, j] * factor[j, k]
            by_factor[j, k] -= by_factor[i, j] * factor[i, k]
    for n in range(len(entries)):
        sinh = factor[entries[n, 1], entries[n, 2]]
        cosh = np.sqrt(1 + sinh**2)
        gradient[entries[n, 0]] = (
            by_factor[entries[n, 1], entries[n, 2]] * cosh + jacobian * sinh / cosh
        )
