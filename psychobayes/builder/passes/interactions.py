"""Applies the default priors of regression coefficients to a centered, orthogonalized design.

The coefficient of a term is a slope where the other variables of its interactions are 0, and that
of an indicator is a contrast with the reference level. Neither choice should affect the prior.
"""

from collections import defaultdict

from psychobayes.builder.base import Draft
from psychobayes.builder.design_terms import DesignTerm, expand_centered_terms, whiten_indicators
from psychobayes.builder.passes.intercept_centering import widen_default_priors
from psychobayes.builder.passes.node_centers import Centers
from psychobayes.builder.passes.reparameterization import (
    Reparameterization,
    add_formulas,
    average_distinct,
    has_default_prior,
    is_conditioned,
    is_unbounded,
)
from psychobayes.spec import Formula, Parameter

type Equation = tuple[list[Parameter], list[DesignTerm]]


def center_coefficients(draft: Draft, forms: Reparameterization, centers: Centers) -> None:
    equations = _find_equations(draft, forms)
    formulas: dict[str, list[Formula]] = defaultdict(list)
    for parameters, terms in equations:
        for indices, matrix in whiten_indicators(terms):
            block = [parameters[index] for index in indices]
            is_default = has_default_prior(block) or all(map(is_conditioned, block))
            if is_default and len({parameter.group for parameter in block}) == 1:
                inputs = [forms.get_formula(parameter) for parameter in block]
                for parameter, weights in zip(block, matrix):
                    formulas[parameter.name] = [
                        add_formulas(x * w for x, w in zip(inputs, weights))
                    ]
    store_coefficients(draft, forms, formulas, "orthogonalized")

    formulas = defaultdict(list)
    for parameters, terms in equations:
        inputs = [forms.get_formula(parameter) for parameter in parameters]
        expansion = expand_centered_terms(terms, centers.get_predictor_center)
        for parameter, combination in zip(parameters, expansion):
            formulas[parameter.name].append(
                add_formulas(inputs[index] * weight for index, weight in combination.items())
            )
    store_coefficients(draft, forms, formulas, "at the covariate means")


def store_coefficients(
    draft: Draft, forms: Reparameterization, formulas: dict[str, list[Formula]], note: str
) -> None:
    """Give each coefficient the mean of its formulas, one from each equation that uses it.

    A user's prior or bound is about the coefficient as it is reported, which is then not replaced.
    """
    for name, candidates in formulas.items():
        parameter = draft.description[name]
        formula = average_distinct(candidates)
        if formula == forms.get_formula(parameter):
            continue
        is_intercept = parameter.labels in draft.item_terms and parameter.labels[1] == "Intercept"
        is_default = parameter.free and (is_intercept or not parameter.own_prior)
        is_movable = is_unbounded(parameter) and name not in forms.ordered_names
        is_replaceable = is_conditioned(parameter) or (is_default and is_movable)
        if not (is_replaceable and forms.set_formula(parameter, formula, note)):
            widen_default_priors(draft, [parameter])


def _find_equations(draft: Draft, forms: Reparameterization) -> list[Equation]:
    """The coefficients and terms of each outcome, in each population in which they differ."""
    description = draft.description
    sources: dict[str, dict[str, DesignTerm]] = defaultdict(dict)
    for parameter in description:
        if parameter.kind != "coefficient":
            continue
        outcome, source = parameter.labels
        term = draft.item_terms.get(parameter.labels) or draft.person_terms.get(source)
        if term is not None and not draft.structure.is_effect(source):
            sources[outcome][source] = term
    equations = {}
    for outcome, terms in sources.items():
        for group in description.groups:
            candidates = [forms.find("coefficient", outcome, name, group=group) for name in terms]
            parameters = [parameter for parameter in candidates if parameter is not None]
            if len(parameters) == len(terms):
                key = (outcome, *(parameter.name for parameter in parameters))
                equations[key] = (parameters, list(terms.values()))
    return list(equations.values())
