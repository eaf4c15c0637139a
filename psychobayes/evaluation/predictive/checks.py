"""Posterior predictive model checking (Gelman, Meng & Stern 1996), and its calibration."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.errors import check_whole
from psychobayes.evaluation.predictive.catalog import Own, chosen
from psychobayes.evaluation.predictive.completion import Completion, iterate_realized
from psychobayes.evaluation.predictive.discrepancy import Discrepancy
from psychobayes.evaluation.predictive.replicates import Data, Replicator, fitted_sample
from psychobayes.inference.hmc.hmc_runner import sample
from psychobayes.inference.sampler_selection import chosen_sampler, posterior_for
from psychobayes.inference.settings import Settings
from psychobayes.prediction.scoring import Scorer

PILOTS = 40  # replicates that give the expected tables
_FEWEST = 20
_IMPUTATION_DRAWS = 100  # of the posterior from which a prior check imputes missing values


@dataclass(frozen=True)
class Check:
    """``realized`` and ``replicated`` are draws x elements; for persons, only each draw's largest.

    The check as a whole compares each draw's most extreme standardized element, so it allows for
    their number (Westfall & Young 1993).
    """

    of: str
    two_sided: bool
    table: pd.DataFrame  # one row an element
    realized: Array
    replicated: Array
    extremes: Array  # 2 x draws
    p_value: float
    replicate_count: int  # behind `p_value`: the draws, or the refits if it is calibrated


def _exceeds(replicated: Array, realized: Array) -> Array:
    """Ties count half."""
    return (np.sign(replicated - realized) + 1) / 2


def _mean(x: Array) -> Array:
    """Over the draws in which it is defined."""
    known = np.isfinite(x)
    counts = known.sum(axis=0)
    return x.sum(axis=0, dtype=float, where=known) / np.where(counts, counts, np.nan)


class _Tally:
    def __init__(self, of: str) -> None:
        self.streamed, self.pairs = of == "person", list[tuple[Array, Array]]()
        self.sums: Any = 0.0

    def add(self, realized: Array, replicated: Array) -> None:
        if self.streamed:
            known = np.isfinite(realized + replicated)
            self.sums += np.where(
                known, [realized, replicated, _exceeds(replicated, realized), known], 0
            )
            realized, replicated = (np.nanmax(x, keepdims=True) for x in (realized, replicated))
        self.pairs.append((realized.astype(np.float32), replicated.astype(np.float32)))


def _exclude_own_replicate(z: Array) -> Array:
    """Restandardize each draw of ``z`` (2 x draws x elements) by the other draws' replicates.

    A replicate that enters its own mean and SD cannot be as extreme as the realized value. That
    matters for elements with few responses, whose statistics have heavy tails.
    """
    other_count = np.maximum(np.isfinite(z[1]).sum(axis=0) - 1, 1).astype(np.float32)
    mean = -z[1] / other_count
    variance = (np.nansum(z[1] ** 2, axis=0) - z[1] ** 2) / other_count - mean**2
    return (z - mean) / np.sqrt(np.maximum(variance, 1e-6))


def _check(tallies: list[_Tally], kind: Discrepancy) -> Check:
    realized, replicated = map(np.array, zip(*(pair for own in tallies for pair in own.pairs)))
    if streamed := tallies[0].streamed:
        sums = np.sum([own.sums for own in tallies], axis=0)
        columns = sums[:3] / np.where(sums[3] > 0, sums[3], np.nan)
    else:
        columns = [_mean(realized), _mean(replicated), _mean(_exceeds(replicated, realized))]
    table = pd.DataFrame(dict(zip(("realized", "replicated", "p_value"), columns)), kind.labels)
    if not streamed:
        keep = table.p_value.notna().to_numpy()
        table, realized, replicated = (
            table[keep],
            *(x.compress(keep, 1) for x in (realized, replicated)),
        )
    extremes = np.array([realized, replicated])
    if realized.shape[1] == 1:
        extremes = extremes[..., 0]
    else:
        extremes -= _mean(replicated).astype(np.float32)
        z = extremes / (np.sqrt(_mean(extremes[1] ** 2)) + 1e-9).astype(np.float32)
        if not streamed:
            table.insert(2, "z", _mean(z[0]))
        if kind.source.keeps_persons:
            z = _exclude_own_replicate(z)
        extremes = np.fmax.reduce(np.abs(z) if kind.two_sided else z, axis=2, initial=-np.inf)
    p = float(_mean(_exceeds(extremes[1], extremes[0])))
    if kind.two_sided and realized.shape[1] == 1:
        p = 2 * min(p, 1 - p)
    return Check(kind.of, kind.two_sided, table, realized, replicated, extremes, p, len(realized))


def predictive_checks(
    scorer: Scorer, checks: Any, draws: int, kind: str, rng: np.random.Generator
) -> dict[str, Check]:
    """``kind`` is ``"posterior"``, ``"prior"``, or ``"sampled"``, which keeps to one draw."""
    check_whole("draws", draws, _FEWEST)
    source = Replicator(scorer)
    fit_posterior = partial(_fit_short_chain, scorer, fitted_sample(scorer), _IMPUTATION_DRAWS, rng)
    completion = Completion(source, fit_posterior if kind == "prior" else None)
    discrepancies = chosen(completion, checks, kind == "prior")
    values = scorer.spread(draws + PILOTS)
    if kind == "sampled":
        values = np.tile(values[rng.integers(len(values))], (len(values), 1))
    sources = list(dict.fromkeys(check.source for check in discrepancies.values()))
    needs_persons = any(check.given_persons for check in discrepancies.values())

    def tally_chunk(chunk: Array, rng: np.random.Generator) -> dict[str, _Tally]:
        tallies = {name: _Tally(check.of) for name, check in discrepancies.items()}
        realized: Iterator[list[Data]]
        if single_realized:
            realized = itertools.repeat(single_realized)
        else:
            realized = iterate_realized(completion, sources, chunk, needs_persons, rng)
        with np.errstate(all="ignore"):
            for draw, data_sets in zip(chunk, realized):
                pairs = {
                    replicator: (data, replicator.replicate_like(data, draw, rng))
                    for replicator, data in zip(sources, data_sets)
                }
                for name, check in discrepancies.items():
                    data, replicate = pairs[check.source]
                    statistic = constants[name] if name in constants else check(data)
                    tallies[name].add(statistic, check(replicate))
        return tallies

    with threadpool_limits(1), np.errstate(all="ignore"):
        _learn_expectations(list(discrepancies.values()), sources, values[draws:], rng)
        constants = {
            name: check(source.observed)
            for name, check in discrepancies.items()
            if check.source is source and not check.drawn
        }
        single_realized = None
        if kind == "sampled":
            single_realized = next(
                iterate_realized(completion, sources, values[:1], needs_persons, rng)
            )
        thread_safe = not any(isinstance(check, Own) for check in discrepancies.values())
        parts = source.over_draws(tally_chunk, values[:draws], rng, thread_safe)
        results = {
            name: _check([part[name] for part in parts], check)
            for name, check in discrepancies.items()
        }
    return {name: check for name, check in results.items() if len(check.table)}


def _learn_expectations(
    discrepancies: list[Discrepancy],
    sources: list[Replicator],
    draws: Array,
    rng: np.random.Generator,
) -> None:
    """Give each discrepancy that compares with new persons one pilot replicate per draw."""
    for values in draws:
        pilots = {
            source: source.replicate(values, rng) for source in sources if not source.keeps_persons
        }
        for discrepancy in discrepancies:
            if discrepancy.source in pilots:
                discrepancy.learn(pilots[discrepancy.source])


def _fit_short_chain(scorer: Scorer, data: Sample, draws: int, rng: np.random.Generator) -> Scorer:
    """Fit the model of ``scorer`` to ``data`` with one chain."""
    layout = scorer.layout
    families = scorer.families
    sampler = chosen_sampler(layout, families, data, "auto")
    posterior, start = posterior_for(layout, families, data, sampler)
    run = sample(posterior, start, Settings(draws=draws, chains=1, seed=rng, progress=False))[0]
    return Scorer(layout, families, layout.complete(run.free), data)


def calibrated(
    scorer: Scorer, checks: Any, draws: int, refits: int, rng: np.random.Generator, progress: bool
) -> dict[str, Check]:
    """Each p-value's rank among those of replicates that are fitted in their turn."""
    check_whole("refits", refits, _FEWEST)
    found, source = predictive_checks(scorer, checks, draws, "posterior", rng), Replicator(scorer)
    ranks: dict[str, list[Array]] = {name: [] for name in found}
    for values in tqdm(scorer.spread(refits), "Refitting", unit=" fits", disable=not progress):
        data = source.replicate(values, rng).sample
        other = _fit_short_chain(scorer, data, draws + PILOTS, rng)
        for name, check in predictive_checks(other, checks, draws, "posterior", rng).items():
            if name in found:
                own = check.table.p_value
                own = own if check.of == "person" else own.reindex(found[name].table.index)
                real = np.append(found[name].table.p_value, found[name].p_value)
                ranks[name].append(_exceeds(real, np.append(own, check.p_value)))
    for name, own in ranks.items():
        *each, whole = (refits * _mean(np.array(own)) + 0.5) / (refits + 1)
        table = found[name].table.assign(p_value=each)
        found[name] = replace(found[name], table=table, p_value=whole, replicate_count=refits)
    return found
