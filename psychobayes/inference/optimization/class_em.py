"""Multi-start EM for an unrestricted latent class model, whose maxima are initial points.

All starts iterate together as one array, so hundreds cost as much as a few gradient-based
optimizations. Constraints, covariates and continuous latent variables are left to the optimizer.
"""

from dataclasses import dataclass

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.inference.optimization.factor_initial_values import get_sampled_slot
from psychobayes.inference.optimization.one_factor import select_rows, standardize_columns
from psychobayes.spec import Layout
from psychobayes.spec.discrete_latents import SHARES

_BATCH_SIZE = 32  # starts in the first batch; each further batch doubles the total
_MAX_STARTS = 512
_MAX_ENTRIES = 1_000_000  # starts x classes x response patterns
_REQUIRED_REPLICATIONS = 12  # of the best maximum, to stop before _MAX_STARTS
_SHORT_RUN = 150  # iterations, for every start
_LONG_RUN = 1500  # iterations, for the best _FINALIST_COUNT of each batch
_FINALIST_COUNT = 16
_SAME_MAXIMUM = 0.01  # a difference in log-likelihood
_SOLUTION_COUNT = 3
_MIN_PROBABILITY = 1e-5


@dataclass(frozen=True)
class _Indicators:
    """Distinct persons. The features are the category dummies, and then x, x^2 and 1 for each
    continuous indicator; all are 0 where a value is missing."""

    features: Array  # patterns x features
    frequencies: Array
    item_index: Array  # of each dummy

    def estimate_parameters(self, counts: Array, pseudo_count: float) -> tuple[Array, ...]:
        """The M-step, from expected counts as starts x classes x patterns."""
        sums = counts @ self.features
        sizes = counts.sum(axis=2, keepdims=True) + pseudo_count
        tables = sums[..., : len(self.item_index)] + pseudo_count
        tables /= tables @ (self.item_index[:, None] == self.item_index).astype(float)
        first, second, totals = np.split(sums[..., len(self.item_index) :], 3, axis=2)
        means = first / (totals + pseudo_count)
        # Classes share each variance, which keeps the likelihood bounded.
        squares = (second - means * first).sum(axis=1, keepdims=True)
        variances = np.maximum(squares / (totals.sum(axis=1, keepdims=True) + 1e-12), 1e-3)
        return sizes / sizes.sum(axis=1, keepdims=True), tables, means, variances + 0 * means

    def run_em(
        self, counts: Array, pseudo_count: float, iteration_count: int, tolerance: float
    ) -> tuple[Array, Array]:
        """The new expected counts and objective values. Each start stops when it converges."""
        result = counts.copy()
        objectives = np.full(len(counts), -np.inf)
        active = np.arange(len(counts))
        for _ in range(iteration_count):
            shares, tables, means, variances = self.estimate_parameters(counts, pseudo_count)
            constants = -(means**2 / variances + np.log(variances)) / 2
            natural = np.dstack([np.log(tables), means / variances, -0.5 / variances, constants])
            counts = natural @ self.features.T + np.log(shares)
            largest = counts.max(axis=1, keepdims=True)
            counts = np.exp(counts - largest, out=counts)
            marginal = counts.sum(axis=1, keepdims=True)
            counts *= self.frequencies / marginal
            log_prior = pseudo_count * np.log(np.dstack([shares, tables])).sum(axis=(1, 2))
            objective = (np.log(marginal) + largest)[:, 0] @ self.frequencies + log_prior
            is_moving = np.abs(objective - objectives[active]) > tolerance
            objectives[active] = objective
            if not is_moving.all():
                result[active] = counts
                active = active[is_moving]
                counts = counts[is_moving]
            if not len(active):
                break
        result[active] = counts
        return result, objectives


def make_class_starts(
    layout: Layout, sample: Sample, start: Array, pseudo_count: float = 1e-9
) -> list[tuple[Array, int]]:
    """The best distinct EM solutions as free values, each with how many starts reached it.

    ``pseudo_count`` is added to every cell: 1 approximates the posterior's mode in unconstrained
    coordinates. The list is empty unless observed variables have class-specific parameters.
    """
    description = layout.description
    slots = _find_indicator_slots(layout)
    if not slots:
        return []
    class_count = len(description.class_labels)
    by_group = np.hstack(list(slots.values())).reshape(-1, class_count * _count_columns(slots))
    is_configural = len(np.unique(by_group)) == by_group.size
    group_indices = np.arange(len(by_group))
    points = np.tile(layout.complete(start), (_SOLUTION_COUNT, 1))
    replications = np.full(_SOLUTION_COUNT, _MAX_STARTS)
    solution_count = 0
    for groups in np.split(group_indices, len(by_group) if is_configural else 1):
        rows = np.flatnonzero(np.isin(sample.groups, groups) & (sample.frequencies > 0))
        if not len(rows):
            continue
        subsample = sample.take(rows[select_rows(len(rows))])
        indicators = _encode_indicators(layout, subsample, list(slots))
        counts, hits = _search_maxima(indicators, class_count, pseudo_count)
        solution_count = max(solution_count, len(hits))
        for index, values in enumerate(points):
            rank = min(index, len(hits) - 1)
            parameters = indicators.estimate_parameters(counts[[rank]], pseudo_count)
            for group in groups.tolist():
                _write_parameters(layout, subsample, slots, group, parameters, values)
            replications[index] = min(replications[index], hits[rank])
    return list(zip(points[:solution_count, : len(start)], replications.tolist()))


def _count_columns(slots: dict[str, Array]) -> int:
    return sum(block.shape[1] for block in slots.values())


def _find_indicator_slots(layout: Layout) -> dict[str, Array]:
    """By variable, as populations x values, the slots of its class-specific probabilities or mean.

    Items come before continuous variables.
    """
    description = layout.description
    names = {
        name: item.table.entries[""]
        for name, item in description.items.items()
        if item.table and not (item.table.parents or item.table.logits or item.unseen)
    }
    for name in description.measures:
        if description.find("intercept", name, group=description.groups[0]):
            names[name] = [f"intercept[{name}]"]
    slots = {}
    for name, entries in names.items():
        block = np.array(
            [
                [get_sampled_slot(layout, description.in_group(entry, group)) for entry in entries]
                for group in description.groups
            ]
        )
        if (block[0] != block[1]).any() and block.min() < len(layout.free):
            slots[name] = block
    return slots


def _encode_indicators(layout: Layout, sample: Sample, names: list[str]) -> _Indicators:
    description = layout.description
    dummies = [
        sample.codes[:, [index]] == np.arange(len(item.coding.labels))
        for index, item in enumerate(description.items.values())
        if item.name in names
    ]
    x = sample.values[:, [name in names for name in description.measures]]
    z = standardize_columns(x, ~np.isnan(x), sample.frequencies)
    features = np.hstack([*dummies, z, z**2, ~np.isnan(x)])
    patterns, pattern_index = np.unique(features, axis=0, return_inverse=True)
    item_index = np.repeat(np.arange(len(dummies)), [block.shape[1] for block in dummies])
    return _Indicators(patterns, np.bincount(pattern_index, sample.frequencies), item_index)


def _search_maxima(
    indicators: _Indicators, class_count: int, pseudo_count: float
) -> tuple[Array, list[int]]:
    """The expected counts at the best distinct maxima, and how many starts reached each."""
    rng = np.random.default_rng(0)
    pattern_count = len(indicators.frequencies)
    max_starts = np.clip(_MAX_ENTRIES // (class_count * pattern_count), 8, _MAX_STARTS)
    finalists = np.zeros((0, class_count, pattern_count))
    objectives = np.zeros(0)
    start_count = 0
    while start_count < max_starts:
        batch_size = min(max(start_count, _BATCH_SIZE), max_starts - start_count)
        start_count += batch_size
        counts = _draw_counts(indicators, (batch_size, class_count), rng)
        counts, values = indicators.run_em(counts, pseudo_count, _SHORT_RUN, 1e-3)
        counts = counts[np.argsort(-values)[: min(_FINALIST_COUNT, batch_size // 2 + 1)]]
        counts, values = indicators.run_em(counts, pseudo_count, _LONG_RUN, 1e-5)
        finalists = np.concatenate([finalists, counts])
        objectives = np.concatenate([objectives, values])
        if (objectives > objectives.max() - _SAME_MAXIMUM).sum() >= _REQUIRED_REPLICATIONS:
            break
    selected: list[int] = []
    hits: list[int] = []
    for index in np.argsort(-objectives).tolist():
        if selected and objectives[selected[-1]] - objectives[index] < _SAME_MAXIMUM:
            hits[-1] += 1
        else:
            selected.append(index)
            hits.append(1)
    return finalists[selected[:_SOLUTION_COUNT]], hits[:_SOLUTION_COUNT]


def _draw_counts(
    indicators: _Indicators, shape: tuple[int, int], rng: np.random.Generator
) -> Array:
    """Expected counts from random multinomial logits, whose scale varies over the starts.

    Large logits give small classes of extreme patterns, which even partitions seldom lead to.
    """
    feature_count = indicators.features.shape[1]
    dummy_count = len(indicators.item_index)
    linear_count = dummy_count + (feature_count - dummy_count) // 3
    scales = rng.uniform(0.5, 2.5, (shape[0], 1, 1))
    logits = scales * rng.normal(size=(*shape, linear_count))
    logits = logits @ indicators.features[:, :linear_count].T
    counts = np.exp(logits - logits.max(axis=1, keepdims=True))
    return counts * (indicators.frequencies / counts.sum(axis=1, keepdims=True))


def _write_parameters(
    layout: Layout,
    sample: Sample,
    slots: dict[str, Array],
    group_index: int,
    parameters: tuple[Array, ...],
    values: Array,
) -> None:
    """Write one solution into ``values``, for the classes of one known group."""
    description = layout.description
    shares, tables, means, variances = (array[0] for array in parameters)
    populations = slice(group_index * len(shares), (group_index + 1) * len(shares))
    item_names = [name for name in slots if name in description.items]
    boundaries = np.cumsum([slots[name].shape[1] for name in item_names], dtype=int)
    for name, table in zip(item_names, np.split(tables + _MIN_PROBABILITY, boundaries, axis=1)):
        values[slots[name][populations]] = table / table.sum(axis=1, keepdims=True)
    measure_names = [name for name in slots if name in description.measures]
    for name, mean, variance in zip(measure_names, means.T, variances[0]):
        column = sample.values[:, list(description.measures).index(name)]
        if np.isnan(column).all():
            continue
        values[slots[name][populations, 0]] = np.nanmean(column) + np.nanstd(column) * mean
        for group in description.groups[populations]:
            if row := description.find("residual_variance", name, group=group):
                values[get_sampled_slot(layout, row.name)] = np.nanvar(column) * variance
    shares = (shares[:, 0] + _MIN_PROBABILITY) / (shares + _MIN_PROBABILITY).sum()
    scopes = description.scopes(description.groups[populations][0])
    for slot, row in enumerate(layout.free):
        if row.role in SHARES and row.group in scopes:
            values[slot] = shares[description.class_labels.index(row.labels[-1])]
