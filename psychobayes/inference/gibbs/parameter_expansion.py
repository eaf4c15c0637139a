"""Parameter expansion: move a latent variable's whole scale, and its parameters with it.

Given the persons, the items fix the scale far more tightly than the posterior does, and the other
way round, so alternating them crawls. These moves go along that ridge (Liu & Sabatti 2000).
"""

import math
from dataclasses import replace

import numpy as np

from psychobayes._util.arrays import Array, positions
from psychobayes.inference.gibbs.equations import EquationTerms
from psychobayes.inference.gibbs.factor_graph import Target
from psychobayes.inference.gibbs.items import ItemTerms
from psychobayes.inference.gibbs.state import State, Step, Terms, acceptance
from psychobayes.spec import Parameter


class _Expansion(Step):
    update = "parameter expansion"
    tunable = True
    slots: Array

    def __init__(self, target: Target, node: int) -> None:
        self.target, self.node = target, node
        touched = {key for slot in self.slots for key, _ in target.touches[slot]}
        self.judged = [terms for terms in target.terms if self._changes(terms, touched)]

    def move(self, values: Array, theta: Array, step: float) -> tuple[Array, Array, float]:
        """The parameters in `slots`, the latent values, and the log Jacobian."""
        raise NotImplementedError

    def _moved(self, values: Array, theta: Array, step: float) -> tuple[Array, Array, float]:
        moved = values.copy()
        moved[self.slots], theta, jacobian = self.move(values, theta, step)
        return self.target.derived(moved), theta, jacobian

    def _changes(self, terms: Terms, touched: set[int]) -> bool:
        """As a rule the items' probabilities stay as they are, and need not be computed."""
        if not isinstance(terms, ItemTerms):
            return terms.key in touched or isinstance(terms, EquationTerms)
        values = self.target.somewhere(0)
        before = np.tile([-1.1, 0.2, 0.9], (max(self.node, *terms.items.nodes) + 1, 1))
        after = before.copy()
        moved, after[self.node], _ = self._moved(values, before[self.node], 0.2)
        tables = terms.items.table(moved, after), terms.items.table(values, before)
        return not np.allclose(*tables, rtol=1e-10, atol=1e-12)

    def __call__(self, state: State, rng: np.random.Generator) -> float:
        size = state.scales.setdefault(self.key, -0.5 * math.log(len(state.cells)))
        step = (self.scale or math.exp(size)) * rng.standard_normal()
        nodes = state.nodes.copy()
        values, nodes[self.node], ratio = self._moved(state.values, nodes[self.node], step)
        trial = replace(state, values=values, nodes=nodes, parts={}, statistics={})
        ratio += sum((trial.current(terms) - state.current(terms)).sum() for terms in self.judged)
        chance = acceptance(ratio)
        if accepted := rng.random() < chance:
            state.values, state.nodes, state.statistics = values, nodes, trial.statistics
            state.parts |= trial.parts
        if state.tuning:
            state.scales[self.key] = state.adapt(size, chance, 0.44)
        return float(accepted)


class Rescale(_Expansion):
    why = "persons and items hold each other's scale, so both are stretched at once"

    def __init__(self, target: Target, latent: str, node: int) -> None:
        rows, self.block = target.layout.free, f"scale of {latent}"
        self.slots = positions([slot for slot in target.slots if rows[slot].units.get(latent)])
        self.powers = np.array([rows[slot].units[latent] for slot in self.slots], float)
        super().__init__(target, node)

    def move(self, values: Array, theta: Array, step: float) -> tuple[Array, Array, float]:
        jacobian = step * (len(theta) + self.powers.sum())
        return values[self.slots] * np.exp(step * self.powers), theta * math.exp(step), jacobian


class Shift(_Expansion):
    why = "persons and items hold each other's origin, so both are shifted at once"

    def __init__(self, target: Target, latent: str, node: int) -> None:
        layout, self.block = target.layout, f"origin of {latent}"

        def slope(row: Parameter) -> tuple[float, int] | None:
            """A row moves by a number times a path, which does not move itself."""
            (term,) = row.shifts[latent].terms
            names = [layout.description.in_group(name, row.group) for name in term.powers]
            slots = [layout.slots.get(f"_{name}", layout.slots.get(name)) for name in names]
            return None if None in slots else (term.coefficient, (*slots, layout.ONE)[0] or 0)

        moving = {s: slope(layout.free[s]) for s in target.slots if latent in layout.free[s].shifts}
        found = {
            slot: own
            for slot, own in moving.items()
            if own and layout.ancestry([own[1]]).isdisjoint(moving)
        }
        self.slots, self.paths = positions(list(found)), positions([x[1] for x in found.values()])
        self.weights = np.array([weight for weight, _ in found.values()], float)
        super().__init__(target, node)

    def move(self, values: Array, theta: Array, step: float) -> tuple[Array, Array, float]:
        step *= theta.std()  # which the shift leaves alone
        return values[self.slots] + step * self.weights * values[self.paths], theta + step, 0.0
