"""Replicate weights and Rubin's rules, against closed forms and hand computations."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import psychobayes as pb
from tests.support.mixed_models import A, Case
from tests.support.synthetic_fits import known

MATH = {"math": ["PV1", "PV2", "PV3"]}


@pytest.fixture(scope="module")
def frame():
    rng, rows = np.random.default_rng(0), np.arange(240)
    frame = pd.DataFrame({"zone": rows // 20, "half": rows // 10 % 2, "school": rows // 10})
    frame = frame.assign(w=rng.uniform(1, 5, 240), ses=rng.normal(size=240))
    frame["sex"] = rng.choice(["boy", "girl"], 240)
    theta = 500 + 30 * frame.ses + rng.normal(0, 40, 24).repeat(10)
    return frame.assign(**{x: theta + rng.normal(0, 50, 240) for x in MATH["math"]})


def zoned(frame, method=None):
    return pb.Survey(frame, "w", zone="zone", half="half", method=method)


def total(frame, weights):
    return frame.math @ weights


@pytest.mark.parametrize("method", ["jackknife", "half-jackknife", "fay"])
def test_the_variance_of_a_total_is_that_of_paired_strata(frame, method):
    sums = frame[MATH["math"]].mul(frame.w, axis=0).groupby([frame.half, frame.zone]).sum()
    within, between = ((sums.loc[1] - sums.loc[0]) ** 2).sum().mean(), sums.sum().var() * 4 / 3
    found = pb.pool(MATH, total, zoned(frame, method)).loc["total"]
    freedom = (within + between) ** 2 / (within**2 / 12 + between**2 / 2)
    upper = sums.sum().mean() + stats.t.isf(0.025, freedom) * (within + between) ** 0.5
    np.testing.assert_allclose(
        found[["se", "df", "upper", "imputation_share"]],
        [(within + between) ** 0.5, freedom, upper, between / (within + between)],
    )


def test_given_replicates_equal_those_made_here(frame):
    for method in ("fay", "jackknife", "half-jackknife"):
        made = zoned(frame, method)
        columns = {f"r{n}": own for n, own in enumerate(made.replicates())}
        for option in ({"method": method}, {"factor": made.factor}):
            given = pb.Survey(frame.assign(**columns), "w", replicates=columns, **option)
            np.testing.assert_allclose(pb.pool(MATH, "sd", given).se, pb.pool(MATH, "sd", made).se)


def test_the_jackknife_of_clusters_or_persons_gives_the_usual_se(frame):
    same = {"x": ["PV1", "PV1"]}
    found = pb.pool(same, survey=pb.Survey(frame, cluster="school")).iloc[0]
    assert (found.se, found.df) == pytest.approx((frame.groupby("school").PV1.mean().sem(), 23))
    assert pb.pool(same, survey=frame[:80]).se.iloc[0] == pytest.approx(frame.PV1[:80].sem())


def test_each_statistic_equals_numpy(frame):
    girls, survey = frame[frame.sex == "girl"], zoned(frame)
    x, w = girls[MATH["math"]].to_numpy(), girls.w.to_numpy()
    design = np.column_stack([np.ones(len(w)), girls.ses, girls.ses**2]) * w[:, None] ** 0.5
    cases = [
        ("mean", None, np.average(x, 0, w)),
        ("sd", None, np.diag(np.cov(x.T, aweights=w, ddof=0)) ** 0.5),
        ("percentiles", [10, 50], np.quantile(x, [0.1, 0.5], 0, weights=w, method="inverted_cdf")),
        ("shares", [450, 550], [w @ (np.digitize(x, [450, 550]) == k) / w.sum() for k in range(3)]),
        ("math ~ ses + I(ses**2)", None, np.linalg.lstsq(design, x * w[:, None] ** 0.5)[0]),
    ]
    for statistic, at, expected in cases:
        found = pb.pool(MATH, statistic, survey, "sex", at=at).loc["girl"]
        np.testing.assert_allclose(found.estimate, np.mean(expected, axis=-1))
        assert (found.persons == len(girls)).all()


def test_a_difference_equals_the_coefficient_of_its_indicator(frame):
    difference = pb.pool(MATH, "mean", zoned(frame), "sex", against="boy").iloc[0]
    coefficient = pb.pool(MATH, "math ~ sex", zoned(frame)).loc["math", "sex=girl"]
    np.testing.assert_allclose(difference[:-1], coefficient[:-1])


def test_plausible_predictors_go_set_by_set(frame):
    both = MATH | {"reading": ["PV2", "PV3", "PV1"]}
    slopes = [np.polyfit(frame[x], frame[y], 1)[0] for y, x in zip(*both.values())]
    found = pb.pool(both, "math ~ reading", frame).estimate["math", "reading"]
    assert found == pytest.approx(np.mean(slopes))


def test_missing_values_leave_persons_out_but_keep_the_design(frame):
    coded = frame.assign(ses=frame.ses.mask(frame.index % 7 == 0, 9999))
    with pytest.raises(pb.DataError, match="holds 9999.*Survey's missing="):
        pb.pool(MATH, "math ~ ses", zoned(coded))
    survey = pb.Survey(coded, "w", zone="zone", half="half", missing={"ses": [9999]})
    pd.testing.assert_frame_equal(
        pb.pool(MATH, "math ~ ses", survey),
        pb.pool(MATH, "math ~ ses", zoned(frame[frame.index % 7 > 0])),
    )


def test_a_group_in_one_sampling_unit_has_no_se(frame):
    assert pb.pool(MATH, "mean", zoned(frame), "school").se.isna().all()


def test_our_values_are_pooled_only_by_what_they_were_conditioned_on(tmp_path):
    fit, data, _ = known(Case([pb.IRT("t", A), pb.Regression("t ~ x")], {}), 200)
    data = data.assign(other=np.arange(200) % 2)
    fit.write_plausible_values(tmp_path / "values.parquet", 3, seed=1)
    values = pd.read_parquet(tmp_path / "values.parquet")
    found = pb.pool(values[::-1], "t ~ x", data)
    assert found.estimate["t", "x"] == pytest.approx(np.polyfit(data.x, values.mean(axis=1), 1)[0])
    for options in (
        {"by": "other"},
        {"statistic": "t ~ x + other"},
        {"statistic": lambda frame, _: frame.t.corr(frame.other)},
    ):
        with pytest.raises(pb.ModelError, match="not conditioned on other"):
            pb.pool(values, survey=data, **options)
        assert np.isfinite(pb.pool(values, survey=data, unconditioned=True, **options).se).all()
    with pytest.raises(pb.ModelError, match="makes the SEs too small"):
        pb.pool(values, survey=pb.Survey(data.assign(school=data.index // 5), cluster="school"))
    with pytest.raises(pb.ModelError, match="lost the record"):
        pb.pool(values.join(data.x), "t ~ x", data)
    with pytest.raises(pb.DataError, match="lacks some persons"):
        pb.pool(values, survey=data[1:])


def test_values_of_a_clustered_model_need_the_design():
    fit, data, _ = known(Case([pb.IRT("t", A), pb.Regression("t ~ (1 | school)")], {}))
    values = fit.plausible_values(2, seed=1, scale=(500, 100))
    with pytest.raises(pb.ModelError, match="fitted with clusters"):
        pb.pool(values)
    found = pb.pool(values, survey=pb.Survey(data, cluster="school"))
    assert found.estimate.to_dict() == pytest.approx({("t", "mean"): 500})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"zone": "zone"}, "zone= with half="),
        ({"zone": "zone", "half": "school"}, "two codes"),
        ({"replicates": ["PV1", "PV2"]}, "give a method="),
        ({"replicates": ["PV1", "PV2"], "method": "fay"}, "replicates that include them"),
        ({"cluster": "school", "method": "fay"}, "method= is for"),
        ({"cluster": "schol"}, "school"),
    ],
)
def test_bad_designs_are_named(frame, options, message):
    with pytest.raises(ValueError, match=message):
        pb.Survey(frame, "w", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statistic": "means"}, "Did you mean 'mean'"),
        ({"statistic": "shares"}, "cuts"),
        ({"statistic": "percentiles", "at": [0.1, 0.5]}, "percents"),
        ({"statistic": "math ~ sex", "by": "sex"}, "is constant"),
        ({"statistic": "math ~ (1 | school)"}, "no random terms"),
        ({"by": "sex", "against": "man"}, "boy"),
        ({"values": {"math": ["PV1"]}}, "two or more sets"),
    ],
)
def test_bad_requests_are_named(frame, options, message):
    with pytest.raises(ValueError, match=message):
        pb.pool(**{"values": MATH, "survey": zoned(frame)} | options)
