"""What every sampler shares: where its chains begin, and how its draws are made to agree."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError, listing
from psychobayes.inference.convergence_report import Run
from psychobayes.inference.density import Posterior
from psychobayes.inference.optimization.modes import Mode, find_modes
from psychobayes.inference.postprocessing.label_switching import Labels
from psychobayes.inference.postprocessing.sign_alignment import direction_faults, orient
from psychobayes.inference.settings import Settings

_RIVAL_DROP = 4.0  # a mode this far below the best, in log mass, still gets a chain


class Beginning:
    """Each chain's generator and first point, around the modes that hold real mass."""

    def __init__(self, posterior: Posterior, start: Array, settings: Settings) -> None:
        self.posterior, self.start, self.keep = posterior, start, settings.keep
        given = _by_chain(posterior, settings)
        self.modes, self.gaussian = find_modes(posterior, start)
        self.rivals = [m for m in self.modes if m.log_mass > -_RIVAL_DROP][: settings.chains]
        self.generators = np.random.default_rng(settings.seed).spawn(settings.chains)
        self.points = [
            _with_values(posterior, self._scatter(self.rivals[n % len(self.rivals)], rng), own)
            for n, (rng, own) in enumerate(zip(self.generators, given))
        ]

    def run(
        self,
        free: Array,
        stats: dict[str, Array],
        sampler: str,
        warmup: Array,
        persons: dict[str, Array],
    ) -> Run:
        """The draws, facing one way and under one labelling."""
        posterior, layout = self.posterior, self.posterior.layout
        free = facing_forward(posterior, self.start, free, persons)
        faults = direction_faults(layout, self.start, free)
        free = relabelled(posterior, free, persons)
        masses = np.exp([m.log_mass for m in self.modes])
        modes = [
            {"log_density": mode.logp - self.modes[0].logp, "mass": mass, "starts": mode.starts}
            for mode, mass in zip(self.modes, (masses / masses.sum()).tolist())
        ]
        count = len(self.rivals)
        notes = [f"Chains began in {count} distinct modes: see fit.modes()."] * (count > 1)
        run = Run(free, stats, sampler, notes, faults, modes, persons=persons)
        if "warmup" in self.keep:
            flat = orient(posterior, self.start, warmup)[0].reshape(-1, free.shape[-1])
            values = probes(posterior, free, 200)
            flat = Labels(layout).align(flat, values.mean(axis=0), values.std(axis=0))[0]
            run.warmup = flat.reshape(warmup.shape)
        return run

    def _scatter(self, mode: Mode, rng: np.random.Generator) -> Array:
        """Start wider than the posterior, so that R-hat means something."""
        offset = self.gaussian.factor @ rng.normal(0, 1.5, len(mode.x))
        while self.posterior(mode.x + offset)[0] < mode.logp - 2 * len(offset) - 10:
            offset *= 0.7
        return mode.x + offset


def facing_forward(
    posterior: Posterior, start: Array, free: Array, persons: dict[str, Array]
) -> Array:
    """The oriented draws. The persons' draws turn with them, in place."""
    free, turned = orient(posterior, start, free)
    for (latent, group), backwards in turned.items():
        description = posterior.layout.description
        # On a working scale, the factor that users see is the same in both images.
        if latent in persons and description.find("_unit", latent, group=group) is None:
            members = posterior.likelihood.sample.persons().groups
            if description.class_labels and description.classes:
                members = persons[description.classes.name].astype(int) - 1
            whose = group is None or members == description.groups.index(group)
            persons[latent] = persons[latent] * np.where(backwards[..., None] & whose, -1, 1)
    return free


def relabelled(posterior: Posterior, free: Array, persons: dict[str, Array]) -> Array:
    """The draws under one labelling. The persons' classes follow, in place."""
    labels, classes = Labels(posterior.layout), posterior.layout.description.classes
    free, orders = labels.relabel(free)
    if classes and orders and classes.name in persons:
        groups = posterior.likelihood.sample.persons().groups
        persons[classes.name] = 1 + labels.renumber(
            persons[classes.name].astype(int) - 1, orders, groups
        )
    return free


def probes(posterior: Posterior, free: Array, count: int = 12) -> Array:
    """The values of a few evenly spread draws."""
    flat = free.reshape(-1, free.shape[-1])
    return posterior.layout.complete(flat[np.linspace(0, len(flat) - 1, count).astype(int)])


def _by_chain(posterior: Posterior, settings: Settings) -> list[dict[str, float]]:
    starts: Any = settings.starts
    if starts is None or isinstance(starts, Mapping | pd.Series):
        starts = [starts] * settings.chains
    if not isinstance(starts, list | tuple) or len(starts) != settings.chains:
        raise ModelError(
            "starts= takes a dict from parameter names to values, or a list with one for each of "
            f"the {settings.chains} chains."
        )
    selector = posterior.layout.description.selector()
    return [selector.values(own, "starts=") for own in starts]


def _with_values(posterior: Posterior, x: Array, named: dict[str, float]) -> Array:
    """The nearest point with these values, in whichever form they are given."""
    layout = posterior.layout
    named = {name: value for name, value in named.items() if layout.varies(name)}
    if not named:
        return x
    slots, wanted = layout.index(list(named)), np.array(list(named.values()))
    typical = np.array([layout.description[name].typical for name in named])

    def gaps(point: Array) -> Array:
        gap = (posterior.values(point)[slots] - wanted) / typical
        return np.append(np.nan_to_num(gap, nan=1e6, posinf=1e6, neginf=-1e6), 1e-5 * (point - x))

    free, direct = posterior.chart.forward(x)[0], slots < len(x)
    free[slots[direct]] = wanted[direct]
    x = posterior.chart.inverse(posterior.chart.repaired(free))
    point = optimize.least_squares(gaps, x, max_nfev=200).x
    missed = np.abs(gaps(point)[: len(named)]) > 1e-3
    if missed.any() or not np.isfinite(posterior(point)[0]):
        names = listing(np.array(list(named))[missed] if missed.any() else named)
        raise ModelError(f"The starts= of {names} break a limit, an order or an equality.")
    return point
