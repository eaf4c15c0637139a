"""psychobayes on a 2PL in booklets, regressed on the last column, with its defaults."""

import pandas as pd

import psychobayes as pb
from benchmarks.implementations import Job, Outcome
from benchmarks.implementations.ours import by_chain, load_kernels, timed_fit


def run(job: Job) -> Outcome:
    frame = pd.DataFrame(job.responses).add_prefix("c").where(lambda x: x >= 0)
    *items, covariate = frame.columns
    load_kernels()
    fit, outcome = timed_fit(
        job, pb.Model(frame, pb.IRT("t", items), pb.Regression(f"t ~ {covariate}"))
    )
    outcome.draws["all"] = by_chain(fit.draws(["discrimination", "intercept", "coefficient"]))
    return outcome
