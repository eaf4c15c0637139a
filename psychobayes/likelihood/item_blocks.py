"""Items evaluated together: those of one family, number of categories and set of variables."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace

import numpy as np

from psychobayes._util.arrays import NUMPY, Array, Namespace, Tensor, positions, scatter_add
from psychobayes.likelihood.quadrature_kernels import add_sums
from psychobayes.spec import ONE, Layout
from psychobayes.spec.families import Families, Family, family_of


@dataclass(frozen=True)
class ItemSet:
    """Its methods take ``x``, the variables' values, with one row for each of the caller's axes."""

    family: Family
    columns: Array  # of the coded responses
    nodes: Array  # the rows of x on which the items depend
    rows: Array  # categories x items: where each stands in a table of all categories
    slots: dict[str, Array]  # by argument, with the items along the last axis
    weights: Array | None  # nodes x items: slots; None if the family takes the nodes as they are

    @property
    def latent(self) -> int:
        return int(self.nodes[0])

    @property
    def inputs(self) -> Array:
        """slots x items"""
        return np.vstack([*self.slots.values(), *([] if self.weights is None else [self.weights])])

    @staticmethod
    def joined(sets: Sequence[ItemSet]) -> ItemSet:
        """The same items in several populations, one population's after another's."""
        slots = {name: np.concatenate([s.slots[name] for s in sets], -1) for name in sets[0].slots}
        weights = [own.weights for own in sets if own.weights is not None]
        return replace(sets[0], slots=slots, weights=np.hstack(weights) if weights else None)

    def table(self, values: Array, x: Array) -> Array:
        """log P, as categories x items x points."""
        return self.family.log_probabilities(NUMPY, self._theta(values, x), self.arguments(values))

    def theta(self, values: Tensor, x: Tensor, persons: Array, items: Tensor) -> Tensor:
        """What the family takes in each cell. The persons are columns of x."""
        if not self.family.compensatory:
            return x[self.nodes][:, persons]
        if self.weights is None:
            return x[self.latent][persons]
        return sum(values[w][items] * x[n][persons] for w, n in zip(self.weights, self.nodes))

    def cells(
        self, xp: Namespace, values: Tensor, x: Tensor, persons: Array, items: Array
    ) -> Tensor:
        """log P, as categories x cells."""
        arguments = {name: values[slots][..., items] for name, slots in self.slots.items()}
        return self.family.log_probabilities(xp, self.theta(values, x, persons, items), arguments)

    def chances(self, values: Array, x: Array, persons: Array, items: Array) -> Array:
        """P, as categories x cells."""
        arguments = {name: values[slots] for name, slots in self.slots.items()}
        return self.family.chances(self.theta(values, x, persons, items), arguments, items)

    def chosen(self, values: Array, x: Array, persons: Array, items: Array, codes: Array) -> Array:
        """log P of the answer in each cell."""
        arguments = {name: values[slots] for name, slots in self.slots.items()}
        theta = self.theta(values, x, persons, items)
        return self.family.log_chosen(theta, arguments, items, codes)

    def linearize(self, values: Array, x: Array) -> tuple[Array, Callable[..., None]]:
        """`table`, and a function that adds its gradient to a vector, and any that by x."""
        table, back = self.family.linearize(self._theta(values, x), self.arguments(values))
        count, points = len(self.columns), x.shape[1]

        def pullback(weights: Array, gradient: Array, by_x: Array | None) -> None:
            parts = back(weights)
            for name, slots in self.slots.items():
                add_sums(gradient, slots.ravel(), parts[name].reshape(-1, points))
            if self.weights is not None:
                by_theta = parts["theta"].reshape(-1, count, points).sum(axis=0)
                scatter_add(gradient, self.weights, x[self.nodes] @ by_theta.T)
                if by_x is not None:
                    by_x[self.nodes] += values[self.weights] @ by_theta
            elif by_x is not None:
                by_x[self.nodes] += parts["theta"].reshape(len(self.nodes), -1, points).sum(axis=1)

        return table, pullback

    def _theta(self, values: Array, x: Array) -> Array:
        if not self.family.compensatory:
            return x[self.nodes, None]
        return (
            x[self.latent, None] if self.weights is None else values[self.weights.T] @ x[self.nodes]
        )

    def arguments(self, values: Array) -> dict[str, Array]:
        return {name: values[slots[..., None]] for name, slots in self.slots.items()}


def item_sets(
    layout: Layout,
    families: Families,
    group: str | None,
    axes: Sequence[str],
    only: Container[str] | None = None,
) -> list[ItemSet]:
    """The items, or ``only`` some, that depend on these variables. Any others are held at 0."""
    description = layout.description
    items = list(description.items.values())
    alike = defaultdict(list)
    for column, item in enumerate(items):
        nodes = tuple(node for node in item.nodes if node in axes)
        if nodes and (only is None or item.name in only):
            plain = not item.weights or [item.weights[node] for node in nodes] == [ONE]
            alike[item.family, item.link, nodes, plain, len(item.coding.labels)].append(column)

    def slots(names: str | list[str]) -> Array:
        if isinstance(names, str):
            return layout.index(description.in_group(names, group))
        return positions([slots(name) for name in names])

    sets, start = [], 0
    for (_, _, nodes, plain, categories), columns in alike.items():
        own, family = [items[n] for n in columns], family_of(items[columns[0]], families)
        arguments = {
            name: np.stack([slots(item.arguments[name]) for item in own], axis=-1)
            for name in own[0].arguments
        }
        weights = None
        if family.compensatory and not plain:
            weights = positions([slots([item.weights[node] for item in own]) for node in nodes])
        rows = start + np.arange(categories * len(columns)).reshape(categories, -1)
        places = positions([axes.index(node) for node in nodes])
        sets.append(ItemSet(family, positions(columns), places, rows, arguments, weights))
        start += rows.size
    return sets
