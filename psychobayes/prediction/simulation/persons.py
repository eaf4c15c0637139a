"""Persons and their coded answers, as arrays."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from psychobayes._util.arrays import Array, draw_columns, positions
from psychobayes.errors import ModelError
from psychobayes.likelihood import System, supports, systems
from psychobayes.likelihood.item_blocks import ItemSet, item_sets
from psychobayes.prediction.simulation.observed_entries import Cells
from psychobayes.spec import Layout
from psychobayes.spec.families import Families

_CHUNK = 50_000  # cells


class Persons(NamedTuple):
    nodes: Array  # nodes x persons, in the order of `System`
    members: Array  # each one's position in the description's groups
    cells: Array  # of the discrete latent variables


class Simulator:
    """Chances are categories x cells, padded with zeros."""

    def __init__(self, layout: Layout, families: Families) -> None:
        self.description = description = layout.description
        self.systems = systems(layout)
        self.supports = supports(layout, families) if description.classes else []
        names, items = list(description.items), description.items.values()
        by_group = (
            item_sets(layout, families, g, self.systems[0].nodes) for g in description.groups
        )
        self.sets = [ItemSet.joined(same) for same in zip(*by_group)]
        self.sizes = positions([len(item.coding.labels) for item in items])
        self.reports = {n: layout.report_slots(i) for n, i in enumerate(items) if i.source}
        # A report begins with the chances of the answer that it is of.
        self._sources = positions([names.index(item.source or item.name) for item in items])
        self._owners, self._places = np.full((2, len(names)), -1)  # in `sets`; -1 for classes
        for n, own in enumerate(self.sets):
            self._owners[own.columns], self._places[own.columns] = n, range(len(own.columns))

    def persons(
        self,
        values: Array,
        x: Array,
        groups: Array,
        clusters: Array,
        rng: np.random.Generator,
        latents: Array | None = None,
    ) -> Persons:
        """New ones, with the covariates in ``x``."""
        x, cells, members = x.copy(), np.zeros(len(x), np.intp), groups.copy()
        for known, support in enumerate(self.supports):
            rows, shares = np.flatnonzero(groups == known), support.cell_shares(values)
            if len(support.predictors):
                classes = draw_columns(support.shares(values, x[rows])[0], rng)
                cells[rows] = support.draw_cells(shares, classes, rng)
            else:
                cells[rows] = rng.choice(len(shares), len(rows), p=shares / shares.sum())
            members[rows] = support.positions[cells[rows] % len(support.positions)]
            for name in self.description.predicting:
                x[rows, self.systems[0].place[name]] = support.cells[name][cells[rows]]
        return Persons(self.draw_nodes(values, x, members, clusters, rng, latents), members, cells)

    def draw_nodes(
        self,
        values: Array,
        x: Array,
        members: Array,
        clusters: Array,
        rng: np.random.Generator,
        latents: Array | None = None,
    ) -> Array:
        """nodes x persons, given each person's group and class, and the covariates in ``x``."""
        nodes = np.ones((len(self.systems[0].between), len(x)))
        for group, system in enumerate(self.systems if len(nodes) > 1 else ()):
            own = members == group if self.systems[1:] else slice(None)
            given = None if latents is None else latents[own]
            nodes[:, own] = _draw_nodes(system, values, x[own], given, clusters[own], rng)
        return nodes

    def codes(self, values: Array, persons: Persons, rng: np.random.Generator) -> Array:
        """Their answers to every item, as persons x items."""
        codes = np.empty((len(self.sizes), len(persons.members)), np.int8)
        step = max(1, 20 * _CHUNK // codes.shape[1])
        for columns in np.split(np.arange(len(codes)), range(step, len(codes), step)):
            cells = Cells(np.ones((len(columns), codes.shape[1]), bool))
            codes[columns] = cells.table(
                draw_columns(self.chances(values, persons, cells, columns).T, rng)
            )
        for column, slots in self.reports.items():
            table = special.softmax(values[slots], axis=2)
            codes[column] = draw_columns(table[persons.members, codes[self._sources[column]]], rng)
        return codes.T

    def chances(self, values: Array, persons: Persons, cells: Cells, columns: Array) -> Array:
        """Given the persons' latent variables. The cells' variables are these items."""
        chances = np.zeros((self.sizes.max(initial=1), len(cells)), np.float32)
        sources = self._sources[columns]
        owners, places = self._owners[sources], self._places[sources]
        table, classes = self._of_classes(values, persons) if -1 in owners else (chances, places)
        for owner, run in _runs(owners, cells):
            rows, own = cells.persons[run].astype(np.intp), cells.variables[run].astype(np.intp)
            if owner < 0:
                found = table.reshape(len(table), -1).take(
                    columns[own] * table.shape[2] + classes[rows], 1
                )
            else:
                items, copies = self.sets[owner], places[own]
                if self.systems[1:]:
                    copies += len(items.columns) * persons.members[rows]
                found = items.chances(values, persons.nodes, rows, copies)
            chances[: len(found), run] = found
        for column, run in zip(columns, map(slice, cells.starts, cells.starts[1:])):
            if column in self.reports:
                table = special.softmax(values[self.reports[column]], axis=2)
                table = table[persons.members[cells.persons[run]]]
                found = np.einsum("kn,nkr->rn", chances[: table.shape[1], run], table)
                chances[: len(found), run], chances[len(found) :, run] = found, 0
        return chances

    def _of_classes(self, values: Array, persons: Persons) -> tuple[Array, Array]:
        """categories x items x the classes of all known groups; and each person's among them."""
        tables, classes, start = [], [], 0
        for support in self.supports:
            table = support.table(values, np.zeros((len(self.description.traits), 1)))[0]
            tables.append(table[support.rows.T])
            classes.append(start + support.classes)
            start += support.size
        real = np.arange(len(tables[0]))[:, None] < self.sizes
        known = persons.members // len(self.supports[0].positions)
        return np.dstack(tables) * real[..., None], np.array(classes)[known, persons.cells]


def _runs(owners: Array, cells: Cells) -> Iterator[tuple[int, slice]]:
    """Short runs of cells whose variables have one owner."""
    for first, last in pairwise(np.flatnonzero(np.diff(owners, prepend=-2, append=-2))):
        for start in range(cells.starts[first], cells.starts[last], _CHUNK):
            yield owners[first], slice(start, min(start + _CHUNK, cells.starts[last]))


def _draw_nodes(
    system: System,
    values: Array,
    x: Array,
    latents: Array | None,
    clusters: Array,
    rng: np.random.Generator,
) -> Array:
    """Every node's value, as nodes x persons, given the covariates and any latent values."""
    paths, spread = system.matrices(values)
    sources = system.draw_residuals(spread, clusters, rng)
    sources[:, -1], sources[:, system.covariates] = 1, x[:, system.covariates]
    paths[system.covariates] = 0
    if latents is not None:
        if np.delete(spread[system.latents], system.latents, axis=1).any():
            raise ModelError("latents= cannot be given where a factor covaries with a column.")
        sources[:, system.latents], paths[system.latents] = latents, 0
    return system.solve(paths, sources.T)
