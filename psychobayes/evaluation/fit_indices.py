"""RMSEA, CFI and TLI, draw by draw (Garnier-Villarreal & Jorgensen 2020)."""

import math

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError
from psychobayes.evaluation.criteria import checked_sample
from psychobayes.likelihood import Normal
from psychobayes.likelihood.gaussian.moments import GroupMoments, group_moments, is_normal
from psychobayes.prediction.scoring import Scorer


def fit_indices(scorer: Scorer) -> dict[str, Array]:
    """The chi-square of a draw exceeds that of the best fit by about pD, which is taken off."""
    layout = scorer.layout
    if not is_normal(layout.description):
        raise ModelError(
            "RMSEA, CFI and TLI are valid for continuous variables, without classes, clusters or "
            "products. Use ppmc(['srmr', 'correlation']) and residual_correlations()."
        )
    sample = checked_sample(scorer)
    groups, normal = group_moments(layout, sample), Normal(layout, sample)
    plugged, moments, null, null_freedom = 0.0, 0, 0.0, 0
    for group in groups:
        x, implied = group.data(sample.values), group.implied(scorer.typical)
        saturated = group.saturated(x, *implied)[2]
        plugged += 2 * (saturated - group.completed(x, *implied)[2])
        null += 2 * (saturated - group.completed(x, *_independent(group, x, implied[1]))[2])
        given = np.isin(group.columns, group.system.covariates)
        together = (1.0 * ~group.gaps).T @ (1.0 * ~group.gaps) > 0
        pairs = int(np.tril(together & ~(given & given[:, None]), -1).sum())
        moments, null_freedom = moments + pairs + 2 * int((~given).sum()), null_freedom + pairs
    draws = scorer.draws[:, :: math.ceil(scorer.draws.shape[1] / 1000)]
    logs = np.array([[normal(values)[0] for values in chain] for chain in draws])
    chi_square = plugged + 2 * (normal(scorer.typical)[0] - logs)
    effective = chi_square.mean() - plugged
    freedom, excess = moments - effective, np.maximum(chi_square - moments, 0)
    if freedom < 1 or (len(layout.free) >= moments and not any(r.own_prior for r in layout.free)):
        raise ModelError("The model is saturated, so it has no fit to measure.")
    ratio = null / null_freedom
    return {
        "chi_square": chi_square - effective,
        "df": np.full(logs.shape, freedom),
        "rmsea": np.sqrt(len(groups) * excess / (freedom * sample.counts.sum())),
        "cfi": 1 - excess / np.maximum(np.maximum(excess, null - null_freedom), 1e-300),
        "tli": (ratio - (chi_square - effective) / freedom) / (ratio - 1),
    }


def _independent(group: GroupMoments, x: Array, implied: Array) -> tuple[Array, Array]:
    """The best moments in which only the covariates go together."""
    weights = group.weights[:, None] * ~group.gaps
    mean = np.average(np.nan_to_num(x), axis=0, weights=weights)
    variances = np.average((np.nan_to_num(x) - mean) ** 2, axis=0, weights=weights)
    given = np.isin(group.columns, group.system.covariates)
    return mean, np.where(given & given[:, None], implied, np.diag(variances))
