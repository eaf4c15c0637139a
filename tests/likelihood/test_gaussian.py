"""The Normal integrator and what follows from it, against brute force and lavaan."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psychobayes as pb
from psychobayes._util.arrays import NUMPY
from psychobayes.inference.transforms.correlations import Correlated
from psychobayes.prediction.scoring import Scorer
from psychobayes.results.result import Result
from tests.support.linear_oracles import (
    HS,
    LINEAR,
    SCORES,
    TESTS,
    conditional,
    factors,
    joint,
    linear,
    log_likelihood,
)
from tests.support.oracles import QUIET, P, differences, named, somewhere

LAVAAN = json.loads((Path(__file__).parents[1] / "support/references/lavaan_fits.json").read_text())


@pytest.mark.parametrize("case", LINEAR)
def test_likelihood_gradient_and_jacobian_match_brute_force(case):
    model, data = linear(case)
    posterior, x = somewhere(model)
    values, chart = posterior.values(x), posterior.chart
    expected = log_likelihood(model, data, named(model, values))
    assert posterior.likelihood(values)[0] == pytest.approx(expected, abs=1e-6)
    assert posterior.likelihood.log_likelihoods(values).sum() == pytest.approx(expected, abs=1e-6)
    np.testing.assert_allclose(
        posterior(x)[1], differences(lambda x: posterior(x)[0], x), rtol=1e-5, atol=1e-4
    )
    gaps = []
    for point in (x, x + np.random.default_rng(1).normal(0, 0.5, len(x))):
        free, log_jacobian = chart.forward(point)
        np.testing.assert_allclose(chart.inverse(free), point, atol=1e-8)
        gaps.append(
            np.linalg.slogdet(differences(lambda x: chart.forward(x)[0], point))[1] - log_jacobian
        )
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-6)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sets(st.sampled_from([(i, j) for i in range(6) for j in range(i)]), min_size=1),
    st.integers(0, 99),
)
def test_any_pattern_of_correlations_is_positive_definite(pattern, seed):
    layer = Correlated(dict(enumerate(pattern)))
    x = np.random.default_rng(seed).normal(0, 1, len(pattern))
    correlations, log_jacobian, _ = layer.forward(NUMPY, x)
    batched = layer.forward(NUMPY, x[None])
    np.testing.assert_allclose([*batched[0][0], *batched[1]], [*correlations, log_jacobian])
    matrix = np.eye(6)
    matrix[tuple(np.transpose(list(pattern)))] = correlations
    assert np.linalg.eigvalsh(matrix)[0] > 0
    np.testing.assert_allclose(layer.inverse(NUMPY, correlations), x, atol=1e-6)
    jacobian = differences(lambda x: layer.forward(NUMPY, x)[0], x)
    assert np.linalg.slogdet(jacobian)[1] == pytest.approx(log_jacobian, abs=1e-4)


@pytest.mark.parametrize("case", ["cfa", "higher order", "groups", "two levels"])
def test_scores_and_plausible_values_match_the_conditional_normal(case):
    model, data = linear(case)
    layout, latents = model._layout, model._description.latents
    points = [somewhere(model, seed) for seed in (0, 1)]
    values = np.array([posterior.values(x) for posterior, x in points])
    means, variances = np.zeros((2, 2, len(data), len(latents)))
    for draw in (0, 1):
        for rows, where, *normal in joint(model, data, named(model, values[draw])):
            mean, covariance = conditional(*normal)
            means[draw, rows], variances[draw, rows] = (
                mean[where[latents]],
                np.diag(covariance)[where[latents]],
            )
    scores = Scorer(layout, {}, values[None], model._sample).scores(None, "eap", True)
    assert scores.index.equals(data.index)
    np.testing.assert_allclose(scores[latents], means.mean(axis=0), atol=1e-8)
    np.testing.assert_allclose(
        scores.filter(like="_sd") ** 2, variances.mean(0) + means.var(0), atol=1e-8
    )

    drawn = Result(layout, {}, model._sample, values[None, :1]).plausible_values(300, seed=1)
    drawn = drawn.to_numpy().reshape(len(data), len(latents), 300)
    z = (drawn - means[0, ..., None]) / np.sqrt(variances[0, ..., None])
    assert np.abs(z.mean(axis=-1)).max() < 4.5 / np.sqrt(300)
    assert np.abs((z**2).mean(axis=(0, 2)) - 1).max() < 4 * np.sqrt(2 / 300 / 30)  # 30 clusters
    if case == "two levels":
        assert (pd.DataFrame(drawn[:, 1]).groupby(data.cluster.to_numpy()).std().max() < 1e-9).all()


def test_group_and_covariates_move_a_score_only_on_request():
    modules = factors()[1], pb.Regression("textual ~ ageyr"), pb.Groups("school", "strict")
    estimate = pb.Model(HS, *modules).optimize()
    twins = pd.DataFrame(
        {
            "x4": 3.0,
            "x5": 4.0,
            "x6": 2.0,
            "ageyr": [11, 16, 11],
            "school": ["Pasteur", "Pasteur", "Grant-White"],
        }
    )
    assert estimate.scores(twins).textual.std() < 1e-10
    assert estimate.scores(twins[["x4", "x5", "x6"]]).textual[0] == pytest.approx(
        estimate.scores(twins).textual[0]
    )
    assert estimate.scores(twins, conditioned=True).textual.round(3).nunique() == 3
    with pytest.raises(pb.DataError, match="school"):
        estimate.scores(twins.drop(columns="school"), conditioned=True)


def test_ml_scores_are_bartletts():
    estimate = pb.Model(HS, factors()[1]).optimize()
    own = estimate.summary().estimate
    loadings = np.r_[1, own.filter(like="loading")]
    weights = loadings / own.filter(like="residual_variance").to_numpy()
    expected = (
        (HS[TESTS["textual"]] - own.filter(like="intercept").to_numpy())
        @ weights
        / (weights @ loadings)
    )
    scores = estimate.scores(method="ml")
    np.testing.assert_allclose(scores.textual, expected, atol=1e-5)
    np.testing.assert_allclose(scores.textual_sd, (weights @ loadings) ** -0.5, rtol=1e-4)


def lavaan_model(name):
    syntax = pb.Syntax("\n".join(LAVAAN[name]["syntax"]))
    if name.startswith("political"):
        return pb.Model(pb.datasets.load("political_democracy"), syntax)
    groups = (
        []
        if name == "hs_cfa"
        else [pb.Groups("school", name[3:], labels=["Pasteur", "Grant-White"])]
    )
    return pb.Model(HS, syntax, *groups)


def lavaan_table(name, index):
    """lavaan's rows under those of our names that stand in the index."""
    rows = {}
    for left, operator, right, group, *numbers in LAVAAN[name]["parameters"]:
        labels = {"=~": f"{right}, {left}", "~1": left}.get(
            operator, left if left == right else f"{left}, {right}"
        )
        kinds = {"=~": ["loading"], "~": ["coefficient"], "~1": ["mean", "intercept"]}.get(operator)
        variance = "variance" if left == right else "covariance"
        for kind in kinds or [variance, f"residual_{variance}"]:
            rows |= {f"{kind}[{labels}]": numbers, f"{kind}[{labels} | {group}]": numbers}
    table = pd.DataFrame(rows, index=["estimate", "se", "std", "std_se"]).T.astype(float)
    return table.loc[[name for name in index if "correlation" not in name]]


@pytest.mark.parametrize("name", LAVAAN)
def test_maximum_likelihood_matches_lavaan(name):
    estimate = lavaan_model(name).optimize("ml")
    assert estimate.log_likelihood == pytest.approx(LAVAAN[name]["loglik"], abs=0.01)
    for standardized, columns in ((False, ["estimate", "se"]), (True, ["std", "std_se"])):
        ours = estimate.summary(standardized=standardized)
        expected = lavaan_table(name, ours.index)
        np.testing.assert_allclose(
            ours.loc[expected.index, ["estimate", "se"]], expected[columns], atol=2e-3
        )


def test_posterior_matches_lavaan_and_derives_draw_by_draw():
    fit = lavaan_model("hs_cfa").fit(**QUIET)
    expected = lavaan_table("hs_cfa", fit.summary().index)
    ours = fit.summary().loc[expected.index]
    assert ((ours["mean"] - expected.estimate).abs() < 0.5 * expected.se).all()
    draws = fit.draws()
    # An SE describes the peak, and loadings have a long right tail: compare the central half.
    spread = draws[expected.index].quantile([0.25, 0.75]).diff().iloc[1] / 1.349
    np.testing.assert_allclose(spread, expected.se, rtol=0.25)
    common = draws["loading[x2, visual]"] ** 2 * draws["variance[visual]"]
    total = common + draws["residual_variance[x2]"]
    np.testing.assert_allclose(
        fit.draws(standardized=True)["loading[x2, visual]"] ** 2, common / total
    )
    assert fit.r_squared()["mean"]["r_squared[x2]"] == pytest.approx((common / total).mean())
    assert fit.implied_moments().loc["x2", ["mean", "x2"]].tolist() == pytest.approx(
        [draws["intercept[x2]"].mean(), total.mean()]
    )


def test_a_path_model_is_least_squares_and_defines_its_indirect_effect():
    modules = pb.Regression("x4 ~ x1 + C(sex)"), pb.Regression("x6 ~ x4 + x1 + I(x1**2)")
    indirect = pb.Define("indirect", "coefficient[x4, x1] * coefficient[x6, x4]")
    estimates = pb.Model(HS, *modules, indirect).optimize().summary().estimate
    first = np.linalg.lstsq(np.column_stack([HS.x1, HS.sex == 2, np.ones(301)]), HS.x4)[0]
    second = np.linalg.lstsq(np.column_stack([HS.x4, HS.x1, HS.x1**2, np.ones(301)]), HS.x6)[0]
    np.testing.assert_allclose(
        estimates.filter(like="coefficient"), [*first[:2], *second[:3]], atol=1e-5
    )
    assert estimates["indirect"] == pytest.approx(first[0] * second[0], abs=1e-5)


def same_standardized(one, other):
    one, other = (fit.summary(standardized=True) for fit in (one, other))
    names = [name for name in one.index if not name.startswith(("intercept", "mean"))]
    error = np.sqrt(one.sd**2 / one.ess_bulk + other.sd**2 / other.ess_bulk)[names]
    assert ((one["mean"] - other["mean"])[names].abs() < 4.5 * error).all()


@pytest.mark.parametrize("first", ["reversed", "weak"])
def test_a_poor_marker_gives_the_same_standardized_solution(first):
    noise = np.random.default_rng(0).normal(size=301)
    data = HS.assign(x0=-HS.x4 + noise if first == "reversed" else 0.05 * HS.x4 + noise)
    fits = [
        pb.Model(
            data,
            pb.Factor("textual", ["x0", "x4", "x5", "x6"], identify=identify),
            factors(identify=identify)[0],
            pb.Regression("textual ~ visual"),
        ).fit(seed=seed, cores=1, progress=False)
        for seed, identify in enumerate(["marker", "variance"])
    ]
    same_standardized(*fits)
    assert abs(fits[0].summary(standardized=True)["mean"]["loading[x5, textual]"]) > 0.8


def test_units_and_origins_leave_the_standardized_solution_alone():
    modules = *factors()[:2], pb.Regression("visual + textual ~ ageyr")
    changed = HS.assign(x1=1000 * HS.x1, x5=HS.x5 / 1000 + 50, ageyr=HS.ageyr + 100)
    same_standardized(*(pb.Model(data, *modules).fit(**QUIET) for data in (HS, changed)))


def test_reflection_turns_paths_means_and_covariances_together():
    from psychobayes.inference.postprocessing.sign_alignment import mirrors

    loose = {"loading": P("Normal", mu=0, sigma=2)}  # so that the user's scale is sampled
    modules = *factors(identify="variance"), pb.Regression("speed ~ visual + ageyr")
    for equal, count in (("scalar", 3), ("configural", 6)):
        model = pb.Model(HS, *modules, pb.Groups("school", equal), priors=loose)
        posterior, x = somewhere(model)
        free, found = posterior.chart.forward(x)[0], mirrors(model._layout, model._posterior()[1])
        assert len(found) == count
        for mirror in found:
            assert mirror.backwards(free * mirror.signs) and mirror.is_symmetry(
                posterior, free[None]
            )


@pytest.mark.parametrize(
    ("modules", "names"),
    [
        ([pb.Factor("f", ["x1", "x2"])], "loading\\[x2, f\\].*variance\\[f\\]"),
        ([*factors()[:2], pb.Factor("g", ["visual", "textual"])], "loading\\[textual, g\\]"),
        ([*factors(), pb.Covariance(SCORES, SCORES)], "loading"),
        ([pb.Regression("x1 ~ x2"), pb.Regression("x2 ~ x1")], "coefficient\\[x1, x2\\]"),
    ],
)
def test_unidentified_models_are_refused_by_name(modules, names):
    with pytest.raises(pb.ModelError, match=f"do not identify .*{names}"):
        pb.Model(HS, *modules)


def test_only_informative_priors_identify():
    with pytest.raises(pb.ModelError, match="do not identify"):
        pb.Model(HS, pb.Factor("f", ["x4", "x5"]), priors={"loading": P("Normal", mu=1, sigma=100)})
    model = pb.Model(
        HS, pb.Factor("f", ["x4", "x5"]), priors={"loading": P("Normal", mu=1, sigma=0.1)}
    )
    assert model.fit(**QUIET).summary().sd["loading[x5, f]"] == pytest.approx(0.1, rel=0.15)
    with pytest.raises(pb.ModelError, match="ignores priors"):
        model.optimize("ml")


def test_small_variance_priors_find_the_known_cross_loading_and_residual_covariance():
    crossed = (
        pb.Model(HS, *factors(cross_loadings=0.1))
        .fit(**QUIET)
        .summary("loading", standardized=True)
    )
    own = [f"loading[{item}, {name}]" for name, items in TESTS.items() for item in items]
    # lavaan's two largest modification indices are visual =~ x9 and x7 ~~ x8.
    assert crossed.drop(own)["mean"].idxmax() == "loading[x9, visual]"
    fit = pb.Model(HS, *factors(), pb.Covariance(SCORES, SCORES, sd=0.1)).fit(**QUIET)
    assert (fit.summary("residual_correlation").sd < 0.11).all()


def test_bifactor_models_are_orthogonal_and_growth_factors_correlate():
    bifactor = pb.Model(HS, pb.Factor("g", SCORES), *factors()[1:]).parameters
    assert "covariance" not in set(bifactor.kind)
    assert (
        pb.Model(None, pb.Growth(list("abcd"), shape="quadratic")).parameters.kind == "covariance"
    ).sum() == 3


@pytest.mark.parametrize("shape", ["linear", "quadratic", "free"])
@pytest.mark.slow
def test_growth_recovers_simulated_parameters(shape):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["x", "c"])
    growth = pb.Growth(
        list("pqrst"), [0, 1, 2, 4, 5], shape, covariates=["x"], time_varying={"r": "c"}
    )
    truth = {
        "mean": 0.5,
        "mean[level]": 50,
        "variance": 0.5,
        "correlation": 0.3,
        "coefficient": 0.4,
        "residual_variance": 1,
    }
    truth |= (
        {"loading[r, slope]": 1.5, "loading[s, slope]": 1.8, "loading[t, slope]": 2}
        if shape == "free"
        else {}
    )
    model = pb.Model(None, growth)
    simulation = model.simulate(parameters=truth, covariates=x, seed=1)
    summary = model.with_data(simulation.data).fit(**QUIET).summary()
    assert ((summary["mean"] - simulation.parameters[summary.index]).abs() < 3.5 * summary.sd).all()
    assert simulation.data.s.mean() == pytest.approx(
        50 + {"linear": 2, "quadratic": 10, "free": 0.9}[shape], abs=0.8
    )


def test_two_levels_recover_simulated_parameters():
    items = ["a", "b", "c"]
    model = pb.Model(None, pb.TwoLevel("school", pb.Factor("fw", items), pb.Factor("fb", items)))
    schools = pd.DataFrame({"school": np.random.default_rng(0).integers(200, size=2000)})
    truth = {
        "loading[b]": 0.7,
        "loading[c]": 1.2,
        "loading[b.between]": 1,
        "loading[c.between]": 0.5,
        "variance": 1,
        "residual_variance": 0.4,
    }
    simulation = model.simulate(parameters=truth, covariates=schools, seed=1)
    summary = model.with_data(simulation.data).fit(**QUIET).summary()
    assert ((summary["mean"] - simulation.parameters[summary.index]).abs() < 3.5 * summary.sd).all()


def test_a_missing_covariate_never_drops_a_person_unannounced():
    with pytest.raises(pb.DataError, match="'grade' is missing in rows 300.*missing='drop'"):
        pb.Model(HS, factors()[0], pb.Regression("visual ~ grade"))
    modules = factors()[0], pb.Regression("visual ~ grade", missing="drop")
    model = pb.Model(HS, *modules)
    assert "1 left out" in repr(model) and len(model.optimize().scores()) == 301
    assert model.optimize().log_likelihood == pytest.approx(
        pb.Model(HS.iloc[:300], *modules).optimize().log_likelihood
    )


def test_counts_and_missing_codes_apply_to_items_but_not_to_covariates():
    modules = factors()[0], pb.Regression("visual ~ agemo")
    data = HS.assign(n=np.arange(301) % 3, x1=HS.x1.mask(HS.index < 9))
    expanded = pb.Model(data.loc[data.index.repeat(data.n)], *modules).optimize()
    coded = data.fillna({"x1": -99})
    counted = pb.Model(pb.Responses(coded, counts="n", missing=[-99, 11]), *modules).optimize()
    np.testing.assert_allclose(counted.summary(), expanded.summary(), atol=1e-4)
    with pytest.raises(pb.DataError, match="'x1' holds -99.*missing=\\[-99\\]"):
        pb.Model(coded, *modules)


@pytest.mark.parametrize(
    ("data", "modules", "message"),
    [
        (
            HS.assign(age=[-99, *HS.ageyr[1:]]),
            [lambda: pb.Regression("visual ~ age")],
            "missing={'age'",
        ),
        (HS.assign(x1=[9, *(HS.id[1:] % 7 + 1)]), [], "'x1' holds 9"),
        (HS.assign(x1=3), [], "'x1' is 3 for everyone"),
        (HS.assign(x1=HS.x1.astype(str).str.replace(".", ",")), [], "decimal"),
        (HS.assign(a=2 * HS.ageyr), [lambda: pb.Regression("visual ~ a + ageyr")], "collinear"),
        (HS, [lambda: pb.Regression("visual ~ np.log(ageyr)")], "never run"),
        (HS, [lambda: pb.Regression("x4 ~ visaul")], "Did you mean 'visual'"),
        (HS, [lambda: pb.Groups("grade", "metric")], "no group for rows 300"),
        (HS, [lambda: pb.Groups("school")], "needs equal="),
        (
            HS,
            [lambda: pb.TwoLevel("ageyr", pb.Regression("x4 ~ x5"), pb.Regression("x4 ~ sex"))],
            "sex varies within",
        ),
    ],
)
def test_bad_input_names_its_cause(data, modules, message):
    with pytest.raises((pb.DataError, pb.ModelError), match=message):
        pb.Model(data, factors()[0], *(make() for make in modules))


@pytest.mark.parametrize("case", ["groups", "tied", "two levels"])
@pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
def test_a_saved_linear_fit_comes_back_whole(case, tmp_path):
    model, data = linear(case)
    fit = model.fit("nuts", draws=20, warmup=20, **QUIET)
    for persons in (True, False):
        fit.save(tmp_path / "fit.nc", persons=persons)
        loaded = pb.load(tmp_path / "fit.nc")
        # Saving adds each scale's reference moments, which depend on the draws.
        assert replace(loaded._layout.description, references={}) == model._description
        assert loaded.summary(standardized=True).equals(fit.summary(standardized=True))
        assert loaded.scores(data).equals(fit.scores()) and loaded.idata.equals(fit.idata)


def test_an_indicator_that_is_both_a_column_and_a_factor_is_refused():
    data = pb.datasets.load("holzinger_swineford")
    with pytest.raises(pb.ModelError, match="'x4', an indicator of 'g', is both a column and"):
        pb.Model(data, pb.Factor("x4", ["x1", "x2", "x3"]), pb.Factor("g", ["x4", "x5", "x6"]))
