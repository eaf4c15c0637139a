"""Runs chains side by side, in short stretches, so that they can be watched and stopped."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes._util.parallel import Workers
from psychobayes.inference.density import Transported
from psychobayes.inference.gaussian_approximation import Density
from psychobayes.inference.hmc.kernels import NUTS, Info, SplitHMC, State
from psychobayes.inference.optimization.modes import restricted

LARGEST_STEP = 1.1  # three such steps make half a turn, at which NUTS stops on a normal density
_STRETCH_SECONDS = 0.4


@dataclass(frozen=True)
class Tuner:
    """Finds the NUTS step size with a target acceptance rate, by stochastic approximation."""

    target: float
    log_step: float
    count: int = 0
    average: float = 0.0

    def updated(self, acceptance: float) -> Tuner:
        count = self.count + 1
        gain = 1.0 / math.sqrt((count + 5) * (1 - self.target))
        log_step = self.log_step + max(gain * (acceptance - self.target), -0.5)
        log_step = min(log_step, math.log(LARGEST_STEP))
        return Tuner(
            self.target, log_step, count, self.average + (log_step - self.average) * 2 / (count + 1)
        )


@dataclass
class Chain:
    """A chain carries its own generator, so its draws do not depend on where or when it runs."""

    state: State
    rng: np.random.Generator
    tuner: Tuner | None = None


@dataclass(frozen=True)
class Stretch:
    """Draws, and whatever goes with them, each as chains x draws x ..."""

    x: Array

    def __len__(self) -> int:
        return self.x.shape[1]

    @classmethod
    def join(cls, traces: list[Self], axis: int = 1) -> Self:
        return cls(
            *(np.concatenate(parts, axis) for parts in zip(*(vars(t).values() for t in traces)))
        )


@dataclass(frozen=True)
class Trace(Stretch):
    gradients: Array
    info: Array

    def stat(self, name: str) -> Array:
        return self.info[..., Info._fields.index(name)]


def run_chain(
    density: Density, kernel: SplitHMC | NUTS, chain: Chain, draws: int
) -> tuple[Chain, Trace]:
    state, tuner = chain.state, chain.tuner
    size = len(kernel.gaussian.mean)  # the persons' coordinates are not kept
    x, gradients = np.empty((2, draws, size))
    infos = []
    with np.errstate(all="ignore"):
        for draw in range(draws):
            if tuner is not None and isinstance(kernel, NUTS):
                kernel = replace(kernel, step_size=math.exp(tuner.log_step))
            state, info = _step(density, kernel, state, chain.rng)
            tuner = tuner and tuner.updated(info.acceptance_rate)
            x[draw], gradients[draw] = state.x[:size], state.gradient[:size]
            infos.append(info)
    return Chain(state, chain.rng, tuner), Trace(x[None], gradients[None], np.array([infos], float))


def _step(
    density: Density, kernel: SplitHMC | NUTS, state: State, rng: np.random.Generator
) -> tuple[State, Info]:
    """With sampling weights, sampled persons and the parameters take turns."""
    if not (isinstance(density, Transported) and density.takes_turns):
        return kernel.step(density, state, rng)
    x = state.x[: density.count]
    u = density.redrawn(x, state.x[density.count :], rng)
    given = restricted(density, np.append(x, u), np.arange(len(x)))
    state, info = kernel.step(given, State(x, *given(x)), rng)
    return state._replace(x=np.append(state.x, u)), info


type Runner = Callable[[Any, Any, Any, int], tuple[Any, Any]]  # as `run_chain`


def advance(
    workers: Workers,
    runner: Runner,
    kernel: Any,
    chains: list[Any],
    draws: int,
    keep: Callable[[Any], None],
) -> None:
    """Advance the chains in place, handing each stretch of draws to ``keep``."""
    stretch = 5
    while draws > 0:
        stretch, began = min(stretch, draws), time.perf_counter()
        results = list(
            workers.map(runner, [(kernel, chain, stretch) for chain in chains], len(chains))
        )
        chains[:] = [chain for chain, _ in results]
        keep(results[0][1].join([trace for _, trace in results], axis=0))
        draws -= stretch
        speed = stretch / (time.perf_counter() - began)
        stretch = int(np.clip(speed * _STRETCH_SECONDS, 5, 10 * stretch))
