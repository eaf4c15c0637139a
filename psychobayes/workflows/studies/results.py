"""`Study`: the replications' results, and their means with Monte Carlo errors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from psychobayes.errors import check_known
from psychobayes.results.plots import studies
from psychobayes.results.plots.canvas import finished
from psychobayes.spec import display
from psychobayes.spec.p_values import format_p_columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STATUSES = DONE, UNCONVERGED, FAILED, INTERRUPTED = "done", "not converged", "failed", "interrupted"


@dataclass(frozen=True, repr=False)
class Study:
    """`table` has every row that a replication returned; `outcomes` has one row a replication.

    Both begin with the conditions, ``replication`` and ``status``. Summaries use every result,
    converged or not.
    """

    table: pd.DataFrame
    outcomes: pd.DataFrame
    conditions: list[str]
    labels: list[str]  # the columns of `table` that say what a row is of

    def counts(self) -> pd.DataFrame:
        """How the replications of each condition ended."""
        flags = pd.DataFrame({status: self.outcomes.status == status for status in STATUSES})
        counts = grouped(self.outcomes[self.conditions].join(flags), self.conditions).sum()
        return counts if counts[INTERRUPTED].any() else counts.drop(columns=INTERRUPTED)

    def summary(self) -> pd.DataFrame:
        """Each measure's mean, SD and Monte Carlo error, over the replications that gave it."""
        keys = [*self.conditions, *self.labels]
        return averaged(self.table.drop(columns="status"), keys)

    def plot(self, measure: str | list[str] | None = None) -> Figure:
        """One panel a measure: the mean in each condition, with two Monte Carlo errors."""
        return self._plot(self.summary(), measure)

    def __repr__(self) -> str:
        table = format_p_columns(self.summary()).to_string(
            float_format="{:.3f}".format, max_rows=60
        )
        return f"{self._title()}\n{table}"

    def _repr_html_(self) -> str:
        return display.html_table(format_p_columns(self.summary()), self._title())

    def _title(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts().sum().items())
        return f"{len(self.outcomes):,} replications: {counts}"

    def _plot(self, summary: pd.DataFrame, measure: str | list[str] | None) -> Figure:
        known = summary.index.unique("measure").tolist()
        wanted = known if measure is None else [measure] if isinstance(measure, str) else measure
        check_known(wanted, known, "There is no measure")
        return finished(studies.means(summary, wanted))


def grouped(table: pd.DataFrame, keys: list[str]) -> Any:
    return table.groupby(keys or pd.Series("all", table.index), sort=False, dropna=False)


def averaged(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The rows of one replication are not independent, so they are averaged first."""
    each = grouped(table, [*keys, "replication"]).mean().astype(float)
    each = each.rename_axis(columns="measure").stack().dropna()
    columns = {"mean": "mean", "sd": "std", "mc_error": "sem", "replications": "count"}
    return each.groupby([*keys, "measure"], sort=False, dropna=False).agg(**columns)
