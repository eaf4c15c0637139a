"""The answers to a set of items, given each person's own variables."""

from collections import defaultdict

import numpy as np
from scipy import sparse

from psychobayes._util.arrays import NUMPY, Array, scatter_add
from psychobayes.likelihood.item_blocks import ItemSet
from psychobayes.spec import Layout
from psychobayes.spec.families.base import IMPOSSIBLE


class Answers:
    """``sets`` holds the same items in each population, and ``members`` each person's.

    A cell has an answer, or reports of one. With reports, the true category is summed out.
    """

    def __init__(self, layout: Layout, sets: list[ItemSet], codes: Array, members: Array) -> None:
        description, self.items = layout.description, ItemSet.joined(sets)
        columns, names = self.items.columns, list(description.items)
        reports, seen = defaultdict(list), codes[:, columns] >= 0
        for column, item in enumerate(description.items.values()):
            if item.source and item.table and names.index(item.source) in columns:
                own = columns.tolist().index(names.index(item.source))
                seen[:, own] |= codes[:, column] >= 0
                reports[len(item.coding.labels)].append((column, own, layout.report_slots(item)))
        self.persons, own = map(np.ascontiguousarray, np.nonzero(seen))
        self.copies = own + len(columns) * members[self.persons]
        self.codes = codes[self.persons, columns[own]].astype(np.intp)
        self._ones = np.ones(len(own))
        # For each size of report: its logits' slots, and which of them each cell has shown.
        self.reports: list[tuple[Array, sparse.csr_array]] = []
        for size, some in reports.items():
            blocks = []
            for column, source, slots in some:
                cells = np.flatnonzero((own == source) & (codes[self.persons, column] >= 0))
                shown = members[self.persons[cells]] * size + codes[self.persons[cells], column]
                shape = len(own), len(slots) * size
                blocks.append(sparse.csr_array((np.ones(len(cells)), (cells, shown)), shape))
            stacked = np.concatenate([slots for *_, slots in some]).transpose(2, 0, 1)
            self.reports.append((stacked, sparse.hstack(blocks).tocsr()))
        self.inputs = np.concatenate(
            [self.items.inputs.ravel(), *(s.ravel() for s, _ in self.reports)]
        )

    def add_gradient(
        self, values: Array, x: Array, gradient: Array, by_x: Array, weights: Array | None
    ) -> Array:
        """Add to the weighted gradients by values and x. Returns each person's log-likelihood."""
        weights = self._ones if weights is None else weights[self.persons]
        items, persons, copies, count = self.items, self.persons, self.copies, x.shape[1]
        theta = items.theta(values, x, persons, copies)
        p = {name: values[slots] for name, slots in items.slots.items()}
        if self.reports:
            logs, parts = self._given_reports(values, theta, p, gradient, weights)
        else:
            logs, parts = items.family.linearize_chosen(
                theta, p, copies, self.codes, len(items.rows), weights
            )
        for name, slots in items.slots.items():
            scatter_add(gradient, slots, parts[name])
        for n, node in enumerate(items.nodes):
            by_node = parts["theta"] if items.family.compensatory else parts["theta"][n]
            if items.weights is not None:
                slots = items.weights[n]
                by_weight = np.bincount(copies, by_node * x[node][persons], len(slots))
                scatter_add(gradient, slots, by_weight)
                by_node = by_node * values[slots][copies]
            by_x[node] += np.bincount(persons, by_node, count)
        return np.bincount(persons, logs, count)

    def _given_reports(
        self, values: Array, theta: Array, p: dict[str, Array], gradient: Array, weights: Array
    ) -> tuple[Array, dict[str, Array]]:
        categories = np.arange(len(self.items.rows))[:, None]
        evidence = np.where((self.codes < 0) | (self.codes == categories), 0.0, IMPOSSIBLE)
        tables = [NUMPY.log_softmax(values[slots]) for slots, _ in self.reports]
        for table, (_, shown) in zip(tables, self.reports):
            evidence += (shown @ table.swapaxes(0, 1).reshape(-1, len(categories))).T
        logs, posterior, parts = self.items.family.linearize_cells(
            theta, p, self.copies, evidence, weights
        )
        for table, (slots, shown) in zip(tables, self.reports):
            counts = (posterior @ shown).T.reshape(-1, len(table), len(categories)).swapaxes(0, 1)
            scatter_add(gradient, slots, counts - counts.sum(axis=0) * np.exp(table))
        return logs, parts
