"""psychobayes, with its defaults."""

from typing import Any

import numpy as np
import pandas as pd

import psychobayes as pb
from benchmarks.implementations import CHAINS, CORES, Job, Outcome
from psychobayes.inference.hmc import kernels

SETTINGS = {"chains": CHAINS, "cores": CORES, "progress": False}


def load_kernels() -> None:
    """Numba compiles or loads them on first use: part of the wait, but not of sampling."""
    tiny = pb.datasets.load("lsat7")
    pb.Model(tiny, pb.IRT("ability", tiny.columns, family="rasch")).optimize("map")
    kernels.load()


def run(job: Job) -> Outcome:
    frame = pd.DataFrame(job.responses).add_prefix("item")
    model = pb.Model(frame, pb.IRT("ability", frame.columns, family=job.family))
    load_kernels()
    fit, outcome = timed_fit(job, model)
    for kind in ["discrimination", "intercept"] + ["guessing"] * (job.family == "3pl"):
        outcome.draws[kind] = by_chain(fit.draws(kind))
    return outcome


def timed_fit(job: Job, model: pb.Model, **options: Any) -> tuple[pb.Fit, Outcome]:
    with job.sampling():
        fit = model.fit(seed=job.seed, **SETTINGS, **options)
    fit.summary()
    return fit, Outcome({}, converged=bool(fit.converged))


def by_chain(draws: pd.DataFrame) -> np.ndarray:
    return draws.to_numpy().reshape(CHAINS, -1, draws.shape[1])
