"""psychobayes on a class model, with its defaults."""

import warnings

import pandas as pd

import psychobayes as pb
from benchmarks.implementations import Job, Outcome
from benchmarks.implementations.class_models import CLASSES
from benchmarks.implementations.ours import by_chain, timed_fit

KINDS = {"lca": ["probability"], "dina": ["guessing", "slip"], "lcdm": ["logit"]}


def run(job: Job) -> Outcome:
    frame = pd.DataFrame(job.responses)
    if job.family == "lca":
        model = pb.Model(frame, pb.LatentClass("t", frame.columns, CLASSES))
    else:
        model = pb.Model(
            frame, pb.Diagnostic("t", pd.DataFrame(job.q_matrix).add_prefix("a"), job.family)
        )
    with warnings.catch_warnings(action="ignore"):  # loads the kernels
        model.fit(draws=1, warmup=0, chains=1, progress=False)
    fit, outcome = timed_fit(job, model)
    outcome.draws["all"] = by_chain(fit.draws(["share", *KINDS[job.family]]))
    return outcome
