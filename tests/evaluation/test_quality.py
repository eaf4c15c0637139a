"""Fit indices, reliability, DIF and the tables of items and scores."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import psychobayes as pb
from tests.support.mixed_models import A, B, C, Case, L, Y, named
from tests.support.oracles import QUIET, likelihoods
from tests.support.synthetic_fits import known

pytestmark = pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
SHORT = QUIET | {"chains": 2, "draws": 250}
LINE = np.linspace(-7, 7, 2801)
PRIOR = stats.norm.pdf(LINE) / stats.norm.pdf(LINE).sum()


def at_the_peak(model):
    """A fit whose one draw is the ML estimate."""
    estimate = model.optimize()
    free = estimate._values[..., : len(estimate._layout.free)]
    return pb.Fit(
        estimate._layout, {}, model._sample, pb.inference.convergence_report.Run(free, {}, "none")
    )


def test_fit_indices_are_close_to_lavaans(hs_fit):
    # lavaan's fitMeasures() of this model. The chi-square's Monte Carlo error is about 0.5.
    found = hs_fit.fit_indices()["mean"]
    assert found.chi_square == pytest.approx(85.31, abs=2) and found.df == pytest.approx(
        24, abs=1.5
    )
    np.testing.assert_allclose(found[["rmsea", "cfi", "tli"]], [0.0921, 0.9306, 0.8958], atol=0.005)


def test_fit_indices_are_refused_where_they_are_not_valid(lsat7_fit):
    data = pb.datasets.load("holzinger_swineford")
    with pytest.raises(pb.ModelError, match="residual_correlations"):
        lsat7_fit.fit_indices()
    with pytest.raises(pb.ModelError, match="saturated"):
        pb.Model(data, pb.Factor("f", ["x4", "x5", "x6"])).fit(**SHORT).fit_indices()


def test_ordinal_data_from_the_model_show_good_fit_with_gaps():
    model, simulation = Case([pb.Factor("f", L, ordered=True)], {}).simulate(500)
    fit = model.with_data(
        simulation.data.mask(np.random.default_rng(0).random((500, 6)) < 0.2)
    ).fit(**SHORT)
    residuals = fit.residual_correlations(100)
    assert fit.ppmc("srmr", 100).table.p_value.item() > 0.05
    assert ((residuals.lower < 0) & (residuals.upper > 0)).all()


def test_a_modification_predicts_the_gain_of_freeing_it():
    modules = [pb.Factor("f", Y[:3]), pb.Factor("h", named("u", 3)), pb.Groups("g", "scalar")]
    model, simulation = Case(modules, {}).simulate(3000)
    data = simulation.data.assign(
        y2=lambda d: d.y2 + 0.15 * (d.g == "b"), y1=lambda d: d.y1.mask(d.u1 > 1)
    )
    fit, freed = at_the_peak(model.with_data(data)), pb.Groups("g", "scalar", free="intercept[y2]")
    row, better = (
        fit.modifications().loc["intercept[y2 | b]"],
        pb.Model(data, *modules[:2], freed).optimize(),
    )
    gain = 2 * (better.log_likelihood - model.with_data(data).optimize().log_likelihood)
    estimates = better.summary("intercept[y2]").estimate
    assert row.chi_square == pytest.approx(gain, rel=0.05)
    assert row.change == pytest.approx(estimates.iloc[1] - estimates.iloc[0], rel=0.05)


def test_an_items_modification_predicts_the_gain_of_freeing_it():
    model, simulation = Case(
        [pb.IRT("s", A), pb.IRT("t", [*B, "a1"])],
        {"discrimination[a1, t]": 0.4, "discrimination": 1.3},
    ).simulate(3000)
    simple = pb.Model(simulation.data, pb.IRT("s", A), pb.IRT("t", B))
    table, better = at_the_peak(simple).modifications(), model.optimize()
    row, gain = (
        table.loc["discrimination[a1, t]"],
        2 * (better.log_likelihood - simple.optimize().log_likelihood),
    )
    assert row.chi_square == pytest.approx(gain, rel=0.15)
    assert row.change == pytest.approx(better.summary().estimate["discrimination[a1, t]"], rel=0.15)


def test_omega_of_a_bifactor_model_equals_its_formula():
    items = named("u", 3), named("v", 3), Y[:3]
    modules = [
        pb.Factor("all", np.concatenate(items).tolist()),
        pb.Factor("s", items[0]),
        pb.Factor("t", items[1]),
    ]
    fit, _, p = known(Case(modules, {}))
    parts = {
        x: p.filter(regex=rf"loading\[.*, {x}\]").sum() ** 2 * p[f"variance[{x}]"]
        for x in ("all", "s", "t")
    }
    whole, found = (
        sum(parts.values()) + p.filter(like="residual_variance").sum(),
        fit.reliability()["mean"],
    )
    assert found["omega[all]"] == pytest.approx(sum(parts.values()) / whole)
    assert found["omega_hierarchical[all]"] == pytest.approx(parts["all"] / whole)


def test_omega_of_items_equals_quadrature_and_turns_a_reversed_one():
    truth = {"discrimination": [1.5, 1.5, 1.0, -1.2, 2.0, 0.8], "variance[passage]": 0.8}
    fit, _, p = known(Case([pb.IRT("t", A), pb.Testlets({"passage": A[:3]})], truth))
    line, weights = special.roots_hermitenorm(41)
    theta, effect, weights = *np.meshgrid(line, line, indexing="ij"), weights / weights.sum()
    chances = np.array(
        [
            special.expit(
                p[f"discrimination[{i}, t]"] * (theta + 0.8**0.5 * effect * (i in A[:3]))
                + p[f"intercept[{i}]"]
            )
            for i in A
        ]
    )
    true = np.tensordot(np.sign(truth["discrimination"]), chances, 1)
    true -= weights @ true @ weights
    whole = weights @ (true**2 + (chances * (1 - chances)).sum(axis=0)) @ weights
    found = fit.reliability()["mean"]
    assert found["omega[t]"] == pytest.approx(weights @ true**2 @ weights / whole, abs=0.003)
    assert found["omega_hierarchical[t]"] == pytest.approx(
        weights @ (true @ weights) ** 2 / whole, abs=0.005
    )


def test_marginal_reliability_is_the_scores_squared_correlation_with_the_truth():
    case = Case([pb.IRT("t", A)], {})
    fit, truth = known(case, 20_000)[0], case.simulate(20_000, size=3)[1].latents.t
    assert fit.reliability()["mean"]["marginal[t]"] == pytest.approx(
        fit.scores().t.corr(truth) ** 2, abs=0.015
    )


def test_the_score_table_equals_enumeration_of_patterns():
    fit, _, p = known(Case([pb.IRT("t", L[:3], "graded")], {}))
    patterns = pd.DataFrame(itertools.product(range(4), repeat=3), columns=L[:3])
    joint = (
        pd.DataFrame(likelihoods("graded", "logit", patterns, p, LINE) * PRIOR)
        .groupby(patterns.sum(axis=1))
        .sum()
    )
    table, share = fit.score_table(), joint.sum(axis=1)
    np.testing.assert_allclose(table.share, share, atol=1e-6)
    np.testing.assert_allclose(table.t, joint @ LINE / share, atol=1e-5)
    upper = [
        np.interp(0.975, (row.cumsum() - row / 2) / row.sum(), LINE) for row in joint.to_numpy()
    ]
    np.testing.assert_allclose(table.upper, upper, atol=0.01)
    np.testing.assert_allclose(fit.score_table(scale=(500, 100)).t, 500 + 100 * table.t, atol=1e-3)


def test_the_chance_of_lying_above_a_cut_equals_quadrature(hs_fit):
    fit, data, p = known(Case([pb.IRT("t", A)], {}))
    joint = likelihoods("2pl", "logit", data, p, LINE) * PRIOR
    np.testing.assert_allclose(
        fit.above(0.3025).t, joint[:, LINE > 0.3025].sum(axis=1) / joint.sum(axis=1), atol=1e-3
    )
    found, values = (
        hs_fit.above({"speed": 0.2}),
        hs_fit.plausible_values(400, seed=1).filter(like="speed"),
    )
    assert ((found.speed - (values > 0.2).mean(axis=1)).abs() < 4.5 * 0.5 / 400**0.5).all()
    assert (found.speed_lower <= found.speed).all() and (found.speed <= found.speed_upper).all()


def test_the_item_table_shows_an_item_that_the_rasch_model_does_not_fit():
    data = Case([pb.IRT("t", A + B)], {"discrimination": [0.1] + [1.5] * 11}).simulate(600)[1].data
    fit = pb.Model(data, pb.IRT("t", A + B, "rasch")).fit(**SHORT)
    table = fit.item_table()
    np.testing.assert_allclose(table["mean"], data.mean(), rtol=1e-6)
    np.testing.assert_allclose(table.location, fit.summary("difficulty")["median"])
    assert table.rest_correlation["a2"] == pytest.approx(
        data.a2.corr(data.drop(columns="a2").sum(axis=1)), abs=1e-4
    )
    assert list(table.index[table.infit_lower > 1]) == ["a1"]


def test_dif_is_found_without_anchors_beside_a_true_difference():
    items = A + B + C[:2]
    design = [pb.IRT("t", items), pb.Groups("g", "scalar", free=[f"intercept[{i}]" for i in A[:3]])]
    truth = {"mean[t | b]": -0.6, "variance[t | b]": 1.44, "intercept": 0.0}
    truth |= {f"intercept[{i} | b]": -1.0 for i in A[:3]}
    # With a false discovery rate of 5%, some data sets flag a sound item too.
    simulation = Case(design, truth).simulate(2400, seed=2)[1]
    found = pb.Model(simulation.data, design[0]).dif("g", **SHORT)
    table, group = found.table.droplevel("group"), found.groups.iloc[0]
    assert list(table.index[table.flagged]) == A[:3] and not table.anchor[:3].any()
    assert abs(group["mean"] + 0.6) < group.mean_upper - group.mean_lower
    assert abs(group.sd - 1.2) < group.sd_upper - group.sd_lower
    logit = simulation.parameters["discrimination[a1, t]"] * (1.2 * LINE - 0.6)
    share = special.expit(logit) @ PRIOR
    effect = (special.expit(logit - 1) @ PRIOR - share) / (share * (1 - share)) ** 0.5
    assert abs(table.signed["a1"] - effect) < table.signed_upper["a1"] - table.signed_lower["a1"]


def test_the_invariance_sequence_stops_where_lavaans_does(hs_model):
    table = hs_model.invariance("school", **SHORT).table
    assert (table.difference > 2 * table.difference_se).idxmax() == "scalar"
    assert table.rmsea["scalar"] == pytest.approx(0.1074, abs=0.005)
