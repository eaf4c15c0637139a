"""Discrete latent variables, as a Bayesian network of probability tables."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array

SHARES = ("share", "share_at_mean")


@dataclass
class Table:
    """The distribution of a discrete variable, for each combination of its parents' levels.

    An entry names one parameter a category; or with `logits`, the logit of lying above each
    boundary.
    """

    parents: list[str]
    entries: dict[str, list[str]]  # by `key`
    logits: bool = False

    @staticmethod
    def key(levels: object) -> str:
        return ",".join(map(str, np.ravel(levels).tolist()))  # type: ignore[call-overload]


@dataclass
class Classes:
    """The probability of a cell, one level of each variable, is the product of the `tables`.

    In a `mixture` there is one variable, and each of its classes has its own copies of some
    parameters, as a group does. A table under a name that is no variable's has one probability
    for each of its parents' combinations, and rules out those that it lacks.
    """

    name: str
    variables: dict[str, list[str]]  # the levels of each
    tables: dict[str, Table] = field(default_factory=dict)
    mixture: bool = False
    points: dict[str, list[float]] = field(default_factory=dict)  # of a trait held on a grid
    predictors: list[str] = field(default_factory=list)  # of membership, or of skills
    later: list[str] = field(default_factory=list)  # outcomes that are fitted in a second step
    exchangeable: list[list[int]] = field(default_factory=list)  # classes that only labels part
    ties: list[list[str]] = field(default_factory=list)  # profiles that no item tells apart
    notes: list[str] = field(default_factory=list)

    @property
    def skills(self) -> list[str]:
        """The variables that are truly discrete."""
        return [name for name in self.variables if name not in self.points]

    def cells(self) -> dict[str, Array]:
        """Each variable's level in every possible cell."""
        sizes = [len(levels) for levels in self.variables.values()]
        cells = dict(zip(self.variables, np.indices(sizes).reshape(len(sizes), -1)))
        for table in (table for name, table in self.tables.items() if name not in cells):
            rows = np.column_stack([cells[parent] for parent in table.parents])
            possible = np.array([Table.key(row) in table.entries for row in rows])
            cells = {name: levels[possible] for name, levels in cells.items()}
        return cells

    def codes(self) -> dict[str, Array]:
        """`cells` as users see them in draws: classes count from 1, and a trait has its values."""
        return {
            name: np.take(self.points[name], levels)
            if name in self.points
            else levels + self.mixture
            for name, levels in self.cells().items()
        }


def profile_label(levels: object) -> str:
    """One digit a skill, in the order in which the model has them."""
    return Table.key(levels).replace(",", "")


def level_column(classes: Classes, levels: list[str], positions: Array) -> Array | pd.Categorical:
    """Levels as a column for users: numbers if they are, and else an ordered Categorical."""
    if classes.mixture or levels == [str(n) for n in range(len(levels))]:
        return np.array(levels, int)[positions]
    return pd.Categorical.from_codes(positions, levels, ordered=True)
