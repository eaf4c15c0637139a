"""Unconstrained coordinates for the free parameters."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from psychobayes._util.arrays import NUMPY, Array, Namespace, Tensor
from psychobayes.inference.transforms.bounds import Layer, Region
from psychobayes.inference.transforms.correlations import Correlated, batches
from psychobayes.inference.transforms.reparameterizations import (
    Affine,
    Guessed,
    Pooled,
    Standardized,
)
from psychobayes.inference.transforms.simplex import Sticks, simplex_layers
from psychobayes.inference.transforms.variances import variance_layers
from psychobayes.spec import Layout
from psychobayes.spec.families.links import LINKS


class Chart:
    """A stack of layers from R^n onto the values that some free parameters may take.

    By default it covers them all, in coordinates that suit the samplers. Given ``slots``, it
    only keeps those within their limits and order, and also runs on PyTensor.
    """

    def __init__(self, layout: Layout, slots: Sequence[int] | None = None) -> None:
        self.region = Region(layout)
        self._place = {
            s: n for n, s in enumerate(range(len(layout.free)) if slots is None else slots)
        }
        self.size = len(self._place)
        self._constants: dict[float, int] = {}
        self.pooled: Pooled | None = None
        self.sticks: list[Sticks] = []
        self.unsafe: list[int] = []  # derived probabilities that the layers may leave negative
        self.layers: list[Layer] = (
            self._shaped(layout) if slots is None else self._limits(self._place)
        )
        self._tail = np.array(list(self._constants), float)

    def forward(self, x: Tensor, xp: Namespace = NUMPY) -> tuple[Tensor, Tensor]:
        """The parameters and the log Jacobian. Leading axes are kept."""
        return self.linearize(x, xp)[:2]

    def linearize(
        self, x: Tensor, xp: Namespace = NUMPY
    ) -> tuple[Tensor, Tensor, Callable[..., Array]]:
        v, log_jacobian, pulls = self._extend(xp, x), 0.0, []
        for layer in self.layers:
            new, log_slope, pull = layer.forward(xp, v)
            v, log_jacobian = xp.put(v, layer.index, new), log_jacobian + log_slope
            pulls.append(pull)

        def pullback(gradient: Array, jacobian: float) -> Array:
            gradient = np.concatenate([gradient, self._tail])
            for pull in reversed(pulls):
                pull(gradient, jacobian)
            return gradient[: self.size]

        return v[..., : self.size], log_jacobian, pullback

    def inverse(self, free: Tensor, xp: Namespace = NUMPY) -> Tensor:
        v = self._extend(xp, free)
        for layer in reversed(self.layers):
            v = xp.put(v, layer.index, layer.inverse(xp, v))
        return v[..., : self.size]

    def repaired(self, free: Array) -> Array:
        """Values near these that keep to their limits and order."""
        v = self._extend(NUMPY, free)
        for layer in self.layers:
            layer.repair(v)
        return v[: self.size]

    def learn_pooling(self, x: Array, curvatures: Array) -> None:
        """Suit hierarchies to the data, given the posterior's curvature at a non-centred point."""
        v = self._extend(NUMPY, x)
        for layer in self.layers:
            v[layer.index] = layer.forward(NUMPY, v)[0]
            if isinstance(layer, Pooled):
                layer.estimate = v[layer.index]
                layer.precision = np.maximum(curvatures[layer.index] - 1, 0) / v[layer.sigma] ** 2

    def learn_shares(self, free: Array, persons: float) -> None:
        """Suit the simplexes that may have empty members to these values."""
        for layer in (layer for layer in self.sticks if layer.sparse):
            layer.suit(self._extend(NUMPY, free), persons)

    def _extend(self, xp: Namespace, x: Tensor) -> Tensor:
        """A copy with the constant limits appended, so that every limit is an entry."""
        tail = self._tail if x.ndim == 1 else xp.zeros_like(x[..., :1]) + self._tail
        return xp.concatenate([x, tail], axis=-1)

    def _constant(self, value: float) -> int:
        return self._constants.setdefault(value, self.size + len(self._constants))

    def _limits(self, place: dict[int, int]) -> list[Layer]:
        """Layers that keep these slots within their limits, in order, and positive definite."""
        blocks = [block for block in self.region.blocks if block.keys() <= place.keys()]
        rest = {slot: n for slot, n in place.items() if not any(slot in b for b in blocks)}
        layers = self.region.layers(rest, self._constant)
        placed = [{place[slot]: pair for slot, pair in block.items()} for block in blocks]
        return layers + [Correlated(some) for some in batches(placed)]

    def _shaped(self, layout: Layout) -> list[Layer]:
        members = self._members(layout)
        later = {slot for slot, _, _ in members}
        layers = variance_layers(layout, self.region, later)
        self.sticks, self.unsafe = simplex_layers(layout, self.region, later, self._constant)
        taken = later.union(*(layer.index.tolist() for layer in layers + self.sticks))
        layers += self._limits({slot: slot for slot in self._place if slot not in taken})
        if members:
            self.pooled = Pooled(members)
            layers += [self.pooled, *self.region.layers({s: s for s in later}, self._constant)]
        layers += self.sticks
        items = self._items(layout, later)
        guessed = self._guessed(layout, {slot for _, _, own in items for slot in own}, later)
        layers += [Guessed(guessed)] if guessed else []
        layers += [Standardized(items)] if items else []
        return _affine(layout, self.region, later) + layers

    def _members(self, layout: Layout) -> list[tuple[int, int, int]]:
        """Parameters that are normal, on their link's scale, around a hyperparameter."""
        parents = {name for row in layout.free if row.prior for name in row.prior.parents}
        members = []
        for slot, row in enumerate(layout.free):
            prior, limits = row.prior, (self.region.lower[slot], self.region.upper[slot])
            if not prior or not prior.parents or not prior.form.link or row.name in parents:
                continue
            if limits == prior.support and not self.region.ordered(slot):
                mu, sigma = (
                    layout.slots[value] if isinstance(value, str) else self._constant(value)
                    for value in prior.terms.values()
                )
                members.append((slot, mu, sigma))
        return members

    def _items(self, layout: Layout, pooled: set[int]) -> list[tuple[int, float, list[int]]]:
        """Slopes with the intercepts that belong to them alone, where scaling breaks no limit."""
        description, found = layout.description, {}
        for item in (item for item in description.items.values() if item.table is None):
            slope, intercepts = item.slope(item.latent), item.arguments.get("intercept")
            for group in description.groups if isinstance(slope, str) and intercepts else ():
                names = [
                    description.in_group(str(name), group)
                    for name in [slope, *np.ravel(intercepts or [])]
                ]
                found[tuple(_behind(layout, name) for name in names)] = 1.7 / LINKS[item.link].scale
        uses, region = Counter(slot for slots in found for slot in slots), self.region

        def own(slot: int, family: set[int]) -> bool:
            free = slot < self.size and uses[slot] == 1 and slot not in pooled
            return (
                free
                and region.unbounded(slot)
                and region.below[slot] | region.above[slot] <= family
            )

        return [
            (slope, scale, intercepts)
            for (slope, *intercepts), scale in found.items()
            if own(slope, set())
            and layout.free[slope].typical == 1
            and all(own(slot, set(intercepts)) for slot in intercepts)
        ]

    def _guessed(
        self, layout: Layout, thresholds: set[int], pooled: set[int]
    ) -> list[tuple[int, float, int]]:
        """Standardized intercepts with a guessing parameter of their own, anywhere in (0, 1)."""
        description, region, found = layout.description, self.region, {}
        for item in description.items.values():
            names = [item.arguments.get(kind, "") for kind in ("intercept", "guessing")]
            for group in description.groups if all(names) and len(item.boundaries) == 1 else ():
                own = [description.in_group(name, group) for name in np.hstack(names)]
                found[tuple(_behind(layout, name) for name in own)] = LINKS[item.link].scale
        uses = Counter(slot for slots in found for slot in slots)
        return [
            (intercept, scale, slot)
            for (intercept, slot), scale in found.items()
            if intercept in thresholds and slot < self.size and uses[slot] == uses[intercept] == 1
            if slot not in pooled and not region.ordered(slot)
            if (region.lower[slot], region.upper[slot]) == (0, 1)
        ]


def _behind(layout: Layout, name: str) -> int:
    """The slot that is sampled for a row: that of its hidden form, or of which it is a multiple."""
    slot = layout.slots[layout.description.get_sampled_form(name).name]
    (_, powers), *rest = layout.sum_of(slot) or [(0, {})]
    if not rest and list(powers.values()) == [1]:
        return _behind(layout, layout.rows[next(iter(powers))].name)
    return slot


def _affine(layout: Layout, region: Region, pooled: set[int]) -> list[Layer]:
    """Puts unbounded parameters in standardized units, which optimizers need."""
    rows = [
        (slot, row.start or 0.0, row.typical)
        for slot, row in enumerate(layout.free)
        if region.unbounded(slot) and not region.ordered(slot) and slot not in pooled
        if not 0.2 < row.typical < 5 or abs(row.start or 0) > 20 * row.typical
    ]
    return [Affine(rows)] if rows else []
