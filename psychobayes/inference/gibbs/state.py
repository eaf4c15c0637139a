"""Where a chain stands, and the two things that a sampling scheme is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from psychobayes._util.arrays import Array

# Latent responses tie each draw to the last. A normal draw that correlates negatively with the
# value before it is as exact, and undoes about half of that (Adler 1981; Neal 1998).
OVER_RELAXATION = -0.8


@dataclass
class State:
    """All that differs between chains. A scheme itself never changes."""

    values: Array  # of the layout
    nodes: Array  # nodes x persons, in the order of `System`, on the working scale
    cells: Array  # each person's cell of the discrete latent variables
    members: Array  # each person's position in the description's groups
    sweeps: int = 0
    divergences: int = 0
    tuning: bool = True
    scales: dict[int, Any] = field(default_factory=dict)  # of proposals, by step
    parts: dict[int, Array] = field(default_factory=dict)  # of the log density, by terms
    statistics: dict[object, Any] = field(default_factory=dict)  # of the persons
    augmented: dict[int, Any] = field(default_factory=dict)  # by terms; good for one sweep

    def current(self, terms: Terms) -> Array:
        if terms.key not in self.parts:
            self.parts[terms.key] = terms.parts(self, self.values)
        return self.parts[terms.key]

    def statistic(self, key: object, compute: Callable[[State], Any]) -> Any:
        if key not in self.statistics:
            self.statistics[key] = compute(self)
        return self.statistics[key]

    def persons_moved(self, kept: tuple[int, ...] = ()) -> None:
        self.statistics = {}
        self.parts = {key: own for key, own in self.parts.items() if key in (Terms.PRIOR, *kept)}

    def adapt(self, log_scale: Any, chance: Any, target: float) -> Any:
        """Stochastic approximation towards an acceptance rate (Robbins & Monro 1951)."""
        return log_scale + (chance - target) * 2 / (self.sweeps + 4) ** 0.6


class Terms:
    """Additive terms of the log density, given the persons. Each depends on a few values.

    Given any augmented data, a term is quadratic in its `linear` inputs, and has the form
    count * log(p) or count * log(1 - p) in its `counted` ones.
    """

    PRIOR = 0
    key = PRIOR
    inputs: list[Array]  # by term
    linear: Array | None = None  # terms x inputs
    counted: tuple[Array, Array] | None = None  # slots, and whether each counts as 1 - p

    def parts(self, state: State, values: Array) -> Array:
        """One value a term; or more, which `owners` sorts into terms."""
        raise NotImplementedError

    def owners(self, state: State) -> Array | None:
        return None

    def apart_from(self, form: str) -> Array:
        """The inputs that enter otherwise than as ``"linear"``, ``"counted"`` or ``"spread"``."""
        return np.concatenate(self.inputs)

    def quadratic(self, state: State) -> tuple[Array, Array]:
        """The gradient and precision, by term and `linear` input."""
        raise NotImplementedError

    def counts(self, state: State) -> Array:
        raise NotImplementedError


class Step:
    """One part of a sweep. It leaves the posterior as it is."""

    key: int
    block: str
    update: str
    why: str
    tunable = False  # it has a proposal whose SD users may give
    scale: float | None = None

    def __call__(self, state: State, rng: np.random.Generator) -> float:
        """Move the state, and return the share of proposals that it accepted."""
        raise NotImplementedError


def acceptance(log_ratio: Any) -> Any:
    """The chance of accepting. An impossible proposal may come as NaN."""
    return np.exp(np.minimum(np.fmax(log_ratio, -np.inf), 0.0))
