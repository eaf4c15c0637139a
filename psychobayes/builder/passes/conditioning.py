"""Many predictors of one outcome: their principal components, and a prior that shrinks them.

The coefficients that users see are derived from hidden effects of standardized predictors.
"""

from collections import defaultdict

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.builder.base import Conditioning, Draft
from psychobayes.builder.design_terms import compute_design_transform
from psychobayes.builder.passes.scaling import PATH_SD
from psychobayes.errors import ModelError, listing
from psychobayes.spec import Description, Formula, Parameter, Prior, Term


def condition(draft: Draft, restate: bool, pool: bool) -> None:
    """Without ``restate`` the coefficients stay plain, and without ``pool`` none is shrunk."""
    description = draft.description
    for block in draft.conditioning:
        measures = description.measures
        if others := [x for x in block.sources if not (x in measures and measures[x].exogenous)]:
            raise ModelError(
                f"shrink= and components= are for covariates that nothing explains, unlike "
                f"{listing(others)}. Give those a Regression of their own."
            )
        sd = np.array([draft.person_terms[name].scale for name in block.sources])
        basis = _basis(draft, block) / sd[:, None]
        for group, rows in _rows(description, block).items() if restate else ():
            unit = rows[0].typical * sd[0]  # of the outcome
            sigma = _scale(description, block, group, unit) if block.shrink and pool else None
            prior, names = Prior("Normal", mu=0, sigma=sigma or PATH_SD * unit), []
            numbered = (f"component {k + 1}" for k in range(basis.shape[1]))
            for label in numbered if block.components else block.sources:
                row = Parameter("_effect", (block.outcome, label), group, start=0.0, prior=prior)
                row.typical, row.own_prior = unit, bool(sigma)
                row.units = {k: x for k, x in rows[0].units.items() if k not in block.sources}
                names.append(description.add(row))
            for row, weights in zip(rows, basis):
                terms = (Term(float(x), {name: 1}) for x, name in zip(weights, names) if x)
                row.derived, row.dual, row.formula = True, None, Formula(tuple(terms))


def _rows(description: Description, block: Conditioning) -> dict[str | None, list[Parameter]]:
    """By group, the coefficients on the scale on which they are sampled."""
    wanted: dict[tuple, int] = {(block.outcome, x): n for n, x in enumerate(block.sources)}
    found = defaultdict(list)
    for row in (row for row in description if row.kind == "coefficient" and row.labels in wanted):
        found[row.group].append(description.parameters.get(f"_{row.name}", row))
    plain = (
        row.free and not (row.own_prior or row.constrained) for x in found.values() for row in x
    )
    if block.outcome in description.items or not (
        found and all(plain) and all(len(own) == len(wanted) for own in found.values())
    ):
        raise ModelError(
            f"With shrink= or components=, {block.outcome!r} must be continuous, and those of its "
            "coefficients take no priors or constraints. Put such terms in a second Regression."
        )
    return {group: sorted(own, key=lambda row: wanted[row.labels]) for group, own in found.items()}


def _basis(draft: Draft, block: Conditioning) -> Array:
    """Predictors x effects. Components are of the standardized covariances within groups."""
    description = draft.description
    if block.components is None:
        return np.eye(len(block.sources))
    covariates = [name for name, measure in description.measures.items() if measure.exogenous]
    own = [1 + covariates.index(name) for name in block.sources]
    covariance = np.mean([description.measures[x].moments for x in block.sources], axis=1)[:, own]
    terms = [draft.person_terms[name] for name in block.sources]
    transform = compute_design_transform(terms)
    covariance = transform.T @ covariance @ transform
    sd = np.array([term.scale for term in terms])
    spreads, axes = (x[..., ::-1] for x in np.linalg.eigh(covariance / np.outer(sd, sd)))
    count = block.components
    if isinstance(count, float):
        count = int(np.searchsorted(np.cumsum(spreads) / spreads.sum(), count)) + 1
    if count > len(own):
        raise ModelError(f"components={count} is more than the {len(own)} predictors. Lower it.")
    description.scales.append(f"{block.outcome}: {count} components of {len(own)} predictors")
    return axes[:, :count]


def _scale(description: Description, block: Conditioning, group: str | None, unit: float) -> str:
    """At its prior's scale, the predictors together explain about as much as the rest."""
    size = unit / len(block.sources) ** 0.5
    row = Parameter("coefficient_scale", (block.outcome,), group, lower=0.0, own_prior=True)
    if row.name in description.parameters:
        raise ModelError(f"Two regressions shrink {block.outcome!r}. Join their formulas.")
    row.prior, row.typical, row.start = Prior("HalfNormal", sigma=size), size, size / 2
    return description.add(row)
