"""The cells of a table that hold a value, so that its gaps cost nothing."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes._util.compilation import compiled

_LOOP_COST = 25  # of a pair in our loop, over one in a matrix product


class PairSums(NamedTuple):
    """At [a, b], weighted sums over the persons who have both variables."""

    products: Array  # of x_a x_b
    values: Array  # of x_a
    squares: Array  # of x_a^2


class Cells:
    """Those that are ``seen`` in variables x persons, one variable after another.

    The methods take one number for each cell. Sums over persons are weighted.
    """

    def __init__(self, seen: Array, weights: Array | None = None) -> None:
        self.seen, self.sizes = np.ascontiguousarray(seen), seen.sum(axis=1)
        self.starts = np.r_[0, np.cumsum(self.sizes)]
        self.variables = self.repeat(np.arange(len(seen), dtype=np.uint32))
        self.persons = np.broadcast_to(np.arange(seen.shape[1], dtype=np.uint32), seen.shape)[seen]
        self._weights = np.full(seen.shape[1], 1 if weights is None else weights, np.float32)

    def __len__(self) -> int:
        return len(self.persons)

    @cached_property
    def weights(self) -> Array:
        return self._weights[self.persons]

    @cached_property
    def totals(self) -> Array:
        """Each variable's weight; NaN if it has none."""
        found = self.by_variable(np.ones(len(self), np.float32))
        return np.where(found > 0, found, np.nan)

    def repeat(self, x: Array) -> Array:
        """From one number for each variable."""
        return np.repeat(x, self.sizes, axis=-1)

    def table(self, x: Array, gap: float = 0) -> Array:
        """variables x persons"""
        if len(self) == self.seen.size:
            return x.reshape(self.seen.shape)
        found = np.full(self.seen.shape, gap, x.dtype)
        _scatter(self.variables, self.persons, x, found)
        return found

    def by_variable(self, x: Array) -> Array:
        return _dots(self.starts, x, self.weights)

    def by_person(self, x: Array) -> Array:
        """Without weights."""
        return sums_by(self.persons, x, self.seen.shape[1])

    def means(self, x: Array) -> Array:
        return self.by_variable(x) / self.totals

    def centred(self, x: Array) -> Array:
        return x - self.repeat(np.nan_to_num(self.means(x)).astype(x.dtype))

    def pair_sums(self, x: Array) -> PairSums:
        if self._by_person is not None:
            return PairSums(*_pair_sums(*self._by_person, x, self._weights, len(self.seen)))
        table = self.table(x)
        weighted = table * self._weights
        products = (weighted @ table.T).astype(float)
        if len(self) == self.seen.size:
            sums = self.by_variable(x)[:, None], np.diag(products)[:, None]
            return PairSums(*np.broadcast_arrays(products, *sums))
        return PairSums(products, weighted @ self._ones.T, (weighted * table) @ self._ones.T)

    def pair_products(self, x: Array, y: Array) -> Array:
        """At [a, b], the weighted sum of x_a y_b over the persons who have both variables."""
        if self._by_person is not None:
            return _pair_products(*self._by_person, x, y, self._weights, len(self.seen))
        return ((self.table(x) * self._weights) @ self.table(y).T).astype(float)

    @cached_property
    def pair_totals(self) -> Array:
        """The weight of the persons who have both variables; NaN if there are none."""
        found = self.pair_sums(np.ones(len(self), np.float32)).products
        return np.where(found > 0, found, np.nan)

    def correlations(self, sums: PairSums) -> Array:
        means = sums.values / self.pair_totals
        squares = sums.squares - sums.values * means
        scale = np.sqrt(np.maximum(squares * squares.T, 1e-6))
        return (sums.products - sums.values * means.T) / scale

    @cached_property
    def _ones(self) -> Array:
        return self.seen.astype(np.float32)

    @cached_property
    def _by_person(self) -> tuple[Array, Array, Array] | None:
        """Where each person has few cells: their starts, positions and variables, by person."""
        counts = self.seen.sum(axis=0)
        if _LOOP_COST * counts @ counts >= len(self.seen) * self.seen.size:
            return None
        order = np.argsort(self.persons, kind="stable")
        return np.r_[0, np.cumsum(counts)], order, self.variables[order]


@compiled
def sums_by(keys: Array, x: Array, size: int) -> Array:
    """As `np.bincount`, without its copies."""
    found = np.zeros(size)
    for n in range(len(keys)):
        found[keys[n]] += x[n]
    return found


@compiled
def _scatter(rows: Array, columns: Array, x: Array, table: Array) -> None:
    for n in range(len(x)):
        table[rows[n], columns[n]] = x[n]


@compiled
def _dots(starts: Array, x: Array, y: Array) -> Array:
    found = np.empty(len(starts) - 1)
    for k in range(len(found)):
        total = 0.0
        for n in range(np.uint64(starts[k]), np.uint64(starts[k + 1])):
            total += x[n] * y[n]
        found[k] = total
    return found


@compiled
def _pair_products(
    starts: Array, order: Array, variables: Array, x: Array, y: Array, weights: Array, size: int
) -> Array:
    products = np.zeros((size, size))
    y_by_person = y[order]
    for person in range(len(weights)):
        first = np.uint64(starts[person])
        end = np.uint64(starts[person + 1])
        for n in range(first, end):
            row = products[variables[n]]
            weighted = weights[person] * x[order[n]]
            for m in range(first, end):
                row[variables[m]] += weighted * y_by_person[m]
    return products


@compiled
def _pair_sums(
    starts: Array, order: Array, variables: Array, x: Array, weights: Array, size: int
) -> tuple[Array, Array, Array]:
    found, own = np.zeros((size, size, 3)), np.empty(size)
    for person in range(len(weights)):
        first, count = starts[person], starts[person + 1] - starts[person]
        for n in range(count):
            own[n] = x[order[first + n]]
        for n in range(count):
            a, weighted = variables[first + n], weights[person] * own[n]
            for m in range(count):
                b = variables[first + m]
                found[a, b, 0] += weighted * own[m]
                found[a, b, 1] += weighted
                found[a, b, 2] += weighted * own[n]
    return found[:, :, 0], found[:, :, 1], found[:, :, 2]
