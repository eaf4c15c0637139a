"""From one row a response to one row a person."""

import numpy as np
import pandas as pd

from psychobayes.data.cell_values import factorize, fold, tidy
from psychobayes.data.parse_errors import bare
from psychobayes.errors import DataError, listing


def widen(
    frame: pd.DataFrame, person: str, item: str, response: str
) -> tuple[pd.DataFrame, list[str], dict[str, str]]:
    """The wide frame with the columns that are constant within persons; its items; and why the
    other columns are left out."""
    frame = frame[frame.notna().any(axis=1)]
    row, persons = _identify(frame[person])
    column, labels = _identify(frame[item])
    items = [tidy(label) for label in labels]
    repeated = pd.MultiIndex.from_arrays([row, column]).duplicated()
    if repeated.any():
        first = repeated.argmax()
        raise DataError(
            f"Person {persons[row[first]]} has more than one row for item {items[column[first]]!r} "
            f"({repeated.sum()} repeats in all). Keep one, or give each occasion its own item name."
        )
    _check_spelling(person, persons, row, column)
    _check_spelling(item, labels, column, row)
    answers = pd.Categorical(frame[response])
    codes = np.full((len(items), len(persons)), -1, answers.codes.dtype)
    codes[column, row] = answers.codes
    wide = {
        name: pd.Categorical.from_codes(c, dtype=answers.dtype) for name, c in zip(items, codes)
    }

    constant, varying = _constant(
        frame.drop(columns=[person, item, response]), row, persons, "person"
    )
    clashes = set(items) & {person, *constant}
    if clashes:
        raise DataError(f"{listing(clashes)} names both an item and a column. Rename one of them.")
    return pd.concat([pd.DataFrame({person: persons, **wide}), constant], axis=1), items, varying


def features_of(frame: pd.DataFrame, item: str) -> tuple[pd.DataFrame, dict[str, str]]:
    """One row an item, with the columns that are constant within each; and why others are not."""
    frame = frame.dropna(subset=item)
    position, labels = _identify(frame[item])
    features, varying = _constant(frame.drop(columns=item), position, labels, "item")
    return features.set_axis([tidy(label) for label in labels]), varying


def _constant(
    frame: pd.DataFrame, position: np.ndarray, labels: pd.Index, noun: str
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Two spellings of one value are no variation."""
    varying = {}
    for name in frame.columns[(frame.groupby(position).nunique() > 1).any()]:
        column = frame[name]
        if not pd.api.types.is_numeric_dtype(column):
            codes, answers = factorize(column)
            column = pd.Series([x if x is None else fold(x) for x in answers]).take(codes)
        counts = column.groupby(position).nunique()
        if len(where := np.flatnonzero(counts > 1)):
            values = frame[name][position == where[0]].dropna().unique().tolist()
            varying[name] = (
                f"Column {name!r} varies within {noun} {labels[where[0]]}, which has "
                f"{listing(map(repr, values), 4)}. Give each {noun} one value."
            )
    return frame.drop(columns=list(varying)).groupby(position).first(), varying


def _check_spelling(name: str, labels: pd.Index, own: np.ndarray, other: np.ndarray) -> None:
    """Refuse labels that are one when bare, unless they share a cell and so must be distinct."""
    folded = labels.astype(str).map(bare)
    merged = pd.factorize(folded)[0][own]
    if folded.has_duplicates and not pd.MultiIndex.from_arrays([merged, other]).has_duplicates:
        twins = labels[folded == folded[folded.duplicated()][0]]
        raise DataError(
            f"Column {name!r} holds {listing(map(repr, twins))}, which look like one name spelled "
            "in several ways. Spell them alike, or rename one if they are distinct."
        )


def _identify(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Positions and labels, in order of appearance, ignoring stray white space."""
    position, labels = pd.factorize(column)
    if (position < 0).any():
        raise DataError(
            f"Column {column.name!r} is empty in rows {listing(column.index[position < 0])}. "
            "Each response needs its person and its item; fill merged cells with ffill()."
        )
    merged, labels = pd.factorize(pd.Index([tidy(x) if isinstance(x, str) else x for x in labels]))
    return merged[position], labels
