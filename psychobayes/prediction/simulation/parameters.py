"""Parameters from the prior in force, except for those that the user gives."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csgraph

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError, listing
from psychobayes.inference.density import JointPrior
from psychobayes.inference.transforms.bounds import Region
from psychobayes.likelihood import systems
from psychobayes.spec import Layout, Parameter
from psychobayes.spec.parameters import CORRELATIONS, COVARIANCES

_BATCH, _TRIES = 200, 500


def draw_parameters(layout: Layout, parameters: Any, rng: np.random.Generator) -> Array:
    """A vector of all values."""
    prior, region = JointPrior(layout), Region(layout)
    named = layout.description.selector().values(parameters, "parameters=")
    groups = systems(layout)
    correlated = [
        slot
        for slot in _free_behind(layout, np.array([system.spread_slots for system in groups]))
        if layout.free[slot].role in CORRELATIONS + COVARIANCES
    ]
    size, free = len(layout.free), np.full(len(layout.free), np.nan)
    direct = {
        layout.slots[name]: value for name, value in named.items() if layout.slots[name] < size
    }
    given = np.array([direct.get(slot, np.nan) for slot in range(size)])
    converted = [
        (slot, row)
        for slot, row in enumerate(layout.free)
        if slot not in direct and row.dual in named
    ]
    known = [*direct, *(slot for slot, _ in converted)]
    pairs = np.array(
        [(low, high) for high in range(size) for low in region.below[high]], int
    ).reshape(-1, 2)
    chains, part = _chains(layout, region, known), _parts(layout, correlated, pairs)
    # Rejection, for each independent part of the prior on its own.
    for _ in range(_TRIES):
        batch = prior.draw(rng, _BATCH, given)
        for chain in chains:
            batch[:, chain] = np.sort(batch[:, chain], axis=1)
        with np.errstate(all="ignore"):
            values = layout.complete(batch)
            for slot, row in converted:
                batch[:, slot] = _convert(layout, row, named, values)
            values = layout.complete(batch)
        bad = ~((batch >= region.lower) & (batch <= region.upper))
        np.logical_or.at(bad.T, pairs[:, 0], (batch[:, pairs[:, 0]] >= batch[:, pairs[:, 1]]).T)
        for slots in (slots for kind, slots in layout.closures if kind == "simplex"):
            bad[:, slots[slots < size]] |= values[:, slots[:1]] < -1e-9
        if correlated:
            bad[:, correlated] |= ~np.all([s.definite(values) for s in groups], axis=0)[:, None]
        for slots in (np.flatnonzero(part == k) for k in np.unique(part[np.isnan(free)])):
            good = np.flatnonzero(~bad[:, slots].any(axis=1))
            if len(good):
                free[slots] = batch[good[0], slots]
        if not np.isnan(free).any():
            return _checked(layout, layout.complete(free), named)
    stuck = listing(layout.free[slot].name for slot in np.flatnonzero(np.isnan(free)))
    raise ModelError(f"No values of {stuck} keep to their limits and order. Check or give them.")


def _convert(layout: Layout, row: Parameter, named: dict[str, float], values: Array) -> Any:
    """A parameter from the value given for its other form."""
    assert row.formula is not None
    known: dict[str, Any] = {name: values[:, layout.slots[name]] for name in row.formula.inputs}
    return row.formula.evaluate((known | named).__getitem__)


def _free_behind(layout: Layout, slots: Array) -> list[int]:
    return sorted(slot for slot in layout.ancestry(slots.ravel()) if slot < len(layout.free))


def _chains(layout: Layout, region: Region, known: list[int]) -> list[list[int]]:
    """Ordered parameters with one prior, for which sorting a draw does what rejection would."""
    chains = []
    for ordering in layout.description.orderings:
        slots = layout.index(ordering.names).tolist()
        if all(slot < len(layout.free) and slot not in known for slot in slots):
            alone = all(region.below[slot] | region.above[slot] <= set(slots) for slot in slots)
            alone &= not any(len(own) > 2 and set(own) & set(slots) for _, own in layout.closures)
            if alone and len({layout.free[slot].prior for slot in slots}) == 1:
                chains.append(slots)
    return chains


def _parts(layout: Layout, together: list[int], pairs: Array) -> Array:
    """Labels the sets of free parameters that are independent of each other in the prior."""
    size = len(layout.free)
    links = [*pairs.tolist(), *((together[0], slot) for slot in together)]
    for own in (slots[slots < size].tolist() for _, slots in layout.closures):
        links += [(own[0], slot) for slot in own]
    for slot, row in enumerate(layout.free):
        names = (row.prior.parents if row.prior else []) + (
            row.formula.inputs if row.formula else []
        )
        links += [(slot, layout.slots[name]) for name in names if layout.slots[name] < size]
    graph = coo_array((np.ones(len(links)), np.array(links, int).reshape(-1, 2).T), (size, size))
    return csgraph.connected_components(graph, directed=False)[1] if size else np.zeros(0, int)


def _checked(layout: Layout, values: Array, named: dict[str, float]) -> Array:
    for name, value in named.items():
        row, found = layout.description[name], values[layout.slots[name]]
        if np.isclose(found, value):
            continue
        inputs = row.formula.inputs if row.derived and row.formula else []
        if (
            not layout.varies(name)
            or not inputs
            or any(n not in named and layout.varies(n) for n in inputs)
        ):
            raise ModelError(
                f"{name} cannot be {value:g}: the model's fixed values, equalities or formulas "
                f"make it {found:g}. Give the free parameters, or use Fix or Free."
            )
        # A summary has both forms, and the ratio of two means is only near the mean of the ratio.
        if abs(found - value) > 0.1 * (row.typical + abs(value)):
            warnings.warn(
                f"{name} is given as {value:.3g}, but {listing(inputs)} are given too and make it "
                f"{found:.3g}, which is used. Give only one form.",
                stacklevel=5,
            )
    return values
