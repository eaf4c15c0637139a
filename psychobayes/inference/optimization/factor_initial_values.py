"""Initial points whose slopes differ in pattern from those of the default one."""

import math

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.inference.optimization.one_factor import fit_one_factor, select_rows
from psychobayes.spec import Layout, Parameter
from psychobayes.spec.families.links import LINKS
from psychobayes.spec.parameters import CORRELATIONS, COVARIANCES, VARIANCES

SLOPES = ("discrimination", "loading")
_MIN_INDICATORS = 4  # fewer cannot form two clusters
_MIN_MARKER_LOADING = 0.15


def get_sampled_slot(layout: Layout, name: str) -> int:
    """The slot of the auxiliary parameter that is sampled for ``name``, or else its own."""
    return layout.slots[layout.description.get_sampled_form(name).name]


def make_cluster_starts(layout: Layout, sample: Sample, start: Array) -> list[Array]:
    """Where a latent variable's indicators form clusters, a point at which it measures each one."""
    points = []
    sample = sample.take(select_rows(len(sample)))
    for latent in layout.description.latents:
        slopes = _find_slopes(layout, latent)
        names = list(dict.fromkeys(slope.labels[0] for slope in slopes))
        has_free_slope = any(get_sampled_slot(layout, slope.name) < len(start) for slope in slopes)
        if len(names) < _MIN_INDICATORS or not has_free_slope:
            continue
        scores = np.column_stack([_get_scores(layout, sample, name) for name in names])
        solutions = fit_one_factor(scores, ~np.isnan(scores), sample.frequencies)
        if solutions.loadings.shape[1] > 1:
            for loadings in solutions.loadings.T.clip(-0.9, 0.9):
                points.append(_set_loadings(layout, start, latent, dict(zip(names, loadings))))
    return points


def make_positive_starts(layout: Layout, start: Array) -> list[Array]:
    """The point with every item's slope positive, if that differs from ``start``."""
    point = start.copy()
    for trait in layout.description.traits:
        slots = [get_sampled_slot(layout, slope.name) for slope in _find_slopes(layout, trait)]
        slots = [slot for slot in slots if slot < len(start)]
        point[slots] = np.abs(start[slots])
    return [point] if (point != start).any() else []


def _find_slopes(layout: Layout, latent: str) -> list[Parameter]:
    """The slopes of observed variables on ``latent``, except those fixed at 0."""
    description = layout.description
    return [
        row
        for row in description
        if row.kind in SLOPES and row.units.get(latent) == -1 and row.value != 0
        if row.labels[0] in description.items or row.labels[0] in description.measures
    ]


def _get_scores(layout: Layout, sample: Sample, name: str) -> Array:
    """An indicator's numeric values, with NaN where they are missing."""
    description = layout.description
    if name in description.measures:
        return sample.values[:, list(description.measures).index(name)]
    coding = description.items[name].coding
    codes = sample.codes[:, list(description.items).index(name)]
    return np.where(codes < 0, np.nan, np.asarray(coding.keyed)[codes] if coding.key else codes)


def _set_loadings(layout: Layout, start: Array, latent: str, loadings: dict[str, float]) -> Array:
    """``start`` with these standardized loadings, on the scale that any fixed slope implies."""
    items = layout.description.items
    values = layout.complete(start)
    slopes = {}
    marker_sds = []
    for row in _find_slopes(layout, latent):
        slot = get_sampled_slot(layout, row.name)
        name = row.labels[0]
        unit = layout.rows[slot].typical
        if name in items:
            unit *= 2.5 / LINKS[items[name].link].scale if items[name].link in LINKS else 2.5
        if len(row.labels) > 2:  # the options of a nominal item keep their pattern
            slopes[slot] = 2 * abs(loadings[name]) * values[slot]
        elif slot < len(start):
            slopes[slot] = loadings[name] * unit
        elif np.isfinite(layout.constants[slot]) and values[slot]:
            loading = math.copysign(max(abs(loadings[name]), _MIN_MARKER_LOADING), loadings[name])
            marker_sds.append(loading * unit / values[slot])
    sd = marker_sds[0] if marker_sds else 1.0
    values[list(slopes)] = np.array(list(slopes.values())) / sd
    for slot, row in enumerate(layout.free):
        if row.role in VARIANCES and row.labels[0] == latent:
            values[slot] = row.typical * sd**2
        elif row.role in VARIANCES and row.labels[0] in loadings:
            values[slot] = row.typical * (1 - loadings[row.labels[0]] ** 2)
        elif row.role in CORRELATIONS + COVARIANCES and latent in row.labels:
            values[slot] = 0.0
    return values[: len(start)]
