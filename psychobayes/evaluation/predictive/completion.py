"""Realized and replicated data that are comparable when values are missing at random (MAR).

Under MAR the missing-data pattern depends on the observed responses, so new persons who are given
the same pattern are not replicates of the real ones. Two comparisons stay valid:

- Completed data. Each draw imputes the missing values from their posterior, and any statistic of
  the result is compared with that of a complete replicate (Gelman et al. 2005, Biometrics 61:74).
- Residuals given the latent variables. Whether an item is observed does not depend on its own
  response, so its observed residuals and their products have mean 0. They are compared with those
  of new responses by the same persons, and imputed values do not dilute them.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psychobayes._util.arrays import Array, draw_columns
from psychobayes.data import Sample
from psychobayes.evaluation.predictive.replicates import DRAWS_PER_CHUNK, Data, Replicator
from psychobayes.prediction.scoring import Scorer
from psychobayes.prediction.scoring.joint import JointScorer
from psychobayes.prediction.simulation.imputation import impute_normal_values, impute_ratings
from psychobayes.prediction.simulation.persons import Persons

# Item data are sparse if some item is observed for less than this proportion of the persons.
SPARSE_RESPONSE_RATE = 0.8
# Completed data hold at most this many responses, or twice the observed ones if that is more.
MAX_COMPLETED_RESPONSES = 1_000_000
_PADDED_LENGTH_QUANTILE = 0.99


class Imputation(NamedTuple):
    """One joint posterior draw of the parameters, latent variables and continuous values."""

    values: Array
    persons: Persons
    x: Array  # persons x measures, without NaN


class Completion:
    """Decides which missing values of ``source`` are imputed, and draws them.

    Values need no imputation if a `Missingness` model replicates their pattern, or if the pattern
    cannot depend on the responses: a variable that a known group lacks, or an unclustered person
    without any response.

    ``fit_posterior`` supplies the posterior when the draws of ``source`` come from the prior.
    """

    def __init__(
        self, source: Replicator, fit_posterior: Callable[[], Scorer] | None = None
    ) -> None:
        self.source = source
        self._fit_posterior = fit_posterior
        self._replicators: dict[str, Replicator] = {}
        self.observed_mask = source.observed.variables.seen  # variables x persons
        self.imputed_mask = _find_imputed_entries(source)
        self.is_needed = bool(self.imputed_mask.any())

    @cached_property
    def is_sparse(self) -> bool:
        """Whether the checks of items use residuals, which requires local independence and MAR."""
        source = self.source
        if source.simulator.reports or any(item.answered for item in source.items):
            return False
        observed_counts = self.observed_mask[: len(source.items)].sum(axis=1)
        imputed_counts = self.imputed_mask[: len(source.items)].sum(axis=1)
        minimum_counts = SPARSE_RESPONSE_RATE * (observed_counts + imputed_counts)
        return bool((observed_counts < minimum_counts).any())

    def get_replicator(self, comparison: str) -> Replicator:
        """The source of the data for a `Discrepancy.comparison`."""
        if comparison == "observed" or not self.is_needed:
            return self.source
        if comparison == "completed_subsample" and self._subsample_size >= len(self.source.sample):
            comparison = "completed"
        if comparison not in self._replicators:
            self._replicators[comparison] = self._build_replicator(comparison)
        return self._replicators[comparison]

    def draw_imputations(self, draws: Array, rng: np.random.Generator) -> Iterator[Imputation]:
        """Yield an imputation for each row of ``draws``; for prior draws, from the posterior."""
        source = self._posterior_source
        if self._fit_posterior is not None:
            posterior = source.scorer.draws.reshape(-1, draws.shape[1])
            draws = posterior[rng.integers(len(posterior), size=len(draws))]
        sample = source.sample
        if not np.isnan(sample.values).any():
            for values, persons in zip(draws, source.own_persons(draws, rng)):
                yield Imputation(values, persons, sample.values)
        elif source.description.structured:
            yield from _impute_jointly(source, draws, rng)
        else:
            yield from _impute_by_class(source, draws, rng)

    @cached_property
    def _posterior_source(self) -> Replicator:
        """The observed data under a scorer that conditions on every observed value."""
        source = copy.copy(self.source)
        if self._fit_posterior is not None:
            source.scorer = self._fit_posterior()
        scorer = source.scorer
        classes = source.description.classes
        if classes and classes.later:  # class scores ignore two-step outcomes; imputation must not
            layout = copy.copy(scorer.layout)
            layout.description = replace(source.description, classes=replace(classes, later=[]))
            source.scorer = Scorer(layout, scorer.families, scorer.draws, scorer.sample)
        return source

    @cached_property
    def _subsample_size(self) -> int:
        item_count = len(self.source.items)
        observed_count = len(self.source.observed.cells)
        completed_count = observed_count + int(self.imputed_mask[:item_count].sum())
        max_count = max(MAX_COMPLETED_RESPONSES, 2 * observed_count)
        return len(self.source.sample) * max_count // max(completed_count, 1)

    def _build_replicator(self, comparison: str) -> CompletedReplicator:
        rng = np.random.default_rng(0)
        rows = np.arange(len(self.source.sample))
        mask = self.imputed_mask
        if comparison == "completed_subsample":
            rows = np.sort(rng.choice(rows, self._subsample_size, replace=False))
        elif comparison == "residual":
            mask = np.zeros_like(mask)
        elif comparison == "padded_residual":
            mask = self._pad_tests()
        imputation = next(self.draw_imputations(self.source.scorer.spread(1), rng))
        keeps_persons = comparison in ("residual", "padded_residual")
        return CompletedReplicator(self.source, rows, mask, keeps_persons, imputation, rng)

    def _pad_tests(self) -> Array:
        """The entries whose imputation gives short tests the length of the long ones.

        A stopping rule changes the tails of a person's standardized sum of residuals; a fixed test
        length removes that effect. The most frequently observed items are added first.
        """
        observed = self.source.observed.cells
        lengths = observed.seen.sum(axis=0)
        shortfalls = int(np.quantile(lengths, _PADDED_LENGTH_QUANTILE)) - lengths
        mask = np.zeros_like(self.imputed_mask)
        for item in np.argsort(-observed.sizes, kind="stable"):
            mask[item] = self.imputed_mask[item] & (shortfalls > 0)
            shortfalls -= mask[item]
        return mask


class CompletedReplicator(Replicator):
    """The persons ``rows`` of ``source``, with the entries of ``imputed_mask`` filled in.

    Its `observed` data are one such imputation. If ``keeps_persons``, a replicate has new
    responses by the real persons, and otherwise new persons.
    """

    def __init__(
        self,
        source: Replicator,
        rows: Array,
        imputed_mask: Array,
        keeps_persons: bool,
        imputation: Imputation,
        rng: np.random.Generator,
    ) -> None:
        self.rows = rows
        self.keeps_persons = keeps_persons
        self._incomplete_source = source
        self._incomplete = source.sample.take(rows)
        item_mask, measure_mask = np.split(imputed_mask[:, rows], [len(source.items)])
        self._imputed_x = np.zeros(self._incomplete.values.shape, bool)
        self._imputed_x[:, source.measure_columns] = measure_mask.T
        # Placeholder codes define the cells. They are replaced by a first imputation below.
        codes = self._incomplete.codes.copy()
        codes[:, source.columns] = np.where(item_mask.T, 0, codes[:, source.columns])
        sample = replace(self._incomplete, codes=codes, values=self._complete_x(imputation))
        super().__init__(source.scorer, sample)
        self._imputed_cells = np.flatnonzero(item_mask[self.observed.cells.seen])
        self.observed = self.complete(imputation, rng)
        self.sample = self.observed.sample

    @property
    def observed_pairs(self) -> Array:
        return self._incomplete_source.observed_pairs

    def complete(self, imputation: Imputation, rng: np.random.Generator) -> Data:
        """The observed values together with one draw of the missing ones."""
        nodes, members, classes = imputation.persons
        persons = Persons(nodes[:, self.rows], members[self.rows], classes[self.rows])
        cells = self.observed.cells
        chances = self.simulator.chances(imputation.values, persons, cells, self.columns)
        imputed = self._imputed_cells
        codes = self.observed.codes.copy()
        codes[imputed] = draw_columns(chances[:, imputed].T, rng)
        ratings = impute_ratings(
            self.simulator, imputation.values, persons, self._incomplete.codes, rng
        )
        for column, column_ratings in ratings.items():
            entries = imputed[self.columns[cells.variables[imputed]] == column]
            codes[entries] = column_ratings[cells.persons[entries]]
        x = self._complete_x(imputation)
        return Data(self, cells, self.observed.variables, codes, x, imputation.values, chances)

    def replicate_like(self, realized: Data, values: Array, rng: np.random.Generator) -> Data:
        if not self.keeps_persons:
            return self.replicate(values, rng)
        assert realized.chances is not None
        codes = draw_columns(realized.chances.T, rng).astype(np.int8)
        return replace(realized, codes=codes, shared={})

    def _complete_x(self, imputation: Imputation) -> Array:
        return np.where(self._imputed_x, imputation.x[self.rows], self._incomplete.values)


def iterate_realized(
    completion: Completion,
    sources: list[Replicator],
    draws: Array,
    needs_persons: bool,
    rng: np.random.Generator,
) -> Iterator[list[Data]]:
    """Yield, for each draw, the realized data of each of ``sources``."""
    source = completion.source
    if any(isinstance(replicator, CompletedReplicator) for replicator in sources):
        for values, imputation in zip(draws, completion.draw_imputations(draws, rng)):
            yield [
                replicator.complete(imputation, rng)
                if isinstance(replicator, CompletedReplicator)
                else source.given(source.observed, values, imputation.persons)
                for replicator in sources
            ]
    elif needs_persons:
        yield from ([data] for data in source.realized(draws, rng))
    else:
        yield from ([source.given(source.observed, values, None)] for values in draws)


def _find_imputed_entries(source: Replicator) -> Array:
    """variables x persons: the missing entries whose pattern may depend on the responses."""
    observed = source.observed.variables.seen
    mask = ~observed
    modeled_patterns = {item.answered for item in source.items}
    mask[[name in modeled_patterns for name in source.names]] = False
    for group in np.unique(source.sample.groups):
        in_group = source.sample.groups == group
        mask[np.ix_(~observed[:, in_group].any(axis=1), in_group)] = False
    if not source.description.cluster:
        measures = source.description.measures
        is_response = [
            name not in measures or not measures[name].exogenous for name in source.names
        ]
        mask[:, ~observed[is_response].any(axis=0)] = False
    return mask


def _impute_by_class(
    source: Replicator, draws: Array, rng: np.random.Generator
) -> Iterator[Imputation]:
    """For models whose continuous variables are jointly normal given the class, if any."""
    sample = source.sample
    persons = Persons(sample.values.T, sample.groups, np.zeros(len(sample), np.intp))
    class_draws = source.own_persons(draws, rng) if source.description.classes else None
    for values in draws:
        if class_draws is not None:
            persons = next(class_draws)
        x = persons.nodes[: sample.values.shape[1]].T  # includes attributes that are covariates
        x = impute_normal_values(source.simulator, values, x, persons.members, sample.clusters, rng)
        yield Imputation(values, persons, x)


def _impute_jointly(
    source: Replicator, draws: Array, rng: np.random.Generator
) -> Iterator[Imputation]:
    """For models with items or products in their equations: sample every node given the class."""
    sample = source.sample
    if not source.description.classes:
        classes = np.zeros(len(sample), np.intp)
        for chunk in np.split(draws, range(DRAWS_PER_CHUNK, len(draws), DRAWS_PER_CHUNK)):
            yield from sample_nodes(source, sample, classes, chunk, rng)
        return
    support = source.scorer.supports[0]
    for values, persons in zip(draws, source.own_persons(draws, rng)):
        given_class = support.as_variant(sample, support.variant[support.classes[persons.cells]])
        yield from sample_nodes(source, given_class, persons.cells, values[None], rng)


def sample_nodes(
    source: Replicator, sample: Sample, classes: Array, draws: Array, rng: np.random.Generator
) -> Iterator[Imputation]:
    """Yield an imputation of ``sample`` for each row of ``draws``, given each person's class."""
    scorer = JointScorer(source.layout, source.scorer.families, sample, draws, "own")
    systems = source.simulator.systems
    missing = np.isnan(sample.values)
    # The sampler leaves a missing value that nothing depends on at its conditional mean.
    unsampled = np.setdiff1d(np.flatnonzero(missing.any(axis=0)), scorer.joint.unknown)
    for values, nodes in zip(draws, scorer.nodes(rng, True)):
        for group, system in enumerate(systems):
            rows = np.flatnonzero(sample.groups == group)
            residuals = system.draw_residuals(
                system.matrices(values)[1], sample.clusters[rows], rng
            )
            nodes[np.ix_(unsampled, rows)] += (
                residuals[:, unsampled] * missing[rows][:, unsampled]
            ).T
        x = np.where(missing, nodes.T @ systems[0].observe.T, sample.values)
        yield Imputation(values, Persons(nodes, sample.groups, classes), x)
