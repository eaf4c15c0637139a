"""What a user may ask of `Model.fit`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from psychobayes._util.parallel import Workers, nested, usable_cores
from psychobayes.errors import ModelError, check_whole, listing

HAMILTONIAN = ("auto", "nuts", "joint")
WITH_PERSONS = ("blocked", "gibbs", "metropolis-within-gibbs")
SWEEPING = (*WITH_PERSONS, "metropolis")
SAMPLERS = (*HAMILTONIAN, *SWEEPING)
DRAWS = 1000
MAX_DRAWS = 8000  # a chain, when the number is left to us


@dataclass(frozen=True)
class Settings:
    sampler: str = "auto"
    draws: int | None = None
    warmup: int | None = None
    chains: int = 4
    cores: int | None = None
    seed: int | np.random.Generator | None = None
    progress: bool = True
    starts: Any = None
    keep: Sequence[str] = ()
    thin: int | None = None
    proposal_scale: Any = None
    proposal: Any = None
    client: Any = None

    def __post_init__(self) -> None:
        if self.sampler not in SAMPLERS:
            known = listing(map(repr, SAMPLERS))
            raise ModelError(f"There is no sampler {self.sampler!r}. Use one of {known}.")
        if not isinstance(
            self.seed, int | np.integer | np.random.Generator | np.random.SeedSequence | None
        ):
            raise ModelError(f"seed= takes a whole number or a NumPy Generator, not {self.seed!r}.")
        check_whole("chains", self.chains, 1)
        for name, least in (("draws", 1), ("warmup", 0), ("thin", 1)):
            if (value := getattr(self, name)) is not None:
                check_whole(name, value, least)
        if not isinstance(self.keep, list | tuple) or not {"warmup", "persons"} >= set(self.keep):
            raise ModelError(
                f"keep= takes 'warmup', 'persons' or a list of both, not {self.keep!r}."
            )
        takers = {
            "thin=": (self.thin is not None, SWEEPING),
            "proposal_scale=": (self.proposal_scale is not None, SWEEPING),
            "proposal=": (self.proposal is not None, ["metropolis"]),
            "keep='persons'": ("persons" in self.keep, WITH_PERSONS),
        }
        for name, (given, samplers) in takers.items():
            if given and self.sampler not in samplers:
                raise ModelError(
                    f"{name} applies only to sampler={' or '.join(map(repr, samplers))}."
                )
        usable_cores(self.cores, self.client)

    def workers(self, target: Any) -> Workers:
        return Workers(target, min(self.chains, usable_cores(self.cores, self.client)), self.client)

    def bar(self) -> tqdm:
        hidden = not self.progress or nested.get()
        return tqdm(total=0, desc="Finding the mode", unit=" draws", disable=hidden)
