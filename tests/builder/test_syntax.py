"""lavaan's syntax gives the description that the modules give, or an error that points."""

import numpy as np
import pandas as pd
import pytest

import psychobayes as pb
from tests.support.linear_oracles import HS, factors
from tests.support.oracles import QUIET

CFA = "visual =~ x1 + x2 + x3\ntextual =~ x4 + x5 + x6\nspeed =~ x7 + x8 + x9\n"


def table(*modules):
    return pb.Model(HS, *modules).parameters


@pytest.mark.parametrize(
    ("extra", "modules"),
    [
        ("", []),
        ("speed + textual ~ visual + school", [pb.Regression("speed + textual ~ visual + school")]),
        (
            "x7 ~~ x8; visual ~~ 0*speed",
            [pb.Covariance("x7", "x8"), pb.Fix({"covariance[speed, visual]": 0})],
        ),
        ("visual =~ x9", [pb.Factor("visual", ["x9"])]),
        ("visual =~ a*x2 + a*x3", [pb.Equal("loading[x2]", "loading[x3]")]),
        ("visual =~ a*x2 + b*x3; a == b", [pb.Equal("loading[x2]", "loading[x3]")]),
        (
            "visual =~ a*x2 + b*x3; b > a; a < 2",
            [pb.Order("loading[x2]", "loading[x3]"), pb.Order("loading[x2]", 2)],
        ),
        ("visual =~ NA*x1; visual ~~ 1*visual", [pb.Fix({"variance[visual]": 1})]),
        ("x1 ~ 0*1; visual ~ 1", [pb.Fix({"intercept[x1]": 0})]),
        (
            "visual =~ (-.5)*x2 + start(1)*x3; textual =~ NA*x4 + 2e0*x5",
            [pb.Fix({"loading[x2]": -0.5, "loading[x1]": 1, "loading[x5]": 2})],
        ),
        ("visual =~ a*x2; d := -a^2 / 2", [pb.Define("d", "-loading[x2]**2/2")]),
    ],
)
def test_syntax_equals_modules(extra, modules):
    assert (
        table(pb.Syntax(CFA + extra)).sort_index().equals(table(*factors(), *modules).sort_index())
    )


def test_comments_continuations_and_semicolons():
    text = """
        # a comment, with =~ in it
        visual =~ x1 +   ! another
                  x2

                + x3 ; textual =~ x4+x5+x6;;
        speed =~\r\n\tx7 + `x8` + x9"""
    assert table(pb.Syntax(text)).equals(table(*factors()))


def test_modifiers_by_group():
    text = "f =~ x4 + c(a, a)*x5 + c(b, 0.9)*x6 + x1; x1 ~ c(i, j)*1; gap := j - i"
    model = pb.Model(HS, pb.Syntax(text), pb.Groups("school", "configural"))
    rows, estimates = model.parameters, model.optimize().summary().estimate
    assert rows["equals"]["loading[x5, f | Pasteur]"] == "loading[x5, f | Grant-White]"
    assert rows.value[["loading[x6, f | Pasteur]", "loading[x4, f | Pasteur]"]].tolist() == [0.9, 1]
    assert estimates["gap"] == pytest.approx(
        HS.groupby("school").x1.mean().diff().iloc[1], abs=1e-4
    )


def test_a_single_indicator_has_no_residual_unless_given_one():
    rest = "g =~ x4 + x5 + x6; f =~ x1"
    assert table(pb.Syntax(rest)).value["residual_variance[x1]"] == 0
    assert table(pb.Syntax(rest + "; x1 ~~ 0.3*x1")).value["residual_variance[x1]"] == 0.3
    plain = pb.Model(HS, pb.Syntax("g =~ x4 + x5 + x6; g ~~ x1")).optimize().log_likelihood
    assert pb.Model(HS, pb.Syntax(rest)).optimize().log_likelihood == pytest.approx(plain)


def test_inequalities_hold_in_every_draw():
    text = "f =~ x4 + a*x5 + b*x6; f ~ c*ageyr; a < b; c > 0; ratio := sqrt(a / b)"
    draws = pb.Model(HS, pb.Syntax(text)).fit(**QUIET).draws()
    a, b = draws["loading[x5, f]"], draws["loading[x6, f]"]
    assert (a < b).all() and (draws["coefficient[f, ageyr]"] > 0).all()
    np.testing.assert_allclose(draws["ratio"], np.sqrt(a / b))


def test_ordinal_factors_are_the_probit_graded_model(science):
    graded = pb.Model(science, pb.IRT("f", science.columns, "graded", "probit")).optimize()
    text = "f =~ Comfort + Work + Future + Benefit"
    for extra in ("", "; Work | 0*t2; f ~ 1"):
        ordinal = pb.Model(science, pb.Syntax(text + extra, ordered=True)).optimize()
        assert ordinal.log_likelihood == pytest.approx(graded.log_likelihood, abs=1e-3)
    standard = pb.Model(science, pb.Syntax(text, ordered=True, identify="variance")).optimize()
    np.testing.assert_allclose(
        standard.summary("threshold").estimate, -graded.summary("intercept").estimate, atol=1e-3
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("f <~ x1 + x2", "at '<~': formative"),
        ("x1 ~*~ x1", "at '~\\*~': scaling"),
        ("f =~ x1 x2", "at 'x2': expected \\+"),
        ("f = x1 + x2", "at '=': expected one of"),
        ("f =~ x1 + + x2", "at '\\+': expected the name"),
        ("f =~ x1 +", "at its end"),
        ("f =~ x1 + y7", "at 'y7'.*neither a column"),
        ("visual =~ prior('normal(0,1)')*x2", "at 'prior'.*priors="),
        ("efa('e')*f =~ x1", "at 'efa'"),
        ("visual =~ c(a, b)*x2", "at 'x2'.*2 entries"),
        ("d := __import__(a)", "at '__import__'"),
        ("d := a * 2", "at ':='.*label 'a'"),
        ("visual =~ a*x2; a == 2*a", "at '=='.*not supported"),
        ("x1 | t1", "at 't1'.*ordered=True"),
        ("group: 1", "at 'group'"),
    ],
)
def test_errors_point_at_the_line_and_token(line, message):
    with pytest.raises(pb.ModelError, match=f"Line 4, {message}") as error:
        pb.Model(HS, pb.Syntax(CFA + line))
    assert line in str(error.value) and "^" in str(error.value)


def test_labels_across_groups_free_no_mean_or_variance():
    tests = pb.datasets.load("holzinger_swineford")
    syntax = pb.Syntax("v =~ x1 + x2 + x3; t =~ x4 + x5 + x6; x4 ~ c(i, i)*1")
    estimate = pb.Model(tests, syntax, pb.Groups("school", equal="configural")).optimize()
    assert estimate.free_parameters == 37
    assert estimate.log_likelihood == pytest.approx(-2486.26, abs=0.01)  # lavaan 0.6


def test_predictors_on_both_levels_may_correlate():
    rng = np.random.default_rng(0)
    school = np.arange(1200) // 8
    a, b, c, e = rng.normal(size=(4, 1200)) + rng.normal(size=(4, 150))[:, school]
    x = rng.normal(size=1200)
    data = pd.DataFrame({"a": a + x, "b": a + b, "x": x, "school": school})
    data["y"] = data.a - data.b + e + c
    text = "level: 1\n y ~ a + b + x\n level: 2\n y ~ a + b"
    estimate = pb.Model(data, pb.Syntax(text, cluster="school")).optimize()
    # Balanced and saturated, so the within model is a regression of the deviations.
    within = data - data.groupby("school").transform("mean")
    unexplained = np.linalg.lstsq(within[["a", "b", "x"]], within.y)[1][0] / (within.y**2).sum()
    assert estimate.r_squared().estimate["r_squared[y]"] == pytest.approx(1 - unexplained, abs=0.01)


@pytest.mark.parametrize("text", ["v ~~ x9", "t =~ x4 + x5 + x6; t ~ x3"])
def test_two_copies_of_a_group_score_as_one_does(text):
    tests, syntax = pb.datasets.load("holzinger_swineford"), pb.Syntax(f"v =~ x1 + x2 + x3; {text}")
    twice = pd.concat([tests.assign(g=1), tests.assign(g=2)])
    grouped = pb.Model(twice, syntax, pb.Groups("g", equal="configural")).optimize().scores()
    np.testing.assert_allclose(
        grouped[:301], pb.Model(tests, syntax).optimize().scores(), atol=1e-3
    )
