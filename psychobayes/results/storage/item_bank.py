"""Removes the statistics of small groups from a model and its draws.

The mean and variance of two persons determine both of their values, and totals reveal a group by
subtraction. So a small group loses its parameters, and every stored sample statistic is computed
without it. A rare category of a covariate is such a group too.
"""

import copy
import warnings
from collections import defaultdict
from dataclasses import replace

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.errors import DataError, listing
from psychobayes.results.storage.reported_form import convert_to_reported_form
from psychobayes.spec import Description, Layout, Parameter, name_of
from psychobayes.spec.expressions import names_in

MIN_GROUP_SIZE = 10
_RIDGE = 1e-9


def suppress_small_groups(
    layout: Layout, values: Array, data: Sample | None
) -> tuple[Layout, Array, list[str]]:
    """The layout and the values (chains x draws x values) for an item bank, and notes on them."""
    if data is None or not (layout.free or layout.description.measures):
        return layout, values, []
    description = copy.deepcopy(layout.description)
    data = _select_rows(data, (data.frequencies > 0) & ~description.dropped(data))
    group_sizes = np.bincount(data.groups, data.counts, max(len(description.group_labels), 1))
    largest = int(group_sizes.argmax())
    small_groups = np.flatnonzero(group_sizes < MIN_GROUP_SIZE).tolist()
    data = _select_rows(data, ~np.isin(data.groups, small_groups))
    rare_coefficients, in_rare_category = _find_rare_coefficients(description, data)
    data = _select_rows(data, ~in_rare_category)
    if data.counts[data.groups == largest].sum() < MIN_GROUP_SIZE:
        raise DataError(
            f"save(persons=False) needs a group of at least {MIN_GROUP_SIZE} persons outside rare "
            f"covariate categories, but the largest has {group_sizes.max():g} in all, and the "
            "estimates could reveal their values. Fit the model to more persons, or use "
            "persons=True and keep the file private."
        )
    if not (small_groups or rare_coefficients):
        notes = _zero_rare_covariances(description, data)
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return Layout(description), values, notes

    convert_to_reported_form(description, layout)
    _recompute_statistics(description, data, largest)
    notes = _zero_rare_covariances(description, data)
    changed_names = set(rare_coefficients)
    if rare_coefficients:
        for name in rare_coefficients:
            description.parameters[name] = _make_constant(description[name], 0.0)
        notes.append(
            f"The item bank sets {listing(rare_coefficients)} to 0, because fewer than "
            f"{MIN_GROUP_SIZE} persons have a nonzero covariate."
        )
    if small_groups:
        labels = [description.group_labels[index] for index in small_groups]
        largest_label = description.group_labels[largest]
        changed_names |= _replace_group_parameters(description, labels, largest_label)
        notes.append(
            f"The item bank gives the groups with fewer than {MIN_GROUP_SIZE} persons "
            f"({listing(map(repr, labels))}) the parameters of {largest_label!r}."
        )
    _remove_dependent_statements(description, changed_names)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    bank_layout = Layout(description)
    free_values = values[..., layout.index([parameter.name for parameter in bank_layout.free])]
    return bank_layout, bank_layout.complete(free_values), notes


def _select_rows(data: Sample, mask: Array) -> Sample:
    return data.take(np.flatnonzero(mask))


def _get_covariates(description: Description, data: Sample) -> dict[str, Array]:
    """The observed exogenous variables. Discrete latent predictors have no data."""
    return {
        name: column
        for (name, measure), column in zip(description.measures.items(), data.values.T)
        if measure.exogenous and name not in description.predicting
    }


def _find_rare_covariates(description: Description, data: Sample) -> set[str]:
    """The covariates that single out at least one, and fewer than MIN_GROUP_SIZE, persons."""
    covariates = _get_covariates(description, data)
    rare_names = set()
    dummies_by_column = defaultdict(list)
    for name, column in covariates.items():
        distinct_values, inverse = np.unique(column, return_inverse=True)
        frequencies = np.bincount(inverse, data.counts)
        is_binary = len(distinct_values) == 2
        nonzero_count = data.counts @ (column != 0)
        is_sparse = 0 < nonzero_count < min(MIN_GROUP_SIZE, data.counts.sum() / 2)
        if is_sparse or (is_binary and frequencies.min() < MIN_GROUP_SIZE):
            rare_names.add(name)
        parts = description.measures[name].parts
        if len(parts) == 1 and parts[0].levels:
            dummies_by_column[parts[0].column].append(name)
    for names in dummies_by_column.values():
        in_reference = ~np.any([covariates[name] for name in names], axis=0)
        if 0 < data.counts @ in_reference < MIN_GROUP_SIZE:
            rare_names.update(names)
    return rare_names


def _find_rare_coefficients(description: Description, data: Sample) -> tuple[list[str], Array]:
    """The coefficients that are estimated from a rare category, and a mask of its rows."""
    covariates = _get_covariates(description, data)
    class_count = max(len(description.class_labels), 1)
    groups_by_source: dict[str, set[int]] = defaultdict(set)
    covariates_by_source = defaultdict(set)
    for parameter in description:
        source = description.source(parameter.name)
        if parameter.kind == "coefficient" and source.value is None:
            covariates_by_source[source.name].add(parameter.labels[-1])
            groups_by_source[source.name] |= {
                index // class_count
                for index, group in enumerate(description.groups)
                if parameter.group in description.scopes(group)
            }
    rare_by_groups: dict[frozenset[int], set[str]] = {}
    names = []
    in_rare_category = np.zeros(len(data), bool)
    for name, predictors in covariates_by_source.items():
        groups = frozenset(groups_by_source[name])
        in_groups = np.isin(data.groups, list(groups))
        if groups not in rare_by_groups:
            rare_by_groups[groups] = _find_rare_covariates(
                description, _select_rows(data, in_groups)
            )
        if not predictors <= rare_by_groups[groups]:
            continue
        is_nonzero = in_groups & np.any([covariates[x] for x in predictors], axis=0)
        if data.counts @ is_nonzero >= MIN_GROUP_SIZE:
            raise DataError(
                f"save(persons=False) cannot include {name}: it is a difference from fewer than "
                f"{MIN_GROUP_SIZE} persons, and could reveal their values. Refit with the most "
                f"frequent value of {listing(sorted(predictors))} as 0 or the reference category."
            )
        names.append(name)
        in_rare_category |= is_nonzero
    return names, in_rare_category


def _recompute_statistics(description: Description, data: Sample, largest: int) -> None:
    """Replace the means, SDs, covariate moments and group proportions by those of ``data``."""
    group_count = max(len(description.group_labels), 1)
    if description.grouping is not None:
        sizes = np.bincount(data.groups, data.frequencies, group_count)
        shares = tuple((sizes / sizes.sum()).tolist())
        description.grouping = replace(description.grouping, shares=shares)
    # The class probabilities are defined at these means, so every group gets the same ones.
    centered_names = description.classes.predictors if description.classes else []
    for (name, measure), column in zip(list(description.measures.items()), data.values.T):
        observed = ~np.isnan(column)
        if name in description.predicting or not observed.any():
            continue
        weights = data.frequencies[observed]
        mean = float(np.average(column[observed], weights=weights))
        sd = float(np.sqrt(np.average((column[observed] - mean) ** 2, weights=weights)))
        description.measures[name] = replace(
            measure,
            mean=measure.mean if name in centered_names else mean,
            sd=sd if np.ptp(column[observed]) else 1.0,
        )
    if not _get_covariates(description, data):
        return
    names, moments = _get_moments(description)
    is_observed = ~np.isin(names, description.predicting)
    is_between = np.isin(names, description.between)
    # Without its rare category, a dummy variable is constant.
    ridge = np.diag([_RIDGE * description.measures[name].sd ** 2 for name in names])
    for index in range(group_count):
        is_large = data.counts[data.groups == index].sum() >= MIN_GROUP_SIZE
        subset = _select_rows(data, data.groups == (index if is_large else largest))
        columns = np.array(list(_get_covariates(description, subset).values()))
        means = moments[index, ..., 0]
        means[:, is_observed] = np.average(columns, axis=1, weights=subset.frequencies)
        for name in set(centered_names) & set(names):
            means[:, names.index(name)] = description.measures[name].mean
        covariances = moments[index, ..., 1:]
        covariances[:, *np.ix_(is_observed, is_observed)] = np.cov(
            columns, aweights=subset.frequencies, ddof=0
        )
        covariances *= is_between[:, None] == is_between
        covariances += ridge
    _set_moments(description, names, moments)


def _zero_rare_covariances(description: Description, data: Sample) -> list[str]:
    """Zero each group's covariances of a rare category, which give its means. Returns notes."""
    if not _get_covariates(description, data):
        return []
    names, moments = _get_moments(description)
    original_moments = moments.copy()
    rare_names = set()
    for index in np.unique(data.groups):
        group_names = _find_rare_covariates(description, _select_rows(data, data.groups == index))
        rare_names |= group_names
        is_rare = np.isin(names, list(group_names))
        mask = (is_rare[:, None] | is_rare) & ~np.eye(len(names), dtype=bool)
        # A small group holds a copy of the largest group's moments.
        is_copy = (original_moments == original_moments[index]).all(axis=(1, 2, 3))
        moments[is_copy, ..., 1:] *= ~mask
    if np.array_equal(moments, original_moments):
        return []
    _set_moments(description, names, moments)
    return [
        f"The item bank omits the covariances of {listing(sorted(rare_names))} in the groups where "
        f"a category has fewer than {MIN_GROUP_SIZE} persons."
    ]


def _get_moments(description: Description) -> tuple[list[str], Array]:
    """The covariates, and groups x classes x covariates x (the mean, then the covariances)."""
    names = [name for name, measure in description.measures.items() if measure.exogenous]
    moments = np.stack([description.measures[name].moments for name in names], axis=1)
    return names, moments.reshape(-1, max(len(description.class_labels), 1), *moments.shape[1:])


def _set_moments(description: Description, names: list[str], moments: Array) -> None:
    for index, name in enumerate(names):
        by_group = moments[:, :, index].reshape(len(description.groups), -1).tolist()
        measure = description.measures[name]
        description.measures[name] = replace(measure, moments=tuple(map(tuple, by_group)))


def _make_constant(parameter: Parameter, value: float | None) -> Parameter:
    return Parameter(
        parameter.kind,
        parameter.labels,
        parameter.group,
        value=value,
        units=parameter.units,
        shifts=parameter.shifts,
    )


def _replace_group_parameters(
    description: Description, small_labels: list[str], largest_label: str
) -> set[str]:
    """Equate the small groups' parameters to the largest group's. Returns their names."""
    scopes = dict.fromkeys(small_labels, largest_label)
    for class_label in description.class_labels:
        for label in small_labels:
            scopes[f"{class_label}, {label}"] = f"{class_label}, {largest_label}"
    layout = Layout(description)
    shared_slots = {layout.slots[p.name] for p in description if p.group not in scopes}
    changed_names = set()
    for parameter in list(description):
        if parameter.group not in scopes or layout.slots[parameter.name] in shared_slots:
            continue
        donor_name = name_of(parameter.kind, parameter.labels, scopes[parameter.group])
        if donor_name not in description.parameters:
            del description.parameters[parameter.name]
            changed_names.add(parameter.name)
            continue
        is_fixed = not layout.varies(parameter.name)
        if is_fixed and layout.varies(donor_name) and parameter.kind in ("mean", "variance"):
            raise DataError(
                f"save(persons=False) cannot suppress group {parameter.group!r}, which has fewer "
                f"than {MIN_GROUP_SIZE} persons: {parameter.name} is fixed, so all estimates are "
                f"relative to that group. Refit with {largest_label!r} first in "
                "pb.Groups(..., labels=[...])."
            )
        replacement = _make_constant(parameter, description.source(donor_name).value)
        if replacement.value is None:
            replacement.equal_to = description.source(donor_name).name
        description.parameters[parameter.name] = replacement
        if not is_fixed:
            changed_names.add(parameter.name)
    for parameter in description:
        if parameter.derived and parameter.formula and changed_names & {*parameter.formula.inputs}:
            raise DataError(
                f"save(persons=False) cannot include {parameter.name}: it is derived from a group "
                f"with fewer than {MIN_GROUP_SIZE} persons. Refit without that group."
            )
    return changed_names


def _remove_dependent_statements(description: Description, changed_names: set[str]) -> None:
    """Delete the defined quantities and constraints that involve a suppressed parameter."""
    removed_names = set(changed_names)
    while dependent_names := [
        parameter.name
        for parameter in description
        if parameter.expression and removed_names.intersection(names_in(parameter.expression))
    ]:
        removed_names.update(dependent_names)
        for name in dependent_names:
            del description.parameters[name]
    valid_names = description.parameters.keys() - removed_names
    description.orderings = [x for x in description.orderings if valid_names >= {*x.names}]
    description.closures = [x for x in description.closures if valid_names >= {*x.names}]
