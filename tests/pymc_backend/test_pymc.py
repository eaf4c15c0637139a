"""The PyMC forms have the same density as the fast path, and sample to the same posterior."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from scipy import stats

import psychobayes as pb
from psychobayes.spec.distributions import CLOSED_FORMS, _from_pymc
from tests.support.linear_oracles import HS, LINEAR, factors, linear, log_likelihood
from tests.support.oracles import (
    FAMILIES,
    QUIET,
    VARIED,
    assert_same_posterior,
    irt,
    likelihoods,
    simulated,
    varied,
)

PLAIN = pytensor.compile.Mode(linker="py", optimizer="fast_compile")


@pytest.mark.parametrize("name", sorted(CLOSED_FORMS.keys() - {"Dirichlet"}))
def test_closed_form_priors_equal_pymc(name):
    ours = CLOSED_FORMS[name]
    theirs, x = _from_pymc(name, list(ours.arguments)), np.array([0.45, 0.6, 0.9])
    numbers = [0.4, 1.7, 0.8][: len(ours.arguments)]
    arguments = [np.full(3, number) for number in numbers]
    for mine, expected in zip(
        ours.density(x, *arguments), theirs.density(x, *arguments), strict=True
    ):
        np.testing.assert_allclose(mine, expected, rtol=1e-6, atol=1e-12)
    assert ours.support(*numbers) == pytest.approx(theirs.support(*numbers))
    many, rng = [np.full(2000, number) for number in numbers], np.random.default_rng(0)
    assert stats.ks_2samp(ours.draw(rng, *many), theirs.draw(rng, *many)).pvalue > 0.001


def evaluate(graph, outputs, point):
    outputs = graph.replace_rvs_by_values(outputs)
    function = pm.compile(graph.value_vars, outputs, mode=PLAIN, on_unused_input="ignore")
    return function(*(point[v.name] for v in graph.value_vars))


def random_point(graph, seed):
    rng = np.random.default_rng(seed)
    return {k: v + rng.normal(0, 0.1, v.shape) for k, v in graph.initial_point().items()}


def parameters_at(model, graph, point):
    kinds = model._layout.stored
    arrays = evaluate(graph, [graph[kind] for kind in kinds], point)
    return {r.name: v for rows, a in zip(kinds.values(), arrays) for r, v in zip(rows, np.ravel(a))}


@pytest.mark.parametrize("case", [*VARIED, *LINEAR])
def test_marginal_form_has_the_density_of_the_fast_path(case):
    model = varied(case, n=200) if case in VARIED else linear(case)[0]
    graph, posterior = model.to_pymc(), model._posterior()[0]
    posterior.likelihood = graph["responses"].owner.op.integrator
    point = random_point(graph, 0)
    p = parameters_at(model, graph, point)
    expected = posterior.of_parameters(np.array([p[row.name] for row in model._layout.free]))[0]
    assert graph.compile_logp(jacobian=False, mode=PLAIN)(point) == pytest.approx(
        expected, abs=1e-6
    )
    logp, direction = graph.compile_logp(mode=PLAIN), random_point(graph, 1)
    ends = [logp({k: v + h * direction[k] for k, v in point.items()}) for h in (1e-6, -1e-6)]
    slope = graph.compile_dlogp(mode=PLAIN)(point) @ np.hstack(
        [direction[v.name] for v in graph.value_vars]
    )
    assert slope == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-4)


@pytest.mark.parametrize(("family", "link"), FAMILIES)
def test_sampled_form_has_the_textbook_likelihood(family, link):
    model, data = simulated(irt(family, link), n=30)
    graph = model.to_pymc("sampled")
    point = random_point(graph, 0)
    point["_z"] *= 20
    p = model.parameters.value.to_dict() | parameters_at(model, graph, point)
    theta = evaluate(graph, [graph["t"]], point)[0]
    expected = np.log(np.diag(likelihoods(family, link, data, p, theta))).sum()
    assert graph.compile_logp(graph.observed_RVs, mode=PLAIN)(point) == pytest.approx(expected)
    assert np.isfinite(graph.compile_dlogp(mode=PLAIN)(point)).all()


def test_own_families_run_in_the_sampled_form():
    model = varied("own", n=20)
    graph = model.to_pymc("sampled")
    point = random_point(graph, 0)
    p, theta = parameters_at(model, graph, point), evaluate(graph, [graph["t"]], point)
    values = model._layout.complete(np.array([p[row.name] for row in model._layout.free]))
    population = model._posterior()[0].likelihood.strata[0].population
    expected = population.conditional(model._sample.codes)(values, np.array(theta)).sum()
    assert graph.compile_logp(graph.observed_RVs, mode=PLAIN)(point) == pytest.approx(expected)


@pytest.mark.parametrize(
    "route", ["marginal", pytest.param("sampled", marks=pytest.mark.slow), "step"]
)
@pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
def test_pm_sample_reaches_the_same_posterior(science, route):
    data = science.iloc[::4]
    model = pb.Model(data, pb.IRT("t", data.columns, "graded"), pb.Equal("discrimination"))
    with model.to_pymc("sampled" if route == "sampled" else "marginal"):
        step = {"step": pb.steps.SplitHMC()} if route == "step" else {}
        draws = 2000 if route == "sampled" else 700
        idata = pm.sample(draws, chains=2, cores=1, random_seed=1, progressbar=False, **step)
    attached, kinds = model.attach(idata), ["discrimination", "intercept"]
    assert_same_posterior(attached.summary(kinds), model.fit(**QUIET).summary(kinds))
    assert attached.diagnostics().passed["divergences"] and len(attached.scores()) == len(data)
    if route == "sampled":
        theta = attached.idata["posterior"]["t"].mean(("chain", "draw"))
        assert np.corrcoef(theta, attached.scores().t)[0, 1] > 0.995


def test_attach_turns_mirrored_chains_and_their_persons(lsat7_model, lsat7_fit):
    tree = lsat7_fit.idata.copy(deep=True)
    signs = np.array([1, -1, 1, -1])[:, None, None]
    tree["posterior"]["discrimination"] *= signs
    tree["posterior"]["ability"] = xr.Variable(
        ("chain", "draw", "person"), signs * np.ones((4, 1000, 2))
    )
    attached = lsat7_model.attach(tree)
    assert attached.draws().equals(lsat7_fit.draws())
    assert (attached.idata["posterior"]["ability"] == 1).all()
    assert (attached.idata["posterior"]["discrimination"] > 0).all()
    assert (tree["posterior"]["discrimination"][1] < 0).all()  # the user's tree is left alone


@pytest.mark.parametrize(
    ("shift", "ess", "message"),
    [(2, 10, "ESS is below"), (0, 399, "ESS is below"), (0, np.nan, "ESS"), (0.33, 400, None)],
)
def test_posterior_comparison_rejects_low_ess_and_shifted_means(shift, ess, message):
    reference = pd.DataFrame({"mean": 0.0, "sd": 1.0, "ess_bulk": 400, "ess_tail": 400}, ["a"])
    assert_same_posterior(reference, reference.assign(mean=0.3))
    with pytest.raises(AssertionError, match=message):
        assert_same_posterior(reference, reference.assign(mean=shift, ess_tail=ess))


def test_attach_refuses_draws_of_another_model(science, lsat7_fit):
    with pytest.raises(pb.ModelError, match="to_pymc"):
        pb.Model(science, pb.IRT("t", science.columns, "gpcm")).attach(lsat7_fit.idata)


@pytest.mark.parametrize("case", ["cfa", "higher order", "mimic", "groups", "two levels"])
def test_sampled_linear_form_integrates_to_the_marginal_likelihood(case):
    # The density is normal in the latent residuals, so Laplace's integral over them is exact.
    model, data = linear(case)
    model = model.with_data(data := data.iloc[:: 1 if case == "two levels" else 2])
    graph = model.to_pymc("sampled")
    point, zs = random_point(graph, 0), [v for v in graph.free_RVs if v.name.startswith("_z")]
    logp = graph.logp([*zs, *graph.observed_RVs])
    slopes = pytensor.grad(logp, [graph.rvs_to_values[z] for z in zs])
    function = pm.compile(graph.value_vars, [logp, *slopes], mode=PLAIN, on_unused_input="ignore")
    ends = np.cumsum([point[z.name].size for z in zs])

    def at(flat):
        own = {
            z.name: part.reshape(point[z.name].shape) for z, part in zip(zs, np.split(flat, ends))
        }
        value, *parts = function(**(point | own))
        return value, np.concatenate([part.ravel() for part in parts])

    height, slope = at(np.zeros(ends[-1]))
    precision = np.array([slope - at(unit)[1] for unit in np.eye(ends[-1])])
    integral = (
        height
        + (
            slope @ np.linalg.solve(precision, slope)
            - np.linalg.slogdet(precision / (2 * np.pi))[1]
        )
        / 2
    )
    p = model.parameters.value.dropna().to_dict() | parameters_at(model, graph, point)
    assert integral == pytest.approx(log_likelihood(model, data, p), abs=1e-5)


@pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
@pytest.mark.slow
def test_a_factor_model_sampled_by_pymc_can_be_attached_and_saved(tmp_path):
    model = pb.Model(HS, *factors(identify="variance")[:2])
    with model.to_pymc():
        attached = model.attach(
            pm.sample(1500, chains=2, cores=1, random_seed=1, progressbar=False)
        )
    assert_same_posterior(attached.summary(), model.fit(**QUIET).summary())
    attached.save(tmp_path / "fit.nc")
    assert pb.load(tmp_path / "fit.nc").summary().equals(attached.summary())
