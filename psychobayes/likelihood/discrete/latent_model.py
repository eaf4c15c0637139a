"""One known group's discrete latent variables: their cells, shares and response probabilities."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from psychobayes._util.arrays import Array, positions, scatter_add
from psychobayes.data import Sample
from psychobayes.likelihood.discrete.probability_tables import Tables
from psychobayes.likelihood.population import Population
from psychobayes.likelihood.response_patterns import distinct_rows
from psychobayes.spec import Layout
from psychobayes.spec.families import Families

type Pullback = Callable[[Array, Array], None]  # (expected counts, gradient to add to)


class Support:
    """Cells that answer alike make one class. Each class has the nodes of its traits, if any."""

    def __init__(self, layout: Layout, families: Families, known: int) -> None:
        description, classes = layout.description, layout.description.classes
        assert classes is not None
        self.cells, each = classes.cells(), max(1, len(description.class_labels))
        self.groups = description.groups[known * each : (known + 1) * each]
        self.positions = known * each + np.arange(each)  # in the description's groups
        self.populations = [
            Population(layout, families, g) for g in self.groups if description.traits
        ]

        self.structure = Tables(layout, list(classes.tables.values()), self.cells, self.groups)
        every = np.arange(len(self.cells[classes.skills[0]]))
        # tables x cells: the entries whose product is a cell's share
        self.factors = np.array(
            [
                i[self.cells.get(name, 0), every]
                for name, i in zip(classes.tables, self.structure.index)
            ]
        )
        entries = (
            np.ones(self.factors.size),
            (np.tile(every, len(self.factors)), self.factors.ravel()),
        )
        self._incidence = sparse.csr_array(entries, (len(every), self.structure.size))
        self._transposed = self._incidence.T.tocsr()

        items = {n: item.table for n, item in enumerate(description.items.values()) if item.table}
        profiles, profile = distinct_rows(np.column_stack([self.cells[s] for s in classes.skills]))
        skills = dict(zip(classes.skills, profiles.T))
        self.items = Tables(layout, list(items.values()), skills, self.groups)
        responses = np.concatenate([np.zeros((0, len(profiles)), np.intp), *self.items.index])
        # `responses` is categories x classes; `classes` has the class of each cell.
        self.responses, self.classes = responses, profile
        if not classes.mixture:
            # Skills that have predictors or outcomes tell cells apart too.
            apart = list(skills) if classes.predictors else description.predicting
            keys = np.vstack([responses, *(skills[name] for name in apart)])
            columns, position = distinct_rows(keys.T)
            self.responses = np.ascontiguousarray(columns.T[: len(responses)])
            self.classes = position[profile]
        self.size = self.responses.shape[1]

        widest = max((len(item.coding.labels) for item in description.items.values()), default=0)
        self.rows, self.first_row = np.zeros((len(description.items), widest), np.intp), 0
        for population in self.populations[:1]:
            self.rows[:, : population.rows.shape[1]] = population.rows
            self.first_row = population.categories
        start = self.first_row
        for column, index in zip(items, self.items.index):
            self.rows[column, : len(index)] = start + np.arange(len(index))
            start += len(index)

        self.predictors = positions(
            [list(description.measures).index(x) for x in classes.predictors]
        )
        self.centre = np.array([description.measures[x].mean for x in classes.predictors])
        first = np.unique(self.classes, return_index=True)[1]
        levels = {name: self.cells[name][first] for name in classes.skills}
        # The log odds of the classes are x @ coefficients @ design.
        self.design = np.eye(self.size) if classes.mixture else np.array(list(levels.values()))
        rows = [
            [description.find("coefficient", y, x, group=g) for y in levels for g in self.groups]
            for x in classes.predictors
        ]
        # Classes of one variant have one distribution of the continuous variables.
        self._predicting = positions(
            [list(description.measures).index(x) for x in description.predicting]
        )
        variants = [
            self.positions[np.arange(self.size) % each],
            *(levels[x] for x in description.predicting),
        ]
        self.variants, self.variant = distinct_rows(np.column_stack(variants))
        self.coefficients = layout.index([[row and row.name for row in own] for own in rows])
        parts: list[Tables | Population] = [self.structure, self.items, *self.populations]
        self.inputs = np.concatenate([self.coefficients.ravel(), *(part.inputs for part in parts)])

    def as_variant(self, sample: Sample, variant: Array | int) -> Sample:
        """The persons, with the population and the skills of these variants."""
        own = self.variants[np.broadcast_to(variant, len(sample))]
        values = sample.values.copy()
        values[:, self._predicting] = own[:, 1:]
        return replace(sample, groups=own[:, 0], values=values)

    def cell_shares(self, values: Array) -> Array:
        """With predictors of membership, those at the predictors' means."""
        return np.exp(self._incidence @ np.log(self.structure.probabilities(values)))

    def draw_cells(self, shares: Array, classes: Array, rng: np.random.Generator) -> Array:
        """A cell within each of these classes, given the cells' shares."""
        order, sizes = np.argsort(self.classes, kind="stable"), np.bincount(self.classes)
        if len(order) == len(sizes):
            return order[classes]
        shares = np.maximum(shares, 1e-300)
        within = (shares / np.bincount(self.classes, shares)[self.classes])[order]
        # Each class's part sums to 1, so one search through all of them finds the cells.
        entry = np.searchsorted(np.cumsum(within), classes + rng.random(len(classes)))
        ends = np.cumsum(sizes)[classes]
        return order[entry.clip(ends - sizes[classes], ends - 1)]

    def shares(self, values: Array, data: Array) -> tuple[Array, Pullback]:
        """Each class's prior probability: in one row, or with predictors, in one for each person.

        ``data`` holds the persons' measures. A missing predictor counts as its mean.
        """
        flat, back = self.structure.linearize(values)
        cells = np.exp(self._incidence @ np.log(flat))
        shares = base = np.bincount(self.classes, cells, self.size)
        if len(self.predictors):
            x = np.nan_to_num(data[:, self.predictors] - self.centre)
            logits = x @ (values[self.coefficients] @ self.design)
            shares = base * np.exp(logits - logits.max(axis=1, keepdims=True))
            shares /= shares.sum(axis=1, keepdims=True)

        def pullback(counts: Array, gradient: Array) -> None:
            if len(self.predictors):
                counts = counts - shares * counts.sum(axis=1, keepdims=True)
                scatter_add(gradient, self.coefficients, x.T @ counts @ self.design.T)
            by_share = counts.sum(axis=0) / np.maximum(base, 1e-300)
            back(self._transposed @ (by_share[self.classes] * cells), gradient)

        return np.atleast_2d(shares), pullback

    def table(self, values: Array, z: Array) -> tuple[Array, Pullback]:
        """P(category | class and node): one row a category, and the nodes within the classes."""
        flat, back = self.items.linearize(values)
        table, count = flat[self.responses], z.shape[1]
        parts = [population.linearize(values, z) for population in self.populations]
        if parts:
            traits = np.exp(np.concatenate([own for own, _ in parts], axis=1))
            table = np.concatenate([traits, table.repeat(count, axis=1)])

        def pullback(counts: Array, gradient: Array) -> None:
            if parts:
                counts = counts.reshape(len(counts), self.size, count)
                for k, (_, own) in enumerate(parts):
                    own(counts[: self.first_row, k], gradient)
                counts = counts[self.first_row :].sum(axis=-1)
            back(np.bincount(self.responses.ravel(), counts.ravel(), len(flat)), gradient)

        return table, pullback


def supports(layout: Layout, families: Families) -> list[Support]:
    known = max(1, len(layout.description.group_labels))
    return [Support(layout, families, n) for n in range(known)]
