"""How well a model's estimates and scores find the values that made the data."""

from __future__ import annotations

import functools
import inspect
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from psychobayes.errors import ModelError, listing
from psychobayes.inference.settings import SAMPLERS, Settings
from psychobayes.results.estimate import Estimate
from psychobayes.results.fit import Fit
from psychobayes.workflows.protocols import StudyModel
from psychobayes.workflows.studies.designs import check_same_scale, checked_model, facing, simulated
from psychobayes.workflows.studies.results import Study, averaged, grouped
from psychobayes.workflows.studies.runner import Conditions, crossed, run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DESIGN = ("model", "n", "parameters", "latents", "covariates")
_FITTING = ("sampler", "draws", "warmup", "chains", "thin")
_OPTIMIZERS = ("ml", "map")
_COLUMNS: tuple = ("kind", "name", "truth", "estimate", "sd", "lower", "upper")
_COLUMNS += ("bias", "mse", "correlation", "coverage", "accuracy")
_SCORE, _CLASS = "score", "classification"


@dataclass(frozen=True, repr=False)
class Recovery(Study):
    """`table` has each parameter's ``truth``, ``estimate``, ``sd``, ``lower`` and ``upper``, and
    for each latent variable the statistics of its scores."""

    def summary(self) -> pd.DataFrame:
        """By kind of parameter: bias, RMSE, correlation with the truth and coverage; and the same
        of each latent variable's scores. Each has its Monte Carlo error."""
        rows = self.table[self.table.truth.notna()]
        keys = [*self.conditions, "kind"]
        each = grouped(rows, [*keys, "replication"])[["truth", "estimate", "lower", "upper"]]
        scores = self.table[self.table.truth.isna()].assign(kind=lambda x: x.kind + " " + x.name)
        found = pd.concat([each.apply(_statistics).reset_index(), scores])
        measures = ["bias", "mse", "correlation", "coverage", "accuracy"]
        return _rooted(averaged(found.filter([*keys, "replication", *measures]), keys))

    def parameters(self) -> pd.DataFrame:
        """One row a parameter, with the Monte Carlo errors of Morris, White & Crowther (2019).

        ``se`` is the SD of its errors over replications, and ``sd`` the root mean square of the
        SDs that the fits reported. For a calibrated method with a fixed truth they are close.
        """
        rows = self.table[self.table.truth.notna()]
        error = rows.estimate - rows.truth
        each = {"truth": rows.truth, "error": error, "square": error**2, "variance": rows.sd**2}
        keys = [rows[name] for name in (*self.conditions, "name")]
        own = pd.DataFrame(each | {"covered": _covered(rows)}).groupby(keys, sort=False)
        rmse, count = own.square.mean() ** 0.5, own.error.count()
        columns = {
            "truth": own.truth.mean(),
            "bias": own.error.mean(),
            "bias_mc": own.error.sem(),
            "se": own.error.std(),
            "se_mc": own.error.std() / np.sqrt(2 * (count - 1)),
            "sd": own.variance.mean() ** 0.5,
            "rmse": rmse,
            "rmse_mc": own.square.sem() / (2 * rmse),
            "coverage": own.covered.mean(),
            "coverage_mc": own.covered.sem(),
            "replications": count,
        }
        return pd.DataFrame(columns)

    def plot(self, measure: str | list[str] | None = None) -> Figure:
        """Bias, RMSE and coverage by default: the mean, with two Monte Carlo errors."""
        return self._plot(self.summary(), measure or ["bias", "rmse", "coverage"])


def recovery(
    model: Any,
    conditions: Conditions = None,
    replications: int = 100,
    *,
    n: Any = None,
    parameters: Any = None,
    latents: Any = None,
    covariates: Any = None,
    fitted: Any = None,
    seed: int = 0,
    folder: str | os.PathLike[str] | None = None,
    cores: int | None = None,
    client: Any = None,
    progress: bool = True,
    **options: Any,
) -> Recovery:
    """Simulate from a model, fit, and compare with the truth (Harwell, Stone, Hsu & Kirisci 1996).

    With e = estimate - truth, the bias is mean(e) and the RMSE sqrt(mean(e^2)). Coverage is that
    of 95% intervals. Each fit is first turned and relabelled to be nearest the truth.

    Parameters
    ----------
    model, n, parameters, latents, covariates
        As in `Model.simulate`; what is not given is drawn from the prior each time. Each may be a
        function whose arguments are named after conditions.
    conditions
        As in `run`. One named ``n``, or after an option, sets that argument.
    fitted
        The model to fit, if it is not the one that simulates; or such a function.
    options
        ``sampler``, ``draws``, ``warmup``, ``chains`` and ``thin`` go to `Model.fit`. The sampler
        may also be ``"ml"`` or ``"map"``. Conditions that change only the fit meet the same data.

    Examples
    --------
    >>> import psychobayes as pb
    >>> model = pb.Model(None, pb.IRT("t", list("abcde"), "rasch"))
    >>> truth = {"difficulty": [-1, -0.5, 0, 0.5, 1], "variance": 1}
    >>> study = recovery(model, {"n": [100, 900]}, 3, parameters=truth, sampler="ml", cores=1)
    >>> study.summary()["mean"].xs(("difficulty", "rmse"), level=[1, 2]).is_monotonic_decreasing
    True
    """
    given = dict(zip(_DESIGN, (model, n, parameters, latents, covariates)), fitted=fitted)
    if unknown := set(options) - set(_FITTING):
        raise ModelError(f"recovery has no option {listing(unknown)}. It has {listing(_FITTING)}.")
    cells = crossed(conditions)
    if clash := set(cells[0]) & set(_COLUMNS):
        raise ModelError(f"{listing(clash)} is a column of the results. Rename that condition.")
    takes = {name: set(_arguments(x)) for name, x in given.items()}
    of_data = {"n"}.union(*(takes[name] for name in _DESIGN))
    if idle := set(cells[0]) - of_data - takes["fitted"] - set(_FITTING):
        raise ModelError(
            f"Nothing uses the condition {listing(idle)}. Give model=, parameters= or another "
            "argument as a function with an argument of that name."
        )
    if twice := {name for name, x in (given | options).items() if x is not None} & set(cells[0]):
        raise ModelError(f"{listing(twice)} is both an argument and a condition. Leave one out.")
    for cell in cells:  # a mistake in the design shows at once
        fitted, simulation, _ = _prepared(given, options, np.random.default_rng(0), cell)
        check_same_scale(fitted, simulation.parameters)
    study = run(
        functools.partial(_replicate, given, options),
        conditions,
        replications,
        seed=seed,
        paired=[name for name in cells[0] if name not in of_data],
        folder=folder,
        cores=cores,
        client=client,
        progress=progress,
    )
    return Recovery(**vars(study))


def _arguments(x: Any) -> list[str]:
    return list(inspect.signature(x).parameters) if callable(x) else []


def _prepared(given: dict, options: dict, rng: np.random.Generator, cell: dict) -> tuple:
    own = {
        name: x(**{k: cell[k] for k in _arguments(x) if k in cell}) if callable(x) else x
        for name, x in given.items()
    }
    model, fitted = checked_model(own.pop("model")), own.pop("fitted")
    simulation = simulated(model, rng, cell.get("n", own.pop("n")), **own)
    options = options | {name: cell[name] for name in _FITTING if name in cell}
    if options.get("sampler", "auto") not in (*SAMPLERS, *_OPTIMIZERS):
        raise ModelError(f"sampler= is one of {listing((*SAMPLERS, *_OPTIMIZERS), 10)}.")
    if options.get("sampler") not in _OPTIMIZERS:
        Settings(**options)
    return checked_model(fitted or model, "fitted"), simulation, options


def _replicate(given: dict, options: dict, rng: np.random.Generator, **cell: Any) -> pd.DataFrame:
    fitted, simulation, options = _prepared(given, options, rng, cell)
    model, truth = fitted.with_data(simulation.data), simulation.parameters
    result: Any
    if options.get("sampler") in _OPTIMIZERS:
        result = facing(model, model.optimize(options["sampler"]), truth)
        table = result.summary().rename(columns={"se": "sd"})
    else:
        result = facing(model, model.fit(**options, seed=rng), truth)
        table = result.summary().rename(columns={"mean": "estimate"})
    table = table.loc[table.index.intersection(truth.index), ["estimate", "sd", "lower", "upper"]]
    table = table.rename_axis("name").assign(truth=truth).reset_index()
    table.insert(0, "kind", table.name.str.partition("[")[0])
    return pd.concat([table, _persons(model, result, simulation.latents)], ignore_index=True)


def _persons(model: StudyModel, result: Fit | Estimate, latents: pd.DataFrame) -> pd.DataFrame:
    description, rows = model._description, []
    scores = result.scores(conditioned=True) if description.latents else pd.DataFrame()
    for name in (name for name in description.latents if name in scores and name in latents):
        half = special.ndtri(0.975) * scores[f"{name}_sd"]
        own = {"truth": latents[name], "estimate": scores[name]}
        own |= {"lower": scores[name] - half, "upper": scores[name] + half}
        rows.append({"kind": _SCORE, "name": name, **_statistics(pd.DataFrame(own))})
    found = result.classify() if description.classes else pd.DataFrame()
    for name in (name for name in found if name in latents):
        # A binary attribute comes as the probability of mastery.
        guess = (found[name] > 0.5) * 1 if found[name].dtype.kind == "f" else found[name]
        accuracy = (guess.to_numpy() == latents[name].to_numpy()).mean()
        rows.append({"kind": _CLASS, "name": name, "accuracy": accuracy})
    return pd.DataFrame(rows)


def _covered(rows: pd.DataFrame) -> pd.Series:
    """An estimate without an interval covers nothing."""
    return rows.truth.between(rows.lower, rows.upper).astype(float)


def _statistics(rows: pd.DataFrame) -> pd.Series:
    error = rows.estimate - rows.truth
    varied = len(rows) > 2 and min(rows.truth.std(), rows.estimate.std()) > 1e-9
    correlation = rows.estimate.corr(rows.truth) if varied else np.nan
    found = error.mean(), (error**2).mean(), correlation, _covered(rows).mean()
    return pd.Series(found, ["bias", "mse", "correlation", "coverage"])


def _rooted(summary: pd.DataFrame) -> pd.DataFrame:
    """The root is taken after the mean, and the errors follow by the delta method."""
    own = summary.index.get_level_values("measure") == "mse"
    summary.loc[own, "mean"] = root = summary.loc[own, "mean"] ** 0.5
    summary.loc[own, ["sd", "mc_error"]] = summary.loc[own, ["sd", "mc_error"]].div(
        2 * root, axis=0
    )
    return summary.rename({"mse": "rmse"}, level="measure")
