"""DIC, WAIC and LOO, on the scale of the deviance."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from psychobayes._util.arrays import Array
from psychobayes._util.parallel import in_threads
from psychobayes.data import Sample
from psychobayes.errors import ModelError
from psychobayes.evaluation import pointwise_likelihood
from psychobayes.evaluation.predictive.replicates import fitted_sample
from psychobayes.prediction.scoring import Scorer

NAMES = ("dic", "dic_variance", "waic", "loo")
_CELLS = 4_000_000  # draws x rows in a chunk
_FEWEST_SHARED = 1000  # rows in a chunk, below which threads only wait for each other


@dataclass(frozen=True)
class Criteria:
    pointwise: pd.DataFrame  # one row a unit: its count, its part of each criterion, its Pareto k
    parameters: list[float]  # effective, by criterion
    draws: int
    error: float  # of importance sampling, in the deviance

    @property
    def good_k(self) -> float:
        return min(1 - 1 / math.log10(self.draws), 0.7)

    def table(self) -> pd.DataFrame:
        counts, k = self.pointwise["count"].to_numpy(), self.pointwise.pareto_k
        totals = [total_and_se(self.pointwise[name].to_numpy(), counts) for name in NAMES]
        table = pd.DataFrame(totals, pd.Index(NAMES, name="criterion"), ["estimate", "se"])
        table["parameters"] = self.parameters
        table["largest_k"] = [np.nan] * 3 + [k.max()]
        table["high_k"] = pd.array([None] * 3 + [counts @ (k > self.good_k)], "Int64")
        return table.assign(integration_error=self.error) if self.error else table


def total_and_se(x: Array, counts: Array) -> tuple[float, float]:
    total = float(counts @ x)
    return total, math.sqrt(counts @ (x - total / counts.sum()) ** 2)


def checked_sample(scorer: Scorer) -> Sample:
    sample, classes = fitted_sample(scorer), scorer.layout.description.classes
    if sample.weighted or (classes and classes.later):
        raise ModelError(
            "This needs a likelihood, which a weighted or two-step fit lacks. Fit the model "
            "without the weights, or with distal='joint'."
        )
    return sample


def log_likelihoods(
    scorer: Scorer, sample: Sample, units: Array, draws: Array, conditional: bool = False
) -> Iterator[tuple[Array, Array, float]]:
    """In chunks: some units; their log-likelihoods under each draw, and last under the means;
    and the error of their total."""
    summed = conditional or pointwise_likelihood.is_summed(scorer, sample)
    order = np.lexsort((units, sample.groups[np.unique(units, return_index=True)[1]][units]))
    firsts = np.flatnonzero(np.diff(units[order], prepend=-1))
    # A chunk ends with a unit, and with a group.
    number = firsts // max(1, _CELLS // len(draws))
    ends = np.flatnonzero((np.diff(number) != 0) | (np.diff(sample.groups[order[firsts]]) > 0)) + 1

    def chunk(own: Array) -> tuple[Array, Array, float]:
        rows = order[firsts[own[0]] : np.append(firsts, len(order))[own[-1] + 1]]
        part, error = sample.take(rows), 0.0
        if conditional:
            logs = np.array(list(pointwise_likelihood.conditional(scorer, part, draws)))
        else:
            function = pointwise_likelihood.marginal(scorer, part, summed)
            logs = np.array([function(values) for values in (*draws, scorer.typical)])
            error = getattr(function, "error", 0.0)
        if len(own) < len(rows):
            logs = np.add.reduceat(logs, firsts[own] - firsts[own[0]], axis=1)
        return units[order[firsts[own]]], logs, error

    chunks = np.split(np.arange(len(firsts)), ends)
    return in_threads(chunk, zip(chunks), len(sample) > _FEWEST_SHARED * len(chunks))


def criteria(
    scorer: Scorer, draws: int | None, conditional: bool = False, clusters: Array | None = None
) -> Criteria:
    """The units are the model's clusters, or these, or else the rows."""
    sample = checked_sample(scorer)
    sample = sample.persons() if conditional or clusters is not None else sample
    by_cluster = clusters is not None or (scorer.layout.description.cluster and not conditional)
    units = sample.clusters if clusters is None else clusters
    units = pd.factorize(units)[0] if by_cluster else np.arange(len(sample))
    exact = not conditional and pointwise_likelihood.is_summed(scorer, sample)
    count = min(draws or (1000 if exact else 400), math.prod(scorer.draws.shape[:2]))
    if count < 50:
        raise ModelError(f"Criteria need 50 draws or more, and there are {count}.")
    first = np.unique(units, return_index=True)[1]
    counts, found = sample.counts[first], np.empty((6, len(first)))
    totals, variance = np.zeros(count), 0.0
    with threadpool_limits(1):
        for own, logs, error in log_likelihoods(
            scorer, sample, units, scorer.spread(count), conditional
        ):
            x = np.ascontiguousarray(logs[:-1].T)
            top = x.max(axis=1, keepdims=True)
            lppd = np.log(np.exp(x - top).mean(axis=1)) + top[:, 0]
            found[:, own] = logs[-1], x.mean(axis=1), lppd, x.var(axis=1, ddof=1), *leave_one_out(x)
            totals = totals + counts[own] @ x
            variance = variance + 4 * error**2 * counts[own].mean() ** 2
    plugged, mean, lppd, spread, loo, k = found
    whole = 2 * totals.var(ddof=1)
    penalties = (
        2 * (plugged - mean),
        whole * spread / max(float(counts @ spread), 1e-300),
        spread,
        lppd - loo,
    )
    parts = -2 * mean + penalties[0], -2 * mean + penalties[1], -2 * (lppd - spread), -2 * loo
    index = sample.index[first]
    table = pd.DataFrame({"count": counts, **dict(zip(NAMES, parts)), "pareto_k": k}, index)
    return Criteria(table, [float(counts @ own) for own in penalties], count, math.sqrt(variance))


def leave_one_out(logs: Array) -> tuple[Array, Array]:
    """Each row's log predictive density without it, and its Pareto k, by smoothed importance
    sampling (Vehtari, Simpson, Gelman, Yao & Gabry 2024). ArviZ would take one row at a time."""
    count = logs.shape[1]
    size = math.floor(min(count / 5, 3 * math.sqrt(count)))
    low = logs.min(axis=1, keepdims=True)
    ratios = np.partition(np.exp(low - logs), count - size - 1, axis=1)
    cut, tail = ratios[:, count - size - 1, None], np.sort(ratios[:, count - size :], axis=1)
    k, smooth = np.zeros(len(logs)), tail.copy()
    if (varied := tail[:, _quartile(size)] > cut[:, 0] * (1 + 1e-12)).any():
        k[varied], sigma = _pareto((tail - cut)[varied])
        left = np.log1p(-(np.arange(size) + 0.5) / size)
        quantiles = sigma[:, None] * np.expm1(-k[varied, None] * left) / k[varied, None]
        smooth[varied] = np.minimum(cut[varied] + quantiles, 1)
    # Outside the tail, a weight times its likelihood is the same for every draw.
    top = count - size + (smooth / np.maximum(tail, 1e-300)).sum(axis=1)
    return low[:, 0] + np.log(top / (ratios[:, : count - size].sum(axis=1) + smooth.sum(axis=1))), k


def _quartile(size: int) -> int:
    return int(size / 4 + 0.5) - 1


def _pareto(x: Array) -> tuple[Array, Array]:
    """Shape and scale of each sorted row (Zhang & Stephens 2009), the shape shrunk towards 0.5."""
    size = x.shape[1]
    grid = 30 + int(math.sqrt(size))
    steps = 1 - np.sqrt(grid / (np.arange(grid) + 0.5))
    b = 1 / x[:, -1:] + steps / (3 * x[:, _quartile(size), None])
    shapes = np.column_stack([np.log1p(-own[:, None] * x).mean(axis=1) for own in b.T])
    profile = size * (np.log(-b / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    b = (b * weights).sum(axis=1) / weights.sum(axis=1)
    shape = np.log1p(-b[:, None] * x).mean(axis=1)
    return (size * shape + 5) / (size + 10), -shape / b
