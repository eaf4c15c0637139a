"""Maps from the real line onto limits that are numbers or other parameters."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from psychobayes._util.arrays import NUMPY, Array, Namespace, Tensor, positions, scatter_add
from psychobayes.errors import ModelError, listing
from psychobayes.spec import Layout
from psychobayes.spec.correlations import correlation_blocks

# Given the gradient by a layer's outputs and the weight of its log Jacobian, rewrites that
# gradient in place to be by the layer's inputs.
type Pull = Callable[[Array, float], None]


class Layer:
    """A smooth one-to-one map of some entries of a vector, which may depend on other entries."""

    index: Array

    def forward(self, xp: Namespace, v: Tensor) -> tuple[Tensor, Tensor, Pull]:
        """The entries' new values, the log Jacobian, and the pullback."""
        raise NotImplementedError

    def inverse(self, xp: Namespace, v: Tensor) -> Tensor:
        raise NotImplementedError

    def repair(self, v: Array) -> None:
        """Move the entries into the map's range."""


class OneSided(Layer):
    """``limit + sign * exp(x)``, where the limit is the tightest of several entries."""

    def __init__(self, rows: Sequence[tuple[int, int, list[int]]]) -> None:
        self.index, self.sign = (
            positions([r[0] for r in rows]),
            np.array([r[1] for r in rows], float),
        )
        self.limits = _padded([r[2] for r in rows])

    def forward(self, xp: Namespace, v: Tensor) -> tuple[Tensor, Tensor, Pull]:
        x, step = v[..., self.index], self.sign * xp.exp(v[..., self.index])
        limit, source = _tightest(xp, v, self.limits, self.sign)

        def pull(gradient: Array, jacobian: float) -> None:
            own = gradient[self.index]
            scatter_add(gradient, source(), own)
            gradient[self.index] = own * step + jacobian

        return limit + step, x.sum(axis=-1), pull

    def inverse(self, xp: Namespace, v: Tensor) -> Tensor:
        return xp.log(
            self.sign * (v[..., self.index] - _tightest(xp, v, self.limits, self.sign)[0])
        )

    def repair(self, v: Array) -> None:
        limit = _tightest(NUMPY, v, self.limits, self.sign)[0]
        gap = self.sign * (v[self.index] - limit)
        v[self.index] = limit + self.sign * np.where(gap > 0, gap, 0.1)


class TwoSided(Layer):
    """``lower + (upper - lower) * logistic(x)``"""

    def __init__(self, rows: Sequence[tuple[int, list[int], list[int]]]) -> None:
        self.index = positions([r[0] for r in rows])
        self.lower, self.upper = _padded([r[1] for r in rows]), _padded([r[2] for r in rows])

    def _limits(self, xp: Namespace, v: Tensor) -> tuple[Tensor, Tensor, Any, Any]:
        (low, below), (high, above) = (
            _tightest(xp, v, self.lower, 1.0),
            _tightest(xp, v, self.upper, -1.0),
        )
        return low, high - low, below, above

    def forward(self, xp: Namespace, v: Tensor) -> tuple[Tensor, Tensor, Pull]:
        share = xp.expit(v[..., self.index])
        low, width, below, above = self._limits(xp, v)
        slope = width * share * (1 - share)

        def pull(gradient: Array, jacobian: float) -> None:
            own = gradient[self.index]
            by_upper = own * share + jacobian / width
            scatter_add(gradient, above(), by_upper)
            scatter_add(gradient, below(), own - by_upper)
            gradient[self.index] = own * slope + jacobian * (1 - 2 * share)

        return low + width * share, xp.log(slope).sum(axis=-1), pull

    def inverse(self, xp: Namespace, v: Tensor) -> Tensor:
        low, width, *_ = self._limits(xp, v)
        return xp.log(v[..., self.index] - low) - xp.log(low + width - v[..., self.index])

    def repair(self, v: Array) -> None:
        low, width, *_ = self._limits(NUMPY, v)
        share = (v[self.index] - low) / width
        v[self.index] = low + width * np.where(
            (share > 0) & (share < 1), share, share.clip(0.1, 0.9)
        )


def _padded(lists: list[list[int]]) -> Array:
    width = max(map(len, lists))
    return positions([entries + entries[:1] * (width - len(entries)) for entries in lists]).T


def _tightest(
    xp: Namespace, v: Tensor, limits: Array, sign: Array | float
) -> tuple[Tensor, Callable[[], Array]]:
    """The largest (or for a sign of -1, smallest) limit, and a function that says which it is."""
    if len(limits) == 1:
        return v[..., limits[0]], lambda: limits[0]
    signed, columns = [sign * v[..., row] for row in limits], np.arange(limits.shape[1])
    # Pair by pair: PyTensor's max would count the gradient of a padded entry twice.
    return sign * reduce(xp.maximum, signed), lambda: limits[np.argmax(signed, axis=0), columns]


class Region:
    """Where the free parameters may lie: their limits, and their order among each other."""

    def __init__(self, layout: Layout) -> None:
        self.names = [row.name for row in layout.rows]
        self.lower, self.upper = ([row.bounds[end] for row in layout.free] for end in (0, 1))
        self.below: dict[int, set[int]] = defaultdict(set)  # all that must be smaller
        self.above: dict[int, set[int]] = defaultdict(set)
        direct = defaultdict(set)
        for ordering in layout.description.orderings:
            slots = layout.index(ordering.names).tolist()
            for low, high in zip(slots, slots[1:]):  # noqa: RUF007
                if not self._bound(layout, low, high):
                    direct[high].add(low)
        try:
            order = list(TopologicalSorter(direct).static_order())
        except CycleError as error:
            names = listing(self.names[slot] for slot in error.args[1])
            raise ModelError(
                f"The orders and equalities on {names} contradict each other."
            ) from None
        for high in order:
            self.below[high] = direct[high].union(*(self.below[low] for low in direct[high]))
            for low in self.below[high]:
                self.above[low].add(high)
                self.lower[high] = max(self.lower[high], self.lower[low])
                self.upper[low] = min(self.upper[low], self.upper[high])
        for name, low_end, high_end in zip(self.names, self.lower, self.upper):
            if low_end >= high_end:
                raise ModelError(f"The order, priors and fixed values leave no room for {name}.")
        self.blocks = correlation_blocks(layout)[0]

    def _bound(self, layout: Layout, low: int, high: int) -> bool:
        """Turn a comparison with a fixed value into a limit. Returns whether it was one."""
        small, large = layout.constants[[low, high]]
        if small >= large:
            raise ModelError(
                f"{self.names[low]} must be below {self.names[high]}, but they are fixed at "
                f"{small:g} and {large:g}."
            )
        if low < len(self.lower) and not math.isnan(large):
            self.upper[low] = min(self.upper[low], large)
        if high < len(self.lower) and not math.isnan(small):
            self.lower[high] = max(self.lower[high], small)
        return not (math.isnan(small) and math.isnan(large))

    def ordered(self, slot: int) -> bool:
        return bool(self.below[slot] or self.above[slot])

    def unbounded(self, slot: int) -> bool:
        return self.lower[slot] == -math.inf and self.upper[slot] == math.inf

    def _turn(self, slot: int) -> tuple[int, int]:
        below, above = self.below[slot], self.above[slot]
        related = below | above | {slot}
        if all(self.below[other] | self.above[other] | {other} == related for other in related):
            return 0, abs(len(below) - len(above))
        return bool(below and above), len(below)

    def layers(self, place: dict[int, int], constant: Callable[[float], int]) -> list[Layer]:
        """Layers for the slots in ``place``, which says where each stands in the vector.

        Ordered values are laid from the middle outwards, as the middle is known best. Where some
        are not ordered among each other, the ends come first: the larger of two limits has a kink.
        """
        levels: dict[int, int] = {}
        one_sided, two_sided = defaultdict(list), defaultdict(list)
        for slot in sorted(place, key=self._turn):
            sides, nearest = [], []
            for beyond, ends in ((self.below, self.lower), (self.above, self.upper)):
                laid = beyond[slot] & levels.keys()
                near = sorted(laid.difference(*(beyond[other] for other in laid)))
                implied = math.isinf(ends[slot]) or any(ends[n] == ends[slot] for n in near)
                sides.append([place[n] for n in near] + ([] if implied else [constant(ends[slot])]))
                nearest += near
            level = levels[slot] = 1 + max((levels[other] for other in nearest), default=0)
            if all(sides):
                two_sided[level].append((place[slot], sides[0], sides[1]))
            elif any(sides):
                one_sided[level].append((place[slot], 1 if sides[0] else -1, sides[0] or sides[1]))
        layers: list[Layer] = []
        for level in sorted({*one_sided, *two_sided}):
            layers += [OneSided(one_sided[level])] if one_sided[level] else []
            layers += [TwoSided(two_sided[level])] if two_sided[level] else []
        return layers
