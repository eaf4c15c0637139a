"""Modification indices, the PSRF, the Wright map and printed p-values, against their definitions.

peer_tables.json has the results of lavaan and coda, from benchmarks/peer_tables.R.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import psychobayes as pb
from psychobayes.inference import convergence
from psychobayes.inference.convergence_report import Run
from psychobayes.results.plots.difficulties import draw_difficulties
from psychobayes.spec.p_values import format_p_columns
from tests.support.mixed_models import A

PEERS = json.loads((Path(__file__).parents[1] / "support/references/peer_tables.json").read_text())
TESTS = pb.datasets.load("holzinger_swineford")


def compute_modifications(estimate):
    """At the ML estimate, where lavaan computes them."""
    free = estimate._values[..., : len(estimate._layout.free)]
    return pb.Fit(estimate._layout, {}, estimate._sample, Run(free, {}, "none")).modifications()


def format_name(lhs, op, rhs):
    if op == "~~":
        return f"{'residual_' if lhs in TESTS else ''}covariance[{lhs}, {rhs}]"
    if op == "=~":
        return f"loading[{rhs}, {lhs}]"
    if op == "~1":
        return f"{'intercept' if lhs in TESTS else 'mean'}[{lhs}]"
    return f"coefficient[{lhs}, {rhs}]"


@pytest.mark.parametrize("model", PEERS["modifications"])
def test_modifications_equal_lavaans(model):
    peer = PEERS["modifications"][model]
    expected = pd.DataFrame(peer["table"])
    names = list(map(format_name, expected.lhs, expected.op, expected.rhs))
    table = compute_modifications(pb.Model(TESTS, pb.Syntax(peer["syntax"])).optimize())
    np.testing.assert_allclose(
        table.loc[names, ["chi_square", "change", "standardized"]],
        expected[["mi", "epc", "sepc.all"]],
        rtol=2e-3,
        atol=1e-3,
    )


def assert_predicts_release(restricted, released, name, change):
    """The score test and the likelihood ratio test agree in a large sample."""
    row = compute_modifications(restricted).loc[name]
    gain = 2 * (released.log_likelihood - restricted.log_likelihood)
    assert gain > 5 and row.chi_square == pytest.approx(gain, rel=0.15)
    assert row.change == pytest.approx(change, rel=0.15)


def test_an_anchored_intercept_and_equal_loadings_are_candidates():
    factor = pb.Factor("f", ["x4", "x5", "x6"])
    base = pb.Model(TESTS, factor).optimize()
    values = base.summary().estimate
    drifted = TESTS.assign(x5=TESTS.x5 + 0.2)
    restricted = pb.Model(drifted, factor, pb.Anchor(base)).optimize()
    kept = values.filter(regex="loading|intercept").drop("intercept[x5]")
    released = pb.Model(drifted, factor, pb.Fix(kept), pb.Free("variance[f]")).optimize()
    assert_predicts_release(restricted, released, "intercept[x5]", 0.2)
    equal = pb.Model(TESTS, factor, pb.Equal("loading[x5]", "loading[x6]")).optimize()
    change = values["loading[x6, f]"] - values["loading[x5, f]"]
    assert_predicts_release(equal, base, "loading[x6, f]", change)


@pytest.fixture(scope="module")
def responses():
    truth = {"discrimination": 1.3, "difficulty": np.linspace(-1, 1, 6)}
    return pb.Model(None, pb.IRT("t", A)).simulate(4000, truth, seed=1).data


def test_a_drifted_anchor_item_is_the_first_candidate(responses):
    values = {f"difficulty[{item}]": x for item, x in zip(A, np.linspace(-1, 1, 6))}
    values["difficulty[a3]"] += 0.2
    values |= {f"discrimination[{item}, t]": 1.3 for item in A}
    restricted = pb.Model(responses, pb.IRT("t", A), pb.Anchor(values)).optimize()
    anchored = values.pop("difficulty[a3]")
    released = pb.Model(responses, pb.IRT("t", A), pb.Fix(values)).optimize()
    change = released.summary().estimate["difficulty[a3]"] - anchored
    assert_predicts_release(restricted, released, "difficulty[a3]", change)
    assert compute_modifications(restricted).index[0] == "difficulty[a3]"


def test_an_item_parameter_shared_by_groups_is_a_candidate(responses):
    data = responses.assign(g=np.arange(4000) % 2)
    data["a2"] = data.a2.mask((data.g == 1) & (data.index % 14 == 1), 0)
    items = pb.IRT("t", A, "rasch")
    restricted = pb.Model(data, items, pb.Groups("g", "scalar")).optimize()
    released = pb.Model(data, items, pb.Groups("g", "scalar", free="difficulty[a2]")).optimize()
    change = released.summary("intercept[a2]").estimate.diff().iloc[1]
    assert_predicts_release(restricted, released, "intercept[a2 | 1]", change)


def test_a_shared_threshold_is_a_candidate():
    rng = np.random.default_rng(0)
    group = np.arange(3000) % 2
    latent = rng.normal(size=(3000, 1)) + rng.normal(size=(3000, 4))
    data = pd.DataFrame(np.digitize(latent, [-1, 0, 1]), columns=A[:4]).assign(g=group)
    data["a2"] = (latent[:, 1] > -1) + (latent[:, 1] > 0.15 * group) * 1 + (latent[:, 1] > 1)
    factor = pb.Factor("t", A[:4], ordered=True)
    restricted = pb.Model(data, factor, pb.Groups("g", "strict")).optimize()
    groups = pb.Groups("g", "strict", free="threshold[a2, 1/2]")
    released = pb.Model(data, factor, groups).optimize()
    change = released.summary("threshold[a2, 1/2]").estimate.diff().iloc[1]
    assert_predicts_release(restricted, released, "threshold[a2, 1/2 | 1]", change)


def test_the_standardized_change_of_an_item_is_on_the_scale_of_its_latent_response(responses):
    factor = pb.Factor("t", A, ordered=True, identify="variance")
    estimate = pb.Model(
        responses, factor, pb.Fix({"loading[a1]": 0.6, "loading[a2]": 1})
    ).optimize()
    row = compute_modifications(estimate).loc["loading[a1, t]"]
    variance = estimate.summary().estimate["variance[t]"]
    expected = row.change * np.sqrt(variance / (1 + 0.6**2 * variance))
    assert row.standardized == pytest.approx(expected)


def test_modifications_of_nominal_items_raise(science):
    estimate = pb.Model(science, pb.IRT("t", science.columns, "nominal")).optimize("map")
    with pytest.raises(pb.ModelError, match="the family nominal"):
        compute_modifications(estimate)


def test_an_empty_cell_is_a_misfit_only_if_the_model_expects_persons_in_it():
    truth = {"discrimination": 1.3, "difficulty": [-2.5, 2.5, 0, 0, -0.5, 0.5]}
    data = pb.Model(None, pb.IRT("t", A)).simulate(400, truth, seed=1).data
    data["a2"] *= data.a1  # the model expects about one person with a2 but not a1
    data["a4"] *= data.a3
    table = compute_modifications(pb.Model(data, pb.IRT("t", A, "rasch")).optimize())
    assert table.chi_square["residual_covariance[a1, a2]"] < 6.63  # 1% of chi-square(1)
    assert table.chi_square["residual_covariance[a3, a4]"] > 30


@pytest.mark.parametrize("chain_count", [2, 3])
def test_psrf_equals_codas(chain_count):
    draws = np.array(PEERS["draws"])[:chain_count]
    np.testing.assert_allclose(convergence.psrf(draws), PEERS["psrf"][chain_count - 2], rtol=1e-7)


def test_the_wright_map_marks_each_cut():
    figure, axes = pyplot.subplots(layout="constrained")
    limits = np.array([[-1, 0, 1], [-9, -2, 0], [1, 9, 20], [-9, 0, 9]], float)[..., None]
    draw_difficulties(axes, list(limits), -4, 4)
    marks = {
        (*line.get_xydata()[0], line.get_marker(), line.get_markerfacecolor() == "white")
        for line in axes.lines
        if line.get_marker() != "o"
    }
    expected = {(1, -4, "v", True), (2, 4, "^", False), (3, -4, "v", True), (3, 4, "^", True)}
    assert marks == expected and len(figure.legends[0].texts) == 2
    pyplot.close(figure)


def test_no_p_value_is_printed_as_zero():
    table = pd.DataFrame({"p_value": [0, 0.0004, 0.0025, 0.5, np.nan], "size": 0.0})
    assert format_p_columns(table).p_value.tolist() == ["< 0.001", "< 0.001", "0.003", "0.500", ""]
    assert format_p_columns(table, 200).iloc[0].tolist() == ["< 0.01", 0.0]
