"""Which fixed parameters most want freeing: score tests at the posterior mean (Sorbom 1989)."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from psychobayes._util.arrays import Array
from psychobayes._util.parallel import in_threads
from psychobayes.data import Sample
from psychobayes.errors import ModelError, listing
from psychobayes.evaluation import pointwise_likelihood
from psychobayes.evaluation.criteria import checked_sample
from psychobayes.evaluation.modification_candidates import (
    ItemReleases,
    compute_response_sds,
    find_constrained_rows,
)
from psychobayes.likelihood import Joint, systems
from psychobayes.likelihood.gaussian.moments import GroupMoments, group_moments, is_normal
from psychobayes.likelihood.joint.latent_approximation import Whitening
from psychobayes.likelihood.latent_responses import SCALES, latent_response
from psychobayes.prediction.scoring import Scorer
from psychobayes.spec import Description, Layout, name_of
from psychobayes.spec.parameters import COVARIANCES, MEANS, PATHS, VARIANCES

_STEP, _CHUNK, _PAIRS = 1e-5, 3000, 48
_MOST_SHARED = 100  # items, past which each thread's results would fill the memory

# Each candidate's name and unit; the score; its information; that with the free parameters; and
# the free parameters' own score and information.
type Sums = tuple[dict[str, float], Array, Array, Array, Array, Array]


def modifications(scorer: Scorer) -> pd.DataFrame:
    description, sample = scorer.layout.description, checked_sample(scorer)
    if is_normal(description):
        units, score, own, cross, free_score, free = _of_measures(scorer, sample)
    elif description.traits and not (
        description.classes or description.cluster or description.products
    ):
        units, score, own, cross, free_score, free = _of_items(scorer, sample.persons())
    else:
        raise ModelError(
            "modifications() is for models without classes, clusters or products. Use "
            "residual_correlations()."
        )
    scale = np.sqrt(np.where(np.diag(free) > 0, np.diag(free), 1))
    scales = np.outer(scale, scale)
    slopes = np.linalg.pinv(free / scales, 1e-9, hermitian=True) / scales @ cross
    score, left = score - free_score @ slopes, own - (cross * slopes).sum(axis=0)
    useful = left > 1e-5 * own  # freeing any other would leave the model unidentified
    change, sd = score[useful] / left[useful], left[useful] ** -0.5
    half = special.ndtri(0.975) * sd
    columns = {
        "chi_square": (change / sd) ** 2,
        "change": change,
        "lower": change - half,
        "upper": change + half,
        "standardized": change / np.array(list(units.values()))[useful],
    }
    table = pd.DataFrame(columns, pd.Index(list(units), name="parameter")[useful])
    return table.sort_values("chi_square", ascending=False, kind="stable")


def _moved(scorer: Scorer) -> Array:
    """All values, after a step in each free parameter."""
    layout = scorer.layout
    typical = np.array([row.typical for row in layout.free])
    return layout.complete(scorer.typical[: len(typical)] + _STEP * np.diag(typical))


def _of_measures(scorer: Scorer, sample: Sample) -> Sums:
    """With the expected information of each missing-data pattern, corrected for MAR."""
    layout, values, moved = scorer.layout, scorer.typical, _moved(scorer)
    units: dict[str, float] = {}
    parts, free_score, free = [], np.zeros(len(moved)), np.zeros((len(moved), len(moved)))
    for group in group_moments(layout, sample):
        system, label = group.system, layout.description.groups[sample.groups[group.rows[0]]]
        entries = dict(_entries(layout, group, label))
        sd = np.sqrt(np.append(np.diag(system.overall(*system.matrices(values))[1])[:-1], 1))
        matrices = np.tile(system.matrices(values), (len(entries), 1, 1, 1))
        residual_sd = np.sqrt(np.diag(system.matrices(values)[1]))
        steps = []
        for matrix, (name, (kind, a, b)) in zip(matrices, entries.items()):
            step = _compute_step(sd, kind, a, b)
            steps.append(step)
            # As in lavaan's sepc.all, a covariance is standardized to the residuals' correlation.
            unit = residual_sd[a] * residual_sd[b] if kind and a != b else step
            units[name] = unit if unit > 0 and sd[a] * sd[b] > 0 else np.nan
            matrix[kind, a, b] += _STEP * step
            matrix[1, b, a] = matrix[1, a, b]
        mean, within, _ = system.moments(matrices[:, 0], matrices[:, 1])
        here = group.implied(values)
        others = group.standardized(
            mean @ system.observe.T, system.observe @ within @ system.observe.T
        )
        slopes = [
            (np.concatenate(pair) - x) / _STEP
            for *pair, x in zip(group.implied(moved), others, here)
        ]
        score, information = _normal_information(group, group.data(sample.values), here, slopes)
        size = len(moved)
        scale = np.array(steps)
        free_score, free = free_score + score[:size], free + information[:size, :size]
        parts.append(
            (
                score[size:] / scale,
                np.diag(information)[size:] / scale**2,
                information[:size, size:] / scale,
            )
        )
    scores, own, cross = (np.concatenate(part, axis=-1) for part in zip(*parts))
    return units, scores, own, cross, free_score, free


def _compute_step(sd: Array, is_covariance: int, target: int, source: int) -> float:
    """The size of a matrix entry that is 1 when standardized. An SD of 0 counts as 1."""
    if is_covariance:
        return (sd[target] or 1.0) * (sd[source] or 1.0)
    return (sd[target] or 1.0) / (sd[source] or 1.0)


def _entries(
    layout: Layout, group: GroupMoments, label: str | None
) -> Iterator[tuple[str, tuple[int, int, int]]]:
    """Names, with the matrix (paths or spread), row and column: those fixed, equal or shared."""
    description, system = layout.description, group.system
    slots, latents = np.array([system.path_slots, system.spread_slots]), description.latents
    measures = [x for n, x in enumerate(description.measures) if n not in system.covariates]
    indicators = {row.labels[0] for row in description if row.kind == "loading"}
    structural = [x for x in (*measures, *latents) if x not in indicators or x in latents]
    covariates = [system.nodes[n] for n in system.covariates]
    loose = [
        *(("loading", y, x) for y, x in product(measures, latents) if y in indicators),
        *(("coefficient", y, x) for y, x in product(structural, structural) if y != x),
        *(("coefficient", y, x) for y, x in product([*measures, *latents], covariates)),
        *(("residual_covariance", a, b) for a, b in combinations(measures, 2)),
        *(("covariance", a, b) for a, b in combinations(latents, 2)),
    ]
    for kind, y, x in loose:
        entry = int("covariance" in kind), system.place[y], system.place[x]
        if slots[entry] == layout.index(None):
            yield name_of(kind, (y, x), label), entry
    for row in find_constrained_rows(description):
        if row.group not in description.scopes(label) or row.labels[0] not in system.place:
            continue
        name = name_of(row.kind, row.labels, label)
        target = system.place[row.labels[0]]
        if row.kind in MEANS:
            yield name, (0, target, len(system.nodes))
        elif row.kind in PATHS:
            yield name, (0, target, system.place[row.labels[-1]])
        elif row.kind in VARIANCES + COVARIANCES:
            yield name, (1, target, system.place[row.labels[-1]])


def _normal_information(
    group: GroupMoments, x: Array, implied: tuple[Array, Array], slopes: list[Array]
) -> tuple[Array, Array]:
    (mean, covariance), (by_mean, by_covariance) = implied, slopes
    size, patterns = len(mean), np.unique(group.gaps, axis=0, return_inverse=True)
    both = ~patterns[0][:, :, None] & ~patterns[0][:, None]
    precisions = np.linalg.inv(np.where(both, covariance, np.eye(size))) * both
    counts = np.bincount(patterns[1], group.weights)
    pulls = group.completed(x, mean, covariance)[0] @ np.linalg.inv(covariance)
    total, flat = np.tensordot(counts, precisions, 1), precisions.reshape(len(counts), -1)
    by_covariance = by_covariance.reshape(len(by_mean), -1)
    score = (
        by_mean @ (group.weights @ pulls)
        + by_covariance @ ((pulls.T * group.weights) @ pulls - total).ravel() / 2
    )
    # Under MAR each pattern has moments of its own, which enter the information through the
    # observed Hessian (Kenward & Molenberghs 1998). These terms are 0 for complete data.
    sums, products = group.compute_pattern_deviations(x, implied, patterns[1])
    curvatures = counts[:, None, None] * precisions / 2 + precisions @ products @ precisions
    kronecker = (flat.T @ curvatures.reshape(len(counts), -1)).reshape((size,) * 4)
    kronecker = kronecker.swapaxes(1, 2).reshape(size**2, -1)
    cross = by_mean @ (flat.T @ np.matvec(precisions, sums)).reshape(size, -1) @ by_covariance.T
    information = by_mean @ total @ by_mean.T + by_covariance @ kronecker @ by_covariance.T
    return score, information + cross + cross.T


def _of_items(scorer: Scorer, sample: Sample) -> Sums:
    """Further slopes, residual covariances and constrained measurement parameters.

    The information is the sum of the outer products of the persons' scores.
    With d the derivative of an answer's log probability by its logit, a person's score is the
    posterior mean of d * trait, or of d * d for a pair (Liu & Thissen 2012).
    """
    layout = scorer.layout
    description = layout.description
    if len(sample) < 3 * len(layout.free) or any(
        item.source for item in description.items.values()
    ):
        raise ModelError(
            "modifications() needs three persons for each parameter, and items that are seen "
            "directly. Use residual_correlations()."
        )
    items = [
        i
        for i in description.items.values()
        if isinstance(i.arguments.get("discrimination"), str) and "intercept" in i.arguments
    ]
    if not items:
        families = listing(dict.fromkeys(item.family for item in description.items.values()))
        raise ModelError(
            f"modifications() needs items with one discrimination and intercepts, unlike those of "
            f"the family {families}. Use residual_correlations()."
        )
    traits = [trait for trait in description.traits if trait not in description.effects]
    releases = ItemReleases(scorer)
    summed = pointwise_likelihood.is_summed(releases.scorer, sample)
    moved = _moved(scorer)[:, releases.indices]
    sums = np.zeros(6, object)

    def parts(rows: Array) -> tuple[Array, ...]:
        part = sample.take(rows)
        function = pointwise_likelihood.marginal(releases.scorer, part, summed)
        here = function(releases.values)
        free = np.reshape([function(x) - here for x in moved], (len(moved), len(rows))) / _STEP
        blocks = [
            _item_scores(scorer, part, items, traits),
            releases.compute_scores(function, part.groups, _STEP),
        ]
        return (
            np.concatenate([block.sum(axis=0) for block in blocks]),
            np.concatenate([(block * block).sum(axis=0) for block in blocks]),
            np.hstack([free @ block for block in blocks]),
            free.sum(axis=1),
            free @ free.T,
        )

    chunks = np.array_split(np.arange(len(sample)), -(-len(sample) // _CHUNK))
    for found in in_threads(parts, zip(chunks), len(items) <= _MOST_SHARED):
        for n, x in enumerate(found):
            sums[n] += x
    sd = compute_response_sds(scorer, systems(layout)[0], description.groups[0])
    kinds = {
        item.name: "loading" if item.family == "ordinal" else "discrimination" for item in items
    }
    units = {
        name_of(kinds[i.name], (i.name, x)): sd[i.name] / sd[x] for i, x in product(items, traits)
    }
    units |= {
        name_of("residual_covariance", (a.name, b.name)): SCALES[a.link] * SCALES[b.link]
        for a, b in combinations(items, 2)
    }
    new = np.array([name not in description.parameters for name in units], bool)
    if description.grouping:
        first_group = description.groups[0]
        new &= np.array([description.in_group(x, first_group) == x for x in units], bool)
    candidates = [*units.items(), *releases.units.items()]
    new = np.append(new, np.ones(len(releases.units), bool)) & (sums[1] > 0)
    # An empty cell leaves a pair no residual variance, so one pseudo-person stands in that cell.
    first_pair = len(items) * len(traits)
    sums[1][first_pair : len(units)] += _find_empty_cells(description, sample, items)
    # Fitting the free parameters' scores takes up part of the candidates' variance by chance.
    room = len(sample) / (len(sample) - len(moved))
    kept = {name: unit for (name, unit), is_new in zip(candidates, new) if is_new}
    return (
        kept,
        sums[0][new],
        room * sums[1][new],
        room * sums[2][:, new],
        sums[3] * summed,
        room * sums[4],
    )


def _find_empty_cells(description: Description, sample: Sample, items: list) -> Array:
    """For each pair of ``items``: whether both are binary, and their 2 x 2 table has a 0."""
    codes = sample.codes[:, [list(description.items).index(item.name) for item in items]]
    indicators = [sparse.csc_array(codes == code).astype(int) for code in (0, 1)]
    smallest = np.min([(a.T @ b).toarray() for a, b in product(indicators, repeat=2)], axis=0)
    is_binary = np.array([len(item.coding.labels) == 2 for item in items], bool)
    return ((smallest == 0) & np.outer(is_binary, is_binary))[np.triu_indices(len(items), 1)]


def _item_scores(scorer: Scorer, sample: Sample, items: list, traits: list[str]) -> Any:
    """persons x candidates; sparse where each person has few of the items."""
    layout, values, rng = scorer.layout, scorer.typical, np.random.default_rng(0)
    joint = Joint(layout, scorer.families, sample)
    whitening, system = Whitening.of(joint, values), joint.systems[0]
    columns = [list(layout.description.items).index(item.name) for item in items]
    slopes = np.ones((len(layout.description.groups), len(layout.description.items)))
    for (n, group), (column, item) in product(
        enumerate(layout.description.groups), zip(columns, items)
    ):
        weights = latent_response(layout, system, item, group, values)[0]
        slopes[n, column] = weights[system.place[item.nodes[0]]] * SCALES[item.link]
    # Each person's items, in order, and then others to fill the row.
    seen = sample.codes[joint.order][:, columns] >= 0
    held = np.argsort(~seen, axis=1, kind="stable")[:, : seen.sum(axis=1).max()]
    cells = np.take(columns, held).T, np.arange(joint.count)
    units = slopes[sample.groups[joint.order], cells[0]]
    points, found = 1.1 * rng.standard_normal((_PAIRS, joint.size)), []
    for u in (*points, *-points):
        logs, _, nodes = joint.linearize(values, whitening.mean + whitening.colour(u))
        d = np.zeros((len(layout.description.items), joint.count))
        for answers in joint.answers:
            own, step = answers.items, _STEP * np.eye(len(nodes))[answers.items.latent, :, None]
            high, low = (
                own.chosen(values, nodes + k * step, answers.persons, answers.copies, answers.codes)
                for k in (1, -1)
            )
            d[own.columns[answers.copies % len(own.columns)], answers.persons] = (high - low) / (
                2 * _STEP
            )
        d = d[cells] / units
        theta = nodes[[system.place[trait] for trait in traits]]
        found.append(
            np.vstack([logs + ((joint.split(u)[0] / 1.1) ** 2).sum(axis=0) / 2, d, theta]).astype(
                np.float32
            )
        )
    stacked = np.array(found).T  # persons x (weight, items, traits) x points
    weights = special.softmax(stacked[:, 0], axis=1)[:, None]
    count, width = len(items), held.shape[1]
    means = (stacked[:, 1 : 1 + width] * weights) @ stacked[:, 1:].mT
    places, (a, b) = np.zeros((count, count), np.intp), np.triu_indices(width, 1)
    places[np.triu_indices(count, 1)] = count * len(traits) + np.arange(count * (count - 1) // 2)
    places += places.T
    of_slopes = held[..., None] * len(traits) + np.arange(len(traits))
    scores = np.column_stack([means[..., width:].reshape(len(means), -1), means[:, a, b]])
    where = np.column_stack([of_slopes.reshape(len(means), -1), places[held[:, a], held[:, b]]])
    shape = len(means), count * len(traits) + count * (count - 1) // 2
    starts = np.arange(len(means) + 1) * where.shape[1]
    table = sparse.csr_array((scores.ravel().astype(float), where.ravel(), starts), shape)
    table = table[np.argsort(joint.order)]
    return table if 3 * width < count else table.toarray()
