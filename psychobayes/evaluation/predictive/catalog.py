"""The discrepancies by name, a user's own, and which of them suit a model."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError, listing, suggestion
from psychobayes.evaluation.predictive import (
    moment_discrepancies,
    residual_discrepancies,
    response_discrepancies,
)
from psychobayes.evaluation.predictive.completion import Completion
from psychobayes.evaluation.predictive.discrepancy import Discrepancy
from psychobayes.evaluation.predictive.replicates import Data, Replicator
from psychobayes.likelihood.gaussian.moments import is_normal


class Own(Discrepancy):
    needs, two_sided, drawn = "variables", True, True
    comparison = "completed"

    def __init__(self, source: Replicator, function: Callable[..., Any]) -> None:
        super().__init__(source)
        self.function, layout = function, source.layout
        self.names = [row.name for row in layout.description if not row.hidden]
        self.slots = layout.index(self.names)
        first = self._raw(source.given(source.observed, source.scorer.spread(1)[0], None))
        if isinstance(first, pd.Series) or np.size(first) > 1:
            self.of, self.labels = "value", pd.Series(first).index

    def _raw(self, data: Data) -> Any:
        assert data.values is not None
        if "frame" not in data.shared:
            data.shared["frame"] = data.frame()
        found = self.function(
            data.shared["frame"].copy(), pd.Series(data.values[self.slots], self.names)
        )
        if np.ndim(found) > 1 or np.asarray(found).dtype.kind not in "fiub":
            raise ModelError("A check of your own must return a number, or a Series of numbers.")
        return found

    def __call__(self, data: Data) -> Array:
        found = self._raw(data)
        found = np.ravel(found.reindex(self.labels) if isinstance(found, pd.Series) else found)
        if len(found) != len(self.labels):
            raise ModelError("A check of your own must return equally many numbers each time.")
        return found.astype(float)


CHECKS: dict[str, type[Discrepancy]] = {
    "chi_square": moment_discrepancies.ChiSquare,
    "srmr": moment_discrepancies.SRMR,
    "score_distribution": response_discrepancies.ScoreDistribution,
    "pattern_frequency": response_discrepancies.PatternFrequency,
    "sgddm": response_discrepancies.SGDDM,
    "item_fit": response_discrepancies.ItemFit,
    "item_total": response_discrepancies.ItemTotal,
    "group_difference": response_discrepancies.GroupDifference,
    "mean": moment_discrepancies.Mean,
    "sd": moment_discrepancies.SD,
    "skewness": moment_discrepancies.Skewness,
    "kurtosis": moment_discrepancies.Kurtosis,
    "clustering": moment_discrepancies.Clustering,
    "correlation": moment_discrepancies.Correlation,
    "odds_ratio": response_discrepancies.OddsRatio,
    "bivariate_residual": response_discrepancies.BivariateResidual,
    "q3": response_discrepancies.Q3,
    "smbc": response_discrepancies.SMBC,
    "person_fit": response_discrepancies.PersonFit,
}
# These replace the checks of the same name when the item data are sparse.
SPARSE_CHECKS: dict[str, type[Discrepancy]] = {
    "sgddm": residual_discrepancies.SGDDM,
    "item_fit": residual_discrepancies.ItemFit,
    "group_difference": residual_discrepancies.GroupDifference,
    "bivariate_residual": residual_discrepancies.BivariateResidual,
    "q3": residual_discrepancies.Q3,
    "smbc": residual_discrepancies.SMBC,
    "person_fit": residual_discrepancies.PersonFit,
}


def available(source: Replicator, prior: bool) -> dict[str, type[Discrepancy]]:
    """Under a draw from the prior, the data would fail any check that depends on the draw."""
    description = source.description
    normal = (
        {"srmr": moment_discrepancies.NormalSRMR, "person_fit": moment_discrepancies.Distance}
        if is_normal(description) and not prior
        else {}
    )
    kinds = {name: kind for name, kind in (CHECKS | normal).items() if not (prior and kind.drawn)}
    has = {
        "items": len(source.items) > 1,
        "measures": moment_discrepancies.modelled(source)[1].any(),
        "normal": is_normal(description),
        "variables": len(source.names) > 1,
        "clusters": description.cluster is not None,
    }
    return {
        name: kind
        for name, kind in kinds.items()
        if has[kind.needs]
        and (kind is not response_discrepancies.GroupDifference or description.grouping)
    }


def chosen(completion: Completion, checks: Any, prior: bool) -> dict[str, Discrepancy]:
    """From names and functions; or by default, those that suit the model."""
    source = completion.source
    description = source.description
    known = available(source, prior)
    if completion.is_sparse and not prior:
        known = {name: SPARSE_CHECKS.get(name, kind) for name, kind in known.items()}
    if checks is None:
        skip = set() if description.traits else {"sgddm", "item_total", "odds_ratio", "q3", "smbc"}
        skip |= set() if description.classes else {"pattern_frequency", "bivariate_residual"}
        skip |= (
            set()
            if moment_discrepancies.modelled(source)[1].any() or description.measures
            else {"srmr", "correlation"}
        )
        skip |= {"skewness", "kurtosis"} if is_normal(description) else set()
        skip |= set() if prior else {"mean", "sd"}
        checks = [name for name in known if name not in skip]
    if not isinstance(checks, Mapping):
        listed = [checks] if isinstance(checks, str) or callable(checks) else list(checks)
        checks = {
            own if isinstance(own, str) else getattr(own, "__name__", str(own)): own
            for own in listed
        }
        if len(checks) < len(listed) or not checks:
            raise ModelError(
                "checks= takes different names and functions, or a dict of them by name."
            )
    for own in (own for own in checks.values() if not callable(own) and own not in known):
        hint = f"It has {listing(known, 20)}." if own in CHECKS else suggestion(own, known)
        raise ModelError(f"This model has no check {own!r}. {hint}")
    discrepancies: dict[str, Discrepancy] = {}
    for name, check in checks.items():
        if callable(check):
            discrepancies[str(name)] = Own(completion.get_replicator(Own.comparison), check)
        else:
            kind = known[check]
            discrepancies[str(name)] = kind(completion.get_replicator(kind.comparison))
    return discrepancies
