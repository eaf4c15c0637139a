"""Whether ranks are uniform, by their distribution function at every rank at once.

The statistic is the smallest two-sided binomial tail of a count of ranks (Sailynoja, Burkner &
Vehtari 2022). Its p-value is exact.
"""

import numpy as np
from scipy import stats

from psychobayes._util.arrays import Array


class Uniformity:
    """For ``count`` ranks, each from 0 to ``highest``."""

    def __init__(self, count: int, highest: int) -> None:
        self.count, self.shares = count, np.arange(1, highest + 1) / (highest + 1)
        below, shares = np.arange(count + 1), self.shares[:, None]
        low, high = stats.binom.cdf(below, count, shares), stats.binom.sf(below - 1, count, shares)
        self._tails = 2 * np.minimum(low, high)
        self._steps = np.trim_zeros(stats.poisson.pmf(below, count / (highest + 1)), "b")

    def counts(self, ranks: Array) -> Array:
        """How many ranks lie below 1, 2, ... ``highest``."""
        return np.bincount(ranks.astype(int), minlength=len(self.shares) + 1).cumsum()[:-1]

    def p_value(self, ranks: Array) -> float:
        return self._chance(self._tails[np.arange(len(self.shares)), self.counts(ranks)].min())

    def band(self, level: float = 0.95) -> tuple[Array, Array]:
        """The least and most of each count, within which all stay with at least this chance."""
        low, high = 0.0, 1.0
        for _ in range(25):
            middle = (low + high) / 2
            low, high = (middle, high) if self._chance(middle) <= 1 - level else (low, middle)
        inside = self._tails > low
        return inside.argmax(axis=1), self.count - inside[:, ::-1].argmax(axis=1)

    def _chance(self, tail: float) -> float:
        """Of a tail as small. A multinomial is a Poisson walk, given where it ends."""
        walk = np.eye(1, self.count + 1)[0]
        for inside in self._tails > tail * (1 + 1e-9):
            walk = np.convolve(walk, self._steps)[: self.count + 1] * inside
        stayed = np.convolve(walk, self._steps)[self.count] / stats.poisson.pmf(
            self.count, self.count
        )
        return float(np.clip(1 - stayed, 0, 1))


def holm(p_values: Array) -> Array:
    """Adjusted for testing them all (Holm 1979)."""
    order, found = np.argsort(p_values), np.empty(len(p_values))
    found[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return found.clip(max=1)
