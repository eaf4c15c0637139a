"""Starting values and default priors of linear models, in the units of each variable."""

import math
import statistics
from collections import Counter, defaultdict
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.builder.base import Draft
from psychobayes.data import Sample
from psychobayes.errors import DataError, ModelError, listing
from psychobayes.spec import Description, Parameter, Prior
from psychobayes.spec.parameters import CORRELATIONS, COVARIANCES, MEANS, PATHS, VARIANCES

PATH_SD = 2.5  # standardized
MEAN_SD = 10.0
CLASS_MEAN_SD = 2.5  # a wider prior would favour classes that are far away and empty
CLASS_LOG_SD = 1.25
EFFECT_SD = 1.5  # the scale of a half-normal prior on an effect's SD
VARIANCE_MEAN = 2.0  # as a multiple of the variable's whole variance


def set_starts(draft: Draft) -> None:
    """Guess each row from principal components, and record its typical size."""
    description = draft.description
    sample = None if draft.responses is None else description.encode(draft.responses)
    _set_covariate_moments(description, sample)
    draft.loadings, proxies = _components(draft, sample)
    units = latent_units(draft)
    explained = {
        name: min(
            0.8, sum(value**2 for (outcome, _), value in draft.loadings.items() if outcome == name)
        )
        for name in units
    }
    for row in (row for row in description if _on_other_units(description, row)):
        row.typical = 1 / abs(units[row.labels[-1]])
        if row.kind == "coefficient" or row.name in draft.small:
            row.start = 0.0
        elif (loading := draft.loadings.get((row.labels[0], row.labels[-1]))) is not None:
            row.start = 1.5 * loading / units[row.labels[-1]]
    for row in filter(description.is_linear, description):
        row.typical = abs(math.prod(units[name] ** power for name, power in row.units.items()))
        role = row.kind
        if role in PATHS:
            loading = draft.loadings.get((row.labels[0], row.labels[1]), 0.0)
            row.start = loading * units[row.labels[0]] / units[row.labels[1]]
        elif role in VARIANCES:
            share = 0.25 if row.labels[0] in description.effects else 1 - explained[row.labels[0]]
            row.start = row.typical * share
        elif role in CORRELATIONS and set(row.labels) <= set(description.latents):
            signs = math.prod(math.copysign(1, units[name]) for name in row.labels)
            a, b = (proxies[name] for name in row.labels)
            row.start = 0.5 * signs * float(np.mean(a * b)) if len(a) and len(b) else 0.0
        elif role in MEANS + COVARIANCES + CORRELATIONS:
            measure = description.measures.get(row.labels[0])
            row.start = measure.mean if measure and role in MEANS else 0.0
    _pool_tied_scales(description)


def _pool_tied_scales(description: Description) -> None:
    """Give equal parameters the geometric mean of their scales, whichever was named first."""
    scales = defaultdict(list)
    for row in description:
        scales[description.source(row.name).name].append(row.typical)
    for name, values in scales.items():
        if len(values) > 1:
            description[name].typical = statistics.geometric_mean(values)


def _on_other_units(description: Description, row: Parameter) -> bool:
    """Whether a row is an item's slope on a variable that does not have the items' units."""
    if len(row.labels) < 2 or row.labels[0] not in description.items or row.derived:
        return False
    node = row.labels[-1]
    return row.units == {node: -1} and (
        node in description.linear or node not in description.latents
    )


def latent_units(draft: Draft, hidden: bool = False) -> dict[str, float]:
    """A rough SD for every variable; negative for a factor that a reversed marker turns round."""
    description = draft.description
    units = {name: draft.person_terms[name].scale for name in description.measures}
    units |= {part: units[name] / 2 for name, part in description.components.items()}
    fixed: dict[str, list[Parameter]] = {latent: [] for latent in description.latents}
    for row in filter(description.is_linear, description):
        working = row.hidden or not hidden or f"_{row.name}" not in description.parameters
        if row.role in ("loading", "variance") and working and _get_fixed_value(draft, row):
            fixed[row.labels[-1]].append(row)
    for latent in _upwards(draft):
        guesses = []
        for row in fixed[latent]:
            value = _get_fixed_value(draft, row)
            if row.role == "variance":
                guesses.append(value**0.5)
            else:
                loading = draft.loadings.get((row.labels[0], latent), 0.0)
                loading = math.copysign(max(abs(loading), 0.3), loading)
                guesses.append(loading * units[row.labels[0]] / value)
        units[latent] = min(guesses, key=abs, default=1.0)
    structure = draft.structure
    products = {name: Counter(factors) for name, factors in structure.products.items()}
    plain = {name: own for name, own in products.items() if not structure.is_effect(name)}
    steps: list[tuple[str, Any]] = [*plain.items(), *structure.effects.items(), *products.items()]
    for name, powers in steps:
        units[name] = math.prod(units[factor] ** power for factor, power in powers.items())
    return units


def _get_fixed_value(draft: Draft, row: Parameter) -> float:
    """The fixed value, or 0 if there is none. Time scores count from the first occasion."""
    return draft.centered_loadings.get(row.name, draft.description.source(row.name).value or 0.0)


def set_scaled_priors(draft: Draft) -> None:
    """Give every row without a prior of the user's one that is wide in the data's units."""
    description = draft.description
    # A latent mean has to reach the means of its indicators.
    indicators = {name for names in draft.structure.measured.values() for name in names}
    distances = [
        abs(m.mean) / m.sd for name, m in description.measures.items() if name in indicators
    ]
    level = max(distances, default=0.0)
    for row in description:
        _scale_item_prior(draft, row)
    for row in filter(description.is_linear, description):
        role, name = row.role, row.name.lstrip("_")
        by_class = len(description.across_classes(row)) > 1
        if row.own_prior and row.prior is not None:
            continue
        if name in draft.small:
            row.prior = Prior("Normal", mu=0, sigma=draft.small[name] * row.typical)
            row.own_prior = True
        elif role in PATHS + COVARIANCES:
            row.prior = Prior("Normal", mu=0, sigma=PATH_SD * row.typical)
        elif role in VARIANCES and row.labels[0] in description.effects:
            row.prior = Prior("Gamma", alpha=0.5, beta=0.5 / (EFFECT_SD**2 * row.typical))
        elif role in VARIANCES and by_class:
            # With mass near 0, a class could shrink onto a few equal values.
            row.prior = Prior("LogNormal", mu=math.log(row.typical / 3), sigma=CLASS_LOG_SD)
        elif role in VARIANCES:
            row.prior = Prior("Gamma", alpha=1, beta=1 / (VARIANCE_MEAN * row.typical))
        elif role in MEANS:
            width = 1.0 if role == "intercept" else 1 + level
            width *= CLASS_MEAN_SD if by_class else MEAN_SD
            row.prior = Prior("Normal", mu=row.start or 0, sigma=width * row.typical)


def _scale_item_prior(draft: Draft, row: Parameter) -> None:
    """Stretch the normal priors of items and traits where other variables' units bear on them."""
    description = draft.description
    if row.own_prior or row.prior is None or description.is_linear(row):
        return
    if row.name in draft.small:
        row.prior = Prior("Normal", mu=0, sigma=draft.small[row.name] * row.typical)
        row.own_prior = True
    elif _on_other_units(description, row):
        row.prior = scale_normal_prior(row.prior, row.typical)


def scale_normal_prior(prior: Prior, factor: float) -> Prior:
    """A normal prior with its SD multiplied by ``factor``. Any other prior is returned as it is."""
    if prior.distribution != "Normal" or prior.parents:
        return prior
    return Prior("Normal", mu=prior.terms["mu"], sigma=float(prior.terms["sigma"]) * factor)


def _upwards(draft: Draft) -> list[str]:
    """The latent variables, each after those that indicate it."""
    structure = draft.structure
    graph = {name: structure.indicators(name) for name in structure.latents}
    try:
        return [name for name in TopologicalSorter(graph).static_order() if name in graph]
    except CycleError as error:
        raise ModelError(f"The factors {listing(error.args[1])} indicate each other.") from None


def _components(
    draft: Draft, sample: Sample | None
) -> tuple[dict[tuple[str, str], float], dict[str, Array]]:
    """Standardized loadings from each factor's first principal component, and those components.

    A factor points the way of its first indicator, and an IRT trait that of most.
    """
    description = draft.description
    loadings: dict[tuple[str, str], float] = {}
    persons = np.zeros((0, len(description.measures))) if sample is None else sample.values
    # These scale default priors, which must also suit the persons with small sampling weights.
    weights = np.zeros(0) if sample is None else sample.counts * (sample.weights > 0)
    proxies = {}
    for (name, measure), column in zip(description.measures.items(), persons.T):
        observed = weights * ~np.isnan(column)
        mean = observed @ np.nan_to_num(column) / max(observed.sum(), 1)
        scales = np.sqrt(weights / weights.mean() if len(weights) else 1)
        proxies[name] = np.nan_to_num((column - mean) / measure.sd) * scales
    proxies |= {part: proxies[name] for name, part in description.components.items()}
    for name, column in zip(description.items, () if sample is None else sample.codes.T):
        x = np.where(
            column < 0, 0, column - column[column >= 0].sum() / max((column >= 0).sum(), 1)
        )
        x *= np.sqrt(weights)
        proxies[name] = x / (np.sqrt(np.mean(x**2)) or 1)
    for latent in _upwards(draft):
        names = draft.structure.measured.get(latent, [])
        names = [name for name in names if sample is None or len(proxies.get(name, ()))]
        own, proxies[latent] = np.full(len(names), 0.7), np.zeros(0)
        if sample is not None and names:
            z = np.column_stack([proxies[name] for name in names])
            spreads, axes = np.linalg.eigh(z.T @ z / len(z))
            by_most = latent in description.traits and draft.structure.latents[latent] != "marker"
            heading = np.sign(axes[:, -1]).sum() * by_most or axes[0, -1]
            axis, size = axes[:, -1] * math.copysign(1, heading), max(spreads[-1], 1e-9) ** 0.5
            own, proxies[latent] = 0.85 * axis * size, z @ axis / size
        loadings |= {(name, latent): float(value) for name, value in zip(names, own)}
    return loadings, proxies


def _set_covariate_moments(description: Description, sample: Sample | None) -> None:
    columns = {name: n for n, (name, m) in enumerate(description.measures.items()) if m.exogenous}
    moments = []
    for n, group in enumerate(description.groups if columns else ()):
        mean, covariance = np.zeros(len(columns)), np.eye(len(columns))
        if sample is not None:
            x = sample.values[:, list(columns.values())]
            weights = sample.frequencies * description.members(sample, n) * ~np.isnan(x).any(axis=1)
            if not weights.any():
                raise DataError(
                    f"No person{f' of group {group!r}' * bool(group)} has all covariates."
                )
            mean = np.average(np.nan_to_num(x), axis=0, weights=weights)
            covariance = np.atleast_2d(np.cov(np.nan_to_num(x).T, aweights=weights, ddof=0))
            covariance += np.diag(
                [description.measures[x].sd ** 2 * (x in description.predicting) for x in columns]
            )
            between = np.isin(list(columns), description.between)
            covariance *= between[:, None] == between
            _check_collinearity(description, list(columns), covariance, group)
        moments.append(np.column_stack([mean, covariance]).tolist())
    for n, name in enumerate(columns):
        own = tuple(tuple(rows[n]) for rows in moments)
        description.measures[name] = replace(description.measures[name], moments=own)


def _check_collinearity(
    description: Description, names: list[str], covariance: Array, group: str | None
) -> None:
    sd = np.array([description.measures[name].sd for name in names])
    spreads, axes = np.linalg.eigh(covariance / np.outer(sd, sd))
    if spreads[0] < 1e-9:
        involved = [name for name, weight in zip(names, axes[:, 0]) if abs(weight) > 1e-4]
        where = "" if group is None else f" in group {group!r}"
        raise DataError(
            f"The covariates {listing(involved)} are constant or collinear{where}. Leave one out."
        )
