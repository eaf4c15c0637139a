"""Hand-written PyMC class models, with the classes summed out by one matrix product."""

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

from benchmarks.implementations import Job, Outcome, summarized
from benchmarks.implementations.class_models import LOGIT_SD, design, one_hot, rough_classes
from benchmarks.implementations.pymc_shared import draw


def run(job: Job) -> Outcome:
    with pm.Model() as model:
        joint, starts = {"lca": lca, "dina": dina, "lcdm": lcdm}[job.family](job)
        pm.Potential("y", pt.logsumexp(joint + pt.log(model["share"]), axis=1).sum())
    compiled = nutpie.compile_pymc_model(model, initial_points=starts, jitter_rvs=set())
    posterior, warmup = draw(job, compiled, warmup=400)
    return summarized({kind: posterior[kind].to_numpy() for kind in ("share", "item")}, warmup)


def lca(job: Job) -> tuple[pt.TensorVariable, dict]:
    shares, chances = rough_classes(job.responses)
    pm.Dirichlet("share", np.ones(len(shares)))
    item = pm.Dirichlet("item", np.ones(chances.shape))
    joint = pt.dot(one_hot(job.responses), pt.log(item).reshape((len(shares), -1)).T)
    return joint, {"share": shares, "item": chances}


def dina(job: Job) -> tuple[pt.TensorVariable, dict]:
    """Without the order of guessing and 1 - slip, which these data never come near."""
    states, counts = design(job.q_matrix, "dina")
    sparse_shares(counts)
    item = pm.Beta("item", 1, 1, shape=(2, states.shape[1]))
    logits = pt.log(item) - pt.log1p(-item)
    return bernoulli(job, logits, states), {"item": np.outer([0.2, 0.8], np.ones(states.shape[1]))}


def lcdm(job: Job) -> tuple[pt.TensorVariable, dict]:
    states, counts = design(job.q_matrix, "lcdm")
    sparse_shares(counts)
    items, pairs = states.shape[1], np.flatnonzero(job.q_matrix.sum(axis=1) == 2)
    low, gap = pm.Flat("low", shape=items), pm.HalfFlat("gap", shape=items)
    between = low[pairs] + gap[pairs] * pm.Uniform("part", shape=(2, len(pairs)))
    item = pm.Deterministic("item", pt.concatenate([low, low + gap, between.ravel()]))
    prior = pm.logp(pm.Normal.dist(sigma=LOGIT_SD), item).sum()
    pm.Potential("prior", prior + 2 * pt.log(gap[pairs]).sum())
    logits = pt.stack([low, low, low, low + gap])[1:3, pairs].set(between)
    return bernoulli(job, logits, states), {}


def sparse_shares(counts: np.ndarray) -> None:
    """A Dirichlet from gammas. With empty profiles, pm.Dirichlet's own transform is far slower."""
    weights = pm.Gamma("weights", counts, 1)
    pm.Deterministic("share", weights / weights.sum())


def bernoulli(job: Job, logits: pt.TensorVariable, states: np.ndarray) -> pt.TensorVariable:
    own = logits[states, np.arange(states.shape[1])]
    return pt.dot(job.responses.astype(float), own.T) - pt.softplus(own).sum(axis=1)
