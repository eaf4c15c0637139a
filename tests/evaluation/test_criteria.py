"""DIC, WAIC and LOO against hand computations, ArviZ and exact refits."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import psychobayes as pb
from psychobayes.evaluation import criteria, pointwise_likelihood
from tests.support.mixed_models import Case, Y
from tests.support.oracles import QUIET, likelihoods
from tests.support.synthetic_fits import known

pytestmark = pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
SHORT = QUIET | {"chains": 2, "draws": 100}
LINE, WEIGHTS = special.roots_hermitenorm(61)


def two_pl(data, p):
    return np.log(likelihoods("2pl", "logit", data, p, LINE) @ WEIGHTS / WEIGHTS.sum())


def test_dic_and_waic_equal_a_hand_computation(lsat7):
    data = lsat7[::5].mask(np.random.default_rng(0).random((200, 5)) < 0.1)
    fit = pb.Model(data, pb.IRT("t", data.columns)).fit(**SHORT)
    draws = fit.draws()
    logs, means = np.array([two_pl(data, p) for _, p in draws.iterrows()]), draws.mean()
    for item in data:
        means[f"difficulty[{item}]"] = (
            -means[f"intercept[{item}]"] / means[f"discrimination[{item}, t]"]
        )
    deviance, plugged = -2 * logs.sum(axis=1), -2 * two_pl(data, means).sum()
    waic = -2 * (special.logsumexp(logs, axis=0, b=1 / len(logs)) - logs.var(axis=0, ddof=1))
    table = fit.criteria()
    expected = [
        2 * deviance.mean() - plugged,
        deviance.mean() + deviance.var(ddof=1) / 2,
        waic.sum(),
    ]
    np.testing.assert_allclose(table.estimate[:3], expected, atol=0.02)
    assert table.parameters["dic"] == pytest.approx(deviance.mean() - plugged, abs=0.02)
    assert table.se["waic"] == pytest.approx(waic.std() * len(data) ** 0.5, rel=1e-3)
    np.testing.assert_allclose(fit.criteria(pointwise=True).waic, waic, atol=2e-3)


def test_loo_equals_arviz(hs_fit):
    theirs = az.loo(hs_fit.to_arviz("log_likelihood", draws=1000), reff=1.0)
    ours = hs_fit.criteria(pointwise=True, draws=4000)
    np.testing.assert_allclose(ours.loo, -2 * theirs.elpd_i, atol=1e-6)
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k, atol=1e-6)


def test_loo_agrees_with_exact_refits():
    # With a known variance, the posterior without each person is normal in closed form.
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=15)}).assign(y=lambda f: f.x + rng.normal(size=15))
    priors = dict.fromkeys(["intercept", "coefficient"], pb.Prior("Normal", mu=0, sigma=2))
    fit = pb.Model(
        data, pb.Regression("y ~ x"), pb.Fix({"residual_variance": 1}), priors=priors
    ).fit(**QUIET)
    x, y, exact = np.column_stack([np.ones(15), data.x]), data.y.to_numpy(), []
    for n in range(15):
        rest = np.arange(15) != n
        covariance = np.linalg.inv(x[rest].T @ x[rest] + np.eye(2) / 4)
        mean, variance = x[n] @ covariance @ x[rest].T @ y[rest], 1 + x[n] @ covariance @ x[n]
        exact.append(-2 * stats.norm.logpdf(y[n], mean, variance**0.5))
    found = fit.criteria(pointwise=True, draws=4000)
    # A deviance's Monte Carlo error is twice that of a log mean of 2,000 effective weights.
    errors = 2 * np.sqrt(np.expm1(1.5 * (found.loo - found.dic).abs() + 0.5) / 2000)
    assert (np.abs(found.loo - exact) < 4 * errors).all() and abs(
        found.loo.sum() - sum(exact)
    ) < 0.3


@pytest.mark.parametrize(
    "case",
    [
        "within-item",
        "mixed indicators",
        Case([pb.Factor("f", Y[:3]), pb.Regression("f ~ (1 | school)")], {}),
    ],
    ids=["traits", "mixed", "clusters"],
)
def test_importance_sampling_is_within_its_stated_error(case):
    fit = known(case, 200, spread=0.1, draws=20)[0]
    exact, sampled = (
        pointwise_likelihood.marginal(fit._scorer, fit._sample, summed) for summed in (True, False)
    )
    gaps = np.array([sampled(values).sum() - exact(values).sum() for values in fit._values[0]])
    assert np.abs(gaps).max() < 4 * sampled.error + 1e-6 and sampled.error < 0.5


def test_counts_equal_the_expanded_data(lsat7, lsat7_fit):
    counted = lsat7.value_counts().reset_index()
    model = pb.Model(pb.Responses(counted, counts="count"), pb.IRT("ability", lsat7.columns))
    same = pb.Fit(model._layout, {}, model._sample, lsat7_fit._run)
    pd.testing.assert_frame_equal(same.criteria(), lsat7_fit.criteria())
    assert same.ppmc("odds_ratio")["odds_ratio"].realized.equals(
        lsat7_fit.ppmc("odds_ratio")["odds_ratio"].realized
    )


def test_chunks_and_groups_leave_each_persons_part_alone(monkeypatch):
    fit = known("ordinal scalar", 90, spread=0.05, draws=50)[0]
    whole = fit.criteria(pointwise=True, draws=50)
    monkeypatch.setattr(criteria, "_CELLS", 50 * 7)
    pd.testing.assert_frame_equal(fit.criteria(pointwise=True, draws=50), whole, atol=2e-3)
    assert whole.index.equals(fit._sample.index)


def test_conditional_criteria_are_labelled_and_count_the_persons(hs_fit):
    table, loadings = hs_fit.criteria(conditional=True, draws=100), hs_fit.summary()["mean"]
    assert table.index.str.startswith("conditional_").all()
    # For a normal model, each factor score counts as much as it is determined by the data.
    reliabilities = hs_fit.implied_moments(latents=True)
    total = reliabilities.loc[[f"x{n}" for n in range(1, 10)]].iloc[:, 1:10].to_numpy()
    noise = loadings.filter(like="residual_variance").to_numpy()
    expected = 301 * (9 - np.trace(noise[:, None] * np.linalg.inv(total))) + 21
    assert table.parameters["conditional_dic"] == pytest.approx(expected, rel=0.05)


def test_compare_ranks_and_refuses_other_data(hs_model, hs_fit):
    data = pb.datasets.load("holzinger_swineford")
    single = pb.Model(data, pb.Factor("g", [f"x{n}" for n in range(9, 0, -1)]))
    fit = single.fit(**SHORT)
    table = pb.compare({"one": fit, "three": hs_fit}).table
    gaps = fit.criteria(pointwise=True).loo - hs_fit.criteria(pointwise=True).loo
    assert list(table.index) == ["three", "one"]
    np.testing.assert_allclose(
        table.loc["one", ["difference", "difference_se"]].astype(float),
        [gaps.sum(), gaps.std(ddof=0) * 301**0.5],
    )
    others = {
        "301 rows": single.with_data(data[1:]),
        "differ in x3": single.with_data(data.assign(x3=data.x3 * 2)),
        "x9 as continuous": pb.Model(data, pb.Factor("g", [f"x{n}" for n in range(1, 9)])),
    }
    for message, model in others.items():
        with pytest.raises(pb.DataError, match=message):
            pb.compare({"a": hs_fit, "b": model.fit(**SHORT | {"draws": 8})})


def test_a_flat_model_is_compared_with_a_nested_one_by_cluster():
    nested, simulation = Case(
        [pb.Factor("f", Y[:3]), pb.Regression("f ~ (1 | school)")], {}
    ).simulate(150, size=5)
    fits = {
        "nested": nested.fit(**SHORT),
        "flat": pb.Model(simulation.data, pb.Factor("f", Y[:3])).fit(**SHORT),
    }
    table = pb.compare(fits).table
    assert len(fits["nested"].criteria(pointwise=True)) == 30 and table.index[0] == "nested"
    assert table.dic["flat"] == pytest.approx(fits["flat"].criteria().estimate["dic"])
    assert table.loo["flat"] > fits["flat"].criteria().estimate["loo"] + 1


def test_weights_and_item_banks_are_refused(lsat7, lsat7_fit, tmp_path):
    data = pb.Responses(lsat7.assign(w=np.arange(1000) % 2 + 1), weights="w")
    with pytest.raises(pb.ModelError, match="without the weights"):
        pb.Model(data, pb.IRT("t", lsat7.columns)).fit(**SHORT).criteria()
    lsat7_fit.save(tmp_path / "bank.nc", persons=False)
    with pytest.raises(pb.DataError, match="without its persons"):
        pb.load(tmp_path / "bank.nc").ppmc()


def test_sensitivity_finds_a_prior_that_fights_the_data(science):
    priors = {"discrimination[Work]": pb.Prior("Normal", mu=3, sigma=0.2)}
    fit = pb.Model(science, pb.IRT("t", science.columns, "graded"), priors=priors).fit(
        **SHORT | {"draws": 400}
    )
    table = fit.sensitivity()
    assert table.prior.idxmax() == "discrimination[Work, t]"
    assert table.diagnosis["discrimination[Work, t]"] == "prior and data conflict"


def test_flat_priors_have_no_sensitivity(lsat7):
    fit = pb.Model(lsat7, pb.LatentClass("type", lsat7.columns, classes=2)).fit(**SHORT)
    table = fit.sensitivity()
    assert (table.prior == 0).all() and (table.diagnosis == "").all()
    assert (table.likelihood > 0).all()


@pytest.mark.parametrize("repeats", [15, 16, 17])
def test_repeated_draws_leave_loo_finite_and_near_plain_importance_sampling(repeats):
    logs = np.random.default_rng(0).normal(-3, 0.1, 400)
    logs.sort()
    logs[61 - repeats : 61] = logs[60]  # the tail of 60 ends in a run of rejected proposals
    loo, k = criteria.leave_one_out(logs[None])
    assert np.isfinite(k).all()
    assert loo[0] == pytest.approx(-np.log(np.exp(-logs).mean()), abs=0.1 / 400**0.5)
