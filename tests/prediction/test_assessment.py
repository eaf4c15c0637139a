"""Booklets, omitted answers, and plausible values in blocks and on a reporting scale."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import psychobayes as pb
from psychobayes.evaluation import standardization
from psychobayes.prediction.scoring import person_blocks
from tests.support.mixed_models import A, Case, Y
from tests.support.synthetic_fits import known

REGRESSED = Case([pb.IRT("t", A), pb.Regression("t ~ x")], {})
NESTED = Case([pb.IRT("t", A), pb.Regression("t ~ x + (1 | school)")], {})


@pytest.mark.parametrize("answers", [[0] * 6, [1] * 6, [1, 0, 1, 1, np.nan, 0]])
def test_values_follow_the_exact_posterior_given_a_covariate(answers):
    truth = {"discrimination": [0.5, 1, 2, 3, 7, 1], "coefficient": 1.5}
    fit, _, p = known(Case([pb.IRT("t", A), pb.Regression("t ~ x")], truth))
    person = pd.DataFrame([[*answers, 0.7]] * 50_000, columns=[*A, "x"])
    theta = np.linspace(-8, 10, 20_001)
    density = stats.norm.pdf(theta, 1.5 * 0.7)
    for item, y in (own for own in zip(A, answers) if own[1] >= 0):
        logit = p[f"discrimination[{item}, t]"] * theta + p[f"intercept[{item}]"]
        density *= special.expit((2 * y - 1) * logit)
    cdf = (np.cumsum(density) - density / 2) / density.sum()
    values = fit.plausible_values(4, person, seed=1).to_numpy().ravel()
    assert stats.kstest(values, lambda x: np.interp(x, theta, cdf)).pvalue > 0.001


@pytest.mark.parametrize("case", [REGRESSED, NESTED], ids=["flat", "nested"])
def test_cores_and_files_do_not_change_the_values(case, monkeypatch, tmp_path):
    monkeypatch.setattr(person_blocks, "BLOCK", 16)
    fit = known(case, spread=0.1, draws=4)[0]
    values = fit.plausible_values(3, seed=1, cores=1)
    fit.write_plausible_values(tmp_path / "values.parquet", 3, seed=1, cores=3)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "values.parquet"), values)
    assert values.t_pv1.is_unique


def test_a_cluster_stays_whole_when_its_rows_lie_apart(monkeypatch):
    monkeypatch.setattr(person_blocks, "BLOCK", 16)
    fit, data, _ = known(NESTED)
    data = data.iloc[[*range(1, 40), 0, *range(40, 60)]]
    effects = fit.plausible_values(1, data, seed=1)["t.school_pv1"]
    assert (effects.groupby(data.school).nunique() == 1).all() and effects.nunique() == 20


def test_a_scale_is_that_of_the_weighted_fitted_persons(lsat7):
    data = pb.Responses(lsat7.assign(w=1 + lsat7.item1), weights="w")
    estimate = pb.Model(data, pb.IRT("t", lsat7.columns)).optimize()
    values, w = estimate.plausible_values(3, seed=1, scale=(500, 100)), data.weights
    np.testing.assert_allclose(np.average(values, 0, w), 500)
    np.testing.assert_allclose(np.average((values - 500) ** 2, 0, w), 100**2)
    slope, intercept = np.polyfit(estimate.plausible_values(3, seed=1).t_pv2, values.t_pv2, 1)
    plain, scaled = (estimate.plausible_values(3, lsat7[:9], 1, x) for x in (None, (500, 100)))
    np.testing.assert_allclose(scaled.t_pv2, intercept + slope * plain.t_pv2)


def test_a_failed_write_leaves_the_earlier_file(lsat7_fit, tmp_path):
    (path := tmp_path / "values.parquet").write_text("earlier")
    with pytest.raises(pb.ModelError, match="a mean and an SD"):
        lsat7_fit.write_plausible_values(path, scale=500)
    assert path.read_text() == "earlier" and len(list(tmp_path.iterdir())) == 1


def test_omitted_and_unreached_answers_equal_recoded_data(lsat7, tmp_path):
    chance = np.random.default_rng(0).random(lsat7.shape)
    coded, items = lsat7.mask(chance < 0.1, 9).mask(chance > 0.9, 6), pb.IRT("t", lsat7.columns)
    ours = pb.Model(pb.Responses(coded, missing=[6], wrong=[9]), items).optimize()
    theirs = pb.Model(coded.replace({9: 0, 6: np.nan}), items).optimize()
    assert ours.log_likelihood == theirs.log_likelihood
    pd.testing.assert_frame_equal(ours.scores(coded), theirs.scores())
    pd.testing.assert_frame_equal(
        ours.scores(pb.Responses(coded, wrong=[6, 9])), theirs.scores(coded.replace([6, 9], 0))
    )


def test_wrong_needs_ordered_answers(science):
    coded = pb.Responses(science.mask(science == 1, 9), wrong=9)
    for module in (pb.IRT("t", science.columns, "nominal"), pb.Factor("t", science.columns)):
        with pytest.raises(pb.DataError, match="wrong"):
            pb.Model(coded, module)
    with pytest.raises(pb.DataError, match="both missing= and wrong="):
        pb.Responses(science, missing=[9], wrong=[9])


def test_booklets_must_connect():
    data = Case([pb.IRT("t", A)], {}).simulate(200)[1].data[A].astype(float)
    data.loc[:99, A[:3]] = data.loc[100:, A[3:]] = np.nan
    items = pb.IRT("t", A, "rasch")
    with pytest.raises(pb.DataError, match="do not connect: no person links a1, a2, a3"):
        pb.Model(data, items)
    anchors = {"difficulty[a1]": 0, "difficulty[a4]": 1}
    linked = [
        pb.Model(pb.Responses(data, equivalent=True), items),
        pb.Model(data.assign(a1=data.a1.fillna(data.a4)), items),
        pb.Model(data, items, pb.Equal("difficulty[a1]", "difficulty[a4]")),
        pb.Model(data, items, pb.Fix(anchors)),
    ]
    assert all(np.isfinite(model.optimize().log_likelihood) for model in linked)
    with pytest.raises(pb.DataError, match="no person links a4"):
        pb.Model(data, items, pb.Fix({"difficulty[a1]": 0}))


def test_intraclass_correlations_equal_their_formulas():
    fit, _, p = known(NESTED, spread=1e-9, draws=8)
    between = p["variance[t.school]"]
    assert fit.intraclass()["mean"]["intraclass[t]"] == pytest.approx(between / (1 + between))
    levels = pb.TwoLevel("school", pb.Factor("f", Y[:3]), pb.Factor("h", Y[:3]))
    fit = known(Case([levels], {}), spread=1e-9, draws=8)[0]
    within, between = (np.diag(fit.implied_moments().loc[x][Y[:3]]) for x in ("within", "between"))
    np.testing.assert_allclose(fit.intraclass()["mean"], between / (within + between))


def test_covariates_have_no_intraclass_correlation():
    data = pb.datasets.load("pisa")
    items = pb.IRT("math", data.filter(regex="^M").columns, "rasch")
    model = pb.Model(data, items, pb.Regression("math ~ female + migra + hisei + (1 | idschool)"))
    values = np.array([[model.simulate(seed=n)._values for n in range(20)]])
    assert list(standardization.intraclass(model._layout, values)) == ["intraclass[math]"]


def test_the_staged_procedure_fits_the_regression_with_the_calibrated_items_as_known():
    items = list("abcdef")
    modules = pb.IRT("t", items), pb.Regression("t ~ x")
    truth = {"discrimination": 1.3, "difficulty": 0.5, "coefficient": 1}
    covariates = pd.DataFrame({"x": np.arange(800) % 2})
    data = pb.Model(None, *modules).simulate(None, truth, covariates=covariates, seed=1).data
    model, first = pb.Model(data, *modules), pb.Model(data, modules[0]).optimize().summary()
    staged, unified = model.optimize(staged=True), model.optimize()
    slopes = first.estimate.filter(like="discrimination")
    np.testing.assert_allclose(staged.parameters.value[slopes.index].astype(float), slopes)
    # The first stage gives the whole population a mean of 0 and a variance of 1.
    mean, effect, rest = staged.summary().estimate[["mean[t]", "coefficient[t, x]", "variance[t]"]]
    assert (mean + effect / 2, rest + effect**2 / 4) == pytest.approx((0, 1), abs=0.02)
    assert effect / rest**0.5 == pytest.approx(
        unified.summary().estimate["coefficient[t, x]"], 0.02
    )
    assert staged.log_likelihood < unified.log_likelihood
    held = pb.Model(data, *modules, pb.Fix({"coefficient": 0})).optimize(staged=True)
    assert held.summary().estimate["variance[t]"] == pytest.approx(1, abs=1e-3)
    with pytest.raises(pb.ModelError, match="staged=True needs traits"):
        pb.Model(data, modules[0]).optimize(staged=True)
