"""p-values as text. One that would round to 0 is printed as an upper bound."""

import math

import pandas as pd

_SMALLEST_PRINTED = 0.001


def format_p_value(p_value: float, replicate_count: int | None = None) -> str:
    """Three decimals, or a bound such as ``"< 0.001"``; empty for NaN.

    A two-sided Monte Carlo p-value from ``replicate_count`` replicates resolves nothing below
    2 / ``replicate_count``, so that is its bound.

    >>> format_p_value(0.004), format_p_value(1e-9), format_p_value(0.0, 200)
    ('0.004', '< 0.001', '< 0.01')
    """
    if math.isnan(p_value):
        return ""
    if p_value >= _SMALLEST_PRINTED:
        return f"{p_value:.3f}"
    if replicate_count is None:
        return f"< {_SMALLEST_PRINTED}"
    return f"< {math.ceil(2000 / replicate_count) / 1000:g}"


def format_p_statement(p_value: float, replicate_count: int | None = None) -> str:
    """A p-value for a title.

    >>> format_p_statement(0.25), format_p_statement(0.0, 200)
    ('p = 0.250', 'p < 0.01')
    """
    text = format_p_value(p_value, replicate_count) or "undefined"
    return f"p {text}" if text.startswith("<") else f"p = {text}"


def format_p_columns(table: pd.DataFrame, replicate_count: int | None = None) -> pd.DataFrame:
    """A copy of ``table`` for printing, with its columns ``p_value`` and ``adjusted`` as text."""
    columns = {
        name: [format_p_value(p_value, replicate_count) for p_value in table[name]]
        for name in ("p_value", "adjusted")
        if name in table
    }
    return table.assign(**columns)
