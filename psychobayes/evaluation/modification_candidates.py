"""The fixed and equal parameters of a model, as candidates for `modifications`."""

import copy
from collections import Counter
from collections.abc import Callable

import numpy as np
from scipy import sparse

from psychobayes._util.arrays import Array
from psychobayes.likelihood import System, systems
from psychobayes.likelihood.latent_responses import SCALES, latent_response
from psychobayes.prediction.scoring import Scorer
from psychobayes.spec import Description, Layout, Parameter, name_of
from psychobayes.spec.parameters import PRIOR_FORM_PREFIX

_ROUNDING = 1e-12  # a smaller change of a log-likelihood is taken as 0


def find_constrained_rows(description: Description) -> list[Parameter]:
    """The rows that are fixed, equal to another, or shared by groups, in either of their forms."""
    uses = Counter(description.source(row.name).name for row in description)

    def is_constrained(name: str) -> bool:
        source = description.source(name)
        is_shared = description[name].group is None and len(description.groups) > 1
        return source.value is not None or uses[source.name] > 1 or is_shared

    return [
        row
        for row in description
        if row.labels
        and not row.hidden
        and any(map(is_constrained, {row.name, row.dual or row.name}))
    ]


def compute_response_sds(scorer: Scorer, system: System, group: str | None) -> dict[str, float]:
    """The SD of each node; and of each item's latent response, in the units of its link."""
    values = scorer.typical
    covariance = system.overall(*system.matrices(values))[1]
    sds = dict(zip(system.nodes, np.sqrt(np.diag(covariance))))
    for item in scorer.layout.description.items.values():
        if isinstance(item.arguments.get("discrimination"), str) and "intercept" in item.arguments:
            weights = latent_response(scorer.layout, system, item, group, values)[0]
            sds[item.name] = SCALES[item.link] * np.sqrt(1 + weights @ covariance @ weights)
    return sds


class ItemReleases:
    """A copy of a model with items in which each constrained measurement parameter has a slot.

    `scorer` holds the same draws in that layout. A candidate is one parameter in one group.
    `units` has the change of each candidate that counts as 1 when standardized.
    """

    def __init__(self, original: Scorer) -> None:
        description = copy.deepcopy(original.layout.description)
        rows = [x for x in find_constrained_rows(description) if _is_releasable(description, x)]
        _remove_working_forms(description)
        for row in rows:
            row.value = None
            row.equal_to = None
            row.derived = False
        layout = Layout(description)
        slots = [original.layout.slots[row.name] for row in layout.rows]
        self.indices = np.array([*slots, Layout.ZERO, Layout.ONE])  # into the original values
        draws = original.draws[..., self.indices]
        self.scorer = Scorer(layout, original.families, draws, original.sample)
        self.values = original.typical[self.indices]
        self._rows = rows
        self.units: dict[str, float] = {}
        # Rows x groups: the index of each candidate, or -1 where the row does not apply.
        self._columns = np.full((len(rows), len(description.groups)), -1)
        for index, (group, system) in enumerate(zip(description.groups, systems(original.layout))):
            sds = compute_response_sds(original, system, group)
            for columns, row in zip(self._columns, rows):
                if row.group in description.scopes(group):
                    columns[index] = len(self.units)
                    name = name_of(row.kind, row.labels, group)
                    self.units[name] = _compute_unit(description, row, sds)

    def compute_scores(
        self, compute_log_likelihoods: Callable[[Array], Array], groups: Array, step: float
    ) -> sparse.csr_array:
        """Persons x candidates: the derivatives of the log-likelihoods, by forward differences."""
        layout = self.scorer.layout
        free = self.values[: len(layout.free)]
        baseline = compute_log_likelihoods(layout.complete(free))
        derivatives = np.empty((len(self._rows), len(groups)))
        for derivative, row in zip(derivatives, self._rows):
            moved = free.copy()
            moved[layout.slots[row.name]] += step * row.typical
            difference = compute_log_likelihoods(layout.complete(moved)) - baseline
            derivative[:] = np.where(np.abs(difference) > _ROUNDING, difference, 0) / (
                step * row.typical
            )
        columns = self._columns[:, groups]
        applies = (columns >= 0) & (derivatives != 0)
        entries = (np.nonzero(applies)[1], columns[applies])
        return sparse.csr_array((derivatives[applies], entries), (len(groups), len(self.units)))


def _list_inputs(row: Parameter) -> list[str]:
    return row.formula.inputs if row.derived and row.formula else []


def _remove_working_forms(description: Description) -> None:
    """Drop the hidden forms of linear rows, which a likelihood would read in their place."""
    linear_rows = [
        row for row in description if row.labels and row.labels[0] not in description.items
    ]
    working = {f"_{row.name}" for row in linear_rows} & description.parameters.keys()
    # Prior forms go too, so that releasing one parameter leaves all others at their values.
    working |= {row.name for row in description if row.kind.startswith(PRIOR_FORM_PREFIX)}
    for name in working:
        del description.parameters[name]
    for row in description:
        if working.intersection(_list_inputs(row)):
            row.derived = False
    description.closures = []
    description.orderings = []


def _is_releasable(description: Description, row: Parameter) -> bool:
    """Whether a row is a measurement parameter, in the form that carries its constraint."""
    sampled_form = description.get_sampled_form(row.name)
    if row.derived and (sampled_form is row or not sampled_form.free):
        return False
    if row.labels[0] in description.measures:
        return row.kind in ("loading", "intercept")
    return row.labels[0] in description.items or row.kind == "step"


def _compute_unit(description: Description, row: Parameter, sds: dict[str, float]) -> float:
    """NaN for a parameter that has no standardized form, such as a probability."""
    owner = row.labels[0]
    if row.kind in ("difficulty", "location") and owner in description.items:
        return sds.get(description.items[owner].latent, np.nan)
    if row.kind in ("intercept", "threshold"):
        return sds.get(owner, np.nan)
    if row.kind in ("discrimination", "loading", "coefficient"):
        return sds.get(owner, np.nan) / (sds.get(row.labels[-1]) or np.nan)
    return np.nan
