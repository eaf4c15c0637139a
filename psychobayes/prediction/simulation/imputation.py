"""Draws of missing values from their conditional distribution given the observed values."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from psychobayes._util.arrays import Array, draw_columns
from psychobayes.likelihood import System
from psychobayes.prediction.simulation.observed_entries import Cells
from psychobayes.prediction.simulation.persons import Persons, Simulator

_MAX_BLOCK_ENTRIES = 2_000_000
# A cluster-level variable has no within-cluster variance. It gets this fraction of its total
# variance, so that the within-cluster covariance matrix is invertible.
_VARIANCE_JITTER = 1e-9


def impute_normal_values(
    simulator: Simulator,
    values: Array,
    x: Array,
    members: Array,
    clusters: Array,
    rng: np.random.Generator,
) -> Array:
    """Return ``x`` (persons x measures) with each NaN drawn from the linear model.

    With x* an unconditional draw, x*_mis + E(d_mis | d_obs) with d = x - x* has the conditional
    distribution of x_mis (Matheron's rule). ``members`` indexes each person's group and class.
    """
    redrawn = _condition_draw(
        compute_conditional_means, simulator, values, x, members, clusters, rng
    )
    return np.where(np.isnan(x), redrawn, x)


def redraw_normal_values(
    simulator: Simulator,
    values: Array,
    x: Array,
    members: Array,
    clusters: Array,
    rng: np.random.Generator,
) -> Array:
    """Draw each entry of the complete ``x`` (persons x measures) given all its other entries."""
    return _condition_draw(
        compute_leave_one_out_means, simulator, values, x, members, clusters, rng
    )


def compute_conditional_means(x: Array, within: Array, between: Array, clusters: Array) -> Array:
    """Replace each NaN of ``x`` (persons x variables) by its mean given the cluster's values.

    The model is x_i = b_cluster + w_i with b ~ N(0, ``between``) and w ~ N(0, ``within``).
    """
    sd, precision, between = _standardize_covariances(within, between)
    x = x / sd
    effects = _compute_cluster_effects(x, precision, between, clusters) if between.any() else 0.0
    return (effects + _fill_conditional_means(x - effects, precision)) * sd


def compute_leave_one_out_means(x: Array, within: Array, between: Array, clusters: Array) -> Array:
    """The mean of each entry of ``x`` given all others, in the same model: x - K x / diag(K),
    with K the precision matrix of a whole cluster."""
    sd, precision, between = _standardize_covariances(within, between)
    x = x / sd
    if not between.any():
        return (x - x @ precision / np.diag(precision)) * sd
    sizes, size_index = np.unique(np.bincount(clusters)[clusters], return_inverse=True)
    coefficients = np.eye(len(sd)) + sizes[:, None, None] * between @ precision
    effect_covariances = np.linalg.solve(coefficients, between)
    diagonals = np.diagonal(
        precision - precision @ effect_covariances @ precision, axis1=1, axis2=2
    )
    residuals = x - _compute_cluster_effects(x, precision, between, clusters)
    return (x - residuals @ precision / np.maximum(diagonals[size_index], 1e-9)) * sd


def impute_ratings(
    simulator: Simulator, values: Array, persons: Persons, codes: Array, rng: np.random.Generator
) -> dict[int, Array]:
    """Draw a rating by each person for each rating column of a latent true-score item.

    The ratings of one true score are dependent given the traits, so the true score is drawn from
    its posterior given the observed ratings in ``codes`` (persons x items).
    """
    items = list(simulator.description.items.values())
    person_cells = Cells(np.ones((1, len(codes)), bool))
    ratings = {}
    for source_column, source in enumerate(items):
        if not source.unseen:
            continue
        tables = {
            column: special.softmax(values[slots], axis=2)
            for column, slots in simulator.reports.items()
            if items[column].source == source.name
        }
        prior = simulator.chances(values, persons, person_cells, np.array([source_column]))
        posterior = prior[: simulator.sizes[source_column]].T.astype(float)
        for column, table in tables.items():
            rows = np.flatnonzero(codes[:, column] >= 0)
            posterior[rows] *= table[persons.members[rows], :, codes[rows, column]]
        true_scores = draw_columns(posterior, rng)
        for column, table in tables.items():
            ratings[column] = draw_columns(table[persons.members, true_scores], rng)
    return ratings


def _condition_draw(
    compute_means: Callable[[Array, Array, Array, Array], Array],
    simulator: Simulator,
    values: Array,
    x: Array,
    members: Array,
    clusters: Array,
    rng: np.random.Generator,
) -> Array:
    """An unconditional draw x*, plus ``compute_means`` of x - x* in each group and class."""
    nodes = simulator.draw_nodes(values, x, members, clusters, rng)
    draw = nodes.T @ simulator.systems[0].observe.T
    for group in np.unique(members):
        system = simulator.systems[group]
        rows = np.flatnonzero(members == group)
        columns = np.setdiff1d(np.arange(x.shape[1]), system.covariates)
        block = np.ix_(rows, columns)
        within, between = _compute_covariances(system, values, columns)
        draw[block] += compute_means(x[block] - draw[block], within, between, clusters[rows])
    return draw


def _standardize_covariances(within: Array, between: Array) -> tuple[Array, Array, Array]:
    """The total SDs, and in their units the within precision and the between covariance."""
    sd = np.sqrt(np.diag(within + between))
    sd = np.where(sd > 0, sd, 1.0)
    scale = np.outer(sd, sd)
    return sd, np.linalg.inv(within / scale + _VARIANCE_JITTER * np.eye(len(sd))), between / scale


def _compute_covariances(system: System, values: Array, columns: Array) -> tuple[Array, Array]:
    """Within- and between-cluster covariances of these measures, given the covariates."""
    paths, spread = system.matrices(values)
    spread[system.covariates] = 0
    spread[:, system.covariates] = 0
    _, within, between = system.moments(paths, spread)
    observe = system.observe[columns]
    return observe @ within @ observe.T, observe @ between @ observe.T


def _iterate_blocks(missing: Array, precision: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Yield rows with equally many missing values, their missing columns (rows x count), and the
    conditional covariance of those columns (rows x count x count)."""
    missing_counts = missing.sum(axis=1)
    for count in np.unique(missing_counts[missing_counts > 0]):
        rows = np.flatnonzero(missing_counts == count)
        chunk_size = max(1, _MAX_BLOCK_ENTRIES // count**2)
        for chunk in np.split(rows, range(chunk_size, len(rows), chunk_size)):
            columns = np.nonzero(missing[chunk])[1].reshape(len(chunk), count)
            yield chunk, columns, np.linalg.inv(precision[columns[:, :, None], columns[:, None]])


def _fill_conditional_means(x: Array, precision: Array) -> Array:
    """Replace each NaN by its mean given the row, for independent rows with mean 0."""
    missing = np.isnan(x)
    filled = np.where(missing, 0.0, x)
    for rows, columns, covariance in _iterate_blocks(missing, precision):
        gradient = np.take_along_axis(filled[rows] @ precision, columns, axis=1)
        filled[rows[:, None], columns] = -np.matvec(covariance, gradient)
    return filled


def _compute_cluster_effects(x: Array, precision: Array, between: Array, clusters: Array) -> Array:
    """The posterior mean of each person's cluster effect, as persons x variables.

    It is (I + B L)^-1 B h, with B = ``between``, and h and L the sums over the cluster of the score
    and the information of each person's observed values.
    """
    _, cluster_index, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    scores = np.zeros((len(sizes), x.shape[1]))
    np.add.at(scores, cluster_index, _fill_conditional_means(x, precision) @ precision)
    missing_covariance = np.zeros((len(sizes), *precision.shape))
    for rows, columns, covariance in _iterate_blocks(np.isnan(x), precision):
        index = cluster_index[rows, None, None], columns[:, :, None], columns[:, None]
        np.add.at(missing_covariance, index, covariance)
    information = sizes[:, None, None] * precision - precision @ missing_covariance @ precision
    coefficients = np.eye(len(between)) + between @ information
    return np.linalg.solve(coefficients, (scores @ between)[..., None])[cluster_index, :, 0]
