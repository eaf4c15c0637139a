"""CmdStan's NUTS on a 2PL, with one sampled ability a person."""

import shutil
from pathlib import Path

import cmdstanpy
import numpy as np

from benchmarks.implementations import (
    CHAINS,
    CORES,
    INTERCEPT_SD,
    SLOPE_SD,
    Job,
    Outcome,
    summarized,
)


def run(job: Job) -> Outcome:
    persons, items = job.responses.shape
    # Stan builds beside its source, so a copy keeps the build cold and the checkout clean.
    source = shutil.copy(Path(__file__).with_name("two_pl.stan"), job.folder)
    model = cmdstanpy.CmdStanModel(stan_file=source, stanc_options={"O1": True})
    data = {"persons": persons, "items": items, "y": job.responses.T}
    warmup, draws = job.lengths(1000, 1000)
    with job.sampling():
        fit = model.sample(
            data | {"slope_sd": SLOPE_SD, "intercept_sd": INTERCEPT_SD},
            chains=CHAINS,
            parallel_chains=CORES,
            iter_warmup=warmup,
            iter_sampling=draws,
            inits={"discrimination": np.ones(items), "ability": job.rough_abilities()[:, None]},
            seed=job.seed,
            output_dir=job.folder,
            show_progress=False,
        )
    kinds = ("discrimination", "intercept")
    by_kind = {kind: fit.stan_variable(kind).reshape(CHAINS, draws, items) for kind in kinds}
    return summarized(by_kind, warmup)
