"""The sampled form of a linear model: latent variables stay in the graph."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from psychobayes._util.arrays import Array, Tensor
from psychobayes.data import Sample
from psychobayes.errors import ModelError
from psychobayes.likelihood import System
from psychobayes.likelihood.response_patterns import distinct_rows
from psychobayes.likelihood.singularity import require_full_rank
from psychobayes.spec import Layout


def by_member(options: list[Tensor], member: Tensor) -> Tensor:
    """From each class's ... x persons, every person's own."""
    if len(options) == 1:
        return options[0]
    return pt.stack(options, axis=-1)[..., pt.arange(member.shape[0]), member]


def linear_group(
    layout: Layout,
    systems: list[System],
    member: Tensor,
    values: Tensor,
    sample: Sample,
    tag: str,
    skills: dict[str, Tensor],
) -> Tensor:
    """Add one known group's latent residuals and responses. Returns nodes x persons.

    It has one system for each class, and ``member`` is each person's class.
    """
    system, data = systems[0], sample.values
    count, present = len(system.observe), layout.constants != 0
    has_path = np.any([present[own.path_slots] for own in systems], axis=0)
    spreads = np.array([present[own.spread_slots] for own in systems])
    has_spread = spreads.any(axis=0)
    _check(system, has_path, spreads)
    require_full_rank(layout, "The sampled form", "Use to_pymc('marginal').")
    apart = layout.description.traits and not layout.description.structured
    usable = ~np.isnan(data[:, system.covariates]).any(axis=1, keepdims=True)
    gaps, filled = _gaps(layout, system, has_path, data, usable, tag)
    for name, levels in skills.items():
        filled = filled[:, system.place[name]].set(levels)
    _, first, cluster = np.unique(sample.clusters, return_index=True, return_inverse=True)
    levels = [
        (~system.between, np.arange(len(data)), np.arange(len(data))),
        (system.between, first, cluster),
    ]
    sources = []
    for n, (level, rows, owner) in enumerate(levels):
        unseen = np.flatnonzero(level & np.diag(has_spread) & (np.arange(len(level)) >= count))
        if len(unseen) and not apart:
            z = pm.Normal(f"_z{tag}" + "_between" * n, shape=(len(unseen), len(rows)))
            sources.append((unseen, z[:, owner]))
    placed = [_nodes(_depth(system, has_path), own, values, sources, filled) for own in systems]
    nodes, expected = (by_member(list(options), member) for options in zip(*placed))
    spread = values[np.array([own.spread_slots for own in systems])]

    explained = np.diag(has_spread)[:count]

    def observe(name: str, kind: Any, cells: tuple[Array, ...], *arguments: Tensor) -> None:
        if gaps[cells].any():
            pm.Potential(name, pm.logp(kind.dist(*arguments), filled[cells]).sum())
        else:
            kind(name, *arguments, observed=data[cells])

    for n, (level, rows, _) in enumerate(levels):
        seen = ((~np.isnan(data) | gaps) & usable & level[:count] & explained)[rows]
        name = (
            (
                "values"
                if any(item.nodes for item in layout.description.items.values())
                else "responses"
            )
            + tag
            + "_between" * n
        )
        if not seen.any():
            continue
        if not np.tril(has_spread[:count, :count], -1).any():
            row, column = np.nonzero(seen)
            sd = pt.sqrt(spread[member[rows[row]], column, column])
            observe(name, pm.Normal, (rows[row], column), expected[column, rows[row]], sd)
            continue
        patterns, position = distinct_rows(seen)
        for k, columns in enumerate(map(np.flatnonzero, patterns)):
            if len(columns):
                cells = np.ix_(rows[position == k], columns)
                covariance = spread[:, *np.ix_(columns, columns)][
                    member[cells[0][:, 0]] if systems[1:] else 0
                ]
                observe(f"{name}_{k + 1}", pm.MvNormal, cells, expected.T[cells], covariance)
    return nodes


def _gaps(
    layout: Layout, system: System, has_path: Array, data: Array, usable: Array, tag: str
) -> tuple[Array, Tensor]:
    """The missing values on which others depend, and the data with a variable in their place."""
    description, count = layout.description, data.shape[1]
    named = {node for item in description.items.values() for node in item.nodes}
    named |= {node for factors in description.products.values() for node in factors}
    needed = has_path[:, :count].any(axis=0) | np.isin(system.nodes[:count], list(named))
    gaps, filled = np.isnan(data) & needed & usable, pt.as_tensor(np.nan_to_num(data))
    if (gaps & system.between[:count]).any():
        raise ModelError("The sampled form cannot hold missing values in a cluster's predictor.")
    if gaps.any():
        means = np.array([measure.mean for measure in description.measures.values()])
        start = means[np.nonzero(gaps)[1]]
        filled = filled[np.nonzero(gaps)].set(
            pm.Flat(f"_missing{tag}", shape=len(start), initval=start)
        )
    return gaps, filled


def _nodes(
    depth: int, system: System, values: Tensor, sources: list[tuple[Array, Tensor]], data: Tensor
) -> tuple[Tensor, Tensor]:
    """Every node's value, and each measure's expected value given the other nodes."""
    count, size = system.observe.shape
    paths, spread = values[system.path_slots], values[system.spread_slots]
    nodes = pt.zeros((size, data.shape[0]))[-1].set(1.0)
    for unseen, z in sources:
        factor = pt.linalg.cholesky(spread[np.ix_(unseen, unseen)], on_error="nan")
        nodes = nodes[unseen].set(factor @ z)
    # The measures are data, less their parts between clusters; the rest follow from them.
    known = pt.as_tensor(-system.observe + np.eye(count, size))
    sources_, loop = nodes[:count].set(data.T), pt.eye(size) - paths[:count].set(known)
    nodes = pt.linalg.solve(loop, sources_)
    for _ in range(depth):
        for node, factors in system.products.items():
            sources_ = sources_[node].set(math.prod(nodes[k] for k in factors))
        nodes = pt.linalg.solve(loop, sources_)
    return nodes, paths[:count] @ nodes - known @ nodes


def _depth(system: System, has_path: Array) -> int:
    """The most products along any path."""
    depths = np.zeros(len(has_path), int)
    for _ in depths:
        for node, sources in enumerate(has_path):
            own = depths[system.products.get(node, sources)].max(initial=0)
            depths[node] = own + (node in system.products)
    return int(depths.max())


def _check(system: System, has_path: Array, spreads: Array) -> None:
    count, has_spread = len(system.observe), spreads.any(axis=0)
    explained = np.setdiff1d(np.arange(count), system.covariates)
    reasons = {
        "a feedback loop": np.linalg.matrix_power(has_path, len(has_path)).any(),
        "a residual variance of 0": not np.diag(has_spread)[explained].all(),
        "a variance of 0 in only some classes": np.diag(has_spread ^ spreads.all(axis=0)).any(),
        "a covariance between a latent and an observed variable": has_spread[:count, count:].any(),
    }
    for reason in (reason for reason, applies in reasons.items() if applies):
        raise ModelError(f"The sampled form cannot hold {reason}. Use to_pymc('marginal').")
