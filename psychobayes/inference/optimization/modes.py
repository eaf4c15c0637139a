"""Finds the peaks of a posterior or a likelihood."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError
from psychobayes.inference.density import Posterior, Transported
from psychobayes.inference.gaussian_approximation import Density, Gaussian
from psychobayes.inference.optimization.class_em import make_class_starts
from psychobayes.inference.optimization.factor_initial_values import (
    SLOPES,
    make_cluster_starts,
    make_positive_starts,
)
from psychobayes.inference.postprocessing.label_switching import Labels
from psychobayes.inference.postprocessing.sign_alignment import mirrors, move_into_interior, orient
from psychobayes.likelihood.joint.latent_approximation import Whitening
from psychobayes.spec.discrete_latents import SHARES
from psychobayes.spec.parameters import MEANS

DISPERSED_STARTS = 3
STARTS_PER_CLASS, MOST_STARTS = 6, 48
_MAX_CLASS_BATCHES = 3
_MAX_JOINT_STARTS = 4
_COLLAPSED_SCALE = 0.05  # a hierarchy's scale, as a multiple of its initial value
_WEIGHED_DROP, _MOST_WEIGHED = 10.0, 6  # modes this far below the best, in log density
_RIVAL_DISTANCE = 3.0  # in posterior SDs
_EM_ROUNDS_BEFORE_CENTERING = 5
_EM_ROUNDS_AFTER_CENTERING = 3
_NEWTON_ROUNDS = 8
_SETTLED = 3.0  # a gain in log density
_IMPOSSIBLE = (
    "The data are impossible at the starting values. Check that the fixed values and priors leave "
    "every observed category a chance, and that fixed correlations agree."
)


@dataclass(frozen=True)
class Mode:
    x: Array
    logp: float
    starts: int = 1  # how many led here
    log_mass: float = 0.0  # by Laplace's approximation, less that of the best mode


def climb(
    density: Density,
    x: Array,
    guide: Gaussian | None = None,
    tolerance: float = 1e-11,
    steps: int = 2000,
) -> Mode:
    """L-BFGS, in the whitened coordinates of ``guide`` if there is one."""
    ceiling = 1e6 - 10 * density(x)[0]

    def objective(z: Array) -> tuple[float, Array]:
        logp, gradient = density(z if guide is None else guide.colour(z))
        # The line search cannot back away from an infinite value.
        return min(-logp, ceiling), -gradient if guide is None else -gradient @ guide.factor

    options = {"maxiter": steps, "ftol": tolerance, "gtol": 1e-6, "maxcor": 20}
    start = x if guide is None else guide.whiten(x)
    result = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    return Mode(result.x if guide is None else guide.colour(result.x), -float(result.fun))


def restricted(density: Density, point: Array, own: Array) -> Density:
    """The density of some coordinates, with the others as at this point."""

    def partial(part: Array) -> tuple[float, Array]:
        x = point.copy()
        x[own] = part
        logp, gradient = density(x)
        return logp, gradient[own]

    return partial


def curvature(density: Density, x: Array) -> Array:
    """Minus the Hessian, by differences of the gradient."""
    step, here = 1e-6, density(x)[1]
    hessian = np.array([density(x + step * unit)[1] - here for unit in np.eye(len(x))]) / step
    return -(hessian + hessian.T) / 2


def laplace(density: Density, x: Array) -> Gaussian:
    return Gaussian.from_precision(x, curvature(density, x))


def find_modes(posterior: Posterior, start: Array) -> tuple[list[Mode], Gaussian]:
    """The distinct modes, the one with most mass first; and the normal around that one.

    Leaves the posterior with a grid that is accurate there. The search has its own fixed seed,
    so that a model's modes do not depend on the user's.
    """
    if isinstance(posterior, Transported):
        return _variational_mode(posterior, start)
    first = _first_mode(posterior, start)
    guide: Gaussian | None = None
    if posterior.layout.description.class_labels[1:]:
        # Climbed from equal classes, the first is as a rule a saddle, and no guide to the rest.
        modes = _search_class_modes(posterior, start, first)
    else:
        guide = laplace(posterior, first.x)
        points = make_structured_starts(posterior, start)
        origin = posterior.chart.inverse(start)
        shape = (max(DISPERSED_STARTS - len(points), 1), len(origin))
        points += list(origin + np.random.default_rng(0).normal(0, 0.4, shape))
        modes = [
            first,
            *select_forward_modes(posterior, start, _climb_all(posterior, points, guide)),
        ]
    # The mode nearest the data's own start wins a tie.
    modes.sort(key=lambda mode: -mode.logp - 0.01 * (mode is first))
    if modes[0] is not first or guide is None:
        modes[0] = replace(_settle(posterior, modes[0].x), starts=modes[0].starts)
        guide = laplace(posterior, modes[0].x)
    traits = mirrors(posterior.layout, start)
    free = [posterior.chart.forward(mode.x)[0] for mode in modes]
    flips = [[bool(mirror.backwards(point)) for mirror in traits] for point in free]
    modes = [mode for mode, flip in zip(modes, flips) if flip == flips[0]]
    return _by_mass(posterior, _distinct(posterior, modes, guide), guide)


def make_structured_starts(posterior: Posterior, start: Array) -> list[Array]:
    """Initial points, in unconstrained coordinates, that may lead to other maxima than ``start``.

    They have other patterns of slopes, the opposite sign of a latent variable whose sign the user
    set, or latent means that are fitted to the observed ones.
    """
    layout = posterior.layout
    chart = posterior.chart
    values = make_cluster_starts(layout, posterior.likelihood.sample, start)
    values += make_positive_starts(layout, start)
    values += [start * mirror.signs for mirror in mirrors(layout, start) if mirror.directed]
    # A mirror of fixed slopes alone, as in a growth model, can leave the point unchanged.
    points = [chart.inverse(chart.repaired(free)) for free in values if (free != start).any()]
    linear = [row.role if layout.description.is_linear(row) else "" for row in layout.free]
    if "mean" in linear:
        # With the variances held, this is the generalized least squares fit of the mean structure.
        is_location = np.isin(linear, [*MEANS, "coefficient"])
        points.append(_climb_subset(posterior, chart.inverse(start), is_location, 1e-6).x)
    return points


def select_forward_modes(posterior: Posterior, start: Array, modes: list[Mode]) -> list[Mode]:
    """The modes with their signs aligned to ``start``, less those where that is no symmetry."""
    undirected = [mirror for mirror in mirrors(posterior.layout, start) if not mirror.directed]
    return [
        mode
        for mode in (_facing_forward(posterior, start, mode) for mode in modes)
        if not any(mirror.backwards(posterior.chart.forward(mode.x)[0]) for mirror in undirected)
    ]


def _climb_all(posterior: Posterior, points: list[Array], guide: Gaussian | None) -> list[Mode]:
    valid = [x for x in points if np.isfinite(posterior(x)[0])]
    return [_climb_outside_funnel(posterior, x, guide, 1e-9) for x in valid]


def _climb_outside_funnel(
    posterior: Posterior, x: Array, guide: Gaussian | None = None, tolerance: float = 1e-11
) -> Mode:
    """`climb`, but not to where the scale of a centered hierarchy and all its members are near 0.

    The density can be highest there although the mass is negligible. If the scale collapses, the
    members are first fitted with the scale held. If it collapses again, that fit is the result.
    """
    mode = climb(posterior, x, guide, tolerance)
    if not _has_collapsed(posterior, x, mode.x):
        return mode
    conditional = _climb_subset(posterior, x, ~_find_centered_scales(posterior), tolerance)
    mode = climb(posterior, conditional.x, guide, tolerance)
    return conditional if _has_collapsed(posterior, x, mode.x) else mode


def _climb_subset(
    density: Density, x: Array, is_free: Array, tolerance: float = 1e-11, steps: int = 2000
) -> Mode:
    """`climb` in the coordinates where ``is_free`` is true, with the others held."""
    mode = climb(restricted(density, x, is_free), x[is_free], None, tolerance, steps)
    x = x.copy()
    x[is_free] = mode.x
    return Mode(x, mode.logp)


def _has_collapsed(posterior: Posterior, initial: Array, final: Array) -> bool:
    """Whether the scale of a centered hierarchy fell to near 0 between two points."""
    before, after = posterior.values(np.array([initial, final]))[:, : len(final)]
    return bool((after < _COLLAPSED_SCALE * before)[_find_centered_scales(posterior)].any())


def _find_centered_scales(posterior: Posterior) -> Array:
    """A mask of the positive hyperparameters whose members the transform does not standardize."""
    layout = posterior.layout
    pooled = posterior.chart.pooled
    standardized = set() if pooled is None else set(pooled.index.tolist())
    parents = {
        layout.slots[name]
        for slot, row in enumerate(layout.free)
        if posterior.prior and row.prior and slot not in standardized
        for name in row.prior.parents
    }
    return np.array([s in parents and r.bounds[0] == 0 for s, r in enumerate(layout.free)], bool)


def _search_class_modes(posterior: Posterior, start: Array, first: Mode) -> list[Mode]:
    """Modes from EM, and from batches of random starts until two starts reach the best."""
    layout = posterior.layout
    chart = posterior.chart
    pooled = chart.forward(first.x)[0]
    rng = np.random.default_rng(0)
    modes = []
    for free, count in make_class_starts(layout, posterior.likelihood.sample, pooled, 1.0):
        points = [chart.inverse(chart.repaired(free))]
        modes += [replace(mode, starts=count) for mode in _climb_all(posterior, points, None)]
    modes = select_forward_modes(posterior, start, modes)
    directed = [mirror for mirror in mirrors(layout, start) if mirror.directed]
    for _ in range(_MAX_CLASS_BATCHES):
        points = _class_starts(posterior, pooled, rng)
        free = chart.forward(points[0])[0]
        points += [chart.inverse(chart.repaired(free * mirror.signs)) for mirror in directed]
        modes += select_forward_modes(posterior, start, _climb_all(posterior, points, None))
        highest = max((mode.logp for mode in modes), default=0.0)
        if sum(mode.starts for mode in modes if mode.logp > highest - 0.01) > 1:
            break
    return modes or [first]


def _variational_mode(posterior: Transported, start: Array) -> tuple[list[Mode], Gaussian]:
    """Variational EM, and then Newton steps in which the persons follow the parameters.

    If the scale of a centered hierarchy collapses, EM is repeated with those scales held.
    """
    chart = posterior.chart
    with np.errstate(all="ignore"):
        x = _select_variational_start(posterior, start, np.ones(len(start), bool))
        posterior.centre(x)
        x = _run_variational_em(posterior, x, np.ones(len(x), bool), _EM_ROUNDS_AFTER_CENTERING)
        if chart.pooled is not None:
            free = chart.forward(x)[0]
            chart.learn_pooling(x, np.diag(posterior.follow(x)))
            x = chart.inverse(free)
        for _ in range(_NEWTON_ROUNDS):
            posterior.settle(x, 2)
            gaussian = _cautious(x, posterior.follow(x))
            before, x = posterior(x)[0], _within_reach(posterior, gaussian)
            if posterior(x)[0] - before < _SETTLED:
                break
        if _has_collapsed(posterior, chart.inverse(start), x):
            x = _select_variational_start(posterior, start, ~_find_centered_scales(posterior))
        posterior.settle(x, 2)
        return [Mode(x, posterior(x)[0])], _cautious(x, posterior.follow(x))


def _select_variational_start(posterior: Transported, start: Array, is_free: Array) -> Array:
    """Run variational EM from each pattern of slopes, and keep the highest evidence lower bound."""
    chart = posterior.chart
    joint = posterior.likelihood
    undirected = [mirror for mirror in mirrors(posterior.layout, start) if not mirror.directed]
    alternatives = make_cluster_starts(posterior.layout, joint.sample, start)
    results: list[tuple[float, Array, Whitening]] = []
    for free in [start, *alternatives[:_MAX_JOINT_STARTS]]:
        for mirror in undirected:
            free = free * mirror.signs if mirror.backwards(free) else free
        x = chart.inverse(chart.repaired(free))
        posterior.whitening = None
        posterior.settle(x, 2)
        if not np.isfinite(posterior(x)[0]):
            continue
        x = _run_variational_em(posterior, x, is_free, _EM_ROUNDS_BEFORE_CENTERING)
        assert posterior.whitening is not None
        person_entropies, cluster_entropies = posterior.whitening.volumes
        entropy = joint.weights @ (joint.by_unit(person_entropies) + cluster_entropies)
        results.append((posterior(x)[0] + entropy, x, posterior.whitening))
    if not results:
        raise ModelError(_IMPOSSIBLE)
    _, x, posterior.whitening = max(results, key=lambda result: result[0])
    posterior.settle(x, 0)
    return x


def _run_variational_em(
    posterior: Transported, x: Array, is_free: Array, round_count: int
) -> Array:
    for _ in range(round_count):
        x = _climb_subset(posterior, x, is_free, steps=12).x
        posterior.settle(x, 1)
    return x


def _cautious(x: Array, precision: Array) -> Gaussian:
    """The curvature is rough, and a direction that it calls flat is seldom much wider than 1."""
    bends, axes = np.linalg.eigh(precision)
    return Gaussian.from_precision(x, axes * np.maximum(np.abs(bends), 0.1) @ axes.T)


def _within_reach(posterior: Transported, gaussian: Gaussian) -> Array:
    """Climb, but not so far that a first-order map could mislead."""

    def tethered(x: Array) -> tuple[float, Array]:
        (logp, gradient), step = posterior(x), x - gaussian.mean
        return logp - step @ step, gradient - 2 * step

    return climb(tethered, gaussian.mean, gaussian, 1e-7, steps=25).x


def _class_starts(posterior: Posterior, pooled: Array, rng: np.random.Generator) -> list[Array]:
    """Points at which the classes lie apart in random directions, around what they share."""
    layout, chart, description = posterior.layout, posterior.chart, posterior.layout.description
    values, spread = layout.complete(pooled), np.zeros(len(pooled))
    centre = pooled.copy()
    for slot, row in enumerate(layout.free):
        copies = description.across_classes(row)
        if len(copies) > 1 and not chart.region.ordered(slot):
            centre[slot] = values[layout.index([other.name for other in copies])].mean()
        if len(copies) > 1:
            spread[slot] = 0.3 if row.role in (*SHARES, "coefficient", *SLOPES) else 0.8
    centre = chart.repaired(centre)
    plain = np.array(
        [chart.region.unbounded(s) and not chart.region.ordered(s) for s in range(len(pooled))]
    )
    typical = np.array([row.typical for row in layout.free])
    count = min(STARTS_PER_CLASS * len(description.class_labels), MOST_STARTS)
    noise = rng.normal(0, spread, (count, len(spread)))
    starts = chart.inverse(centre + noise * typical * plain) + noise * ~plain
    # A trait can take the part that belongs to the classes, so half the starts let them go first.
    closed = {slot for _, slots in layout.closures for slot in slots}
    held = np.array(
        [
            row.role in (*SLOPES, "variance") and s not in closed and not chart.region.ordered(s)
            for s, row in enumerate(layout.free)
        ]
    )
    for n in range(1, count, 2) if held.any() else ():
        sign = np.where(plain, rng.choice([-1, 1], len(held), p=[0.2, 0.8]), 1)
        weak = chart.repaired(np.where(held, 0.15 * typical * sign, centre))
        x = chart.inverse(weak + noise[n] * typical * (plain & ~held)) + noise[n] * ~(plain | held)
        if np.isfinite(posterior(x)[0]):
            starts[n] = _climb_subset(posterior, x, ~held, 1e-6).x
    return list(starts)


def _facing_forward(posterior: Posterior, start: Array, mode: Mode) -> Mode:
    free, turned = orient(posterior, start, posterior.chart.forward(mode.x[None])[0])
    if not turned:
        return mode
    return replace(mode, x=posterior.chart.inverse(move_into_interior(free[0], start)))


def _distinct(posterior: Posterior, found: list[Mode], guide: Gaussian) -> list[Mode]:
    """Merge the modes that differ only by their labels, or by less than the posterior's width."""
    x = folded(posterior, guide, np.array([mode.x for mode in found]))[0]
    modes: list[Mode] = []
    for mode, point, z in zip(found, x, guide.whiten(x)):
        for n, other in enumerate(modes):
            near = np.linalg.norm(z - guide.whiten(other.x)) < _RIVAL_DISTANCE
            if near or (posterior.layout.description.classes and other.logp - mode.logp < 2e-3):
                modes[n] = replace(other, starts=other.starts + mode.starts)
                break
        else:
            modes.append(replace(mode, x=point))
    return modes


def folded(posterior: Posterior, gaussian: Gaussian, x: Array) -> tuple[Array, Array]:
    """Points, with their classes labelled as at the normal's centre; and which already were."""
    labels = Labels(posterior.layout)
    if not labels.blocks:
        return x, np.ones(len(x), bool)
    around = gaussian.colour(np.random.default_rng(0).normal(0, 0.5, (50, len(gaussian.mean))))
    scale = np.subtract(*np.quantile(posterior.values(around), [0.75, 0.25], axis=0))
    free, same = labels.align(posterior.chart.forward(x)[0], posterior.values(gaussian.mean), scale)
    x = x.copy()
    x[~same] = posterior.chart.inverse(free[~same])
    return x, same


def _by_mass(
    posterior: Posterior, modes: list[Mode], guide: Gaussian
) -> tuple[list[Mode], Gaussian]:
    """A low but wide mode may hold more mass than the highest. An optimizer wants the highest."""
    count = sum(mode.logp > modes[0].logp - _WEIGHED_DROP for mode in modes[:_MOST_WEIGHED])
    count = count if posterior.jacobian else 1
    normals = [guide, *(laplace(posterior, mode.x) for mode in modes[1:count])]
    volumes = [np.linalg.slogdet(normal.factor)[1] for normal in normals]
    # Where a mode is flat in some direction, the approximation overstates its width.
    gains = np.clip(np.array(volumes + volumes[:1] * (len(modes) - count)) - volumes[0], None, 2.0)
    masses = np.array([mode.logp for mode in modes]) + gains
    # Only a mode with a normal can come first. One without may be higher by the margin of a tie.
    masses[count:] = np.minimum(masses[count:], masses[:count].max())
    order = np.argsort(-masses, kind="stable")
    return [replace(modes[n], log_mass=masses[n] - masses.max()) for n in order], normals[order[0]]


def _first_mode(posterior: Posterior, start: Array) -> Mode:
    chart = posterior.chart
    if not np.isfinite(posterior(chart.inverse(start))[0]):
        raise ModelError(_IMPOSSIBLE)
    mode = _settle(posterior, chart.inverse(start))
    if any(layer.sparse for layer in chart.sticks):
        free, sample = chart.forward(mode.x)[0], posterior.likelihood.sample
        chart.learn_shares(free, sample.counts.sum() / len(np.unique(sample.groups)))
        mode = _settle(posterior, chart.inverse(free))
    if chart.pooled is not None and posterior.prior is not None:
        # The non-centred mode hardly shrinks the members, so it shows what the data say of each.
        free = chart.forward(mode.x)[0]
        chart.learn_pooling(mode.x, np.diag(curvature(posterior, mode.x)))
        mode = _settle(posterior, chart.inverse(free))
    return mode


def _settle(posterior: Posterior, x: Array) -> Mode:
    """Climb, and climb again until the grid is accurate at the top."""
    for _ in range(4):
        mode = _climb_outside_funnel(posterior, x)
        grid = posterior.likelihood.refined(posterior.values(mode.x[None]), margin=3)
        if grid is posterior.likelihood:
            break
        x, posterior.likelihood = mode.x, grid
    return mode
