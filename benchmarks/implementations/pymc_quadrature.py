"""A hand-written PyMC 2PL, with the persons summed out over 41 nodes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from benchmarks.implementations import INTERCEPT_SD, SLOPE_SD, Job, Outcome
from benchmarks.implementations.pymc_shared import sample


def run(job: Job) -> Outcome:
    y = job.responses.astype(float)
    # Even spacing follows the narrow posteriors of a long test better than Gauss-Hermite nodes.
    nodes = np.linspace(-5, 5, 41)
    weights = np.exp(-0.5 * nodes**2)
    with pm.Model() as model:
        slope = pm.Normal("discrimination", sigma=SLOPE_SD, shape=y.shape[1])
        intercept = pm.Normal("intercept", sigma=INTERCEPT_SD, shape=y.shape[1])
        logits = slope[:, None] * nodes + intercept[:, None]
        joint = pt.dot(y, logits) - pt.softplus(logits).sum(axis=0)
        pm.Potential("y", pt.logsumexp(joint + np.log(weights / weights.sum()), axis=1).sum())
    return sample(job, model, {}, warmup=800, adaptation="low_rank")
