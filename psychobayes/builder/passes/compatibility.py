"""Refuses the modules that cannot go together, with the reason."""

import math

from psychobayes.builder.base import Draft
from psychobayes.errors import ModelError, suggestion

MAX_PREDICTING = 64


def check_combination(draft: Draft) -> None:
    description, structure = draft.description, draft.structure
    if not description.items and not structure.observed:
        raise ModelError("The model measures nothing. Add a module such as pb.IRT or pb.Factor.")
    for name in structure.latents.keys() & description.items.keys():
        raise ModelError(f"{name!r} names both an item and a latent variable. Rename one.")
    _check_classes(draft)
    for name in description.items.keys() & structure.observed.keys():
        raise ModelError(
            f"{name!r} is both a categorical item and a continuous variable or predictor. Keep one."
        )
    sources = {node for item in description.items.values() for node in item.nodes}
    sources |= {node for factors in structure.products.values() for node in factors}
    for name in sources & structure.components.keys():
        raise ModelError(
            f"{name!r} has a part on each level, so no item or product can depend on it. Name it "
            "on one level only."
        )
    columns = () if draft.responses is None else draft.responses.columns
    for name in (name for name in structure.latents if name in columns and structure.observed):
        raise ModelError(f"{name!r} names both a column and a latent variable. Rename one.")
    for name, parts in structure.observed.items():
        if columns and len(parts) == 1 and parts[0].column not in columns and structure.latents:
            hint = suggestion(name, [*structure.latents, *columns])
            if any(repr(latent) in hint for latent in structure.latents):
                raise ModelError(f"{name!r} is neither a column nor a latent variable. {hint}")


def _check_classes(draft: Draft) -> None:
    description, structure, classes = draft.description, draft.structure, draft.classes
    if classes is None:
        return
    for name in {classes.name, *classes.variables} & {*description.items, *structure.latents}:
        raise ModelError(f"{name!r} names two things in this model. Rename one.")
    if not classes.mixture and any(item.nodes for item in description.items.values()):
        raise ModelError(
            f"The skills of {classes.name!r} cannot share a model with the items of a trait. Use "
            "structure='higher-order' for a trait behind the skills, or fit the two apart."
        )
    outcomes = {outcome for outcome, _ in structure.paths} | structure.modelled
    for name in outcomes.intersection(classes.skills):
        raise ModelError(f"{name!r} is discrete, so it has no loading, variance or covariance.")
    combinations = math.prod(
        len(own) for x, own in classes.variables.items() if x in structure.observed
    )
    if combinations > MAX_PREDICTING:
        raise ModelError(
            f"The skills that are predictors have {combinations} combinations, and the limit is "
            f"{MAX_PREDICTING}. Use fewer, or analyse fit.plausible_values()."
        )
    if classes.name in structure.observed:
        raise ModelError(
            f"{classes.name!r} is a class variable, which only pb.Regression can name, and not "
            "in a product. To let a coefficient differ by class, use pb.Mixture(varying=...). Of "
            "a profile, name single skills."
        )
    if description.cluster is not None:
        raise ModelError("Classes cannot share a model with clusters. Drop pb.TwoLevel.")
