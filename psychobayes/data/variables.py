"""Continuous variables, covariates, groups and clusters, read from columns."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.data import parse_errors
from psychobayes.data.cell_values import Answer, as_answers, factorize, fold, in_order, without
from psychobayes.data.covariance_input import check_not_covariance_matrix
from psychobayes.data.encoded_data import Sample
from psychobayes.data.responses import Responses
from psychobayes.errors import DataError, listing

MAX_GROUPS = 100
MAX_WEIGHT_SPREAD = 0.1
_USUAL_MISSING_CODES = (-9999, -999, -99, -9, 9, 77, 88, 98, 99, 999, 9999)


def levels_of(responses: Responses, column: str) -> tuple[Answer, ...]:
    """The values that occur: in a Categorical's order, or else sorted."""
    series, missing = responses.column(column), responses.missing_by_name.get(column, ())
    seen = in_order(without(factorize(series)[1], missing))
    parse_errors.check_twins(column, seen)
    parse_errors.check_case(series)
    if not all(isinstance(answer, str) for answer in seen):
        parse_errors.check_text(column, seen)
        if column not in responses.categories and not isinstance(series.dtype, pd.CategoricalDtype):
            parse_errors.check_labels_among_codes(column, seen)
    if not isinstance(series.dtype, pd.CategoricalDtype):
        return tuple(seen)
    declared = as_answers(series.dtype.categories)
    return tuple(without(declared, without(declared, seen)))


def _level_codes(
    responses: Responses, column: str, levels: tuple[Answer, ...], missing: tuple[Answer, ...]
) -> Array:
    """Each row's position among the levels, or -1."""
    position, answers = factorize(responses.column(column))
    missing += responses.missing_by_name.get(column, ())
    unknown = without(answers, levels + missing)
    if unknown:
        raise DataError(
            f"Column {column!r} holds {listing(map(repr, unknown))}, but the model knows only "
            f"{listing(map(repr, levels))}. Correct the value, or fit a model that includes it."
        )
    lookup = {fold(level): n for n, level in enumerate(levels)}
    return np.array([-1 if x is None else lookup.get(fold(x), -1) for x in answers])[position]


@dataclass(frozen=True)
class Part:
    """A numeric column; or, with `levels`, the indicator of one of its values."""

    column: str
    missing: tuple[Answer, ...] = ()
    levels: tuple[Answer, ...] = ()
    level: int = 0
    item: bool = False  # so that a list of missing codes for all items applies

    def codes(self, responses: Responses) -> Array:
        return _level_codes(responses, self.column, self.levels, self.missing)

    def read(self, responses: Responses) -> Array:
        if self.item and responses.holds_wrong(self.column):
            raise DataError(
                f"{self.column!r} is continuous, so it has no wrong answer. Give wrong= as a dict "
                "of the discrete items."
            )
        if self.levels:
            codes = self.codes(responses)
            return np.where(codes < 0, np.nan, codes == self.level)
        listed = responses.missing if self.item else responses.missing_by_name
        return responses.numbers(self.column, self.missing + listed.get(self.column, ()))


@dataclass(frozen=True)
class Measure:
    """A continuous observed variable: the product of its parts.

    The model is conditional on an `exogenous` one, and takes its sample moments as they are.
    """

    parts: tuple[Part, ...]
    mean: float = 0.0
    sd: float = 1.0
    exogenous: bool = False
    droppable: bool = False  # rows in which this covariate is missing are left out
    moments: tuple[tuple[float, ...], ...] = ()  # by group: its mean, then its covariances

    def read(self, responses: Responses) -> Array:
        return np.prod([part.read(responses) for part in self.parts], axis=0)

    def described(self, name: str, values: Array, responses: Responses) -> Measure:
        """With the mean and SD of these values, which must be fit to model."""
        check_not_covariance_matrix(responses.frame, [part.column for part in self.parts])
        seen = ~np.isnan(values) & (responses.counts > 0)
        x, weights = values[seen], (responses.counts * responses.weights)[seen]
        if not len(x) or x.min() == x.max():
            problem = f"is {x[0]:g} for everyone" if len(x) else "has no values"
            raise DataError(f"Column {name!r} {problem}. Leave it out of the model.")
        if name not in responses.categories and len(self.parts) == 1:
            check_missing_codes(name, x, self.parts[0].item)
        mean = np.average(x, weights=weights)
        # The SD scales default priors, which must also suit the persons with small weights.
        counts = responses.counts[seen] * (weights > 0)
        sd = np.cov(x, fweights=counts, ddof=0) ** 0.5
        return replace(self, mean=float(mean), sd=float(sd))


def check_missing_codes(name: str, values: Array, item: bool, mend: str = "") -> None:
    """Refuse a usual missing code that stands apart from the other values."""
    ends = values.min(), values.max()
    for code in (code for code in _USUAL_MISSING_CODES if code in ends):
        alike = [other for other in _USUAL_MISSING_CODES if abs(other) > 9 and other * code > 0]
        rest = np.unique(values[~np.isin(values, [code, *alike])])
        if len(rest) < 2:
            continue
        rating = item and len(rest) <= 7 and not (rest % 1).any()
        if np.abs(rest - code).min() > (1.5 if rating else max(0.45 * np.ptp(rest), 1.5)):
            mend = mend or (
                "If that means no answer, use pb.Responses(frame, "
                f"missing={[code] if item else {name: [code]}}). If it is real, give the column's "
                f"range as categories={{{name!r}: [lowest, highest]}}."
            )
            raise DataError(
                f"Column {name!r} holds {code}, far from its other values ({rest[0]:g} to "
                f"{rest[-1]:g}). {mend}"
            )


@dataclass(frozen=True)
class Grouping:
    """Known groups. The first is the reference."""

    column: str
    labels: tuple[Answer, ...]
    shares: tuple[float, ...] = ()
    missing: tuple[Answer, ...] = ()

    def encode(self, responses: Responses) -> Array:
        codes = _level_codes(responses, self.column, self.labels, self.missing)
        if (codes < 0).any():
            raise DataError(
                f"Column {self.column!r} gives no group for rows "
                f"{listing(responses.frame.index[codes < 0])}. Fill them in or drop those rows."
            )
        return codes


def cluster_codes(responses: Responses, column: str) -> Array:
    position, answers = factorize(responses.column(column))
    codes = pd.factorize(pd.Series([x if x is None else fold(x) for x in answers], dtype=object))[0]
    empty = codes[position] < 0
    if empty.any():
        raise DataError(
            f"Column {column!r} gives no cluster for rows {listing(responses.frame.index[empty])}. "
            "Fill them in or drop those rows."
        )
    return codes[position]


def check_clusters(sample: Sample, between: dict[int, str], sampled: bool) -> None:
    """Groups, cluster-level variables and, nearly, weights must be constant within a cluster."""
    if (sample.weighted and not sampled) or (sample.counts != 1).any():
        raise DataError(
            "A two-level model takes one row a person, and weights only with discrete items. Drop "
            "counts and weights."
        )
    means = pd.Series(sample.weights).groupby(sample.clusters).transform("mean")
    if (spread := float((sample.weights - means).std(ddof=0))) > MAX_WEIGHT_SPREAD:
        raise DataError(
            f"Each cluster has one weight, but these vary within clusters by {spread:.0%} of their "
            f"mean; the limit is {MAX_WEIGHT_SPREAD:.0%}. Give the model each cluster's mean, "
            "with whatever made them differ as a predictor, and give pb.Survey the persons' own."
        )
    columns = {name: sample.values[:, n] for n, name in between.items()}
    frame = pd.DataFrame(columns | {"The group": sample.groups})
    varying = frame.groupby(sample.clusters).nunique(dropna=False) > 1
    for name in varying.columns[varying.any()]:
        rows = sample.index[sample.clusters == varying[name].idxmax()]
        raise DataError(
            f"{name} varies within a cluster, as in rows {listing(rows, 4)}. Give it one value a "
            "cluster; a variable that varies within clusters must be in the within model too."
        )
