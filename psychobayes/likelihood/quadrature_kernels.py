"""The loops over persons and nodes, compiled once by Numba and cached on disk.

They know nothing of families or models, so no model needs compiling. Probabilities are
multiplied, not their logs added, which saves an exponential for every person and node. The loops
make their own arrays, which Numba aligns for vector registers and NumPy does not.
"""

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes._util.compilation import compiled

_LANES = 8  # rows are padded to whole vector registers


@compiled
def add_sums(gradient: Array, slots: Array, parts: Array) -> None:
    for k in range(len(slots)):
        total = 0.0
        for q in range(np.uint64(parts.shape[1])):
            total += parts[k, q]
        gradient[slots[k]] += total


@compiled
def combine(table: Array, members: Array, count: int) -> Array:
    """The products of that many combinations, from ``members``: (combination, category) pairs."""
    width = -(-table.shape[1] // _LANES) * _LANES
    padded, combined = np.ones((len(table), width)), np.ones((count, width))
    _copy(table, padded, table.shape[1])
    for k in range(len(members)):
        combination, category = members[k, 0], members[k, 1]
        for q in range(np.uint64(width)):
            combined[combination, q] *= padded[category, q]
    return combined


@compiled
def separate(combined: Array, members: Array, counts: Array) -> None:
    """Set each category's counts to the sum of its combinations'."""
    padded = np.zeros((len(counts), combined.shape[1]))
    for k in range(len(members)):
        combination, category = members[k, 0], members[k, 1]
        for q in range(np.uint64(combined.shape[1])):
            padded[category, q] += combined[combination, q]
    _copy(padded, counts, counts.shape[1])


@compiled
def _copy(source: Array, target: Array, columns: int) -> None:
    for row in range(len(source)):
        for q in range(np.uint64(columns)):
            target[row, q] = source[row, q]


@compiled
def sweep(
    table: Array,
    shares: Array,
    kinds: Array,
    prior: Array,
    starts: Array,
    quads: Array,
    frequencies: Array,
    counting: bool,
) -> tuple[Array, Array, Array, Array]:
    """Each person's likelihood, as exp(the first) times the second, whose log NumPy takes faster.

    A person's combinations are ``quads[starts[n] : starts[n + 1]]``.
    The prior is a class's share times a node's weight; ``kinds`` has each one's row of shares.
    If ``counting``, the third and fourth results sum the posteriors times the frequencies: by
    combination, and in the shape of ``shares``. Otherwise the third has each person's posterior.
    """
    out = np.zeros((len(table) if counting else len(starts) - 1, table.shape[1]))
    members = np.zeros((len(shares) if counting else 0, shares.shape[1]))
    nodes, classes, each = np.uint64(table.shape[1]), shares.shape[1], len(prior)
    weights = np.empty(table.shape[1])
    first = np.zeros(table.shape[1])
    logs = np.zeros(len(starts) - 1)
    rest = np.ones(len(logs))
    for n in range(len(logs)):
        scale, own = 1.0, kinds[n]
        changed = n == 0 or own != kinds[n - 1]
        if changed and each == 1:  # the plain loop is vectorized
            for q in range(np.uint64(classes)):
                first[q] = shares[own, q] * prior[0]
        elif changed:
            for k in range(classes):
                for q in range(each):
                    first[k * each + q] = shares[own, k] * prior[q]
        for q in range(nodes):
            weights[q] = first[q]
        for k in range(starts[n], starts[n + 1]):
            a, b, c, d = quads[k, 0], quads[k, 1], quads[k, 2], quads[k, 3]
            total = 0.0
            for q in range(nodes):
                weights[q] *= scale * table[a, q] * table[b, q] * table[c, q] * table[d, q]
                total += weights[q]
            scale, rest[n] = 1.0, total
            if total < 1e-30:  # rescaling keeps long tests from underflow
                logs[n] += np.log(total)
                scale, rest[n] = 1 / total, 1.0
        scale /= rest[n]
        if counting:
            scale *= frequencies[n]
            for k in range(starts[n], starts[n + 1]):
                a, b, c, d = quads[k, 0], quads[k, 1], quads[k, 2], quads[k, 3]
                for q in range(nodes):
                    count = weights[q] * scale
                    out[a, q] += count
                    out[b, q] += count
                    out[c, q] += count
                    out[d, q] += count
            if classes == 1:
                members[own, 0] += frequencies[n]
            elif each == 1:
                for q in range(np.uint64(classes)):
                    members[own, q] += weights[q] * scale
            else:
                for k in range(classes):
                    for q in range(each):
                        members[own, k] += weights[k * each + q] * scale
        else:
            for q in range(nodes):
                out[n, q] = weights[q] * scale
    return logs, rest, out, members
