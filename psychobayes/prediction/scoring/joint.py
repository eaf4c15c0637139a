"""Persons' posteriors in models that no grid can hold."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special, stats

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.errors import DataError, listing
from psychobayes.likelihood import Joint, System
from psychobayes.likelihood.joint.latent_approximation import Whitening, transitions
from psychobayes.prediction.scoring.linear import LinearScorer
from psychobayes.spec import Layout
from psychobayes.spec.families import Families

_PAIRS = 8  # at least, for each draw
_WIDER = 1.08  # than the normal approximation, whose tails are too light
_TRANSITIONS = 5


class JointScorer:
    """Scores under a set of draws, as draws x values. ``prior`` is as in `LinearScorer`.

    Results are latents x ... x persons.
    """

    def __init__(
        self,
        layout: Layout,
        families: Families,
        sample: Sample,
        values: Array,
        prior: str,
        points: int = 1024,
    ) -> None:
        self.points = points  # of the importance sample, over all draws
        linear = LinearScorer(layout, sample, values, prior)
        # Each system reads its matrices from the end of a longer vector of values.
        systems, columns, size = [], [values], values.shape[1]
        for system, matrices in zip(map(copy.copy, linear.systems), linear.matrices):
            flat = np.stack(matrices, axis=1)
            if prior != "own":
                idle = _idle_effects(layout, system, matrices[0][0])
                flat[:, 1, idle] = flat[:, 1, :, idle] = 0
            system.path_slots, system.spread_slots = size + np.arange(flat[0].size).reshape(
                flat[0].shape
            )
            systems.append(system)
            columns.append(flat.reshape(len(values), -1))
            size += flat[0].size
        self.values, self.latents = np.hstack(columns), systems[0].latents
        example = np.abs(self.values).sum(axis=0)
        data, measures = sample.values.copy(), list(layout.description.measures.items())
        for column in systems[0].covariates:
            data[np.isnan(data[:, column]), column] = measures[column][1].mean
        self.joint = Joint(layout, families, replace(sample, values=data), (systems, example))
        self._check_covariates(layout, sample, prior)

    def moments(self) -> Array:
        """Mean and SD, as 2 x latents x persons."""
        sums = np.zeros((3, len(self.latents), self.joint.count))
        # An importance sample of a whole cluster would rest on a few of its points.
        for weights, nodes in self._chain() if self.joint.depths[1] else self._weighted():
            theta = nodes[self.latents]
            sums[0] += weights
            sums[1] += weights * theta
            sums[2] += weights * theta**2
        mean, square = sums[1:] / sums[0]
        return self._unsorted(np.stack([mean, np.sqrt(np.maximum(square - mean**2, 0))]))

    def draws(self, rng: np.random.Generator) -> Array:
        """One set for each draw: from the normal approximation, by a few exact transitions."""
        return np.stack([nodes[self.latents] for nodes in self.nodes(rng)], axis=1)

    def nodes(self, rng: np.random.Generator, linked: bool = False) -> Iterator[Array]:
        """All nodes x persons under each draw. If ``linked``, each set goes on from the last,
        which is faster, but leaves them a little alike."""
        u = rng.standard_normal(self.joint.size)
        for n, (values, whitening) in enumerate(self._approximations(not linked)):
            u = u if linked else rng.standard_normal(len(u))
            count = 2 if linked and n else _TRANSITIONS
            *_, nodes = transitions(self.joint, values, whitening.place, u, count, rng)
            yield self._unsorted(nodes)

    def _approximations(self, each: bool = True) -> Iterator[tuple[Array, Whitening]]:
        whitening = Whitening.of(self.joint, self.values[0])
        for values in self.values:
            whitening = whitening.refitted(values) if each or self.joint.depths[1] else whitening
            yield values, whitening

    def _weighted(self) -> Iterator[tuple[Array, Array]]:
        """The same quasi-random points for every person, so that no score depends on the batch."""
        joint, depth = self.joint, self.joint.depths[0]
        pairs = max(_PAIRS, 2 * depth, self.points // (2 * len(self.values)))
        cube = stats.qmc.Halton(depth, rng=0).random(pairs * len(self.values))
        for n, (values, whitening) in enumerate(self._approximations()):
            points = special.ndtri(cube[n * pairs : (n + 1) * pairs])
            points = np.linalg.solve(np.linalg.cholesky(points.T @ points / pairs), points.T).T
            logs, thetas = [], []
            for point in (*points, *-points):
                z = whitening.mean + whitening.colour(_WIDER * point.repeat(joint.count))
                own, _, nodes = joint.linearize(values, z)
                logs.append(own + point @ point / 2)
                thetas.append(nodes)
            # Each draw of the parameters counts about equally, without the bias of a small sum.
            log_scale = np.maximum(np.mean(logs, axis=0), np.max(logs, axis=0) - 100)  # no overflow
            yield from zip(np.exp(logs - log_scale), thetas)

    def _chain(self) -> Iterator[tuple[float, Array]]:
        rng, count = np.random.default_rng(0), max(4, round(0.4 * self.points / len(self.values)))
        u = rng.standard_normal(self.joint.size)
        for values, whitening in self._approximations():
            for nodes in transitions(self.joint, values, whitening.place, u, count, rng):
                yield 1.0, nodes

    def _unsorted(self, x: Array) -> Array:
        return x[..., np.argsort(self.joint.order)]

    def _check_covariates(self, layout: Layout, sample: Sample, prior: str) -> None:
        """A covariate that acts on an indicator cannot be done without."""
        description = layout.description
        direct = {node for item in description.items.values() for node in item.nodes}
        direct |= {
            row.labels[1]
            for row in description
            if row.kind == "coefficient" and row.labels[0] in description.measures
        }
        absent = [
            name
            for (name, measure), column in zip(description.measures.items(), sample.values.T)
            if measure.exogenous and not measure.droppable and np.isnan(column).any()
            if prior == "own" or name in direct
        ]
        if absent:
            raise DataError(f"These scores depend on {listing(absent)}. Give it for every person.")


def _idle_effects(layout: Layout, system: System, paths: Array) -> Array:
    """Which nodes are clusters' effects that reach no indicator."""
    description = layout.description
    live = np.isin(
        [*system.nodes, ""], [x for item in description.items.values() for x in item.nodes]
    )
    live[: len(system.observe)] = True
    for _ in paths:
        live |= (paths[live] != 0).any(axis=0)
        for node, factors in system.products.items():
            live[factors] |= live[node]
    return ~live & system.between & np.isin([*system.nodes, ""], description.effects)
