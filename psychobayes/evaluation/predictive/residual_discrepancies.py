"""Discrepancies of sparse item data, which use the observed responses alone.

Each is a function of the residuals e = y - E(y | latent variables) under a posterior draw. Under
MAR, e_j has mean 0 among the persons who responded to item j, and e_j e_k has mean 0 among those
who responded to both. The mean of e_j among those who responded to another item is not 0, so no
statistic here centers within a pair or groups persons by their observed scores.
"""

import math
from functools import cached_property

import numpy as np
from scipy import special

from psychobayes._util.arrays import Array
from psychobayes.evaluation.predictive import response_discrepancies
from psychobayes.evaluation.predictive.discrepancy import Discrepancy
from psychobayes.evaluation.predictive.replicates import Data
from psychobayes.prediction.simulation.observed_entries import Cells, sums_by

# Each pair's variance gets that of this many further persons, which bounds the weight of a pair
# that few persons responded to.
_SHRINKAGE_PERSONS = 4
MIN_PAIR_PERSONS = 10


class ResidualDiscrepancy(Discrepancy):
    comparison = "residual"
    drawn = True
    given_persons = True


class ItemFit(ResidualDiscrepancy):
    """An item's responses against their probabilities, in groups of the expected item score."""

    of = "item"
    _CUTS = special.ndtri(response_discrepancies.SCORE_QUANTILES).astype(np.float32)
    _GROUP_COUNT = len(_CUTS) + 1

    def __call__(self, data: Data) -> Array:
        assert data.chances is not None
        keys = self._compute_keys(data)
        size = self.count * self._GROUP_COUNT
        expected = [sums_by(keys, chances * data.cells.weights, size) for chances in data.chances]
        observed = self.count_responses(data, keys)
        terms = response_discrepancies.compute_freeman_tukey(
            observed, np.reshape(expected, observed.shape)
        )
        return np.where(data.cells.sizes > 0, terms.sum(axis=(0, 2)), np.nan)

    def count_responses(self, data: Data, keys: Array | None = None) -> Array:
        """categories x items x groups"""
        keys = self._compute_keys(data) if keys is None else keys
        shape = self.source.points.shape[1], self.count, self._GROUP_COUNT
        keys = keys + data.codes.astype(np.intp) * (self.count * self._GROUP_COUNT)
        return sums_by(keys, data.cells.weights, math.prod(shape)).reshape(shape)

    def _compute_keys(self, data: Data) -> Array:
        """Each response's index in items x groups. The groups depend on the latent draws alone."""
        assert data.chances is not None
        cells = data.cells
        scores = cells.centred((cells.repeat(self.source.points.T) * data.chances).sum(axis=0))
        sd = np.sqrt(np.nan_to_num(cells.means(scores**2))) + 1e-6
        groups = np.searchsorted(self._CUTS, scores / cells.repeat(sd))
        return groups + cells.variables * self._GROUP_COUNT


class GroupDifference(ResidualDiscrepancy):
    """The sum over known groups of an item's squared standardized residual contrast."""

    of = "item"

    def __call__(self, data: Data) -> Array:
        cells = data.cells
        group_count = len(self.source.description.group_labels)
        keys = self.source.sample.groups[cells.persons] * self.count + cells.variables
        residuals, variances = (
            sums_by(keys, x * cells.weights, group_count * self.count).reshape(group_count, -1)
            for x in data.residuals
        )
        proportions = variances / np.maximum(variances.sum(axis=0), 1e-9)
        contrasts = residuals - proportions * residuals.sum(axis=0)
        return (contrasts**2 / np.maximum(variances * (1 - proportions), 1e-6)).sum(axis=0)


class PairDiscrepancy(ResidualDiscrepancy):
    of = "pair"

    def select_pairs(self, matrix: Array) -> Array:
        """The entries of ``matrix`` for `pairs`; NaN for a pair with too few persons."""
        return np.where(self._is_frequent, matrix[self.pairs], np.nan)

    @cached_property
    def _is_frequent(self) -> Array:
        person_counts = Cells(self.source.observed.cells.seen).pair_totals
        return person_counts[self.pairs] >= MIN_PAIR_PERSONS


class SMBC(PairDiscrepancy):
    """The standardized model-based covariance: sum(e_j e_k) over `ResidualProducts.scales`."""

    two_sided = True

    def __call__(self, data: Data) -> Array:
        products = _get_residual_products(data)
        return self.select_pairs(products.sums / products.scales)


class Q3(SMBC):
    """The same, with each item's residuals centered over all its responses."""

    def __call__(self, data: Data) -> Array:
        centered = data.cells.centred(data.residuals[0])
        sums = data.cells.pair_products(centered, centered)
        return self.select_pairs(sums / _get_residual_products(data).scales)


class SGDDM(ResidualDiscrepancy):
    """sqrt(2 / pi) times the root mean square SMBC, with pairs weighted by their sample size.

    That is the mean absolute SMBC if the SMBCs are normal with equal variances. The absolute value
    itself has a mean that depends on the missing-data mechanism, and an average over many pairs
    would detect this. So in (sum_i x_i)^2, with x_i = e_ij e_ik, the terms x_i^2 are replaced by
    their expectation in a replicate. The other terms have mean 0 under MAR, and their total is
    rescaled to the standard deviation that it has in a replicate.
    """

    def __call__(self, data: Data) -> Array:
        cells = data.cells
        products = _get_residual_products(data)
        squares = data.residuals[0] ** 2 * np.sqrt(cells.weights)
        cross_terms = (products.sums**2 - cells.pair_products(squares, squares))[self.pairs]
        replicate_variances = products.replicate_variances[self.pairs]
        person_count = cells.pair_totals[self.pairs].sum()
        shrinkage = _SHRINKAGE_PERSONS * replicate_variances.sum() / person_count
        weights = 1 / (replicate_variances + shrinkage)
        excess = (weights * cross_terms).sum(keepdims=True)
        excess *= np.linalg.norm(weights * replicate_variances)
        excess /= np.linalg.norm(weights * products.variances[self.pairs])
        return np.sqrt(2 / np.pi * np.maximum(excess + len(weights), 0) / person_count)


class BivariateResidual(PairDiscrepancy):
    """A Pearson-type statistic of two items' local dependence, over all their categories.

    It is n (K - 1)(L - 1) times the mean squared SMBC of the K x L pairs of category indicators.
    """

    def __call__(self, data: Data) -> Array:
        assert data.chances is not None
        category_count = len(data.chances)
        residuals = (data.codes == np.arange(category_count)[:, None]) - data.chances
        variances = data.chances * (1 - data.chances)
        products = ResidualProducts(self._indicator_cells, residuals.ravel(), variances.ravel())
        correlations = products.sums / products.scales
        sums = np.nansum(correlations.reshape((category_count, self.count) * 2) ** 2, axis=(0, 2))
        factors = 1 - 1 / self.source.simulator.sizes[self.source.columns]
        return self.select_pairs(data.cells.pair_totals * np.outer(factors, factors) * sums)

    @cached_property
    def _indicator_cells(self) -> Cells:
        """The observed cells once for each category."""
        repeats = self.source.points.shape[1], 1
        return Cells(np.tile(self.source.observed.cells.seen, repeats), self.source.sample.weights)


class PersonFit(response_discrepancies.PersonFit):
    comparison = "padded_residual"


class ResidualProducts:
    """Sums over the persons who have both of two variables, each as variables x variables."""

    def __init__(self, cells: Cells, residuals: Array, variances: Array) -> None:
        self.sums = cells.pair_products(residuals, residuals)
        self.replicate_variances = cells.pair_products(variances, variances)
        # V = sum(e_j^2 v_k) sum(v_j e_k^2) / sum(v_j v_k) estimates the variance of sum(e_j e_k),
        # whichever of the two responses decided that the other was observed.
        mixed_sums = cells.pair_products(residuals**2, variances)
        self.variances = mixed_sums * mixed_sums.T / np.maximum(self.replicate_variances, 1e-30)
        # sqrt(n V); with constant v, it is the usual sqrt(sum(e_j^2) sum(e_k^2)) of a correlation.
        scales = np.sqrt(cells.pair_totals * self.variances)
        self.scales = np.where(scales > 0, scales, np.nan)


def _get_residual_products(data: Data) -> ResidualProducts:
    if "residual products" not in data.shared:
        data.shared["residual products"] = ResidualProducts(data.cells, *data.residuals)
    return data.shared["residual products"]
