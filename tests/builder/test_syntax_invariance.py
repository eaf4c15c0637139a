"""A line that restates a default changes nothing, and neither does the order of the lines."""

import numpy as np
import pandas as pd
import pytest

import psychobayes as pb
from tests.support.syntax_cases import DATA, HOLZINGER

# In a small sample the prior moves the mode.
SCORES = HOLZINGER.iloc[::3]
RATINGS = SCORES.assign(
    **{f"u{k}": SCORES[f"x{k}"].rank(method="first") // 34 for k in range(1, 7)}
)
FACTORS = "v =~ x1 + x2 + x3; t =~ x4 + x5 + x6; s =~ x7 + x8 + x9"
STRUCTURE = f"{FACTORS}; t ~ v + ageyr; s ~ v + sex"
ORDINAL = {"ordered": ["u4", "u5", "u6"]}


def build_model(text, data=RATINGS, groups=None, **options):
    modules = [pb.Groups("school", groups)] if groups else []
    return pb.Model(data, pb.Syntax(text, **options), *modules)


def normalize_name(name):
    """A covariance is named after its variables in the order of their appearance."""
    kind, _, labels = name.removesuffix("]").partition("[")
    variables, _, group = labels.partition(" | ")
    if kind.endswith(("covariance", "correlation")):
        variables = ", ".join(sorted(variables.split(", ")))
    return f"{kind}[{variables} | {group}]"


def assert_same_model(actual, expected):
    tables = [
        model.parameters[["status", "value", "prior"]].rename(index=normalize_name).sort_index()
        for model in (actual, expected)
    ]
    pd.testing.assert_frame_equal(*tables)
    modes = [model.optimize("map") for model in (actual, expected)]
    assert modes[0].free_parameters == modes[1].free_parameters
    assert modes[0].log_likelihood == pytest.approx(modes[1].log_likelihood, abs=1e-3)
    first, second = (mode.summary().rename(index=normalize_name).sort_index() for mode in modes)
    np.testing.assert_array_less(abs(first.estimate - second.estimate), 1e-3 * second.se + 1e-9)


@pytest.mark.parametrize(
    ("text", "defaults", "options"),
    [
        (FACTORS, "v =~ 1*x1; t =~ 1*x4 + NA*x5 + x6; s =~ marker*x7; marker == 1", {}),
        (FACTORS, "v ~~ 1*v; t ~~ t; s =~ NA*x7", {"identify": "variance"}),
        (FACTORS, "v ~~ v + t + NA*s; x1 ~~ x1; x2 ~~ NA*x2; x3 ~ 1; x4 ~ NA*1; v + t ~ 0*1", {}),
        (FACTORS, "x1 ~~ 0*x4 + 0*x2; v ~~ 0*x9; v =~ 0*x4 + 0*x9; s =~ 0*x1", {}),
        (FACTORS, "v =~ a*x2 + ''*x3 + start(2)*x3; v ~~ b*t; x1 ~ c*1", {}),
        (STRUCTURE, "t ~~ s; t ~ 0*sex + v; s ~ 0*ageyr + 0*1; v ~~ 0*t; v =~ 1*x1", {}),
        ("x2 ~ x1; x3 + x4 ~ x2", "x3 ~~ x4 + x3; x2 ~ 1; x3 ~ 0*x1; x2 ~~ 0*x3", {}),
        ("f =~ x1; t =~ x4 + x5 + x6", "x1 ~~ 0*x1 + 0*x4; f =~ 1*x1; f ~~ t", {}),
        (f"{FACTORS}; g =~ v + t + s", "g =~ 1*v; v ~~ 0*t; g + v ~ 0*1", {}),
        (
            "t =~ x4 + x5 + x6",
            "t =~ c(1, 1)*x4 + c(NA, NA)*x5; t ~ c(0, 0)*1",
            {"groups": "configural"},
        ),
        (
            "t =~ x4 + x5 + x6",
            "t =~ 1*x4 + x5; t ~ c(0, NA)*1; x5 ~ 1; t ~~ t",
            {"groups": "scalar"},
        ),
        ("t =~ x4 + x5 + x6", "t ~~ c(1, NA)*t", {"groups": "metric", "identify": "variance"}),
        (
            "t =~ u4 + u5 + u6; t ~ ageyr",
            "t =~ 1*u4; u4 | t1 + NA*t2; u5 ~~ 1*u5 + 0*u6; u6 ~ 0*1; t ~ 0*1",
            ORDINAL,
        ),
    ],
)
def test_restating_defaults_changes_nothing(text, defaults, options):
    assert_same_model(build_model(f"{text}; {defaults}", **options), build_model(text, **options))


def test_restating_two_level_defaults_changes_nothing():
    text = "level: 1; fw =~ a + b + c; {}; level: 2; fb =~ a + b + c; {}"
    restated = text.format("fw =~ 1*a; a + b ~ 0*1; c ~ 1; a ~~ a", "a ~ 1; fb ~ 0; a ~~ 0*b + a")
    options = {"data": DATA["clusters"][:200], "cluster": "cluster"}
    assert_same_model(build_model(restated, **options), build_model(text.format("", ""), **options))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (f"{STRUCTURE}; x1 ~~ x4; x2 ~~ x7; t ~ sex", {}),
        (f"{FACTORS}; g =~ v + t + s", {"identify": "variance"}),
        (f"{FACTORS}; x1 ~~ e*x1; x6 ~~ e*x6; x9 ~~ f*x9; f == e; v ~~ r*t; s ~~ r*t", {}),
        ("x2 ~ a*x1; x3 ~ b*x2; x3 ~ a*ageyr; x3 ~ sex; ab := a*b; twice := 2*ab; b > 0", {}),
        ("x2 ~ x1; x3 ~ x2; x3 ~ x4; x3 ~ x2:x4", {}),
        (
            "v =~ x1 + x2 + x3; t =~ x4 + x5 + x6; x2 ~~ c(a, b)*x2; x5 ~~ c(b, a)*x5",
            {"groups": "metric"},
        ),
        pytest.param(
            "t =~ u4 + u5 + u6; v =~ x1 + x2 + x3; t ~ v; v ~ sex", ORDINAL, marks=pytest.mark.slow
        ),
        pytest.param(
            "t =~ u4 + u5 + u6; v =~ u1 + u2 + u3 + u6",
            {"ordered": True, "identify": "variance"},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_line_order_changes_nothing(text, options):
    lines = text.split("; ")
    assert_same_model(build_model("; ".join(lines[::-1]), **options), build_model(text, **options))


def test_level_order_changes_nothing():
    within = "level: 1; fw =~ a + b + c; fw ~ x"
    between = "level: 2; fb =~ a + b + c"
    options = {"data": DATA["clusters"][:200], "cluster": "cluster"}
    assert_same_model(
        build_model(f"{between}; {within}", **options),
        build_model(f"{within}; {between}", **options),
    )
