"""Class models against enumeration, finite differences and their PyMC forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import psychobayes as pb
from psychobayes.inference.convergence_report import Run
from psychobayes.inference.density import JointPrior
from psychobayes.inference.postprocessing.label_switching import Labels
from tests.pymc_backend.test_pymc import PLAIN, parameters_at, random_point
from tests.support.class_oracles import CASES, LINE, irt_mixture, simulated
from tests.support.oracles import differences, named


def somewhere(case, n=300):
    model, data, _ = simulated(case, n)
    posterior, start = model._posterior()
    x = posterior.chart.inverse(start) + np.random.default_rng(0).normal(0, 0.3, len(start))
    posterior.likelihood = posterior.likelihood.refined(posterior.values(x[None]), margin=1000)
    return model, data, posterior, x


def fit_at(model, posterior, x):
    free = posterior.chart.forward(x)[0]
    return pb.Fit(model._layout, {}, model._sample, Run(free[None, None], {}, "none"))


@pytest.mark.parametrize("case", CASES)
def test_likelihood_and_classification_equal_enumeration(case):
    model, data, posterior, x = somewhere(case)
    values = posterior.values(x)
    joint = CASES[case][1](named(model, values), data)
    expected = np.log(joint.sum(axis=1))
    np.testing.assert_allclose(posterior.likelihood.log_likelihoods(values), expected, atol=1e-5)
    assert posterior.likelihood(values)[0] == pytest.approx(expected.sum(), abs=1e-3)
    found = fit_at(model, posterior, x).classify(by="profile").iloc[:, 1:]
    possible = joint[:, joint.any(axis=0)]
    np.testing.assert_allclose(found, possible / possible.sum(axis=1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_gradient_matches_finite_differences(case):
    *_, posterior, x = somewhere(case)
    expected = differences(lambda x: posterior(x)[0], x)
    np.testing.assert_allclose(posterior(x)[1], expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("case", ["lca", "ordered", "constrained", "tied", "lcdm"])
def test_chart_is_one_to_one_with_the_stated_jacobian(case):
    model, _, posterior, x = somewhere(case)
    chart, gaps = posterior.chart, []
    for layer in chart.sticks:
        layer.sparse = True
    free = chart.forward(x)[0]
    chart.learn_shares(free, 300)
    x = chart.inverse(free)
    np.testing.assert_allclose(chart.forward(x)[0], free, atol=1e-10)
    for point in (x, x + np.random.default_rng(1).normal(0, 0.2, len(x))):
        slopes = differences(lambda x: chart.forward(x)[0], point)
        gaps.append(np.linalg.slogdet(slopes)[1] - chart.forward(point)[1])
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-5)
    expected = differences(lambda x: posterior(x)[0], x)
    np.testing.assert_allclose(posterior(x)[1], expected, rtol=1e-5, atol=1e-5)
    assert np.isfinite(model._layout.complete(free)).all()


@pytest.mark.parametrize("case", CASES)
def test_relabelling_keeps_the_density_where_classes_are_called_exchangeable(case):
    model, _, posterior, x = somewhere(case)
    layout, values = model._layout, posterior.values(x)
    blocks = Labels(layout).blocks
    mixture = model._description.classes.mixture
    assert bool(blocks) == (mixture and case not in ("ordered", "constrained", "speeded"))
    for block in blocks:
        turned = values.copy()
        turned[block.slots] = np.roll(values[block.slots], 1, axis=0)
        # Variances that multiply to 1 are exchangeable on the log scale.
        logs = [slot for kind, slots in layout.closures if kind == "product" for slot in slots[1:]]
        before, after = (
            posterior.of_parameters(v[: len(x)])[0] + np.log(v[logs]).sum()
            for v in (values, turned)
        )
        assert after == pytest.approx(before, abs=1e-7) and not np.allclose(values, turned)


@pytest.mark.parametrize(
    "case", ["lca", "constrained", "covariate", "groups", "tied", "dif", "factor"]
)
def test_marginal_form_has_the_density_of_the_fast_path(case):
    model = simulated(case)[0]
    graph, posterior = model.to_pymc(), model._posterior()[0]
    posterior.likelihood, gaps = graph["responses"].owner.op.integrator, []
    for point in (random_point(graph, 0), random_point(graph, 1)):
        p = parameters_at(model, graph, point)
        ours = posterior.of_parameters(np.array([p[row.name] for row in model._layout.free]))[0]
        gaps.append(graph.compile_logp(jacobian=False, mode=PLAIN)(point) - ours)
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-6)  # Dirichlet constants are left out


@pytest.mark.parametrize("case", ["ordered", "profiles", "covariate", "tied", "network"])
def test_sampled_form_sums_to_the_marginal_likelihood(case):
    model, data, _ = simulated(case)
    model = model.with_data(data := data.iloc[:40])
    graph = model.to_pymc("sampled")
    point = graph.initial_point()
    logp = graph.compile_logp([graph["_cell"], *graph.observed_RVs], mode=PLAIN)
    noisy = {k: v + np.random.default_rng(0).normal(0, 0.2, v.shape) for k, v in point.items()}
    point = noisy | {"_cell": 0 * point["_cell"]}
    p = model.parameters.value.dropna().to_dict() | parameters_at(model, graph, point)
    joint = CASES[case][1](p, data)
    cells = np.random.default_rng(0).integers(joint.shape[1], size=40)
    expected = np.log(joint[np.arange(40), cells]).sum()
    assert logp(point | {"_cell": cells}) == pytest.approx(expected)


def test_sampled_form_of_a_mixture_uses_each_persons_class():
    model, data, _ = simulated("dif")
    graph = model.to_pymc("sampled")
    rng = np.random.default_rng(0)
    point = random_point(graph, 0) | {
        "_cell": rng.integers(2, size=300),
        "_z": rng.normal(size=(1, 300)),
    }
    p, expected = parameters_at(model, graph, point), 0.0
    for n, (k, z) in enumerate(zip(point["_cell"] + 1, point["_z"][0])):
        theta = p[f"mean[theta | {k}]"] + p[f"variance[theta | {k}]"] ** 0.5 * z
        for item, y in data.iloc[n].drop("x").dropna().items():
            bar = f" | {k}" * (item >= "q4")
            logit = p[f"discrimination[{item}, theta{bar}]"] * theta + p[f"intercept[{item}{bar}]"]
            expected += stats.bernoulli.logpmf(y, special.expit(logit))
    assert graph.compile_logp(graph.observed_RVs, mode=PLAIN)(point) == pytest.approx(expected)
    assert isinstance(graph, pm.Model)


def test_scores_and_plausible_values_mix_over_the_classes():
    model, data, posterior, x = somewhere("dif")
    joint = irt_mixture(covariate="x", by_node=True)(named(model, posterior.values(x)), data)
    joint /= joint.sum(axis=(1, 2), keepdims=True)
    fit, mean = fit_at(model, posterior, x), joint.sum(axis=1) @ LINE
    sd = np.sqrt(joint.sum(axis=1) @ LINE**2 - mean**2)
    np.testing.assert_allclose(fit.scores(conditioned=True), np.column_stack([mean, sd]), atol=1e-5)
    drawn = fit.plausible_values(20, seed=0)
    theta, member = drawn.filter(like="theta_").to_numpy(), drawn.filter(regex="^t_").to_numpy()
    own = joint[np.arange(300)[:, None], member - 1].cumsum(axis=-1)
    ranks = [
        [np.interp(t, LINE + 0.0125, c / c[-1]) for t, c in zip(*row)] for row in zip(theta, own)
    ]
    assert stats.kstest(np.ravel(ranks), "uniform").pvalue > 0.001
    first = joint[:, 0].sum(axis=1)
    assert abs((member == 1).sum() - 20 * first.sum()) < 4 * np.sqrt(20 * first @ (1 - first))


def test_factor_scores_mix_over_the_classes():
    model, data, posterior, x = somewhere("factor")
    p, line = named(model, posterior.values(x)), np.linspace(-25, 25, 5001)
    density = sum(
        p[f"share[t, {k}]"]
        * stats.norm.pdf(line, p[f"mean[f | {k}]"], p[f"variance[f | {k}]"] ** 0.5)
        for k in (1, 2)
    )
    for y in data:
        mean = p[f"intercept[{y}]"] + p[f"loading[{y}, f]"] * line
        own = stats.norm.pdf(data[[y]].to_numpy(), mean, p[f"residual_variance[{y}]"] ** 0.5)
        density = density * np.nan_to_num(own, nan=1.0)
    expected = density @ line / density.sum(axis=1)
    np.testing.assert_allclose(fit_at(model, posterior, x).scores()["f"], expected, atol=1e-5)


@pytest.mark.parametrize("case", ["lca", "constrained", "dina", "dif"])
def test_prior_simulation_draws_from_the_prior_in_force(case):
    # Stein's identity: the score of the density that samplers see has mean 0 and E[x score] = -1.
    model = simulated(case)[0]
    posterior = model._posterior()[0]
    posterior.likelihood = lambda values: (0.0, np.zeros(len(values)))
    layout, region = model._layout, posterior.chart.region
    free = JointPrior(layout).draw(np.random.default_rng(0), 3000)
    if case == "dina":
        names = [row.name for row in layout.free]
        free = np.array([model.simulate(1, seed=s).parameters[names] for s in range(150)])
    for high, lows in region.below.items():
        free = free[(free[:, [high]] > free[:, list(lows)]).all(axis=1)]
    x = posterior.chart.inverse(free)
    scores = np.array([posterior(point)[1] for point in x])
    for terms in (scores, (x - x.mean(axis=0)) * scores + 1):
        assert np.abs(stats.ttest_1samp(terms, 0).statistic).max() < 4.5
