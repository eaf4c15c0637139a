"""Names the cause when a frame looks like a file that pandas was told to read wrongly."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import pandas as pd

from psychobayes.data.cell_values import Answer, as_answer, tidy
from psychobayes.errors import DataError, listing, suggestion

_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas"}
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+")
_STRAY = re.compile(r"\x1b\[[\d;]*m|</?[a-zA-Z][^<>]*>|\*\*|\x00|(?<!\d)\s|\s(?!\d)|[.,;]+$")
_MISSING_MARKS = {".", "..", "-", "--", "?", "*", "na", "n/a", "n.a.", "nan", "null", "missing"}


def check_separator(frame: pd.DataFrame) -> None:
    """Refuse a frame whose lines were never split into columns."""
    if frame.shape[1] != 1:
        return
    header = str(frame.columns[0])
    # Decimal commas split such lines, and pandas makes an index of their first parts.
    cells = [*frame.index[:20], *frame.iloc[:20, 0]]
    for separator, name in _SEPARATORS.items():
        if separator in header and any(separator in str(cell) for cell in cells):
            raise DataError(
                f"The data are one column full of {name}, {header[:40]!r}: the file was read with "
                f"the wrong separator. Read it with pd.read_csv(..., sep={separator!r})."
            )


def absent_column(frame: pd.DataFrame, name: str) -> DataError:
    """The error for a column that the frame lacks."""
    top = frame.head(10).reset_index().to_numpy()
    # A name that is a number, or that recurs, is more likely an answer than a header.
    if isinstance(as_answer(name), str) and sum(tidy(cell) == name for cell in top.ravel()) == 1:
        return DataError(
            f"The data have no column {name!r}, but that name stands in one of the first rows: a "
            "title row was read as the header. Read the file with skiprows= or header=."
        )
    return DataError(f"The data have no column {name!r}. {suggestion(name, frame.columns)}")


def check_case(column: pd.Series) -> None:
    """A rare spelling of a label is a slip. A common one, as in AA, Aa and aa, may be meant."""
    counts = column.value_counts()
    spelled = counts[counts > 0].groupby(lambda x: tidy(x) if isinstance(x, str) else "").sum()
    for _, own in spelled.groupby(str.casefold):
        if (own > max(0.2 * own.sum(), 2)).sum() > 1:
            raise DataError(
                f"Column {column.name!r} often holds each of {listing(map(repr, own.index))}, "
                "which differ only in case. Spell them alike, or rename them if they are distinct."
            )


def bare(label: str) -> str:
    """The label without case, markup or stray marks. Signs, as in A+ and A-, stay."""
    return (_STRAY.sub("", unicodedata.normalize("NFKC", label)) or label).casefold()


def check_twins(column: str, labels: Iterable[Answer]) -> None:
    """Refuse labels that are one when bare."""
    seen: dict[str, str] = {}
    for label in (label for label in labels if isinstance(label, str)):
        if (first := seen.setdefault(bare(label), label)) != label:
            raise DataError(
                f"Column {column!r} holds {first!r} and {label!r}, which look like one label "
                "spelled in two ways. Spell them alike, or rename one if they are distinct."
            )


def check_decimal(column: str, text: str) -> None:
    """Refuse a number that was read as text for its decimal comma."""
    if _DECIMAL_COMMA.fullmatch(text):
        raise DataError(
            f"Column {column!r} holds {text!r}, a number with a decimal comma. "
            "Read the file with pd.read_csv(..., decimal=',')."
        )


def check_labels_among_codes(column: str, labels: Sequence[Answer]) -> None:
    """Raise for words among numbers or option letters, as a labeled missing code leaves them.

    ``labels`` are sorted, or in a Categorical's order. A word in the first position is exempt,
    because scales such as "never", 2, 3, "always" are labeled only at their anchors.
    """
    codes = [label for label in labels if not isinstance(label, str) or len(label) == 1]
    words = [
        label
        for label in labels
        if isinstance(label, str) and len(label) > 2 and not any(map(str.isdigit, label))
    ]
    if not words or len(codes) < max(len(words), 2) or labels[0] in words:
        return
    raise DataError(
        f"Column {column!r} holds {listing(map(repr, words))} among the codes {listing(codes)}. "
        f"If that means no response, use pb.Responses(frame, missing={words}), or a dict by column "
        "for a covariate or group. If it is a valid value, list all values under categories=."
    )


def check_text(column: str, answers: Iterable[Answer]) -> None:
    """Refuse text that is a misread number, a header, or a mark for a missing answer."""
    for text in (answer for answer in answers if isinstance(answer, str)):
        check_decimal(column, text)
        if text.casefold().replace("\u2019", "'") in _MISSING_MARKS or text.startswith("#"):
            raise DataError(
                f"Column {column!r} holds {text!r}, which looks like a missing answer. "
                f"If so, use pb.Responses(frame, missing=[{text!r}]). If it is an item's "
                "answer, list all possible answers under categories=."
            )
        if column.startswith("Unnamed: "):
            raise DataError(
                f"Column {column!r} has no name and holds text such as {text!r}: a title row was "
                "probably read as the header. Read the file with skiprows= or header=."
            )
