"""Hand-written PyMC factor models: the factors are integrated out, leaving one MvNormal."""

import time
from collections.abc import Sequence

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

from benchmarks.implementations import MEAN_SD, PATH_SD, VARIANCE_MEAN, Job, Outcome, summarized
from benchmarks.implementations.linear_models import MODELS, LinearModel, Pair
from benchmarks.implementations.pymc_shared import draw

MARKER_LOADING = 0.7  # a standardized guess, which gives each factor a unit for its priors


def run(job: Job) -> Outcome:
    began = time.perf_counter()
    model = build(MODELS[job.family], job.responses)
    # Loadings get no jitter, which could set them against their marker and trap a chain.
    jittered = {rv for rv in model.free_RVs if rv.name != "loading"}
    starts = {"loading": np.ones(model["loading"].type.shape)}
    compiled = nutpie.compile_pymc_model(model, initial_points=starts, jitter_rvs=jittered)
    preparation = time.perf_counter() - began

    posterior, warmup = draw(job, compiled, warmup=400)
    # The LKJ's packed root gives way to SDs and correlations, which is what ours is judged on.
    kinds = [v.name for v in model.free_RVs + model.deterministics if v.name != "root"]
    outcome = summarized({kind: posterior[kind].to_numpy() for kind in kinds}, warmup)
    outcome.preparation = preparation
    return outcome


def build(spec: LinearModel, y: np.ndarray) -> pm.Model:
    sd, factors = y.std(axis=0), list(spec.factors)
    markers = [spec.items.index(items[0]) for items in spec.factors.values()]
    unit = MARKER_LOADING * sd[markers]
    others = [(item, factor) for factor, items in spec.factors.items() for item in items[1:]]
    rows, columns = positions(others, spec.items, factors)
    with pm.Model() as model:
        free = pm.Normal("loading", sigma=PATH_SD * sd[rows] / unit[columns], shape=len(rows))
        loadings = pt.as_tensor(np.eye(len(sd))[:, markers])[rows, columns].set(free)
        common = loadings @ (regressed_root(spec, unit) if spec.paths else correlated_root(unit))
        intercept = pm.Normal("intercept", mu=y.mean(axis=0), sigma=MEAN_SD * sd)
        pm.MvNormal("y", mu=intercept, cov=common @ common.T + residuals(spec, sd), observed=y)
    return model


def correlated_root(unit: np.ndarray) -> pt.TensorVariable:
    # An SD with this Weibull prior has the exponential variance that psychobayes uses.
    prior = pm.Weibull.dist(alpha=2, beta=VARIANCE_MEAN**0.5 * unit)
    root, correlation, sd = pm.LKJCholeskyCov(
        "root", n=len(unit), eta=1, sd_dist=prior, store_in_trace=False
    )
    pm.Deterministic("factor_sd", sd)
    pm.Deterministic("correlation", correlation[np.triu_indices(len(unit), 1)])
    return root


def regressed_root(spec: LinearModel, unit: np.ndarray) -> pt.TensorVariable:
    factors, identity = list(spec.factors), np.eye(len(unit))
    rows, columns = positions(spec.paths, factors, factors)
    coefficient = pm.Normal("coefficient", sigma=PATH_SD * unit[rows] / unit[columns])
    variance = pm.Exponential("variance", scale=VARIANCE_MEAN * unit**2)
    system = pt.as_tensor(identity)[rows, columns].set(-coefficient)
    # Predictors come before their outcomes, so the system is triangular.
    return pt.linalg.solve_triangular(system, identity, lower=True) * pt.sqrt(variance)


def residuals(spec: LinearModel, sd: np.ndarray) -> pt.TensorVariable:
    variance = pm.Exponential("residual_variance", scale=VARIANCE_MEAN * sd**2)
    if not spec.covariances:
        return pt.diag(variance)
    a, b = positions(spec.covariances, spec.items, spec.items)
    correlation = pm.Uniform("residual_correlation", -1, 1, shape=len(a))
    half = pt.zeros((len(sd), len(sd)))[a, b].set(correlation * pt.sqrt(variance[a] * variance[b]))
    return pt.diag(variance) + half + half.T


def positions(pairs: Sequence[Pair], rows: list[str], columns: list[str]) -> np.ndarray:
    return np.array([(rows.index(a), columns.index(b)) for a, b in pairs]).T
