"""Discrepancies of discrete items."""

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes._util.compilation import compiled
from psychobayes.evaluation.predictive.discrepancy import Discrepancy
from psychobayes.evaluation.predictive.replicates import Data, Replicator
from psychobayes.prediction.simulation.observed_entries import sums_by

# The lowest and highest scorers get small groups, since asymptotes show there.
SCORE_QUANTILES = (0.04, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.96)
_PATTERNS = 60


def compute_freeman_tukey(counts: Array, expected: Array) -> Array:
    """Like a chi-square, but steady where little is expected."""
    return 4 * (np.sqrt(counts) - np.sqrt(expected)) ** 2


class ScoreDistribution(Discrepancy):
    """The counts of each total score against their expectations (Beguin & Glas 2001)."""

    def table(self, data: Data) -> Array:
        totals, most = data.cells.by_person(data.points), self.source.points.max(axis=1).sum()
        return np.bincount(totals.astype(int), self.source.sample.weights, int(most) + 1)

    def __call__(self, data: Data) -> Array:
        return compute_freeman_tukey(self.table(data), self.expected).sum(keepdims=True)


class ScoreGroups:
    """Sorts persons by their mean score on each scale, with reversed items turned round."""

    def __init__(self, data: Data) -> None:
        cells, latents = data.cells, [item.latent for item in data.source.items]
        self.means = np.nan_to_num(cells.means(data.points)).astype(np.float32)
        self.scales = np.unique(latents, return_inverse=True)[1]
        self.signs = np.zeros(len(latents), np.float32)
        correlations = np.nan_to_num(
            cells.correlations(cells.pair_sums(cells.centred(data.points)))
        )
        for own in (np.flatnonzero(self.scales == n) for n in range(self.scales.max() + 1)):
            axis = np.linalg.eigh(correlations[np.ix_(own, own)])[1][:, -1]
            self.signs[own] = np.where(axis * (np.sign(axis).sum() or axis[0]) < 0, -1, 1)
        # Off the values themselves, so that rounding cannot part equal scores.
        self.cuts = np.quantile(self.scores(data), SCORE_QUANTILES, axis=1).T + 1e-4

    def sums(self, data: Data) -> Array:
        """2 x scales x persons: the sum of the centred, turned points, and their number."""
        if "scale sums" not in data.shared:
            shape = self.scales.max() + 1, len(data.source.sample)
            data.shared["scale sums"] = _scale_sums(*self._answers(data), shape)
        return data.shared["scale sums"]

    def scores(self, data: Data) -> Array:
        totals, counts = self.sums(data)
        return totals / np.maximum(counts, 1)

    def rests(self, data: Data) -> Array:
        """By cell, the person's score without that item."""
        return _rests(*self._answers(data), self.sums(data))

    def counts(self, data: Data, groups: int = 1) -> Array:
        """groups x categories x items x score groups. With 1, known groups are pooled."""
        cells, size, shape = data.cells, len(SCORE_QUANTILES) + 1, data.source.points.shape
        own = (self.scores(data)[:, None] > self.cuts[..., None]).sum(axis=1, dtype=np.uint32)
        own = own * np.uint32(groups) + (data.source.sample.groups % groups).astype(np.uint32)
        keys = own.take(cells.repeat(self.scales.astype(np.uint32) * own.shape[1]) + cells.persons)
        keys += data.categories * np.uint32(size * groups)
        found = sums_by(keys, cells.weights, shape[0] * shape[1] * size * groups)
        return found.reshape(*shape, size, groups).transpose(3, 1, 0, 2)

    def _answers(self, data: Data) -> tuple[Array, Array, Array, Array, Array, Array]:
        cells = data.cells
        return cells.starts, cells.persons, data.points, self.means, self.signs, self.scales


@compiled
def _scale_sums(
    starts: Array, persons: Array, x: Array, means: Array, signs: Array, scales: Array, shape: tuple
) -> Array:
    found = np.zeros((2, *shape), np.float32)
    for item in range(len(means)):
        totals, counts = found[0, scales[item]], found[1, scales[item]]
        for n in range(np.uint64(starts[item]), np.uint64(starts[item + 1])):
            totals[persons[n]] += signs[item] * (x[n] - means[item])
            counts[persons[n]] += 1
    return found


@compiled
def _rests(
    starts: Array, persons: Array, x: Array, means: Array, signs: Array, scales: Array, sums: Array
) -> Array:
    found = np.empty(len(x), np.float32)
    for item in range(len(means)):
        totals, counts = sums[0, scales[item]], sums[1, scales[item]]
        for n in range(np.uint64(starts[item]), np.uint64(starts[item + 1])):
            others = max(counts[persons[n]] - np.float32(1), np.float32(1))
            found[n] = (totals[persons[n]] - signs[item] * (x[n] - means[item])) / others
    return found


class _ByScore(Discrepancy):
    of = "item"

    def groups(self, data: Data) -> ScoreGroups:
        self.source.score_groups = self.source.score_groups or ScoreGroups(data)
        return self.source.score_groups


class ItemFit(_ByScore):
    """An item's answers by group of scores, against those expected (Orlando & Thissen 2000)."""

    def table(self, data: Data) -> Array:
        return self.count_responses(data)

    def count_responses(self, data: Data) -> Array:
        """categories x items x groups"""
        return self.groups(data).counts(data)[0]

    def __call__(self, data: Data) -> Array:
        counts = self.table(data)
        shares = self.expected / np.maximum(self.expected.sum(axis=0), 1e-9)
        return compute_freeman_tukey(counts, shares * counts.sum(axis=0)).sum(axis=(0, 2))


class ItemTotal(_ByScore):
    """The correlation of an item with the rest of its scale (Sinharay, Johnson & Stern 2006)."""

    two_sided = True

    def learn(self, data: Data) -> None:
        self.groups(data)

    def __call__(self, data: Data) -> Array:
        x, rest = map(data.cells.centred, (data.points, self.groups(data).rests(data)))
        xy, xx, yy = (data.cells.by_variable(a * b) for a, b in ((x, rest), (x, x), (rest, rest)))
        return xy / np.sqrt(np.maximum(xx * yy, 1e-9))


class GroupDifference(_ByScore):
    """How an item's mean differs between groups among persons of like scores (Mantel 1963)."""

    def table(self, data: Data) -> Array:
        counts = self.groups(data).counts(data, len(self.source.description.group_labels))
        points = self.source.points.T[..., None]
        sizes, pooled = counts.sum(axis=1), counts.sum(axis=0)
        total = np.maximum(sizes.sum(axis=0), 1e-9)
        mean, square = ((pooled * x).sum(axis=0) / total for x in (points, points**2))
        gaps = ((counts * points).sum(axis=1) - sizes * mean).sum(axis=-1)
        variance = (sizes * (1 - sizes / total) * (square - mean**2)).sum(axis=-1)
        return gaps / np.sqrt(np.maximum(variance, 1e-9))

    def __call__(self, data: Data) -> Array:
        return ((self.table(data) - self.expected) ** 2).sum(axis=0)


class OddsRatio(Discrepancy):
    """The log odds ratio of two items, each cut near its middle (Sinharay 2005)."""

    of, two_sided = "pair", True

    def table(self, data: Data) -> Array:
        return np.nan_to_num(data.cells.means(data.points))

    def __call__(self, data: Data) -> Array:
        cells, top = data.cells, self.source.points.max(axis=1)
        high = data.points > cells.repeat(self.expected.clip(1e-3, top - 1e-3).astype(np.float32))
        both, each, _ = cells.pair_sums(high.astype(np.float32))
        d, first, second = both[self.pairs], each[self.pairs], each.T[self.pairs]
        a = cells.pair_totals[self.pairs] - first - second + d
        return np.log((a + 0.5) * (d + 0.5) / ((first - d + 0.5) * (second - d + 0.5)))


class BivariateResidual(Discrepancy):
    """Two items' table against its expectation (Vermunt & Magidson 2005)."""

    of = "pair"

    def table(self, data: Data) -> Array:
        """categories x items x categories x items"""
        categories = np.arange(self.source.points.shape[1], dtype=np.int8)[:, None, None]
        indicators = (data.cells.table(data.codes, -1) == categories).astype(np.float32)
        flat = indicators.reshape(-1, indicators.shape[2])
        counts = (flat * np.float32(self.source.sample.weights)) @ flat.T
        return counts.reshape(indicators.shape[:2] * 2)

    def __call__(self, data: Data) -> Array:
        found = compute_freeman_tukey(self.table(data), self.expected).sum(axis=(0, 2))
        return np.where(data.cells.pair_totals > 0, found, np.nan)[self.pairs]


class PatternFrequency(Discrepancy):
    """The counts of the model's commonest patterns, and of all others (Rubin & Stern 1994)."""

    def __init__(self, source: Replicator) -> None:
        super().__init__(source)
        self._mixers = np.random.default_rng(0).integers(2**63, size=self.count).astype(np.uint64)
        self._keys: list[Array] = []
        self._common: Array | None = None

    def _hashed(self, data: Data) -> Array:
        return self._mixers @ data.cells.table(data.codes + 1).astype(np.uint64)

    def learn(self, data: Data) -> None:
        if len(self._keys) < 10:  # these choose the patterns, and the others count them
            self._keys.append(self._hashed(data))
        else:
            super().learn(data)

    def table(self, data: Data) -> Array:
        if self._common is None:
            keys, counts = np.unique(np.concatenate(self._keys), return_counts=True)
            self._common = np.sort(keys[np.argsort(-counts, kind="stable")[:_PATTERNS]])
        keys = self._hashed(data)
        place = np.searchsorted(self._common, keys).clip(max=len(self._common) - 1)
        place = np.where(self._common[place] == keys, place, len(self._common))
        return np.bincount(place, self.source.sample.weights, len(self._common) + 1)

    def __call__(self, data: Data) -> Array:
        return compute_freeman_tukey(self.table(data), self.expected).sum(keepdims=True)


class Q3(Discrepancy):
    """The correlation of two items' residuals (Yen 1984; Levy, Mislevy & Sinharay 2009)."""

    of, two_sided, drawn, given_persons = "pair", True, True, True

    def __call__(self, data: Data) -> Array:
        return data.cells.correlations(data.residual_sums)[self.pairs]


class SMBC(Q3):
    """The standardized model-based covariance: Q3 without centring (Levy et al. 2015)."""

    def __call__(self, data: Data) -> Array:
        products, _, squares = data.residual_sums
        scale = np.sqrt(squares[self.pairs] * squares.T[self.pairs])
        return products[self.pairs] / np.where(scale > 0, scale, np.nan)


class SGDDM(SMBC):
    """The mean size of the SMBC: a test of the dimensions as a whole (Levy et al. 2015)."""

    of, two_sided = "total", False

    def __call__(self, data: Data) -> Array:
        return np.nanmean(np.abs(super().__call__(data)), keepdims=True)


class PersonFit(Discrepancy):
    """Minus the standardized log-likelihood of a person's answers (Glas & Meijer 2003)."""

    of, drawn, given_persons = "person", True, True
    comparison = "completed"

    def __call__(self, data: Data) -> Array:
        assert data.chances is not None
        logs, persons = np.log(data.chances + np.float32(1e-30)), data.cells.persons
        gap, variance = _person_sums(persons, data.codes, data.chances, logs, len(self.labels))
        return np.where(data.cells.seen.any(axis=0), gap / np.sqrt(variance.clip(1e-6)), np.nan)


@compiled
def _person_sums(persons: Array, codes: Array, chances: Array, logs: Array, count: int) -> Array:
    """The expected log-likelihood less the answers' own, and its variance."""
    found = np.zeros((2, count))
    for n in range(len(codes)):
        mean = square = np.float32(0)
        for k in range(len(chances)):
            mean += chances[k, n] * logs[k, n]
            square += chances[k, n] * logs[k, n] ** 2
        found[0, persons[n]] += mean - logs[np.uint8(codes[n]), n]
        found[1, persons[n]] += square - mean**2
    return found
