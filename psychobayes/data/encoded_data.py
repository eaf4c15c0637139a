"""Coded responses: the only form of the data that numerical code sees."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array

MISSING = -1


@dataclass(frozen=True)
class Reading:
    """The columns that had a special role, so that later frames are read the same way."""

    person: str | None = None
    counts: str | None = None
    weights: str | None = None


@dataclass(frozen=True)
class Sample:
    """One row for each row of the user's data, in the same order."""

    index: pd.Index
    codes: Array  # rows x items; category positions, or MISSING
    counts: Array  # persons behind each row
    weights: Array  # sampling weights, with mean 1 over persons
    groups: Array  # position of each row's group
    values: Array  # rows x measures; NaN where missing
    clusters: Array  # position of each row's cluster

    def __len__(self) -> int:
        return len(self.index)

    @property
    def frequencies(self) -> Array:
        """How much each row counts in the likelihood."""
        return self.counts * self.weights

    @property
    def weighted(self) -> bool:
        return bool((self.weights != 1).any())

    def take(self, rows: Array) -> Sample:
        arrays = {name: array[rows] for name, array in vars(self).items()}
        return Sample(**arrays)

    def persons(self) -> Sample:
        """One row a person: each row repeated by its count."""
        expanded = self.take(np.repeat(np.arange(len(self)), self.counts))
        if (self.counts != 1).any():
            expanded.counts[:], expanded.clusters[:] = 1, np.arange(len(expanded))
        return expanded
