"""The degrees of freedom of sampling variances, for domains and for contrasts between them.

A contrast has those of Welch and Satterthwaite, (sum v)^2 / sum(v^2 / df) over its domains, but
at most those of their union. A domain's v is the sum of its persons' squared multipliers.
"""

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.workflows.survey.design import Survey
from psychobayes.workflows.survey.statistics import Statistic


def compute_estimate_freedom(
    survey: Survey, rows: Array, statistic: Statistic, partitions: list[Array]
) -> Array:
    """For each estimate in the domain ``rows``; 0 if it rests on one sampling unit.

    A regression contrasts the categories of each of ``partitions``, and the least result applies.
    """
    freedom = np.full(len(statistic.labels), float(survey.count_degrees_of_freedom(rows)))
    if statistic.compute_influence is None or not partitions:
        return freedom
    weights = survey.weights[rows]
    squares = statistic.compute_influence(weights) ** 2
    for categories in partitions:
        masks = [categories == category for category in np.unique(categories)]
        counts = np.array([survey.count_degrees_of_freedom(rows[mask]) for mask in masks])
        variances = np.array([squares[mask].sum(axis=0) for mask in masks])
        freedom = np.minimum(freedom, _combine_freedom(variances, counts[:, None]))
        for index in np.flatnonzero(counts == 0):
            freedom[np.isnan(statistic.of(weights * ~masks[index])[0])] = 0
    return freedom


def compute_difference_freedom(
    survey: Survey, domains: tuple[Array, Array], freedoms: tuple[Array, Array]
) -> Array:
    """For the differences between two domains' estimates, which have these ``freedoms``."""
    shares = [survey.weights[rows] / survey.weights[rows].sum() for rows in domains]
    variances = np.array([[share @ share] for share in shares])
    union = survey.count_degrees_of_freedom(np.concatenate(domains))
    combined = np.minimum(_combine_freedom(variances, np.array(freedoms)), union)
    return np.where(np.minimum(*freedoms) > 0, combined, 0)


def _combine_freedom(variances: Array, freedoms: Array) -> Array:
    """Over the first axis."""
    return variances.sum(axis=0) ** 2 / (variances**2 / np.maximum(freedoms, 1)).sum(axis=0)
