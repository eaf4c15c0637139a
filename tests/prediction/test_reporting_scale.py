"""``scale=`` on an anchored fit refers to the base population."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import psychobayes as pb
from psychobayes.inference.convergence_report import Run

DIFFICULTIES = np.linspace(-1.5, 1.5, 10)
ITEMS = [f"q{n}" for n in range(10)]
RASCH = pb.IRT("t", ITEMS, "rasch")
SCALE = (500, 100)


def simulate_cohort(mean, seed):
    rng = np.random.default_rng(seed)
    theta = rng.normal(mean, 1.4, (400, 1))
    responses = rng.random((400, 10)) < special.expit(theta - DIFFICULTIES)
    return pd.DataFrame(responses.astype(int), columns=ITEMS)


def convert_to_fit(estimate):
    """A fit whose draws are all the estimate, which can be saved."""
    free = np.tile(estimate._values[..., : len(estimate._layout.free)], (2, 10, 1))
    return pb.Fit(estimate._layout, {}, estimate._sample, Run(free, {}, "none"))


def fit_anchored(source, mean=0.7, seed=2):
    model = pb.Model(simulate_cohort(mean, seed), RASCH, pb.Anchor(source))
    return convert_to_fit(model.optimize())


def assert_has_constants(fit, moments, data=None):
    plain = fit.plausible_values(2, data, seed=1)
    expected = 500 + 100 * (plain - moments[0]) / moments[1]
    np.testing.assert_allclose(fit.plausible_values(2, data, 1, SCALE), expected, atol=0.01)


@pytest.fixture(scope="module")
def base():
    """Its variance is fixed too low, so the persons' moments are not the model's."""
    data = simulate_cohort(0, 1)
    responses = pb.Responses(data.assign(w=1 + data.q0), weights="w")
    return convert_to_fit(pb.Model(responses, RASCH, pb.Fix({"variance": 1})).optimize())


@pytest.fixture(scope="module")
def base_moments(base):
    """The weighted mean and SD of the base persons' posteriors, by brute force."""
    data = simulate_cohort(0, 1)
    theta = np.linspace(-8, 8, 801)
    probabilities = special.expit(theta[:, None] - base.draws("difficulty").mean().to_numpy())
    logs = (
        data.to_numpy() @ np.log(probabilities).T
        + (1 - data.to_numpy()) @ np.log1p(-probabilities).T
    )
    posteriors = special.softmax(logs + stats.norm.logpdf(theta), axis=1)
    mixture = np.average(posteriors, axis=0, weights=1 + data.q0)
    mean = mixture @ theta
    return mean, np.sqrt(mixture @ (theta - mean) ** 2)


def test_a_chain_of_anchors_keeps_the_first_constants(base, base_moments):
    second = fit_anchored(base)
    assert second.plausible_values(2, seed=1, scale=SCALE).mean(axis=None) > 520
    assert_has_constants(second, base_moments)
    assert_has_constants(second, base_moments, simulate_cohort(-1, 5)[:20])
    assert_has_constants(fit_anchored(second, 1.0, 3), base_moments)


@pytest.mark.parametrize("persons", [True, False])
def test_the_constants_survive_saving(base, base_moments, persons, tmp_path):
    data = simulate_cohort(-1, 5)[:20]
    base.save(tmp_path / "base.nc", persons)
    loaded = pb.load(tmp_path / "base.nc")
    pd.testing.assert_frame_equal(loaded.score_table(scale=SCALE), base.score_table(scale=SCALE))
    if not persons:
        assert_has_constants(loaded, base_moments, data)
    fit_anchored(loaded).save(tmp_path / "second.nc", persons)
    second = pb.load(tmp_path / "second.nc")
    assert_has_constants(second, base_moments, data)
    assert_has_constants(fit_anchored(second, 1.0, 3), base_moments)


def test_a_score_table_has_the_base_constants(base, base_moments):
    fit = fit_anchored(base)
    expected = 500 + 100 * (fit.score_table().t - base_moments[0]) / base_moments[1]
    np.testing.assert_allclose(fit.score_table(scale=SCALE).t, expected, atol=0.01)


def test_unknown_constants_raise(base):
    values = base.draws("difficulty").mean()
    data = simulate_cohort(0.7, 2)
    from_table = fit_anchored(base.parameters.value.dropna().to_dict() | values.to_dict())
    old_bank = pb.Fit(base._layout, {}, None, base._run)
    other = pb.Model(simulate_cohort(1, 4), RASCH).optimize()
    conflicting = [pb.Anchor(base, ITEMS[:4]), pb.Anchor(other, ITEMS[4:])]
    for result in (
        from_table,
        fit_anchored(from_table),
        fit_anchored(old_bank),
        pb.Model(data, RASCH, pb.Fix(values)).optimize(),
        pb.Model(data, RASCH, *conflicting).optimize(),
    ):
        with pytest.raises(pb.ModelError, match="scale= needs the mean and SD of 't'"):
            result.plausible_values(2, scale=SCALE)


def test_only_anchored_latent_variables_take_the_base_constants():
    tests = pb.datasets.load("holzinger_swineford")
    verbal = pb.Factor("verbal", ["x4", "x5", "x6"])
    base = pb.Model(tests, verbal).optimize()
    estimates = base.summary().estimate
    shifted = tests.copy()
    shifted[["x4", "x5", "x6"]] += 0.5 * np.r_[1, estimates.filter(like="loading")]
    modules = [verbal, pb.Factor("visual", ["x1", "x2", "x3"]), pb.Anchor(base)]
    linked = pb.Model(shifted, *modules).optimize()
    plain = linked.plausible_values(1, seed=1)
    scaled = linked.plausible_values(1, seed=1, scale=SCALE)
    # At the ML estimate, the persons' moments are the model's.
    expected = 500 + 100 * plain.verbal_pv1 / np.sqrt(estimates["variance[verbal]"])
    np.testing.assert_allclose(scaled.verbal_pv1, expected, atol=0.01)
    assert scaled.visual_pv1.mean() == pytest.approx(500)


def test_a_staged_estimate_is_scaled_by_its_persons_unless_it_is_anchored(base, base_moments):
    data = simulate_cohort(0.7, 2).assign(x=np.arange(400) % 2)
    modules = [RASCH, pb.Regression("t ~ x")]
    staged = pb.Model(data, *modules).optimize(staged=True)
    np.testing.assert_allclose(staged.plausible_values(2, seed=1, scale=SCALE).mean(), 500)
    anchored = pb.Model(data, *modules, pb.Anchor(base, ITEMS[:5])).optimize(staged=True)
    assert_has_constants(anchored, base_moments)
