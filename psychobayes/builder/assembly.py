"""From modules to a finished description."""

import math
from collections.abc import Mapping, Sequence

from psychobayes.builder.base import PHASES, Draft, Module
from psychobayes.builder.design_terms import describe_person_terms
from psychobayes.builder.modules.define import write_definitions
from psychobayes.builder.modules.groups import set_approximate_priors
from psychobayes.builder.modules.missingness import check_answered
from psychobayes.builder.modules.mixture import split_classes
from psychobayes.builder.passes.class_symmetry import (
    balance_coefficients,
    balance_scales,
    find_exchangeable,
)
from psychobayes.builder.passes.conditioning import condition
from psychobayes.builder.passes.identification import check_scales, set_scales
from psychobayes.builder.passes.marker_reparameterization import restate_scales
from psychobayes.builder.passes.path_parameters import write_rows
from psychobayes.builder.passes.prior_forms import add_prior_forms
from psychobayes.builder.passes.priors import check_priors, pool_slopes, set_priors
from psychobayes.builder.passes.scaling import set_scaled_priors, set_starts
from psychobayes.builder.passes.sum_constraints import settle_closures
from psychobayes.builder.passes.time_scores import find_growth_curves
from psychobayes.builder.passes.variance_collapse import prevent_variance_collapse
from psychobayes.data import Responses
from psychobayes.errors import ModelError, listing
from psychobayes.spec import Description, Ordering, Prior


def assemble(
    responses: Responses | None,
    modules: Sequence[Module],
    priors: Mapping[str, Prior],
    earlier: Description | None = None,
    restate: bool = True,
    pool: bool = True,
) -> Draft:
    """With ``earlier``, the data are coded as for that description.

    ``restate`` switches the hidden working forms, and ``pool`` the priors that learn a scale.
    """
    for module in modules:
        if not isinstance(module, Module):
            raise ModelError(
                f"Model takes the data and then modules such as pb.IRT(...), not a "
                f"{type(module).__name__}. Unpack a list with *, and pass priors as priors=."
            )
    draft = Draft(responses, earlier)
    description = draft.description
    if responses is not None:
        description.reading = responses.reading
    for phase in PHASES:
        for module in modules:
            module.act(phase, draft)
        if phase == "relate":
            write_rows(draft)
            check_answered(description)
            draft.person_terms = describe_person_terms(description, responses)
        if phase == "prepare":
            split_classes(draft)
    write_definitions(draft)
    motions = set_scales(draft)
    set_priors(description, priors)
    balance_scales(draft)
    if restate:
        balance_coefficients(description)
    if description.measures or description.structured or description.effects:
        find_growth_curves(draft)
        set_starts(draft)
        if restate:
            restate_scales(draft)
        set_scaled_priors(draft)
    condition(draft, restate, pool)
    prevent_variance_collapse(draft, restate)
    set_approximate_priors(draft)
    if pool:
        pool_slopes(description, draft.families)
    check_scales(description, motions)
    check_priors(description)
    _settle_orderings(description)
    if restate:
        add_prior_forms(draft, pool)
    find_exchangeable(description)
    settle_closures(description)
    if (
        responses is not None
        and description.traits
        and not (description.classes or description.measures)
    ):
        _check_count(description)
    return draft


def _settle_orderings(description: Description) -> None:
    """Keep the orderings of the forms in use, each in the direction that its slope gives it."""
    settled = []
    for ordering in description.orderings:
        names = ordering.names
        if description[names[0]].derived:
            continue
        if ordering.slope is not None:
            slope = description.source(ordering.slope)
            if (slope.bounds[1] if slope.value is None else slope.value) <= 0:
                names = names[::-1]
            elif slope.value is None:
                slope.lower = max(slope.lower, 0.0)
                if (
                    slope.own_prior
                    and slope.prior
                    and slope.prior.parents
                    and slope.prior.support[0] < 0
                ):
                    raise ModelError(
                        f"Ordered difficulties need {slope.name} to be positive. Give it a "
                        "LogNormal prior, or put the other prior on intercept, not difficulty."
                    )
        settled.append(Ordering(names, intrinsic=ordering.intrinsic))
    description.orderings = settled


def _check_count(description: Description) -> None:
    """Refuse more unknowns than the table of response patterns has free cells."""
    for latent in description.latents:
        own = [item for item in description.items.values() if latent in item.nodes]
        scaled = (description.source(row.name) for row in description if latent in row.units)
        loose = [
            r for r in scaled if r.kind in ("discrimination", "loading", "variance") and r.free
        ]
        if (
            len(own) == 1
            and latent not in description.between
            and not all(row.own_prior for row in loose)
        ):
            raise ModelError(
                f"Trait {latent!r} has one item, which cannot identify {loose[0].name}. "
                "Add items, or fix that parameter."
            )
    cells = math.prod(len(item.coding.labels) for item in description.items.values()) - 1
    unknown = [row.name for row in description if row.free and not row.own_prior]
    if len(unknown) > cells * len(description.groups):
        raise ModelError(
            f"The response patterns can identify {cells} parameters, but the model has "
            f"{len(unknown)} ({listing(unknown)}). Add items, choose a simpler family, or fix "
            "some parameters or give them informative priors."
        )
