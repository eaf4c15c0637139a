"""Correlation matrices with any pattern of zeros, from unconstrained values."""

from collections.abc import Iterator

import numpy as np

from psychobayes._util.arrays import NUMPY, Array, Namespace, Tensor, positions
from psychobayes.inference import density_kernels
from psychobayes.inference.transforms.bounds import Layer, Pull
from psychobayes.spec.correlations import Block

_LARGEST_BATCH = 24  # variables; small blocks share one matrix, to save calls
_ROUNDING = 1e-12  # of an eigenvalue


def batches(blocks: list[Block]) -> Iterator[dict[int, tuple[int, int]]]:
    """Blocks laid along the diagonal of a few matrices: each entry's row and column."""
    batch: dict[int, tuple[int, int]] = {}
    size = 0
    for block in blocks:
        names = list(dict.fromkeys(name for pair in block.values() for name in pair))
        if batch and size + len(names) > _LARGEST_BATCH:
            yield batch
            batch, size = {}, 0
        for entry, pair in block.items():
            column, row = sorted(size + names.index(name) for name in pair)
            batch[entry] = row, column
        size += len(names)
    if batch:
        yield batch


def _compute_cholesky(matrix: Array) -> Array:
    """Tolerates a matrix that rounding has made singular. An indefinite one gives NaN."""
    identity = np.eye(matrix.shape[-1])
    is_finite = np.isfinite(matrix).all(axis=(-2, -1), keepdims=True)
    smallest = np.linalg.eigvalsh(np.where(is_finite, matrix, identity))[..., :1, None]
    is_valid = is_finite & (smallest > -_ROUNDING)
    shifted = matrix + (_ROUNDING - smallest).clip(0) * identity
    return np.where(is_valid, np.linalg.cholesky(np.where(is_valid, shifted, identity)), np.nan)


class Correlated(Layer):
    """R = N^-1 L L' N^-1, where L is unit lower triangular and N holds the lengths of its rows.

    L is sinh(x) where R is free. Where R is 0, L takes the one value that makes it so. This maps
    one to one onto the positive definite matrices with that pattern, and the Jacobian is the
    product of cosh(x) and of N_i^-(2 + the number of free correlations of variable i).
    """

    def __init__(self, entries: dict[int, tuple[int, int]]) -> None:
        self.index = positions(list(entries))
        self.rows, self.columns = positions(list(entries.values())).T
        size = self.size = int(self.rows.max()) + 1
        self.cells = self.rows * size + self.columns
        self.powers = 1 + np.bincount(np.r_[self.rows, self.columns], minlength=size) / 2
        self.identity = np.eye(size).ravel()
        self.fills, filled = [], set(entries.values())
        zeros = {(i, j) for i in range(size) for j in range(i)} - filled
        for i, j in sorted(zeros):
            shared = positions([k for k in range(j) if (i, k) in filled and (j, k) in filled])
            if len(shared):
                filled.add((i, j))
                self.fills.append((positions([i * size + j]), i * size + shared, j * size + shared))
        cells = positions([divmod(cell[0], size) for cell, _, _ in self.fills]).reshape(-1, 2)
        self._arrays = np.column_stack([self.index, self.rows, self.columns]), cells, self.powers

    def _matrix(self, xp: Namespace, entries: Tensor) -> Tensor:
        return xp.put(0 * entries[..., :1] + self.identity, self.cells, entries)

    def _square(self, flat: Tensor) -> Tensor:
        return flat.reshape((*(flat.shape[n] for n in range(flat.ndim - 1)), self.size, self.size))

    def forward(self, xp: Namespace, v: Tensor) -> tuple[Tensor, Tensor, Pull]:
        def pull(gradient: Array, jacobian: float) -> None:
            density_kernels.uncorrelate(gradient, jacobian, correlations, factor, *self._arrays)

        if xp is NUMPY and v.ndim == 1:
            correlations, log_jacobian, factor = density_kernels.correlate(v, *self._arrays)
            return correlations, log_jacobian, pull
        x = v[..., self.index]
        flat = self._matrix(xp, xp.sinh(x))
        for cell, own, other in self.fills:
            flat = xp.put(
                flat, cell, -(flat[..., own] * flat[..., other]).sum(axis=-1, keepdims=True)
            )
        factor = self._square(flat)
        squares = (factor * factor).sum(axis=-1)
        unit = factor / xp.sqrt(squares)[..., None]
        correlations = (unit @ unit.mT)[..., self.rows, self.columns]
        return correlations, xp.log(xp.cosh(x)).sum(axis=-1) - xp.log(squares) @ self.powers, pull

    def inverse(self, xp: Namespace, v: Tensor) -> Tensor:
        lower = self._square(self._matrix(xp, v[..., self.index]))
        matrix = lower + lower.mT - np.eye(self.size)
        factor = _compute_cholesky(matrix) if xp is NUMPY else xp.linalg.cholesky(matrix)
        return xp.arcsinh(factor[..., self.rows, self.columns] / factor[..., self.rows, self.rows])

    def repair(self, v: Array) -> None:
        """Shrink towards the identity."""
        lower = self._square(self._matrix(NUMPY, v[self.index]))
        smallest = np.linalg.eigvalsh(lower)[0]
        if smallest < 0.02:
            v[self.index] *= 0.9 / (1 - smallest)
