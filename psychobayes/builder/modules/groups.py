"""`Groups`: known groups, and what they hold equal."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from scipy.sparse import csgraph

from psychobayes.builder.base import Draft, Module
from psychobayes.builder.modules.factor import check_sd
from psychobayes.builder.modules.parameter_copies import named_rows, split_rows
from psychobayes.builder.parameter_forms import make_primary, settable
from psychobayes.data import Grouping
from psychobayes.data.cell_values import as_answers, tidy, without
from psychobayes.data.variables import MAX_GROUPS, levels_of
from psychobayes.errors import DataError, ModelError, listing
from psychobayes.spec import Description, Parameter, Prior, name_of
from psychobayes.spec.families import Ordinal

LEVELS = ("configural", "thresholds", "metric", "scalar", "strict")
_RELEASES = {"loading": "variance", "intercept": "mean", "threshold": "mean"}


class Groups(Module):
    """Fits the model in each group, with some parameters equal (Joreskog 1971; Meredith 1993).

    Once equalities set a scale, the means and variances of all groups but the first are freed.

    Parameters
    ----------
    column
        The column that gives each person's group.
    equal
        ``"configural"``: nothing. ``"metric"``: loadings and discriminations. ``"scalar"``: also
        intercepts, and all other parameters of discrete items. ``"strict"``: also residual
        variances. Or a list of kinds and names. For ordinal indicators, ``"thresholds"`` comes
        before ``"metric"``. It frees later groups' intercepts until ``"scalar"``, and their
        residual variances until ``"strict"`` (Wu & Estabrook 2016).
    free
        Exceptions: parameter names, or item names for all of an item's parameters.
    approximate
        Lets the equal loadings, slopes and intercepts differ a little. This is the prior SD of
        the difference between two groups, in standardized units (Muthen & Asparouhov 2013).
    labels
        The groups, the reference first. By default they are sorted, or in a Categorical's order.

    Examples
    --------
    >>> partial = Groups("school", equal="scalar", free=["intercept[x3]"])
    """

    def __init__(
        self,
        column: Hashable,
        equal: str | Iterable[str] | None = None,
        free: str | Iterable[str] = (),
        approximate: float | None = None,
        labels: Sequence[Any] | None = None,
    ) -> None:
        if equal is None or (isinstance(equal, str) and equal not in LEVELS):
            raise ModelError(
                f"Groups needs equal=: one of {', '.join(map(repr, LEVELS))}, or a list of kinds "
                "such as ['loading']."
            )
        self.column = tidy(column)
        self.equal = equal if isinstance(equal, str) else list(equal)
        self.exceptions = [free] if isinstance(free, str) else list(free)
        self.approximate = check_sd(approximate, "approximate=")
        self.labels = None if labels is None else as_answers(labels)

    def name(self, draft: Draft) -> None:
        if draft.description.grouping is not None:
            raise ModelError("A model can have one Groups module. Combine the columns into one.")
        draft.description.grouping = self._grouping(draft)

    def relate(self, draft: Draft) -> None:
        ordinal = {n for n, item in draft.description.items.items() if item.family == Ordinal.name}
        if self.equal == "thresholds" and not ordinal:
            raise ModelError(
                "equal='thresholds' is for pb.Factor(..., ordered=True). Use 'metric'."
            )
        if self.equal in LEVELS[1:-1] or (self.equal == "strict" and self.exceptions):
            draft.structure.unfolded |= ordinal

    def split(self, draft: Draft) -> None:
        description = draft.description
        shared = self._shared(draft)
        later = _released(description, shared) if isinstance(self.equal, str) else set()
        if description.classes and (self.approximate or description.latents):
            raise ModelError(
                "With classes, Groups takes no approximate= and no continuous latent variables. "
                f"Let the group predict the class: pb.Regression('{description.classes.name} ~ "
                f"C({self.column})')."
            )
        loose = {
            name
            for name in shared
            if self.approximate and description[name].lower == -math.inf and description[name].free
        }
        if self.approximate and not loose:
            raise ModelError("approximate= needs loadings, slopes or intercepts that are equal.")
        _check_links(draft, shared)
        # As in lavaan, only equal= frees later groups' means and variances; labels do not.
        kinds = {description[name].kind for name in shared if description[name].value is None}
        released = {_RELEASES.get(kind) for kind in kinds}
        if later and self.equal in LEVELS[1:3]:  # free intercepts leave the means nothing to do
            released.discard("mean")
            draft.firm |= {name for name in draft.conventions if name.startswith("mean[")}
        first = {name for name in draft.firm if description[name].kind in released}
        # Values that a family or a growth curve fixes are the same everywhere.
        given = (row for row in description if row.value is not None)
        shared |= {r.name for r in given if r.kind == "loading" or r.labels[0] in description.items}
        shared |= {row.name for row in description if row.hidden and row.value is not None}
        shared -= draft.varying | later
        varying = {row.name for row in description if not row.derived} - shared | loose
        commons = [_common(description[name]) for name in description.parameters if name in loose]
        split_rows(draft, varying, description.group_labels, first)
        for name, group in product(later, description.groups[1:]):
            description[description.in_group(name, group)].value = None
        for common in commons:
            name = name_of(common.kind.removesuffix("_mu"), common.labels)
            copies = [description.in_group(name, group) for group in description.groups]
            draft.near.append((copies, self.approximate, common))

    def _grouping(self, draft: Draft) -> Grouping:
        responses = draft.responses
        labels = (
            draft.earlier.grouping.labels
            if draft.earlier and draft.earlier.grouping
            else self.labels
        )
        if responses is None:
            if labels is None:
                raise ModelError("Without data, Groups needs labels=, a list of the groups.")
            return Grouping(self.column, labels, (1 / len(labels),) * len(labels))
        labels = tuple(without(labels or levels_of(responses, self.column), ()))
        if not 2 <= len(labels) <= MAX_GROUPS:
            raise DataError(
                f"Column {self.column!r} has {len(labels)} groups; it needs 2 to {MAX_GROUPS}."
            )
        grouping = Grouping(
            self.column, labels, missing=responses.missing_by_name.get(self.column, ())
        )
        codes = grouping.encode(responses)
        for label, count in zip(labels, np.bincount(codes, responses.counts, len(labels))):
            if count < 2:
                raise DataError(
                    f"Group {label!r} of column {self.column!r} has {count:g} persons. Correct its "
                    "spelling, merge it with another, or drop it."
                )
        sizes = np.bincount(codes, responses.counts * responses.weights, len(labels))
        return replace(grouping, shares=tuple((sizes / sizes.sum()).tolist()))

    def _shared(self, draft: Draft) -> set[str]:
        description, structure = draft.description, draft.structure
        selector = description.selector()
        indicators = {o for (o, _), (kind, _) in structure.paths.items() if kind == "loading"}
        indicators |= {name for name, part in structure.components.items() if part in indicators}
        indicators |= structure.profiled
        if isinstance(self.equal, str):
            rows = [
                row
                for row in description
                if _level(description, row, indicators) <= LEVELS.index(self.equal)
            ]
        else:
            rows = [row for name in self.equal for row in settable(selector.rows(name))]
            for row in rows:
                make_primary(description, row)
        draft.varying |= named_rows(description, self.exceptions)
        return {row.name for row in rows if not row.derived} - draft.varying


def _level(description: Description, row: Parameter, indicators: set[str]) -> int:
    """The first of `LEVELS` at which this row is equal across groups."""
    if row.kind == "threshold":
        return 1
    if row.kind == "loading" or "discrimination" in (row.kind, row.labels[0]):
        return 2
    if row.labels[0] in description.items and row.kind.startswith(("residual_", "coefficient")):
        return 4 if row.kind == "residual_variance" else len(LEVELS)
    classes = description.classes
    variables = {*description.latents, *description.measures, *description.components.values()}
    if row.kind == "step" or row.labels[0] not in variables | (
        {classes.name, *classes.variables} if classes else set()
    ):
        return 3  # it belongs to items, or to what explains them
    if row.labels[0] in indicators and row.kind in ("intercept", "residual_variance"):
        return 3 if row.kind == "intercept" else 4
    return len(LEVELS)


def _released(description: Description, shared: set[str]) -> set[str]:
    """The intercepts and variances of ordinal items that equal thresholds identify."""
    found = set()
    for item in description.items.values():
        intercept, variance = (name_of(k, [item.name]) for k in ("intercept", "residual_variance"))
        if variance in description.parameters:
            equal = sum(name_of("threshold", (item.name, k)) in shared for k in item.boundaries)
            tied = shared.issuperset([intercept, str(item.slope(item.latent))])
            found |= {intercept} if equal else set()
            found |= {variance} if equal > 1 or (equal and tied) else set()
    return found - shared


def _check_links(draft: Draft, shared: set[str]) -> None:
    """Refuse groups that equal parameters cannot link, or that lack data for their own."""
    description = draft.description
    if draft.responses is None:
        return
    sample, names = description.encode(draft.responses), [*description.items, *description.measures]
    seen = np.column_stack([sample.codes >= 0, ~np.isnan(sample.values)])
    answered = np.array(
        [seen[sample.groups == n].any(axis=0) for n in range(len(description.group_labels))]
    )
    own = {row.labels[0] for row in description if row.free and row.name not in shared}
    own -= {name for name, item in description.items.items() if item.unseen}
    for group, name in ((description.group_labels[g], names[n]) for g, n in np.argwhere(~answered)):
        if name in own:
            raise DataError(
                f"Group {group!r} has no answers to {name!r}, but has parameters of its own for "
                "it. Hold them equal across groups, or leave the item out."
            )
    for latent in description.latents:
        linking = {
            description[name].labels[0]
            for name in shared
            if latent in description[name].units | description[name].shifts
        }
        linking |= {n for n, item in description.items.items() if item.source in linking}
        common = answered[:, np.isin(names, list(linking))].astype(int)
        count, part = csgraph.connected_components(common @ common.T)
        if common.size and count > 1:
            apart = [group for group, k in zip(description.groups, part) if k != part[0]]
            raise ModelError(
                f"Groups {listing(apart)} share no items of {latent!r} with the first, "
                "so nothing puts them on one scale. Add common items, or drop Groups if they are "
                "random samples of one population."
            )


def _common(row: Parameter) -> Parameter:
    """The value around which the groups' copies of a row lie."""
    return Parameter(f"{row.kind}_mu", row.labels, prior=row.prior, units=dict(row.units))


def set_approximate_priors(draft: Draft) -> None:
    description = draft.description
    for names, sd, common in draft.near:
        rows = [description[member] for member in names]
        for row in (
            row for row in rows if row.derived or (row.own_prior and row.name not in draft.small)
        ):
            raise ModelError(
                f"{row.name} is approximately equal across groups, which is its prior. Remove the "
                "other prior or constraint, or list it under free=."
            )
        fixed = [row.value for row in rows if row.value is not None]
        size = sd * rows[0].typical
        if not fixed:
            common.prior = rows[0].prior
            common.typical = rows[0].typical
            common.start = rows[0].start
            common.own_prior = True
            description.add(common)
        for row in rows:
            centre, spread = (fixed[0], size) if fixed else (common.name, size / math.sqrt(2))
            row.prior, row.own_prior = Prior("Normal", mu=centre, sigma=spread), True
