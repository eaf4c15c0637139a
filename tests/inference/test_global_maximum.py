"""The search for modes and maxima ends at the global one."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import psychobayes as pb
from benchmarks.differential.irt import generate_irt
from benchmarks.differential.lca import fit_by_em, generate_lca
from benchmarks.differential.sem import generate_sem
from psychobayes.inference import point_estimation
from psychobayes.inference.optimization.barrier import Barrier
from psychobayes.inference.optimization.modes import Mode, climb, find_modes
from psychobayes.inference.optimization.one_factor import fit_one_factor

# By seed, from `python -m benchmarks.differential` with lavaan 0.7.2 and mirt 1.46.1.
LAVAAN_LOG_LIKELIHOODS = {
    1: -2643.484,
    16: -881.966,
    32: -2140.858,
    43: -973.755,
    100: -8738.401,
    176: -5561.613,
}
MIRT_LOG_LIKELIHOODS = {3: -6540.326, 6: -6984.042}


def optimize_quietly(model, method="ml"):
    with warnings.catch_warnings(action="ignore", category=pb.ConvergenceWarning):
        return model.optimize(method)


def simulate_adaptive_test(person_count=800, item_count=40, test_length=16):
    """Each item is one of the five nearest to the person's running estimate."""
    rng = np.random.default_rng(0)
    difficulty = np.linspace(-2, 2, item_count)
    theta = rng.normal(size=person_count)
    interim = np.zeros(person_count)
    persons = np.arange(person_count)
    responses = np.full((person_count, item_count), np.nan)
    for step in range(test_length):
        distance = np.where(np.isnan(responses), np.abs(interim[:, None] - difficulty), np.inf)
        item = np.argsort(distance, axis=1)[persons, rng.integers(5, size=person_count)]
        correct = rng.random(person_count) < special.expit(1.5 * (theta - difficulty[item]))
        responses[persons, item] = correct
        interim += (correct - special.expit(1.5 * (interim - difficulty[item]))) * 2.7 / (step + 2)
    return pd.DataFrame(responses).add_prefix("q").dropna(axis=1, how="all"), theta


def simulate_two_clusters(seed):
    """Four steep items measure one trait, and ten flat ones an independent trait."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(500, 2)).repeat([4, 10], axis=1) * np.repeat([3.5, 1.2], [4, 10])
    return pd.DataFrame((logits > rng.logistic(size=logits.shape)).astype(int)).add_prefix("q")


@pytest.mark.parametrize("seed", LAVAAN_LOG_LIKELIHOODS)
def test_linear_model_reaches_lavaans_maximum(seed):
    estimate = optimize_quietly(generate_sem(seed).build_model())
    assert estimate.log_likelihood == pytest.approx(LAVAAN_LOG_LIKELIHOODS[seed], abs=0.01)


@pytest.mark.parametrize("seed", MIRT_LOG_LIKELIHOODS)
def test_routed_test_reaches_mirts_maximum(seed):
    estimate = optimize_quietly(generate_irt(seed).build_model())
    assert estimate.log_likelihood == pytest.approx(MIRT_LOG_LIKELIHOODS[seed], abs=0.01)


@pytest.mark.parametrize("seed", [5])
def test_latent_classes_reach_the_maximum_of_multi_start_em(seed):
    case = generate_lca(seed)
    estimate = optimize_quietly(case.build_model())
    assert estimate.log_likelihood == pytest.approx(fit_by_em(case)["log_likelihood"], abs=0.01)


def test_initial_loadings_are_consistent_under_selection_on_observed_values():
    rng = np.random.default_rng(0)
    y = 0.7 * rng.normal(size=(20_000, 1)) + 0.51**0.5 * rng.normal(size=(20_000, 5))
    y[np.abs(y[:, 0] + y[:, 1]) > 0.5, 2:] = np.nan
    assert pd.DataFrame(y).corr().iloc[0, 2] < 0.15  # 0.49 in the population
    solutions = fit_one_factor(y, ~np.isnan(y), np.ones(len(y)))
    np.testing.assert_allclose(solutions.loadings[:, 0] * np.nanstd(y, axis=0), 0.7, atol=0.1)


def test_adaptive_test_recovers_abilities():
    data, theta = simulate_adaptive_test()
    estimate = pb.Model(data, pb.IRT("t", data.columns)).optimize("map")
    assert np.corrcoef(estimate.scores()["t"], theta)[0, 1] > 0.88


def test_adaptive_test_accepts_positive_slopes():
    data, _ = simulate_adaptive_test()
    priors = {"discrimination": pb.Prior("LogNormal", mu=0, sigma=0.5)}
    with warnings.catch_warnings(record=True, action="always") as messages:
        pb.Model(data, pb.IRT("t", data.columns), priors=priors)
    assert not messages


@pytest.mark.slow
def test_joint_sampler_starts_in_the_best_basin_of_an_adaptive_test():
    data, _ = simulate_adaptive_test()
    model = pb.Model(data, pb.IRT("t", data.columns))
    marginal, start = model._posterior()
    expected = find_modes(marginal, start)[0][0]
    joint, start = model._posterior(sampler="joint")
    actual = climb(marginal, find_modes(joint, start)[0][0].x)
    assert actual.logp == pytest.approx(expected.logp, abs=0.01)


@pytest.mark.parametrize("sampler", ["auto", "joint"])
@pytest.mark.slow
def test_mode_is_not_at_a_collapsed_hierarchy(sampler):
    """With 40 weak items, the density is highest where all slopes and their scale are near 0."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(0.2 * rng.normal(size=(100, 1)) > rng.logistic(size=(100, 40)))
    data = data.add_prefix("q")
    model = pb.Model(data, pb.IRT("t", data.columns))
    posterior, start = model._posterior()
    slot = posterior.layout.slots["discrimination_scale[t]"]
    assert posterior.values(climb(posterior, posterior.chart.inverse(start)).x)[slot] < 1e-3
    posterior, start = model._posterior(sampler=sampler)
    assert posterior.values(find_modes(posterior, start)[0][0].x)[slot] > 0.05


@pytest.mark.parametrize("seed", range(3))
def test_trait_measures_the_cluster_with_the_higher_likelihood(seed):
    data = simulate_two_clusters(seed)
    irt = pb.IRT("t", data.columns)
    clusters = [data.columns[:4], data.columns[4:]]
    nested = [
        pb.Model(data, irt, pb.Fix({f"discrimination[{item}]": 0 for item in items})).optimize()
        for items in clusters[::-1]
    ]
    index = np.argmax([estimate.log_likelihood for estimate in nested])
    model = pb.Model(data, irt)
    estimate = model.optimize()
    assert estimate.log_likelihood > nested[index].log_likelihood
    names = [f"discrimination[{item}, t]" for item in clusters[index]]
    assert (estimate.summary().estimate[names] > 0.5).all()
    for sampler in ("auto", "joint"):
        posterior, start = model._posterior(sampler=sampler)
        values = posterior.values(find_modes(posterior, start)[0][0].x)
        assert (values[posterior.layout.index(names)] > 0.5).all()


def test_groups_share_the_best_cluster():
    """The slopes that are sampled are auxiliary parameters on the groups' pooled scale."""
    data = simulate_two_clusters(0)
    irt = pb.IRT("t", data.columns)
    pooled = pb.Model(data, irt).optimize()
    grouped = pb.Model(data.assign(g=np.arange(500) % 2), irt, pb.Groups("g", equal="scalar"))
    assert grouped.optimize().log_likelihood > pooled.log_likelihood


@pytest.mark.parametrize("identify", ["marker", "variance"])
def test_factor_reaches_the_best_of_many_independent_optimizations(identify):
    """The first principal component is the large cluster; the maximum is at the small one."""
    rng = np.random.default_rng(0)
    loadings = np.repeat([0.6, 0.9], [7, 3])
    y = rng.normal(size=(400, 2)).repeat([7, 3], axis=1) * loadings
    y += np.sqrt(1 - loadings**2) * rng.normal(size=y.shape)
    covariance = np.cov(y.T, ddof=0)

    def compute_deviance(x):
        implied = np.outer(x[:10], x[:10]) + np.diag(x[10:] ** 2)
        inverse = np.linalg.inv(implied)
        slope = inverse - inverse @ covariance @ inverse
        deviance = np.linalg.slogdet(2 * np.pi * implied)[1] + np.sum(inverse * covariance)
        return deviance, 2 * np.r_[slope @ x[:10], np.diag(slope) * x[10:]]

    starts = np.c_[rng.normal(0, 0.5, (20, 10)), rng.uniform(0.3, 1, (20, 10))]
    expected = -200 * min(optimize.minimize(compute_deviance, x, jac=True).fun for x in starts)
    data = pd.DataFrame(y).add_prefix("y")
    estimate = optimize_quietly(pb.Model(data, pb.Factor("f", data.columns, identify=identify)))
    assert estimate.log_likelihood == pytest.approx(expected, abs=0.01)


def test_maximum_on_the_boundary_matches_its_closed_form():
    """With a negative sample covariance, a random intercept's variance is 0."""
    y = np.random.default_rng(0).multivariate_normal([0, 0], [[1, -0.3], [-0.3, 1]], 200)
    model = pb.Model(pd.DataFrame(y, columns=["a", "b"]), pb.Syntax("f =~ 1*a + 1*b"))
    with pytest.warns(pb.ConvergenceWarning, match=r"variance\[f\]"):
        estimate = model.optimize()
    assert not estimate.converged
    expected = stats.norm.logpdf(y, y.mean(axis=0), y.std(axis=0)).sum()
    assert estimate.log_likelihood == pytest.approx(expected, abs=1e-3)


def test_ascent_test_leaves_a_false_boundary_solution():
    y = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], 200)
    model = pb.Model(pd.DataFrame(y, columns=["a", "b"]), pb.Syntax("f =~ 1*a + 1*b"))
    objective, start = model._posterior(prior=False, jacobian=False)
    guide = find_modes(objective, start)[1]
    x = guide.mean.copy()
    x[objective.layout.working_slot("variance[f]")] = -12
    trapped = point_estimation._polish_maximum(objective, climb(objective, x), guide)
    expected = stats.multivariate_normal.logpdf(y, y.mean(axis=0), np.cov(y.T, ddof=0)).sum()
    assert trapped.mode.logp < expected - 5
    higher = point_estimation._find_ascent(objective, start, trapped, guide)
    assert higher.logp == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("has_prior", [False, True])
def test_barrier_gradient_matches_finite_differences(has_prior):
    text = "f =~ x1 + x2 + x3; g =~ x4 + x5 + x6; x1 ~~ r*x4; x2 ~~ r*x5"
    model = pb.Model(pb.datasets.load("holzinger_swineford"), pb.Syntax(text))
    objective, start = model._posterior(prior=has_prior, jacobian=False)
    density = Barrier(objective, start).make_density(0.5)
    x = objective.chart.inverse(start) + np.random.default_rng(0).normal(0, 0.1, len(start))
    expected = [(density(x + h)[0] - density(x - h)[0]) / 2e-5 for h in 1e-5 * np.eye(len(x))]
    np.testing.assert_allclose(density(x)[1], expected, atol=1e-4)


@pytest.mark.parametrize("seed", [14, 21])
def test_boundary_warning_uses_the_reported_class_numbers(seed):
    with pytest.warns(pb.ConvergenceWarning, match="no finite, unique peak") as record:
        estimate = generate_lca(seed).build_model().optimize()
    names = re.findall(r"probability\[.*?\]", str(record[0].message))
    assert names
    assert (estimate.summary().estimate[names] < 1e-4).all()


def test_unreplicated_class_maximum_is_not_converged(monkeypatch):
    data = pb.datasets.load("cheating").drop(columns="GPA")
    model = pb.Model(data, pb.LatentClass("kind", data.columns, classes=2))
    assert model.optimize().converged
    select_best = point_estimation._select_best

    def select_unreplicated(modes):
        best = select_best(modes)
        return Mode(best.x, best.logp, starts=1)

    monkeypatch.setattr(point_estimation, "_select_best", select_unreplicated)
    with pytest.warns(pb.ConvergenceWarning, match="Only one start"):
        assert not model.optimize().converged
