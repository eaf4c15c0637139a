"""Makes the priors of a multiple-group model independent of which group is the reference.

The reference group's mean and variance are fixed, so item priors on that scale would pull a small
reference group toward the others. They apply on the scale of all groups together instead, and the
differences between groups get an exchangeable prior.
"""

import math
from collections import defaultdict

from psychobayes.builder.base import Draft
from psychobayes.builder.passes.node_centers import Centers
from psychobayes.builder.passes.reparameterization import (
    ONE,
    Reparameterization,
    add_formulas,
    has_default_prior,
)
from psychobayes.spec import Formula, Parameter, Prior
from psychobayes.spec.parameters import VARIANCES

LOG_VARIANCE_RATIO_SD = 1.5  # between any two groups
CONTRAST_NOTE = "between any two groups"


def balance_groups(draft: Draft, forms: Reparameterization, centers: Centers) -> None:
    description = draft.description
    if description.grouping is None or description.classes is not None:
        return
    kinds = {name: "variance" for name in description.latents if name not in description.effects}
    kinds |= dict.fromkeys(centers.latent_responses, "residual_variance")
    variances = {}
    for node, kind in kinds.items():
        parameters = _find_contrasts(forms, kind, node)
        if parameters and any(parameter.value for parameter in parameters):
            variances[node] = parameters
            _balance_variances(forms, parameters)
        _balance_means(
            forms, _find_contrasts(forms, "mean" if kind == "variance" else "intercept", node)
        )
    units = {x.name: _get_units(draft, centers, x) for x in description if not x.derived}
    constraints = _find_unit_constraints(draft, units)
    for node, parameters in variances.items():
        exponents = _propagate_scale(draft, constraints, node, set(variances))
        if exponents:
            scale = forms.abbreviate(_compute_pooled_sd(forms, centers, parameters))
            _rescale_parameters(draft, forms, units, exponents, scale, parameters)


def _find_contrasts(forms: Reparameterization, kind: str, node: str) -> list[Parameter]:
    """A parameter's copy in each group, if exactly one is fixed and the others are free."""
    candidates = [forms.find(kind, node, group=group) for group in forms.description.groups]
    parameters = [parameter for parameter in candidates if parameter is not None]
    fixed_count = sum(parameter.value is not None for parameter in parameters)
    free_count = sum(parameter.free for parameter in parameters)
    if fixed_count == 1 and free_count == len(candidates) - 1:
        return parameters
    return []


def _compute_mixing_weight(contrast_count: int) -> float:
    """The c for which (u + c sum(u)) / sqrt(2) has unit variances and correlations of 1/2.

    Here u is standard normal. Differences of exchangeable values from any one have that covariance.
    """
    return (math.sqrt(contrast_count + 1) - 1) / contrast_count


def _balance_means(forms: Reparameterization, parameters: list[Parameter]) -> None:
    free = [parameter for parameter in parameters if parameter.free]
    forms.contrast_names.update(parameter.name for parameter in free)
    if len(free) < 2 or not has_default_prior(free):
        return
    inputs = [forms.get_formula(parameter) for parameter in free]
    common = forms.abbreviate(add_formulas(inputs)) * _compute_mixing_weight(len(free))
    for parameter, formula in zip(free, inputs):
        forms.set_formula(parameter, (formula + common) * math.sqrt(0.5), CONTRAST_NOTE)


def _balance_variances(forms: Reparameterization, parameters: list[Parameter]) -> None:
    """The same as for the means, on the log scale."""
    free = [parameter for parameter in parameters if parameter.free]
    if not has_default_prior(free):
        return
    reference = next(parameter.value for parameter in parameters if parameter.value)
    ratios = [forms.get_formula(parameter) * (1 / reference) for parameter in free]
    common = forms.abbreviate(math.prod(ratios, start=ONE)) ** _compute_mixing_weight(len(free))
    for parameter, ratio in zip(free, ratios):
        parameter.prior = Prior("LogNormal", mu=math.log(reference), sigma=LOG_VARIANCE_RATIO_SD)
        forms.contrast_names.add(parameter.name)
        forms.set_formula(parameter, (ratio * common) ** math.sqrt(0.5) * reference, CONTRAST_NOTE)


def _compute_pooled_sd(
    forms: Reparameterization, centers: Centers, variances: list[Parameter]
) -> Formula:
    """The geometric mean of the groups' SDs, weighted by their sizes, over the reference SD."""
    reference = next(parameter.value for parameter in variances if parameter.value)
    factors = [
        (forms.get_value(parameter) * (1 / reference)) ** (weight / 2)
        for parameter, weight in zip(variances, centers.weights.values())
    ]
    return math.prod(factors, start=ONE)


def _get_units(draft: Draft, centers: Centers, parameter: Parameter) -> dict[str, float]:
    """The powers of the SDs of latent variables and latent responses in a parameter's unit."""
    structure = draft.structure
    units: dict[str, float] = defaultdict(float)
    for name, power in parameter.units.items():
        for factor in structure.products.get(name, [name]):
            for node, inner_power in structure.effects.get(factor, {factor: 1}).items():
                units[node] += power * inner_power
    if parameter.labels and parameter.labels[0] in centers.latent_responses:
        if parameter.kind in VARIANCES:
            units[parameter.labels[0]] += 2
        elif parameter.kind in ("loading", "coefficient", "intercept", "threshold"):
            units[parameter.labels[0]] += 1
    return {node: power for node, power in units.items() if power}


def _find_unit_constraints(
    draft: Draft, units: dict[str, dict[str, float]]
) -> list[tuple[Parameter, dict[str, float]]]:
    """The combinations of units that a fixed value or an equality keeps constant."""
    constraints = []
    for name, powers in units.items():
        parameter = draft.description[name]
        source = draft.description.source(name)
        if source.value:
            constraints.append((parameter, powers))
        elif source is not parameter and source.name in units:
            nodes = powers.keys() | units[source.name].keys()
            ratio = {x: powers.get(x, 0) - units[source.name].get(x, 0) for x in nodes}
            constraints.append((parameter, {x: power for x, power in ratio.items() if power}))
    return constraints


def _propagate_scale(
    draft: Draft,
    constraints: list[tuple[Parameter, dict[str, float]]],
    node: str,
    independent_nodes: set[str],
) -> dict[str, float]:
    """The nodes that a change in one node's SD rescales, and the exponents; none if it is fixed."""
    exponents = {node: 1.0}
    relevant = [
        powers
        for parameter, powers in constraints
        if not (parameter.kind in VARIANCES and parameter.labels[0] == node)
    ]
    adjustable = set(draft.description.latents) - independent_nodes
    while True:
        violated = [powers for powers in relevant if _sum_exponents(powers, exponents)]
        if not violated:
            return exponents
        powers = violated[0]
        unknown = sorted(powers.keys() & adjustable - exponents.keys())
        if not unknown:
            return {}
        exponents[unknown[0]] = -_sum_exponents(powers, exponents) / powers[unknown[0]]


def _sum_exponents(powers: dict[str, float], exponents: dict[str, float]) -> float:
    return sum(power * exponents.get(node, 0.0) for node, power in powers.items())


def _rescale_parameters(
    draft: Draft,
    forms: Reparameterization,
    units: dict[str, dict[str, float]],
    exponents: dict[str, float],
    scale: Formula,
    variances: list[Parameter],
) -> None:
    """A user's prior on a structural parameter stays on the scale that is reported."""
    description = draft.description
    excluded = {parameter.name for parameter in variances}
    approximate_names = {name for names, *_ in draft.near for name in names}
    powers = {}
    for name, parameter_units in units.items():
        parameter = description[name]
        is_measurement = parameter.labels[:1] and parameter.labels[0] in description.items
        is_measurement = is_measurement or parameter.role in ("loading", "step")
        is_stated = parameter.own_prior and not (is_measurement or name in approximate_names)
        is_cone = parameter.lower in (0, -math.inf) and parameter.upper in (0, math.inf)
        if parameter.free and is_cone and not is_stated and name not in excluded:
            powers[name] = _sum_exponents(parameter_units, exponents)
    # An order holds for the prior forms only if all of its members are rescaled alike.
    orders = [[description.source(n).name for n in order.names] for order in description.orderings]
    while mixed := [names for names in orders if len({powers.get(n, 0) for n in names}) > 1]:
        for name in mixed[0]:
            powers.pop(name, None)
    for name, power in powers.items():
        if power:
            parameter = description[name]
            formula = forms.get_formula(parameter) * scale**power
            forms.set_formula(parameter, formula, "on the groups' pooled scale")
