"""Applies the priors of intercepts, item locations and latent means at the covariate means.

An intercept is a prediction for covariates of 0, which may be far from every person. Its prior
belongs to the prediction for an average person instead, as in brms (Buerkner 2017), so that adding
a constant to a covariate changes no other result.
"""

from collections import defaultdict

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from psychobayes.builder.base import Draft
from psychobayes.builder.passes.node_centers import Centers, Group
from psychobayes.builder.passes.reparameterization import (
    ONE,
    Reparameterization,
    add_formulas,
    average_distinct,
    is_unbounded,
)
from psychobayes.builder.passes.scaling import scale_normal_prior
from psychobayes.spec import Formula, Parameter


def center_locations(draft: Draft, forms: Reparameterization, absolute: Centers) -> None:
    description = draft.description
    relative = Centers(draft, forms, relative=True)
    approximate_names = {name for names, *_ in draft.near for name in names}
    has_covariates = any(source in description.measures for _, source in draft.structure.paths)
    has_covariates |= any(measure.exogenous for measure in description.measures.values())
    note = "at the covariate means" if has_covariates else "at the average latent mean"
    for parameters in _find_location_sets(draft, forms):
        sources = list({x.name: x for x in (forms.resolve(p.name) for p in parameters)}.values())
        if not any(source.free for source in sources):
            continue
        offsets = []
        for parameter in parameters:
            is_approximate = parameter.name in approximate_names
            is_stated = forms.resolve(parameter.name).own_prior and not is_approximate
            centers = relative if is_stated else absolute
            pooled = parameter.group is None or is_approximate
            for group in description.groups:
                if parameter.group in description.scopes(group):
                    offsets.append(_compute_offset(centers, parameter, group, pooled))
        offset = average_distinct(offsets)
        if not offset.terms:
            continue
        movable = all(source.free and is_unbounded(source) for source in sources)
        if not movable or forms.depends_on(offset, {source.name for source in sources}):
            widen_default_priors(draft, sources)
            continue
        for source in sources:
            forms.set_formula(source, forms.get_formula(source) + offset, note)


def widen_default_priors(draft: Draft, parameters: list[Parameter]) -> None:
    """Let parameters that a constraint keeps at covariates of 0 reach that far from the data."""
    terms = [*draft.item_terms.values()]
    terms += [term for curve in draft.growth_curves for term in curve.values()]
    sources = {row.labels[1] for row in draft.description if row.kind == "coefficient"}
    terms += [term for name, term in draft.person_terms.items() if name in sources]
    distances = [np.prod([1 + abs(x.mean) / x.sd for x in term.predictors]) - 1 for term in terms]
    for parameter in parameters:
        if parameter.free and parameter.prior and not parameter.own_prior:
            parameter.prior = scale_normal_prior(parameter.prior, 1 + float(sum(distances)))


def _find_location_sets(draft: Draft, forms: Reparameterization) -> list[list[Parameter]]:
    """The location parameters. Those that are equal or ordered must share an offset."""
    description = draft.description
    observed = {*description.measures, *description.components.values(), *draft.structure.unfolded}
    members = defaultdict(list)
    for parameter in description:
        is_intercept = parameter.kind == "intercept" and parameter.labels[0] in observed
        if not parameter.hidden and (parameter.shifts or is_intercept):
            members[forms.resolve(parameter.name).name].append(parameter)
    sets = DisjointSet(members)
    for ordering in description.orderings:
        names = [forms.resolve(name).name for name in ordering.names]
        if members.keys().isdisjoint(names):
            continue
        for name in names:
            members.setdefault(name, [description[name]])
            sets.add(name)
            sets.merge(names[0], name)
    by_root: dict[str, list[Parameter]] = defaultdict(list)
    for name, parameters in members.items():
        by_root[sets[name]] += parameters
    return list(by_root.values())


def _compute_offset(centers: Centers, parameter: Parameter, group: Group, pooled: bool) -> Formula:
    """The parameter minus its prior form, in one population."""
    description = centers.description
    owner = parameter.labels[0]
    is_latent_response = owner in centers.latent_responses
    if parameter.kind == "mean" or (parameter.kind == "intercept" and is_latent_response):
        return centers.get_baseline(owner, group) - centers.sum_paths(owner, group)
    if parameter.kind == "threshold" and is_latent_response:
        return centers.get_center(owner, group, pooled)
    if parameter.kind == "intercept" and owner not in description.items:
        paths = centers.get_paths(owner, group)
        if owner in description.components:
            paths |= centers.get_paths(description.components[owner], group)
        rates = {source: path * -1.0 for source, path in paths.items()}
    else:
        rates = _get_item_rates(centers, parameter, group)
    return add_formulas(
        rate * centers.get_center(node, group, pooled) for node, rate in rates.items()
    )


def _get_item_rates(centers: Centers, parameter: Parameter, group: Group) -> dict[str, Formula]:
    """How far an item's location moves for each unit by which a node is shifted."""
    description = centers.description

    def get_value(name: str) -> Formula:
        return centers.forms.get_value(centers.forms.resolve(description.in_group(name, group)))

    rates = {}
    for node, formula in parameter.shifts.items():
        (term,) = formula.terms
        rates[node] = ONE * term.coefficient
        for name, power in term.powers.items():
            rates[node] *= get_value(name) ** power
    item = description.items.get(parameter.labels[0])
    if item and item.weights and item.latent in rates and parameter.units.get(item.latent):
        # A difficulty is in the units of its trait, so other weights count relative to the slope.
        slope = get_value(item.weights[item.latent])
        for node in item.weights.keys() - rates.keys() - set(description.effects):
            rates[node] = get_value(item.weights[node]) * slope**-1
    return rates
