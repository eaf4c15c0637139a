"""`Fix`, `Free`, `Equal` and `Order`: edits to rows, by parameter name."""

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from psychobayes.builder.base import Draft, Module
from psychobayes.builder.parameter_forms import make_primary, settable
from psychobayes.errors import ModelError
from psychobayes.spec import Description, Ordering, Parameter
from psychobayes.spec.parameters import COVARIANCES


class _Constraint(Module):
    def __init__(self, *names: float | str | Iterable[str]) -> None:
        self.names: list[Any] = [
            name
            for given in names
            for name in (given if isinstance(given, list | tuple | pd.Index) else [given])
        ]

    def claim(self, description: Description, least: int) -> list[Parameter]:
        selector = description.selector()
        rows = {row.name: row for name in self.names for row in settable(selector.rows(name))}
        if len(rows) < least:
            raise ModelError(f"{self!r} needs at least {least} parameters, and names {len(rows)}.")
        return [claim(description, row) for row in rows.values()]


def claim(description: Description, row: Parameter) -> Parameter:
    make_primary(description, row)
    row.constrained = True
    return row


class Fix(Module):
    """Hold parameters at known values. A specific name overrides a general one.

    If the values set a latent variable's scale or origin, its variance or mean is freed.

    >>> known = Fix({"guessing": 0.25, "difficulty[item1]": 0})
    """

    def __init__(self, values: Mapping[str, float] | pd.Series) -> None:
        if not isinstance(values, Mapping | pd.Series):
            raise ModelError("Fix takes a dict of values, such as Fix({'guessing': 0.25}).")
        self.values = dict(values.items())
        for name, value in self.values.items():
            if not isinstance(value, numbers.Real) or not math.isfinite(value):
                raise ModelError(f"{name} must be fixed at a finite number, not at {value!r}.")

    def fix(self, draft: Draft) -> None:
        selector = draft.description.selector()
        values = {
            row.name: float(self.values[pattern])
            for pattern in sorted(self.values, key=selector.specificity)
            for row in settable(selector.rows(pattern))
        }
        for name, value in values.items():
            fix(draft, draft.description[name], value)


def fix(draft: Draft, row: Parameter, value: float) -> None:
    description = draft.description
    if row.name in draft.freed:
        raise ModelError(f"{row.name} is both fixed and freed. Remove one of the two.")
    source = description.source(row.name)
    is_requested = source.constrained or source.name in draft.applied
    if is_requested and source.value not in (None, value):
        raise ModelError(f"{row.name} is fixed at both {source.value:g} and {value:g}.")
    if not source.lower <= value <= source.upper:
        raise ModelError(
            f"{row.name} cannot be {value:g}: it lies between "
            f"{source.lower:g} and {source.upper:g}."
        )
    if value == 0 and row.kind in COVARIANCES and row.derived and row.equal_to is None:
        return fix(draft, description[str(row.dual)], 0.0)  # zeros are kept as correlations
    claim(description, row)
    source.value, source.constrained = value, True


class Free(_Constraint):
    """Estimate parameters that are fixed by default.

    >>> one_slope = Free("discrimination[item3]")
    """

    def free(self, draft: Draft) -> None:
        selector = draft.description.selector()
        for row in (row for name in self.names for row in settable(selector.rows(name))):
            if row.dual is None:
                make_primary(draft.description, row)
            for form in {row.name, row.dual or row.name}:
                draft.description[form].value = None
                draft.freed.add(form)


class Equal(_Constraint):
    """Make parameters one and the same.

    >>> common_slope = Equal("discrimination")
    """

    def equate(self, draft: Draft) -> None:
        equate(draft.description, self.claim(draft.description, least=2))


def equate(description: Description, rows: list[Parameter]) -> None:
    sources = {source.name: source for source in (description.source(row.name) for row in rows)}
    first, *rest = sources.values()
    for row in rest:
        if row.value is not None and first.value not in (None, row.value):
            raise ModelError(f"{first.name} and {row.name} are fixed apart, so cannot be equal.")
        first.value = first.value if row.value is None else row.value
        first.lower, first.upper = max(first.lower, row.lower), min(first.upper, row.upper)
        row.equal_to, row.value = first.name, None


class Order(_Constraint):
    """Keep parameters in increasing order. Their priors are restricted to that order.

    A number at either end is a limit.

    >>> harder = Order("difficulty[item1]", "difficulty[item2]")
    >>> positive = Order(0, "coefficient[y, x]")
    """

    def order(self, draft: Draft) -> None:
        names = list(self.names)
        low = names.pop(0) if names and isinstance(names[0], numbers.Real) else -math.inf
        high = names.pop() if names and isinstance(names[-1], numbers.Real) else math.inf
        rows = Order(*names).claim(
            draft.description, least=1 if len(names) < len(self.names) else 2
        )
        for source in (draft.description.source(row.name) for row in rows):
            source.lower, source.upper = max(source.lower, low), min(source.upper, high)
            source.constrained = True
        if len(rows) > 1:
            draft.description.orderings.append(Ordering([row.name for row in rows]))
