"""Replication methods, degrees of freedom and singular replicates.

peer_tables.json has the results of R's survey package, from benchmarks/peer_tables.R.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import psychobayes as pb

PEERS = json.loads((Path(__file__).parents[1] / "support/references/peer_tables.json").read_text())
VALUES = {"score": ["y", "y"]}  # equal sets, so that the SE and df are those of sampling
METHODS = ["jk1", "jk2", "jackknife", "brr", "fay"]


def build_survey(frame, method, fay=0.5):
    if method == "jk1":
        return pb.Survey(frame, "w", cluster="school", method=method)
    return pb.Survey(frame, "w", zone="zone", half="half", method=method, fay=fay)


def read_survey(frame, replicates, **options):
    columns = pd.DataFrame(np.transpose(replicates)).add_prefix("r")
    return pb.Survey(frame.join(columns), "w", replicates=list(columns), **options)


def adjust_replicates(frame, method):
    """Each replicate poststratified to 30 cells, and rounded, as in a published file."""
    cells = np.random.default_rng(1).integers(0, 30, len(frame))
    totals = np.bincount(cells, frame.w)
    return [
        (weights * (totals / np.bincount(cells, weights))[cells]).round(2)
        for weights in build_survey(frame, method).replicates()
    ]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    school = np.arange(1200) // 20
    frame = pd.DataFrame({"school": school, "zone": school // 2, "half": school % 2})
    return frame.assign(
        w=rng.uniform(1, 3, 1200),
        x=rng.normal(size=1200),
        y=500 + 40 * rng.normal(size=60)[school] + 80 * rng.normal(size=1200),
        region=(school < 6).astype(int),
        rare=(school == 3).astype(int),
    )


@pytest.mark.parametrize("method", METHODS)
def test_standard_errors_and_degrees_of_freedom_equal_r_survey(method):
    frame = pd.DataFrame(PEERS["frame"])
    expected = PEERS["surveys"][method]
    replicates = np.transpose(expected["ratios"])[:, frame.school] * frame.w.to_numpy()
    surveys = [read_survey(frame, replicates, method=method.upper(), fay=0.3)]
    if method not in ("brr", "fay"):  # R takes other columns of a Hadamard matrix
        surveys.append(build_survey(frame, method))
    for survey in surveys:
        domains = pb.pool(VALUES, "mean", survey, by="region")
        np.testing.assert_allclose(pb.pool(VALUES, "mean", survey).se, expected["mean_se"], 1e-6)
        np.testing.assert_allclose(domains.se, expected["domain_se"], 1e-6)
        np.testing.assert_allclose(domains.df, expected["domain_df"])
        regression = pb.pool(VALUES, "score ~ x", survey)
        np.testing.assert_allclose(regression.se, expected["regression_se"], 1e-6)


@pytest.mark.parametrize("method", ["jk2", "brr"])
def test_the_variance_of_a_total_equals_that_of_paired_strata(frame, method):
    totals = (frame.w * frame.y).groupby([frame.half, frame.zone]).sum()
    table = pb.pool(VALUES, lambda data, w: data.score @ w, build_survey(frame, method))
    assert table.se.item() == pytest.approx(np.linalg.norm(totals[1] - totals[0]))


@pytest.mark.parametrize("method", METHODS)
def test_adjusted_replicates_fit_only_their_own_method(frame, method):
    replicates = adjust_replicates(frame, method)
    survey = read_survey(frame, replicates, method=method)
    exact = build_survey(frame, method)
    assert (survey.factor, survey.freedom) == (exact.factor, exact.freedom)
    for rows in (np.arange(120), np.arange(20), np.flatnonzero(frame.half)):
        assert survey.count_degrees_of_freedom(rows) == exact.count_degrees_of_freedom(rows)
    for other in set(METHODS) - {method}:
        with pytest.raises(pb.DataError, match=f"not fit method='{other}'.*fit method='{method}'"):
            read_survey(frame, replicates, method=other)


def test_a_wrong_fay_coefficient_or_absent_replicates_raise(frame):
    replicates = list(build_survey(frame, "fay", fay=0.3).replicates())
    with pytest.raises(pb.DataError, match=r"1\.40 times.*fay=0\.3\."):
        read_survey(frame, replicates, method="fay")
    with pytest.raises(pb.DataError, match="every SE would be 0"):
        read_survey(frame, [frame.w, frame.w], method="brr")


def test_triplets_certainty_units_and_zero_weights_fit_fays_method(frame):
    """In PISA, one school of a triplet is perturbed by 0.707, and the other two by 0.354."""
    frame = frame.assign(w=frame.w.mask(frame.index % 50 == 0, 0))
    size = np.select(
        [frame.school < 4, frame.school < 8, frame.school < 16], [0, 2**0.5, 0.5**0.5], 1
    )
    signs = np.sign(np.array(list(build_survey(frame, "fay").replicates())) - frame.w.to_numpy())
    survey = read_survey(frame, (1 + 0.5 * size * signs) * frame.w.to_numpy(), method="fay")
    assert survey.freedom == 28


@pytest.mark.parametrize("method", METHODS)
def test_a_contrast_has_welchs_degrees_of_freedom(frame, method):
    survey = build_survey(frame, method)
    domains = pb.pool(VALUES, "mean", survey, by="region")
    assert domains.df.tolist() == pytest.approx([53, 5] if method == "jk1" else [27, 3])
    variances = frame.groupby("region").w.apply(lambda w: (w @ w) / w.sum() ** 2).to_numpy()
    expected = variances.sum() ** 2 / (variances**2 / domains.df).sum()
    difference = pb.pool(VALUES, "mean", survey, by="region", against=0)
    assert difference.df.item() == pytest.approx(expected)
    assert pb.pool(VALUES, "score ~ region", survey).df.iloc[1] == pytest.approx(expected)
    assert pb.pool(VALUES, "score ~ region + x", survey).df["score", "x"] > 0.9 * survey.freedom


@pytest.mark.parametrize("method", METHODS)
def test_only_estimates_that_rest_on_one_school_lack_an_se(frame, method):
    survey = build_survey(frame.assign(year=2000 + frame.x), method)
    table = pb.pool(VALUES, "score ~ rare + year", survey).loc["score"]
    assert table.se.isna().tolist() == [False, True, False] and table.estimate.notna().all()
    slopes = []
    for weights in (survey.weights, *survey.replicates()):
        design = np.c_[frame.x, frame.rare, np.ones(len(frame))] * np.sqrt(weights)[:, None]
        slopes.append(np.linalg.lstsq(design, frame.y * np.sqrt(weights))[0][0])
    expected = np.sqrt(survey.factor * ((np.array(slopes) - slopes[0]) ** 2).sum())
    assert table.se["year"] == pytest.approx(expected)
    assert pb.pool(VALUES, "mean", survey, by="rare").se.isna().tolist() == [False, True]
    assert pb.pool(VALUES, "mean", survey, by="rare", against=0).se.isna().all()


def test_a_custom_statistic_that_is_singular_in_a_replicate_has_no_se(frame):
    def compute_rare_mean(data, weights):
        return np.linalg.solve([[data.rare @ weights]], [data.rare * data.score @ weights])[0]

    table = pb.pool(VALUES, compute_rare_mean, build_survey(frame, "jk1"))
    assert table.estimate.notna().all() and table.se.isna().all()
