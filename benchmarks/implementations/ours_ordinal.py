"""psychobayes on ordinal factors, five of 25 items or else ten, with its defaults."""

import warnings

import pandas as pd

import psychobayes as pb
from benchmarks.implementations import Job, Outcome
from benchmarks.implementations.ours import by_chain, timed_fit


def run(job: Job) -> Outcome:
    frame = pd.DataFrame(job.responses).add_prefix("item").where(lambda x: x >= 0)
    scales = frame.columns.to_numpy().reshape(5 if frame.shape[1] == 25 else 10, -1)
    factors = [pb.Factor(f"f{n}", own, True, "variance") for n, own in enumerate(scales)]
    with warnings.catch_warnings(action="ignore"):  # loads the kernels
        pb.Model(frame[:200], *factors[:2]).fit("joint", 1, 0, 1, progress=False)
    fit, outcome = timed_fit(job, pb.Model(frame, *factors))
    outcome.draws["all"] = by_chain(fit.draws(["loading", "threshold", "correlation"]))
    return outcome
