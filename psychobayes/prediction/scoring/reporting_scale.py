"""The constants of a reporting scale: the mean and SD of its reference population."""

from dataclasses import replace

import numpy as np

from psychobayes.errors import DataError, ModelError
from psychobayes.prediction.scoring.scorer import Scorer
from psychobayes.spec import Description
from psychobayes.spec.indicators import find_indicators
from psychobayes.spec.scale_reference import ScaleReference

_LOCATION_KINDS = ("intercept", "difficulty", "threshold", "location")
_MIN_STORED_PERSONS = 10  # the moments of fewer persons stay out of an item bank


def list_scaled_latents(description: Description) -> list[str]:
    """The latent variables to which ``scale=`` applies."""
    skipped = {*description.between, *description.noise}
    return [latent for latent in description.latents if latent not in skipped]


def get_reference(description: Description, latent: str) -> ScaleReference:
    """The recorded reference. Without a record, fixed item locations count as an anchor."""
    if latent in description.references:
        return description.references[latent]
    return ScaleReference(anchored=_has_fixed_calibration(description, latent))


def get_anchored_moments(description: Description, latent: str) -> tuple[float, float] | None:
    """The base population's mean and SD, or None if ``latent`` is not anchored."""
    reference = get_reference(description, latent)
    if not reference.anchored:
        return None
    if reference.moments is None:
        raise ModelError(
            f"scale= needs the mean and SD of {latent!r} in the base population of its fixed item "
            "parameters, and they are unknown or differ between anchors. Scaling by the present "
            "persons would erase their difference from that population. Give pb.Anchor the base "
            "fit itself; or leave out scale=, and compute mean + sd * (values - base_mean) / "
            "base_sd."
        )
    return reference.moments


def compute_references(scorer: Scorer) -> dict[str, ScaleReference]:
    """Each scaled latent variable's reference, with moments wherever they can be known."""
    description = scorer.layout.description
    references = {
        latent: get_reference(description, latent) for latent in list_scaled_latents(description)
    }
    pending = [latent for latent, reference in references.items() if reference == ScaleReference()]
    if pending and scorer.sample is not None and scorer.sample.counts.sum() >= 2:
        for latent, moments in _compute_moments(scorer, pending).items():
            references[latent] = ScaleReference(moments=moments)
    return references


def describe_item_bank(scorer: Scorer) -> Description:
    """The description for a file without persons, which keeps the constants that they define."""
    description = scorer.layout.description
    if scorer.sample is None or scorer.sample.counts.sum() < _MIN_STORED_PERSONS:
        return description
    return replace(description, references=compute_references(scorer))


def _compute_moments(scorer: Scorer, latents: list[str]) -> dict[str, tuple[float, float]]:
    """The weighted mean and SD that the fitted persons' plausible values have in expectation.

    The parameters are at their posterior means, where `Anchor` fixes them. Then the mean is that
    of the EAP scores, and the variance is theirs plus the mean posterior variance.
    """
    plug_in = Scorer(scorer.layout, scorer.families, scorer.centre[None, None], scorer.sample)
    if scorer.added_terms:  # only the trace's own scorer accounts for those
        plug_in = scorer
    try:
        scores = plug_in.scores(None, "eap", True, cores=1)
    except ModelError, DataError:  # such as a loaded fit without its custom families
        return {}
    weights = plug_in.read(None, True).frequencies
    moments = {}
    for latent in latents:
        mean = np.average(scores[latent], weights=weights)
        squares = (scores[latent] - mean) ** 2 + scores[f"{latent}_sd"] ** 2
        sd = np.sqrt(np.average(squares, weights=weights))
        if sd > 0:
            moments[latent] = (float(mean), float(sd))
    return moments


def _has_fixed_calibration(description: Description, latent: str) -> bool:
    """Whether the mean is estimated against two or more distinct, nonzero, fixed item locations.

    One fixed location, or several of 0, only identify the model.
    """
    mean = description.find("mean", latent, group=description.groups[0])
    if mean is None or description.source(mean.name).value is not None:
        return False
    indicators = find_indicators(description, latent)
    locations = {
        row.value
        for row in description
        if row.kind in _LOCATION_KINDS and row.constrained and row.labels[0] in indicators
    }
    return len(locations - {None, 0}) >= 2
