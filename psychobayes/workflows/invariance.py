"""Whether a model measures alike in several groups: as a whole, and item by item."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from psychobayes.data.cell_values import tidy
from psychobayes.errors import ModelError, check_known
from psychobayes.evaluation import dif
from psychobayes.results.fit import Fit
from psychobayes.results.plots import checks
from psychobayes.results.plots.canvas import finished
from psychobayes.spec import Description, display
from psychobayes.spec.p_values import format_p_columns
from psychobayes.workflows.comparisons import Comparison, difference, on_same_units
from psychobayes.workflows.protocols import FittableModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def invariance(
    description: Description, grouped: Callable[[str], FittableModel], options: dict[str, Any]
) -> Comparison:
    ordinal = [item for item in description.items.values() if item.family == "ordinal"]
    # With under four categories, equal thresholds restrict nothing.
    levels = ["configural", *["thresholds"] * any(len(item.boundaries) > 2 for item in ordinal)]
    models = {level: grouped(level) for level in (*levels, "metric", "scalar", "strict")}
    statuses = [model.parameters.status for model in models.values()]
    counts = [int((status == "free").sum()) for status in statuses]
    # A level that changes nothing, or only restates the one before, is left out.
    kept = [level for level, n, before in zip(models, counts, [-1, *counts]) if n != before]
    fits = {level: models[level].fit(**options) for level in kept}
    found, rows = on_same_units(fits), {}
    for level, before in zip(kept, [None, *kept]):
        table = found[level].table()
        gap, se = difference(found[level], found[before], "loo") if before else (np.nan, np.nan)
        rows[level] = {
            "parameters": table.parameters["loo"],
            **table.estimate[["dic", "waic", "loo"]],
            "difference": gap,
            "difference_se": se,
        }
        with contextlib.suppress(ModelError):
            rows[level] |= fits[level].fit_indices()["mean"][["rmsea", "cfi", "tli"]].to_dict()
    table = pd.DataFrame(list(rows.values()), pd.Index(kept, name="equal"))
    table["high_k"] = [found[level].table().high_k["loo"] for level in kept]
    return Comparison(table.assign(converged=[fit.converged for fit in fits.values()]), fits)


class Dif:
    """What `Model.dif` found. Each group is compared with the first.

    Attributes
    ----------
    table
        One row an item and group. ``signed`` is the group's mean advantage in expected score at
        equal traits, and ``unsigned`` its root mean square (Nye & Drasgow 2011), both in SDs of
        the item and with 95% limits. ``flagged`` holds the false discovery rate at 5%.
    groups
        Each group's mean and SD, where the first group's are 0 and 1.
    fit
        The model in which the groups share no slope or location.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit = fit
        self.table, self.groups, self._aligned = dif.dif(fit._scorer)

    def plot(self, items: Any = None) -> Figure:
        """Expected scores in each group, for all items or those named. Flagged ones are marked."""
        names = list(self._aligned) if items is None else [tidy(name) for name in np.ravel(items)]
        check_known(names, self._aligned, "The model has no item")
        theta, scorer = np.linspace(-3, 3, 41), self.fit._scorer
        flagged = self.table.flagged.groupby("item").any()
        named = {
            name: (
                " *" * int(flagged[name]),
                [dif.curves(scorer, name, x, theta)[0] for x in self._aligned[name]],
            )
            for name in names
        }
        return finished(checks.dif_curves(named, theta, scorer.layout.description.group_labels))

    def _title(self) -> str:
        warning = "" if self.fit.converged else "; the fit has NOT converged"
        first = self.fit._layout.description.group_labels[0]
        return (
            f"DIF against {first}: {self.table.flagged.sum()} of {len(self.table)} flagged{warning}"
        )

    def __repr__(self) -> str:
        table = format_p_columns(self.table).to_string(float_format="{:.3f}".format)
        return f"{self._title()}\n{table}"

    def _repr_html_(self) -> str:
        return display.html_table(format_p_columns(self.table), self._title())
