"""Scores and plausible values against brute force."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import psychobayes as pb
from tests.support.oracles import ITEMS, QUIET, irt, likelihoods, moderate, simulated

LINE = np.linspace(-12, 12, 12001)


def bank(*modules, n=25):
    """A fit whose parameters are all known, its data, and those parameters."""
    model, data = simulated(*modules, n=n)
    known = moderate(model, np.random.default_rng(3))
    known.pop("discrimination_scale[t]", None)
    fixed = model.parameters.value.dropna().filter(regex="^(mean|variance)").to_dict()
    model = pb.Model(None, *modules, pb.Fix(known | fixed))
    return model.with_data(data).fit(), data, model.simulate(1).parameters.to_dict()


def posteriors(family, data, p):
    joint = likelihoods(family, "logit", data, p, LINE) * stats.norm.pdf(
        LINE, 0, p["variance[t]"] ** 0.5
    )
    return joint / joint.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("family", ["2pl", "3pl", "graded", "pcm", "nominal"])
def test_scores_match_brute_force(family):
    fit, data, p = bank(irt(family))
    posterior = posteriors(family, data, p)
    mean = posterior @ LINE
    np.testing.assert_allclose(
        fit.scores().T, [mean, np.sqrt(posterior @ LINE**2 - mean**2)], atol=1e-5
    )
    np.testing.assert_allclose(
        fit.scores(method="map").t, LINE[posterior.argmax(axis=1)], atol=2e-3
    )
    ml = fit.scores(method="ml")
    peak = LINE[likelihoods(family, "logit", data, p, LINE).argmax(axis=1)]
    assert (ml.t_extreme == (np.abs(peak) > 11)).all()
    np.testing.assert_allclose(ml.t[~ml.t_extreme], peak[~ml.t_extreme], atol=2e-3)


def test_wle_solves_warms_equation_for_the_3pl():
    fit, _, p = bank(irt("3pl"))
    data = pd.DataFrame([[0, 0, 0, 0, 0], [1, 0, 1, 1, 0], [1, 1, 1, 1, 1]], columns=ITEMS)
    a, b, c = (
        np.array([v for n, v in p.items() if n.startswith(k)])
        for k in ("discrimination", "difficulty", "guessing")
    )

    def terms(theta, y):
        f = special.expit(a * (theta - b))
        right, slope = c + (1 - c) * f, (1 - c) * a * f * (1 - f)
        weight = slope / (right * (1 - right))
        information = weight @ slope
        return weight @ (y - right) + weight @ (slope * a * (1 - 2 * f)) / (
            2 * information
        ), information

    scores = fit.scores(data, method="wle")
    for y, (estimate, sd) in zip(data.to_numpy(), scores.to_numpy()):
        root = optimize.brentq(lambda theta, y=y: terms(theta, y)[0], -6, 6)
        assert (estimate, sd) == pytest.approx((root, terms(root, y)[1] ** -0.5), abs=2e-3)


def test_eap_carries_the_uncertainty_of_the_parameters(lsat7):
    data = lsat7.iloc[::12]
    fit = pb.Model(data, pb.IRT("t", data.columns, "rasch")).fit(draws=250, **QUIET)
    rest = {f"discrimination[{item}]": 1.0 for item in data}
    rows = data.iloc[[0, 40, -1]]
    each = [posteriors("rasch", rows, draw.to_dict() | rest) for _, draw in fit.draws().iterrows()]
    mean = np.mean(each, axis=0) @ LINE
    expected = [mean, np.sqrt(np.mean(each, axis=0) @ LINE**2 - mean**2)]
    np.testing.assert_allclose(fit.scores(rows).T, expected, atol=1e-4)


def test_a_person_without_answers_has_the_prior_or_no_score(lsat7_fit):
    empty = pd.DataFrame({"item1": [np.nan]})
    assert lsat7_fit.scores(empty).iloc[0].tolist() == pytest.approx([0, 1], abs=1e-6)
    assert lsat7_fit.scores(empty, method="wle").isna().all(axis=None)


@pytest.mark.parametrize("answer", [0, 1, 3])
def test_plausible_values_follow_the_exact_posterior(answer):
    items = [f"i{n}" for n in range(20)]
    fit, _, p = bank(irt("graded", items=items))
    row = pd.DataFrame(dict.fromkeys(items, answer), index=[0])
    values = fit.plausible_values(4, pb.Responses(row.assign(n=10_000), counts="n"), seed=1)
    drawn, cdf = values.to_numpy().ravel(), np.cumsum(posteriors("graded", row, p))
    assert len(np.unique(drawn)) == 40_000  # continuous, never nodes
    assert stats.kstest(drawn, lambda x: np.interp(x, LINE + 0.001, cdf)).pvalue > 0.001


def test_plausible_values_of_two_traits_have_the_posterior_moments():
    fit, data, _ = bank(irt("graded", items=ITEMS[:3]), irt("pcm", items=ITEMS[3:], latent="u"))
    values = fit.plausible_values(
        1, pb.Responses(data.head(1).assign(n=40_000), counts="n"), seed=1
    )
    scores = fit.scores().iloc[0]
    for trait in "tu":
        drawn, error = values[f"{trait}_pv1"], scores[f"{trait}_sd"] / 200
        assert abs(drawn.mean() - scores[trait]) < 4 * error
        assert abs(drawn.std() - scores[f"{trait}_sd"]) < 4 * error


def test_each_set_uses_one_draw_and_the_first_sets_span_the_chains(lsat7_model, lsat7_fit):
    tree = lsat7_fit.idata.copy(deep=True)
    tree["posterior"]["intercept"] += np.arange(4)[:, None, None]
    with pytest.warns(pb.ConvergenceWarning):
        means = lsat7_model.attach(tree).plausible_values(8, seed=1).mean().to_numpy()
    assert (np.diff(means.reshape(2, 4)) < 0).all()  # easier items, so lower abilities


def test_plausible_values_repeat_with_their_seed_and_change_nothing(lsat7_fit):
    before, values = lsat7_fit.draws(), lsat7_fit.plausible_values(3, seed=4)
    assert values.columns.tolist() == ["ability_pv1", "ability_pv2", "ability_pv3"]
    assert values.equals(lsat7_fit.plausible_values(5, seed=4).iloc[:, :3])
    assert lsat7_fit.draws().equals(before)


@pytest.mark.parametrize(("call", "share"), [("scores", 0.05), ("criteria", 0.5), ("ppmc", 0.5)])
def test_nothing_holds_draws_by_persons_by_items(call, share):
    model, data = simulated(irt("2pl", items=[f"i{n}" for n in range(20)]), n=2000, holes=0)
    fit = model.fit(**QUIET)
    tracemalloc.start()
    getattr(fit, call)()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < share * 1000 * data.size * 8


def test_wle_reaches_far_out_when_slopes_are_flat():
    known = pb.Fix({"discrimination": 0.1, "difficulty": 0, "mean": 0, "variance": 1})
    data = pd.DataFrame([[1, 1, 1], [0, 0, 0]], columns=list("abc"))
    scores = pb.Model(data, pb.IRT("t", data.columns), known).fit().scores(method="wle")
    np.testing.assert_allclose(scores.t, np.log([7, 1 / 7]) / 0.1, atol=5e-3)  # (3 + .5) / .5
