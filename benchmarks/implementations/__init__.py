"""One module a contestant. Each has `run(job) -> Outcome`, and imports only what it needs."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil

CHAINS, CORES = 4, 2

# The default priors of psychobayes, in logits, for the peers to use.
SLOPE_SD, INTERCEPT_SD, GRADED_INTERCEPT_SD = 2.5, 3.0, 5.0
GUESSING = {"alpha": 5, "beta": 17}
# And those of its linear models, in standardized units.
PATH_SD, MEAN_SD, VARIANCE_MEAN = 2.5, 10.0, 2.0


@dataclass
class Job:
    responses: np.ndarray
    family: str
    share: float  # of the contestant's usual warm-up and draws
    seed: int
    folder: Path
    q_matrix: np.ndarray | None = None
    cpu: float = 0.0

    def lengths(self, warmup: int, draws: int) -> tuple[int, int]:
        """Both shrink alike, so that a short run spends the usual part of its time warming up."""
        return round(self.share * warmup), round(self.share * draws)

    def rough_abilities(self) -> np.ndarray:
        """Standardized sum scores: a start that agrees with positive slopes."""
        totals = self.responses.sum(axis=1)
        return (totals - totals.mean()) / totals.std()

    @contextmanager
    def sampling(self) -> Iterator[None]:
        before = _cpu_seconds()
        yield
        self.cpu += _cpu_seconds() - before


@dataclass
class Outcome:
    """Made as soon as the summary exists, which ends the wait."""

    draws: dict[str, np.ndarray]  # by kind: chains x draws x ...
    warmup: int | None = None
    converged: bool | None = None  # the contestant's own verdict, if it gives one
    preparation: float | None = None  # seconds from writing a model down to sampling it
    finished: float = field(default_factory=time.time)


def summarized(draws: dict[str, np.ndarray], warmup: int) -> Outcome:
    """Finish a peer's work with a summary of these parameters alone."""
    import arviz as az

    # Negating all slopes and abilities changes nothing, so a mirrored chain is not held against it.
    if (slopes := draws.get("discrimination")) is not None:
        signs = np.sign(slopes.mean(axis=(1, 2), keepdims=True))
        draws = draws | {"discrimination": slopes * signs}
    az.summary(az.from_dict({"posterior": draws}))
    return Outcome(draws, warmup)


def _cpu_seconds() -> float:
    """Of all threads, of children that have ended, and of workers that are still alive."""
    total = sum(os.times()[:4])
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:4])
    return total
