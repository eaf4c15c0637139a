"""Probability tables, given each person's cell."""

from collections.abc import Callable

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.inference.gibbs.state import State, Terms
from psychobayes.likelihood import Support
from psychobayes.likelihood.discrete.probability_tables import Tables


class TableTerms(Terms):
    """One term for each distinct entry: its count times its log."""

    def __init__(self, tables: Tables, count: Callable[[State], Array]) -> None:
        self.tables, self._count = tables, count
        self.inputs = [*tables.direct[:, None], *tables.logits.T]
        self.counted = tables.direct, np.zeros(len(tables.direct), bool)

    def apart_from(self, form: str) -> Array:
        return self.tables.logits.ravel() if form == "counted" else self.tables.inputs

    def parts(self, state: State, values: Array) -> Array:
        return state.statistic(self.key, self._count) * np.log(self.tables.probabilities(values))

    def counts(self, state: State) -> Array:
        return state.statistic(self.key, self._count)[: len(self.tables.direct)]


class MembershipTerm(Terms):
    """The multinomial logit of the classes on their predictors."""

    def __init__(self, support: Support, rows: Array, data: Array) -> None:
        self.support, self.rows, self.data = support, rows, data
        self.inputs = [np.append(support.structure.inputs, support.coefficients)]

    def parts(self, state: State, values: Array) -> Array:
        shares = self.support.shares(values, self.data)[0]
        return np.log(shares[np.arange(len(shares)), state.cells[self.rows]]).sum(keepdims=True)


def class_terms(support: Support, sample: Sample, rows: Array, tabled: Array) -> list[Terms]:
    """Those of one known group. ``tabled`` marks the items that depend on the cell alone."""
    codes = sample.codes[rows]
    person, item = np.nonzero((codes >= 0) & tabled)
    answers = (support.rows[item, codes[person, item]] - support.first_row) * support.size

    def cells(state: State) -> Array:
        entries = support.factors[:, state.cells[rows]].ravel()
        return np.bincount(entries, minlength=support.structure.size)

    def responses(state: State) -> Array:
        classes, table = support.classes[state.cells[rows]], support.responses.ravel()
        counts = np.bincount(answers + classes[person], minlength=len(table))
        return np.bincount(table, counts, support.items.size)

    found: list[Terms] = [TableTerms(support.items, responses)] * bool(tabled.any())
    if len(support.predictors):
        return [MembershipTerm(support, rows, sample.values[rows]), *found]
    return [TableTerms(support.structure, cells), *found]
