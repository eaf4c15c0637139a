"""`ScaleReference`: the population that defines a latent variable's reporting scale."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScaleReference:
    """The population to which ``scale=`` gives its mean and SD.

    It is the fit's persons, or if `anchored` those of the first fit in the chain of anchors.
    `moments` are that population's mean and SD on the model's scale. They are None if they are
    unknown, or if they are still to be computed from the fit's persons.
    """

    anchored: bool = False
    moments: tuple[float, float] | None = None
