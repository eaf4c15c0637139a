"""Coordinates in which the variances and loadings of a linear model are close to normal."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from psychobayes._util.arrays import Array, Namespace, Tensor, positions
from psychobayes.inference import density_kernels
from psychobayes.inference.transforms.bounds import Layer, Pull, Region
from psychobayes.spec import Layout
from psychobayes.spec.parameters import PATHS, VARIANCES

_KNEE = 0.05  # of a variable's whole variance


class Variances(Layer):
    """variance = -size * log Phi(-x)

    The data seldom rule out a variance of 0, which on the log scale is a long tail. This map
    makes that tail normal, and is like the SD for larger values.
    """

    def __init__(self, slots: Sequence[int], sizes: Sequence[float]) -> None:
        self.index, self.size = positions(slots), np.array(sizes)

    def forward(self, xp: Namespace, v: Tensor) -> tuple[Tensor, Tensor, Pull]:
        x = v.take(self.index, -1)
        rise = -special.log_ndtr(-x)
        log_hazard = rise - 0.5 * (x * x + math.log(2 * math.pi))

        def pull(gradient: Array, jacobian: float) -> None:
            density_kernels.pull_variances(gradient, jacobian, self.index, self.size, x, log_hazard)

        return self.size * rise, log_hazard.sum(axis=-1), pull

    def inverse(self, xp: Namespace, v: Tensor) -> Tensor:
        return -special.ndtri_exp(-v.take(self.index, -1) / self.size)


class PerSD(Layer):
    """path = x / SD of the factor that it leaves, since the data fix their product best."""

    def __init__(self, rows: Sequence[tuple[int, int, float]]) -> None:
        self.index, self.variance = positions([row[:2] for row in rows]).T.copy()
        self.typical = np.array([row[2] for row in rows])

    def forward(self, xp: Namespace, v: Tensor) -> tuple[Tensor, Tensor, Pull]:
        variance = v.take(self.variance, -1)
        stretch = np.sqrt(self.typical / variance)
        paths = v.take(self.index, -1) * stretch

        def pull(gradient: Array, jacobian: float) -> None:
            density_kernels.pull_paths(
                gradient, jacobian, self.index, self.variance, paths, variance, stretch
            )

        return paths, np.log(stretch).sum(axis=-1), pull

    def inverse(self, xp: Namespace, v: Tensor) -> Tensor:
        return v.take(self.index, -1) * np.sqrt(v.take(self.variance, -1) / self.typical)


def variance_layers(layout: Layout, region: Region, pooled: set[int]) -> list[Layer]:
    """For the variances that are only kept positive, and the paths from factors that have one."""
    description = layout.description
    plain = {
        slot: row
        for slot, row in enumerate(layout.free)
        if description.is_linear(row) and slot not in pooled and not region.ordered(slot)
    }
    variances = {
        slot: row
        for slot, row in plain.items()
        if row.role in VARIANCES and (region.lower[slot], region.upper[slot]) == (0, math.inf)
        if not (row.prior and row.prior.distribution == "LogNormal")
    }
    # The variance of an explained factor is only that of its residual.
    explained = {row.labels[0] for row in description if row.kind in PATHS and row.value != 0}
    roots = {
        (row.labels[0], row.group): slot
        for slot, row in variances.items()
        if row.role == "variance" and row.labels[0] not in explained
    }
    paths = []
    for slot, row in plain.items():
        if row.role in PATHS and region.unbounded(slot) and not row.own_prior:
            keys = ((row.labels[1], group) for group in (row.group, None, description.groups[0]))
            root = next((roots[key] for key in keys if key in roots), None)
            paths += [] if root is None else [(slot, root, layout.free[root].typical)]
    sizes = [_KNEE * row.typical for row in variances.values()]
    layers: list[Layer] = [Variances(list(variances), sizes)] if variances else []
    return layers + ([PerSD(paths)] if paths else [])
