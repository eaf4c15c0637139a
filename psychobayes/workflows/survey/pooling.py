"""`pool`: a statistic of each set of plausible values, combined by Rubin's rules."""

import contextlib
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from psychobayes._util.arrays import Array
from psychobayes.data import Part
from psychobayes.data.cell_values import as_answers, fold, tidy
from psychobayes.data.variables import levels_of
from psychobayes.errors import DataError, ModelError, listing
from psychobayes.prediction.scoring.conditioning import read_terms
from psychobayes.prediction.scoring.plausible_values import CONDITIONED
from psychobayes.workflows.survey import statistics
from psychobayes.workflows.survey.congeniality import ConditioningModel
from psychobayes.workflows.survey.degrees_of_freedom import (
    compute_difference_freedom,
    compute_estimate_freedom,
)
from psychobayes.workflows.survey.design import Survey
from psychobayes.workflows.survey.statistics import Formula, Statistic, Values

MAX_GROUPS = 1000
_SET = re.compile(r"(.+)_pv\d+")


class Replicated(NamedTuple):
    """A statistic of one domain, or a difference between two."""

    labels: list[tuple[str, str]]
    estimates: Array  # (1 + replicates) x sets x estimates
    freedom: Array  # of each estimate's sampling variance; 0 where that cannot be estimated


def pool(
    values: pd.DataFrame | Mapping[str, Iterable[Hashable]],
    statistic: str | Callable[..., Any] = "mean",
    survey: Survey | pd.DataFrame | None = None,
    by: Hashable | list[Hashable] | None = None,
    *,
    at: Any = None,
    against: Any = None,
    unconditioned: bool = False,
) -> pd.DataFrame:
    """Estimate a statistic of the population, with variance U + (1 + 1/M) B (Rubin 1987).

    U is the mean sampling variance of the M sets, and B the variance between them. The degrees of
    freedom are Satterthwaite's, from the domain's own and M - 1. An estimate has no SE if it rests
    on one sampling unit, or if a replicate leaves it undefined.

    Parameters
    ----------
    values
        The result of `Fit.plausible_values`. For a published file, a dict from a name to its
        columns in the survey's frame.
    statistic
        ``"mean"``, ``"sd"``, ``"percentiles"``, ``"shares"``, a formula such as ``"math ~ ses"``,
        or a function of a frame and its weights that returns a number or a Series.
    survey
        A `Survey`; or a frame of independent persons.
    by
        Columns whose values make groups. Persons who lack one, or a predictor, are left out.
    at
        The percents of ``"percentiles"``, or the cuts between the levels of ``"shares"``.
    against
        A group, to have the others' differences from it.
    unconditioned
        Allow terms or clusters on which the model did not condition, despite the bias.

    Examples
    --------
    >>> frame = pd.DataFrame({"PV1": [1.0, 2, 3, 6], "PV2": [2.0, 2, 4, 8]})
    >>> float(pool({"math": ["PV1", "PV2"]}, "mean", frame).estimate.iloc[0])
    3.5
    """
    ours = isinstance(values, pd.DataFrame)  # a published file's values come as a dict
    record = getattr(values, "attrs", {}).get(CONDITIONED, {})
    design = record.get("design", [])
    survey = _survey(survey, values, design)
    data, sets = survey.data, _read(values, survey)
    keys = [] if by is None else [tidy(name) for name in (by if isinstance(by, list) else [by])]
    if at is not None and statistic not in ("percentiles", "shares"):
        raise ModelError("at= is for the statistics 'percentiles' and 'shares'.")
    model = ConditioningModel(read_terms(record), survey, sets)
    formula = None
    if isinstance(statistic, str) and "~" in statistic:
        formula = Formula(statistic, survey, list(sets))
        sets = {name: sets[name] for name in formula.variables}
        if not sets:
            raise ModelError(f"The formula {statistic!r} names none of the plausible values.")
    usable = np.isfinite(list(sets.values())).all(axis=(0, 1)) & (survey.weights > 0)
    groups = _groups(survey, keys, usable & (formula.complete if formula else True))
    allowed = list(data.frame)
    if ours and not unconditioned:
        model.check_analysis(formula, keys, np.concatenate(list(groups.values())))
        if survey.clustered and "clusters" not in design:
            raise ModelError(
                "The survey has clusters, but the values were not conditioned on any, which makes "
                "the SEs too small. Pool the frame that plausible_values() returns, from a model "
                "with a term such as (1 | school); or pass unconditioned=True."
            )
        common = set.intersection(*(model.find_columns(name) for name in sets))
        allowed = [column for column in allowed if column in common]

    def build(rows: Array) -> Statistic:
        own = {name: x[:, rows] for name, x in sets.items()}
        if formula:
            return formula(own, rows)
        if not callable(statistic):
            return statistics.named(statistic, own, at)
        try:
            return statistics.own(statistic, own, data.frame[allowed].iloc[rows])
        except (KeyError, AttributeError) as error:
            hidden = [x for x in data.frame if x not in allowed and repr(x) in str(error)]
            for name in sets:
                model.check_columns(name, hidden)
            raise

    results = {key: _replicate(build(rows), formula, rows, survey) for key, rows in groups.items()}
    if against is not None:
        base = _find_base(results, against, keys)
        results = {
            key: Replicated(
                result.labels,
                result.estimates - results[base].estimates,
                compute_difference_freedom(
                    survey, (groups[key], groups[base]), (result.freedom, results[base].freedom)
                ),
            )
            for key, result in results.items()
            if key != base
        }
    tables = [
        _combine(result, survey.factor)
        .assign(persons=len(groups[key]))
        .set_axis([(*key, *label) for label in result.labels])
        for key, result in results.items()
    ]
    table = pd.concat(tables)
    table.index = pd.MultiIndex.from_tuples(
        list(table.index), names=[*keys, "variable", "statistic"]
    )
    return table.droplevel("variable") if callable(statistic) else table


def _survey(survey: Any, values: Any, design: list[str]) -> Survey:
    if not isinstance(values, pd.DataFrame | Mapping):
        raise ModelError(
            f"pool takes plausible values, not a {type(values).__name__}: give it "
            "fit.plausible_values(20), or a dict of a published file's columns."
        )
    if isinstance(survey, Survey):
        if "weights" in design and survey.data.reading.weights is None:
            raise ModelError(
                "The model was fitted with weights, but survey= has none, so the estimates would "
                "describe the sample and not the population. Name the column in "
                "pb.Survey(frame, weights=...)."
            )
        return survey
    if design:
        raise ModelError(
            f"The model was fitted with {listing(design)}, so the persons are no simple "
            "random sample. Describe the design in survey=pb.Survey(...)."
        )
    if survey is None and not isinstance(values, pd.DataFrame):
        raise ModelError("With a dict of columns, give their frame as survey=.")
    return Survey(pd.DataFrame(values).iloc[:, :1] if survey is None else survey)


def _read(values: Any, survey: Survey) -> Values:
    """In the survey's order."""
    found: dict[str, list[Array]] = {}
    if isinstance(values, Mapping):
        found = {
            str(name): [survey.numbers(x) for x in map(tidy, columns)]
            for name, columns in values.items()
        }
    elif isinstance(values, pd.DataFrame):
        for column, x in _aligned(values, survey.data.frame.index).items():
            if (match := _SET.fullmatch(str(column))) and x.dtype.kind in "fiub":
                found.setdefault(match[1], []).append(x.to_numpy(float))
    counts = {len(own) for own in found.values()}
    if len(counts) != 1 or min(counts) < 2:
        raise DataError(
            "pool() needs two or more sets, equally many of each variable: the numeric columns of "
            "plausible_values(), or a dict such as {'math': ['PV1MATH', 'PV2MATH', ...]}."
        )
    return {name: np.array(own) for name, own in found.items()}


def _aligned(values: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
    if values.index.equals(index):
        return values
    if not (values.index.is_unique and index.is_unique):
        raise DataError("Some ids repeat. Give the survey the same rows, in the same order.")
    if len(apart := index.difference(values.index, sort=False)):
        raise DataError(
            f"The survey's persons {listing(apart)} have no plausible values. Give Survey the "
            "same frame and person= as the model. For a part of the sample, use by=."
        )
    if values.index.names != index.names or len(values) > len(index):
        raise DataError(
            "The survey lacks some persons, or has other ids than the plausible values. Give "
            "Survey the same rows and person=."
        )
    return values.loc[index]


def _groups(survey: Survey, keys: list[str], usable: Array) -> dict[tuple, Array]:
    levels = [levels_of(survey.data, name) for name in keys]
    if any(len(own) > MAX_GROUPS for own in levels):
        raise DataError(f"by= takes columns of at most {MAX_GROUPS:,} values. Cut it into bands.")
    codes = [Part(name, levels=own).codes(survey.data) for name, own in zip(keys, levels)]
    rows = np.flatnonzero(usable & np.all([own >= 0 for own in codes], axis=0))
    if not len(rows):
        raise DataError("No person has all the values and columns that this statistic needs.")
    if not keys:
        return {(): rows}
    cells, position = np.unique(np.array(codes)[:, rows].T, axis=0, return_inverse=True)
    return {
        tuple(own[code] for own, code in zip(levels, cell)): rows[position == n]
        for n, cell in enumerate(cells)
    }


def _replicate(
    statistic: Statistic, formula: Formula | None, rows: Array, survey: Survey
) -> Replicated:
    """A replicate that lacks the domain, or makes the statistic singular, gives NaN."""
    full_estimate = statistic.of(survey.weights[rows])
    estimates = [full_estimate]
    for replicate in survey.replicates():
        estimate = np.full(full_estimate.shape, np.nan)
        if replicate[rows].any():
            with contextlib.suppress(np.linalg.LinAlgError, ZeroDivisionError):
                estimate = statistic.of(replicate[rows])
        estimates.append(np.where(np.isfinite(estimate), estimate, np.nan))
    partitions = formula.find_partitions(rows) if formula else []
    freedom = compute_estimate_freedom(survey, rows, statistic, partitions)
    return Replicated(statistic.labels, np.array(estimates), freedom)


def _find_base(results: dict[tuple, Replicated], against: Any, keys: list[str]) -> tuple:
    requested = tuple(map(fold, as_answers(against if isinstance(against, tuple) else [against])))
    base = next((key for key in results if tuple(map(fold, key)) == requested), None)
    if base is None or len(results) < 2:
        known = (key if keys[1:] else key[0] for key in results if key)
        raise ModelError(f"against= takes one of two or more groups of by=: {listing(known)}.")
    if any(result.labels != results[base].labels for result in results.values()):
        raise ModelError("The statistic has other labels in some groups, so they do not compare.")
    return base


def _combine(result: Replicated, factor: float) -> pd.DataFrame:
    x = result.estimates
    set_count = x.shape[1]
    estimate = x[0].mean(axis=0)
    sampling = factor * ((x[1:] - x[0]) ** 2).sum(axis=0).mean(axis=0)
    sampling = np.where(result.freedom > 0, sampling, np.nan)
    imputation = (1 + 1 / set_count) * x[0].var(axis=0, ddof=1)
    se = np.sqrt(total := sampling + imputation)
    share = imputation / np.where(total == 0, 1, total)
    freedom = 1 / (share**2 / (set_count - 1) + (1 - share) ** 2 / np.maximum(result.freedom, 1))
    reach = se * stats.t.isf(0.025, freedom)
    columns = {"estimate": estimate, "se": se, "lower": estimate - reach, "upper": estimate + reach}
    return pd.DataFrame(columns).assign(
        df=freedom, sampling_share=1 - share, imputation_share=share
    )
