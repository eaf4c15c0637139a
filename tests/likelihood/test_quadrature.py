"""The Grid integrator against brute force, finite differences and mirt."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import psychobayes as pb
from psychobayes.likelihood import Grid, Nodes
from tests.support.oracles import (
    FAMILIES,
    ITEMS,
    QUIET,
    VARIED,
    OwnGraded,
    differences,
    irt,
    likelihoods,
    named,
    simulated,
    somewhere,
    varied,
)

MIRT = json.loads((Path(__file__).parents[1] / "support/references/mirt_fits.json").read_text())
LINE = np.linspace(-12, 12, 4001)


def brute_force(family, link, data, p):
    prior = stats.norm.pdf(LINE, p["mean[t]"], np.sqrt(p["variance[t]"]))
    return np.log(integrate.simpson(likelihoods(family, link, data, p, LINE) * prior, x=LINE))


@pytest.mark.parametrize(("family", "link"), FAMILIES)
def test_each_family_matches_brute_force_integration(family, link):
    model, data = simulated(irt(family, link))
    posterior, x = somewhere(model)
    values = posterior.values(x)
    grid = posterior.likelihood.refined(values[None], margin=1000)
    expected = brute_force(family, link, data, named(model, values))
    np.testing.assert_allclose(grid.log_likelihoods(values), expected, atol=1e-5)
    assert grid(values)[0] == pytest.approx(expected.sum(), abs=1e-3)


@pytest.mark.parametrize("case", [*FAMILIES, *VARIED], ids=str)
def test_gradient_matches_finite_differences(case):
    model = varied(case, n=60) if case in VARIED else simulated(irt(*case))[0]
    posterior, x = somewhere(model)
    posterior.chart.learn_pooling(x, np.linspace(0, 9, len(x)))
    expected = differences(lambda x: posterior(x)[0], x)
    np.testing.assert_allclose(posterior(x)[1], expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("case", [*VARIED, ("3pl", "probit"), ("graded", "logit")], ids=str)
def test_chart_is_one_to_one_with_the_stated_jacobian(case):
    model = varied(case, n=60) if case in VARIED else simulated(irt(*case))[0]
    posterior, x = somewhere(model)
    chart, gaps = posterior.chart, []
    chart.learn_pooling(x, np.linspace(0, 9, len(x)))
    for point in (x, x + np.random.default_rng(1).normal(0, 0.7, len(x))):
        free, log_jacobian = chart.forward(point)
        np.testing.assert_allclose(chart.inverse(free), point, atol=1e-8)
        gaps.append(
            np.linalg.slogdet(differences(lambda x: chart.forward(x)[0], point))[1] - log_jacobian
        )
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-6)  # constants are left out


def test_two_correlated_traits_match_brute_force():
    model, data = simulated(
        irt("2pl", items=ITEMS[:3]), irt("pcm", items=ITEMS[3:], latent="u"), n=30
    )
    posterior, x = somewhere(model)
    x[-1] = 1.5
    values = posterior.values(x)
    p, line = named(model, values), LINE[::10]
    assert p["correlation[t, u]"] > 0.5
    covariance = [[1, p["covariance[t, u]"]], [p["covariance[t, u]"], p["variance[u]"]]]
    prior = stats.multivariate_normal(cov=covariance).pdf(
        np.dstack(np.meshgrid(line, line, indexing="ij"))
    )
    first = likelihoods("2pl", "logit", data[ITEMS[:3]], p, line)
    second = likelihoods("pcm", "logit", data[ITEMS[3:]], p, line)
    expected = np.log(((first @ prior) * second).sum(axis=1) / prior.sum())
    grid = posterior.likelihood.refined(values[None], margin=100)
    np.testing.assert_allclose(grid.log_likelihoods(values), expected, atol=1e-4)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.sampled_from([0, 1, 4, 12]), st.sampled_from([0.0, 0.03, 0.5, 0.95]), st.integers(0, 99))
def test_any_missing_pattern_gives_the_same_likelihood(booklets, omitted, seed):
    rng = np.random.default_rng(seed)
    model, data = simulated(
        irt("gpcm", items=[f"i{n}" for n in range(36)]), n=400, holes=omitted, seed=seed
    )
    if booklets:
        first = rng.integers(booklets, size=(400, 1)) * (36 // booklets)
        data = data.where((np.arange(36) - first) % 36 < 10)
    model = model.with_data(pb.Responses(data, equivalent=True))
    posterior, x = somewhere(model)
    values = posterior.values(x)
    grid = Grid(posterior.likelihood.strata, model._sample, Nodes(1, 0.04, 8.0))
    logp, gradient = grid(values)
    assert logp == pytest.approx(
        brute_force("gpcm", "logit", data, named(model, values)).sum(), abs=1e-5
    )
    step = 1e-6 * rng.normal(size=len(values))
    assert grid(values + step)[0] - grid(values - step)[0] == pytest.approx(
        2 * gradient @ step, rel=1e-4
    )


def test_the_grid_follows_a_wide_population():
    items = [f"i{n}" for n in range(30)]
    model = pb.Model(None, pb.IRT("t", items, "rasch"))
    truth = {"variance": 9.0, "difficulty": np.linspace(-5, 5, 30)}
    data = model.simulate(800, truth, seed=1).data
    estimate = model.with_data(data).optimize()
    p = (
        estimate.summary().estimate.to_dict()
        | {"mean[t]": 0}
        | {f"discrimination[{i}]": 1 for i in items}
    )
    assert abs(p["variance[t]"] - 9) < 3 * estimate.summary().se["variance[t]"]
    line = 2.5 * LINE
    prior = stats.norm.pdf(line, 0, p["variance[t]"] ** 0.5)
    exact = np.log(integrate.simpson(likelihoods("rasch", "logit", data, p, line) * prior, x=line))
    assert estimate.log_likelihood == pytest.approx(exact.sum(), abs=0.01)


def test_a_poor_grid_is_refined_and_widened(lsat7_model):
    posterior, x = somewhere(lsat7_model)
    values, exact = posterior.values(x), posterior.likelihood
    poor = Grid(exact.strata, exact.sample, Nodes(1, spacing=2.0, radius=2.0))
    assert np.abs(poor.log_likelihoods(values) - exact.log_likelihoods(values)).max() > 0.01
    refined = poor.refined(values[None]).log_likelihoods(values)
    np.testing.assert_allclose(refined, exact.log_likelihoods(values), atol=1e-3)


def test_grids_past_the_limit_are_refused():
    with pytest.raises(pb.ModelError, match="the limit is 30"):
        pb.Model(None, *(pb.IRT(f"t{n}", [f"a{n}", f"b{n}"]) for n in range(31)))
    with pytest.raises(pb.ModelError, match="limit is 40,000"):
        Nodes(3, 0.1, 5.0)


def mirt_model(name):
    data, family = name.split("_")
    frame = pb.datasets.load(data)
    return pb.Model(frame, pb.IRT("t", frame.columns, family.replace("grm", "graded")))


def mirt_table(name):
    """mirt's estimates and SEs under our names."""
    unit = name.split("_")[1] in ("rasch", "pcm", "rsm")
    rows = {}
    for kind, item, k, estimate, se in MIRT[name]["parameters"]:
        label = f"{item}, {k}/{k + 1}" if k else item
        if kind == ("difficulty" if unit else "b"):
            rows[f"difficulty[{label}]"] = estimate, se
        elif kind == "slope" and not unit:
            rows[f"discrimination[{item}, t]"] = estimate, se
        elif kind == "sd":
            rows["variance[t]"] = estimate**2, 2 * estimate * se
    return pd.DataFrame(rows, index=["estimate", "se"]).T


@pytest.mark.parametrize("name", MIRT)
def test_maximum_likelihood_matches_mirt(name):
    estimate, expected = mirt_model(name).optimize("ml"), mirt_table(name)
    assert estimate.converged
    assert estimate.log_likelihood == pytest.approx(MIRT[name]["loglik"], abs=0.01)
    ours = estimate.summary().loc[expected.index]
    np.testing.assert_allclose(ours.estimate, expected.estimate, atol=2e-3)
    np.testing.assert_allclose(ours.se, expected.se, rtol=0.01)
    eap = pd.DataFrame(MIRT[name]["eap"]).set_index("row")
    sd = estimate.summary().estimate.get("variance[t]", 1) ** 0.5  # mirt standardizes theta
    np.testing.assert_allclose(estimate.scores().iloc[eap.index - 1] / sd, eap, atol=1e-3)


@pytest.mark.parametrize("name", ["lsat7_rasch", "science_rsm"])
def test_posterior_matches_mirt_where_data_are_informative(name):
    expected = mirt_table(name)
    ours = mirt_model(name).fit(**QUIET).summary().loc[expected.index]
    assert ((ours["mean"] - expected.estimate).abs() < 0.3 * expected.se).all()
    np.testing.assert_allclose(ours.sd, expected.se, rtol=0.1)


def test_map_is_the_peak_of_likelihood_times_prior(lsat7):
    prior = pb.Prior("Normal", mu=1, sigma=0.05)
    fixed = pb.Fix({"variance": 1.0})
    model = pb.Model(
        lsat7, pb.IRT("t", lsat7.columns, "rasch"), fixed, priors={"difficulty": prior}
    )
    b = model.optimize("map").summary("difficulty").estimate

    def objective(x):
        p = (
            dict(zip(b.index, x))
            | {f"discrimination[{i}]": 1 for i in lsat7}
            | {"mean[t]": 0, "variance[t]": 1}
        )
        return brute_force("rasch", "logit", lsat7, p).sum() + stats.norm.logpdf(x, 1, 0.05).sum()

    assert np.abs(differences(objective, b.to_numpy())).max() < 0.05  # curvature is about 600


def test_an_infinite_estimate_is_reported(lsat7):
    with pytest.warns(pb.ConvergenceWarning, match="item1"):
        estimate = pb.Model(lsat7.assign(item1=1), pb.IRT("t", lsat7.columns, "rasch")).optimize()
    assert not estimate.converged
    assert estimate.summary().se.isna().tolist().count(True) == 2


def test_an_own_family_equals_the_built_in_one(science):
    own = pb.Model(science, pb.IRT("t", science.columns, OwnGraded)).optimize()
    assert own.log_likelihood == pytest.approx(MIRT["science_grm"]["loglik"], abs=0.01)
