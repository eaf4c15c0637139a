"""Gives groups, or classes, their own copies of rows."""

from collections.abc import Container, Iterable
from dataclasses import replace
from functools import partial

from psychobayes.builder.base import Draft
from psychobayes.data.cell_values import tidy
from psychobayes.spec import Description, Ordering, name_of


def named_rows(description: Description, names: Iterable[str]) -> set[str]:
    """The rows, in both forms, that parameter names or the names of whole items mean."""
    selector, found = description.selector(), set()
    for name in names:
        if tidy(name) in description.items or tidy(name) in description.measures:
            rows = [row for row in description if row.labels[:1] == (tidy(name),)]
        else:
            rows = selector.rows(name)
        found |= {form for row in rows for form in (row.name, row.dual) if form}
    return found


def split_rows(
    draft: Draft, varying: set[str], labels: list[str], first: Container[str] = ()
) -> None:
    """Replace each of these rows, and all that follows from it, by a copy for each label.

    The firm conventions in ``first`` hold for the first label only.
    """
    description, varying = draft.description, _with_dependants(draft.description, varying)
    rows, description.parameters = description.parameters, {}

    def scope(name: str, label: str) -> str | None:
        earlier = rows[name].group
        return ", ".join(filter(None, (earlier, label))) if name in varying else earlier

    def own(name: str, label: str) -> str:
        return name_of(rows[name].kind, rows[name].labels, scope(name, label))

    def needed(names: Iterable[str]) -> list[str]:
        return labels if varying.intersection(names) else labels[:1]

    for name, row in rows.items():
        for label in needed([name]):
            new = replace(row, group=scope(name, label), units=dict(row.units))
            if row.dual is not None and (name in varying) != (row.dual in varying):
                new.dual, new.formula = None, row.formula if row.derived else None
            elif row.dual is not None:
                new.dual = own(row.dual, label)
            if new.formula is not None and (
                name in varying or varying.isdisjoint(new.formula.inputs)
            ):
                new.formula = new.formula.renamed(partial(own, label=label))
            elif new.formula is not None:
                new.formula = new.dual = None
            description.add(new)
    description.orderings = [
        Ordering([own(n, label) for n in o.names], o.slope and own(o.slope, label), o.intrinsic)
        for o in description.orderings
        for label in needed(o.names)
    ]
    description.closures = [
        replace(closure, names=[own(name, label) for name in closure.names])
        for closure in description.closures
        for label in needed(closure.names)
    ]
    scales = [name for name in draft.conventions if not name.startswith("mean[")]
    draft.conventions = {
        own(name, label): draft.conventions[name]
        for names in (scales, [name for name in draft.conventions if name not in scales])
        for label in labels
        for name in names
    }
    draft.firm = {own(n, g) for n in draft.firm for g in (labels[:1] if n in first else labels)}
    draft.freed = {own(name, label) for name in draft.freed for label in labels}
    draft.small = {own(name, label): sd for name, sd in draft.small.items() for label in labels}


def _with_dependants(description: Description, varying: set[str]) -> set[str]:
    varying = {name for name in varying if not description[name].derived}
    for closure in (c for c in description.closures if not c.slack and varying & set(c.names)):
        varying |= set(closure.names)
    derived = [(row.name, row.formula.inputs) for row in description if row.derived and row.formula]
    while grown := {name for name, inputs in derived if varying.intersection(inputs)} - varying:
        varying |= grown
    return varying
