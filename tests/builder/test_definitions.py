"""Defined quantities: any order, linear cost, a nesting limit, and errors for undefined ones."""

import numpy as np
import pytest

import psychobayes as pb
from psychobayes.builder.modules.syntax_parser import MAX_NESTING
from tests.support.oracles import QUIET
from tests.support.syntax_cases import HOLZINGER

REGRESSION = "x2 ~ a*x1 + b*x3\n"


def build_model(definitions):
    return pb.Model(HOLZINGER, pb.Syntax(REGRESSION + definitions))


def make_chain(length):
    """Each definition uses the one before three times, and equals it plus b."""
    lines = [f"d{k} := d{k - 1} + d{k - 1} - d{k - 1} + b" for k in range(1, length + 1)]
    return "\n".join(["d0 := a", *lines])


@pytest.mark.slow
def test_chain_of_definitions_has_linear_size(tmp_path):
    model = build_model(make_chain(60))
    assert len(repr(model)) < 200 * 60
    fit = model.fit(**QUIET)
    fit.save(tmp_path / "fit.nc")
    for standardized in (False, True):
        draws = pb.load(tmp_path / "fit.nc").draws(standardized=standardized)
        expected = draws["coefficient[x2, x1]"] + 60 * draws["coefficient[x2, x3]"]
        np.testing.assert_allclose(draws["d60"], expected, atol=1e-9)


@pytest.mark.slow
def test_chain_of_definitions_has_a_linear_pymc_graph():
    from pytensor.graph.traversal import ancestors

    graph = build_model(make_chain(60)).to_pymc()
    assert len(list(ancestors([graph["d60"]]))) < 50 * 60


@pytest.mark.slow
def test_long_chains_and_sums_need_no_recursion():
    text = "\n".join(make_chain(1200).splitlines()[::-1]) + "\nlong := a" + " + a - b" * 1500
    estimates = build_model(text).optimize().summary(["coefficient", "d1200", "long"]).estimate
    a, b = estimates.iloc[:2]
    assert estimates["d1200"] == pytest.approx(a + 1200 * b)
    assert estimates["long"] == pytest.approx(a + 1500 * (a - b))


def test_modules_define_in_any_order():
    definitions = [pb.Define("twice", "2 * slope"), pb.Define("slope", "coefficient[x2, x1]")]
    model = pb.Model(HOLZINGER, *definitions, pb.Regression("x2 ~ x1"))
    expected = 2 * np.polyfit(HOLZINGER.x1, HOLZINGER.x2, 1)[0]
    assert model.optimize().summary("twice").estimate.item() == pytest.approx(expected, abs=1e-5)


def test_operators_associate_as_in_r():
    text = "d := 8 / a / 2 * b - a - -b + 2^-a^2 + +1"
    a, b, actual = build_model(text).optimize().summary(["coefficient", "d"]).estimate
    assert actual == pytest.approx(8 / a / 2 * b - a + b + 2 ** -(a**2) + 1)


@pytest.mark.parametrize(
    ("opening", "closing"), [("(", ")"), ("a + a * abs(", ")^1"), ("-", ""), ("a^", "")]
)
def test_nesting_has_a_limit(opening, closing):
    assert "d :=" in repr(build_model(f"d := {opening * MAX_NESTING}a{closing * MAX_NESTING}"))
    for depth in (MAX_NESTING + 1, 3000):
        with pytest.raises(pb.ModelError, match=f"nested {MAX_NESTING} levels"):
            pb.Define("d", f"{opening * depth}a{closing * depth}")


@pytest.mark.parametrize("opening", ["(", "c("])
def test_modifiers_have_the_nesting_limit(opening):
    with pytest.raises(pb.ModelError, match=f"nested {MAX_NESTING} levels"):
        pb.Syntax(f"y ~ {opening * 3000}1{')' * 3000}*x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("d := a / (1 - 1)", "divides by 0"),
        ("d := a * 0^-1", "constant is inf"),
        ("d := a + 10^400", "constant is inf"),
        ("d := a * 1e999", "constant is inf"),
        ("d := a * (-8)^0.5", "constant is nan"),
        ("d := a + log(0)", "constant is -inf"),
        ("d := d + a", "definition of d is circular"),
        ("d := e; e := d * a", "is circular"),
        ("d := a; d := b", "defined twice"),
        ("a := b", "one new name"),
    ],
)
def test_undefined_quantity_is_an_error(text, message):
    with pytest.raises(pb.ModelError, match=message):
        build_model(text)
