"""Valid lavaan syntax gives lavaan's model, or an error that names the reason."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import psychobayes as pb
from tests.support.oracles import QUIET
from tests.support.syntax_cases import CASES, DATA, HOLZINGER, LEVELS, VISUAL_TEXTUAL, Case

# fitMeasures(sem(text, data, meanstructure = TRUE, ...), c("logl", "npar")) of lavaan 0.7-2, with
# std.lv, group, cluster and group.equal = "loadings" as each case says.
LAVAAN = {
    "zero within intercepts": (-3113.960, 15),
    "zero within, free between": (-3113.960, 15),
    "zero within, equal between": (-3115.814, 14),
    "named within, zero between": (-3113.960, 15),
    "free within, zero between": (-3113.960, 15),
    "fixed within, zero between": (-3116.689, 14),
    "zero on both levels": (-3113.960, 15),
    "zero intercept within only": (-4666.552, 17),
    "empty labels": (-1784.123, 24),
    "empty label of a marker": (-1341.018, 18),
    "empty label, equal loadings": (-1611.038, 22),
    "empty label without groups": (-1812.314, 12),
    "single indicator": (-1630.304, 13),
    "single indicator, unit variance": (-1628.515, 13),
    "single indicator as predictor": (-1630.304, 13),
    "single indicator in groups": (-1609.111, 26),
    "two single indicators": (-2033.995, 16),
    "twins, paths": (-2569.144, 7),
    "twins, variances": (-2569.144, 7),
    "correlation of 1": (-2559.686, 18),
    "correlation of 1, third factor": (-3785.760, 28),
    "covariance of 1": (-2535.756, 18),
    "high fixed correlations": (-3756.477, 28),
    "freed marker with a constraint": (-1356.977, 9),
    "definitions in any order": (-883.781, 7),
    "zero paths": (-3360.839, 26),
    "zero loading of a single indicator": (-1631.337, 12),
    "zero covariance of covariates": (-1358.103, 9),
    "mediator times moderator": (-1962.520, 11),
    "mediator times moderator, latent outcome": (-2741.455, 17),
}
# lavaan also models the product, as an independent normal variable with two parameters.
PRODUCTS = {
    "mediator times moderator": HOLZINGER.x2 * HOLZINGER.x4,
    "mediator times moderator, latent outcome": HOLZINGER.x2 * HOLZINGER.x9,
}
RATINGS = HOLZINGER.assign(
    **{f"u{k}": HOLZINGER[f"x{k}"].rank(method="first") // 101 for k in range(1, 7)}
)
CATEGORICALS = RATINGS.assign(
    **{f"u{k}": pd.Categorical(RATINGS[f"u{k}"], ordered=True) for k in range(1, 7)}
)


def get_kinds(data, *modules):
    return set(pb.Model(data, *modules).parameters["kind"])


@pytest.mark.parametrize("name", CASES)
def test_maximum_likelihood_equals_lavaan(name):
    log_likelihood, parameter_count = LAVAAN[name]
    if name in PRODUCTS:
        product = PRODUCTS[name]
        log_likelihood -= stats.norm.logpdf(product, product.mean(), product.std(ddof=0)).sum()
        parameter_count -= 2
    estimate = CASES[name].build_model().optimize()
    assert estimate.converged
    assert estimate.log_likelihood == pytest.approx(log_likelihood, abs=0.002)
    assert estimate.free_parameters == parameter_count


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case(LEVELS.format("a ~ 2*1", ""), "clusters"), "one intercept, on level 2"),
        (Case(LEVELS.format("a ~ i*1", ""), "clusters"), "one intercept, on level 2"),
        (Case(VISUAL_TEXTUAL + "x7 ~ v + t; x7 ~~ 0*x7 + x4"), "variance of 'x7' is fixed at 0"),
        (Case(VISUAL_TEXTUAL + "x1 ~~ 0*x1; x2 ~~ 0*x2"), "x1, x2 is singular"),
        (Case("x1 ~ x2; x1 ~~ 0*x1"), "x2, x1 is singular"),
        (Case("x1 ~ 1*x2 + x3; x2 ~ 1*x1 + x4"), "x2, x1 form a feedback loop"),
        (Case("x1 ~ x2; x2 ~ x3 + x1:x4"), "feedback loop"),
        (Case(VISUAL_TEXTUAL + "v ~~ 1.5*t", identify="variance"), "not positive definite.*v, t"),
        (
            Case(VISUAL_TEXTUAL + "s =~ x7 + x8 + x9; v ~~ 1*t", identify="variance"),
            "'v' and 't' is fixed at 1.*alike with s",
        ),
        (Case("f =~ x1 + 1e200*x2 + x3"), "in magnitude, unlike 1e\\+200"),
        (Case("f =~ x1 + NA*x2 + 2*x2 + x3"), "both freed by NA\\* and fixed at 2"),
    ],
)
def test_impossible_model_names_the_reason(case, message):
    with pytest.raises(pb.ModelError, match=message):
        case.build_model()


def test_ordered_categoricals_are_ordinal_indicators():
    text = "t =~ u4 + u5 + u6"
    expected = pb.Model(RATINGS, pb.Syntax(text, ordered=True)).parameters
    for module in (pb.Syntax(text), pb.Syntax(text, ["u5"]), pb.Factor("t", ["u4", "u5", "u6"])):
        model = pb.Model(CATEGORICALS, module)
        pd.testing.assert_frame_equal(model.parameters, expected)
    pd.testing.assert_frame_equal(model.with_data(RATINGS).parameters, expected)
    assert "threshold" in get_kinds(CATEGORICALS, pb.Syntax(text + "; u4 | t1 + t2"))
    assert "threshold" not in get_kinds(CATEGORICALS, pb.Syntax(text + "; u1 ~ t", ordered=False))


@pytest.mark.parametrize("line", ["u1 ~ t", "u1 ~ x1", "u1 ~~ t", "x1 ~~ u1", "u1 ~ 1"])
def test_ordinal_outcome_is_an_error(line):
    text = f"t =~ u4 + u5 + u6; {line}"
    with pytest.raises(pb.ModelError, match="'u1' is ordinal, because ordered=True"):
        pb.Model(RATINGS, pb.Syntax(text, ordered=True))
    with pytest.raises(pb.ModelError, match="'u1' is ordinal, because it is an ordered Categ"):
        pb.Model(CATEGORICALS, pb.Syntax(text))


def test_ordered_leaves_covariates_and_continuous_outcomes_alone():
    model = pb.Model(RATINGS, pb.Syntax("t =~ u4 + u5 + u6; t ~ sex; x1 ~ t", ordered=True))
    assert {"residual_variance[x1]", "coefficient[t, sex]"} <= set(model.parameters.index)


def test_regression_rejects_an_ordered_categorical_outcome():
    with pytest.raises(pb.ModelError, match="Ordinal outcomes are not supported"):
        pb.Model(CATEGORICALS, pb.Regression("u1 ~ x1"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("v ~~ 1*t", "discrete items.*singular covariance matrix of v, t"),
        ("u1 ~~ 1*u4", "no residual variance of its own"),
        ("t ~~ 0*t; t =~ 1*u4", "of t is singular"),
    ],
)
def test_singular_ordinal_model_is_an_error(line, message):
    syntax = pb.Syntax(f"v =~ u1 + u2 + u3; t =~ u4 + u5 + u6; {line}", True, "variance")
    with pytest.raises(pb.ModelError, match=message):
        pb.Model(RATINGS, syntax)


def test_correlation_of_one_is_a_single_factor():
    two = CASES["correlation of 1"].build_model()
    one = Case("v =~ x1 + x2 + x3 + x4 + x5 + x6", identify="variance").build_model()
    scores = two.optimize().scores()
    np.testing.assert_allclose(scores.v, scores.t, atol=1e-8)
    np.testing.assert_allclose(scores[["v", "v_sd"]], one.optimize().scores(), atol=1e-3)
    latents = two.simulate(50, seed=1).latents
    np.testing.assert_allclose(latents["v"], latents["t"], atol=1e-6)


def test_sampling_singular_latent_variables_is_an_error():
    model = CASES["correlation of 1"].build_model()
    for sampler in ("gibbs", "metropolis-within-gibbs", "joint"):
        with pytest.raises(pb.ModelError, match="singular covariance matrix of v, t"):
            model.fit(sampler, **QUIET)
    with pytest.raises(pb.ModelError, match="singular covariance matrix of v, t"):
        model.to_pymc("sampled")


@pytest.mark.slow
def test_twin_model_is_sampled_and_checked():
    model = CASES["twins, paths"].build_model()
    fit = model.fit(**QUIET)
    expected = model.optimize().summary("residual_variance").iloc[0]
    actual = fit.summary("residual_variance").iloc[0]
    assert actual["mean"] == pytest.approx(expected.estimate, abs=0.3 * expected.se)
    assert actual["sd"] == pytest.approx(expected.se, rel=0.15)
    scores = fit.scores(conditioned=True)
    is_identical = DATA["twins"].zygosity == "identical"
    np.testing.assert_allclose(scores.h1, scores.h2, atol=1e-8)
    np.testing.assert_allclose(scores.g1[is_identical], scores.g2[is_identical], atol=1e-8)
    assert fit.ppmc(["srmr"], draws=200).table.p_value.between(0.02, 0.98).all()
    with pytest.raises(pb.ModelError, match="singular covariance matrix"):
        fit.criteria(conditional=True)


def test_single_indicator_covariance_is_simulated():
    model = CASES["single indicator as predictor"].build_model()
    values = {"loading[x5]": 1, "loading[x6]": 1, "coefficient": 0.5, "variance": 1}
    values |= {f"residual_variance[x{k}]": 1 for k in (4, 5, 6)} | {"residual_covariance": 0.4}
    covariance = model.simulate(40_000, values, seed=1).data[["x1", "x4", "x5"]].cov()
    expected = [[1, 0.9, 0.5], [0.9, 2.25, 1.25], [0.5, 1.25, 2.25]]
    np.testing.assert_allclose(covariance, expected, atol=4 * 2.25 * np.sqrt(2 / 40_000))


def compute_regression_log_likelihood(data, outcome, predictors):
    design = np.column_stack([np.ones(len(data)), *(data.eval(term) for term in predictors)])
    residuals = data[outcome] - design @ np.linalg.lstsq(design, data[outcome])[0]
    return stats.norm.logpdf(residuals, 0, np.sqrt(np.mean(residuals**2))).sum()


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("x2*x4", ["x2", "x4", "x2*x4"]),
        ("x2 + I(x2**2)", ["x2", "x2**2"]),
        ("x2*sex", ["x2", "sex", "x2*sex"]),
    ],
)
def test_observed_products_equal_least_squares(formula, terms):
    """With an incomplete outcome, dropped persons, and groups."""
    data = HOLZINGER.assign(
        x1=HOLZINGER.x1.mask(HOLZINGER.index % 11 == 0),
        x3=HOLZINGER.x3.mask(HOLZINGER.index % 7 == 0),
    )
    modules = pb.Regression("x2 ~ x1", "drop"), pb.Regression(f"x3 ~ {formula}", "drop")
    estimate = pb.Model(data, *modules, pb.Groups("school", "configural")).optimize()
    expected = sum(
        compute_regression_log_likelihood(group, "x2", ["x1"])
        + compute_regression_log_likelihood(group.dropna(subset="x3"), "x3", terms)
        for _, group in data.dropna(subset="x1").groupby("school")
    )
    assert estimate.log_likelihood == pytest.approx(expected, abs=1e-4)


def test_observed_product_in_clusters_equals_separate_models():
    data = DATA["clusters"].assign(product=lambda frame: frame.b * frame.x)
    text = "level: 1; {}; level: 2; a ~~ a"
    joint = pb.Syntax(text.format("b ~ c; a ~ b + x + b:x"), cluster="cluster")
    outcome = pb.Syntax(text.format("a ~ b + x + product"), cluster="cluster")
    expected = pb.Model(data, outcome).optimize().log_likelihood
    expected += compute_regression_log_likelihood(data, "b", ["c"])
    assert pb.Model(data, joint).optimize().log_likelihood == pytest.approx(expected, abs=1e-4)


def test_product_of_an_incomplete_mediator_is_not_a_covariate():
    data = HOLZINGER.assign(x2=HOLZINGER.x2.mask(HOLZINGER.index % 5 == 0))
    with pytest.raises(pb.ModelError, match="product of latent or incomplete variables"):
        CASES["mediator times moderator"].build_model(data).optimize()


def test_product_coefficient_is_invariant_to_the_origins():
    shifted = HOLZINGER.assign(x2=HOLZINGER.x2 + 2000, x4=HOLZINGER.x4 + 2000)
    expected, actual = (
        CASES["mediator times moderator"].build_model(data).optimize("map").summary()
        for data in (HOLZINGER, shifted)
    )
    name = "coefficient[x3, x2:x4]"
    assert actual.estimate[name] == pytest.approx(expected.estimate[name], abs=1e-5)


def test_ordinal_model_keeps_a_fixed_covariance_positive_definite():
    text = "t =~ u4 + u5 + u6; s =~ x7 + x8 + x9; x1 ~~ 1*s + 0*t"
    syntax = pb.Syntax(text, ["u4", "u5", "u6"], "variance")
    posterior, start = pb.Model(RATINGS, syntax)._posterior()
    layout = posterior.layout
    values = layout.complete(start)
    assert np.isfinite(posterior.likelihood(values)[0])
    # The factor has a variance of 1, so that of x1 must exceed 1.
    values[layout.slots["residual_variance[x1]"]] = 0.95
    assert posterior.likelihood(values)[0] == -np.inf
