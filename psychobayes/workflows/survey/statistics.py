"""Statistics of a population: from weights to sets x estimates."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.builder import Regression
from psychobayes.builder.base import Draft
from psychobayes.errors import DataError, ModelError, listing, suggestion
from psychobayes.workflows.survey.design import Survey
from psychobayes.workflows.survey.least_squares import LeastSquares

PERCENTILES = (5, 25, 50, 75, 95)

type Values = dict[str, Array]  # sets x persons, by variable


class Statistic(NamedTuple):
    labels: list[tuple[str, str]]  # of each estimate: its variable and its name
    of: Callable[[Array], Array]  # NaN where these weights leave an estimate undefined
    # For a regression: weights -> each person's multiplier in each estimate, persons x estimates.
    compute_influence: Callable[[Array], Array] | None = None


def _mean(x: Array, at: Any) -> tuple[list[str], Callable]:
    return ["mean"], lambda w: (x @ w / w.sum())[:, None]


def _sd(x: Array, at: Any) -> tuple[list[str], Callable]:
    x = x - x.mean()
    squares = x**2

    def compute_sd(w: Array) -> Array:
        variance = squares @ w / w.sum() - (x @ w / w.sum()) ** 2
        return np.sqrt(variance.clip(0))[:, None]

    return ["sd"], compute_sd


def _percentiles(x: Array, at: Any) -> tuple[list[str], Callable]:
    """The least value with that share of the weight at or below it."""
    points = _increasing(PERCENTILES if at is None else at, "percents, such as [10, 50, 90]")
    if points[0] <= 0 or points[-1] >= 100 or points[-1] < 1:
        raise ModelError(f"at= takes percents between 0 and 100, such as 50, not {at!r}.")
    order = np.argsort(x, axis=1)
    x = np.take_along_axis(x, order, axis=1)

    def of(w: Array) -> Array:
        wanted = points / 100 * w.sum() * (1 - 1e-12)
        return np.array([own[np.searchsorted(np.cumsum(w[n]), wanted)] for own, n in zip(x, order)])

    return [f"{point:g}%" for point in points], of


def _shares(x: Array, at: Any) -> tuple[list[str], Callable]:
    """A value on a cut is in the level above it."""
    cuts = _increasing(at, "the levels' cuts, such as [400, 475, 550]")
    levels, middle = np.digitize(x, cuts), (f"{a:g} to {b:g}" for a, b in pairwise(cuts))
    return [
        f"below {cuts[0]:g}",
        *middle,
        f"{cuts[-1]:g} and above",
    ], lambda w: np.array([np.bincount(own, w, len(cuts) + 1) for own in levels]) / w.sum()


def _increasing(at: Any, what: str) -> Array:
    points = np.ravel(at)
    if (
        points.dtype.kind not in "iuf"
        or not len(points)
        or not (np.diff([*points, np.inf]) > 0).all()
    ):
        raise ModelError(f"at= takes increasing {what}, not {at!r}.")
    return points


NAMED = {"mean": _mean, "sd": _sd, "percentiles": _percentiles, "shares": _shares}


def named(name: Any, values: Values, at: Any) -> Statistic:
    if name not in NAMED:
        raise ModelError(
            f"There is no statistic {name!r}. {suggestion(name, NAMED)} A formula such as "
            "'math ~ ses', or a function, also serves."
        )
    parts = {variable: NAMED[name](x, at) for variable, x in values.items()}
    labels = [(variable, label) for variable, (own, _) in parts.items() for label in own]
    return Statistic(labels, lambda w: np.hstack([of(w) for _, of in parts.values()]))


class Formula:
    """Weighted least squares. Plausible values may stand on either side."""

    def __init__(self, text: str, survey: Survey, variables: list[str]) -> None:
        data = survey.data
        regression, draft = Regression(text), Draft(data)
        if regression.levels:
            raise ModelError("pool() fits no random terms: the Survey allows for the clusters.")
        draft.structure.latents.update(dict.fromkeys(variables))
        self.outcomes = regression.outcomes
        self.terms = dict(
            own for term in regression.terms for own in regression.columns(draft, term)
        )
        parts = {part for own in self.terms.values() for part in own}
        self.read = {
            part: part.read(data) if part.levels else survey.numbers(part.column)
            for part in parts
            if part.column not in variables
        }
        self.observed = {y: survey.numbers(y) for y in self.outcomes if y not in variables}
        self.variables = [x for x in variables if x in {*self.outcomes, *(p.column for p in parts)}]
        self.complete = ~np.isnan(
            [np.zeros(len(data)), *self.read.values(), *self.observed.values()]
        ).any(axis=0)

    def __call__(self, values: Values, rows: Array) -> Statistic:
        known = {name: x[rows] for name, x in self.observed.items()} | values
        sets = len(next(iter(values.values())))
        columns = []
        for parts in self.terms.values():
            column: Any = 1.0
            for part in parts:
                column = column * (
                    self.read[part][rows] if part in self.read else known[part.column]
                )
            columns.append(np.atleast_2d(column))
        # Without plausible predictors, all sets share one design.
        x = np.stack(np.broadcast_arrays(np.ones((1, len(rows))), *columns), axis=-1)
        y = np.stack(
            [np.broadcast_to(known[name], (sets, len(rows))) for name in self.outcomes], -1
        )
        regression = LeastSquares(x, y)
        if not regression.has_full_rank:
            raise DataError(
                f"Among {listing(self.terms)}, one is constant or follows from the others, overall "
                "or in a group of by=. Leave it out."
            )
        labels = [(y, x) for y in self.outcomes for x in ("intercept", *self.terms)]
        return Statistic(labels, regression.estimate, regression.compute_influence)

    def find_partitions(self, rows: Array) -> list[Array]:
        """Each person's category, for each categorical or binary predictor."""
        partitions: dict[str, Array] = {}
        for part, column in self.read.items():
            categories, codes = np.unique(column[rows], return_inverse=True)
            if len(categories) == 2:
                partitions[part.column] = partitions.get(part.column, 0) + codes * (part.level + 1)
        return list(partitions.values())


def own(function: Callable[..., Any], values: Values, columns: pd.DataFrame) -> Statistic:
    frames = [columns.assign(**dict(zip(values, x))) for x in zip(*values.values())]
    name, labels = getattr(function, "__name__", "statistic"), list[Any]()

    def one(frame: pd.DataFrame, w: Array) -> Array:
        found = function(frame.copy(deep=False), pd.Series(w, frame.index))
        if np.ndim(found) > 1 or np.asarray(found).dtype.kind not in "fiub":
            raise ModelError(
                "A statistic of your own must return a number, or a Series of numbers."
            )
        found = pd.Series(found, dtype=float) if np.ndim(found) else pd.Series({name: float(found)})
        labels[:] = labels or found.index
        return found.reindex(labels).to_numpy()

    one(frames[0], np.ones(len(columns)))
    return Statistic(
        [("", str(label)) for label in labels], lambda w: np.array([one(x, w) for x in frames])
    )
