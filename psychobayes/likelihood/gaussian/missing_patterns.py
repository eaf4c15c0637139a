"""Sorts clusters by which values they have. Without clusters, each person is one."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.likelihood.response_patterns import distinct_rows


@dataclass(frozen=True)
class Block:
    """Persons with one pattern of observed columns, in clusters that have equally many."""

    columns: Array
    rows: Array  # clusters x persons
    between: bool = False  # the cluster's own variables, read from one of its rows

    def values(self, data: Array) -> Array:
        return data[self.rows[..., None], self.columns]


@dataclass(frozen=True)
class Design:
    """Clusters of one shape. Given the model, a cluster's block means are jointly normal, and
    independent of each person's deviation from their block's mean."""

    blocks: list[Block]

    @property
    def columns(self) -> Array:
        return np.concatenate([block.columns for block in self.blocks])

    @property
    def owners(self) -> Array:
        """The block of each entry of `columns`."""
        return np.repeat(np.arange(len(self.blocks)), [len(b.columns) for b in self.blocks])

    @property
    def shares(self) -> Array:
        """For each entry, the share of the within covariance that is left in a block's mean."""
        return 1 / np.array([block.rows.shape[1] for block in self.blocks])[self.owners]

    def covariance(self, within: Array, between: Array) -> Array:
        """Of the block means. Leading axes are kept."""
        cells = ..., *np.ix_(self.columns, self.columns)
        return between[cells] + within[cells] * self.shares * (self.owners[:, None] == self.owners)

    def means(self, data: Array) -> Array:
        """clusters x `columns`"""
        return np.concatenate([block.values(data).mean(axis=1) for block in self.blocks], axis=1)


def designs(observed: Array, rows: Array, clusters: Array | None, between: Array) -> list[Design]:
    """The designs of these rows. ``between`` marks the columns that belong to clusters."""
    if not len(rows):
        return []
    patterns, position = distinct_rows(observed[rows] & ~between)
    columns = [np.flatnonzero(pattern) for pattern in patterns]
    if clusters is None:
        return [Design([Block(c, own[:, None])]) for c, own in zip(columns, _split(rows, position))]
    order = np.argsort(position, kind="stable")
    alike = defaultdict(list)
    for members in _split(order, np.unique(clusters[rows], return_inverse=True)[1][order]):
        own = np.flatnonzero(observed[rows[members[0]]] & between)
        alike[tuple(position[members].tolist()), tuple(own.tolist())].append(rows[members])
    found = []
    for (kinds, extra), members_ in alike.items():
        table = np.array(members_)
        blocks = [Block(columns[k], table[:, np.equal(kinds, k)]) for k in sorted(set(kinds))]
        found.append(Design([*blocks, Block(np.array(extra, np.intp), table[:, :1], between=True)]))
    return found


def _split(rows: Array, labels: Array) -> list[Array]:
    return np.split(rows[np.argsort(labels, kind="stable")], np.cumsum(np.bincount(labels))[:-1])
