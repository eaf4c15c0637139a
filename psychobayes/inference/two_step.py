"""Outcomes of classes, fitted given each draw of a model that does not have them.

This is the cut posterior p(classes | indicators) p(outcome | classes, all data) (Plummer 2015),
the Bayesian form of two-step estimation (Bakk & Kuha 2018).
"""

import math
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError, listing
from psychobayes.inference.convergence_report import Run
from psychobayes.inference.density import Posterior
from psychobayes.inference.gaussian_approximation import Gaussian
from psychobayes.inference.hmc.chains import Tuner
from psychobayes.inference.hmc.kernels import NUTS, State
from psychobayes.inference.optimization.modes import climb, curvature, restricted
from psychobayes.spec import Layout

_WARMUP = 100
_TRANSITIONS = 2  # for each draw of the first step; each is close to an independent draw


def second_step(
    posterior: Posterior, start: Array, first: Layout, run: Run, seed: object, progress: bool
) -> Run:
    layout, names = posterior.layout, [row.name for row in first.free]
    if tied := [
        name for name in names if name not in layout.slots or not layout.description[name].free
    ]:
        raise ModelError(
            f"A two-step outcome cannot be tied to {listing(tied)}. Use distal='joint'."
        )
    given = layout.index(names)
    own = np.setdiff1d(np.arange(len(start)), given)
    free = np.broadcast_to(start, (*run.free.shape[:2], len(start))).copy()
    free[..., given] = run.free
    x, diverging = posterior.chart.inverse(free), np.zeros(run.free.shape[:2], bool)

    with threadpool_limits(1), np.errstate(all="ignore"):
        centre = x.mean(axis=(0, 1))
        centre[own] = climb(restricted(posterior, centre, own), centre[own]).x
        precision = curvature(posterior, centre)
        normal = Gaussian.from_precision(centre[own], precision[np.ix_(own, own)])
        # How the outcome's parameters follow those of the first step, if all is normal.
        drift = -normal.factor @ normal.factor.T @ precision[np.ix_(own, given)]
        generators = np.random.default_rng(seed).spawn(2 * len(x))[len(x) :]  # type: ignore[arg-type]
        for chain, rng in enumerate(
            tqdm(generators, "Second step", unit=" chains", disable=not progress)
        ):
            tuner, offset = Tuner(0.95, math.log(0.5)), np.zeros(len(own))
            for draw in range(-_WARMUP, x.shape[1]):
                point = x[chain, draw % x.shape[1]]
                gaussian = replace(normal, mean=centre[own] + drift @ (point - centre)[given])
                target, rest = restricted(posterior, point, own), gaussian.mean + offset
                state = State(rest, *target(rest))
                for _ in range(_TRANSITIONS):
                    step = math.exp(tuner.log_step if draw < 0 else tuner.average)
                    state, info = NUTS(gaussian, step).step(target, state, rng)
                    if draw < 0:
                        tuner = tuner.updated(info.acceptance_rate)
                    else:
                        diverging[chain, draw] |= info.diverging
                point[own], offset = state.x, state.x - gaussian.mean
    free[..., own] = posterior.chart.forward(x)[0][..., own]
    stats = run.stats | {"diverging": run.stats.get("diverging", False) | diverging}
    note = "The outcomes were fitted in a second step, given each draw of the first."
    return replace(run, free=free, stats=stats, notes=[*run.notes, note])
