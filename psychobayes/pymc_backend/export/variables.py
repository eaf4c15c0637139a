"""The parameter table as PyMC variables."""

from collections import defaultdict
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from psychobayes._util.arrays import Array, Tensor, positions
from psychobayes.inference.density import Chart
from psychobayes.inference.transforms.bounds import Region
from psychobayes.pymc_backend.export.ops import TENSOR, ChartTransform
from psychobayes.spec import Layout, Prior


def parameter_values(layout: Layout, start: Array, pieces: dict[str, Array]) -> Tensor:
    """Add the priors to the current model, and return the vector of all values.

    Each kind is one variable along ``<kind>_label``. Where its parameters are tied or differ in
    distribution, it is a Deterministic of pieces whose names begin with an underscore.
    ``pieces`` receives the slots of each variable.
    """
    model, region = pm.modelcontext(None), Region(layout)
    for kind, rows in layout.stored.items():
        if rows[0].label or len(rows) > 1:
            model.add_coord(f"{kind}_label", [row.label for row in rows])
    values = pt.as_tensor(np.nan_to_num(layout.constants, posinf=np.inf, neginf=-np.inf))
    values, done = _dirichlets(layout, region, values, start, pieces)
    for n, slots in enumerate(_pieces(layout, region, done)):
        rows = [layout.free[slot] for slot in slots]
        whole = rows == layout.stored[rows[0].kind]
        name = rows[0].kind if whole else f"_{rows[0].kind}_{n}"
        if whole and f"{name}_label" in model.coords:
            options = {"dims": f"{name}_label", "initval": start[slots]}
        else:
            shape = () if whole and not _restricted(layout, region, slots) else (len(slots),)
            name = f"_{name}" if whole and shape else name
            options = {"shape": shape, "initval": start[slots].reshape(shape)}
        if _restricted(layout, region, slots):
            options["default_transform"] = ChartTransform(Chart(layout, slots))
        variable = _variable(layout, values, name, [_alone(row.prior) for row in rows], options)
        values = TENSOR.put(values, positions(slots), variable)
        pieces[name] = positions(slots).reshape((-1,) * variable.ndim)
    for stage in layout.all_stages:
        values = stage.apply(TENSOR, values)
    values = layout.define(TENSOR, values)
    _close(layout, values, done)
    for kind, rows in layout.stored.items():
        if kind not in model.named_vars:
            own, dims = values[layout.index([row.name for row in rows])], f"{kind}_label"
            pm.Deterministic(kind, *((own, None, dims) if dims in model.coords else (own[0],)))
    return values


def _dirichlets(
    layout: Layout, region: Region, values: Tensor, start: Array, pieces: dict[str, Array]
) -> tuple[Tensor, set[int]]:
    """Add the simplexes that have no other constraint. Also returns their members' slots."""
    alike, starts, size = defaultdict(list), layout.complete(start), len(layout.free)
    for _, slots in layout.closures:
        rows = [layout.rows[slot] for slot in slots]
        plain = all(s < size and not region.ordered(s) for s in slots[1:])
        if plain and all(
            r.prior and r.prior.distribution == "Dirichlet" and r.bounds == (0, 1) for r in rows
        ):
            alike[rows[0].kind, len(slots)].append(slots)
    for (kind, count), some in alike.items():
        a = [[layout.rows[slot].prior.terms["a"] for slot in slots] for slots in some]  # type: ignore[union-attr]
        variable = pm.Dirichlet(f"_{kind}_of_{count}", np.array(a), initval=starts[np.array(some)])
        values = TENSOR.put(values, np.array(some)[:, 1:].ravel(), variable[:, 1:].ravel())
        pieces[variable.name] = np.array(some)
    return values, {slot for some in alike.values() for slot in np.ravel(some)}


def _alone(prior: Prior | None) -> Prior | None:
    """A Dirichlet's factor for one member, as a distribution."""
    dirichlet = prior and prior.distribution == "Dirichlet"
    return Prior("Beta", alpha=prior.terms["a"], beta=1) if prior and dirichlet else prior


def _close(layout: Layout, values: Tensor, done: set[int]) -> None:
    """Add the priors and limits of the other closures' derived members."""
    terms = [pt.log(values[slots[0]]) for kind, slots in layout.closures if kind == "product"]
    for slots in (slots for _, slots in layout.closures if slots[0] not in done):
        last, prior = values[slots[0]], _alone(layout.rows[slots[0]].prior)
        if prior is not None:
            terms.append(pm.logp(getattr(pm, prior.distribution).dist(**prior.terms), last))
    limited = [
        s[0] for kind, s in layout.closures if kind == "simplex" and len(s) > 2 and s[0] not in done
    ]
    if limited:
        terms.append(pt.switch(values[positions(limited)].min() >= 0, 0.0, -np.inf))
    if terms:
        pm.Potential("_closures", pt.sum(terms))


def _variable(
    layout: Layout, values: Tensor, name: str, priors: list[Any], options: dict[str, Any]
) -> Tensor:
    def arguments(some: list[Prior]) -> dict[str, Any]:
        found = {}
        for key in some[0].terms:
            column = [prior.terms[key] for prior in some]
            given = column[0] if len(set(column)) == 1 else column
            found[key] = (
                values[layout.index(given)] if isinstance(column[0], str) else np.array(given)
            )
        return found

    if len(set(map(_shape, priors))) == 1:
        variable = getattr(pm, priors[0].distribution)(name, **arguments(priors), **options)
        if "default_transform" in options:
            # Forward sampling ignores transforms. With a Potential present, PyMC says so.
            pm.Potential(f"_{name}_restricted", pt.zeros(()))
        return variable
    variable = pm.Flat(name, **options)
    terms = [
        pm.logp(getattr(pm, p.distribution).dist(**arguments([p])), variable[n])
        for n, p in enumerate(priors)
    ]
    pm.Potential(f"_{name}_prior", pt.sum(terms))
    return variable


def _shape(prior: Any) -> tuple[Any, ...]:
    """What priors must share to be one vector variable."""
    nested = tuple((key, isinstance(value, str)) for key, value in prior.terms.items())
    return prior.distribution, prior.support, nested


def _restricted(layout: Layout, region: Region, slots: list[int]) -> bool:
    """Whether the values must keep to more than their prior's support."""
    priors = {layout.free[slot].prior for slot in slots}
    limits = {(region.lower[slot], region.upper[slot]) for slot in slots}
    if any(p and p.distribution == "LogitNormal" for p in priors):  # PyMC gives it no transform
        return True
    if any(len(block) > 1 and block.keys() & set(slots) for block in region.blocks):
        return True
    return any(map(region.ordered, slots)) or limits != {p.support for p in priors if p}


def _pieces(layout: Layout, region: Region, done: set[int]) -> list[list[int]]:
    """Free slots that make one variable, with hyperparameters before their members."""

    def depth(slot: int) -> int:
        prior = layout.free[slot].prior
        return 1 + max(
            (depth(layout.slots[name]) for name in (prior.parents if prior else ())), default=0
        )

    pieces: dict[object, list[int]] = defaultdict(list)
    seen = set(done)
    for slot in range(len(layout.free)):
        linked, pending = set(), [slot] * (slot not in seen)
        while pending:
            linked.add(other := pending.pop())
            pending += (region.below[other] | region.above[other]) - linked
            pending += {s for block in region.blocks if other in block for s in block} - linked
        seen |= linked
        if linked:
            traits = {
                (layout.free[other].kind, _shape(layout.free[other].prior)) for other in linked
            }
            pieces[traits.pop() if len(traits) == 1 else slot] += linked
    return sorted((sorted(slots) for slots in pieces.values()), key=lambda s: max(map(depth, s)))
