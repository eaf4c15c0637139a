"""Response patterns, laid out so that a person costs a few look-ups.

A handful of neighbouring items form a bundle, whose answers come in few combinations. The
probability of each combination is computed once, and a person's likelihood is the product over
the bundles in which they answered anything. Missing cells therefore cost nothing.
"""

from collections.abc import Iterator

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.likelihood import quadrature_kernels

_CHUNK = 250_000  # persons x nodes of posteriors held at once
_ONE_CLASS = np.ones((1, 1))
_EMPTY = 4  # combinations without answers; the loop is vectorized if a person's four differ


class Patterns:
    """Coded responses, given each response's row in a table of P(category | node)."""

    def __init__(self, codes: Array, table_rows: Array, narrow: bool = False) -> None:
        """Bundles must fit the cache, so a ``narrow`` table of few nodes allows larger ones."""
        members, chosen, self._count = [np.zeros((0, 2), np.intp)], [], _EMPTY
        chosen.append(np.zeros(len(codes), np.uint32))
        for items, combination in _bundles(
            codes, most=int(np.clip(len(codes) // 16, 4, 300 if narrow else 100))
        ):
            examples = np.empty(combination.max() + 1, np.intp)
            examples[combination] = np.arange(len(codes))
            answers = codes[examples][:, items]
            row, item = np.nonzero(answers >= 0)
            categories = table_rows[items][item, answers[row, item]]
            members.append(np.column_stack([self._count + row, categories]))
            numbers = (self._count + np.arange(len(examples))) * (answers >= 0).any(axis=1)
            chosen.append(numbers.astype(np.uint32)[combination])
            self._count += len(examples)
        self._members = np.concatenate(members).astype(np.uint32)
        # Out of test order, so that a run of like answers cannot underflow the nodes that matter.
        used = np.column_stack(chosen)[:, np.argsort(np.arange(len(chosen)) * 0.618 % 1)]
        lengths = np.count_nonzero(used, axis=1)
        self._starts = np.r_[0, np.cumsum(-(-lengths // 4))]
        self._quads = np.tile(np.arange(_EMPTY, dtype=np.uint32), (self._starts[-1], 1))
        offsets = 4 * self._starts[:-1] - (np.cumsum(lengths) - lengths)
        self._quads.flat[np.repeat(offsets, lengths) + np.arange(lengths.sum())] = used[used > 0]

    @classmethod
    def joined(cls, parts: list[Patterns], places: Array) -> Patterns:
        """One after another. ``places`` has, for each part, where its rows are in one table."""
        whole, members, quads = object.__new__(cls), [], []
        whole._count = _EMPTY
        for part, rows in zip(parts, places):
            offset, (combination, category) = whole._count - _EMPTY, part._members.T
            members.append(np.column_stack([combination + offset, rows[category]]))
            quads.append(part._quads + offset * (part._quads >= _EMPTY))
            whole._count += part._count - _EMPTY
        whole._members, whole._quads = (np.vstack(x).astype(np.uint32) for x in (members, quads))
        lengths = np.concatenate([np.diff(part._starts) for part in parts])
        whole._starts = np.r_[0, np.cumsum(lengths)]
        return whole

    def __len__(self) -> int:
        return len(self._starts) - 1

    def expected(
        self,
        table: Array,
        prior: Array,
        frequencies: Array,
        shares: Array = _ONE_CLASS,
        kinds: Array | None = None,
    ) -> tuple[float, Array, Array]:
        """The log-likelihood, and the expected counts: by category and node, and by class.

        ``shares`` and the latter have one row, one for each pattern, or those that ``kinds`` names.
        """
        combined = quadrature_kernels.combine(
            np.ascontiguousarray(table), self._members, self._count
        )
        kinds, counts = self._kinds(shares, kinds), np.empty(table.shape)
        logs, rest, sums, members = quadrature_kernels.sweep(
            combined, shares, kinds, prior, self._starts, self._quads, frequencies, True
        )
        quadrature_kernels.separate(sums, self._members, counts)
        return float((logs + np.log(rest)) @ frequencies), counts, members

    def posteriors(
        self, table: Array, prior: Array, shares: Array = _ONE_CLASS, kinds: Array | None = None
    ) -> Iterator[tuple[slice, Array, Array]]:
        """In chunks: the rows, their log-likelihoods, and their posteriors as persons x nodes."""
        combined = quadrature_kernels.combine(
            np.ascontiguousarray(table), self._members, self._count
        )
        kinds = self._kinds(shares, kinds)
        size = max(1, _CHUNK // combined.shape[1])
        for rows in (slice(n, min(n + size, len(self))) for n in range(0, len(self), size)):
            starts = self._starts[rows.start : rows.stop + 1]
            logs, rest, out, _ = quadrature_kernels.sweep(
                combined, shares, kinds[rows], prior, starts, self._quads, prior, False
            )
            yield rows, logs + np.log(rest), out[:, : table.shape[1]]

    def _kinds(self, shares: Array, given: Array | None) -> Array:
        if given is not None:
            return given
        return np.arange(len(self)) if len(shares) > 1 else np.zeros(len(self), np.intp)


def _bundles(codes: Array, most: int) -> Iterator[tuple[list[int], Array]]:
    """Runs of items with at most that many combinations, and each row's combination."""
    items: list[int] = []
    combination = np.zeros(len(codes), np.intp)
    for item, column in enumerate(np.ascontiguousarray(codes.T) + 1):
        longer = _numbered(combination * (int(column.max()) + 1) + column)
        if items and longer.max() >= most:
            yield items, combination
            items, longer = [], _numbered(column)
        items.append(item)
        combination = longer
    if items:
        yield items, combination


def _numbered(keys: Array) -> Array:
    return (np.cumsum(np.bincount(keys) > 0) - 1)[keys]


def distinct_rows(matrix: Array) -> tuple[Array, Array]:
    """The distinct rows in a fixed order, and the position of each row among them."""
    if not matrix.shape[1]:
        return matrix[:1], np.zeros(len(matrix), np.intp)
    whole = np.ascontiguousarray(matrix).view(f"V{matrix.shape[1] * matrix.itemsize}").ravel()
    _, first, position = np.unique(whole, return_index=True, return_inverse=True)
    return matrix[first], position
