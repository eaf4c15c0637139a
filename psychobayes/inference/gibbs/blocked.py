"""One trait's parameters with that trait summed out, and then the trait (Liu 1994)."""

import math
from dataclasses import dataclass, field

import numpy as np

from psychobayes._util.arrays import Array, positions
from psychobayes.inference.density import Chart, Posterior
from psychobayes.inference.gaussian_approximation import Gaussian
from psychobayes.inference.gibbs.factor_graph import Target
from psychobayes.inference.gibbs.state import State, Step
from psychobayes.inference.hmc import kernels
from psychobayes.inference.hmc.chains import Tuner
from psychobayes.inference.optimization.modes import climb, laplace
from psychobayes.likelihood.quadrature.per_trait import Blocked, Trait
from psychobayes.spec.parameters import CORRELATIONS, COVARIANCES

_JUMPS, _REFITS = (0, 2), (0, 2, 10, 40, 100)  # sweeps of the warm-up
_CLOSE_TO_NORMAL = 0.8  # a NUTS step size


@dataclass
class _Tuning:
    gaussian: Gaussian
    tuner: Tuner = field(default_factory=lambda: Tuner(0.9, math.log(0.5), 0, math.log(0.5)))
    points: list[Array] = field(default_factory=list)


class TraitRedraw(Step):
    update = "draw on a grid, Metropolis-corrected"
    why = "given the other traits, its posterior has one dimension"

    def __init__(self, name: str, traits: list[tuple[Trait, Array]], nodes: Array) -> None:
        self.block, self.traits, self.nodes = name, traits, nodes

    def __call__(self, state: State, rng: np.random.Generator) -> float:
        for trait, rows in self.traits:
            theta = state.nodes[np.ix_(self.nodes, rows)]
            state.nodes[self.nodes[trait.n], rows] = trait.draw(state.values, theta, rng)
        state.persons_moved()
        return 1.0


class _Given:
    """The likelihood of one trait's items, given the other traits."""

    def __init__(self, redraw: TraitRedraw) -> None:
        self.redraw = redraw
        self.inputs = np.concatenate([np.append(t.own.inputs, t.links) for t, _ in redraw.traits])
        self.given: list[tuple[Array, Array]] = []

    def __call__(self, values: Array) -> tuple[float, Array]:
        gradient, traits = np.zeros(len(values)), self.redraw.traits
        logs = (t.add_gradient(values, own, gradient) for (t, _), own in zip(traits, self.given))
        return sum(logs), gradient


class TraitBlock(Step):
    """Its `TraitRedraw` must come next. Correlations move on their own scale."""

    update = "split HMC or NUTS"
    why = "its items and correlations mix fastest with the trait itself summed out"

    def __init__(self, target: Target, chart: Chart, redraw: TraitRedraw, blocked: Blocked) -> None:
        layout, self.target, self.chart, self.redraw = target.layout, target, chart, redraw
        self.block, self.likelihood = f"parameters of {redraw.block}", _Given(redraw)
        self.posterior = Posterior(layout, self.likelihood)  # type: ignore[arg-type]
        n = redraw.traits[0][0].n
        rest = [np.delete(np.delete(p.covariance, n, 0), n, 1).ravel() for p in blocked.populations]
        rest += [grid.inputs for k, grid in enumerate(blocked.grids) if k != n]
        foreign = layout.ancestry(np.concatenate(rest))
        own = (layout.ancestry(self.likelihood.inputs) - foreign) & set(target.slots)
        for slot in target.slots:  # hyperparameters of these alone
            members = {term for _, term in target.touches[slot]} - {slot}
            own |= (
                {slot} if members and members <= own and not target.likelihood_of(slot) else set()
            )
        linked = {s for s in target.slots if layout.free[s].role in CORRELATIONS + COVARIANCES}
        x = chart.inverse(target.start) + np.random.default_rng(0).normal(0, 0.05, chart.size)
        moved = chart.forward(x + 1e-3 * np.eye(len(x)))[0] - chart.forward(x)[0]
        plain = own - linked
        self.charted = positions(
            [s for s in sorted(plain) if plain.issuperset(np.flatnonzero(np.abs(moved[s]) > 1e-10))]
        )
        self.linked = positions(sorted(own & linked))
        self.slots = np.append(self.charted, self.linked)
        region = target.prior.region
        self._limited = any(
            region.ordered(s) or region.lower[s] > -1 or region.upper[s] < 1 for s in self.linked
        ) or any(layout.free[s].role in COVARIANCES for s in self.linked)
        self._guessing = any(layout.free[s].kind in ("guessing", "slip") for s in self.charted)

    def __call__(self, state: State, rng: np.random.Generator) -> float:
        layout, count, nodes = self.target.layout, len(self.charted), self.redraw.nodes
        current, edges = state.values[: len(layout.free)], []
        x = self.chart.inverse(current)
        self.likelihood.given = [
            trait.given(state.values, state.nodes[np.ix_(nodes, rows)])
            for trait, rows in self.redraw.traits
        ]

        def place(point: Array) -> tuple:
            x[self.charted] = point[:count]
            free, log_jacobian, pullback = self.chart.linearize(x)
            free = free.copy()
            free[self.linked] = point[count:]
            return free, log_jacobian, pullback

        def density(point: Array) -> tuple[float, Array]:
            free, log_jacobian, pullback = place(point)
            try:
                logp, gradient = self.posterior.of_parameters(free)
            except np.linalg.LinAlgError:  # a variance has underflowed
                return -math.inf, 0 * point
            if self._limited:
                logp += 0 * self.target.prior.parts(state, layout.complete(free)).sum()
            by_linked, gradient[self.linked] = gradient[self.linked], 0
            gradient = np.append(pullback(gradient, 1.0)[self.charted], by_linked)
            if math.isfinite(logp + gradient.sum()):
                return logp + log_jacobian, gradient
            edges.append(point)
            return -math.inf, 0 * point

        point = np.append(x[self.charted], current[self.linked])
        if self.key not in state.scales or (state.tuning and state.sweeps in _REFITS):
            point = self._refit(state, density, point)
        tuning: _Tuning = state.scales[self.key]
        step = math.exp(tuning.tuner.log_step if state.tuning else tuning.tuner.average)
        kernel: kernels.NUTS | kernels.SplitHMC = kernels.NUTS(tuning.gaussian, step)
        if step > _CLOSE_TO_NORMAL and not state.tuning and not self._guessing:
            kernel = kernels.SplitHMC(tuning.gaussian, 3, 0.6 * math.pi)
        end, info = kernel.step(density, kernels.State(point, *density(point)), rng)
        if state.tuning:
            tuning.tuner = tuning.tuner.updated(info.acceptance_rate)
            tuning.points = [*tuning.points, end.x]
        # A step past the edge of the possible correlations is only a rejection.
        state.divergences += info.diverging and not edges
        state.values[: len(current)] = np.where(np.isfinite(end.logp), place(end.x)[0], current)
        state.values, state.parts = self.target.derived(state.values), {}
        return info.acceptance_rate

    def _refit(self, state: State, density: kernels.Density, point: Array) -> Array:
        """The normal around the conditional mode; later, around the mean of the draws so far."""
        before: _Tuning | None = state.scales.get(self.key)
        if before and len(before.points) > 20:
            centre = np.mean(before.points, axis=0)
            centre = centre if np.isfinite(density(centre)[0]) else point
        else:
            guide = before.gaussian if before else laplace(density, point)
            centre = climb(density, point, guide, 1e-7).x
        state.scales[self.key] = _Tuning(laplace(density, centre))
        # The starts know nothing of the correlations, and may be hundreds of SDs from them.
        return centre if state.tuning and state.sweeps in _JUMPS else point


def trait_steps(
    target: Target, chart: Chart, blocked: Blocked, codes: Array, groups: Array, nodes: Array
) -> list[Step]:
    steps: list[Step] = []
    members = [np.flatnonzero(groups == k) for k in range(len(blocked.populations))]
    for n, (name, grid) in enumerate(zip(target.layout.description.latents, blocked.grids)):
        traits = [
            (Trait(population, n, codes[rows], grid.nodes), rows)
            for population, rows in zip(blocked.populations, members)
            if len(rows)
        ]
        redraw = TraitRedraw(name, traits, nodes)
        block = TraitBlock(target, chart, redraw, blocked)
        steps += [block, redraw] if len(block.slots) else [redraw]
    return steps
