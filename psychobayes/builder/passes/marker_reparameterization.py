"""Lets a good indicator set each factor's scale while sampling, whatever the user chose.

A weak marker makes a funnel with a wrong mode at its far end, and a unit variance has a mirror
image and a different prior. So, where a convention alone sets a factor's scale, priors and
sampling use hidden rows on the scale of a strong indicator. The rows that users see are derived
from those, draw by draw. Both identifications then have the very same standardized posterior.
"""

import copy
import math
from collections.abc import Container

from psychobayes.builder.base import Draft
from psychobayes.builder.passes.scaling import latent_units
from psychobayes.spec import Formula, Parameter
from psychobayes.spec.parameters import CORRELATIONS

_STRONG_ENOUGH = 0.7  # the first indicator's loading, as a share of the largest


def restate_scales(draft: Draft) -> None:
    description = draft.description
    if draft.responses is None or draft.near:
        return
    factors_ = (name for name in description.latents if name not in description.traits)
    plans = {latent: plan for latent in factors_ if (plan := _plan(draft, latent))}
    rows = [row for row in description if _involves(row, plans) and row.value != 0]
    if not plans:
        return
    before = latent_units(draft)
    for row in rows:
        description.add(hidden_copy(row, rows))
    for closure in description.closures:
        if f"_{closure.names[0]}" in description.parameters:
            closure.names = [f"_{name}" for name in closure.names]
    factors: dict[tuple[str, str | None], str] = {}
    for latent, swaps in plans.items():
        for convention, marker in swaps:
            description[f"_{convention.name}"].value = None
            description[f"_{marker.name}"].value = 1.0
            # A variable on the user's scale is this row times the one on the working scale.
            unit = Parameter("_unit", (latent,), convention.group if len(swaps) > 1 else None)
            sign = math.copysign(1, marker.start or 1)
            power, sign = (1.0, 1.0) if convention.kind == "loading" else (-0.5, sign)
            unit.derived, unit.formula = True, Formula.product(sign, {f"_{convention.name}": power})
            factors[latent, unit.group] = description.add(unit)
            description.scales.append(f"{latent}: priors are on a working scale, {marker.name} = 1")
    after = latent_units(draft, hidden=True)
    for row in rows:
        _rescale(description[f"_{row.name}"], {name: after[name] / before[name] for name in plans})
        if row.value is None:
            row.formula = _formula(row, factors)
            row.derived, row.dual = True, None


def _involves(row: Parameter, latents: Container[str]) -> bool:
    names = row.labels if row.kind in CORRELATIONS else row.units
    return any(name in latents for name in names)


def _plan(draft: Draft, latent: str) -> list[tuple[Parameter, Parameter]]:
    """Each convention that sets this factor's scale, with the loading to take its place."""
    description = draft.description
    rows = [row for row in description if _involves(row, [latent]) and row.value != 0]
    conventions = [
        row
        for row in rows
        if row.name in draft.applied
        and row.labels[-1] == latent
        and row.kind in ("loading", "variance")
    ]
    spoken = any(
        row.own_prior or row.constrained or row.value for row in rows if row not in conventions
    )
    shared = any(row.group is None and not row.derived for row in rows if row not in conventions)
    one_scale = len(conventions) == 1 and (shared or len(description.groups) == 1)
    apart = not shared and [row.group for row in conventions] == description.groups
    # Items and deviations stay on the user's scale, and would not turn with the working one.
    joined = {name for row in rows for name in row.labels[:1]}
    spoken |= not joined.isdisjoint([*description.items, *description.effects])
    if spoken or any(row.constrained for row in conventions) or not (one_scale or apart):
        return []
    sizes = {name: abs(draft.loadings[name, latent]) for name in draft.structure.indicators(latent)}
    first, best = next(iter(sizes)), max(sizes, key=lambda name: sizes[name])
    chosen = first if sizes[first] >= _STRONG_ENOUGH * sizes[best] else best
    markers = [
        description.find("loading", chosen, latent, group=row.group or description.groups[0])
        for row in conventions
    ]
    swaps = [
        (row, marker)
        for row, marker in zip(conventions, markers)
        if marker and marker.value is None
    ]
    return swaps if len(swaps) == len(conventions) else []


def hidden_copy(row: Parameter, rows: list[Parameter]) -> Parameter:
    names = {other.name for other in rows}
    hidden = copy.deepcopy(row)
    hidden.kind, hidden.dual = f"_{row.kind}", None
    del hidden.name  # cached
    if row.formula is not None:
        hidden.formula = row.formula.renamed(lambda name: "_" * (name in names) + name)
    return hidden


def _rescale(row: Parameter, ratios: dict[str, float]) -> None:
    factor = math.prod(ratios.get(name, 1.0) ** power for name, power in row.units.items())
    if row.role in CORRELATIONS:
        factor = math.prod(math.copysign(1, ratios.get(name, 1.0)) for name in row.labels)
    row.typical, row.start = row.typical * abs(factor), (row.start or 0.0) * factor


def _formula(row: Parameter, factors: dict[tuple[str, str | None], str]) -> Formula | None:
    if row.kind in CORRELATIONS:
        return row.formula  # from the covariance, which carries the sign
    powers = {f"_{row.name}": 1.0}
    for name, power in row.units.items():
        unit = factors.get((name, row.group)) or factors.get((name, None))
        powers |= {unit: power} if unit else {}
    return Formula.product(1, powers)
