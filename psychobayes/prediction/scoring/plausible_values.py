"""Plausible values, block by block. Each block has its own seed, so cores change nothing."""

import functools
import math
import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.errors import DataError, ModelError
from psychobayes.prediction.scoring.conditioning import build_record
from psychobayes.prediction.scoring.person_blocks import in_blocks
from psychobayes.prediction.scoring.reporting_scale import (
    get_anchored_moments,
    get_reference,
    list_scaled_latents,
)
from psychobayes.prediction.scoring.scorer import Scorer

CONDITIONED = "psychobayes"  # the key, in a frame's attrs, of what `pool` needs to know
_MOST_HELD = 10_000_000  # values of one variable; more are drawn twice to set a scale


def plausible_values(
    scorer: Scorer,
    n: int,
    data: Any,
    seed: Any,
    scale: Any = None,
    cores: int | None = None,
    client: Any = None,
) -> Iterator[pd.DataFrame]:
    if not isinstance(n, int | np.integer) or n < 1:
        raise ModelError(f"The number of plausible values must be 1 or more, not {n!r}.")
    sample, values = scorer.read(data, True).persons(), scorer.spread(n)
    fitted, other = np.random.default_rng(seed).integers(2**63, size=2).tolist()
    record = build_record(scorer.layout.description, sample)
    target = scorer.without_persons(), values
    blocks = functools.partial(in_blocks, _drawn, target, cores, client)
    own: Iterable = blocks(sample, fitted if data is None else other)
    lines = None
    if scale is not None:
        given = checked_scale(scale)
        moments = _get_stored_moments(scorer)
        pending = [x for x in list_scaled_latents(scorer.layout.description) if x not in moments]
        if pending:
            if scorer.sample is None or scorer.sample.counts.sum() < 2:
                raise DataError(
                    "scale= is set by the fitted persons, whom this fit lacks. Leave it out."
                )
            if data is None and n * len(sample) <= _MOST_HELD:
                own = list(own)
                moments |= _compute_set_moments(pending, own)
            else:
                moments |= _compute_set_moments(pending, blocks(scorer.sample.persons(), fitted))
        lines = {
            name: (given[0] - given[1] * mean / sd, given[1] / sd)
            for name, (mean, sd) in moments.items()
        }
    for block, columns in own:
        if lines is not None:
            columns = {
                name: lines[name][0] + lines[name][1] * x if name in lines else x
                for name, x in columns.items()
                if name in lines or name not in scorer.layout.description.latents
            }
        named = {f"{name}_pv{k + 1}": x for name, own in columns.items() for k, x in enumerate(own)}
        frame = pd.DataFrame(named, index=block.index)
        frame.attrs[CONDITIONED] = record
        yield frame


def values_needed(scorer: Scorer, correlation: float | None, error: float | None) -> pd.Series:
    correlation = 0.99 if correlation is None and error is None else correlation
    for name, value, most in (("correlation", correlation, 1), ("error", error, np.inf)):
        if value is not None and not (isinstance(value, numbers.Real) and 0 < value < most):
            raise ModelError(f"{name}= must be above 0 and below {most}, not {value!r}.")
    scores, weights = scorer.scores(None, "eap", True), scorer.read(None, True).frequencies
    found = {}
    for name in (name for name in scorer.layout.description.latents if name in scores):
        within = np.average(scores[f"{name}_sd"] ** 2, weights=weights)
        allowed = [] if error is None else [error**2]
        if correlation is not None:
            between = float(np.cov(scores[name], aweights=weights, ddof=0))
            allowed.append(between * (correlation**-2 - 1))
        found[name] = max(1, math.ceil(within / min(allowed)))
    return pd.Series(found, name="plausible_values")


def checked_scale(scale: Any) -> Array:
    given = np.asarray(scale)
    if given.shape != (2,) or given.dtype.kind not in "iuf" or not 0 < given[1] < np.inf:
        raise ModelError(f"scale= takes a mean and an SD, such as (500, 100), not {scale!r}.")
    return given


def _drawn(target: tuple[Scorer, Array], block: Sample, number: int, seed: int) -> dict[str, Any]:
    scorer, values = target
    return scorer.without_persons().drawn(block, values, np.random.default_rng([seed, number]))


def _get_stored_moments(scorer: Scorer) -> dict[str, tuple[Any, Any]]:
    """The mean and SD of each latent variable whose reference population is not at hand."""
    description = scorer.layout.description
    stored = {}
    for latent in list_scaled_latents(description):
        moments = get_anchored_moments(description, latent)
        if moments is None and scorer.sample is None:
            moments = get_reference(description, latent).moments
        if moments is not None:
            stored[latent] = moments
    return stored


def _compute_set_moments(latents: list[str], blocks: Iterable) -> dict[str, tuple[Any, Any]]:
    """The weighted mean and SD of each set, as sets x 1."""
    sums: dict[str, Any] = dict.fromkeys(latents, 0)
    for block, columns in blocks:
        for name in latents:
            sums[name] += np.array([columns[name] ** k @ block.weights for k in range(3)])
    moments = {}
    for name, (total, first, second) in sums.items():
        mean = first / total
        moments[name] = (mean[:, None], np.sqrt(second / total - mean**2)[:, None])
    return moments
