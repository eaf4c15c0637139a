"""Recognizes growth curves by their fixed loadings, in `Growth` and in `Syntax` alike."""

from collections import defaultdict

import numpy as np

from psychobayes.builder.base import Draft
from psychobayes.builder.design_terms import DesignTerm, Predictor
from psychobayes.errors import ModelError
from psychobayes.spec import Description, Parameter

MAX_DEGREE = 4
# The level is extrapolated to time 0, which multiplies its variance by (first time / range)^(2 d)
# for a polynomial of degree d. The likelihood cancels that factor, and loses as many digits.
MAX_EXTRAPOLATION = 2e7

type Loadings = dict[tuple[str, str | None], Parameter]  # by indicator and group


def find_growth_curves(draft: Draft) -> None:
    """Record each curve whose first time score is not 0, and its loadings counted from there."""
    description = draft.description
    loadings: dict[str, Loadings] = defaultdict(dict)
    for parameter in description:
        if parameter.kind == "loading" and description.is_linear(parameter):
            for group in description.groups:
                if parameter.group in description.scopes(group):
                    loadings[parameter.labels[1]][parameter.labels[0], group] = parameter
    values = {name: _get_fixed_values(description, rows) for name, rows in loadings.items()}
    levels = [
        name
        for name in loadings
        if len(values[name]) == len(loadings[name]) and set(values[name].values()) == {1.0}
    ]
    slopes = defaultdict(list)
    for name in loadings:
        candidates = [level for level in levels if loadings[name].keys() == loadings[level].keys()]
        if candidates and len(set(values[name].values())) > 1:
            slopes[candidates[0]].append(name)
    for level, names in slopes.items():
        curve = {level: DesignTerm((), 1.0)}
        for name in names:
            linear, degree = _find_linear_slope(name, names, values)
            times = values[linear]
            first_time = min(times.values())
            time_range = max(times.values()) - first_time
            _check_extrapolation(name, first_time, time_range, degree)
            time = Predictor(linear, mean=first_time, sd=time_range)
            curve[name] = DesignTerm((time,) * degree, time_range**degree)
            for key, value in times.items():
                draft.centered_loadings[loadings[name][key].name] = (value - first_time) ** degree
        if any(time.mean for term in curve.values() for time in term.predictors):
            draft.growth_curves.append(curve)


def _get_fixed_values(description: Description, loadings: Loadings) -> dict[tuple, float]:
    values = {key: description.source(parameter.name).value for key, parameter in loadings.items()}
    return {key: value for key, value in values.items() if value is not None}


def _find_linear_slope(
    name: str, candidates: list[str], values: dict[str, dict[tuple, float]]
) -> tuple[str, int]:
    """The factor of whose loadings this factor's are the highest power, and that power."""
    for degree in range(MAX_DEGREE, 1, -1):
        for candidate in candidates:
            if candidate == name or values[candidate].keys() != values[name].keys():
                continue
            powers = [values[candidate][key] ** degree for key in values[name]]
            if np.allclose(powers, list(values[name].values()), rtol=1e-12, atol=0):
                return candidate, degree
    return name, 1


def _check_extrapolation(name: str, first_time: float, time_range: float, degree: int) -> None:
    if abs(first_time) / time_range > MAX_EXTRAPOLATION ** (0.5 / degree):
        raise ModelError(
            f"The time scores of {name!r} start at {first_time:g} and span {time_range:g}. "
            f"Extrapolating a polynomial of degree {degree} to time 0 exceeds floating-point "
            f"precision. Subtract {first_time:g} from the time scores."
        )
