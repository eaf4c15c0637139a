"""Metropolis-Hastings updates of parameters, many independent members at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError, listing
from psychobayes.inference.gibbs.factor_graph import Members, Target
from psychobayes.inference.gibbs.state import State, Step, acceptance

_RESHAPED_AT = (0, 25, 100, 250)  # sweeps of the warm-up
_MOST_CROSSED = 60  # parameters of a member whose curvature is taken in every pair


class Update(Step):
    """Proposes new values for a batch of members, and accepts or rejects each.

    The prior is always evaluated, so whatever is proposed, it is the prior in force.
    """

    from_likelihood = False  # the proposal is proportional to it, so that it cancels

    def __init__(self, target: Target, members: Members) -> None:
        self.target, self.members, self.block = target, members, target.name_of(members)
        self.touched = target.owners(members)
        self.judged = self.touched[:1] if self.from_likelihood else self.touched

    def propose(self, state: State, rng: np.random.Generator) -> tuple[Array, Array | float]:
        """The members' new values, and for each, log q(old | new) - log q(new | old)."""
        raise NotImplementedError

    def learn(self, state: State, chances: Array) -> None:
        """Adapt to these chances of acceptance. It is called during the warm-up only."""

    def changes(self, state: State, new: Array) -> tuple[Array, Array, list[Array]]:
        """Each member's change in log density, with the values and parts behind it."""
        values, count = state.values.copy(), len(new)
        values[self.members] = new
        self.target.derived(values)
        total, found = np.zeros(count + 1), []
        for terms, owner in self.judged:
            found.append(terms.parts(state, values))
            change, within = found[-1] - state.current(terms), terms.owners(state)
            change = change if within is None else np.bincount(within, change, len(owner))
            total += np.bincount(owner, change, count + 1)
        return total[:count], values, found

    def __call__(self, state: State, rng: np.random.Generator) -> float:
        new, correction = self.propose(state, rng)
        change, values, parts = self.changes(state, new)
        chances = acceptance(change + correction)
        accepted = np.append(rng.random(len(new)) < chances, False)
        if count := np.count_nonzero(accepted):
            rejected = self.members[~accepted[:-1]]
            values[rejected] = state.values[rejected]
            state.values = self.target.derived(values)
            for (terms, owner), own in zip(self.judged, parts):
                within, taken = terms.owners(state), accepted[owner]
                taken = taken if within is None else taken[within]
                state.parts[terms.key] = np.where(taken, own, state.parts[terms.key])
            for terms, _ in self.touched[len(self.judged) :]:
                state.parts.pop(terms.key, None)
        if state.tuning:
            self.learn(state, chances)
        return count / len(new)


class RandomWalk(Update):
    """Normal steps, on the log or logit scale where a parameter has limits.

    Their shape follows the conditional posterior's curvature, and their size is tuned to the best
    acceptance rate (Gelman, Roberts & Gilks 1996).
    """

    update = "random-walk Metropolis"
    tunable = True
    shape: Array | None = None  # a root of the covariance, if it is known

    def __init__(self, target: Target, members: Members, why: str) -> None:
        super().__init__(target, members)
        lower, upper = target.prior.lower[members], target.prior.upper[members]
        self.why = why
        self._both = np.isfinite(lower) & np.isfinite(upper)
        self._plain = np.isinf(lower) & np.isinf(upper)
        self._origin = np.where(np.isfinite(lower), lower, np.where(self._plain, 0, upper))
        self._width = np.where(np.isfinite(lower), 1.0, -1.0)
        self._width[self._plain] = target.typical[members][self._plain]
        self._width[self._both] = upper[self._both] - lower[self._both]
        self._unbounded = bool(self._plain.all())

    def unconstrained(self, values: Array) -> Array:
        x = (values[..., self.members] - self._origin) / self._width
        if self._unbounded:
            return x
        return np.where(self._plain, x, np.log(x) - np.where(self._both, np.log1p(-x), 0))

    def moved(self, state: State, step: Array) -> tuple[Array, Array | float]:
        """The values one step away, and the change in the log Jacobian."""
        if self._unbounded:
            return state.values[self.members] + self._width * step, 0.0
        old = self.unconstrained(state.values)
        new = old + step
        x = np.where(self._plain, new, np.where(self._both, special.expit(new), np.exp(new)))
        bend = 2 * self._both * (np.logaddexp(0, new) - np.logaddexp(0, old))
        return self._origin + self._width * x, (step * ~self._plain - bend).sum(axis=1)

    def propose(self, state: State, rng: np.random.Generator) -> tuple[Array, Array | float]:
        noise: Any = rng.standard_normal(self.members.shape)
        if self.scale is not None:
            return self.moved(state, self.scale * noise)
        if self.key not in state.scales or (state.tuning and state.sweeps in _RESHAPED_AT):
            size = np.full(len(noise), math.log(2.38 / noise.shape[1] ** 0.5))
            state.scales[self.key] = [size, self._shape(state)]
        size, shape = state.scales[self.key]
        return self.moved(state, np.exp(size)[:, None] * np.matvec(shape, noise))

    def learn(self, state: State, chances: Array) -> None:
        if self.scale is None:
            own, best = state.scales[self.key], 0.234 + 0.206 / self.members.shape[1]
            own[0] = state.adapt(own[0], chances, best)

    def _shape(self, state: State) -> Array:
        """A root of each member's conditional covariance, by second differences."""
        if self.shape is not None:
            return self.shape
        (count, size), h = self.members.shape, 1e-3

        def bend(direction: Array) -> Array:
            ends = (self.moved(state, np.tile(x * direction, (count, 1))) for x in (h, -h))
            return -np.sum([self.changes(state, x)[0] + jacobian for x, jacobian in ends], 0) / h**2

        units, curvature = np.eye(size), np.zeros((count, size, size))
        for i in range(size):
            curvature[:, i, i] = bend(units[i])
        for i, j in combinations(range(size if size <= _MOST_CROSSED else 0), 2):
            cross = bend(units[i] + units[j]) - curvature[:, i, i] - curvature[:, j, j]
            curvature[:, i, j] = curvature[:, j, i] = cross / 2
        curvature[~np.isfinite(curvature).all(axis=(1, 2))] = 100 * units  # at an order's edge
        bends, axes = np.linalg.eigh(curvature)
        return axes / np.sqrt(np.maximum(np.abs(bends), 0.25))[:, None] @ axes.mT


@dataclass(frozen=True)
class Proposal:
    """Your own proposal q for ``sampler="metropolis"`` (Hastings 1970).

    A move is accepted with chance min(1, p(new) q(old | new) / (p(old) q(new | old))). Values are
    Series of the free parameters, on their own scales. Those beyond a limit are rejected.

    Parameters
    ----------
    draw
        ``draw(current, rng)`` returns the proposed values. Use only that generator.
    log_density
        ``log_density(proposed, current)`` returns log q(proposed | current), up to a constant; or
        the text ``"symmetric"``.

    Examples
    --------
    >>> box = Proposal(lambda x, rng: x + rng.uniform(-0.1, 0.1, len(x)), "symmetric")
    """

    draw: Callable[[pd.Series, np.random.Generator], Any]
    log_density: Callable[[pd.Series, pd.Series], Any] | str

    def __post_init__(self) -> None:
        if not callable(self.draw) or not (
            callable(self.log_density) or self.log_density == "symmetric"
        ):
            raise ModelError(
                "Proposal takes a function draw(current, rng), and either a function "
                "log_density(proposed, current) or 'symmetric'."
            )


class Proposed(Update):
    update = "Metropolis-Hastings"
    why = "it is your own proposal"

    def __init__(self, target: Target, members: Members, proposal: Proposal) -> None:
        super().__init__(target, members)
        self.proposal = proposal
        self.names = pd.Index([target.layout.free[slot].name for slot in members[0]])

    def propose(self, state: State, rng: np.random.Generator) -> tuple[Array, Array | float]:
        old = pd.Series(state.values[self.members[0]], self.names)
        new, density = self.proposal.draw(old.copy(), rng), self.proposal.log_density
        if isinstance(new, pd.Series) and not new.index.equals(self.names):
            new = new[self.names] if set(new.index) == set(self.names) else ()
        if np.shape(new) != old.shape:
            raise ModelError(
                f"The proposal must return one value for each of {listing(self.names)}."
            )
        new = pd.Series(np.asarray(new, float), self.names)
        if isinstance(density, str):
            return new.to_numpy()[None], 0.0
        logs = (np.sum(np.asarray(density(a, b), float)) for a, b in ((old, new), (new, old)))
        return new.to_numpy()[None], float(np.subtract(*logs))
