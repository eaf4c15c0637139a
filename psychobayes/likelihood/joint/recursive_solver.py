"""One group's equations, solved node by node from the persons' standardized residuals.

An observed node gives its residual and a density. Any other takes its residual from z. So the same
pass serves for latent variables on both levels, missing values and products. For a node that the
data pin down, z may hold its value instead, which then moves less with the parameters.
"""

import math
from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter

import numpy as np

from psychobayes._util.arrays import Array, positions, scatter_add
from psychobayes._util.compilation import compiled
from psychobayes.errors import ModelError
from psychobayes.likelihood.population import cholesky_pullback
from psychobayes.likelihood.ram_model import System
from psychobayes.likelihood.singularity import require_full_rank

_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


class Recursion:
    """``present`` marks the slots that are not fixed at 0, and ``unknown`` the nodes that z has.

    ``sizes`` holds the size of each person's cluster.
    """

    def __init__(
        self, system: System, present: Array, unknown: Array, data: Array, sizes: Array
    ) -> None:
        require_full_rank(
            system.layout,
            "A method that samples the latent variables",
            "Use the sampler 'auto', and marginal criteria.",
        )
        order, (count, size) = in_order(system, present), system.observe.shape
        self.varying = varying = [
            node for node in order if present[system.spread_slots[node, node]]
        ]
        self.spread = system.spread_slots[np.ix_(varying, varying)]
        parts = {node: own for node, own in np.argwhere(system.observe) if own != node}
        steps = []
        edges: list[tuple[int, int]] = []
        for node in order:
            sources = system.products.get(node, np.flatnonzero(present[system.path_slots[node]]))
            first = len(edges)
            edges += [(source, system.path_slots[node, source]) for source in sources]
            rank = varying.index(node) if node in varying else -1
            place = int(np.argmax(unknown == node)) if node in unknown else -1
            kind = 2 if node in system.products else int(node < count)
            steps.append((node, first, len(edges), rank, place, parts.get(node, -1), kind))
        self.steps, self.edges = positions(steps), positions(edges).reshape(-1, 2)
        self.data = np.full((size, len(data)), np.nan)
        self.data[:count], self.data[-1] = data.T, 1
        self.shares = np.array([np.ones(len(sizes)), 1 / sizes])
        self.levels = system.between.astype(np.intp)
        self.centres = np.zeros(
            (size, 2)
        )  # where the second is not 0, a node is these times (1, z)
        self.inputs = np.append(self.edges[:, 1], self.spread)

    def linearize(self, values: Array, z: Array) -> tuple[Array, Array, Callable[..., Array]]:
        """nodes x persons, the log density of each person's measures, and their pullback to z."""
        root = np.linalg.cholesky(values[self.spread])
        nodes, residuals = self.data.copy(), np.zeros((len(root), z.shape[1]))
        fixed = (
            self.steps,
            self.edges,
            self.data,
            self.shares,
            self.levels,
            self.centres,
            values,
            root,
        )
        logs = _forward(*fixed, z, nodes, residuals)

        def pullback(by_nodes: Array, gradient: Array, weights: Array | None = None) -> Array:
            own = (
                *fixed[:3],
                self.shares if weights is None else self.shares * weights,
                *fixed[4:],
            )
            by_root, by_z = _backward(*own, nodes, residuals, by_nodes, gradient, len(z))
            scatter_add(gradient, self.spread, cholesky_pullback(root, by_root))
            return by_z

        return nodes, logs, pullback


def in_order(system: System, present: Array) -> list[int]:
    """The nodes that the model explains, each after those that it depends on."""
    explained = np.setdiff1d(np.arange(len(system.nodes)), system.covariates).tolist()
    sources = present[system.path_slots]
    sources[: len(system.observe)] |= system.observe > np.eye(*system.observe.shape)
    graph = {n: system.products.get(n, np.flatnonzero(sources[n])).tolist() for n in explained}
    measures = (n for n in explained if n < len(system.observe))
    if exact := [system.nodes[n] for n in measures if not present[system.spread_slots[n, n]]]:
        raise ModelError(
            f"{exact[0]!r} has a residual variance of 0, which this model cannot hold. Use the "
            "column itself in place of its factor, or fix that variance above 0."
        )
    try:
        return [node for node in TopologicalSorter(graph).static_order() if node in graph]
    except CycleError:
        raise ModelError(
            "This model has no marginal likelihood, and its persons cannot be sampled with a "
            "feedback loop. Remove one of the loop's paths."
        ) from None


@compiled
def _forward(
    steps: Array,
    edges: Array,
    data: Array,
    shares: Array,
    levels: Array,
    centres: Array,
    values: Array,
    root: Array,
    z: Array,
    nodes: Array,
    residuals: Array,
) -> Array:
    """A step has a node, its edges, its place in the root and in z, its part between clusters,
    and its kind: 0 latent, 1 measure, 2 product."""
    count = np.uint64(data.shape[1])
    logs, mean = np.zeros(data.shape[1]), np.empty(data.shape[1])
    for step in range(len(steps)):
        node, first, end, rank, place, part, kind = steps[step]
        mean[:] = kind == 2
        for edge in range(first, end):
            source, path = nodes[edges[edge, 0]], values[edges[edge, 1]]
            for n in range(count):
                mean[n] = mean[n] * source[n] if kind == 2 else mean[n] + path * source[n]
        for other in range(rank):
            weight = root[rank, other]
            for n in range(count if weight != 0 else np.uint64(0)):
                mean[n] += weight * residuals[other, n]
        sd = root[rank, rank] if rank >= 0 else 1.0
        level, narrowing = math.log(sd) + _LOG_ROOT_2PI, np.log(sd / centres[node, 1])
        for n in range(count):
            if kind == 1 and data[node, n] == data[node, n]:
                nodes[node, n] = data[node, n] - (nodes[part, n] if part >= 0 else 0.0)
                residuals[rank, n] = e = (nodes[node, n] - mean[n]) / sd
                logs[n] -= shares[levels[node], n] * (e * e / 2 + level)
            elif centres[node, 1]:
                nodes[node, n] = centres[node, 0] + centres[node, 1] * z[place, n]
                residuals[rank, n] = e = (nodes[node, n] - mean[n]) / sd
                logs[n] -= shares[levels[node], n] * ((e * e - z[place, n] ** 2) / 2 + narrowing)
            elif rank >= 0 and place >= 0:
                residuals[rank, n] = z[place, n]
                nodes[node, n] = mean[n] + sd * z[place, n]
            else:
                nodes[node, n] = mean[n]
    return logs


@compiled
def _backward(
    steps: Array,
    edges: Array,
    data: Array,
    shares: Array,
    levels: Array,
    centres: Array,
    values: Array,
    root: Array,
    nodes: Array,
    residuals: Array,
    by_nodes: Array,
    gradient: Array,
    unknown: int,
) -> tuple[Array, Array]:
    count = np.uint64(data.shape[1])
    by_root, by_residuals = np.zeros(root.shape), np.zeros(residuals.shape)
    by_z, by_mean = np.zeros((unknown, data.shape[1])), np.empty(data.shape[1])
    for step in range(len(steps) - 1, -1, -1):
        node, first, end, rank, place, part, kind = steps[step]
        sd, by_sd, scale = root[rank, rank] if rank >= 0 else 1.0, 0.0, centres[node, 1]
        for n in range(count):
            by_mean[n] = by_nodes[node, n]
            if scale != 0 or (kind == 1 and data[node, n] == data[node, n]):
                share, e = shares[levels[node], n], residuals[rank, n]
                by_mean[n] = (share * e - by_residuals[rank, n]) / sd
                by_sd += by_mean[n] * e - share / sd
                if part >= 0:
                    by_nodes[part, n] += by_mean[n] - by_nodes[node, n]
                if scale != 0:
                    own = (nodes[node, n] - centres[node, 0]) / scale
                    by_z[place, n] = (by_nodes[node, n] - by_mean[n]) * scale + share * own
            elif rank >= 0 and place >= 0:
                by_z[place, n] = by_mean[n] * sd + by_residuals[rank, n]
                by_sd += by_mean[n] * residuals[rank, n]
        for other in range(rank + 1):
            weight, total = root[rank, other], 0.0
            for n in range(count if other < rank else np.uint64(0)):
                total += by_mean[n] * residuals[other, n]
                by_residuals[other, n] += weight * by_mean[n]
            by_root[rank, other] = total if other < rank else by_sd
        for edge in range(first, end):
            source, slot, total = edges[edge, 0], edges[edge, 1], 0.0
            for n in range(count if kind == 2 else np.uint64(0)):
                rest = by_mean[n]
                for other in range(first, end):
                    rest *= 1.0 if other == edge else nodes[edges[other, 0], n]
                by_nodes[source, n] += rest
            path = values[slot]
            for n in range(np.uint64(0) if kind == 2 else count):
                total += by_mean[n] * nodes[source, n]
                by_nodes[source, n] += path * by_mean[n]
            gradient[slot] += total
    return by_root, by_z
