"""Applies the default priors of growth factors and random effects where the data are.

A growth curve's level is the value at time 0, and a random intercept the deviation at covariates
of 0. If those are far from the data, the variance is large and the correlation with the slope is
near -1 or 1. So the priors belong to u*, the coefficients of the centered terms, and u = T u*.
"""

import itertools
from collections import defaultdict

from psychobayes.builder.base import Draft
from psychobayes.builder.design_terms import DesignTerm, expand_centered_terms
from psychobayes.builder.passes.interactions import store_coefficients
from psychobayes.builder.passes.node_centers import Centers, Group
from psychobayes.builder.passes.reparameterization import (
    ONE,
    ZERO,
    Reparameterization,
    add_formulas,
    has_default_prior,
)
from psychobayes.spec import Formula, Parameter
from psychobayes.spec.parameters import CORRELATIONS, PATHS

type Transform = dict[str, dict[str, Formula]]  # T, by row and column

GROWTH_NOTE = "at the first time score"


def center_random_coefficients(draft: Draft, forms: Reparameterization, centers: Centers) -> None:
    growth: Transform = {}
    for curve in draft.growth_curves:
        transform = _build_transform(curve, centers, 1.0)
        _transform_means(draft, forms, transform, _build_transform(curve, centers, -1.0))
        growth |= transform
    effects: Transform = {}
    for terms in _find_random_effects(draft):
        effects |= _build_transform(terms, centers, 1.0)
    for transform, note in ((growth, GROWTH_NOTE), (effects, "at the covariate means")):
        transform = {name: weights for name, weights in transform.items() if len(weights) > 1}
        formulas: dict[str, Formula] = {}
        for group in draft.description.groups:
            formulas |= _transform_covariances(draft, forms, transform, group)
        for name, formula in formulas.items():
            forms.set_formula(draft.description[name], formula, note)


def _build_transform(terms: dict[str, DesignTerm], centers: Centers, sign: float) -> Transform:
    """T, or with a sign of -1 its inverse."""
    names = list(terms)
    expansion = expand_centered_terms(
        list(terms.values()), lambda predictor: centers.get_predictor_center(predictor) * sign
    )
    return {
        name: {names[index]: weight for index, weight in weights.items()}
        for name, weights in zip(names, expansion)
    }


def _find_random_effects(draft: Draft) -> list[dict[str, DesignTerm]]:
    """For each outcome, its correlated effects with the terms that they multiply."""
    structure = draft.structure
    edges = list(structure.paths)
    edges += [(name, node) for name, item in draft.description.items.items() for node in item.nodes]
    by_outcome: dict[str, dict[str, DesignTerm]] = defaultdict(dict)
    for outcome, node in edges:
        effect, *sources = structure.products.get(node, [node])
        if effect in structure.correlated:
            term = draft.person_terms[sources[0]] if sources else DesignTerm((), 1.0)
            by_outcome[outcome][effect] = term
    return list(by_outcome.values())


def _transform_means(
    draft: Draft, forms: Reparameterization, transform: Transform, inverse: Transform
) -> None:
    """The means and the paths into the factors follow T, and those out of them its inverse."""
    description = draft.description
    incoming: dict[tuple[str, tuple[str, ...]], None] = {("mean", ()): None}
    outgoing: dict[tuple[str, str], None] = {}
    for parameter in description:
        if parameter.kind in PATHS:
            outcome, source = parameter.labels
            if outcome in transform and source not in transform:
                incoming[parameter.kind, (source,)] = None
            if source in transform and outcome not in transform:
                outgoing[parameter.kind, outcome] = None
    transposed = {
        name: {row: weights[name] for row, weights in inverse.items() if name in weights}
        for name in inverse
    }
    formulas: dict[str, list[Formula]] = defaultdict(list)

    def add_products(matrix: Transform, vector: dict[str, Parameter | None]) -> None:
        inputs = {name: forms.get_formula(x) if x else ZERO for name, x in vector.items()}
        for name, parameter in vector.items():
            if parameter is not None:
                products = (inputs[column] * weight for column, weight in matrix[name].items())
                formulas[parameter.name].append(add_formulas(products))

    for group in description.groups:
        for kind, labels in incoming:
            add_products(
                transform, {x: forms.find(kind, x, *labels, group=group) for x in transform}
            )
        for kind, outcome in outgoing:
            add_products(
                transposed, {x: forms.find(kind, outcome, x, group=group) for x in inverse}
            )
    store_coefficients(draft, forms, formulas, GROWTH_NOTE)


def _transform_covariances(
    draft: Draft, forms: Reparameterization, transform: Transform, group: Group
) -> dict[str, Formula]:
    """The formulas of T S* T'; none if a constraint or a user's prior rules that form out."""
    description = draft.description
    involved = {*transform, *(name for weights in transform.values() for name in weights)}
    correlations = {}
    for candidate in description:
        applies = candidate.group in description.scopes(group)
        if candidate.kind in CORRELATIONS and applies and involved & set(candidate.labels):
            correlations[frozenset(candidate.labels)] = forms.resolve(candidate.name)
    nodes = sorted(involved.union(*correlations))
    variances = {}
    for node in nodes:
        kind = "variance" if node in description.latents else "residual_variance"
        variance = forms.find(kind, node, group=group)
        assert variance is not None
        variances[node] = variance

    def get_centered_covariance(first: str, second: str) -> Formula:
        correlation = correlations.get(frozenset((first, second)))
        if first != second and correlation is None:
            return ZERO
        product = forms.get_formula(variances[first]) * forms.get_formula(variances[second])
        if correlation is None:
            return product**0.5
        return product**0.5 * forms.get_formula(correlation)

    formulas = {}
    scopes = {variances[name].group for name in involved if variances[name].value is None}
    for first, second in itertools.combinations_with_replacement(nodes, 2):
        if first not in transform and second not in transform:
            continue
        columns = [transform.get(name, {name: ONE}).items() for name in (first, second)]
        covariance = add_formulas(
            get_centered_covariance(left, right) * left_weight * right_weight
            for (left, left_weight), (right, right_weight) in itertools.product(*columns)
        )
        if not covariance.terms:
            continue
        pair = frozenset((first, second))
        parameter = variances[first] if first == second else correlations.get(pair)
        if parameter is None or not has_default_prior([parameter]):
            return {}
        scopes.add(parameter.group)
        if first == second:
            formulas[parameter.name] = covariance
            continue
        covariance_parameter = description.covariance(first, second, group)
        assert covariance_parameter is not None and parameter.formula is not None
        formulas[forms.resolve(covariance_parameter.name).name] = covariance
        formulas[parameter.name] = parameter.formula  # covariance / the product of the SDs
    return formulas if len(scopes) == 1 else {}
