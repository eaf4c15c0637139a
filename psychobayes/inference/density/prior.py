"""The joint prior of the free parameters."""

from collections import defaultdict
from dataclasses import dataclass
from graphlib import TopologicalSorter

import numpy as np

from psychobayes._util.arrays import Array, positions, scatter_add
from psychobayes.inference import density_kernels
from psychobayes.spec import Layout, Prior


@dataclass(frozen=True)
class _Batch:
    """Parameters with one kind of distribution, whose arguments are numbers or slots."""

    prior: Prior
    slots: Array
    arguments: list[Array]
    nested: list[bool]

    def given(self, values: Array) -> list[Array]:
        return [values[..., a] if nested else a for a, nested in zip(self.arguments, self.nested)]


class JointPrior:
    """The product of the rows' priors. Limits, order and closures restrict it, up to a constant."""

    def __init__(self, layout: Layout) -> None:
        self.size, self._layout = len(layout.free), layout
        rows = layout.free + [layout.rows[slots[0]] for _, slots in layout.closures]
        priors = {row.name: row.prior for row in rows if row.prior}
        depths: dict[str, int] = {}
        alike = defaultdict(list)
        for name in TopologicalSorter({n: p.parents for n, p in priors.items()}).static_order():
            prior = priors[name]
            depths[name] = 1 + max((depths[parent] for parent in prior.parents), default=0)
            nested = tuple((a, isinstance(prior.arguments[a], str)) for a in prior.form.arguments)
            derived = layout.slots[name] >= self.size
            alike[depths[name], prior.distribution, nested, derived].append(name)
        self._batches = []
        for (_, _, nested, _), names in sorted(alike.items()):
            columns = [([priors[name].arguments[a] for name in names], slot) for a, slot in nested]
            arguments = [
                layout.index(column) if slot else np.array(column) for column, slot in columns
            ]
            slots = positions([layout.slots[name] for name in names])
            self._batches.append(_Batch(priors[names[0]], slots, arguments, [n for _, n in nested]))
        self._products = [slots[0] for kind, slots in layout.closures if kind == "product"]
        # Most priors are parabolas in the log, and can all be evaluated at once.
        self._centre, self._slope, self._bend = self._parabolas = np.zeros((3, self.size))
        self._level, self._others = 0.0, []
        for batch in self._batches:
            if any(batch.nested) or not self._add_parabolas(batch):
                self._others.append((batch, batch.prior.form.density))

    def _add_parabolas(self, batch: _Batch) -> bool:
        found = batch.prior.form.parabola(*batch.arguments)
        if found is not None and batch.slots[0] >= self.size:
            return batch.prior.distribution == "Dirichlet"  # it is flat
        if found is not None:
            centre, self._bend[batch.slots] = found
            logp, self._slope[batch.slots], *_ = batch.prior.form.density(centre, *batch.arguments)
            self._centre[batch.slots], self._level = centre, self._level + logp.sum()
        return found is not None

    def add_gradient(self, values: Array, gradient: Array) -> float:
        """Add the log prior's gradient to a vector, and return the log prior."""
        total = self._level + density_kernels.add_parabolas(values, gradient, self._parabolas)
        for slot in self._products:  # a product is closed on the log scale, which favours no member
            total += np.log(values[slot])
            gradient[slot] += 1 / values[slot]
        for batch, density in self._others:
            logp, slope, *by_arguments = density(values[batch.slots], *batch.given(values))
            total += logp.sum()
            gradient[batch.slots] += slope
            for slots, nested, by_argument in zip(batch.arguments, batch.nested, by_arguments):
                if nested:
                    scatter_add(gradient, slots, by_argument)
        return total

    def by_row(self, values: Array) -> Array:
        """Each slot's log prior, up to a constant."""
        logs, offset = np.zeros(len(values)), values[: self.size] - self._centre
        logs[: self.size] = (self._slope + self._bend * offset) * offset
        for batch, density in self._others:
            logs[batch.slots] = density(values[batch.slots], *batch.given(values))[0]
        for slot in self._products:
            logs[slot] += np.log(values[slot])
        return logs

    def draw(self, rng: np.random.Generator, count: int, given: Array | None = None) -> Array:
        """Draws that ignore limits and order. Entries of ``given`` other than NaN are kept."""
        known, free = self._layout.constants.copy(), np.tile(self._layout.constants, (count, 1))
        known[: self.size] = np.nan if given is None else given
        for batch in self._batches:
            shape = (count, len(batch.slots))
            with np.errstate(all="ignore"):
                # Hyperparameters beyond their limits are rejected later, with their members.
                limits = batch.prior.form.arguments.values()
                arguments = [
                    np.broadcast_to(np.where(a > low, a, 1.0), shape)
                    for a, (low, _) in zip(batch.given(free), limits)
                ]
                drawn = batch.prior.form.draw(rng, *arguments)
            free[:, batch.slots] = np.where(np.isnan(known[batch.slots]), drawn, known[batch.slots])
        for kind, slots in self._layout.closures:
            if self._layout.rows[slots[0]].prior is not None:
                _close(
                    kind,
                    free,
                    slots[np.isnan(known[slots])],
                    np.nan_to_num(known[slots], nan=kind == "product"),
                )
        return free[:, : self.size]


def _close(kind: str, draws: Array, open_: Array, known: Array) -> None:
    """Turn independent draws into those of the same priors given the closure, in place."""
    x = draws[:, open_]
    if kind == "simplex":  # these are gamma variates
        x *= (1 - known.sum()) / x.sum(axis=1, keepdims=True)
    elif kind == "sum":
        x -= (x.sum(axis=1, keepdims=True) + known.sum()) / len(open_)
    else:
        x /= (x.prod(axis=1, keepdims=True) * known.prod()) ** (1 / len(open_))
    draws[:, open_] = x
