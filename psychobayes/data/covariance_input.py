"""Detects a covariance or correlation matrix that was passed in place of the persons' data."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.data.cell_values import tidy
from psychobayes.errors import DataError

_MAX_EXTRA_ROWS = 5  # such as the means, SDs and sample sizes
_SYMMETRY_TOLERANCE = 0.011  # on the correlation scale, for tables printed with two decimals


def check_not_covariance_matrix(
    frame: pd.DataFrame, columns: Sequence[str], allow_integers: bool = False
) -> None:
    """Raise if any of ``columns`` belongs to a full or triangular covariance matrix.

    With ``allow_integers``, a matrix of integers counts as response patterns.
    """
    for matrix in _find_square_blocks(frame):
        if not matrix.columns.isin(columns).any():
            continue
        values = matrix.to_numpy(float, na_value=np.nan)
        if allow_integers and not (np.nan_to_num(values, posinf=0, neginf=0) % 1).any():
            continue
        if _is_covariance_matrix(values) or _is_covariance_matrix(values.T):
            raise DataError(
                f"The data look like a covariance or correlation matrix of {len(values)} "
                "variables. Model needs the raw data, with one row per person: pass the frame "
                "from which the matrix was computed."
            )


def _find_square_blocks(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Blocks whose rows are labeled as the columns, and the first rows of a nearly square frame."""
    max_rows = frame.shape[1] + _MAX_EXTRA_ROWS
    is_short = len(frame) <= max_rows
    top = frame.head(max_rows)
    # Matrices that are stacked by group have the variable names in their last index level.
    label_candidates = [top.index.get_level_values(-1)]
    if not is_short and pd.api.types.is_numeric_dtype(label_candidates[0]):
        return
    if is_short:
        label_candidates += [column for _, column in top.select_dtypes(exclude="number").items()]
    numeric = top.loc[:, ~top.columns.duplicated()].select_dtypes("number")
    for labels in label_candidates:
        labeled = numeric.set_axis([tidy(label) for label in labels])
        labeled = labeled[~labeled.index.duplicated()]
        names = numeric.columns.intersection(labeled.index)
        if len(names) >= 2 and not pd.api.types.is_numeric_dtype(labels):
            yield labeled.loc[names, names]
    if is_short and 3 <= numeric.shape[1] <= len(numeric):
        yield numeric.head(numeric.shape[1])


def _is_covariance_matrix(values: Array) -> bool:
    """Whether the lower triangle holds covariances, and the upper one mirrors it or is empty."""
    has_variance = np.isfinite(np.diag(values))
    values = values[np.ix_(has_variance, has_variance)]
    variances = np.diag(values)
    if has_variance.mean() < 2 / 3 or not (variances > 0).all():
        return False
    correlations = values / np.sqrt(np.outer(variances, variances))
    lower_indices = np.tril_indices(len(values), -1)
    is_filled = np.isfinite(correlations[lower_indices])
    lower = correlations[lower_indices][is_filled]
    upper = correlations.T[lower_indices][is_filled]
    is_symmetric = not (np.abs(lower - upper) > _SYMMETRY_TOLERANCE).any()
    is_triangular = not np.nan_to_num(upper).any()
    in_range = len(lower) > 0 and np.abs(lower).max() <= 1 + _SYMMETRY_TOLERANCE
    return bool(in_range and (is_symmetric or is_triangular))
