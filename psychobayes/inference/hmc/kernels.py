"""Hamiltonian transitions whose normal part is integrated exactly.

In whitened coordinates the log density is -z'z / 2 plus a remainder. The first part rotates
position and momentum, without error; only the remainder takes gradient steps (Shahbaba, Lan,
Johnson & Neal 2014; Casas, Sanz-Serna & Shaw 2022). A Metropolis or multinomial correction makes
both kernels exact, however poor the normal approximation is. Coordinates past those of the normal
are white already.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes._util.compilation import compiled
from psychobayes.inference.gaussian_approximation import Density, Gaussian

DIVERGENCE = 1000.0  # an error in energy
MAX_DEPTH = 10


class State(NamedTuple):
    x: Array
    logp: float
    gradient: Array


class Info(NamedTuple):
    """What happened in one transition, under PyMC's names."""

    lp: float
    energy: float
    acceptance_rate: float
    step_size: float
    n_steps: int
    diverging: bool
    reached_max_treedepth: bool = False


class _Point(NamedTuple):
    state: State
    z: Array
    momentum: Array
    force: Array  # the remainder's gradient
    energy: float


def _launch(gaussian: Gaussian, state: State, rng: np.random.Generator) -> _Point:
    size, momentum = len(gaussian.mean), rng.standard_normal(len(state.x))
    z, force = state.x.copy(), state.gradient.copy()
    z[:size], force[:size] = gaussian.whiten(z[:size]), force[:size] @ gaussian.factor
    force += z
    return _Point(state, z, momentum, force, 0.5 * float(momentum @ momentum) - state.logp)


@compiled
def _kick_and_rotate(
    z: Array, momentum: Array, force: Array, angle: float, mean: Array, factor: Array
) -> tuple[Array, Array, Array]:
    cos, sin = math.cos(angle), math.sin(angle)
    new_z, new_momentum = np.empty(len(z)), np.empty(len(z))
    for n in range(len(z)):
        kicked = momentum[n] + angle / 2 * force[n]
        new_z[n], new_momentum[n] = cos * z[n] + sin * kicked, cos * kicked - sin * z[n]
    x, coloured = new_z.copy(), np.dot(factor, new_z[: len(mean)])
    for n in range(len(mean)):
        x[n] = mean[n] + coloured[n]
    return x, new_z, new_momentum


@compiled
def _kick(
    z: Array, momentum: Array, gradient: Array, angle: float, factor: Array
) -> tuple[Array, float]:
    """Changes the momentum in place. Returns the force and the kinetic energy."""
    force, energy, whitened = gradient.copy(), 0.0, np.dot(gradient[: len(factor)], factor)
    for n in range(len(factor)):
        force[n] = whitened[n]
    for n in range(len(z)):
        force[n] += z[n]
        momentum[n] += angle / 2 * force[n]
        energy += momentum[n] ** 2 / 2
    return force, energy


def _advance(density: Density, gaussian: Gaussian, point: _Point, angle: float) -> _Point:
    """Kick, rotate, kick."""
    factor = gaussian.factor
    x, z, momentum = _kick_and_rotate(
        point.z, point.momentum, point.force, angle, gaussian.mean, factor
    )
    logp, gradient = density(x)
    force, energy = _kick(z, momentum, gradient, angle, factor)
    energy -= logp
    return _Point(
        State(x, logp, gradient), z, momentum, force, energy if energy == energy else math.inf
    )


def load() -> None:
    """Compile the loops, or load them, so that forked workers need not each do so."""
    one, unit = np.zeros(1), np.ones((1, 1))
    _kick(one, _kick_and_rotate(one, one, one, 0.0, one, unit)[2], one, 0.0, unit)
    _any_turn(one, one, one, one, one, one)


@dataclass(frozen=True)
class SplitHMC:
    """A quarter turn in a few steps: an independent draw, if the density is normal."""

    gaussian: Gaussian
    steps: int
    angle: float = math.pi / 2

    def step(self, density: Density, state: State, rng: np.random.Generator) -> tuple[State, Info]:
        angle = self.angle * rng.uniform(0.85, 1.15) / self.steps
        point = start = _launch(self.gaussian, state, rng)
        error = worst = 0.0
        for _ in range(self.steps):
            point = _advance(density, self.gaussian, point, angle)
            error = point.energy - start.energy
            worst = max(worst, error)
        acceptance = math.exp(min(0.0, -error))
        end = point if rng.random() < acceptance else start
        return end.state, Info(
            end.state.logp, end.energy, acceptance, angle, self.steps, worst > DIVERGENCE
        )


class _Tree(NamedTuple):
    first: _Point
    last: _Point
    chosen: _Point
    log_weight: float
    momentum: Array  # summed over the points


@dataclass(frozen=True)
class NUTS:
    """The no-U-turn sampler (Hoffman & Gelman 2014), with multinomial draws (Betancourt 2017)."""

    gaussian: Gaussian
    step_size: float

    def step(self, density: Density, state: State, rng: np.random.Generator) -> tuple[State, Info]:
        start = _launch(self.gaussian, state, rng)
        errors: list[float] = []

        def grow(point: _Point, angle: float, depth: int) -> _Tree | None:
            """2^depth further points, or None if they diverge or turn back."""
            if depth == 0:
                point = _advance(density, self.gaussian, point, angle)
                errors.append(point.energy - start.energy)
                leaf = _Tree(point, point, point, -errors[-1], point.momentum)
                return leaf if errors[-1] <= DIVERGENCE else None
            near = grow(point, angle, depth - 1)
            far = near and grow(near.last, angle, depth - 1)
            if near is None or far is None or _turns(near, far):
                return None
            total = _log_sum(near.log_weight, far.log_weight)
            chosen = far.chosen if rng.random() < math.exp(far.log_weight - total) else near.chosen
            return _Tree(near.first, far.last, chosen, total, near.momentum + far.momentum)

        tree, heading, stopped = _Tree(start, start, start, 0.0, start.momentum), 1, False
        for depth in range(MAX_DEPTH):
            if rng.random() < 0.5:
                tree, heading = tree._replace(first=tree.last, last=tree.first), -heading
            new = grow(tree.last, heading * self.step_size, depth)
            stopped = new is None or _turns(tree, new)
            if new is not None:
                jump = rng.random() < math.exp(min(0.0, new.log_weight - tree.log_weight))
                total = _log_sum(tree.log_weight, new.log_weight)
                chosen = new.chosen if jump else tree.chosen
                tree = _Tree(tree.first, new.last, chosen, total, tree.momentum + new.momentum)
            if stopped:
                break
        acceptance = sum(math.exp(min(0.0, -error)) for error in errors) / len(errors)
        end, diverged = tree.chosen, errors[-1] > DIVERGENCE
        info = Info(
            end.state.logp,
            end.energy,
            acceptance,
            self.step_size,
            len(errors),
            diverged,
            not stopped,
        )
        return end.state, info


def _log_sum(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


def _turns(near: _Tree, far: _Tree) -> bool:
    """Whether two adjoining stretches turn back, as a whole or across their seam."""
    ends = near.first.momentum, near.last.momentum, far.first.momentum, far.last.momentum
    return _any_turn(near.momentum, far.momentum, *ends)


@compiled
def _any_turn(
    near: Array, far: Array, first: Array, before: Array, after: Array, last: Array
) -> bool:
    a = b = c = d = e = f = 0.0
    for n in range(len(near)):
        whole, early, late = near[n] + far[n], near[n] + after[n], before[n] + far[n]
        a, b = a + whole * first[n], b + whole * last[n]
        c, d = c + early * first[n], d + early * after[n]
        e, f = e + late * before[n], f + late * last[n]
    return min(a, b, c, d, e, f) <= 0
