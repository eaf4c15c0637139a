"""The groups that ArviZ's own checks and plots need."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError, listing
from psychobayes.evaluation.criteria import checked_sample, log_likelihoods
from psychobayes.evaluation.predictive.completion import Completion
from psychobayes.evaluation.predictive.observed_replicates import iterate_observed_replicates
from psychobayes.evaluation.predictive.replicates import Data, Replicator
from psychobayes.evaluation.sensitivity import log_priors
from psychobayes.prediction.scoring import Scorer
from psychobayes.prediction.simulation.parameters import draw_parameters
from psychobayes.results import tables

if TYPE_CHECKING:
    import xarray as xr

GROUPS = ("posterior_predictive", "prior_predictive", "log_likelihood", "log_prior")
MAX_CELLS = 200_000_000
_SAMPLE = ("chain", "draw")


def extended(
    scorer: Scorer, stats: dict[str, Array], groups: list[str], draws: int, rng: np.random.Generator
) -> xr.DataTree:
    import xarray as xr

    if unknown := set(groups) - set(GROUPS):
        raise ModelError(f"There is no group {listing(unknown)}. Use {listing(GROUPS)}.")
    layout, step = scorer.layout, math.ceil(scorer.draws.shape[1] / max(draws, 1))
    values, source = scorer.draws[:, ::step], Replicator(scorer)
    flat = values.reshape(-1, layout.size)
    width = len(source.names) if set(groups) & set(GROUPS[:2]) else 1
    if len(flat) * len(source.sample) * width > MAX_CELLS:
        raise ModelError(
            f"Those groups would hold more than the limit of {MAX_CELLS:,} values. Give fewer "
            "draws=, or use ppmc() and criteria(), which hold none."
        )
    tree = tables.as_tree(layout, values, {name: x[:, ::step] for name, x in stats.items()})
    axes = {name: tree["posterior"][name] for name in _SAMPLE}
    observed = _columns(source.observed)
    tree["observed_data"] = xr.Dataset(
        {name: (f"{name}_person", x) for name, x in observed.items()}
    )

    def predictive(replicates: Iterable[Data]) -> xr.Dataset:
        if any(item.answered for item in source.items):
            raise ModelError(
                "With Missingness, replicates have other gaps than the data. Use ppmc()."
            )
        every = [_columns(replicate) for replicate in replicates]
        arrays = {
            name: np.reshape([own[name] for own in every], (*values.shape[:2], -1))
            for name in observed
        }
        return xr.Dataset(
            {name: ((*_SAMPLE, f"{name}_person"), x) for name, x in arrays.items()}, axes
        )

    if "posterior_predictive" in groups:
        replicates = iterate_observed_replicates(Completion(source), flat, rng)
        tree["posterior_predictive"] = predictive(replicates)
    if "prior_predictive" in groups:
        prior = np.array([draw_parameters(layout, None, rng) for _ in flat])
        tree["prior"] = tables.as_dataset(layout, prior.reshape(values.shape), layout.kinds)
        tree["prior_predictive"] = predictive(source.replicate(draw, rng) for draw in prior)
    if "log_likelihood" in groups:
        sample = checked_sample(scorer).persons()
        unit = "cluster" if layout.description.cluster else "person"
        units = np.unique(sample.clusters, return_inverse=True)[1]
        logs = np.empty((len(flat), units.max() + 1))
        for own, x, _ in log_likelihoods(scorer, sample, units, flat):
            logs[:, own] = x[:-1]
        logs = logs[:, np.ptp(logs, axis=0) > 1e-12]  # ArviZ cannot smooth one who gave no answers
        tree["log_likelihood"] = xr.Dataset(
            {"responses": ((*_SAMPLE, unit), logs.reshape(*values.shape[:2], -1))}, axes
        )
    if "log_prior" in groups:
        tree["log_prior"] = xr.Dataset(
            {"parameters": (_SAMPLE, log_priors(scorer, flat).reshape(values.shape[:2]))}, axes
        )
    return tree


def _columns(data: Data) -> dict[str, Array]:
    """Each modelled variable's values, without its gaps."""
    source, frame = data.source, data.frame()
    items = {item.name for item in source.items}
    names = [x for x in source.names if x in items or not source.description.measures[x].exogenous]
    columns = {name: frame[name].dropna().to_numpy() for name in names}
    return {
        name: x.astype(np.int16)
        if name in items and not (x % 1).any() and np.abs(x).max(initial=0) < 2**15
        else x
        for name, x in columns.items()
    }
