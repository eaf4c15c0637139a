"""What follows from a linear model's parameters, draw by draw."""

from typing import Any

import numpy as np
import pandas as pd

from psychobayes._util.arrays import NUMPY, Array
from psychobayes.errors import ModelError
from psychobayes.evaluation import conversion
from psychobayes.likelihood import System, systems
from psychobayes.spec import Layout, Parameter, name_of
from psychobayes.spec.expressions import evaluate_definitions
from psychobayes.spec.parameters import CORRELATIONS, COVARIANCES, MEANS, PATHS, VARIANCES


def standardized(layout: Layout, values: Array) -> dict[str, Array]:
    """The solution in which every variable has variance 1, as lavaan's ``std.all``.

    Covariances become correlations, of residuals where a variable is explained. A parameter that
    is equal across groups has a value for each, since their variances differ.
    """
    description, found = layout.description, conversion.standardized(layout, values)
    for group, system in _linear_systems(layout, "A standardized solution"):
        sd = np.sqrt(_variances(system, values)) * _headings(layout, system, values, group)
        for row in description:
            linear = row.kind in PATHS + MEANS + VARIANCES + COVARIANCES
            if linear and row.labels[0] in system.place and row.group in description.scopes(group):
                own = _standardize(layout, row, values, group, sd, system.place)
                found[name_of(row.kind, row.labels, group)] = own

    def value(name: str) -> Array:
        row = description[name]
        kind = dict(zip(CORRELATIONS, COVARIANCES)).get(row.kind, row.kind)
        name = name_of(kind, row.labels, row.group or description.groups[0])
        return found.get(name, values[..., layout.slots[row.name]])

    definitions = evaluate_definitions(NUMPY, description, value)
    found |= {name: result for name, result in definitions.items() if not description[name].labels}
    kinds = ["loading", "threshold"] * bool(description.traits) + list(layout.kinds)
    return conversion.varying(found, kinds + [row.kind for row in description])


def r_squared(layout: Layout, values: Array) -> dict[str, Array]:
    """1 - residual variance / variance, for each variable that a path explains."""
    found = conversion.r_squared(layout, values)
    for group, system in _linear_systems(layout, "R-squared"):
        residual, total = values[..., np.diag(system.spread_slots)], _variances(system, values)
        for node in np.flatnonzero((system.path_slots[:, :-1] != layout.index(None)).any(axis=1)):
            name = name_of("r_squared", [system.nodes[node]], group)
            found[name] = 1 - residual[..., node] / total[..., node]
    if not found:
        raise ModelError("r_squared() needs a loading or a regression, and this model has none.")
    return found


def intraclass(layout: Layout, values: Array) -> dict[str, Array]:
    """Given the covariates, the share of each variable's variance that lies between clusters."""
    description, found = layout.description, {}
    if description.cluster is None:
        raise ModelError("This model has no clusters. Add a term such as (1 | school).")
    for group, system in _linear_systems(layout, "An intraclass correlation"):
        random = ~np.isin(np.arange(len(system.between)), system.covariates)
        pick = np.vstack([system.observe, np.eye(len(random))[system.latents]])
        pick[system.covariates] = 0
        parts = []
        for some in system.chunks(values):
            paths, spread = system.matrices(some)
            effects = pick @ np.linalg.inv(np.eye(len(random)) - paths)
            levels = (effects * (random & (system.between == level)) for level in (0, 1))
            parts.append([((own @ spread) * own).sum(axis=-1) for own in levels])
        within, between = np.concatenate(parts, axis=1).reshape(2, *values.shape[:-1], -1)
        for n, name in enumerate([*description.measures, *description.latents]):
            # The inverse leaves rounding errors where a variance is 0.
            if (np.minimum(within, between)[..., n] > 1e-12 * (within + between)[..., n]).any():
                share = between[..., n] / (within + between)[..., n]
                found[name_of("intraclass", [name], group)] = share
    if not found:
        raise ModelError("No variable of this model varies both within and between clusters.")
    return found


def implied_moments(layout: Layout, values: Array, latents: bool) -> pd.DataFrame:
    """The means and covariances that the model implies, averaged over draws."""
    description, tables = layout.description, {}
    if (description.traits and not description.structured) or not (description.measures or latents):
        raise ModelError("A table of implied moments is for models of continuous variables.")
    for group, system in _linear_systems(layout, "A table of implied moments"):
        names = [*description.measures, *(description.latents if latents else ())]
        pick = np.vstack([system.observe, np.eye(len(system.between))[system.latents]])[
            : len(names)
        ]
        sums = [
            [m.sum(axis=0) for m in system.moments(*system.matrices(some))]
            for some in system.chunks(values)
        ]
        mean, within, between = (
            sum(parts) * values.shape[-1] / values.size for parts in zip(*sums)
        )
        levels = {"within": within, "between": between} if description.cluster else {None: within}
        for level, covariance in levels.items():
            table = pd.DataFrame(pick @ covariance @ pick.T, index=names, columns=names)
            table.insert(0, "mean", pick @ mean * (level != "within"), allow_duplicates=True)
            tables[tuple(key for key in (group, level) if key is not None)] = table
    return tables[()] if () in tables else pd.concat(tables)


def _linear_systems(layout: Layout, what: str) -> list[tuple[str | None, System]]:
    description = layout.description
    if description.products:
        raise ModelError(
            f"{what} is not available with products or random slopes, since the variances then "
            "depend on the other variables. Use identify='variance' to put factors on unit scales."
        )
    if description.predicting:
        raise ModelError(f"{what} is not available where skills are predictors.")
    if description.traits and not description.structured:
        conversion.check_responses(layout)
    elif not description.traits and all(m.exogenous for m in description.measures.values()):
        raise ModelError(f"{what} needs traits, factors or continuous variables. Use summary().")
    return list(zip(description.groups, systems(layout)))


def _variances(system: System, values: Array) -> Array:
    """Each node's whole variance, on its own level."""
    totals = (sum(system.moments(*system.matrices(some))[1:]) for some in system.chunks(values))
    diagonals = [np.diagonal(total, axis1=1, axis2=2).copy() for total in totals]
    return np.concatenate(diagonals).reshape(*values.shape[:-1], -1)


def _headings(layout: Layout, system: System, values: Array, group: str | None) -> Array:
    """-1 in the draws where a weak marker has changed sign, and so turned its factor round."""
    signs = np.ones((*values.shape[:-1], len(system.between)))
    for latent in layout.description.latents:
        unit = layout.description.find("_unit", latent, group=group)
        if unit is not None:
            own = np.sign(values[..., layout.slots[unit.name]])
            signs[..., system.place[latent]] = own * (np.sign(own.sum()) or 1)
    return signs


def _standardize(
    layout: Layout,
    row: Parameter,
    values: Array,
    group: str | None,
    sd: Array,
    place: dict[str, int],
) -> Any:
    own, description = values[..., layout.slots[row.name]], layout.description
    for name, power in row.units.items():
        scale = sd[
            ..., place[description.components.get(name, name) if row.kind in MEANS else name]
        ]
        if row.kind in COVARIANCES:
            rows = (description.find(kind, name, group=group) for kind in VARIANCES)
            variance = values[..., layout.slots[next(r.name for r in rows if r)]]
            scale = np.sign(scale) * np.sqrt(variance)
        own = own * np.where((scale == 0) & (power > 0), 1.0, scale) ** -power
    return own
