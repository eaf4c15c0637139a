"""The parameter table as one flat vector of values, with index maps into it."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from psychobayes._util.arrays import NUMPY, Array, Namespace, Tensor, positions
from psychobayes.errors import ModelError
from psychobayes.spec.expressions import evaluate_definitions, names_in
from psychobayes.spec.model_spec import Description, Item
from psychobayes.spec.parameters import Parameter, Term


class Stage:
    """Derived values that can be computed together, as padded sums of products."""

    def __init__(self, slots: list[int], sums: list[list[tuple[float, dict[int, float]]]]) -> None:
        self.slots = positions(slots)
        width = max(len(powers) for terms in sums for _, powers in terms)
        shape = (width, max(map(len, sums)), len(sums))
        self.coefficients = np.zeros(shape[1:])
        self.inputs, self.powers = np.full(shape, Layout.ONE), np.ones(shape)
        for row, terms in enumerate(sums):
            for term, (coefficient, powers) in enumerate(terms):
                self.coefficients[term, row] = coefficient
                self.inputs[: len(powers), term, row] = list(powers)
                self.powers[: len(powers), term, row] = list(powers.values())
        self.arrays = self.slots, self.coefficients, self.inputs, self.powers

    def apply(self, xp: Namespace, values: Tensor) -> Tensor:
        terms = self.coefficients
        for inputs, powers in zip(self.inputs, self.powers):
            terms = terms * values[..., inputs] ** powers
        return xp.put(values, self.slots, terms.sum(axis=-2))


class Layout:
    """Gives each parameter a slot: the free ones first, then the derived and fixed, then 0 and 1.

    Parameters that are equal share a slot.
    """

    ZERO, ONE = -2, -1

    def __init__(self, description: Description) -> None:
        self.description = description
        self.free = [row for row in description if row.free]
        rest = [row for row in description if not row.free and row.equal_to is None]
        self.rows = self.free + rest
        own = {row.name: slot for slot, row in enumerate(self.rows)}
        self.slots = {row.name: own[description.source(row.name).name] for row in description}
        self.size = len(self.rows) + 2
        self.constants = np.array(
            [np.nan if r.value is None else r.value for r in self.rows] + [0, 1]
        )
        self._sums: dict[int, list[tuple[float, dict[int, float]]]] = {}
        self._depths: dict[int, int] = {}
        for slot in range(len(self.rows)):
            self._derive(slot, ())

    def index(self, names: Any) -> Array:
        """The slots of a name or of nested lists of names. None stands for a value of 0."""
        if isinstance(names, str) or names is None:
            return positions(self.size + self.ZERO if names is None else self.slots[names])
        return positions([self.index(name) for name in names])

    def working_slot(self, name: str) -> int:
        """That of a row's hidden form if it has one, and else its own."""
        return self.slots.get(f"_{name}", self.slots[name])

    def report_slots(self, item: Item) -> Array:
        """A report's logits, as groups x true categories x reported ones."""
        description, rows = self.description, item.table.entries.values() if item.table else ()
        return self.index(
            [
                [[description.in_group(n, g) for n in row] for row in rows]
                for g in description.groups
            ]
        )

    def varies(self, name: str) -> bool:
        return bool(np.isnan(self.constants[self.slots[name]]))

    @cached_property
    def kinds(self) -> dict[str, list[Parameter]]:
        """The rows that have draws, by kind."""
        kinds = defaultdict(list)
        for row in self.description:
            if self.varies(row.name) and not row.hidden:
                kinds[row.kind].append(row)
        return dict(kinds)

    @cached_property
    def working(self) -> dict[str, list[Parameter]]:
        """The hidden rows that are free, by kind."""
        hidden = defaultdict(list)
        for row in self.free:
            if row.hidden:
                hidden[row.kind].append(row)
        return dict(hidden)

    @property
    def stored(self) -> dict[str, list[Parameter]]:
        return self.kinds | self.working

    @property
    def reported(self) -> list[Parameter]:
        return [row for rows in self.kinds.values() for row in rows]

    @cached_property
    def closures(self) -> list[tuple[str, Array]]:
        """Each closure's kind and slots, the derived one first."""
        return [(closure.kind, self.index(closure.names)) for closure in self.description.closures]

    @cached_property
    def all_stages(self) -> list[Stage]:
        return self.stages(range(self.size))

    def stages(self, wanted: Iterable[int]) -> list[Stage]:
        """The stages that compute these slots from the free values."""
        by_depth = defaultdict(list)
        for slot in sorted(self.ancestry(wanted) & set(self._sums)):
            # Long sums stand apart, so that short ones are not padded to their length.
            by_depth[self._depths[slot], (len(self._sums[slot]) // 8).bit_length()].append(slot)
        return [
            Stage(slots, [self._sums[slot] for slot in slots])
            for _, slots in sorted(by_depth.items())
        ]

    def ancestry(self, slots: Iterable[int]) -> set[int]:
        """These slots, and all those from which they are derived."""
        found, pending = set(), list(map(int, slots))
        while pending:
            slot = pending.pop()
            if slot not in found:
                found.add(slot)
                pending += [other for _, powers in self._sums.get(slot, ()) for other in powers]
                if slot < len(self.rows) and (expression := self.rows[slot].expression):
                    pending += [self.slots[name] for name in names_in(expression)]
        return found

    def sum_of(self, slot: int) -> list[tuple[float, dict[int, float]]]:
        """A derived value's terms: each a coefficient, and the powers of other slots."""
        return self._sums.get(slot, [])

    def divisors(self, name: str) -> list[int]:
        """The slots by which a derived parameter is divided."""
        terms = self._sums.get(self.slots[name], ())
        return [slot for _, powers in terms for slot, power in powers.items() if power < 0]

    def complete(self, free: Array) -> Array:
        """All values, from the free ones. Leading axes are kept."""
        values = np.empty((*free.shape[:-1], self.size))
        values[...] = self.constants
        values[..., : len(self.free)] = free
        for stage in self.all_stages:
            stage.apply(NUMPY, values)
        return self.define(NUMPY, values)

    def define(self, xp: Namespace, values: Tensor) -> Tensor:
        """Fill in the defined quantities, on which nothing else depends."""
        results = evaluate_definitions(xp, self.rows, lambda name: values[..., [self.slots[name]]])
        for name, result in results.items():
            values = xp.put(values, positions([self.slots[name]]), result)
        return values

    def _derive(self, slot: int, path: tuple[int, ...]) -> int:
        """Resolve a row's formula, folding in what is constant, and return its depth."""
        row = self.rows[slot]
        if slot in self._depths or not row.derived or row.formula is None:
            return self._depths.get(slot, 0)
        if slot in path:
            raise ModelError(f"{row.name} is derived from itself. Remove a constraint on it.")
        inputs = [self.slots[name] for name in row.formula.inputs]
        depth = 1 + max((self._derive(other, (*path, slot)) for other in inputs), default=0)
        terms = [term for term in map(self._fold, row.formula.terms) if term[0] != 0]
        if any(powers for _, powers in terms) and np.isfinite([c for c, _ in terms]).all():
            self._sums[slot] = terms
        else:
            self.constants[slot], depth = sum(coefficient for coefficient, _ in terms), 0
        self._depths[slot] = depth
        return depth

    def _fold(self, term: Term) -> tuple[float, dict[int, float]]:
        coefficient, powers = np.float64(term.coefficient), defaultdict[int, float](float)
        for name, power in term.powers.items():
            if self.varies(name):
                powers[self.slots[name]] += power
            else:
                with np.errstate(all="ignore"):
                    coefficient *= self.constants[self.slots[name]] ** power
        # Division by a fixed 0 leaves the row undefined; NaN would mark it as varying.
        return float(np.inf if np.isnan(coefficient) else coefficient), dict(powers)
