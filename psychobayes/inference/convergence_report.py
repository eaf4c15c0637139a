"""One verdict on a run, and its reasons."""

from dataclasses import dataclass, field

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.inference.convergence import MAX_R_HAT, MIN_ESS, mixing
from psychobayes.spec import Layout


@dataclass
class Run:
    """What a sampler hands over."""

    free: Array  # chains x draws x free parameters
    stats: dict[str, Array]  # each chains x draws
    sampler: str
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # reasons that the draws alone do not show
    modes: list[dict[str, float]] = field(default_factory=list)  # those that the search found
    scheme: list[dict[str, str]] = field(default_factory=list)  # the blocks of a sweep
    warmup: Array | None = None  # as `free`, from the starting values on
    persons: dict[str, Array] = field(default_factory=dict)  # each chains x draws x persons


@dataclass(frozen=True)
class Verdict:
    """The worst of each statistic, over the free parameters."""

    names: list[str]
    mixing: Array  # bulk ESS, tail ESS, R-hat; by parameter
    divergences: int
    faults: list[str]

    @classmethod
    def of(cls, layout: Layout, run: Run) -> Verdict:
        divergences = int(np.sum(run.stats.get("diverging", 0)))
        return cls(
            [row.name.lstrip("_") for row in layout.free], mixing(run.free), divergences, run.faults
        )

    def checks(self) -> list[tuple[str, float, str, str, bool]]:
        """Each check's name, worst value, limit and parameter, and whether it passed."""
        found = []
        for name, values, sign in zip(("ess_bulk", "ess_tail", "r_hat"), self.mixing, (-1, -1, 1)):
            if len(values):
                worst = int(np.argmax(sign * values))  # NaN counts as the worst
                value = float(values[worst])
                passed = value < MAX_R_HAT if sign > 0 else value >= MIN_ESS
                limit = f"< {MAX_R_HAT}" if sign > 0 else f">= {MIN_ESS}"
                found.append((name, value, limit, self.names[worst], passed))
        return [*found, ("divergences", self.divergences, "0", "", not self.divergences)]

    @property
    def reasons(self) -> list[str]:
        failed = [
            f"{name} is {value:.4g}" + f" for {where}" * bool(where) + f" (needs {limit})"
            for name, value, limit, where, passed in self.checks()
            if not passed
        ]
        return self.faults + failed

    @property
    def converged(self) -> bool:
        return not self.reasons
