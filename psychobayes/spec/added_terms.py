"""The observed variables and potentials that a user added to an exported PyMC model."""

import json
from dataclasses import asdict, dataclass, field

from psychobayes.errors import listing

RECORD_VARIABLE = "_added_terms"  # in the constant_data group of a trace
RECORD_ATTRIBUTE = "added_terms"  # of the posterior group of an attached fit


@dataclass(frozen=True)
class AddedTerms:
    """What the sampled density had beyond the model's description. False if it had no such term."""

    names: list[str] = field(default_factory=list)  # observed variables and potentials
    depend_on_latents: bool = False
    free_variables: list[str] = field(default_factory=list)  # unobserved, so not terms themselves
    unknown: bool = False  # the trace has no record, so it may have any terms

    def __bool__(self) -> bool:
        return self.unknown or bool(self.names)

    def __str__(self) -> str:
        if self.unknown:
            return (
                "any terms added in PyMC (the trace does not record them; if there were none, "
                "pass added_terms=False to attach())"
            )
        return f"the terms added in PyMC ({listing(map(repr, self.names))})"

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> AddedTerms:
        return cls(**json.loads(text))
