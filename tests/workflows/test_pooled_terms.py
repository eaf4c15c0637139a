"""`pool` checks the terms of an analysis against the conditioning model."""

import numpy as np
import pandas as pd
import pytest

import psychobayes as pb
from psychobayes.inference.convergence_report import Run
from psychobayes.inference.initial_values import starting_values

MATH = pb.IRT("t", ["a", "b", "c"], "rasch")
READING = pb.IRT("r", ["d", "e", "f"], "rasch")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 2, (120, 8)), columns=[*"abcdef", "female", "migrant"])
    frame["region"] = rng.integers(0, 3, 120)
    frame["town"] = frame.region.map({0: "north", 1: "south", 2: "west"})
    return frame.assign(
        x=rng.normal(15, 1, 120),
        y=rng.normal(size=120),
        w=rng.uniform(1, 3, 120),
        school=np.arange(120) // 10,
        both=frame.female * frame.migrant,
        northern=frame.region == 0,
    )


def draw_values(data, *modules):
    """The record does not depend on the parameters, so they are the initial values."""
    modules = [pb.Regression(x) if isinstance(x, str) else x for x in modules]
    model = pb.Model(data, MATH, *modules)
    free = starting_values(model._layout, {}, model._sample)
    fit = pb.Fit(model._layout, {}, model._sample, Run(free[None, None], {}, "none"))
    return fit.plausible_values(2, seed=1, scale=(500, 100))


# The modules; then the analyses that they support, and those that they do not, as (statistic, by).
CASES = {
    "main effects": (
        ["t ~ female + migrant + region + x"],
        [("mean", "female"), ("t ~ region + x + C(migrant)", None)],
        [
            ("t ~ female * migrant", None),
            ("mean", ["female", "migrant"]),
            ("t ~ x", "female"),
            ("mean", "region"),
            ("t ~ C(region)", None),
            ("t ~ x + I(x**2)", None),
            ("y ~ t", None),
        ],
    ),
    "interactions": (
        ["t ~ female * migrant + female * x"],
        [("mean", ["female", "migrant"]), ("t ~ x", "female"), ("t ~ both", None)],
        [("t ~ x", "migrant")],
    ),
    "computed product": (["t ~ female + migrant + both"], [("t ~ female * migrant", None)], []),
    "categories": (
        ["t ~ town"],
        [("mean", "town"), ("t ~ region", None), ("mean", "northern")],
        [("mean", ["town", "female"])],
    ),
    "saturated polynomial": (["t ~ region + I(region**2)"], [("sd", "region")], []),
    "coefficient of 0": (
        ["t ~ town", pb.Fix({"coefficient[t, town=west]": 0})],
        [],
        [("mean", "town")],
    ),
    "slopes by group": (
        ["t ~ female", pb.Groups("town", "scalar")],
        [("mean", ["town", "female"])],
        [("mean", ["town", "migrant"])],
    ),
    "common slope": (
        ["t ~ female", pb.Groups("town", "scalar"), pb.Equal("coefficient")],
        [("t ~ town + female", None)],
        [("mean", ["town", "female"])],
    ),
    "observed outcome": (
        ["t ~ female", "y ~ t + female"],
        [("y ~ t + female", None), ("t ~ y", None)],
        [("y ~ t * female", None), ("y ~ t + I(t**2)", None)],
    ),
    "two traits": (
        [READING, "t + r ~ female"],
        [("r ~ t + female", None)],
        [("r ~ t * female", None), ("r ~ t", "female")],
    ),
    "two traits by group": ([READING, pb.Groups("female", "scalar")], [("r ~ t", "female")], []),
    "components": (
        ["t ~ female", pb.Regression("t ~ migrant + x + y", components=1)],
        [("mean", "female")],
        [("mean", "migrant")],
    ),
    "shrinkage": ([pb.Regression("t ~ migrant + y", shrink=True)], [("mean", "migrant")], []),
}


@pytest.mark.parametrize("case", CASES)
def test_an_analysis_must_lie_within_the_conditioning_model(data, case):
    modules, supported, unsupported = CASES[case]
    values = draw_values(data, *modules)
    survey = pb.Survey(data)
    for statistic, by in supported:
        pd.testing.assert_frame_equal(
            pb.pool(values, statistic, survey, by),
            pb.pool(values, statistic, survey, by, unconditioned=True),
        )
    for statistic, by in unsupported:
        with pytest.raises(pb.ModelError, match="was not conditioned on"):
            pb.pool(values, statistic, survey, by)


def test_the_error_names_the_term(data):
    values = draw_values(data, "t ~ x + region")
    with pytest.raises(pb.ModelError, match=r"the term C\(region\), "):
        pb.pool(values, "mean", data, by="region")


def test_relabeled_and_rescaled_columns_are_the_same_terms(data):
    values = draw_values(data, "t ~ female + C(region) + x")
    relabeled = data.assign(
        female=data.female.map({0: "boy", 1: "girl"}), region=data.town, x=data.x / 10 - 3
    )
    assert len(pb.pool(values, "t ~ female + region + x", relabeled)) == 5


def test_random_intercepts_cover_the_clusters_but_not_their_covariates(data):
    data = data.assign(rural=data.school % 2)
    values = draw_values(data, "t ~ female + (1 | school)")
    survey = pb.Survey(data, cluster="school")
    assert len(pb.pool(values, "mean", survey, by="school")) == 12
    for by in ("rural", ["school", "female"]):
        with pytest.raises(pb.ModelError, match="was not conditioned on"):
            pb.pool(values, "mean", survey, by)


def test_values_of_a_weighted_model_need_a_weighted_survey(data):
    values = draw_values(pb.Responses(data, weights="w"))
    with pytest.raises(pb.ModelError, match="fitted with weights, but survey= has none"):
        pb.pool(values, "mean", pb.Survey(data))
    assert pb.pool(values, "mean", pb.Survey(data, "w")).estimate.item() == pytest.approx(500)
