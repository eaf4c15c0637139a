"""psychobayes on a factor model, with its defaults."""

import time
import warnings

import pandas as pd

import psychobayes as pb
from benchmarks.implementations import Job, Outcome
from benchmarks.implementations.linear_models import MODELS
from benchmarks.implementations.ours import SETTINGS, by_chain, timed_fit
from psychobayes.inference.hmc import kernels


def load_kernels(frame: pd.DataFrame) -> None:
    factors = pb.Factor("one", frame.columns[:3]), pb.Factor("two", frame.columns[3:6])
    pb.Model(frame, *factors).optimize("map")
    kernels.load()


def run(job: Job) -> Outcome:
    spec = MODELS[job.family]
    frame = pd.DataFrame(job.responses, columns=spec.items)
    model = pb.Model(frame, pb.Syntax(spec.syntax()))
    load_kernels(frame)
    fit, outcome = timed_fit(job, model)
    outcome.draws["free"] = by_chain(fit.draws()[model.parameters.query("status == 'free'").index])

    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=pb.ConvergenceWarning):
        changed = pb.Model(frame, pb.Syntax(spec.syntax(spec.change)))
        changed.fit(sampler="nuts", draws=1, warmup=0, seed=job.seed, **SETTINGS)
    outcome.preparation = time.perf_counter() - began
    return outcome
