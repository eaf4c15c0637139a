"""Kernels, the schedule of a fit, reflection, weights and the verdict."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import psychobayes as pb
from psychobayes._util import parallel
from psychobayes.inference import convergence
from psychobayes.inference.gaussian_approximation import Gaussian
from psychobayes.inference.hmc import kernels
from psychobayes.inference.postprocessing.sign_alignment import mirrors, orient
from tests.support.oracles import (
    ITEMS,
    POOLED,
    QUIET,
    P,
    assert_same_posterior,
    interrupt_in_numba,
    irt,
    likelihoods,
    named,
    simulated,
    somewhere,
)

SHAPES = np.array([0.8, 3.0])
GUESS = Gaussian.from_precision(np.array([0.3, 0.6]), np.array([[1.5, 0.5], [0.5, 2.0]]))


def log_gamma(x):
    return float(SHAPES @ x - np.exp(x).sum()), SHAPES - np.exp(x)


def invariance_p_value(kernel):
    """Exact draws of a skewed density must keep their distribution under a transition."""
    rng = np.random.default_rng(0)
    draws = np.log(rng.gamma(SHAPES, size=(6000, 2)))
    moved = []
    for x in draws:
        state = kernels.State(x, *log_gamma(x))
        for _ in range(3):
            state = kernel.step(log_gamma, state, rng)[0]
        moved.append(state.x)
    assert np.corrcoef(draws[:, 1], np.array(moved)[:, 1])[0, 1] < 0.5
    return min(
        stats.kstest(x, stats.loggamma(a).cdf).pvalue for x, a in zip(np.transpose(moved), SHAPES)
    )


@pytest.mark.parametrize(
    "kernel", [kernels.SplitHMC(GUESS, 1), kernels.NUTS(GUESS, 1.1)], ids=["split", "nuts"]
)
def test_kernels_keep_the_target_and_broken_ones_do_not(kernel, monkeypatch):
    assert invariance_p_value(kernel) > 0.001
    advance = kernels._advance
    monkeypatch.setattr(kernels, "_advance", lambda *a: advance(*a)._replace(energy=a[2].energy))
    assert invariance_p_value(kernel) < 1e-6


def test_posterior_matches_numerical_integration(lsat7):
    data = lsat7.iloc[::25]
    known = {f"difficulty[item{n}]": -1.0 for n in range(2, 6)} | {
        f"discrimination[item{n}]": 1.0 for n in range(2, 6)
    }
    model = pb.Model(data, pb.IRT("t", data.columns), pb.Fix(known | {"mean": 0, "variance": 1}))
    theta, a, d = np.linspace(-7, 7, 141), np.linspace(-6, 12, 120), np.linspace(-4, 14, 120)
    rest = likelihoods("2pl", "logit", data.iloc[:, 1:], known, theta) * stats.norm.pdf(theta)
    right = special.expit(a[:, None, None] * theta + d[:, None]) @ rest.T
    log = np.log(np.where(data.item1, right, rest.sum(axis=1) - right)).sum(axis=-1)
    density = special.softmax(
        log + stats.norm.logpdf(a, 0, 2.5)[:, None] + stats.norm.logpdf(d, 0, 3)
    )
    for sampler in ("auto", "nuts"):
        summary = model.fit(sampler, draws=2500, **QUIET).summary()
        for name, x, mass in (
            ("discrimination[item1, t]", a, density.sum(1)),
            ("intercept[item1]", d, density.sum(0)),
        ):
            row = summary.loc[name]
            assert abs(row["mean"] - mass @ x) < 4 * row.sd / row.ess_bulk**0.5
            below = np.interp([row.lower, row.upper], x + (x[1] - x[0]) / 2, np.cumsum(mass))
            assert np.abs(below - [0.025, 0.975]).max() < 4 * (0.025 * 0.975 / row.ess_tail) ** 0.5


def test_split_hmc_agrees_with_nuts(lsat7_model, lsat7_fit):
    nuts = lsat7_model.fit("nuts", **QUIET)
    assert (lsat7_fit.sampler, nuts.sampler) == ("split HMC", "NUTS")
    kinds = ["discrimination", "intercept"]
    assert_same_posterior(lsat7_fit.summary(kinds), nuts.summary(kinds))


@pytest.mark.parametrize("fork", [True, False])
def test_draws_depend_on_the_seed_but_not_on_the_cores(lsat7_model, lsat7_fit, fork, monkeypatch):
    monkeypatch.setattr(parallel, "_FORK", fork and parallel._FORK)
    assert lsat7_model.fit(seed=1, cores=2, progress=False).draws().equals(lsat7_fit.draws())
    assert not lsat7_model.fit(seed=2, cores=1, progress=False).draws().equals(lsat7_fit.draws())


@pytest.mark.parametrize("length", [11, 200, 1001])
def test_statistics_equal_arviz(length):
    rng = np.random.default_rng(length)
    x = rng.standard_t(3, (4, length, 5))
    for t in range(1, length):
        x[:, t] = np.where(
            rng.random((4, 5)) < 0.1, x[:, t - 1], x[:, t] + [0, 0.5, 0.95, -0.6, 0] * x[:, t - 1]
        )
    x[0, :, 4] += 3
    expected = [az.ess(x, method="bulk"), az.ess(x, method="tail", prob=0.05), az.rhat(x)]
    np.testing.assert_allclose(convergence.mixing(x), expected, rtol=1e-6)


@pytest.mark.parametrize("sampler", ["auto", "nuts"])
def test_a_short_run_says_that_it_has_not_converged(lsat7_model, sampler):
    with pytest.warns(pb.ConvergenceWarning, match="ess_bulk"):
        fit = lsat7_model.fit(sampler, draws=30, warmup=20, **QUIET)
    assert not fit.converged and "NOT converged" in repr(fit)
    assert not fit.diagnostics().passed["ess_bulk"] and "psrf" in fit.diagnostics(psrf=True).index


def test_divergences_and_stuck_chains_are_reported(lsat7_model, lsat7_fit):
    tree = lsat7_fit.idata.copy(deep=True)
    tree["sample_stats"]["diverging"][0, 3] = True
    tree["posterior"]["intercept"][0] += 0.2
    with pytest.warns(pb.ConvergenceWarning, match="r_hat.*intercept.*divergences is 1"):
        assert not lsat7_model.attach(tree).converged


def plain_interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    "cores, stop", [(1, plain_interrupt), (2, plain_interrupt), (1, interrupt_in_numba)]
)
def test_an_interrupt_keeps_the_draws_so_far(lsat7_model, lsat7_fit, cores, stop, monkeypatch):
    from tqdm import tqdm

    def interrupt(bar, n):
        if bar.desc.startswith("Sampling") and n > 20:
            stop()

    monkeypatch.setattr(tqdm, "update", interrupt)
    with pytest.warns(pb.ConvergenceWarning):
        fit = lsat7_model.fit(seed=1, cores=cores)
    assert "Interrupted" in repr(fit) and 20 < len(fit.draws()) < 4000
    assert fit.draws().equals(lsat7_fit.draws().loc[fit.draws().index])


def test_progress_is_shown_only_on_request(lsat7_model, capsys):
    lsat7_model.fit(**QUIET)
    assert capsys.readouterr().err == ""
    lsat7_model.fit(seed=1, cores=1)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("family", ["graded", "gpcm"])
def test_a_reversed_item_gets_a_negative_slope(science, family):
    data = science.assign(Comfort=5 - science.Comfort)
    slopes = (
        pb.Model(data, pb.IRT("t", data.columns, family)).fit(**QUIET).summary("discrimination")
    )
    assert slopes.upper.iloc[0] < 0 and (slopes.lower.iloc[1:] > 0).all()


def test_a_positive_prior_does_not_hide_a_reversed_item(science):
    data, module = (
        science.assign(Comfort=5 - science.Comfort),
        pb.IRT("t", science.columns, "graded"),
    )
    with pytest.warns(UserWarning, match="Comfort run against"):
        pb.Model(data, module, priors={"discrimination": P("LogNormal", mu=0, sigma=1)})
    with pytest.raises(pb.ModelError, match="Comfort run against"):
        pb.Model(data, module, priors={"difficulty": P("Normal", mu=0, sigma=2)})


def test_reflection_turns_everything_together():
    modules = irt("2pl", items=ITEMS[:3]), irt("nominal", items=ITEMS[3:], latent="u")
    model, _ = simulated(*modules, priors={"difficulty": POOLED})
    posterior, x = somewhere(model)
    start, free = model._posterior()[1], posterior.chart.forward(x)[0]
    for mirror in mirrors(model._layout, start):
        mirrored = free * mirror.signs
        assert posterior.of_parameters(mirrored)[0] == pytest.approx(
            posterior.of_parameters(free)[0]
        )
        assert (
            named(model, model._layout.complete(mirrored))["covariance[t, u]"]
            == -named(model, posterior.values(x))["covariance[t, u]"]
        )
        np.testing.assert_array_equal(orient(posterior, start, mirrored[None])[0][0], free)


def test_extreme_items_get_finite_results(lsat7):
    data = lsat7.assign(easy=1, hard=0)
    fit = pb.Model(data, pb.IRT("t", data.columns)).fit(**QUIET)
    summary = fit.summary()
    assert np.isfinite(summary).all(axis=None) and np.isfinite(fit.scores()).all(axis=None)
    assert summary.lower["intercept[easy]"] > 4 and summary.upper["intercept[hard]"] < -4


def test_hierarchical_priors_converge_with_few_items(lsat7):
    slopes = P("LogNormal", mu=P("Normal", mu=0, sigma=1), sigma=P("HalfNormal", sigma=0.5))
    model = pb.Model(lsat7, pb.IRT("t", lsat7.columns), priors={"discrimination": slopes})
    fit = model.fit(**QUIET)
    assert fit.converged and "discrimination_sigma" in fit.summary().index
    assert fit.summary("discrimination")["mean"].std() < 0.37  # that of mirt's estimates


def test_weighted_intervals_allow_for_the_weights(lsat7):
    # Weights unrelated to the answers inflate variances by Kish's design effect.
    data = pd.concat([lsat7, lsat7]).assign(w=np.repeat([1.0, 19.0], 1000))
    module = pb.IRT("t", lsat7.columns, "rasch")
    plain = pb.Model(data, module).optimize().summary()
    model = pb.Model(pb.Responses(data, weights="w"), module)
    expected = plain.se * np.sqrt(np.mean(data.w**2) / np.mean(data.w) ** 2)
    np.testing.assert_allclose(model.optimize().summary().se, expected, rtol=0.03)
    np.testing.assert_allclose(model.fit(**QUIET).summary().sd, expected, rtol=0.07)


@pytest.mark.parametrize(
    "options", [{"sampler": "hmc"}, {"draws": 0}, {"chains": 1.5}, {"warmup": -1}]
)
def test_bad_settings_are_refused(lsat7_model, options):
    with pytest.raises(pb.ModelError, match=next(iter(options))):
        lsat7_model.fit(**options)


@pytest.mark.slow
def test_many_items_do_not_squeeze_the_scale_of_few_persons():
    model = pb.Model(None, pb.IRT("t", [f"i{n}" for n in range(100)]))
    theta = stats.norm.ppf((np.arange(150) + 0.5) / 150)
    truth = {"discrimination": 1.3, "difficulty": np.linspace(-1.5, 1.5, 100)}
    fit = model.with_data(model.simulate(None, truth, theta, seed=1).data).fit(**QUIET)
    scale = fit.draws("discrimination").mean(axis=1)
    assert abs(scale.mean() - 1.3) < 2 * scale.std()
    scores = fit.scores()
    assert ((scores.t - theta).abs() < 1.96 * scores.t_sd).mean() > 0.95 - 3 * 0.018


@pytest.mark.parametrize(
    ("modules", "priors"),
    [
        ([pb.Order("difficulty[item2]", "difficulty[item1]")], {}),
        ([pb.Order("discrimination[item3]", "discrimination[item1]")], {}),
        ([pb.Fix({"difficulty[item1]": 1})], {}),
        ([], {"discrimination": P("Normal", mu=1, sigma=2)}),
    ],
)
@pytest.mark.slow
def test_constraints_and_vague_priors_do_not_turn_the_trait_round(lsat7, modules, priors):
    fit = pb.Model(lsat7, pb.IRT("t", lsat7.columns), *modules, priors=priors).fit(**QUIET)
    assert fit.scores().t.iloc[0] < fit.scores().t.iloc[-1] - 1.5


def test_attaching_a_weighted_fit_does_not_stretch_it_again(lsat7):
    data = pb.Responses(lsat7.assign(w=np.tile([1, 9], 500)), weights="w")
    model = pb.Model(data, pb.IRT("t", lsat7.columns, "rasch"))
    fit = model.fit(**QUIET)
    assert model.attach(fit.idata).draws().equals(fit.draws())


@pytest.mark.slow
def test_split_hmc_in_many_steps_agrees_with_nuts():
    model = simulated(irt("2pl", items=[f"i{n}" for n in range(150)]), n=100, holes=0)[0]
    fit, nuts = (model.fit(sampler, **QUIET) for sampler in ("auto", "nuts"))
    assert fit.sampler == "split HMC" and fit._run.stats["n_steps"].min() > 4
    kinds = ["discrimination", "intercept"]
    assert_same_posterior(fit.summary(kinds), nuts.summary(kinds))
