"""Detects missing-value codes that pose as the lowest or highest categories of ordered items.

In a monotone latent variable model, persons in a more extreme category of one item have a more
extreme mean on every related item. Persons who did not respond are closer to the average instead.

For each block of up to three categories at either end, and each pair of related items (j, k), the
test compares the mean of k between the block of j and the categories next to it. The block is
treated as missing in k, so a tendency not to respond to several items does not hide it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from psychobayes._util.arrays import Array
from psychobayes.data.cell_values import Answer
from psychobayes.errors import DataError, listing

MIN_Z = 3.3  # one-sided p = 0.0005
MIN_REVERSAL = 0.15  # in SDs of the related items
MIN_RELATIVE_REVERSAL = 0.5  # 1 means that the block's persons are average
_MAX_BLOCK_SIZE = 3
_MAX_BLOCK_PROPORTION = 0.35
_MAX_ROWS = 20_000
_PAIR_ALPHA = 0.05  # familywise, for the correlations that make two items related
_MIN_REFERENCE_PROPORTION = 0.15
_MIN_SKIPPING_PERSONS = 20
_MIN_SKIPPING_PROPORTION = 0.95
_MAX_SKIPPING_CORRELATION = 0.7


@dataclass(frozen=True)
class _Finding:
    items: list[str]
    labels: list[Answer]
    end: str
    evidence: str
    rank: tuple[float, ...]


def check_end_categories(
    codes: Mapping[str, Array], counts: Array, categories: Mapping[str, tuple[Answer, ...]]
) -> None:
    """Raise a DataError on strong evidence that an end category is not part of the scale.

    ``codes`` has the category indices (negative if missing) of all items of a module, ``counts``
    the persons per row, and ``categories`` the ordered labels of the items to test.
    """
    row_indices = np.flatnonzero(counts)
    if len(row_indices) > _MAX_ROWS:
        row_indices = np.random.default_rng(0).choice(row_indices, _MAX_ROWS, replace=False)
    subset = {item: column[row_indices] for item, column in codes.items()}
    findings = [
        finding
        for end in ("lowest", "highest")
        for block_size in range(1, _MAX_BLOCK_SIZE + 1)
        for finding in _test_blocks(subset, counts[row_indices], categories, end, block_size)
    ]
    if not findings:
        return
    finding = max(findings, key=lambda candidate: candidate.rank)
    raise DataError(
        f"{listing(map(repr, finding.labels))}, at the {finding.end} end of "
        f"{listing(map(repr, finding.items), 4)}, does not behave as part of the scale: "
        f"{finding.evidence}. If it means no response, use pb.Responses(frame, "
        f"missing={finding.labels}). If it is a valid response, list all categories, in order, "
        "under categories=."
    )


def _test_blocks(
    codes: Mapping[str, Array],
    counts: Array,
    categories: Mapping[str, tuple[Answer, ...]],
    end: str,
    block_size: int,
) -> Iterator[_Finding]:
    """One test for each set of items that have the same labels in the block."""
    items = list(codes)
    scores = np.column_stack(list(codes.values())).astype(float)
    scores[scores < 0] = np.nan
    if end == "lowest":
        scores = -scores
    in_block = np.zeros(scores.shape, bool)
    indices_by_block = defaultdict(list)
    for index, item in enumerate(items):
        labels = categories.get(item, ())
        if len(labels) < block_size + 2:
            continue
        first_code = len(labels) - block_size if end == "highest" else 0
        mask = (codes[item] >= first_code) & (codes[item] < first_code + block_size)
        if not mask.any():
            continue
        indices_by_block[labels[first_code : first_code + block_size]].append(index)
        in_block[:, index] = mask
    # Labels that are a large part of their items' responses are part of the scale.
    for block, indices in list(indices_by_block.items()):
        response_count = counts @ (~np.isnan(scores[:, indices])).sum(axis=1)
        if counts @ in_block[:, indices].sum(axis=1) > _MAX_BLOCK_PROPORTION * response_count:
            in_block[:, indices] = False
            del indices_by_block[block]
    if not in_block.any():
        return
    contrasts = _PairContrasts(scores, in_block, counts)
    for indices in indices_by_block.values():
        affected = {items[index]: in_block[:, index] for index in indices}
        z = contrasts.test_reversal(indices)
        if z > MIN_Z:
            evidence = f"its persons are nearer the average on the other items (z = {z:.1f})"
        elif contrasts.is_skipped_together(indices):
            evidence = "nearly all persons who have it in one item have it in every item"
        else:
            continue
        observed_labels = {
            categories[item][code]: None
            for item, mask in affected.items()
            for code in np.unique(codes[item][mask])
        }
        rank: tuple[float, float] = (z, -block_size)
        if all(len(categories[item]) == 3 for item in affected):
            # With three categories, either end contradicts the other two. The missing code is
            # the one whose removal leaves the items more strongly related.
            rank = (np.inf, contrasts.mean_correlation)
        yield _Finding(list(affected), list(observed_labels), end, evidence, rank)


class _PairContrasts:
    """Statistics of all ordered pairs (j, k) of items, as items x items arrays.

    ``scores`` is rows x items, increases toward the block, and is NaN where missing.
    """

    def __init__(self, scores: Array, in_block: Array, counts: Array) -> None:
        self.counts = counts.astype(float)
        self.in_block = in_block
        full_correlations = _compute_correlations(scores, self.counts)
        scores = np.where(in_block, np.nan, scores)
        self.observed = (~np.isnan(scores)).astype(float)
        observed_counts = np.maximum(self.counts @ self.observed, 1)
        centered = np.nan_to_num(scores - self.counts @ np.nan_to_num(scores) / observed_counts)
        self.z = centered / np.maximum(np.sqrt(self.counts @ centered**2 / observed_counts), 1e-6)

        in_reference = _find_reference_responses(scores, self.counts)
        pair_counts, overall_means = self._summarize(self.observed)
        reference_counts, reference_means = self._summarize(in_reference)
        block_counts, block_means = self._summarize(in_block)
        correlations = _compute_correlations(scores, self.counts)
        ordered_pair_count = correlations.size - len(correlations)
        critical_z = -special.ndtri(_PAIR_ALPHA / ordered_pair_count)
        pair_z = np.abs(correlations) * np.sqrt(pair_counts)
        # Without one end of the scale, response styles can reverse the sign of a correlation.
        correlations *= (pair_z > critical_z) & (correlations * full_correlations > 0)
        self.mean_correlation = float(np.abs(correlations).sum() / ordered_pair_count)
        self.max_correlation = float(np.abs(correlations).max())

        totals = np.maximum(reference_counts + block_counts, 1)
        self.weights = correlations * reference_counts * block_counts / totals
        # Selecting the significant pairs inflates their trends, so those are shrunk.
        shrinkage = 1 - (critical_z / np.maximum(pair_z, critical_z)) ** 2 / 2
        self.expected_reversals = shrinkage * (reference_means - overall_means)
        self.reversals = self.expected_reversals + overall_means - block_means
        self.null_variances = (correlations * self.weights).sum(axis=1)
        # Each row's contribution to each item's statistic, for a variance that allows for the
        # dependence between pairs.
        null_means = (reference_counts * reference_means + block_counts * block_means) / totals
        self.influences = np.zeros(scores.shape)
        for mask, mask_counts in ((in_reference, reference_counts), (in_block, -block_counts)):
            factors = self.weights / np.where(mask_counts == 0, 1, mask_counts)
            self.influences += mask * (
                self.z @ factors.T - self.observed @ (factors * null_means).T
            )

    def _summarize(self, mask: Array) -> tuple[Array, Array]:
        """The count and the mean of item k among the rows that ``mask`` selects for item j."""
        weighted_mask = mask.T * self.counts
        pair_counts = weighted_mask @ self.observed
        return pair_counts, weighted_mask @ self.z / np.maximum(pair_counts, 1)

    def test_reversal(self, indices: list[int]) -> float:
        """The z statistic of these items' blocks, or 0 if the reversal is too small to matter."""
        weights = self.weights[indices]
        reversal = np.sum(weights * self.reversals[indices])
        expected_reversal = np.sum(weights * self.expected_reversals[indices])
        if reversal <= max(
            MIN_REVERSAL * np.abs(weights).sum(), MIN_RELATIVE_REVERSAL * expected_reversal
        ):
            return 0.0
        robust_variance = self.counts @ self.influences[:, indices].sum(axis=1) ** 2
        return float(reversal / np.sqrt(max(robust_variance, self.null_variances[indices].sum())))

    def is_skipped_together(self, indices: list[int]) -> bool:
        """Whether the block is all-or-none within persons, as after a filter question.

        Such persons have no other responses to compare. Items with moderate correlations could
        not agree that closely.
        """
        if len(indices) < 3 or not 0 < self.max_correlation < _MAX_SKIPPING_CORRELATION:
            return False
        block_counts = self.in_block[:, indices].sum(axis=1)
        has_valid_response = self.observed[:, indices].any(axis=1)
        skipping_count = self.counts @ ((block_counts >= 3) & ~has_valid_response)
        affected_count = self.counts @ (block_counts > 0)
        return bool(
            skipping_count >= max(_MIN_SKIPPING_PERSONS, _MIN_SKIPPING_PROPORTION * affected_count)
        )


def _compute_correlations(scores: Array, counts: Array) -> Array:
    """Correlations over pairwise complete rows, with 0 on the diagonal and where undefined."""
    observed = (~np.isnan(scores)).astype(float)
    filled = np.nan_to_num(scores)
    weighted_observed = observed.T * counts
    pair_counts = np.maximum(weighted_observed @ observed, 1)
    means = weighted_observed @ filled / pair_counts
    variances = weighted_observed @ filled**2 / pair_counts - means**2
    covariances = (filled.T * counts) @ filled / pair_counts - means * means.T
    correlations = covariances / np.sqrt(np.maximum(variances * variances.T, 1e-12))
    np.fill_diagonal(correlations, 0)
    return correlations


def _find_reference_responses(scores: Array, counts: Array) -> Array:
    """Mask of each item's highest remaining categories: as few as hold enough of its responses."""
    in_reference = np.zeros(scores.shape, bool)
    for index, column in enumerate(scores.T):
        observed = ~np.isnan(column)
        if observed.any():
            cutoff = np.quantile(
                column[observed],
                1 - _MIN_REFERENCE_PROPORTION,
                weights=counts[observed],
                method="inverted_cdf",
            )
            in_reference[:, index] = column >= cutoff
    return in_reference
