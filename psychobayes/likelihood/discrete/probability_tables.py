"""Probability tables, evaluated together as one flat vector of their distinct entries."""

from collections.abc import Callable

import numpy as np

from psychobayes._util.arrays import NUMPY, Array, Namespace, Tensor, positions, scatter_add
from psychobayes.likelihood.response_patterns import distinct_rows
from psychobayes.spec import Layout, Table

_SURE = 500.0  # the logit of lying above the lowest boundary, and of not passing the highest
_TINY = 1e-300


class Tables:
    """`index` gives, for each table, the place of each category and cell in the flat vector.

    ``groups`` names the population of each cell, or of all.
    """

    def __init__(
        self, layout: Layout, tables: list[Table], cells: dict[str, Array], groups: list[str | None]
    ) -> None:
        description, count = layout.description, len(next(iter(cells.values())))
        population = np.arange(count) % len(groups)
        slots = []  # by table: two slots for each category and cell; -1 where it has no such side
        for table in tables:
            keys = np.column_stack([population, *(cells[parent] for parent in table.parents)])
            keys, position = distinct_rows(keys)
            own = layout.index(
                [
                    [
                        description.in_group(n, groups[key[0]])
                        for n in table.entries[Table.key(key[1:])]
                    ]
                    for key in keys
                ]
            ).T
            edge = np.full((1, len(keys)), -1)
            sides = (np.r_[edge, own], np.r_[own, edge]) if table.logits else (0 * own - 2, own)
            slots.append((np.stack(sides, axis=-1), position))
        pairs = np.concatenate([np.zeros((0, 2), np.intp), *(s.reshape(-1, 2) for s, _ in slots)])
        pairs, place = np.unique(pairs, axis=0, return_inverse=True)
        ends = np.cumsum([own.size // 2 for own, _ in slots], dtype=int)
        self.index = [
            some.reshape(own.shape[:2])[:, position]
            for some, (own, position) in zip(np.split(place.ravel(), ends), slots)
        ]
        self.size, direct = len(pairs), pairs[:, 0] == -2
        self.direct, logits = pairs[direct, 1], pairs[~direct].T
        self.logits = np.where(logits < 0, layout.index(None), logits)
        self._offsets = (logits < 0) * np.array([[_SURE], [-_SURE]])
        self.inputs = positions([*self.direct, *self.logits.ravel()])

    def probabilities(self, values: Tensor, xp: Namespace = NUMPY) -> Tensor:
        flat = values[self.direct]
        if self.logits.size:
            ends = values[self.logits] + self._offsets
            above, beyond = ends[0], ends[1]
            # F(u) - F(v), in a form that keeps its digits in both tails
            between = -xp.expit(above) * xp.expit(-beyond) * xp.expm1(beyond - above)
            flat = xp.concatenate([flat, between])
        return xp.maximum(flat, _TINY)

    def linearize(self, values: Array) -> tuple[Array, Callable[[Array, Array], None]]:
        """`probabilities`, and a function that adds the gradient of ``counts @ log`` of them."""
        flat = self.probabilities(values)

        def pullback(counts: Array, gradient: Array) -> None:
            ratios, first = counts / flat, len(self.direct)
            if first:
                scatter_add(gradient, self.direct, ratios[:first])
            if self.logits.size:
                half = np.cosh((values[self.logits] + self._offsets) / 2)
                slopes = np.array([[0.25], [-0.25]]) / half / half
                scatter_add(gradient, self.logits, ratios[first:] * slopes)

        return flat, pullback
