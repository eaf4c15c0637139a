"""Hand-written PyMC for five ordinal factors of five items each, with the persons sampled."""

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from scipy.special import ndtri

from benchmarks.implementations import GRADED_INTERCEPT_SD, SLOPE_SD, Job, Outcome, summarized
from benchmarks.implementations.pymc_shared import draw


def run(job: Job) -> Outcome:
    y, (person, item) = job.responses, np.nonzero(job.responses >= 0)
    scales = np.where(y < 0, 2.5, y).T.reshape(5, 5, -1)
    # Each factor starts from its first principal component, so that all chains face one way.
    axes = np.array([np.linalg.eigh(np.corrcoef(own))[1][:, -1] for own in scales])
    scores = np.einsum("fi,fip->pf", axes, scales - scales.mean(axis=-1, keepdims=True))
    shares = np.array([np.bincount(own[own >= 0]).cumsum()[:-1] / (own >= 0).sum() for own in y.T])
    starts = {"loading": 2 * axes.ravel(), "threshold": 1.3 * ndtri(shares)}
    with pm.Model() as model:
        loading = pm.Normal("loading", sigma=SLOPE_SD / 1.7, shape=25)
        ordered = {"shape": shares.shape, "transform": pm.distributions.transforms.ordered}
        threshold = pm.Normal("threshold", sigma=GRADED_INTERCEPT_SD / 1.7, **ordered)
        sd = pm.LogNormal.dist(0, 0.3)  # only the correlations are used
        root, correlation, sds = pm.LKJCholeskyCov("root", 1, 5, sd, store_in_trace=False)
        pm.Deterministic("correlation", correlation[np.triu_indices(5, 1)])
        theta = pm.Normal("z", shape=scores.shape) @ (root / sds[:, None]).T
        linear, far = loading[item] * theta[person, item // 5], np.full((25, 1), 30.0)
        cuts, cell = (
            pt.concatenate([-far, threshold, far], axis=1).ravel(),
            y[person, item] + 7 * item,
        )
        low, high = (pt.erfc((cuts[cell + k] - linear) / 2**0.5) for k in (0, 1))
        pm.Potential("y", pt.log(low - high + 1e-300).sum())
    starts["z"] = 0.8 * scores / scores.std(axis=0)
    compiled = nutpie.compile_pymc_model(model, initial_points=starts, jitter_rvs={model["root"]})
    job.share *= 0.5  # half the usual length, which would take too long
    posterior, warmup = draw(job, compiled, warmup=400)
    return summarized(
        {kind: posterior[kind].to_numpy() for kind in ("loading", "threshold", "correlation")},
        warmup,
    )
