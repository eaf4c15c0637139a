"""Rescales sampling weights to the effective sample size of each domain.

A weighted log-likelihood has curvature in proportion to sum(w), but carries the information of
sum(w)^2 / sum(w^2) persons (Kish 1965). The two agree for v = w sum(w) / sum(w^2) (Potthoff,
Woodbury & Manton 1992). A domain can have parameters of its own, so each gets its own factor.

Samplers and the mode search use v. `inference.weighting.adjustment` then moves their result to the
estimate that w defines, so the choice of domains affects only the accuracy of that adjustment.
"""

from dataclasses import replace

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.likelihood.response_patterns import distinct_rows
from psychobayes.spec import Description

_BIN_WIDTH = 1.0  # of the predicted log weight
_DECIMALS = 12  # weights that are constant within a domain must become exactly 1


def stabilize_weights(description: Description, sample: Sample) -> Sample:
    """The sample, with weights v such that sum(v^2) = sum(v) over the persons of each domain."""
    if not sample.weighted:
        return sample
    weights = _average_by_cluster(sample.weights, sample.clusters)
    counts = sample.counts * (weights > 0) * ~description.dropped(sample)
    domains = _find_domains(description, sample, weights, counts)
    totals = np.bincount(domains, counts * weights)
    squares = np.bincount(domains, counts * weights**2)
    factors = np.divide(totals, squares, out=np.ones(len(totals)), where=squares > 0)
    return replace(sample, weights=np.round(weights * factors[domains], _DECIMALS))


def _find_domains(description: Description, sample: Sample, weights: Array, counts: Array) -> Array:
    """Each row's domain index: its group, split where the design predicts other weights."""
    indicators = _build_indicators(description, sample)
    deviations = np.zeros(len(sample))
    for group in np.unique(sample.groups[counts > 0]):
        rows = np.flatnonzero((sample.groups == group) & (counts > 0))
        predicted = _regress_on_indicators(np.log(weights[rows]), indicators[rows], counts[rows])
        deviations[rows] = predicted - np.average(predicted, weights=(counts * weights)[rows])
    bins = np.trunc(_average_by_cluster(deviations, sample.clusters) / _BIN_WIDTH).astype(int)
    return distinct_rows(np.column_stack([sample.groups, bins]))[1]


def _build_indicators(description: Description, sample: Sample) -> Array:
    """Rows x indicators of the subsets of persons that can be the only ones to inform a parameter.

    These are the persons observed on a variable, and those with a covariate's most common value.
    """
    columns = [np.ones(len(sample), bool), *(sample.codes >= 0).T]
    for measure, values in zip(description.measures.values(), sample.values.T):
        if not measure.exogenous:
            columns.append(~np.isnan(values))
            continue
        levels, level_counts = np.unique(values[~np.isnan(values)], return_counts=True)
        if level_counts.max(initial=0) > 1:
            columns.append(values == levels[level_counts.argmax()])
    return np.column_stack(columns)


def _regress_on_indicators(outcome: Array, indicators: Array, counts: Array) -> Array:
    """The fitted values of least squares, with each row repeated by its count."""
    patterns, pattern_index = distinct_rows(indicators)
    design = distinct_rows(patterns.T)[0].T.astype(float)
    gram = (design.T * np.bincount(pattern_index, counts)) @ design
    moments = design.T @ np.bincount(pattern_index, counts * outcome)
    return (design @ np.linalg.lstsq(gram, moments, rcond=1e-10)[0])[pattern_index]


def _average_by_cluster(values: Array, clusters: Array) -> Array:
    return np.bincount(clusters, values)[clusters] / np.bincount(clusters)[clusters]
