"""One group's model: the distribution of its latent variables, and its items."""

import copy
from collections.abc import Callable, Container
from dataclasses import replace
from functools import partial

import numpy as np

from psychobayes._util.arrays import Array, positions, scatter_add
from psychobayes.data import MISSING
from psychobayes.likelihood.item_blocks import item_sets
from psychobayes.likelihood.ram_model import System
from psychobayes.spec import Layout, Parameter
from psychobayes.spec.families import Families


class Population:
    """The traits are ``mean + cholesky(covariance) @ z``, with z standard normal.

    Where equations explain them, that is their distribution over all persons, and `system` holds
    the equations. By default it has all traits, and all their items.
    """

    def __init__(
        self,
        layout: Layout,
        families: Families,
        group: str | None,
        traits: list[str] | None = None,
        only: Container[str] | None = None,
    ) -> None:
        description = layout.description
        self.traits = traits = description.traits if traits is None else traits

        def slot(row: Parameter | None) -> int:
            return int(layout.index(row and row.name))

        def entry(a: str, b: str) -> Parameter | None:
            if a == b:
                return description.find("variance", a, group=group)
            return description.covariance(a, b, group)

        self.mean = positions([slot(description.find("mean", a, group=group)) for a in traits])
        self.covariance = positions([[slot(entry(a, b)) for b in traits] for a in traits])
        self.system = System(layout, group) if description.structured else None
        self.sets = item_sets(layout, families, group, traits, only)
        self.categories = sum(items.rows.size for items in self.sets)
        # items x categories: each response's row in `table`
        widest = max((len(items.rows) for items in self.sets), default=0)
        self.rows = np.zeros((len(description.items), widest), np.intp)
        for items in self.sets:
            self.rows[items.columns, : len(items.rows)] = items.rows.T
        known = layout.constants[np.r_[self.mean, self.covariance.ravel()]]
        self._fixed = self.system is None and not np.isnan(known).any()
        self._placed: tuple[Array, Array] | None = None

    @property
    def dimensions(self) -> int:
        return len(self.mean)

    @property
    def inputs(self) -> Array:
        """The slots on which the likelihood depends."""
        slots = [self.mean, self.covariance, *(items.inputs for items in self.sets)]
        slots += [self.system.path_slots, self.system.spread_slots] if self.system else []
        return np.unique(np.concatenate([own.ravel() for own in slots]))

    def with_distribution(self, mean: Array, covariance: Array) -> Population:
        """The same items, with the latent distribution that stands in these slots."""
        other = copy.copy(self)
        other.mean, other.covariance, other.system = mean, covariance, None
        other._fixed, other._placed = False, None
        return other

    def of_trait(self, n: int) -> Population:
        """One trait with its items, as if there were no others."""
        other = self.with_distribution(self.mean[[n]], self.covariance[[n]][:, [n]])
        other.traits, other.system = [self.traits[n]], self.system
        other.sets, other.rows, other.categories = [], np.zeros_like(self.rows), 0
        for items in (items for items in self.sets if items.latent == n):
            rows = items.rows - items.rows[0, 0] + other.categories
            other.sets.append(replace(items, nodes=positions([0]), rows=rows))
            other.rows[items.columns, : len(rows)] = rows.T
            other.categories += rows.size
        return other

    def own_answers(self, codes: Array) -> Array:
        """The codes, with those of other items missing."""
        own = np.isin(np.arange(codes.shape[1]), np.concatenate([s.columns for s in self.sets]))
        return np.where(own, codes, MISSING).astype(codes.dtype)

    def moments(self, values: Array) -> tuple[Array, Array]:
        """The traits' mean and covariance."""
        if self.system is None:
            return values[self.mean], values[self.covariance]
        return self.system.moments_of(values, self.traits)

    def factor(self, values: Array) -> Array:
        return np.linalg.cholesky(self.moments(values)[1])

    def place(self, values: Array, z: Array) -> Array:
        """Latent values, as dimensions x points, from standardized ones."""
        if self._placed is not None and self._placed[0] is z:
            return self._placed[1]
        mean, covariance = self.moments(values)
        theta = mean[:, None] + np.linalg.cholesky(covariance) @ z
        self._placed = (z, theta) if self._fixed else None
        return theta

    def table(self, values: Array, theta: Array) -> Array:
        """log P(category | theta): one row a category of an item, one column a point."""
        tables = [items.table(values, theta) for items in self.sets]
        return np.concatenate([table.reshape(-1, theta.shape[1]) for table in tables])

    def linearize(self, values: Array, z: Array) -> tuple[Array, Callable[[Array, Array], None]]:
        """`table` at standardized points, and a function that adds its gradient to a vector."""
        table, back = self.linearize_at(values, self.place(values, z))

        def pullback(weights: Array, gradient: Array) -> None:
            by_theta = None if self._fixed else np.zeros(z.shape)
            back(weights, gradient, by_theta)
            if by_theta is not None:
                self.pull_placement(values, z, by_theta, gradient)

        return table, pullback

    def linearize_at(self, values: Array, theta: Array) -> tuple[Array, Callable[..., None]]:
        """`table`, and a function that adds its gradient to a vector, and any that by theta."""
        parts = [items.linearize(values, theta) for items in self.sets]

        def pullback(weights: Array, gradient: Array, by_theta: Array | None) -> None:
            for items, (table, back) in zip(self.sets, parts):
                own = weights[items.rows[0, 0] : items.rows[-1, -1] + 1]
                back(own.reshape(table.shape), gradient, by_theta)

        tables = [table.reshape(-1, theta.shape[1]) for table, _ in parts]
        return np.concatenate(tables) if tables[1:] else tables[0], pullback

    def pull_placement(self, values: Array, z: Array, by_theta: Array, gradient: Array) -> None:
        """Add the gradient through the points. Under equations, only their mean counts here."""
        if self.system is not None:
            self._pull_explained_mean(self.system, values, by_theta.sum(axis=1), gradient)
            return
        scatter_add(gradient, self.mean, by_theta.sum(axis=1))
        by_covariance = cholesky_pullback(self.factor(values), by_theta @ z.T)
        scatter_add(gradient, self.covariance, by_covariance)

    def _pull_explained_mean(
        self, system: System, values: Array, grad_mean: Array, gradient: Array
    ) -> None:
        """With E = (I - A)^-1 the means are E[:, -1], and their derivative is E' g E[:, -1]'."""
        given = np.append(system.covariates, len(system.between) - 1)
        endogenous = np.setdiff1d(np.arange(given[-1]), given)
        slots = system.path_slots[endogenous]
        paths = values[slots]
        effects = np.linalg.inv(np.eye(len(endogenous)) - paths[:, endogenous])
        means = system.given_paths[:, -1].copy()
        means[-1] = 1
        means[endogenous] = effects @ (paths @ means)
        traits = np.searchsorted(endogenous, [system.place[name] for name in self.traits])
        scatter_add(gradient, slots, np.outer(grad_mean @ effects[traits], means))

    def information(self, values: Array, theta: Array, trait: int) -> tuple[Array, Array]:
        """Fisher information on one trait, and Warm's sum of P'P''/P, as items x points."""
        step = 1e-4
        fisher, warm = np.zeros((2, len(self.rows), theta.shape[1]))
        along = step * np.eye(len(theta))[trait, :, None]
        for items in (items for items in self.sets if trait in items.nodes):
            low, log, high = (items.table(values, theta + k * along) for k in (-1, 0, 1))
            slope, bend = (high - low) / (2 * step), (high - 2 * log + low) / step**2
            change = np.exp(log) * slope
            fisher[items.columns] = (change * slope).sum(axis=0)
            warm[items.columns] = (change * (bend + slope**2)).sum(axis=0)
        return fisher, warm

    def along(self, values: Array, trait: int, line: Array) -> Array:
        """Points on which one trait runs along a line, and the others stay at their means."""
        theta = np.tile(self.moments(values)[0][:, None], len(line))
        theta[trait] = line
        return theta

    def observed(self, codes: Array) -> list[tuple]:
        """For each set of items: the person, item and code of each answer."""
        cells = (np.nonzero(codes[:, items.columns] >= 0) for items in self.sets)
        return [
            (person, item, codes[person, items.columns[item]].astype(np.intp))
            for items, (person, item) in zip(self.sets, cells)
        ]

    def log_likelihoods(self, observed: list[tuple], values: Array, theta: Array) -> Array:
        """Each row's, at its own theta."""
        total = np.zeros(theta.shape[1])
        for items, (person, item, code) in zip(self.sets, observed):
            scatter_add(total, person, items.chosen(values, theta, person, item, code))
        return total

    def conditional(self, codes: Array) -> Callable[[Array, Array], Array]:
        """The function (values, theta) -> `log_likelihoods`."""
        return partial(self.log_likelihoods, self.observed(codes))


def populations(layout: Layout, families: Families) -> list[Population]:
    return [Population(layout, families, group) for group in layout.description.groups]


def cholesky_pullback(factor: Array, by_factor: Array) -> Array:
    """The derivative by a covariance matrix, from that by its Cholesky factor (Murray 2016)."""
    if len(factor) == 1:
        return by_factor / (2 * factor)
    inner = np.tril(factor.T @ np.tril(by_factor))
    inner[np.diag_indices_from(inner)] /= 2
    inverse = np.linalg.inv(factor)
    return inverse.T @ inner @ inverse
