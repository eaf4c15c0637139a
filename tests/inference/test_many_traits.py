"""The blocked sampler and its scores against the grid, and conversions against their formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import psychobayes as pb
from psychobayes.likelihood import Nodes, populations
from psychobayes.likelihood.quadrature.per_trait import Trait
from psychobayes.prediction.scoring import posterior as on_grid
from psychobayes.prediction.scoring.expectation_propagation import ManyTraits
from tests.support.oracles import QUIET, assert_same_posterior, differences, irt, simulated

pytestmark = pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
LINE = Nodes(1, 0.25, 6.0)
SHORT = QUIET | {"draws": 20, "warmup": 10, "chains": 1}


def three(n=40, family="graded"):
    modules = [irt(family, items=[t + k for k in "123"], latent=t) for t in "tuv"]
    design = pb.Model(None, *modules, pb.Fix({"variance[u]": 2.0, "mean[u]": 0.5}))
    truth = {"discrimination": 1.3, "correlation": [0.8, -0.5, -0.3]}
    truth |= {"intercept": [1.5, 0, -1.5] * 9 if family == "graded" else 0.2}
    simulation = design.simulate(n, truth, seed=1)
    data = simulation.data.mask(np.random.default_rng(0).random((n, 9)) < 0.15)
    design = design._variant(restate=False)
    layout = design._layout
    values = layout.complete(simulation.parameters[[r.name for r in layout.free]].to_numpy())
    return design, design._description.encode(pb.Responses(data)), values


def conditional(population, values, codes, theta, person):
    """The trait u of one person, given the others: points, and prior times likelihood."""
    mean, covariance = values[population.mean], values[population.covariance]
    line = np.linspace(-12, 12, 2401)
    points = np.tile(theta[:, person, None], len(line))
    points[1] = line
    prior = stats.multivariate_normal(mean, covariance).pdf(points.T)
    own = np.full((len(line), 9), -1)
    own[:, 3:6] = codes[person, 3:6]
    return line, prior / integrate.simpson(prior, x=line) * np.exp(
        population.conditional(own)(values, points)
    )


def test_a_block_has_the_conditional_likelihood_and_its_gradient():
    design, sample, values = three(8)
    (population,), theta = (
        populations(design._layout, {}),
        np.random.default_rng(0).normal(size=(3, 8)),
    )
    trait, gradient = Trait(population, 1, sample.codes, LINE), np.zeros(len(values))
    given = trait.given(values, theta)
    parts = (conditional(population, values, sample.codes, theta, n) for n in range(8))
    expected = sum(np.log(integrate.simpson(density, x=line)) for line, density in parts)
    assert trait.add_gradient(values, given, gradient) == pytest.approx(expected, abs=1e-6)
    numerical = differences(lambda x: trait.add_gradient(x, given, 0 * x), np.nan_to_num(values))
    np.testing.assert_allclose(gradient, numerical, atol=1e-5)


def test_a_redrawn_trait_has_its_conditional_posterior():
    design, sample, values = three(8)
    (population,), count = populations(design._layout, {}), 100_000
    theta, codes = np.tile([[1.0], [9.0], [-1.5]], count), np.tile(sample.codes[:1], (count, 1))
    coarse = Trait(population, 1, codes, Nodes(1, 0.5, 5.0))
    draws = coarse.draw(values, theta, np.random.default_rng(0))
    line, density = conditional(population, values, codes, theta, 0)
    cumulative = integrate.cumulative_simpson(density, x=line, initial=0)
    assert (
        stats.kstest(draws, lambda x: np.interp(x, line, cumulative / cumulative[-1])).pvalue
        > 0.001
    )


@pytest.mark.parametrize(("family", "tolerance"), [("graded", 0.005), ("3pl", 0.03)])
def test_scores_without_a_grid_are_close_to_those_on_one(family, tolerance):
    design, sample, values = three(60, family)
    (population,), nodes = populations(design._layout, {}), Nodes(3, 0.35, 6.0)
    (stratum,) = pb.likelihood.Grid.of_traits([population], sample, nodes).strata
    exact = on_grid.moments(stratum, nodes, values[None])[..., stratum.position]
    found = ManyTraits(population, sample.codes, [LINE] * 3).moments(values[None])
    np.testing.assert_allclose(found, exact, atol=tolerance)
    copies = ManyTraits(population, np.tile(sample.codes[:1], (20_000, 1)), [LINE] * 3)
    draws = copies.draws(values[None], np.random.default_rng(0))[:, 0]
    assert (np.abs(draws.mean(axis=1) - exact[0, :, 0]) < 4 * exact[1, :, 0] / 20_000**0.5).all()
    np.testing.assert_allclose(draws.std(axis=1), exact[1, :, 0], rtol=4 / 40_000**0.5)


@pytest.mark.slow
def test_the_blocked_sampler_agrees_with_the_grid():
    data = pb.datasets.load("bfi")[:300]
    model = pb.Model(
        (data.iloc[:, :15] > 4).astype(int),
        pb.Factor("A", ["A2", "A3", "A4", "A5"], ordered=True),
        pb.IRT("E", ["E1", "E2", "E4"], "2pl"),
        priors={"discrimination": pb.Prior("Normal", mu=0, sigma=1)},
    )
    kinds = ["loading", "threshold", "discrimination", "intercept", "variance", "correlation"]
    run = QUIET | {"chains": 2, "draws": 700}
    assert_same_posterior(*(model.fit(name, **run).summary(kinds) for name in ("blocked", "auto")))


@pytest.fixture(scope="module")
def five():
    data = pb.datasets.load("bfi")[:250].assign(g=["a", "b"] * 125)
    scales = [pb.IRT(t, [f"{t}{k}" for k in (2, 3, 4)], "graded") for t in "ACEN"]
    model = pb.Model(
        pb.Responses(data, categories={c: range(1, 7) for c in data.columns[:25]}),
        *scales,
        pb.Groups("g", "scalar"),
    )
    return model, data, model.fit("blocked", **SHORT)


def test_past_three_traits_a_fit_still_scores_saves_and_plots(five, tmp_path):
    _, data, fit = five
    fit.save(tmp_path / "fit.nc")
    loaded, scores = pb.load(tmp_path / "fit.nc"), fit.scores()
    assert loaded.sampler == "blocked HMC" and list(scores)[:3] == ["A", "A_sd", "C"]
    pd.testing.assert_frame_equal(loaded.scores(data.iloc[[7], ::-1]), scores.iloc[[7]])
    assert scores.N.corr(data[["N2", "N3", "N4"]].mean(axis=1)) > 0.9
    assert scores.N.corr(fit.scores(method="wle").N) > 0.9
    assert fit.plausible_values(2, seed=1).notna().all(axis=None)
    assert fit.plot.paths().axes and fit.plot.information().axes


def test_what_needs_a_marginal_likelihood_is_refused(five):
    model, _, fit = five
    for call in (
        model.optimize,
        lambda: model.fit("metropolis"),
        lambda: model.to_pymc("marginal"),
        lambda: fit.scores(method="map"),
    ):
        with pytest.raises(pb.ModelError, match="grid"):
            call()
    assert "_z_group1" in model.to_pymc().named_vars
    assert model.fit("gibbs", **SHORT).sampler == "Gibbs"


@pytest.mark.filterwarnings("default::psychobayes.ConvergenceWarning")
@pytest.mark.parametrize("sampler", ["blocked", "joint"])
def test_a_short_run_says_that_it_has_not_converged(five, sampler):
    with pytest.warns(pb.ConvergenceWarning, match="ess_bulk"):
        assert not five[0].fit(sampler, **SHORT | {"chains": 1, "draws": 10, "warmup": 4}).converged


def test_blocked_draws_depend_on_the_seed_alone(five):
    model, run = five[0], SHORT | {"chains": 2, "draws": 8, "warmup": 4}
    one, two = (model.fit("blocked", **run | {"cores": n}).draws() for n in (1, 2))
    assert one.equals(two)


def test_parameters_shared_by_traits_get_a_block_of_their_own():
    modules = [irt("2pl", items=[t + k for k in "123"], latent=t) for t in "tuv"]
    ties = pb.Equal("intercept[t1]", "intercept[u1]"), pb.Equal("correlation")
    model = simulated(*modules, *ties, n=100)[0]
    assert (
        model.scheme("blocked")["update"][["intercept", "correlation"]]
        .eq("random-walk Metropolis")
        .all()
    )
    assert model.fit("blocked", **SHORT).draws().std().min() > 0


@pytest.mark.parametrize(("link", "scale"), [("probit", 1.0), ("logit", 1.702)])
def test_standardized_items_imply_the_same_probabilities(link, scale, science):
    fit = pb.Model(science, pb.IRT("t", science.columns, "graded", link)).fit(**SHORT)
    raw, standard, theta = fit.draws(), fit.draws(standardized=True), 0.7
    loading, threshold = standard["loading[Work, t]"], standard["threshold[Work, 2/3]"]
    linear = raw["discrimination[Work, t]"] * (theta - raw["difficulty[Work, 2/3]"])
    np.testing.assert_allclose(
        (loading * theta - threshold) / np.sqrt(1 - loading**2), linear / scale
    )
    assert np.abs(special.expit(linear) - special.ndtr(linear / 1.702)).max() < 0.01
    assert fit.r_squared()["mean"]["r_squared[Work]"] == pytest.approx((loading**2).mean())
    assert len(fit.summary("threshold[Work]", standardized=True)) == 3


@pytest.mark.slow
def test_an_ordinal_factor_converts_to_the_graded_model(science):
    factor = pb.Model(science, pb.Factor("t", science.columns, ordered=True, identify="variance"))
    graded = pb.Model(science, pb.IRT("t", science.columns, "graded", "probit"))
    one, other = (model.fit(draws=600, **QUIET) for model in (factor, graded))
    assert_same_posterior(other.converted(), one.summary(["loading", "threshold"]))
    medians = one.converted()["median"], other.summary(["discrimination", "difficulty"])["median"]
    np.testing.assert_allclose(*medians, rtol=0.03, atol=0.01)
