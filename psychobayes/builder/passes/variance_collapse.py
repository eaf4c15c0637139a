"""Keeps the normal likelihood bounded where observed values are tied.

The density of a set of equal values grows without limit as their variance goes to 0. A known group
with such values is an error in the data. A latent class can select them from any rounded variable,
so its variances get a lower bound: rounding to multiples of h adds an error of variance h^2 / 12
(Sheppard's correction), which no class can be without.
"""

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.builder.base import Draft
from psychobayes.data import Sample
from psychobayes.errors import DataError
from psychobayes.spec import Description, Formula, Parameter, Term

_COMMON_VALUE_COVERAGE = 0.9
_MIN_COMMON_VALUES = 4
_MAX_RELATIVE_BOUND = 0.5  # of the total variance, which a skewed rating can have below h^2 / 12
_NEGLIGIBLE_RELATIVE_BOUND = 1e-3
_MAX_TIE_PROBABILITY = 1e-9


def prevent_variance_collapse(draft: Draft, restate: bool) -> None:
    """Raise for variables without variance in a group, and bound the variances of classes.

    Without ``restate``, no hidden parameters are added for residual correlations.
    """
    description = draft.description
    is_split = description.grouping or description.cluster or description.classes
    if draft.responses is None or not description.measures or not is_split:
        return
    data = description.encode(draft.responses)
    data = data.take(np.flatnonzero((data.frequencies > 0) & ~description.dropped(data)))
    bounds = {}
    for (name, measure), column in zip(description.measures.items(), data.values.T):
        observed = ~np.isnan(column)
        if measure.exogenous or not observed.any():
            continue
        subset = data.take(np.flatnonzero(observed))
        _check_variation_in_groups(description, name, column[observed], subset)
        _check_variation_in_clusters(description, name, column[observed], subset)
        if description.classes and subset.counts.sum() > len(np.unique(column[observed])):
            resolution = estimate_resolution(column[observed], subset.counts)
            bounds[name] = min(resolution**2 / 12, _MAX_RELATIVE_BOUND * measure.sd**2)
    for name, bound in bounds.items():
        _bound_variances(description, name, bound)
    if restate:
        _bound_correlations(description, bounds)


def estimate_resolution(values: Array, counts: Array) -> float:
    """The rounding interval h: the median gap between the most frequent distinct values.

    Those cover 90% of the persons, so a few imputed or averaged values do not refine the grid.

    >>> ratings = np.array([1, 2, 3, 3.17, 4, 5])
    >>> estimate_resolution(ratings, np.array([20, 30, 40, 3, 30, 20]))
    1.0
    """
    distinct_values, inverse = np.unique(values, return_inverse=True)
    frequencies = np.bincount(inverse, counts)
    descending = np.sort(frequencies)[::-1]
    last = int(np.searchsorted(descending.cumsum(), _COMMON_VALUE_COVERAGE * descending.sum()))
    last = min(max(last, _MIN_COMMON_VALUES - 1), len(descending) - 1)
    gaps = np.diff(distinct_values[frequencies >= descending[last]])
    return float(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else 0.0


def _check_variation_in_groups(
    description: Description, name: str, values: Array, data: Sample
) -> None:
    if description.grouping is None:
        return
    by_group = pd.Series(values).groupby(data.groups)
    is_constant = by_group.nunique() == 1
    class_count = max(len(description.class_labels), 1)
    variances = {}
    for index in is_constant.index:
        group = description.groups[index * class_count]
        variances[index] = _get_residual_variance(description, name, group)
    for index in is_constant.index[is_constant]:
        in_group = data.groups == index
        person_count = data.counts[in_group].sum()
        value = values[in_group][0]
        variance = variances[index]
        is_shared = any(variances[other] is variance for other in is_constant.index[~is_constant])
        is_unbounded = person_count > 1 and not is_shared and variance.value in (None, 0)
        # With a shared variance the likelihood is bounded, but so many ties are a fill value.
        max_frequency = pd.Series(data.counts[~in_group]).groupby(values[~in_group]).sum().max()
        tie_probability = (max_frequency / max(data.counts[~in_group].sum(), 1)) ** (
            person_count - 1
        )
        is_indicator = description.measures[name].parts[0].item
        if is_unbounded or (is_indicator and tie_probability < _MAX_TIE_PROBABILITY):
            raise DataError(
                f"Column {name!r} is {value:g} for all {person_count} persons of group "
                f"{description.grouping.labels[index]!r}, so it has no variance there. If that "
                "value means no response, set those cells to NaN. Otherwise remove the column or "
                "the group from the model."
            )


def _check_variation_in_clusters(
    description: Description, name: str, values: Array, data: Sample
) -> None:
    if description.cluster is None or name in description.between:
        return
    by_cluster = pd.Series(values).groupby(data.clusters)
    if by_cluster.size().max() > 1 and by_cluster.nunique().max() == 1:
        raise DataError(
            f"Column {name!r} is constant within every cluster of {description.cluster!r}, so it "
            "has no within-cluster variance. Use it only in the between-cluster model."
        )


def _get_residual_variance(description: Description, name: str, group: str | None) -> Parameter:
    """The parameter that holds the value, after equality constraints."""
    parameter = description.find("residual_variance", name, group=group)
    assert parameter is not None
    return description.source(parameter.name)


def _get_working_form(description: Description, parameter: Parameter) -> Parameter:
    hidden_name = f"_{parameter.name}"
    return description.source(
        hidden_name if hidden_name in description.parameters else parameter.name
    )


def _bound_variances(description: Description, name: str, bound: float) -> None:
    """Bound the residual variance, or the variance of a factor that the variable equals."""
    is_negligible = bound < _NEGLIGIBLE_RELATIVE_BOUND * description.measures[name].sd ** 2
    for group in description.groups:
        variance = _get_residual_variance(description, name, group)
        candidates = [(variance, bound)]
        if variance.value == 0:
            candidates = _find_factor_bounds(description, name, group, bound)
        for parameter, lower in candidates:
            # A variance of all classes cannot collapse onto the few ties of a fine scale.
            if is_negligible and len(description.across_classes(parameter)) == 1:
                continue
            if parameter.free and parameter.lower < lower < parameter.bounds[1]:
                parameter.lower = lower
                start = max(parameter.start or 0, 1.5 * lower)
                parameter.start = min(start, (lower + parameter.bounds[1]) / 2)


def _find_factor_bounds(
    description: Description, name: str, group: str | None, bound: float
) -> list[tuple[Parameter, float]]:
    factor_bounds = []
    for latent in description.latents:
        loading = description.find("loading", name, latent, group=group)
        variance = description.find("variance", latent, group=group)
        if loading and variance and (value := _get_working_form(description, loading).value):
            factor_bounds.append((_get_working_form(description, variance), bound / value**2))
    return factor_bounds if len(factor_bounds) == 1 else []


def _bound_correlations(description: Description, bounds: dict[str, float]) -> None:
    """Attenuate each class's residual correlations by the variables' rounding errors.

    A class could otherwise collapse onto the persons with equal ratings on two variables. With
    r = r* sqrt((1 - bound_a / variance_a) (1 - bound_b / variance_b)) and a correlation matrix r*,
    the residual covariance matrix exceeds diag(bounds) by a positive definite matrix.
    """
    for correlation in list(description):
        if correlation.kind != "residual_correlation" or not bounds.keys() >= {*correlation.labels}:
            continue
        copies = description.across_classes(correlation)
        if len(copies) == 1 or not correlation.free:
            continue
        if any(copy.constrained or copy.own_prior for copy in copies):
            continue
        variances = [
            description.find("residual_variance", name, group=correlation.group)
            for name in correlation.labels
        ]
        powers = {
            _add_reliability(description, variance): 0.5
            for variance in variances
            if variance and description.source(variance.name).lower > 0
        }
        if not powers:
            continue
        unattenuated = Parameter(f"_{correlation.kind}", correlation.labels, correlation.group)
        unattenuated.prior = correlation.prior
        unattenuated.lower = correlation.lower
        unattenuated.upper = correlation.upper
        unattenuated.start = correlation.start
        if correlation.dual is not None:
            description[correlation.dual].dual = None
        correlation.formula = Formula.product(1, {description.add(unattenuated): 1} | powers)
        correlation.derived = True
        correlation.dual = None


def _add_reliability(description: Description, variance: Parameter) -> str:
    """Add 1 - bound / variance, the proportion of a variance that is not rounding error."""
    bound = description.source(variance.name).lower
    formula = Formula((Term(1), Term(-bound, {variance.name: -1})))
    parameter = Parameter(
        "_unrounded_proportion", variance.labels, variance.group, formula=formula, derived=True
    )
    return description.parameters.setdefault(parameter.name, parameter).name
