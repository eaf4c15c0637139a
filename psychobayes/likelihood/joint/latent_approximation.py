"""A normal approximation to the posterior of every person and cluster, given the parameters."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.likelihood.joint.likelihood import Joint

_REACH = 1.7  # SDs at which the curvature is taken: the three-point rule of Gauss and Hermite
_WIDEST, _LEAPS = 1.8, 4
_LEAST_CURVATURE = 0.25  # in one step, so that a flat or dented density widens by degrees
_LONGEST_STEP = 5.0  # SDs
_FALL = 1.0  # in log density: a mean lies a little below the mode


def _apply(matrices: Array, x: Array) -> Array:
    return np.einsum("ijn,jn->in", matrices, x)


def _apply_transposed(matrices: Array, x: Array) -> Array:
    return np.einsum("jin,jn->in", matrices, x)


@dataclass(frozen=True)
class Whitening:
    """z = mean + `colour`(u), with u standard normal. The last axis of a matrix is the units.

    A person's z follows their cluster's u by ``link``.
    """

    joint: Joint
    mean: Array
    within: Array
    between: Array
    link: Array

    @classmethod
    def of(
        cls, joint: Joint, values: Array, steps: int = 5, mean: Array | None = None
    ) -> Whitening:
        (a, b), persons, units = joint.depths, joint.count, len(joint.firsts)
        # Clusters begin narrow and apart from their persons, where products cannot mislead.
        within = np.eye(a)[..., None].repeat(persons, -1)
        between = np.eye(b)[..., None].repeat(units, -1)
        mean = np.zeros(joint.size) if mean is None else mean
        whitening = cls(joint, mean, within, 0.3 * between, np.zeros((a, b, persons)))
        for step in range(steps + 2 * bool(b)):
            whitening = whitening.refitted(values, linked=step > 1)
        return whitening

    def colour(self, u: Array) -> Array:
        within, between = self.joint.split(u)
        if not len(between):
            return _apply(self.within, within).ravel()
        own = _apply(self.within, within) + _apply(self.link, between[:, self.joint.units])
        return self.joint.join(own, _apply(self.between, between))

    def pull(self, by_z: Array) -> Array:
        """The gradient by u."""
        within, between = self.joint.split(by_z)
        if not len(between):
            return _apply_transposed(self.within, within).ravel()
        linked = self.joint.by_unit(_apply_transposed(self.link, within))
        own = _apply_transposed(self.within, within)
        return self.joint.join(own, _apply_transposed(self.between, between) + linked)

    def variances(self) -> Array:
        """Of each row of z, on average."""
        within = (self.within**2).sum(axis=1) + (self.link**2).sum(axis=1)
        return np.append(within.mean(axis=-1), (self.between**2).sum(axis=1).mean(axis=-1))

    @cached_property
    def volumes(self) -> tuple[Array, Array]:
        """The log determinants of each person's root, and of each unit's own."""
        return tuple(
            np.linalg.slogdet(np.moveaxis(x, -1, 0))[1] for x in (self.within, self.between)
        )  # type: ignore[return-value]

    def refitted(self, values: Array, linked: bool = True) -> Whitening:
        """One Newton step towards the normal that is nearest in Kullback-Leibler divergence.

        Units are independent, so one pass moves them all along an axis.
        """
        joint, (a, b) = self.joint, self.joint.depths

        def gradient(u: Array) -> Array:
            return self.pull(joint.linearize(values, self.mean + self.colour(u))[1])

        base, columns = np.zeros(joint.size), []
        slope = centre = gradient(base)
        for axis in range(a + b):
            if axis == a:  # a random slope's curvature depends on how the persons spread
                joint.split(base)[0][:] = np.random.default_rng(0).choice([-1, 1], (a, joint.count))
                centre = gradient(base)
            u = np.zeros(joint.size)
            joint.split(u)[axis >= a][axis - a * (axis >= a)] = _REACH
            high, low = gradient(base + u), gradient(base - u)
            slope = slope + (high + low - 2 * centre) / (2 * _REACH**2)
            columns.append(joint.split((low - high) / (2 * _REACH)))
        bends = np.array([own for own, _ in columns]).T  # persons x rows x columns
        roots = [np.moveaxis(x, -1, 0) for x in (self.within, self.between, self.link)]
        within, coupling = _root(bends[..., :a], roots[0]), bends[..., a:] * linked
        follow = -within @ within.mT @ coupling
        own = np.reshape([own for _, own in columns[a:]], (b, b, len(joint.firsts))).T
        between = _root(own + joint.by_unit((coupling.mT @ follow).T).T, roots[1])
        link = (roots[2] + roots[0] @ follow) @ between[joint.units]
        new = (roots[0] @ within, roots[1] @ between, link)
        step = replace(self, **_named(within, between, follow @ between[joint.units]))
        move = step.pull(np.nan_to_num(slope))
        for part in joint.split(move):
            part /= np.maximum(np.abs(part).max(axis=0, initial=0) / _LONGEST_STEP, 1)
        return replace(
            self, mean=self._moved(values, self.colour(step.colour(move))), **_named(*new)
        )

    def place(self, u: Array) -> tuple[Array, Callable[[Array], Array]]:
        return self.mean + self.colour(u), self.pull

    def _moved(self, values: Array, move: Array) -> Array:
        """The new mean, with a shorter step for the units that would fall far."""
        joint = self.joint
        before = joint.by_unit(joint.linearize(values, self.mean)[0])
        for _ in range(4):
            after = joint.by_unit(joint.linearize(values, self.mean + move)[0])
            if not (fell := ~(after > before - _FALL)).any():
                break
            move = np.where(fell[joint.owners], move / 4, move)
        return self.mean + move


def transitions(
    joint: Joint, values: Array, place: Callable, u: Array, count: int, rng: np.random.Generator
) -> Iterator[Array]:
    """Split HMC in which each unit is accepted alone. Moves u in place; yields the nodes.

    ``place`` is a linear map from u to z, and comes with its pullback.
    """
    owners = joint.owners

    def at(point: Array) -> tuple[Array, Array, Array]:
        z, pull = place(point)
        logs, by_z, nodes = joint.linearize(values, z)
        return joint.by_unit(logs), pull(by_z) + point, nodes

    logs, force, theta = at(u)
    for _ in range(count):
        point, momentum, pull = u, rng.standard_normal(len(u)), force
        energy = np.bincount(owners, momentum**2) / 2 - logs
        angle = rng.uniform(0.5, 0.7) * math.pi / _LEAPS
        for _ in range(_LEAPS):
            momentum = momentum + angle / 2 * pull
            point, momentum = (
                math.cos(angle) * point + math.sin(angle) * momentum,
                math.cos(angle) * momentum - math.sin(angle) * point,
            )
            new, pull, moved = at(point)
            momentum += angle / 2 * pull
        error = np.bincount(owners, momentum**2) / 2 - new - energy
        accept = error < rng.standard_exponential(len(error))
        np.copyto(u, point, where=accept[owners])
        logs, force = np.where(accept, new, logs), np.where(accept[owners], pull, force)
        theta = np.where(accept[joint.units], moved, theta)
        yield theta


def _named(*matrices: Array) -> dict:
    names = "within", "between", "link"
    return {name: np.ascontiguousarray(np.moveaxis(x, 0, -1)) for name, x in zip(names, matrices)}


def _root(precision: Array, before: Array) -> Array:
    """A root of the covariance of u, such that z = before @ u is not much wider than its prior."""
    least = before.mT @ before / _WIDEST**2 + _LEAST_CURVATURE * np.eye(precision.shape[-1])
    inverse = np.linalg.inv(np.linalg.cholesky(least))
    own = inverse @ np.nan_to_num(precision + precision.mT) @ inverse.mT / 2
    bends, axes = np.linalg.eigh(own)
    return inverse.mT @ (axes / np.sqrt(np.maximum(bends, 1))[:, None] @ axes.mT)
