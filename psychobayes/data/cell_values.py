"""Cell values in one canonical form, so that their type and spelling do not change a fit."""

import math
import numbers
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from psychobayes.errors import DataError

type Answer = int | float | str

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b")) | {ord("\u2212"): "-"}
_BOOLEANS = {"false": 0, "true": 1}


def tidy(label: object) -> str:
    """Text without stray white space or invisible characters."""
    if isinstance(label, float) and label.is_integer():  # an empty cell makes labels floats
        label = int(label)
    return " ".join(unicodedata.normalize("NFC", str(label)).translate(_INVISIBLE).split())


def as_answer(value: Any) -> Answer | None:
    """A number where the value spells one, else tidy text; None for an empty cell."""
    if isinstance(value, bool | np.bool_ | numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        number = float(value)
        return None if math.isnan(number) else int(number) if number.is_integer() else number
    if pd.isna(value) is True:
        return None
    text = tidy(value)
    if _NUMBER.fullmatch(text):
        return as_answer(float(text))
    return _BOOLEANS.get(text.casefold(), text or None)


def as_answers(values: Any) -> tuple[Answer, ...]:
    """One value or several, as a tuple of answers."""
    several = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    answers = map(as_answer, values if several else [values])
    return tuple(answer for answer in answers if answer is not None)


def fold(answer: Answer) -> Answer:
    """What two answers share when they are the same category."""
    return answer.casefold() if isinstance(answer, str) else answer


def without(answers: Iterable[Answer | None], unwanted: Iterable[Answer]) -> list[Answer]:
    """The distinct answers that are not among the unwanted, each in its first spelling."""
    dropped = set(map(fold, unwanted))
    kept: dict[Answer, Answer] = {}
    for answer in answers:
        if answer is not None and fold(answer) not in dropped:
            kept.setdefault(fold(answer), answer)
    return list(kept.values())


def in_order(answers: Iterable[Answer]) -> list[Answer]:
    """Numbers by size, then text by the alphabet, capitals first."""
    return sorted(answers, key=lambda answer: (isinstance(answer, str), fold(answer), answer))


def factorize(column: pd.Series) -> tuple[np.ndarray, list[Answer | None]]:
    """Each cell's position in a list of the column's answers; empty cells point at a last None."""
    try:
        position, distinct = pd.factorize(column)
    except TypeError as error:
        raise DataError(
            f"Column {column.name!r} has cells that are not single values ({error}). "
            "Put one number or label in each cell."
        ) from None
    return position, [*map(as_answer, distinct), None]
