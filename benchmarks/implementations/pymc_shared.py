"""What the hand-written PyMC models share: nutpie, with compilation kept apart from sampling."""

import nutpie
import pymc as pm
import xarray as xr
from nutpie.sample import CompiledModel

from benchmarks.implementations import CHAINS, CORES, Job, Outcome, summarized


def sample(job: Job, model: pm.Model, starts: dict, warmup: int, **options: str) -> Outcome:
    # Slopes get no jitter, which could take them to 0 and let a chain mirror.
    jittered = {rv for rv in model.free_RVs if rv.name != "discrimination"}
    starts = starts | {"discrimination": [1.0] * job.responses.shape[1]}
    compiled = nutpie.compile_pymc_model(model, initial_points=starts, jitter_rvs=jittered)
    posterior, warmup = draw(job, compiled, warmup, **options)
    kinds = [kind for kind in ("discrimination", "intercept", "guessing") if kind in model]
    return summarized({kind: posterior[kind].to_numpy() for kind in kinds}, warmup)


def draw(job: Job, compiled: CompiledModel, warmup: int, **options: str) -> tuple[xr.DataTree, int]:
    """The posterior, and the length of the warm-up that led to it."""
    warmup, draws = job.lengths(warmup, 1000)
    with job.sampling():
        trace = nutpie.sample(
            compiled,
            draws=draws,
            tune=warmup,
            chains=CHAINS,
            cores=CORES,
            seed=job.seed,
            save_warmup=False,
            progress_bar=False,
            **options,
        )
    return trace.posterior, warmup
