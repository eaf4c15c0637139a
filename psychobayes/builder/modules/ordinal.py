"""Decides which observed variables are ordinal."""

import pandas as pd

from psychobayes.builder.base import Draft
from psychobayes.data import MAX_CATEGORIES
from psychobayes.spec.families import Ordinal


def is_declared_ordinal(draft: Draft, name: str) -> bool:
    """Whether a column is an ordered Categorical. New data follow the model that they are for."""
    earlier = draft.earlier
    if earlier is not None and name in earlier.items:
        return earlier.items[name].family == Ordinal.name
    if earlier is not None and name in earlier.measures:
        return False
    if draft.responses is None or name not in draft.responses.frame:
        return False
    dtype = draft.responses.column(name).dtype
    return isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)


def has_few_values(draft: Draft, name: str) -> bool:
    """Whether a column has at most `MAX_CATEGORIES` distinct values, and they repeat."""
    responses = draft.responses
    if responses is None or name not in responses.frame:
        return False
    person_count = responses.counts @ responses.column(name).notna().to_numpy()
    return bool(len(responses.answers(name)) <= min(MAX_CATEGORIES, person_count / 2))


def format_ordinal_outcome_error(name: str, cause: str, remedy: str) -> str:
    return (
        f"{name!r} is ordinal, because {cause}, but it loads on no factor. Ordinal outcomes are "
        f"not supported. To model it as continuous, {remedy}."
    )


def format_categorical_outcome_error(name: str) -> str:
    remedy = f"replace it with numbers, such as frame[{name!r}].cat.codes"
    remedy += f".where(frame[{name!r}].notna())"
    return format_ordinal_outcome_error(name, "it is an ordered Categorical", remedy)
