"""Reads and checks a Q-matrix, and finds the profiles that a hierarchy allows."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.builder.base import as_names
from psychobayes.builder.modules.probability_tables import check_profiles
from psychobayes.data.cell_values import tidy
from psychobayes.errors import DataError, ModelError, listing, suggestion

MAX_ATTRIBUTES = 16
MAX_PER_ITEM = 8


def read_q_matrix(q_matrix: Any) -> pd.DataFrame:
    """Items x attributes, true where the item needs the attribute."""
    if not isinstance(q_matrix, pd.DataFrame):
        raise DataError("The Q-matrix is a DataFrame indexed by item, one column an attribute.")
    q = q_matrix.apply(pd.to_numeric, errors="coerce")
    q.index = pd.Index(as_names(q.index, "The index of the Q-matrix"))
    q.columns = pd.Index(as_names(q.columns, "The list of the Q-matrix's columns"))
    for row, column in np.argwhere(~q.isin([0, 1]).to_numpy())[:1]:
        name, cell = q.columns[column], q_matrix.iloc[row, column]
        raise DataError(
            f"Column {name!r} of the Q-matrix holds {cell!r} for item {q.index[row]!r}, but cells "
            f"must be 0 or 1. If that column names the items, use q_matrix.set_index({name!r}); "
            "if empty cells mean 0, use q_matrix.fillna(0)."
        )
    q = q.astype(bool)
    needed, twins = q.sum(axis=1), q.columns[q.T.duplicated(keep=False)]
    problems = {
        "Items {} need no attribute. Give each one, or drop them.": q.index[needed == 0],
        "No item needs the attributes {}. Drop them.": q.columns[~q.any()],
        "The same items need {}, so nothing can tell those attributes apart. Merge them.": twins,
        f"Items {{}} need more than the limit of {MAX_PER_ITEM} attributes. Merge some.": q.index[
            needed > MAX_PER_ITEM
        ],
    }
    for message, names in problems.items():
        if len(names):
            raise ModelError("In the Q-matrix: " + message.format(listing(names)))
    return q


def possible_profiles(latent: str, attributes: list[str], hierarchy: Mapping[Any, Any]) -> Array:
    """Profiles x attributes. ``hierarchy`` gives each attribute's prerequisites."""
    needs = {
        tidy(a): as_names(b, f"The prerequisites of {a!r}", True) for a, b in hierarchy.items()
    }
    for name in (name for a, b in needs.items() for name in (a, *b) if name not in attributes):
        raise ModelError(f"The Q-matrix has no attribute {name!r}. {suggestion(name, attributes)}")
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        raise ModelError(f"The attributes {listing(error.args[1])} require each other.") from None
    if not needs or len(attributes) > MAX_ATTRIBUTES:
        check_profiles(latent, 2 ** len(attributes))
    profiles = np.indices([2] * len(attributes)).reshape(len(attributes), -1).T
    for later, earlier in ((a, name) for a, b in needs.items() for name in b):
        own, other = (profiles[:, attributes.index(name)] for name in (later, earlier))
        profiles = profiles[own <= other]
    check_profiles(latent, len(profiles))
    return profiles
