"""Runs chains of sweeps until they converge."""

import copy
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from psychobayes._util.arrays import Array
from psychobayes._util.parallel import interruptible, nested
from psychobayes.errors import ModelError
from psychobayes.inference.convergence_report import Run, Verdict
from psychobayes.inference.density import Posterior
from psychobayes.inference.gibbs.block_sampler import Scheme
from psychobayes.inference.gibbs.metropolis import RandomWalk
from psychobayes.inference.gibbs.state import State
from psychobayes.inference.hmc.chains import Stretch, advance
from psychobayes.inference.initialization import Beginning, probes
from psychobayes.inference.padded_grid import roomy_grid
from psychobayes.inference.settings import DRAWS, MAX_DRAWS, Settings
from psychobayes.likelihood import Integrator
from psychobayes.spec.families import Families

# Each one's name, warm-up, and most sweeps a chain when the number is left to us.
PLANS = {
    "blocked": ("blocked HMC", 150, 16_000),
    "gibbs": ("Gibbs", 500, 64_000),
    "metropolis-within-gibbs": ("Metropolis within Gibbs", 500, 64_000),
    "metropolis": ("Metropolis", 2000, 256_000),
}
_ON_A_GRID = ("metropolis", "blocked")
MAX_KEPT = 250_000_000  # persons' values


@dataclass(frozen=True)
class _Sweeps(Stretch):
    x: Array
    rates: Array  # of each block, and then the divergences
    persons: Array  # the latents, then the cells; if they are kept

    def thinned(self) -> _Sweeps:
        rates = (self.rates[:, ::2] + self.rates[:, 1::2]) / 2
        return _Sweeps(self.x[:, 1::2], rates, self.persons[:, 1::2])


type _Chain = tuple[State, np.random.Generator]


def _run_chain(
    scheme: Scheme, stage: tuple[bool, int, bool], chain: _Chain, draws: int
) -> tuple[_Chain, _Sweeps]:
    (state, rng), (state.tuning, thin, keep) = chain, stage
    x, rates, persons = [], [], []
    for _ in range(draws):
        state.divergences = 0
        rate = sum(scheme.sweep(state, rng) for _ in range(thin)) / thin
        rates.append(np.append(rate, state.divergences))
        x.append(state.values[: len(scheme.layout.free)].copy())
        if keep and scheme.equations:
            latents = state.nodes[scheme.equations.system.latents] * scheme.units(state)
            persons.append(np.vstack([latents, state.cells]))
    kept = np.array([persons]) if keep else np.empty((1, draws, 0))
    return chain, _Sweeps(np.array([x]), np.array([rates]), kept)


def scheme_for(
    posterior: Posterior, families: Families, start: Array, settings: Settings
) -> Scheme:
    summed: Integrator | None = posterior.likelihood if settings.sampler == "metropolis" else None
    options = settings.sampler, summed, settings.proposal, settings.proposal_scale
    return Scheme(
        posterior.layout,
        families,
        posterior.sample,
        start,
        *options,
        posterior=posterior,
    )


def sample_by_sweeps(
    posterior: Posterior, families: Families, start: Array, settings: Settings
) -> tuple[Run, Verdict]:
    """An interrupt returns the draws so far, if there are any."""
    scheme = scheme_for(posterior, families, start, settings)  # refuses before any work
    size = settings.chains * (settings.draws or MAX_DRAWS) * len(scheme.sample)
    if (
        "persons" in settings.keep
        and size * (1 + len(posterior.layout.description.latents)) > MAX_KEPT
    ):
        raise ModelError(
            f"Keeping the persons' draws could take more than the limit of {MAX_KEPT:,} values. "
            "Give fewer draws= with a larger thin=, or use fit.plausible_values()."
        )
    with threadpool_limits(1), settings.bar() as bar:
        beginning = Beginning(posterior, start, settings)
        if settings.sampler in _ON_A_GRID:
            posterior.likelihood = roomy_grid(posterior, beginning.gaussian)
            scheme = scheme_for(posterior, families, start, settings)
        if settings.sampler == "metropolis":
            _shape_by_laplace(scheme, posterior, beginning)
        plan = _Plan(scheme, beginning, settings, bar)
        try:
            with interruptible():
                return plan.run()
        except KeyboardInterrupt:
            if not plan.kept or nested.get():
                raise
            run = plan.result()
            run.notes.append(f"Interrupted after {run.free.shape[1]} draws a chain.")
            return run, Verdict.of(posterior.layout, run)
        finally:
            plan.workers.close()


def _shape_by_laplace(scheme: Scheme, posterior: Posterior, beginning: Beginning) -> None:
    """Second differences in every pair of parameters would take too long."""
    for step in (step for step in scheme.steps if isinstance(step, RandomWalk)):
        gaussian, h = beginning.gaussian, 1e-5
        points = gaussian.mean + h * np.vstack([0 * gaussian.mean, gaussian.factor.T])
        with np.errstate(all="ignore"):
            x = step.unconstrained(posterior.chart.forward(points)[0])[:, 0]
        step.shape = (x[1:] - x[0]).T[None] / h


class _Plan:
    def __init__(self, scheme: Scheme, beginning: Beginning, settings: Settings, bar: tqdm) -> None:
        self.scheme, self.beginning, self.settings, self.bar = scheme, beginning, settings, bar
        self.name, warmup, self.most = PLANS[settings.sampler]
        self.warmup = warmup if settings.warmup is None else settings.warmup
        self.thin = settings.thin or 1
        self.origins = beginning.posterior.chart.forward(np.array(beginning.points))[0]
        # Random numbers are much of a sweep's cost, and these are NumPy's fastest.
        seeds = (rng.integers(2**63, size=4) for rng in beginning.generators)
        generators = (np.random.Generator(np.random.SFC64(seed)) for seed in seeds)
        self.chains = [
            (scheme.settle(scheme.state(free), rng), rng)
            for free, rng in zip(self.origins, generators)
        ]
        # A sweep here compiles the loops once, and not in every worker.
        scheme.sweep(copy.deepcopy(self.chains[0][0]), np.random.default_rng(0))
        self.kept: list[_Sweeps] = []
        self.warm: list[_Sweeps] = []
        self.workers = settings.workers(scheme)

    def run(self) -> tuple[Run, Verdict]:
        self._advance((True, 1, False), self.warmup, "Warming up", self.warm)
        more, persons = self.settings.draws or DRAWS, "persons" in self.settings.keep
        while True:
            self._advance((False, self.thin, persons), more, f"Sampling by {self.name}", self.kept)
            run = self.result()
            verdict, more = Verdict.of(self.scheme.layout, run), run.free.shape[1]
            ended = self.settings.draws or 2 * more * self.thin > self.most or run.faults
            if verdict.converged or verdict.divergences or ended:
                return run, verdict
            if 2 * more > MAX_DRAWS:
                self.kept, self.thin = [_Sweeps.join(self.kept).thinned()], 2 * self.thin
                more //= 2

    def result(self) -> Run:
        trace = _Sweeps.join(self.kept)
        blocks = self.scheme.blocks
        posterior = self.beginning.posterior
        stats = {block["stat"]: trace.rates[..., n] for n, block in enumerate(blocks)}
        stats |= (
            {"diverging": trace.rates[..., -1] > 0} if self.settings.sampler == "blocked" else {}
        )
        warm = np.concatenate([self.origins[:, None], *(own.x for own in self.warm)], axis=1)
        run = self.beginning.run(trace.x, stats, self.name, warm, self._persons(trace))
        run.scheme = blocks
        run.notes += [f"One sweep in {self.thin} is kept."] * (self.thin > 1)
        summed = posterior.likelihood if self.settings.sampler in _ON_A_GRID else None
        if summed and summed.refined(probes(posterior, run.free)) is not summed:
            run.faults.append("the grid was too coarse for some draws; use another sampler")
        return run

    def _persons(self, trace: _Sweeps) -> dict[str, Array]:
        if not trace.persons.size:
            return {}
        description, (*latents, cells) = (
            self.scheme.layout.description,
            np.moveaxis(trace.persons, 2, 0),
        )
        found = dict(zip(description.latents, latents))
        for name, codes in description.classes.codes().items() if description.classes else ():
            found[name] = codes[cells.astype(int)]
        return found

    def _advance(
        self, stage: tuple[bool, int, bool], draws: int, label: str, traces: list[_Sweeps]
    ) -> None:
        def keep(trace: _Sweeps) -> None:
            traces.append(trace)
            self.bar.update(len(trace) * len(self.chains))

        self.bar.total += draws * len(self.chains)
        self.bar.set_description(label)
        advance(self.workers, _run_chain, stage, self.chains, draws, keep)
