"""Hand-written PyMC for a 2PL in booklets, regressed on the last column, with persons sampled."""

import numpy as np
import nutpie
import pymc as pm

from benchmarks.implementations import INTERCEPT_SD, SLOPE_SD, Job, Outcome, summarized
from benchmarks.implementations.pymc_shared import draw


def run(job: Job) -> Outcome:
    y, x = job.responses[:, :-1], job.responses[:, -1]
    person, item = np.nonzero(y >= 0)
    with pm.Model() as model:
        slope = pm.Normal("discrimination", sigma=SLOPE_SD, shape=y.shape[1])
        intercept = pm.Normal("intercept", sigma=INTERCEPT_SD, shape=y.shape[1])
        mean = pm.Normal("coefficient", sigma=2.5 / x.std(), shape=1) * (x - x.mean())
        ability = pm.Normal("ability", mean)
        pm.Bernoulli(
            "y", logit_p=slope[item] * ability[person] + intercept[item], observed=y[person, item]
        )
    right = np.average(y, axis=1, weights=y >= 0)
    starts = {
        "discrimination": np.ones(y.shape[1]),
        "ability": (right - right.mean()) / right.std(),
    }
    compiled = nutpie.compile_pymc_model(
        model, initial_points=starts, jitter_rvs={intercept, ability}
    )
    posterior, warmup = draw(job, compiled, warmup=400)
    kinds = "discrimination", "intercept", "coefficient"
    return summarized({kind: posterior[kind].to_numpy() for kind in kinds}, warmup)
