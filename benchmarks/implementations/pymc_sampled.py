"""Hand-written PyMC, with one sampled ability a person."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from benchmarks.implementations import (
    GRADED_INTERCEPT_SD,
    GUESSING,
    INTERCEPT_SD,
    SLOPE_SD,
    Job,
    Outcome,
)
from benchmarks.implementations.pymc_shared import sample


def run(job: Job) -> Outcome:
    persons, items = job.responses.shape
    with pm.Model() as model:
        ability = pm.Normal("ability", shape=persons)
        slope = pm.Normal("discrimination", sigma=SLOPE_SD, shape=items)
        respond = {"2pl": two_pl, "3pl": three_pl, "graded": graded}[job.family]
        starts = respond(job.responses, ability[:, None] * slope)
    return sample(job, model, starts | {"ability": job.rough_abilities()}, warmup=400)


def two_pl(y: np.ndarray, linear: pt.TensorVariable) -> dict:
    intercept = pm.Normal("intercept", sigma=INTERCEPT_SD, shape=y.shape[1])
    pm.Bernoulli("y", logit_p=linear + intercept, observed=y)
    return {}


def three_pl(y: np.ndarray, linear: pt.TensorVariable) -> dict:
    intercept = pm.Normal("intercept", sigma=INTERCEPT_SD, shape=y.shape[1])
    guessing = pm.Beta("guessing", **GUESSING, shape=y.shape[1])
    pm.Bernoulli("y", p=guessing + (1 - guessing) * pt.sigmoid(linear + intercept), observed=y)
    return {}


def graded(y: np.ndarray, linear: pt.TensorVariable) -> dict:
    items, boundaries = y.shape[1], int(y.max())
    ordered = pm.distributions.transforms.ordered
    cuts = pm.Normal(
        "cuts", sigma=GRADED_INTERCEPT_SD, shape=(items, boundaries), transform=ordered
    )
    intercept = pm.Deterministic("intercept", -cuts)
    # Only the two boundaries beside each response: OrderedLogistic would work out all of them.
    far = np.full((items, 1), 100.0)
    padded = pt.concatenate([far, intercept, -far], axis=1).ravel()
    cell = (y + (boundaries + 2) * np.arange(items)).ravel()
    linear = linear.ravel()
    probability = pt.sigmoid(linear + padded[cell]) - pt.sigmoid(linear + padded[cell + 1])
    pm.Potential("y", pt.log(probability).sum())
    return {"cuts": np.tile(np.linspace(-1.5, 1.5, boundaries), (items, 1))}
