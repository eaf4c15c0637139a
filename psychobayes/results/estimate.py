"""`Estimate`: the peak of the marginal likelihood or of the posterior."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Never

import numpy as np
import pandas as pd
from scipy import special
from threadpoolctl import threadpool_limits

from psychobayes._util.arrays import Array
from psychobayes.errors import doubt, listing
from psychobayes.evaluation import standardization
from psychobayes.inference.density import Posterior
from psychobayes.inference.point_estimation import find_maximum
from psychobayes.inference.postprocessing.label_switching import Labels
from psychobayes.inference.postprocessing.sign_alignment import orient
from psychobayes.inference.weighting.adjustment import adjust_estimate
from psychobayes.prediction.scoring import Classifier
from psychobayes.results import tables
from psychobayes.results.fit import Fit
from psychobayes.results.result import Result
from psychobayes.spec import Layout
from psychobayes.spec.families import Families

_STEP = 1e-6
_ZERO_PROBABILITY = 1e-4


class Estimate(Result):
    """Point estimates, with standard errors from the observed information. See `Model.optimize`."""

    def __init__(self, objective: Posterior, families: Families, start: Array, method: str) -> None:
        self.method, self._objective, layout = method, objective, objective.layout
        self._used = layout.ancestry(objective.likelihood.inputs)
        with threadpool_limits(1), np.errstate(divide="ignore"):  # the log Jacobian at a boundary
            maximum = find_maximum(objective, start)
            x = maximum.mode.x
            factor = maximum.gaussian.factor
            if objective.sample.weighted:
                adjustment = adjust_estimate(objective, maximum.gaussian)
                ratios = np.linalg.norm(adjustment.factor, axis=1) / np.linalg.norm(factor, axis=1)
                maximum = replace(
                    maximum,
                    standard_errors=maximum.standard_errors * ratios,
                    is_stationary=maximum.is_stationary & adjustment.converged,
                )
                x = adjustment.center
                factor = adjustment.factor
            lost = maximum.find_irregular_slots()
            # The peak, a step along each axis of its uncertainty, and one in each lost parameter.
            steps = _STEP * np.vstack([0 * x, factor.T, np.eye(len(x))[lost]])
            free = orient(objective, start, objective.chart.forward(x + steps)[0])[0]
        labels = Labels(layout)
        free, orders = labels.relabel(free)
        self._around = layout.complete(free)
        self.free_parameters = len(self._used & set(range(len(x))))
        super().__init__(layout, families, objective.likelihood.sample, self._around[None, :1])
        self.log_likelihood = float(objective.likelihood(self._around[0])[0])
        is_replicated = maximum.mode.starts > 1 or not layout.description.class_labels[1:]
        self.converged = is_replicated and not len(lost)
        if len(lost):
            slots = labels.map_slots(lost, [order[0] for order in orders])
            names = _format_names(layout, slots, self._around[0])
            doubt(
                f"There is no finite, unique peak in {names}, as when everyone gives the same "
                "answer, a variance or a probability is at its lower bound, or an inequality "
                "binds. Those have no SE; use fit().",
                stacklevel=3,
            )
        if not is_replicated:
            doubt(
                f"Only one start reached the best log-likelihood, {self.log_likelihood:.3f}, so a "
                "higher maximum may exist. Use fewer classes, or fit().",
                stacklevel=3,
            )

    def summary(
        self, kind: str | list[str] | None = None, standardized: bool = False
    ) -> pd.DataFrame:
        """One row a parameter: ``estimate``, ``se``, and the 95% Wald limits."""
        if standardized:
            return self._table(self._standardized(self._around, kind))
        slots = {
            row.name: self._layout.slots[row.name] for row in tables.select(self._layout, kind)
        }
        used = [name for name, slot in slots.items() if self._layout.ancestry([slot]) & self._used]
        return self._table({name: self._around[:, slots[name]] for name in used})

    def r_squared(self) -> pd.DataFrame:
        """The share of each explained variable's variance that its paths account for."""
        return self._table(standardization.r_squared(self._layout, self._around))

    def shares(self, by: str | None = None) -> pd.DataFrame:
        """The population's share by class, by attribute, or with ``by="profile"`` by profile."""
        return self._table(Classifier(self._scorer).shares(self._around, by))

    def __getattr__(self, name: str) -> Never:
        why = " It needs draws: use model.fit() in place of optimize()." * hasattr(Fit, name)
        raise AttributeError(f"An Estimate has no {name!r}.{why}")

    def _turned(self, turn: Callable[[Array], Array]) -> Estimate:
        other, layout = copy.copy(self), self._layout
        other._around = layout.complete(turn(self._around[:, : len(layout.free)]))
        Result.__init__(other, layout, self._scorer.families, self._sample, other._around[None, :1])
        return other

    def _table(self, named: dict[str, Array]) -> pd.DataFrame:
        """Standard errors by the delta method."""
        around, axes = np.column_stack(list(named.values())), len(self._layout.free)
        estimate, slopes = around[0], (around[1:] - around[0]) / _STEP
        se = np.linalg.norm(slopes[:axes], axis=0)
        se[(slopes[axes:] != 0).any(axis=0)] = np.nan
        half = special.ndtri(0.975) * se
        columns = {
            "estimate": estimate,
            "se": se,
            "lower": estimate - half,
            "upper": estimate + half,
        }
        return pd.DataFrame(columns, index=pd.Index(list(named), name="parameter"))

    def __repr__(self) -> str:
        verdict = "" if self.converged else ", NOT converged"
        return f"{self.method.upper()} estimate, log-likelihood {self.log_likelihood:.3f}{verdict}"


def _format_names(layout: Layout, slots: Array, values: Array) -> str:
    """The names of ``slots``. A simplex's coordinates stand for its members that are 0."""
    reported = dict.fromkeys(slots.tolist())
    for kind, members in layout.closures:
        zeros = members[values[members] < _ZERO_PROBABILITY].tolist()
        if kind == "simplex" and zeros and not reported.keys().isdisjoint(members.tolist()):
            reported = {slot: None for slot in reported if slot not in members}
            reported |= dict.fromkeys(zeros)
    return listing(layout.rows[slot].name.lstrip("_") for slot in reported)
