"""The plan of a fit: find the mode, try split HMC, fall back on NUTS, and go on until converged."""

import math
from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from psychobayes._util.arrays import Array
from psychobayes._util.parallel import interruptible, nested
from psychobayes.inference.convergence import MIN_ESS
from psychobayes.inference.convergence_report import Run, Verdict
from psychobayes.inference.density import Posterior, Transported
from psychobayes.inference.hmc import kernels
from psychobayes.inference.hmc.chains import Chain, Trace, Tuner, advance, run_chain
from psychobayes.inference.hmc.kernels import NUTS, Info, SplitHMC, State
from psychobayes.inference.initialization import Beginning, probes
from psychobayes.inference.optimization.modes import folded
from psychobayes.inference.settings import DRAWS, MAX_DRAWS, Settings

_HOPELESS_R_HAT = 1.4  # chains this far apart are in different modes; more draws will not help
NUTS_WARMUP = 300
SPLIT_TRIAL = 50
# The acceptance rate that every chain needs, by number of steps. With few, tails stick sooner.
SPLIT_ACCEPTANCE = {2: 0.92, 3: 0.89, 4: 0.85}
# Errors add up over parameters, so many need more steps even where each is close to normal.
WIDE_ACCEPTANCE, _WIDE = SPLIT_ACCEPTANCE | {6: 0.85, 8: 0.85}, 100
JOINT_ACCEPTANCE = {4: 0.8, 6: 0.75, 8: 0.75, 11: 0.75, 16: 0.7}  # errors add up over persons
# A little past a quarter turn, successive draws correlate negatively. That sharpens means and
# medians, and leaves the tails as they were. Turning further would cost accuracy in SDs.
SPLIT_ANGLE = 0.6 * math.pi
TARGETS = (0.85, 0.95, 0.99, 0.998)  # NUTS acceptance rates; each is tried if the last diverged


def sample(posterior: Posterior, start: Array, settings: Settings) -> tuple[Run, Verdict]:
    """Draw from the posterior. An interrupt returns the draws so far, if there are any."""
    # One BLAS thread: the products are small, and the draws must not depend on the cores.
    with threadpool_limits(1), settings.bar() as bar:
        schedule = _Schedule(posterior, start, settings, bar)
        try:
            with interruptible():
                return schedule.run()
        except KeyboardInterrupt:
            if not schedule.kept or nested.get():  # a study must not take it for a whole run
                raise
            run = schedule.result()
            run.notes.append(f"Interrupted after {run.free.shape[1]} draws a chain.")
            if schedule.grid_for(run) is not posterior.likelihood:
                run.faults.append("the grid was too coarse for some draws")
            return run, Verdict.of(posterior.layout, run)
        finally:
            schedule.workers.close()


class _Schedule:
    def __init__(self, posterior: Posterior, start: Array, settings: Settings, bar: tqdm) -> None:
        self.posterior, self.settings, self.bar = posterior, settings, bar
        self.beginning = beginning = Beginning(posterior, start, settings)
        self.gaussian = beginning.gaussian
        self.chains = []
        for x, rng in zip(beginning.points, beginning.generators):
            x = np.append(x, rng.standard_normal(posterior.extra))
            self.chains.append(Chain(State(x, *posterior(x)), rng))
        self.notes: list[str] = []
        self.warm = [np.array(beginning.points)[:, None]]
        self.kept: list[Trace] = []
        self.sampler = ""
        kernels.load()
        self.workers = settings.workers(posterior)
        # A weak asymptote or a small class gives tails that split HMC can miss without a sign.
        guessing = any(row.kind in ("guessing", "slip") for row in posterior.layout.free)
        plain = not guessing and posterior.layout.description.classes is None
        self.split = settings.sampler != "nuts" and plain and len(beginning.rivals) == 1

    def run(self) -> tuple[Run, Verdict]:
        for kernel in self._kernels():
            run, verdict = self._sample(kernel)
            wanted = (self.settings.draws or DRAWS) * self.settings.chains >= 5 * MIN_ESS
            if not verdict.divergences and (
                verdict.converged or isinstance(kernel, NUTS) or not wanted
            ):
                break
            self.notes.append(
                f"A run of {self.sampler} was set aside: {'; '.join(verdict.reasons)}."
            )
        return run, verdict

    def result(self) -> Run:
        trace, chart = Trace.join(self.kept), self.posterior.chart
        stats = {name: trace.stat(name).astype(kind) for name, kind in Info.__annotations__.items()}
        free, warm = (chart.forward(x)[0] for x in (trace.x, np.concatenate(self.warm, axis=1)))
        run = self.beginning.run(free, stats, self.sampler, warm, {})
        run.notes += self.notes
        return run

    def grid_for(self, run: Run, margin: float = 1.0) -> object:
        return self.posterior.likelihood.refined(probes(self.posterior, run.free), margin)

    def _kernels(self) -> Iterator[SplitHMC | NUTS]:
        """Warmed-up kernels, from the fastest to the most careful."""
        if isinstance(self.posterior, Transported):
            self._recentre(self.posterior)
        if self.split and (kernel := self._warm_split()):
            yield kernel
        step = 0.5
        for target in TARGETS:
            careful = self._warm_nuts(target, step)
            step = careful.step_size / 1.5
            yield careful

    def _sample(self, kernel: SplitHMC | NUTS) -> tuple[Run, Verdict]:
        """Draw, and extend NUTS while only more draws are lacking."""
        self.kept, more = [], self.settings.draws or DRAWS
        self.sampler = "NUTS" if isinstance(kernel, NUTS) else "split HMC"
        self.sampler = "joint " * bool(self.posterior.extra) + self.sampler
        while True:
            self._advance(kernel, more, f"Sampling by {self.sampler}", self.kept)
            run = self.result()
            more = run.free.shape[1]
            if self._refine(run.free, margin=1):
                self.kept = []
                continue
            verdict = Verdict.of(self.posterior.layout, run)
            # With the persons sampled, even split HMC may need a second stretch.
            longest = (
                MAX_DRAWS if isinstance(kernel, NUTS) else 2 * DRAWS * bool(self.posterior.extra)
            )
            fixed = self.settings.draws or 2 * more > longest
            apart = verdict.faults or verdict.mixing[2].max() > _HOPELESS_R_HAT
            if verdict.converged or verdict.divergences or fixed or apart:
                return run, verdict

    def _recentre(self, posterior: Transported) -> None:
        """The first draws show better than the variational mode where the persons should follow."""
        for chain in self.chains:
            chain.tuner = Tuner(0.8, math.log(0.2))
        trace = self._warm(NUTS(self.gaussian, 0.2), SPLIT_TRIAL)
        x, gradients = _pooled(trace, skip=10)
        self.gaussian = self.gaussian.refitted(x, gradients)
        centre = self.gaussian.mean if np.isfinite(posterior(self.gaussian.mean)[0]) else x[-1]
        posterior.settle(centre, 2)
        posterior.follow(centre)
        # The same u now means other persons, which far from the centre may be all but impossible.
        home = np.append(centre, np.zeros(posterior.extra))
        floor = posterior(home)[0] - 2 * len(home) - 10
        for chain in self.chains:
            point, chain.tuner = chain.state.x, None
            while posterior(point)[0] < floor:
                point = home + 0.7 * (point - home)
            chain.state = chain.state._replace(x=point)
        self._restart()

    def _warm_split(self) -> SplitHMC | None:
        joint = bool(self.posterior.extra)
        warm = self._warm(SplitHMC(self.gaussian, 8 if joint else 4), SPLIT_TRIAL // (2 - joint))
        better = self.gaussian.refitted if joint else self.gaussian.recentred
        self.gaussian = better(*_pooled(warm, skip=5))
        marginal = WIDE_ACCEPTANCE if len(self.gaussian.mean) >= _WIDE else SPLIT_ACCEPTANCE
        for steps, needed in (JOINT_ACCEPTANCE if joint else marginal).items():
            kernel = SplitHMC(self.gaussian, steps, SPLIT_ANGLE)
            trial = self._warm(kernel, SPLIT_TRIAL // (1 + joint))
            acceptance = trial.stat("acceptance_rate").mean(axis=1)
            if acceptance.min() >= needed:
                self._refine(self.posterior.chart.forward(trial.x)[0], margin=3)
                self._advance(
                    kernel, (self.settings.warmup or 0) - len(warm) - len(trial), "Warming up", []
                )
                return kernel
            self.gaussian = self.gaussian.refitted(*_pooled(trial))
        return None

    def _warm_nuts(self, target: float, step: float) -> NUTS:
        total = NUTS_WARMUP if self.settings.warmup is None else self.settings.warmup
        windows = [int(total * share) for share in (0.2, 0.5)]
        for n, window in enumerate([*windows, total - sum(windows)]):
            if window:
                for chain in self.chains:
                    chain.tuner = Tuner(target, math.log(step))
                trace = self._warm(NUTS(self.gaussian, step), window)
                step = math.exp(np.mean([c.tuner.average for c in self.chains if c.tuner]))
                if n < len(windows):
                    self._refit(*_pooled(trace, skip=window // 5))
                self._refine(self.posterior.chart.forward(trace.x[:, window // 2 :])[0], margin=3)
        for chain in self.chains:
            chain.tuner = None
        return NUTS(self.gaussian, step)

    def _refit(self, x: Array, gradients: Array) -> None:
        """The normal stands for one labelling of the classes, so chains are brought back to it."""
        ends = np.array([chain.state.x[: x.shape[1]] for chain in self.chains])
        points, same = folded(self.posterior, self.gaussian, np.r_[ends, x])
        for chain, point in zip(self.chains, points):
            point = np.append(point, chain.state.x[len(point) :])
            chain.state = State(point, *self.posterior(point))
        if (same := same[len(ends) :]).any():
            self.gaussian = self.gaussian.refitted(x[same], gradients[same])

    def _warm(self, kernel: SplitHMC | NUTS, draws: int) -> Trace:
        traces: list[Trace] = []
        self._advance(kernel, draws, "Warming up", traces)
        return Trace.join(traces)

    def _advance(
        self, kernel: SplitHMC | NUTS, draws: int, label: str, traces: list[Trace]
    ) -> None:
        def keep(trace: Trace) -> None:
            traces.append(trace)
            self.warm += [trace.x] * (traces is not self.kept and "warmup" in self.settings.keep)
            self.bar.update(len(trace) * len(self.chains))

        self.bar.total += max(draws, 0) * len(self.chains)
        self.bar.set_description(label)
        advance(self.workers, run_chain, kernel, self.chains, draws, keep)

    def _refine(self, free: Array, margin: float) -> bool:
        """Switch to a better grid if these draws need one. Returns whether they did."""
        posterior = self.posterior
        points = probes(posterior, free)
        if posterior.likelihood.refined(points, margin) is posterior.likelihood:
            return False
        posterior.likelihood = posterior.likelihood.refined(points, margin=4)
        self._restart()
        return True

    def _restart(self) -> None:
        """Go on with a posterior that has changed its grid or its coordinates."""
        for chain in self.chains:
            chain.state = State(chain.state.x, *self.posterior(chain.state.x))
        self.workers.close()
        self.workers = self.settings.workers(self.posterior)


def _pooled(trace: Trace, skip: int = 0) -> tuple[Array, Array]:
    size = trace.x.shape[-1]
    return trace.x[:, skip:].reshape(-1, size), trace.gradients[:, skip:].reshape(-1, size)
