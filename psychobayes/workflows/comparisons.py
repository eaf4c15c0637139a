"""`Comparison`: several models, numbers of classes or samplers, side by side."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from psychobayes.errors import (
    DataError,
    ModelError,
    check_known,
    collected_doubts,
    listing,
)
from psychobayes.evaluation.criteria import NAMES, Criteria, checked_sample, criteria, total_and_se
from psychobayes.inference.settings import Settings
from psychobayes.results.fit import Fit
from psychobayes.results.plots import checks
from psychobayes.results.plots.canvas import finished
from psychobayes.spec import display
from psychobayes.workflows.protocols import FittableModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Comparison:
    """`table` has one row a fit, and ``comparison[label]`` is that fit."""

    table: pd.DataFrame
    fits: dict[Any, Fit]
    criterion: str = "loo"

    def __getitem__(self, label: int | str) -> Fit:
        return self.fits[label]

    def __repr__(self) -> str:
        return self.table.to_string(float_format="{:.3f}".format, na_rep="")

    def _repr_html_(self) -> str:
        return display.html_table(self.table)

    def plot(self) -> Figure:
        """Each model's criterion less the best one's, with two SEs of that difference."""
        table = compare({str(k): fit for k, fit in self.fits.items()}, self.criterion).table
        return finished(checks.differences(table.loc[list(map(str, self.fits))], self.criterion))


def compare(fits: Mapping[Any, Fit], criterion: str = "loo") -> Comparison:
    """Fits of the same data, best first, by ``"loo"``, ``"waic"``, ``"dic"`` or ``"dic_variance"``.

    ``difference`` is from the best, as a deviance. Its SE comes from the persons' differences
    (Vehtari, Gelman & Gabry 2017); if any model has clusters, from the clusters'.

    >>> import psychobayes as pb
    >>> data = pb.datasets.load("lsat7")
    >>> models = {f: pb.Model(data, pb.IRT("t", data.columns, f)) for f in ("rasch", "2pl")}
    >>> fits = {f: model.fit(seed=1, cores=1, progress=False) for f, model in models.items()}
    >>> pb.compare(fits).table.index.tolist()
    ['2pl', 'rasch']
    """
    if (
        not isinstance(fits, Mapping)
        or not fits
        or not all(isinstance(f, Fit) for f in fits.values())
    ):
        raise ModelError("compare takes a dict from names to the results of model.fit().")
    check_known([criterion], NAMES, "There is no criterion")
    found = on_same_units(fits)
    totals = {name: own.table() for name, own in found.items()}
    order = sorted(fits, key=lambda name: totals[name].estimate[criterion])
    rows = {}
    for name in order:
        gap, se = difference(found[name], found[order[0]], criterion)
        rows[name] = {
            **totals[name].estimate[[criterion, *(x for x in NAMES if x != criterion)]],
            "difference": gap,
            "difference_se": se,
            "parameters": totals[name].parameters[criterion],
            "high_k": totals[name].high_k["loo"],
            "converged": fits[name].converged,
        }
        rows[name] |= (
            {"integration_error": found[name].error} if any(c.error for c in found.values()) else {}
        )
    table = pd.DataFrame(list(rows.values()), pd.Index(order, name="model", tupleize_cols=False))
    return Comparison(table, {name: fits[name] for name in order}, criterion)


def difference(one: Criteria, other: Criteria, criterion: str) -> tuple[float, float]:
    gaps = one.pointwise[criterion].to_numpy() - other.pointwise[criterion].to_numpy()
    return total_and_se(gaps, one.pointwise["count"].to_numpy())


def on_same_units(fits: Mapping[Any, Fit]) -> dict[Any, Criteria]:
    """Refuses fits whose likelihoods are not of the same things."""
    (first, base), *rest = ((name, _modelled(fit)) for name, fit in fits.items())
    for name, own in rest:
        if problem := _differs(base, own):
            raise DataError(
                f"{first!r} and {name!r} are fits of different data: {problem}. Fit both to the "
                "same rows, and let both explain the same columns in the same way."
            )
    nested = {name: fit for name, fit in fits.items() if fit._layout.description.cluster}
    clusters = [pd.factorize(checked_sample(fit._scorer).clusters)[0] for fit in nested.values()]
    if any((own != clusters[0]).any() for own in clusters):
        raise DataError("These fits have different clusters, so they have no units in common.")
    return {
        name: fit._criteria
        if name in nested or not nested
        else criteria(fit._scorer, None, clusters=clusters[0])
        for name, fit in fits.items()
    }


def _modelled(fit: Fit) -> pd.DataFrame:
    """The columns that a fit explains; an item's only by which persons answered alike."""
    sample, description = checked_sample(fit._scorer), fit._layout.description
    columns: dict[Any, Any] = {("", "count"): sample.counts}
    for (name, item), codes in zip(description.items.items(), sample.codes.T):
        if not item.unseen:
            columns["categorical", name] = np.where(codes < 0, -1, pd.factorize(codes)[0])
    for (name, measure), x in zip(description.measures.items(), sample.values.T):
        if not measure.exogenous:
            columns["continuous", name] = x
    return pd.DataFrame(columns, sample.index)


def _differs(one: pd.DataFrame, other: pd.DataFrame) -> str:
    if not one.index.equals(other.index):
        return f"one has {len(one):,} rows, and the other {len(other):,} or another order"
    if apart := sorted(set(one.columns) ^ set(other.columns)):
        return f"only one explains {listing(f'{name} as {kind}' for kind, name in apart)}"
    changed = [column[1] for column in one if not one[column].equals(other[column])]
    return f"they differ in {listing(changed)}" * bool(changed)


def compare_classes(
    model: FittableModel, counts: Iterable[int], persons: int, options: dict[str, Any]
) -> Comparison:
    rows: dict[int, dict[str, Any]] = {}
    fits = {}
    for count in counts:
        try:
            own = model.with_classes(count)
        except ModelError as error:
            rows[count] = {"converged": False, "note": str(error)}
            continue
        with collected_doubts():
            fit, estimate = own.fit(**options), own.optimize("ml")
        size, deviance = estimate.free_parameters, -2 * estimate.log_likelihood
        fits[count], checks = fit, fit.diagnostics()
        rows[count] = {
            "parameters": size,
            "log_likelihood": estimate.log_likelihood,
            "aic": deviance + 2 * size,
            "bic": deviance + math.log(persons) * size,
            "entropy": fit.classification()["entropy"].iloc[0] if count > 1 else math.nan,
            "smallest_share": fit.shares()["mean"].min(),
            "modes": len(fit.modes()),
            "converged": fit.converged,
            "note": ", ".join(checks.index[~checks["passed"]]),
        }
    return _tabulated(rows, fits, "classes", ["parameters", "modes"])


def compare_samplers(
    model: FittableModel, samplers: Iterable[str], options: dict[str, Any]
) -> Comparison:
    rows: dict[str, dict[str, Any]] = {}
    fits: dict[str, Fit] = {}
    samplers, tables = [samplers] if isinstance(samplers, str) else list(samplers), []
    for settings in list(map(Settings, samplers)):  # a misspelt name is an error, and at once
        began, sampler = time.perf_counter(), settings.sampler
        try:
            with collected_doubts():
                fits[sampler] = fit = model.fit(sampler, **options)
        except ModelError as error:
            rows[sampler] = {"converged": False, "note": str(error)}
            continue
        seconds, checks = time.perf_counter() - began, fit.diagnostics()
        tables.append(fit.summary().loc[model.parameters.query("status == 'free'").index])
        variance = sum(table.sd**2 / table.ess_bulk for table in (tables[0], tables[-1]))
        rows[sampler] = {
            "seconds": seconds,
            "ess_bulk": checks.value["ess_bulk"],
            "ess_per_second": checks.value["ess_bulk"] / seconds,
            "r_hat": checks.value["r_hat"],
            "largest_gap": ((tables[-1]["mean"] - tables[0]["mean"]).abs() / variance**0.5).max(),
            "converged": fit.converged,
            "note": ", ".join(checks.index[~checks["passed"]]),
        }
    return _tabulated(rows, fits, "sampler", [])


def _tabulated(rows: dict, fits: dict, name: str, whole: list[str]) -> Comparison:
    if not fits:
        raise ModelError(next((row["note"] for row in rows.values()), "There is nothing to fit."))
    columns = list(rows[next(iter(fits))])
    table = pd.DataFrame(list(rows.values()), pd.Index(rows, name=name), columns)
    return Comparison(table.astype(dict.fromkeys(whole, "Int64")), fits)
