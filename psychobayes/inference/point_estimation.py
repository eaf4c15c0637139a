"""Finds the global maximum of a likelihood or of a posterior without its Jacobian."""

from dataclasses import dataclass, replace

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.inference.density import Posterior
from psychobayes.inference.gaussian_approximation import Gaussian
from psychobayes.inference.optimization.barrier import WEIGHTS, Barrier
from psychobayes.inference.optimization.class_em import make_class_starts
from psychobayes.inference.optimization.modes import (
    Mode,
    climb,
    curvature,
    find_modes,
    laplace,
    make_structured_starts,
    select_forward_modes,
)
from psychobayes.inference.weighting.adjustment import restore_weight_ratios, restore_weights
from psychobayes.inference.weighting.sandwich import LINEAR_RANGE
from psychobayes.spec.parameters import VARIANCES

_MAX_POSTERIOR_MODES = 8  # from which the objective is maximized
_RANDOM_STARTS = 6  # in a linear model whose first solution is on a boundary or not replicated
_FLAT_SE = 30.0  # an SE this large, in unconstrained coordinates, means a maximum at infinity
_SUSPECT_SE = 3.0  # an SE this large may be due to a boundary
_SAME_MAXIMUM = 0.01  # a difference in log density
_MAX_ASCENT_TESTS = 3


@dataclass(frozen=True)
class Maximum:
    """A point in unconstrained coordinates, with the normal approximation there."""

    mode: Mode
    gaussian: Gaussian
    standard_errors: Array  # very large in directions that are flat or not concave
    is_stationary: Array  # by coordinate

    def find_irregular_slots(self, max_se: float = _FLAT_SE) -> Array:
        """The coordinates that have no finite, unique maximum here."""
        return np.flatnonzero((self.standard_errors > max_se) | ~self.is_stationary)


def find_maximum(objective: Posterior, start: Array) -> Maximum:
    """The highest maximum of a multi-start search. Leaves an accurate grid in ``objective``.

    An interior maximum that several starts reach is returned at once. Any other is compared with
    the results of an interior-point method, and tested for an ascent direction. The search uses
    rescaled sampling weights, and a likelihood is finally maximized with the user's.
    """
    maximum, guide = _search_maximum(objective, start)
    if objective.sample.weighted:
        maximum, guide = _apply_weights(objective, start, maximum, guide)
    for _ in range(_MAX_ASCENT_TESTS):
        higher = _find_ascent(objective, start, maximum, guide)
        if higher is None:
            break
        maximum = _polish_maximum(objective, higher, guide)
    return maximum


def _apply_weights(
    objective: Posterior, start: Array, maximum: Maximum, guide: Gaussian
) -> tuple[Maximum, Gaussian]:
    """Continue from a maximum under rescaled weights.

    Domains that disagree on shared parameters can put it on a boundary, or in another basin than
    the maximum under the user's weights. The search is then repeated with those.
    """
    if objective.prior is not None:
        if len(maximum.find_irregular_slots()) and restore_weight_ratios(objective):
            return _search_maximum(objective, start)
        return maximum, guide
    restore_weights(objective)
    polished = _polish_maximum(objective, maximum.mode, guide)
    distances = np.abs(polished.mode.x - maximum.mode.x) / maximum.standard_errors
    if distances.max() < LINEAR_RANGE and not len(maximum.find_irregular_slots()):
        return polished, guide
    chart = objective.chart
    repeated, repeated_guide = _search_maximum(objective, start)
    if repeated.mode.logp > polished.mode.logp:
        return repeated, repeated_guide
    objective.chart = chart
    return polished, guide


def _search_maximum(objective: Posterior, start: Array) -> tuple[Maximum, Gaussian]:
    """The best maximum over all starts, and a normal approximation in the interior."""
    if objective.layout.description.classes is not None:
        candidates, guide = _search_classes(objective, start)
        return _polish_maximum(objective, _select_best(candidates), guide), guide
    modes, guide = find_modes(objective, start)
    maximum = _polish_maximum(objective, modes[0], guide)
    if modes[0].starts > 1 and not len(maximum.find_irregular_slots(_SUSPECT_SE)):
        return maximum, guide
    candidates, guide = _search_interior(Barrier(objective, start), start)
    best = _select_best(modes + select_forward_modes(objective, start, candidates))
    if best.logp > maximum.mode.logp + 1e-6:
        maximum = _polish_maximum(objective, best, guide)
    return maximum, guide


def _search_interior(barrier: Barrier, start: Array) -> tuple[list[Mode], Gaussian]:
    """The end of each start's barrier path, and a normal approximation in the interior."""
    objective = barrier.objective
    origin = objective.chart.inverse(start)
    smooth = barrier.make_density(1.0)
    guide = laplace(smooth, climb(smooth, origin).x)
    points = [guide.mean, *make_structured_starts(smooth, start)]
    if not objective.layout.description.items:  # these evaluations do not depend on sample size
        rng = np.random.default_rng(1)
        points += list(origin + rng.normal(size=(_RANDOM_STARTS, len(origin))))
    density = barrier.make_density(WEIGHTS[0])
    modes = [climb(density, x, guide, 1e-9) for x in points if np.isfinite(density(x)[0])]
    distinct = {round(mode.logp, 1): mode for mode in modes}
    return [barrier.follow_path(mode.x, guide, WEIGHTS[1:]) for mode in distinct.values()], guide


def _search_classes(objective: Posterior, start: Array) -> tuple[list[Mode], Gaussian]:
    """Maxima from the posterior's modes, which are interior, and from EM on the likelihood."""
    layout = objective.layout
    posterior = Posterior(layout, objective.likelihood)
    modes, guide = find_modes(posterior, start)
    objective.chart = posterior.chart
    objective.likelihood = posterior.likelihood
    starts = [(mode.x, mode.starts) for mode in modes[:_MAX_POSTERIOR_MODES]]
    # With class-specific variances the likelihood is unbounded, and its top maxima are spurious.
    is_unbounded = any(
        row.role in VARIANCES and len(layout.description.across_classes(row)) > 1
        for row in layout.free
        if layout.description.is_linear(row)
    )
    if layout.description.class_labels[1:] and not is_unbounded:
        for point, count in make_class_starts(layout, objective.likelihood.sample, start):
            starts.append((objective.chart.inverse(objective.chart.repaired(point)), count))
    maxima = [
        replace(climb(objective, x, guide), starts=count)
        for x, count in starts
        if np.isfinite(objective(x)[0])
    ]
    return maxima, guide


def _select_best(modes: list[Mode]) -> Mode:
    """The highest mode, with the number of starts that reached the same log density."""
    best = max(modes, key=lambda mode: mode.logp)
    count = sum(mode.starts for mode in modes if mode.logp > best.logp - _SAME_MAXIMUM)
    return replace(best, starts=count)


def _find_ascent(
    objective: Posterior, start: Array, maximum: Maximum, guide: Gaussian
) -> Mode | None:
    """A higher point, if the barrier path finds one after moving ``maximum`` off the boundary."""
    slots = maximum.find_irregular_slots(_SUSPECT_SE)
    if not len(slots):
        return None
    barrier = Barrier(objective, start)
    x = maximum.mode.x.copy()
    x[slots] = x[slots].clip(guide.mean[slots] - 3, guide.mean[slots] + 3)
    if not np.isfinite(barrier.make_density(WEIGHTS[0])(x)[0]):
        return None
    mode = barrier.follow_path(x, guide, WEIGHTS[1:])
    if mode.logp < maximum.mode.logp + 1e-4:
        return None
    return replace(mode, starts=maximum.mode.starts)


def _polish_maximum(objective: Posterior, mode: Mode, guide: Gaussian) -> Maximum:
    """Maximize to machine precision on a fine grid, and compute the curvature."""
    layout = objective.layout
    # The errors of single persons add up, so a total needs a finer grid than sampling.
    margin = 100 if len(layout.description.latents) == 1 else 3
    objective.likelihood = objective.likelihood.refined(objective.values(mode.x[None]), margin)
    mode = replace(climb(objective, mode.x, guide, tolerance=1e-15), starts=mode.starts)
    precision = curvature(objective, mode.x)
    unused = sorted(set(range(len(mode.x))) - layout.ancestry(objective.likelihood.inputs))
    precision[unused, unused] += 1
    gaussian = Gaussian.from_precision(mode.x, precision)
    eigenvalues, eigenvectors = np.linalg.eigh(precision)
    standard_errors = np.sqrt(eigenvectors**2 @ (1 / np.maximum(eigenvalues, 1e-8)))
    newton_step = gaussian.factor @ (objective(mode.x)[1] @ gaussian.factor)
    return Maximum(mode, gaussian, standard_errors, np.abs(newton_step) <= 0.01 * standard_errors)
