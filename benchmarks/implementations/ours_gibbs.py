"""psychobayes's Gibbs sampler on the normal ogive, for a set length as the peers run."""

import warnings

import pandas as pd

import psychobayes as pb
from benchmarks.implementations import Job, Outcome
from benchmarks.implementations.ours import by_chain, timed_fit


def run(job: Job, sampler: str = "gibbs", link: str = "probit") -> Outcome:
    frame = pd.DataFrame(job.responses).add_prefix("item")
    model = pb.Model(frame, pb.IRT("ability", frame.columns, link=link))
    with warnings.catch_warnings(action="ignore"):  # loads the kernels
        model.fit(sampler, draws=1, warmup=0, chains=1, progress=False)
    warmup, draws = job.lengths(500, 10_000)
    fit, outcome = timed_fit(job, model, sampler=sampler, warmup=warmup, draws=draws)
    outcome.draws["all"], outcome.warmup = (
        by_chain(fit.draws(["discrimination", "intercept"])),
        warmup,
    )
    return outcome
