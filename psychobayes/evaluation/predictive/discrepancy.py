"""What a predictive check measures."""

from typing import Any

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.evaluation.predictive.replicates import Data, Replicator


class Discrepancy:
    """A vector of statistics of a data set. Unless `two_sided`, only large ones show misfit.

    One that compares a table with its expectation learns that from further replicates.

    ``comparison`` names the data that it gets when values are missing:

    - ``"completed"``: missing values imputed, against complete replicates.
    - ``"completed_subsample"``: the same, for a random subset of persons if memory requires it.
    - ``"observed"``: observed values, against replicates with the same missing-data pattern. This
      requires a statistic whose null distribution does not depend on the missing-data mechanism.
    - ``"residual"``: observed responses, against new responses by the same persons.
    - ``"padded_residual"``: the same, with short tests imputed up to a common length.
    """

    of = "total"  # or of each "item", "variable", "pair" of either, or "person"
    needs = "items"  # or "measures", "normal", "variables", "groups", "clusters"
    comparison = "completed_subsample"
    two_sided = False
    drawn = False  # it depends on the draw of the parameters
    given_persons = False  # and on the persons' latent variables
    labels: pd.Index

    def __init__(self, source: Replicator) -> None:
        self.source, self.count = source, len(source.items)
        names = source.names[: self.count if self.needs == "items" else None]
        self.pairs = np.nonzero(np.triu(source.observed_pairs[: len(names), : len(names)], 1))
        if self.of == "pair":
            self.labels = pd.MultiIndex.from_arrays(
                np.array(names, object)[np.array(self.pairs)], names=["a", "b"]
            )
        else:
            own = {"total": ["all"], "person": source.sample.index}.get(self.of, names)
            self.labels = own if isinstance(own, pd.Index) else pd.Index(own, name=self.of)
        self.total: Any = 0.0
        self.pilots = 0

    def __call__(self, data: Data) -> Array:
        raise NotImplementedError

    def table(self, data: Data) -> Array | None:
        return None

    def learn(self, data: Data) -> None:
        if (table := self.table(data)) is not None:
            self.total, self.pilots = self.total + table.astype(float), self.pilots + 1

    @property
    def expected(self) -> Array:
        return self.total / self.pilots
