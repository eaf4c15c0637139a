"""`Anchor`: puts a new form on an old scale."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import pandas as pd

from psychobayes.builder.base import Draft, Module, as_names
from psychobayes.builder.modules.constraints import fix
from psychobayes.errors import ModelError, listing
from psychobayes.spec import Description, Parameter, name_of
from psychobayes.spec.indicators import find_indicators
from psychobayes.spec.scale_reference import ScaleReference


class Anchor(Module):
    """Fixes the common items at their earlier values, which frees the mean and the variance.

    This is fixed-parameter calibration (Kim 2006): the earlier values count as known. Residual
    variances stay free. The ``scale=`` of plausible values and score tables then refers to the
    source's persons, or to those of the first fit in a chain of anchors. A table or a dict does
    not describe them, so with those ``scale=`` raises `ModelError`.

    Parameters
    ----------
    source
        A fit, an estimate, a table from ``summary()``, or values by parameter name. The latent
        variables must have the same names as in this model.
    items
        The anchor items; by default, all that the source has.

    Examples
    --------
    >>> anchor = Anchor({"discrimination[q1, ability]": 1.2, "difficulty[q1]": -0.4})
    """

    def __init__(self, source: Any, items: Iterable[Hashable] | None = None) -> None:
        self.items = None if items is None else as_names(items, "items= of Anchor")
        self._forms = getattr(source, "families", None)
        if hasattr(source, "summary"):
            fixed = source.parameters["value"].dropna()
            self._values = fixed.to_dict() | _values(source.summary())
        else:
            self._values = _values(source)
        self._references = self._read_references(source)

    def __repr__(self) -> str:
        return f"Anchor({len(self._values)} values, items={self.items})"

    def fix(self, draft: Draft) -> None:
        description = draft.description
        known = [
            *description.items,
            *(n for n, m in description.measures.items() if not m.exogenous),
        ]
        items = self.items or [item for item in known if self._of(item)]
        if not items or not set(items) <= set(known):
            raise ModelError(
                f"The anchor items must be in both the source and this model, which has "
                f"{listing(known)}."
                + f" It lacks {listing(set(items) - set(known))}."
                * bool(items)
            )
        for item in items:
            rows = [row for row in description if row.labels[:1] == (item,) and not row.hidden]
            self._check(draft, item, rows)
            for row in rows:
                self._fix(draft, row)
        # The steps of a rating scale belong to its items.
        steps = {
            n
            for row in description
            if row.derived and row.formula and row.labels[0] in items
            for n in row.formula.inputs
        }
        for row in (
            description[name] for name in sorted(steps) if description[name].kind == "step"
        ):
            self._fix(draft, row)
        for latent in description.latents:
            if find_indicators(description, latent) & set(items):
                self._link_scale(description, latent)

    def _read_references(self, source: Any) -> dict[str, ScaleReference]:
        if not hasattr(source, "_find_references"):
            return {}
        references = source._find_references(compute_moments=True)
        return {latent: ScaleReference(True, x.moments) for latent, x in references.items()}

    def _link_scale(self, description: Description, latent: str) -> None:
        """Record the base population. Anchors from different ones leave it unknown."""
        reference = self._references.get(latent, ScaleReference(anchored=True))
        if description.references.setdefault(latent, reference) != reference:
            description.references[latent] = ScaleReference(anchored=True)

    def _of(self, item: str) -> list[str]:
        return [
            name
            for name in self._values
            if name.partition("[")[2].startswith((f"{item},", f"{item}]", f"{item} |"))
        ]

    def _check(self, draft: Draft, item: str, rows: list[Parameter]) -> None:
        own = draft.description.items.get(item)
        if (
            own
            and self._forms is not None
            and item in self._forms
            and self._forms[item] != f"{own.family} {own.link}"
        ):
            raise ModelError(
                f"Anchor item {item!r} was {self._forms[item]}, but is now {own.family} {own.link}."
            )
        names = {name_of(row.kind, row.labels) for row in rows}
        extra = [
            n
            for n in self._of(item)
            if n not in names and not n.startswith(("residual_", "coefficient"))
        ]
        if extra:
            raise ModelError(
                f"The source has {listing(extra, 3)}, which this model lacks. An anchor item needs "
                "the same family, categories and latent variable, and must not vary by group."
            )

    def _fix(self, draft: Draft, row: Parameter) -> None:
        if row.derived or row.kind.startswith(("residual_", "coefficient")):
            return
        forms = [row] + ([draft.description[row.dual]] if row.dual else [])
        given = [form for form in forms if name_of(form.kind, form.labels) in self._values]
        if given:
            fix(draft, given[0], self._values[name_of(given[0].kind, given[0].labels)])
        elif row.value is None and name_of(row.kind, row.labels) in draft.conventions:
            fix(draft, row, 1.0)  # a summary leaves out its marker
        elif row.value is None:
            raise ModelError(f"The source has no value for {row.name}. Add it, or drop the item.")


class CalibrationAnchor(Anchor):
    """Fixes items that were calibrated on the same persons, so their reporting scale stays."""

    def _read_references(self, source: Any) -> dict[str, ScaleReference]:
        return dict(source._find_references(compute_moments=False))


def _values(table: Any) -> dict[str, float]:
    if isinstance(table, pd.DataFrame):
        columns = [name for name in ("mean", "estimate", "value") if name in table]
        table = table[columns[0]].dropna() if columns else None
    if not isinstance(table, Mapping | pd.Series) or not all(
        isinstance(n, str) for n in dict(table)
    ):
        raise ModelError(
            "Anchor takes a fit, a table indexed by parameter name with a column 'mean', "
            "'estimate' or 'value', or a dict of values."
        )
    return {name: float(value) for name, value in table.items()}
