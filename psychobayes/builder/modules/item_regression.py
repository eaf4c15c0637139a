"""Item parameters explained by the items' features (Fischer 1973; De Boeck & Wilson 2004)."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.builder.base import Draft, as_names
from psychobayes.builder.design_terms import DesignTerm, build_terms, describe_part
from psychobayes.builder.parameter_forms import make_primary
from psychobayes.data import Part, Responses
from psychobayes.data.cell_values import fold, tidy
from psychobayes.data.variables import Measure
from psychobayes.errors import DataError, ModelError, listing
from psychobayes.spec import Description, Formula, Parameter, Prior, Term

KINDS = ("difficulty", "location", "discrimination")
EACH_ITEM = "item"

type Columns = Callable[[Responses], list[tuple[str, tuple[Part, ...]]]]


def explain(
    draft: Draft, kind: str, features: pd.DataFrame | None, columns: Columns, levels: list[str]
) -> None:
    """Make each item's row a sum of coefficients, and of a deviation for each of its ``levels``."""
    description = draft.description
    rows = _rows(description, kind)
    table = _features(draft, kind, features, list(rows))
    parts_by_name = dict(columns(table))
    design = {name: _read(table, parts) for name, parts in parts_by_name.items()}
    _check_rank(kind, design, len(rows))
    model = next(iter(rows.values()))
    terms = build_terms(
        {
            name: tuple(describe_part(part, table) for part in parts)
            for name, parts in parts_by_name.items()
        }
    )
    terms["Intercept"] = DesignTerm((), 1.0)
    draft.item_terms |= {(kind, name): term for name, term in terms.items()}

    def add(role: str, labels: tuple[str, ...], sd: float | None, **settings: object) -> str:
        row = Parameter(role, (kind, *labels), **{"start": 0.0} | settings)  # type: ignore[arg-type]
        row.prior = None if sd is None else Prior("Normal", mu=0, sigma=sd)
        row.units = dict(model.units)
        return description.add(row)

    start = float(kind == "discrimination")
    weights = {
        add("coefficient", ("Intercept",), 3, start=start, shifts=model.shifts): np.ones(len(rows))
    }
    for name, x in design.items():
        scale = terms[name].scale
        weights[add("coefficient", (name,), 2.5 / scale, typical=1 / scale)] = x
    families, residuals = {}, set()
    for level in levels:
        labels = np.array(list(rows)) if level == EACH_ITEM else _labels(table, level)
        spread = Parameter("sd", (kind, level), prior=Prior("HalfNormal", sigma=1.5), lower=0.0)
        description.add(spread)
        for label in dict.fromkeys(labels.tolist()):
            weights[name := add("deviation", (level, label), 1.0)] = 1.0 * (labels == label)
            if level == EACH_ITEM:
                residuals.add(name)
            else:
                families[level, label] = labels == label
    for n, row in enumerate(rows.values()):
        make_primary(description, row)
        if row.dual is not None:
            description[row.dual].dual = None
        row.derived, row.dual, row.value = True, None, None
        row.formula = Formula(
            tuple(Term(float(x[n]), {name: 1}) for name, x in weights.items() if x[n])
        )
    for labels_, members in families.items():
        means = {
            name: float(x[members].mean()) for name, x in weights.items() if name not in residuals
        }
        formula = Formula(tuple(Term(mean, {name: 1}) for name, mean in means.items() if mean))
        add("family_mean", labels_, None, formula=formula, derived=True)


def pool_deviations(description: Description) -> None:
    """Give the deviations their SD, now that it is known whether it is fixed or shared."""
    for row in (row for row in description if row.kind == "deviation"):
        spread = description.find("sd", *row.labels[:2], group=row.group)
        assert spread is not None
        source = description.source(spread.name)
        if source.value == 0:
            raise ModelError(f"{spread.name} is fixed at 0. Leave that term out of the formula.")
        row.prior = Prior("Normal", mu=0, sigma=source.value or source.name)


def _rows(description: Description, kind: str) -> dict[str, Parameter]:
    rows = [row for row in description if row.kind == kind and row.labels[0] in description.items]
    names = [row.labels[0] for row in rows]
    if not rows or len(set(names)) < len(names):
        raise ModelError(
            f"A regression of {kind!r} needs items that have one each: binary items for "
            "'difficulty', or the rsm family for 'location'."
        )
    if any(row.derived and row.dual is None for row in rows):
        raise ModelError(f"{kind!r} already follows from other parameters. Keep one regression.")
    if len({description.items[name].latent for name in names}) > 1:
        raise ModelError(f"A regression of {kind!r} needs items of one trait, and so of one scale.")
    return dict(zip(names, rows))


def _features(
    draft: Draft, kind: str, features: pd.DataFrame | None, items: list[str]
) -> Responses:
    varying: Mapping[str, str] = {}
    if features is None and draft.responses is not None:
        features, varying = draft.responses.features, draft.responses.varying_by_item
    if features is None:
        features = pd.DataFrame(index=items)
    features = features.set_axis(as_names(features.index, "The index of items="))
    if absent := [name for name in items if name not in features.index]:
        raise DataError(
            f"The items' features have no row for {listing(absent)}. Index items= by item name, "
            "as with frame.set_index('item')."
        )
    # A frame of responses needs a column.
    table = Responses(features.loc[items].assign(**{f"({kind})": 1}))
    table.varying = varying
    return table


def _column(table: Responses, name: str) -> pd.Series:
    if name not in table.frame and name not in table.varying:
        raise DataError(
            f"The items have no feature {name!r}, only: {listing(table.columns[:-1]) or 'none'}. "
            "Pass Regression a frame as items=, or use long data in which it is constant by item."
        )
    if (column := table.column(name)).isna().any():
        raise DataError(f"Feature {name!r} is empty for {listing(column.index[column.isna()])}.")
    return column


def _labels(table: Responses, level: str) -> Array:
    """Spellings that differ only in case are one family."""
    first: dict[object, str] = {}
    return np.array([first.setdefault(fold(x), x) for x in map(tidy, _column(table, level))])


def _read(table: Responses, parts: tuple[Part, ...]) -> Array:
    for part in parts:
        _column(table, part.column)
    return Measure(parts, exogenous=True).read(table)


def _check_rank(kind: str, design: dict[str, Array], count: int) -> None:
    columns = [np.ones(count)]
    for name, x in design.items():
        columns.append((x - x.mean()) / (x.std() or 1))
        if np.linalg.matrix_rank(np.array(columns), 1e-8) < len(columns):
            raise DataError(
                f"In the regression of {kind!r}, {name!r} is constant, or follows from the terms "
                "before it. Leave it out."
            )
