"""Missing codes at the ends of a scale, covariance matrices, and variables without variance."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import psychobayes as pb
from psychobayes.builder.passes.variance_collapse import estimate_resolution
from psychobayes.data import infer_codings

SCALE = ["gar nicht", "wenig", "mittel", "ziemlich", "sehr"]
TEST_SCORES = pb.datasets.load("holzinger_swineford")[[f"x{k}" for k in range(1, 7)]]
BFI = pb.datasets.load("bfi").iloc[:, :25]


def simulate_ratings(rng, slopes=(1.8, 1.8, -1.8, 1.8, 1.8), shift=0.0, person_count=600):
    latent = rng.normal(size=(person_count, 1)) * slopes + shift
    codes = np.digitize(latent + rng.logistic(size=latent.shape), [-2.5, -0.8, 0.8, 2.5])
    return pd.DataFrame(np.array(SCALE, object)[codes]).add_prefix("q")


def make_categorical(frame, labels):
    return frame.astype(pd.CategoricalDtype(labels, ordered=True))


def infer_labels(frame, **options):
    responses = pb.Responses(frame, **options)
    return infer_codings(responses, responses.items, ordered=True)[responses.items[0]].labels


@pytest.mark.parametrize("end", ["lowest", "highest"])
@pytest.mark.parametrize("codes", [["weiß nicht"], ["わからない", "無回答"]])
@pytest.mark.parametrize("mechanism", ["independent", "habitual", "all items"])
def test_labeled_missing_code_is_detected(end, codes, mechanism):
    rng = np.random.default_rng(0)
    frame = simulate_ratings(rng)
    probability = {
        "independent": 0.08,
        "habitual": rng.beta(0.2, 2, (len(frame), 1)),
        "all items": rng.random((len(frame), 1)) < 0.08,
    }[mechanism]
    frame = frame.mask(rng.random(frame.shape) < probability, rng.choice(codes, frame.shape))
    labels = codes + SCALE if end == "lowest" else SCALE + codes
    frame = make_categorical(frame, labels)
    with pytest.raises(pb.DataError, match=f"at the {end} end") as error:
        infer_labels(frame)
    assert f"missing={codes}" in str(error.value)
    assert infer_labels(frame, missing=codes) == tuple(SCALE)
    assert infer_labels(frame, categories=labels) == tuple(labels)


@pytest.mark.parametrize("code", [0, 7])
@pytest.mark.parametrize(
    "module",
    [
        pb.IRT("t", BFI.columns[:5], "gpcm"),
        pb.Factor("t", BFI.columns[:5], ordered=True),
        pb.LatentClass("t", BFI.columns[:5], 2, ordered=True),
    ],
    ids=["irt", "factor", "classes"],
)
def test_numeric_missing_code_next_to_the_scale_is_detected(module, code):
    frame = BFI.mask(np.random.default_rng(0).random(BFI.shape) < 0.05, code)
    with pytest.raises(pb.DataError, match=rf"missing=\[{code}\]"):
        pb.Model(frame, module)


def test_counts_give_the_same_evidence_as_expanded_rows():
    frame = BFI.iloc[:, :4].dropna()
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.05, 7)
    with pytest.raises(pb.DataError) as expected:
        infer_labels(frame)
    with pytest.raises(pb.DataError) as actual:
        infer_labels(frame.value_counts().reset_index(name="n"), counts="n")
    assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize("prefix", ["A", "C", "E", "N", "O", ""])
def test_response_styles_in_real_ratings_raise_no_error(prefix):
    assert infer_labels(BFI.filter(regex=f"^{prefix}")) == tuple("123456")


@pytest.mark.parametrize(
    "options",
    [
        {"shift": 3.0},
        {"person_count": 40},
        {"slopes": [3, -3, 2, 0.4, -0.3, 0], "shift": 1.5, "person_count": 5000},
        {"slopes": [0] * 20},
    ],
    ids=["skewed", "small", "reversed and weak", "unrelated"],
)
def test_graded_responses_raise_no_error(options):
    rng = np.random.default_rng(0)
    for _ in range(3):
        frame = make_categorical(simulate_ratings(rng, **options), SCALE)
        assert infer_labels(frame) == tuple(SCALE)


def test_word_among_option_letters_is_not_scored_as_wrong():
    frame = pd.DataFrame({"q1": [*"ABCD", "non atteint"], "q2": [*"BCDAA"]})
    key = {"q1": "A", "q2": "B"}
    with pytest.raises(pb.DataError, match=r"missing=\['non atteint'\]"):
        infer_labels(frame, key=key)
    assert infer_labels(frame, key=key, missing=["non atteint"]) == ("0", "1")


def test_scale_with_labeled_anchors_is_accepted():
    labels = ["nie", 2, 3, 4, "immer"]
    frame = make_categorical(pd.DataFrame({"q1": labels, "q2": labels}), labels)
    assert infer_labels(frame) == tuple(map(str, labels))


COVARIANCE = TEST_SCORES.cov()
LOWER_TRIANGLE = np.tri(6, dtype=bool)
MATRICES = {
    "covariance": COVARIANCE,
    "correlation": TEST_SCORES.corr().round(2),
    "unlabeled": COVARIANCE.reset_index(drop=True),
    "label column": pd.read_csv(io.StringIO(COVARIANCE.to_csv())),
    "lower triangle": COVARIANCE.where(LOWER_TRIANGLE),
    "upper triangle": COVARIANCE.where(LOWER_TRIANGLE.T, 0),
    "empty cells": COVARIANCE.mask(np.isin(np.arange(36), [0, 8]).reshape(6, 6)),
    "with means": pd.concat([TEST_SCORES.agg(["mean", "std"]), COVARIANCE]),
    "by group": TEST_SCORES.groupby(np.arange(301) % 3).cov(),
}


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize(
    "module",
    [pb.Syntax("f =~ x1 + x2 + x3"), pb.Regression("x1 ~ x2"), pb.IRT("t", ["x1", "x2", "x3"])],
    ids=["factor", "regression", "irt"],
)
def test_covariance_matrix_is_rejected(name, module):
    with pytest.raises(pb.DataError, match="covariance or correlation matrix"):
        pb.Model(MATRICES[name], module)


def test_square_frame_of_persons_is_accepted():
    frame = TEST_SCORES.head(6)
    estimate = pb.Model(frame, pb.Regression("x1 ~ x2")).optimize()
    expected = stats.linregress(frame.x2, frame.x1).slope
    assert estimate.summary("coefficient").estimate.item() == pytest.approx(expected, abs=1e-4)


def make_grouped_scores(small_size):
    frame = TEST_SCORES.round().assign(site=np.where(np.arange(301) < small_size, "b", "a"))
    frame.loc[frame.site == "b", "x3"] = 2.0
    return frame


@pytest.mark.parametrize("equal", ["configural", "scalar", "strict"])
def test_indicator_constant_within_a_group_is_rejected(equal):
    factor = pb.Factor("f", ["x1", "x2", "x3"])
    with pytest.raises(pb.DataError, match="'x3' is 2 for all 40 persons of group 'b'"):
        pb.Model(make_grouped_scores(40), factor, pb.Groups("site", equal))


def test_ties_by_chance_are_accepted_only_with_a_shared_variance():
    frame = make_grouped_scores(4)
    regression = pb.Regression("x3 ~ x1")
    with pytest.raises(pb.DataError, match="'x3' is 2 for all 4 persons of group 'b'"):
        pb.Model(frame, regression, pb.Groups("site", ["coefficient"]))
    groups = pb.Groups("site", ["coefficient", "residual_variance"])
    assert pb.Model(frame, regression, groups).optimize().converged


def test_indicator_constant_within_every_cluster_is_rejected():
    frame = TEST_SCORES.assign(school=np.arange(301) // 10)
    frame["x3"] = frame.groupby("school").x3.transform("first")
    text = "level: 1\nfw =~ x1 + x2 + x3\nlevel: 2\nfb =~ x1 + x2 + x3"
    with pytest.raises(pb.DataError, match="'x3' is constant within every cluster of 'school'"):
        pb.Model(frame, pb.Syntax(text, cluster="school"))


@pytest.mark.parametrize("step", [1, 0.25, 20])
def test_resolution_ignores_imputed_values(step):
    rng = np.random.default_rng(0)
    ratings = rng.choice(5, 500, p=[0.6, 0.05, 0.05, 0.05, 0.25]).astype(float)
    ratings[:15] = rng.uniform(0, 4, 15)
    assert estimate_resolution(3 + step * ratings, np.ones(500)) == pytest.approx(step)


def simulate_tied_ratings():
    """The low class gives the lowest rating to nearly every item."""
    rng = np.random.default_rng(5)
    is_high = rng.random((200, 1)) < 0.5
    latent = np.where(is_high, 3.5, 0.7) + np.where(is_high, 0.9, 0.4) * rng.normal(size=(200, 3))
    return pd.DataFrame(latent.round().clip(1, 5), columns=list("abc"))


PROFILES = pb.LatentClass("kind", continuous=list("abc"), classes=2, equal_variances=False)
MIXTURES = {
    "profiles": [PROFILES],
    "correlated profiles": [
        PROFILES,
        pb.Covariance("a", "b"),
        pb.Mixture("kind", 2, ["residual_covariance"]),
    ],
    "factor mixture": [
        pb.Factor("f", list("abc")),
        pb.Mixture("kind", 2, ["mean", "variance", "residual_variance"]),
    ],
    "growth mixture": [
        pb.Growth(list("abc")),
        pb.Mixture("kind", 2, ["mean", "variance", "residual_variance"]),
    ],
    "single indicator": [
        pb.Syntax("f =~ a"),
        pb.LatentClass("kind", continuous=["b", "c"], classes=2),
        pb.Mixture("kind", 2, ["variance", "intercept[a]"]),
    ],
}


@pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
@pytest.mark.parametrize("method", [pytest.param("ml", marks=pytest.mark.slow), "map"])
@pytest.mark.parametrize("name", MIXTURES)
def test_class_variances_stay_above_the_rounding_variance(name, method):
    estimate = pb.Model(simulate_tied_ratings(), *MIXTURES[name]).optimize(method)
    kind = "variance" if name == "single indicator" else "residual_variance"
    assert estimate.summary(kind).estimate.min() >= 1 / 12 - 1e-9
    if name == "correlated profiles":
        for label in "12":
            names = [f"residual_variance[{item} | {label}]" for item in "ab"]
            variances = estimate.summary(names).estimate
            covariance = estimate.summary(f"residual_covariance[a, b | {label}]").estimate.item()
            assert covariance**2 <= np.prod(variances - 1 / 12) + 1e-9


def test_variance_bound_follows_the_units_and_leaves_untied_data_alone():
    def get_priors(frame):
        return pb.Model(frame, PROFILES).parameters.query("kind == 'residual_variance'").prior

    ratings = simulate_tied_ratings()
    assert get_priors(6 * ratings + 100).str.endswith("within (3, inf)").all()
    jittered = ratings + np.random.default_rng(0).normal(size=ratings.shape)
    assert not get_priors(jittered).str.contains("within").any()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["profiles", "correlated profiles"])
def test_posterior_of_tied_ratings_converges(name):
    model = pb.Model(simulate_tied_ratings(), *MIXTURES[name])
    fit = model.fit(seed=1, cores=1, progress=False)
    assert fit.converged
    assert fit.draws("residual_variance").min(axis=None) >= 1 / 12
