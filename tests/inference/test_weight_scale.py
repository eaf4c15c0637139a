"""Domains with small sampling weights: invariances, closed forms and the unweighted equivalent."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import psychobayes as pb
from psychobayes.inference.weighting.domains import stabilize_weights
from psychobayes.inference.weighting.sandwich import allow_for_clusters

ITEMS = [f"q{index}" for index in range(5)]
INDICATORS = ["y0", "y1", "y2"]
DOMAIN_SIZE = 500
MEASUREMENT_MODELS = {
    "irt": pb.IRT("t", ITEMS),
    "continuous": pb.Factor("f", INDICATORS),
    "classes": pb.LatentClass("c", ITEMS, classes=2),
}
ONE_CHAIN = {"chains": 1, "draws": 400, "cores": 1, "seed": 1, "progress": False}
ignore_convergence = pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    domain = np.repeat([0, 1], DOMAIN_SIZE)
    theta = rng.normal(0.5 * domain)[:, None]
    probabilities = expit(1.6 * theta + np.linspace(-1, 1, len(ITEMS)))
    data = pd.DataFrame(1 * (rng.random(probabilities.shape) < probabilities), columns=ITEMS)
    data[INDICATORS] = rng.normal(theta, 0.7, (len(data), len(INDICATORS)))
    informative = np.exp(rng.normal(0.3 * theta[:, 0], 0.4))
    return data.assign(domain=domain, reversed_domain=1 - domain, informative=informative)


def build_model(data, ratio, *modules, weights=1.0, priors=None):
    """The weights of domain 0 are multiplied by `ratio`."""
    data = data.assign(w=weights * np.where(data["domain"] == 0, ratio, 1.0))
    return pb.Model(pb.Responses(data, weights="w"), *modules, priors=priors)


def assert_same_estimates(actual, expected, location_tolerance, se_tolerance):
    """The location tolerance is in SEs, and the other is relative."""
    distances = (actual["estimate"] - expected["estimate"]).abs() / expected["se"]
    assert distances.max(skipna=False) < location_tolerance
    np.testing.assert_allclose(actual["se"], expected["se"], rtol=se_tolerance)


@pytest.mark.parametrize("method", ["ml", "map"])
@pytest.mark.parametrize("kind", MEASUREMENT_MODELS)
def test_scaling_the_weights_of_a_separate_group_changes_no_estimate(frame, kind, method):
    modules = [MEASUREMENT_MODELS[kind], pb.Groups("domain", "configural")]
    expected, actual = (
        build_model(frame, ratio, *modules, weights=frame["informative"]).optimize(method)
        for ratio in (1, 750)
    )
    assert actual.converged
    assert_same_estimates(actual.summary(), expected.summary(), 0.005, 0.005)


@ignore_convergence
@pytest.mark.parametrize("kind", ["irt", "continuous"])
def test_scaling_the_weights_of_a_separate_group_changes_no_posterior(frame, kind):
    modules = [MEASUREMENT_MODELS[kind], pb.Groups("domain", "configural")]
    expected, actual = (
        build_model(frame, ratio, *modules, weights=frame["informative"]).fit(**ONE_CHAIN).summary()
        for ratio in (1, 750)
    )
    # The same seed gives nearly the same draws, so this is well within the Monte Carlo error.
    assert ((actual["mean"] - expected["mean"]).abs() / expected["sd"]).max() < 0.03
    np.testing.assert_allclose(actual["sd"], expected["sd"], rtol=0.03)


@pytest.mark.parametrize("ratio", [1 / 750, 50, 750])
def test_a_tight_prior_on_a_dummy_coefficient_gives_the_conjugate_posterior(frame, ratio):
    variance = 1.5
    prior_sd = 0.08  # close to the coefficient's SE, so that it shrinks the estimate by half
    modules = [pb.Regression("y0 ~ domain"), pb.Fix({"residual_variance[y0]": variance})]
    priors = {"coefficient": pb.Prior("Normal", mu=0, sigma=prior_sd)}
    estimate = build_model(frame, ratio, *modules, priors=priors).optimize("map")
    actual = estimate.summary().loc["coefficient[y0, domain]"]
    data_precision = DOMAIN_SIZE / (2 * variance)
    precision = data_precision + prior_sd**-2
    difference = frame.groupby("domain")["y0"].mean().diff().iloc[-1]
    assert actual["estimate"] == pytest.approx(difference * data_precision / precision, rel=1e-3)
    assert actual["se"] == pytest.approx(precision**-0.5, rel=1e-3)


@pytest.mark.parametrize("method", ["ml", "map"])
@pytest.mark.parametrize("covariate", ["domain", "reversed_domain"])
def test_a_regression_agrees_with_weighted_least_squares_and_its_sandwich(frame, covariate, method):
    module = pb.Regression(f"y0 ~ {covariate} + y1")
    model = build_model(frame, 750, module, weights=frame["informative"])
    names = [f"coefficient[y0, {covariate}]", "coefficient[y0, y1]"]
    actual = model.optimize(method).summary().loc[names]
    weights = (frame["informative"] * np.where(frame["domain"] == 0, 750, 1)).to_numpy()
    design = np.column_stack([frame[covariate], frame["y1"], np.ones(len(frame))])
    projection = np.linalg.solve((design.T * weights) @ design, design.T * weights)
    coefficients = projection @ frame["y0"]
    se = np.linalg.norm(projection * (frame["y0"].to_numpy() - design @ coefficients), axis=1)
    expected = pd.DataFrame({"estimate": coefficients[:2], "se": se[:2]}, index=names)
    # Robust and model-based SEs of a slope differ by about sqrt(2 / n) = 6%.
    assert_same_estimates(actual, expected, 0.05, 0.12)


@pytest.mark.parametrize(
    "modules",
    [
        [MEASUREMENT_MODELS["irt"], pb.Groups("domain", "scalar")],
        [MEASUREMENT_MODELS["irt"], pb.Groups("reversed_domain", "scalar")],
        [MEASUREMENT_MODELS["irt"], pb.Regression("t ~ reversed_domain")],
        [MEASUREMENT_MODELS["continuous"], pb.Groups("domain", "scalar")],
        [MEASUREMENT_MODELS["classes"], pb.Regression("c ~ domain")],
    ],
    ids=["focal group", "reference group", "dummy", "continuous", "classes"],
)
def test_shared_parameters_keep_the_estimate_that_the_weights_define(frame, modules):
    model = build_model(frame, 750, *modules)
    counted = pb.Responses(frame.assign(n=np.where(frame["domain"] == 0, 750, 1)), counts="n")
    repeated = pb.Model(counted, *modules).optimize()
    estimate = model.optimize()
    scale = np.mean([750, 1])
    assert estimate.log_likelihood == pytest.approx(repeated.log_likelihood / scale, abs=1e-3)
    table = estimate.summary()
    assert ((table["estimate"] - repeated.summary()["estimate"]) / table["se"]).abs().max() < 0.02
    # With 500 persons in each domain, a default prior has a few percent of the information.
    assert_same_estimates(model.optimize("map").summary(), table, 0.25, 0.12)


def test_a_group_that_misfits_the_shared_parameters_does_not_pull_them(frame):
    data = frame.assign(y1=frame["y1"] + 2 * frame["domain"])
    model = build_model(data, 750, MEASUREMENT_MODELS["continuous"], pb.Groups("domain", "scalar"))
    estimate = model.optimize("map")
    assert estimate.converged
    assert_same_estimates(estimate.summary(), model.optimize().summary(), 0.25, 0.15)


def test_an_item_of_a_small_weight_domain_keeps_its_information(frame):
    data = frame.assign(q4=frame["q4"].where(frame["domain"] == 1))
    model = build_model(data, 750, MEASUREMENT_MODELS["irt"])
    names = ["discrimination[q4, t]", "intercept[q4]"]
    actual = model.optimize("map").summary().loc[names]
    assert_same_estimates(actual, model.optimize().summary().loc[names], 0.25, 0.1)


def test_an_oversampled_class_has_the_standard_errors_of_its_sample_size():
    rng = np.random.default_rng(0)
    domain = np.repeat([0, 1], DOMAIN_SIZE)
    responses = rng.random((len(domain), 14)) < np.where(domain, 0.9, 0.1)[:, None]
    data = pd.DataFrame(1 * responses).add_prefix("q")
    module = pb.LatentClass("c", data.columns, classes=2)
    table = build_model(data.assign(domain=domain), 20, module).optimize("map").summary()
    actual = table.loc[[f"probability[{item}, 1 | 2]" for item in data.columns]]
    proportions = responses[domain == 1].mean(axis=0)  # the classes hardly overlap
    se = np.sqrt(proportions * (1 - proportions) / DOMAIN_SIZE)
    expected = pd.DataFrame({"estimate": proportions, "se": se}, index=actual.index)
    assert_same_estimates(actual, expected, 0.3, 0.1)


def test_one_domain_has_the_mode_of_its_effective_sample_size(frame):
    # These weights have sum(w^2) = sum(w), so rescaling leaves them alone. Doubling both them and
    # the prior's precision gives the same mode, and integer counts can express that.
    counts = np.tile([1, 1, 1, 3], 100)
    data = frame.loc[:399, ITEMS]
    module = pb.IRT("t", ITEMS)
    weighted = pb.Responses(data.assign(w=counts / 2), weights="w")
    counted = pb.Responses(data.assign(n=counts), counts="n")
    estimates = []
    for responses, sigma in [(weighted, 0.3), (counted, 0.3 / np.sqrt(2))]:
        prior = pb.Prior("Normal", mu=0.5, sigma=sigma)
        priors = {"discrimination": prior, "intercept": prior}
        estimates.append(pb.Model(responses, module, priors=priors).optimize("map").summary())
    np.testing.assert_allclose(estimates[0]["estimate"], estimates[1]["estimate"], atol=1e-4)


def test_rescaled_weights_total_the_effective_sample_size_of_each_domain(frame):
    data = frame.assign(site=np.where(frame["domain"] == 1, "a", np.tile(["b", "c"], DOMAIN_SIZE)))
    weights = frame["informative"] * (frame.index % 10 > 0)
    model = build_model(data, 750, pb.Regression("y0 ~ site"), weights=weights)
    stabilized = stabilize_weights(model._description, model._sample)
    totals = pd.Series(stabilized.weights).groupby(frame["domain"]).sum()
    expected = weights.groupby(frame["domain"]).agg(lambda w: w.sum() ** 2 / (w**2).sum())
    np.testing.assert_allclose(totals, expected, rtol=1e-6)


def test_the_eigenvalue_floor_leaves_marginal_variances_alone():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(60, 60))
    scores = rng.normal(size=(30, 60)) / np.sqrt(30)  # fewer clusters than parameters
    weights = np.tile([0.5, 0.5, 0.5, 1.5], 8)[:30]
    excess = (scores.T * weights * (weights - 1)) @ scores
    middle = np.eye(60) + excess
    assert np.linalg.eigvalsh(middle).min() < 0.1
    root = allow_for_clusters(factor, excess)
    np.testing.assert_allclose((root**2).sum(axis=1), np.diag(factor @ middle @ factor.T))
    assert np.linalg.matrix_rank(root) == 60


@pytest.mark.slow
@ignore_convergence
def test_sampled_persons_under_nuts_agree_with_the_grid(frame):
    weights = frame["informative"] ** 2  # their SD is about 1.3 times their mean
    modules = [MEASUREMENT_MODELS["irt"], pb.Regression("t ~ reversed_domain")]
    model = build_model(frame, 750, *modules, weights=weights)
    kinds = ["discrimination", "intercept", "coefficient"]
    options = ONE_CHAIN | {"draws": 1000}
    expected = model.fit(**options).summary(kinds)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "psychobayes.inference.hmc.hmc_runner._Schedule._warm_split", lambda self: None
        )
        fit = model.fit("joint", **options)
    assert fit.sampler == "joint NUTS"
    actual = fit.summary(kinds)
    error = np.sqrt(1 / actual["ess_bulk"] + 1 / expected["ess_bulk"])
    assert ((actual["mean"] - expected["mean"]).abs() / expected["sd"] < 4 * error).all()
    assert (np.abs(np.log(actual["sd"] / expected["sd"])) < 4 * error).all()
    assert (actual["sd"] / expected["sd"]).mean() == pytest.approx(1, abs=0.07)
