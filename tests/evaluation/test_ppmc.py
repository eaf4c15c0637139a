"""Predictive checks: their statistics by hand, their replicates, and their p-values."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import special, stats

import psychobayes as pb
from psychobayes.evaluation.predictive.catalog import CHECKS, available
from psychobayes.evaluation.predictive.replicates import Replicator
from psychobayes.prediction.simulation.persons import Persons
from tests.support.mixed_models import A, B, Case, Y
from tests.support.oracles import QUIET
from tests.support.synthetic_fits import around, known

pytestmark = pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
SHORT = QUIET | {"chains": 1, "draws": 150}


@pytest.fixture(scope="module")
def gapped():
    model, simulation = Case([pb.IRT("t", A)], {}).simulate(300)
    data = simulation.data.mask(np.random.default_rng(0).random((300, 6)) < 0.2)
    return around(model.with_data(data), simulation.parameters), data, simulation


def test_the_statistics_equal_their_formulas(gapped):
    fit, data, simulation = gapped
    source, p, theta = (
        Replicator(fit._scorer),
        simulation.parameters,
        simulation.latents.t.to_numpy(),
    )
    persons = Persons(np.array([theta, np.ones(300)]), *np.zeros((2, 300), int))
    observed = source.given(source.observed, fit._values[0, 0], persons)
    names = ["odds_ratio", "correlation", "q3", "smbc", "person_fit", "item_total"]
    checks = {name: CHECKS[name](source) for name in names}
    found = {}
    for name, check in checks.items():
        check.learn(observed)
        found[name] = pd.Series(check(observed), check.labels)
    chances = pd.DataFrame(
        {i: special.expit(p[f"discrimination[{i}, t]"] * theta + p[f"intercept[{i}]"]) for i in A}
    )
    (a, b), (c, d) = pd.crosstab(data.a1, data.a2).to_numpy() + 0.5
    e, centred = (data - chances)[["a1", "a2"]].dropna(), data - data.mean()
    expected = {
        "odds_ratio": np.log(a * d / (b * c)),
        "correlation": data.a1.corr(data.a2),
        "q3": e.a1.corr(e.a2),
        "smbc": e.a1 @ e.a2 / np.sqrt((e**2).sum().prod()),
    }
    for name, value in expected.items():
        assert found[name]["a1", "a2"] == pytest.approx(value, abs=1e-4), name
    assert found["item_total"]["a1"] == pytest.approx(
        data.a1.corr(centred[A[1:]].mean(axis=1).fillna(0)), abs=1e-4
    )
    logits = special.logit(chances).where(data.notna())
    lz = ((data - chances) * logits).sum(axis=1) / np.sqrt(
        (chances * (1 - chances) * logits**2).sum(axis=1)
    )
    np.testing.assert_allclose(found["person_fit"], -lz, atol=1e-3)


def test_replicates_keep_the_codes(science):
    graded = pb.Model(science, pb.IRT("t", science.columns, "graded")).fit(**SHORT)
    means = graded.ppmc({"means": lambda frame, _: frame.mean()})["means"]
    np.testing.assert_allclose(means.realized, science.mean(), rtol=1e-6)
    np.testing.assert_allclose(means.replicated, science.mean(), atol=0.03)


def test_the_chi_square_has_its_distribution_under_known_parameters():
    model, simulation = Case([pb.Factor("f", Y[:3]), pb.Regression("f ~ x")], {}).simulate(400)
    data = simulation.data.assign(y1=simulation.data.y1.mask(simulation.data.x > 4))
    check = (
        around(model.with_data(data), simulation.parameters)
        .ppmc(["chi_square", "person_fit"], 300)
        ._checks
    )
    assert stats.kstest(check["chi_square"].replicated[:, 0], stats.chi2(12).cdf).pvalue > 0.001
    assert stats.kstest(check["person_fit"].table.realized, "norm").pvalue > 0.001


def test_p_values_are_uniform_where_the_parameters_are_known():
    case, found = Case([pb.IRT("t", A[:4]), pb.Groups("g", "scalar")], {}), []
    model, simulation = case.simulate(150)
    names = list(available(Replicator(around(model, simulation.parameters)._scorer), False))
    for seed in range(40):
        data = model.simulate(None, simulation.parameters, seed=seed).data
        fit = around(model.with_data(data), simulation.parameters)
        found.append(fit.ppmc(names, 20, "sampled", seed=seed).table.p_value)
    # With 20 replicates, a uniform p-value has the SD 0.303.
    assert (np.abs(np.mean(found, axis=0) - 0.5) < 3.7 * 0.303 / 40**0.5).all()


def test_a_dependent_pair_is_found_and_named():
    data = Case([pb.IRT("t", A + B)], {}).simulate(500)[1].data
    quiet = pb.Model(data, pb.IRT("t", A + B)).fit(**SHORT).ppmc(draws=100).table
    data["b2"] = data.b2.where(np.arange(500) % 2 > 0, data.a1)
    fit = pb.Model(data, pb.IRT("t", A + B)).fit(**SHORT)
    loud = fit.ppmc(draws=100).table.loc[["odds_ratio", "q3", "smbc"]]
    assert (
        quiet.p_value.min() > 0.01 and loud.p_value.max() < 0.05 and set(loud.worst) == {"a1, b2"}
    )
    assert fit.residual_correlations(100).index[0] == ("a1", "b2")
    assert fit.modifications().index[0] == "residual_covariance[a1, b2]"


def test_too_few_classes_are_found():
    data = pb.datasets.load("carcinoma")
    fits = (pb.Model(data, pb.LatentClass("t", data.columns, k)).fit(**SHORT) for k in (1, 3))
    one, three = (
        fit.ppmc(["bivariate_residual", "pattern_frequency"], 100).table.p_value for fit in fits
    )
    assert one.max() < 0.02 and three.min() > 0.1


def test_calibration_refits_and_sharpens(hs_model):
    data = pb.datasets.load("holzinger_swineford")
    fit = pb.Model(data, pb.Factor("f", ["x4", "x5", "x6", "x1"])).fit(**SHORT)
    plain, calibrated = (
        fit.ppmc("correlation", 40, kind, 20, progress=False)["correlation"]
        for kind in ("posterior", "calibrated")
    )
    assert plain.p_value.std() < calibrated.p_value.std() and plain.realized.equals(
        calibrated.realized
    )


def test_a_prior_that_cannot_give_the_data_is_found(lsat7, lsat7_model):
    hard = {"intercept": pb.Prior("Normal", mu=-3, sigma=0.3)}
    model = pb.Model(lsat7, pb.IRT("t", lsat7.columns, "rasch"), priors=hard)
    assert model.prior_ppmc("mean", 40).table.p_value.item() < 0.05
    assert lsat7_model.prior_ppmc("mean", 40).table.p_value.item() > 0.05


@pytest.mark.parametrize(
    "name",
    [
        "ordinal sem",
        "hierarchical raters",
        "random slope",
        "dropout",
        "skills in regressions",
        "mixture regression",
    ],
)
def test_true_mixed_models_pass_their_default_checks(name):
    fit = known(name, 150, spread=0.01, draws=50)[0]
    table = fit.ppmc(draws=40).table
    assert len(table) > 2 and table.p_value.notna().all() and table.p_value.median() > 0.1
    assert np.isfinite(fit.criteria().estimate).all()


def test_arviz_plots_the_predictive_groups(gapped):
    fit = known("latent regression", 50, spread=0.05, draws=60)[0]
    tree = fit.to_arviz(["posterior_predictive", "prior_predictive", "log_likelihood"], draws=30)
    assert (
        tree["posterior_predictive"]["a1"].shape == (1, 30, 50) and "x" not in tree["observed_data"]
    )
    az.plot_ppc_tstat(tree, var_names=["a1"], t_stat="mean")
    pyplot.close("all")
    assert gapped[0].to_arviz()["observed_data"]["a1"].size == gapped[1].a1.count()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"checks": "odds_ratios"}, "Did you mean 'odds_ratio'"),
        ({"checks": "chi_square"}, "It has"),
        ({"checks": lambda data, _: data}, "a number, or a Series"),
        ({"draws": 5}, "at least 20"),
        ({"p_values": "exact"}, "p_values="),
    ],
)
def test_bad_requests_are_named(lsat7_fit, options, message):
    with pytest.raises(pb.ModelError, match=message):
        lsat7_fit.ppmc(**options)
