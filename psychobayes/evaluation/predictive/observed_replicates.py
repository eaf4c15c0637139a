"""Replicates of each variable's observed values, for tools that cannot take completed data.

Under MAR, the observed values of an incomplete variable do not follow its marginal distribution.
They do follow its conditional distribution given all other completed values, because whether a
value is observed does not depend on that value. So each is replicated from that distribution.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from psychobayes._util.arrays import Array, draw_columns
from psychobayes.data import MISSING
from psychobayes.evaluation.predictive.completion import (
    CompletedReplicator,
    Completion,
    Imputation,
    sample_nodes,
)
from psychobayes.evaluation.predictive.replicates import Data
from psychobayes.prediction.simulation.imputation import (
    impute_normal_values,
    impute_ratings,
    redraw_normal_values,
)


def iterate_observed_replicates(
    completion: Completion, draws: Array, rng: np.random.Generator
) -> Iterator[Data]:
    """Yield a replicate with the observed missing-data pattern for each row of ``draws``.

    Variables without imputed values are replicated for new persons.
    """
    source = completion.source
    if not completion.is_needed:
        yield from (source.replicate(values, rng) for values in draws)
        return
    is_incomplete = completion.imputed_mask.any(axis=1)
    incomplete_items, incomplete_measures = np.split(is_incomplete, [len(source.items)])
    cell_mask = source.observed.cells.repeat(incomplete_items)
    columns = source.measure_columns[incomplete_measures]
    for imputation in completion.draw_imputations(draws, rng):
        replicate = source.replicate(imputation.values, rng)
        codes = np.where(cell_mask, _redraw_responses(completion, imputation, rng), replicate.codes)
        x = replicate.x
        if len(columns):
            redrawn = _redraw_measures(completion, imputation, columns, rng)
            x[:, columns] = np.where(np.isnan(x[:, columns]), np.nan, redrawn)
        yield replace(replicate, codes=codes, x=x)


def _redraw_responses(
    completion: Completion, imputation: Imputation, rng: np.random.Generator
) -> Array:
    """A new response for each observed cell, given the latent variables and the other ratings."""
    source = completion.source
    simulator = source.simulator
    cells = source.observed.cells
    chances = simulator.chances(imputation.values, imputation.persons, cells, source.columns)
    codes = draw_columns(chances.T, rng).astype(np.int8)
    if not simulator.reports:
        return codes
    completed_codes = _complete_codes(completion, imputation, rng)
    for index, column in enumerate(source.columns):
        other_codes = completed_codes.copy()
        other_codes[:, column] = MISSING
        ratings = impute_ratings(simulator, imputation.values, imputation.persons, other_codes, rng)
        if column in ratings:
            codes[cells.variables == index] = ratings[int(column)][cells.seen[index]]
    return codes


def _redraw_measures(
    completion: Completion, imputation: Imputation, columns: Array, rng: np.random.Generator
) -> Array:
    """persons x ``columns``: new values, each given all other completed values."""
    source = completion.source
    if source.description.structured:
        redrawn = [_redraw_node(completion, imputation, column, rng) for column in columns]
        return np.column_stack(redrawn)
    values, persons, x = imputation
    clusters = source.sample.clusters
    new_x = redraw_normal_values(source.simulator, values, x, persons.members, clusters, rng)
    # A cluster-level value is repeated for each person, so its copies are redrawn together.
    for column in columns[source.simulator.systems[0].between[columns]]:
        other_x = np.where(np.arange(x.shape[1]) == column, np.nan, x)
        new_x[:, column] = impute_normal_values(
            source.simulator, values, other_x, persons.members, clusters, rng
        )[:, column]
    return new_x[:, columns]


def _redraw_node(
    completion: Completion, imputation: Imputation, column: int, rng: np.random.Generator
) -> Array:
    """New values of one measure in a model with items or products in its equations."""
    source = completion.source
    values, persons, x = imputation
    systems = source.simulator.systems
    matrices = [system.matrices(values) for system in systems]
    name = systems[0].nodes[column]
    inputs = [item.nodes for item in source.description.items.values()]
    inputs.extend(source.description.products.values())
    has_dependents = any(name in nodes for nodes in inputs) or any(
        paths[:, column].any() or np.count_nonzero(spread[column]) > 1 for paths, spread in matrices
    )
    if has_dependents:
        sample = replace(
            source.sample,
            codes=_complete_codes(completion, imputation, rng),
            groups=persons.members,
            values=np.where(np.arange(x.shape[1]) == column, np.nan, x),
        )
        return next(sample_nodes(source, sample, persons.cells, values[None], rng)).x[:, column]
    new_values = x[:, column] - persons.nodes[column]  # the part between clusters, if any
    for group, (system, (paths, spread)) in enumerate(zip(systems, matrices)):
        rows = np.flatnonzero(persons.members == group)
        residuals = system.draw_residuals(spread, source.sample.clusters[rows], rng)
        new_values[rows] += paths[column] @ persons.nodes[:, rows] + residuals[:, column]
    return new_values


def _complete_codes(
    completion: Completion, imputation: Imputation, rng: np.random.Generator
) -> Array:
    replicator = completion.get_replicator("completed")
    assert isinstance(replicator, CompletedReplicator)
    return replicator.complete(imputation, rng).sample.codes
