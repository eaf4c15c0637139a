"""`Ppmc`: predictive checks, as tables and figures."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from psychobayes.errors import check_known
from psychobayes.evaluation.predictive.checks import Check
from psychobayes.results.plots import checks as figures
from psychobayes.results.plots.canvas import finished
from psychobayes.spec import display
from psychobayes.spec.p_values import format_p_columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Ppmc:
    """`table` has one row a check, and ``ppmc[name]`` one for each of its items, pairs or persons.

    An element's ``p_value`` is P(replicated > realized). A check's own allows for the number of its
    elements, and is small when the model fails.
    """

    def __init__(self, checks: dict[str, Check], kind: str) -> None:
        self._checks, self.kind = checks, kind

    @property
    def table(self) -> pd.DataFrame:
        """``extreme`` counts the elements in a 5% tail, and ``worst`` names the most extreme."""
        rows = {}
        for name, check in self._checks.items():
            own = check.table
            tails = 2 * np.minimum(own.p_value, 1 - own.p_value) if check.two_sided else own.p_value
            size = own.z if "z" in own else own.realized - own.replicated
            worst = np.nan_to_num(size.abs() if check.two_sided else size, nan=-np.inf).argmax()
            label = own.index[worst]
            rows[name] = {
                "p_value": check.p_value,
                "elements": int(own.p_value.count()),
                "extreme": int((tails < 0.05).sum()),
                "worst": ", ".join(map(str, label if isinstance(label, tuple) else [label]))
                * (check.of != "total"),
                "realized": own.realized.iloc[worst],
                "replicated": own.replicated.iloc[worst],
            }
        return pd.DataFrame.from_dict(rows, "index").rename_axis("check")

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self._check(name).table.copy()

    def plot(self, check: str | None = None) -> Figure:
        """Realized against replicated values: of every check as a whole, or within the one named.

        Pairs make a heat map, and items a row each.
        """
        if check is None or self._check(check).of == "total":
            return finished(
                figures.overview({check: self._check(check)} if check else self._checks)
            )
        return finished(figures.elements(check, self._check(check)))

    def _check(self, name: str) -> Check:
        check_known([name], self._checks, "These results have no check")
        return self._checks[name]

    def _title(self) -> str:
        return f"Predictive checks, with {self.kind} p-values"

    def _format_table(self) -> pd.DataFrame:
        counts = [check.replicate_count for check in self._checks.values()]
        return format_p_columns(self.table, min(counts)) if counts else self.table

    def __repr__(self) -> str:
        return f"{self._title()}\n{self._format_table().to_string(float_format='{:.3f}'.format)}"

    def _repr_html_(self) -> str:
        return display.html_table(self._format_table(), self._title())
