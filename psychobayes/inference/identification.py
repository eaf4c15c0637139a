"""Refuses a linear or class model whose parameters the data's distribution does not determine.

A model is locally identified if the Jacobian of that distribution has full column rank at a point
in general position (Rothenberg 1971; Goodman 1974).
"""

from dataclasses import replace

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.errors import ModelError, listing
from psychobayes.inference.density import Chart, JointPrior, Posterior
from psychobayes.likelihood import Grid, integrator_for, is_simple, populations, systems
from psychobayes.likelihood.latent_responses import latent_response
from psychobayes.spec import Layout
from psychobayes.spec.families import BUILT_IN, Families

_INFORMATIVE_SD = 1.5  # in standardized units
_STEP, _SINGULAR = 1e-4, 1e-6
_EXACT_SINGULAR = 1e-10  # where the derivatives are analytic
_MOST_CHECKED = 600  # free parameters of a class model


def check_identified(
    layout: Layout, families: Families, sample: Sample, start: Array, priors: bool = True
) -> None:
    """With ``priors``, parameters that have informative priors of the user's count as known."""
    classes = layout.description.classes
    if len(start) > _MOST_CHECKED if classes else not _has_moments(layout):
        return
    rng, chart = np.random.default_rng(0), Chart(layout)
    typical = np.array([row.typical for row in layout.free])
    quartiles = np.quantile(JointPrior(layout).draw(rng, 400), [0.25, 0.75], axis=0)
    # A flat prior on a probability has an SD of 0.29, and says nothing.
    limit = np.where(
        [row.upper - row.lower == 1 for row in layout.free], 0.25, _INFORMATIVE_SD * typical
    )
    tight = (quartiles[1] - quartiles[0]) / 1.35 < limit
    inputs = np.unique([[s.path_slots, s.spread_slots] for s in systems(layout)])
    for population in populations(layout, families) if layout.description.traits else ():
        own = [
            np.append(s.slots["discrimination"], s.slots["intercept"])
            for s in population.sets
            if not classes
        ]
        own += [s.weights.ravel() for s in population.sets if s.weights is not None]
        inputs = np.concatenate([inputs, *own])
    if classes:
        grid = integrator_for(
            layout, families, _every_kind(layout, sample, rng), layout.complete(start)
        )
        inputs = grid.inputs
    used, description = layout.ancestry(inputs), layout.description
    # Moments say nothing of products, so only the rest of such a model is checked.
    beyond = {*description.products} | {
        x for own in description.products.values() for x in own if x in description.effects
    }
    unknown = [
        slot
        for slot, row in enumerate(layout.free)
        if slot in used
        and row.kind != "deviation"
        and beyond.isdisjoint(row.labels)
        and not (priors and row.own_prior and (tight[slot] or (row.prior and row.prior.parents)))
    ]
    if not unknown:
        return
    x = chart.inverse(start)
    point = chart.forward(x + rng.normal(0, 0.5 if classes else 0.2, len(x)))[0]
    if classes:
        assert isinstance(grid, Grid)
        jacobian, singular = _scores(layout, grid, point, rng)[unknown], _EXACT_SINGULAR
        jacobian *= typical[unknown, None]
    else:
        # Steps stay small beside a value that is near its limit.
        sizes = np.where([row.lower == 0 for row in layout.free], point, typical)
        steps, singular = _STEP * np.diag(sizes)[unknown], _SINGULAR
        jacobian = np.concatenate(
            [
                _moments(layout, sample, point + some) - _moments(layout, sample, point - some)
                for some in np.array_split(steps, -(-len(steps) // 32))
            ]
        )
    lengths = np.linalg.norm(jacobian, axis=1, keepdims=True)
    unit = np.where(lengths > _STEP * _SINGULAR, jacobian, 0) / np.maximum(lengths, 1e-300)
    padded = np.pad(unit, [(0, 0), (0, max(0, len(unit) - unit.shape[1]))])
    axes, spreads, _ = np.linalg.svd(padded, full_matrices=False)
    weights = np.linalg.norm(axes[:, spreads < singular], axis=1)
    if weights.any():
        names = [layout.free[unknown[n]].name.lstrip("_") for n in np.flatnonzero(weights > 1e-3)]
        fewer = "use fewer classes, " * bool(layout.description.class_labels)
        mend = f"Fix some of them, add indicators, {fewer}or give them informative priors."
        raise ModelError(
            f"The data do not identify {listing(names, 12)}. "
            + (mend if priors else "Maximum likelihood ignores priors: use fit() or 'map'.")
        )


def _has_moments(layout: Layout) -> bool:
    """Whether the model is a linear one of measures and latent responses, and is in doubt."""
    description = layout.description
    items = description.items.values()
    ogives = all(
        i.family in BUILT_IN and isinstance(i.arguments.get("discrimination"), str) for i in items
    )
    plain = is_simple(description) and not any(item.weights for item in items)
    return ogives and not plain and len(layout.free) <= 2 * _MOST_CHECKED


def _moments(layout: Layout, sample: Sample, free: Array) -> Array:
    """The standardized means, thresholds and covariances that some person's data bear on."""
    description, values, found = layout.description, layout.complete(free), []
    sd = np.array([measure.sd for measure in description.measures.values()])
    present = np.column_stack([~np.isnan(sample.values), sample.codes >= 0])
    for n, (group, system) in enumerate(zip(description.groups, systems(layout))):
        seen = 1.0 * present[sample.groups == n]
        mean, *levels = system.moments(*system.matrices(values))
        rows = [np.broadcast_to(row, mean.shape) for row in system.observe / sd[:, None]]
        found += [(row * mean).sum(axis=1, keepdims=True) * x.any() for row, x in zip(rows, seen.T)]
        for item, column in zip(description.items.values(), seen.T[len(sd) :]):
            weights, cuts = latent_response(layout, system, item, group, values)
            scale = np.sqrt(
                1 + (np.matvec(sum(levels), weights) * weights).sum(axis=1, keepdims=True)
            )
            found.append(
                (cuts - (weights * mean).sum(axis=1, keepdims=True)) / scale * column.any()
            )
            rows.append(weights / scale)
        observe, together = np.stack(rows, axis=1), np.tril(seen.T @ seen > 0)
        found += [(observe @ levels[1] @ observe.mT)[:, together]] * bool(system.between.any())
        together[len(sd) :] &= ~np.eye(len(together), dtype=bool)[len(sd) :]
        found.append((observe @ levels[0] @ observe.mT)[:, together])
    return np.concatenate(found, axis=1)


def _every_kind(layout: Layout, sample: Sample, rng: np.random.Generator) -> Sample:
    """Persons with random answers, but with the groups, covariates and gaps of the real ones."""
    description = layout.description
    rows = np.concatenate(
        [
            rng.choice(np.flatnonzero(sample.groups == group), 3 * len(layout.free) + 100)
            for group in np.unique(sample.groups)
        ]
    )
    seen = np.column_stack([sample.codes >= 0, ~np.isnan(sample.values)])
    some = sample.take(np.r_[rows, seen.argmax(axis=0).repeat(20)])  # even of a rare item
    sizes = [len(item.coding.labels) for item in description.items.values()]
    # Mostly low or mostly high answers, so that every class has its typical persons.
    level = rng.random((len(some), 1)) + rng.normal(0, 0.35, some.codes.shape)
    codes = (level.clip(0, 0.999) * sizes).astype(np.int8)
    measures = description.measures.values()
    noise = rng.normal(0, [m.sd * (not m.exogenous) for m in measures], some.values.shape)
    return replace(
        some, codes=np.where(some.codes < 0, some.codes, codes), values=some.values + noise
    )


def _scores(layout: Layout, grid: Grid, point: Array, rng: np.random.Generator) -> Array:
    """Parameters x random mixtures of the persons' scores."""
    likelihood, columns = Posterior(layout, grid, prior=False), []
    counted = [stratum.frequencies > 0 for stratum in grid.strata]
    for _ in range(len(point) + 10):
        for stratum, used in zip(grid.strata, counted):
            stratum.frequencies = rng.normal(size=len(used)) * used
        columns.append(likelihood.of_parameters(point)[1])
    return np.column_stack(columns)
