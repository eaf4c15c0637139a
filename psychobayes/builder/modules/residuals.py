"""Covariances; and the intercepts, variances and covariances of ordinal items' latent responses.

Two residuals covary through a standard normal variable that they share, so that the items stay
independent given the latent variables.
"""

from psychobayes.builder.base import Draft
from psychobayes.builder.modules.constraints import claim
from psychobayes.builder.modules.probability_tables import add_sum
from psychobayes.builder.modules.slopes import open_slope
from psychobayes.errors import ModelError
from psychobayes.spec import Description, Formula, Item, Parameter, Prior, Term, name_of
from psychobayes.spec.families import Ordinal
from psychobayes.spec.parameters import VARIANCES

_LEAST_SHARED = 0.15  # of each variance; at 0, a correlation's sign would be a corner


def add_covariance(description: Description, a: str, b: str) -> str:
    """Add a covariance, with the correlation as its other form, and return the latter's name."""
    prefixes = ["" if name in description.latents else "residual_" for name in (a, b)]
    variances = [name_of(f"{prefix}variance", [name]) for prefix, name in zip(prefixes, (a, b))]
    covariance = Parameter(f"{max(prefixes)}covariance", (a, b), units={a: 1, b: 1}, derived=True)
    correlation = Parameter(f"{max(prefixes)}correlation", (a, b), lower=-1.0, upper=1.0)
    covariance.prior = Prior("Normal", mu=0, sigma=2.5)
    correlation.prior = Prior("Uniform", lower=-1, upper=1)
    covariance.formula = Formula.product(1, {correlation.name: 1} | dict.fromkeys(variances, 0.5))
    correlation.formula = Formula.product(1, {covariance.name: 1} | dict.fromkeys(variances, -0.5))
    covariance.dual, correlation.dual = correlation.name, covariance.name
    description.add(covariance)
    return description.add(correlation)


def resolve_zero_variances(draft: Draft, covariance: Parameter, group: str | None) -> None:
    """Handle a requested covariance of a residual whose variance is fixed at 0.

    It has no correlation. As in lavaan, the covariance of a single indicator is still a parameter
    of the observed moments. That of any other such residual can only be 0.
    """
    description = draft.description
    forms = [description.source(name) for name in (covariance.name, covariance.dual) if name]
    exact_names = [n for n in covariance.labels if _has_zero_variance(description, n, group)]
    if not exact_names or any(form.value == 0 for form in forms):
        return
    if all(_is_single_indicator(draft, name, group) for name in exact_names):
        claim(description, covariance)
        return
    is_default = frozenset(covariance.labels) in draft.structure.default_covariances
    if not is_default or any(form.constrained for form in forms):
        raise ModelError(
            f"{covariance.name} cannot be estimated or differ from 0, because the residual "
            f"variance of {exact_names[0]!r} is fixed at 0. Remove the covariance, free that "
            "variance, or for a single indicator, let its factor covary instead."
        )


def _has_zero_variance(description: Description, name: str, group: str | None) -> bool:
    variances = [description.find(kind, name, group=group) for kind in VARIANCES]
    return any(description.source(row.name).value == 0 for row in variances if row)


def _is_single_indicator(draft: Draft, name: str, group: str | None) -> bool:
    """Whether a variable of a linear model is the only exact function of its one factor."""
    description = draft.description
    paths = draft.structure.paths
    factors = [x for outcome, x in paths if outcome == name and x in description.latents]
    if len(factors) != 1 or description.items or description.products:
        return False
    loading = description.find("loading", name, factors[0], group=group)
    if loading is None or description.source(loading.name).value == 0:
        return False
    others = [outcome for outcome, source in paths if source == factors[0] and outcome != name]
    return not any(_has_zero_variance(description, other, group) for other in factors + others)


def relate_items(draft: Draft) -> None:
    description, structure, items = draft.description, draft.structure, draft.description.items
    named = [pair for pair in structure.covariances if pair & items.keys()]
    pairs = [pair for pair in named if structure.covariances.pop(pair)]
    for pair in pairs:
        if any(name not in items or items[name].family != Ordinal.name for name in pair):
            raise ModelError(
                f"{' and '.join(map(repr, sorted(pair)))} cannot covary: of discrete items, only "
                "ordinal indicators do, with each other. For IRT items, use pb.Testlets."
            )
        structure.unfolded |= pair
    structure.modelled -= items.keys()
    noise = {
        name: _unfold(description, items[name]) for name in items if name in structure.unfolded
    }
    for pair in pairs:
        a, b = (name for name in items if name in pair)
        correlation = add_covariance(description, a, b)
        description[correlation].start = 0.0
        if pair in structure.small:
            draft.small[correlation] = structure.small[pair]
        description.noise.append(shared := structure.add_effect(f"{a}~~{b}", {}))
        least = _LEAST_SHARED**2
        size = add_sum(
            description, "_size", (a, b), [Term(least), Term(1 - least, {correlation: 2})]
        )
        for name, powers in ((a, {size: 0.25}), (b, {correlation: 1, size: -0.25})):
            term = Term(1, {name_of("residual_variance", [name]): 0.5, **powers})
            items[name].weights[shared] = own = add_sum(
                description, "_part", (name, shared), [term]
            )
            noise[name].append(Term(-1, {own: 2}))
    for name, terms in noise.items():
        left = add_sum(description, "_noise", [name], terms)
        add_sum(description, "_precision", [name], [Term(1, {left: -0.5})])


def _unfold(description: Description, item: Item) -> list[Term]:
    """y > k if intercept + loading * theta + residual > threshold[k]. Returns the variance."""
    open_slope(description, item)
    prior = Prior("Normal", mu=0, sigma=2)
    intercept = description.add(Parameter("intercept", (item.name,), None, prior, 0.0, start=0.0))
    prior = Prior("LogNormal", mu=0, sigma=1)
    variance = Parameter("residual_variance", (item.name,), None, prior, 1.0, lower=0.0, start=1.0)
    item.arguments["discrimination"] = precision = name_of("_precision", [item.name])
    for name in item.arguments["intercept"]:
        threshold = name_of("threshold", description[name].labels)
        terms = Term(1, {intercept: 1, precision: 1}), Term(-1, {threshold: 1, precision: 1})
        description[name].formula = Formula(terms)
    return [Term(1, {description.add(variance): 1})]
