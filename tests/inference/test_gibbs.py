"""Gibbs and Metropolis samplers, through `fit` and as PyMC step methods."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib import pyplot
from scipy import stats

import psychobayes as pb
from psychobayes.likelihood import populations
from tests.pymc_backend.test_pymc import PLAIN
from tests.support.class_oracles import simulated as simulated_classes
from tests.support.linear_oracles import linear
from tests.support.oracles import (
    FAMILIES,
    QUIET,
    VARIED,
    assert_same_posterior,
    irt,
    simulated,
    varied,
)

pytestmark = pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
SAMPLERS = ["gibbs", "metropolis-within-gibbs", "metropolis"]
SHORT = QUIET | {"draws": 30, "warmup": 30}
PYMC = {"chains": 2, "cores": 1, "random_seed": 1, "quiet": True}
CARCINOMA, HS = pb.datasets.load("carcinoma"), pb.datasets.load("holzinger_swineford")


@pytest.fixture(scope="module")
def small():
    """Few persons, and priors under which every sampler mixes quickly."""
    priors = {"discrimination": pb.Prior("Normal", mu=0.8, sigma=0.2)}
    return simulated(irt("2pl", "probit"), priors=priors, n=60)[0]


@pytest.fixture(scope="module")
def reference(small):
    return small.fit("nuts", **QUIET)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_each_sampler_reaches_the_posterior_of_nuts(sampler, small, reference):
    fit = small.fit(sampler, **QUIET)
    assert fit.converged
    kinds = ["discrimination", "intercept"]
    assert_same_posterior(fit.summary(kinds), reference.summary(kinds))
    np.testing.assert_allclose(fit.scores(), reference.scores(), atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        lambda: pb.Model(HS, pb.Factor("f", ["x2", "x4", "x5", "x6"], identify="variance")),
        lambda: pb.Model(CARCINOMA, pb.LatentClass("t", CARCINOMA.columns, 2)),
    ],
    ids=["working scale", "classes"],
)
def test_gibbs_agrees_with_nuts_and_keeps_the_persons(model):
    fit, nuts = model().fit("gibbs", draws=1500, keep="persons", **QUIET), model().fit(**QUIET)
    assert_same_posterior(fit.summary(), nuts.summary())
    draws = fit.idata["posterior"]
    if "t" in draws:
        kept, expected = (draws["t"] == 2).mean(("chain", "draw")), nuts.classify()["t_2"]
    else:
        kept, expected = draws["f"].mean(("chain", "draw")), nuts.scores()["f"]
    np.testing.assert_allclose(kept, expected, atol=0.06)


@pytest.mark.parametrize(("family", "link"), FAMILIES)
def test_one_cell_has_the_probability_of_its_table(family, link):
    model = simulated(irt(family, link), n=30)[0]
    values = model._layout.complete(model._posterior()[1])
    (items,), theta = populations(model._layout, {})[0].sets, np.array([[-25, -1, 0.3, 25]])
    table = items.table(values, theta)
    code, item, point = np.indices(table.shape).reshape(3, -1)
    np.testing.assert_allclose(
        items.chosen(values, theta, point, item, code), table.ravel(), 1e-9, 1e-12
    )


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_draws_depend_on_the_seed_alone(sampler, small):
    keep = ["warmup", "persons"][: 1 + (sampler != "metropolis")]
    more = small.fit(sampler, **SHORT | {"cores": 2}, keep=keep)
    assert more.draws().equals(small.fit(sampler, **SHORT).draws())
    assert not more.draws().equals(small.fit(sampler, **SHORT | {"seed": 2}).draws())


@pytest.mark.filterwarnings("default::psychobayes.ConvergenceWarning")
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_run_that_has_not_converged_says_so(sampler, small):
    with pytest.warns(pb.ConvergenceWarning, match="ess_bulk"):
        assert "NOT converged" in repr(small.fit(sampler, **SHORT))


MODELS = {
    **{name: lambda name=name: varied(name, n=60) for name in VARIED},
    **{
        name: lambda name=name: simulated_classes(name)[0]
        for name in ("ordered", "constrained", "groups", "tied", "rrum", "network", "dif", "sem")
    },
    **{name: lambda name=name: linear(name)[0] for name in ("mimic", "approximate", "cfa")},
    "labels": lambda: linear("tied")[0],
}


@pytest.mark.parametrize("name", MODELS)
def test_every_parameter_moves_and_keeps_to_its_region(name):
    model, sampler = MODELS[name](), "gibbs"
    if name in ("mixed", "own", "three traits"):
        with pytest.raises(pb.ModelError, match="no latent response.*metropolis-within-gibbs"):
            model.fit(sampler)
        sampler = "metropolis-within-gibbs"
    fit, posterior = model.fit(sampler, **SHORT | {"chains": 1, "draws": 60}), model._posterior()[0]
    free = fit._run.free[0]
    assert np.ptp(free, axis=0).min() > 0
    assert all(np.isfinite(posterior(posterior.chart.inverse(x))[0]) for x in free[::10])


def test_the_scheme_says_what_is_conjugate_and_what_is_corrected(lsat7):
    items = pb.IRT("t", lsat7.columns, "3pl", "probit")
    updates = pb.Model(lsat7, items).scheme()["update"]
    assert updates["guessing"] == "beta draw"
    assert updates["discrimination, intercept"].endswith("normal draw")
    priors = {"discrimination": pb.Prior("LogNormal", mu=0, sigma=0.5)}
    block = pb.Model(lsat7, items, priors=priors).scheme().loc["discrimination, intercept"]
    assert block["update"].endswith("Metropolis-corrected") and "LogNormal" in block["why"]


@pytest.mark.parametrize("sampler", [*SAMPLERS, "auto"])
def test_starts_and_the_warm_up_are_kept_and_drawn(sampler, small, tmp_path):
    starts = [{"difficulty[a]": x, "discrimination": 1.3} for x in (-2, 2)]
    fit = small.fit(sampler, **SHORT, chains=2, starts=starts, keep="warmup")
    first = fit.idata["warmup_posterior"].isel(draw=0)
    np.testing.assert_allclose(first["difficulty"].sel(difficulty_label="a"), [-2, 2], atol=1e-3)
    np.testing.assert_allclose(first["discrimination"], 1.3, atol=1e-3)
    fit.save(tmp_path / "fit.nc")
    loaded = pb.load(tmp_path / "fit.nc")
    assert loaded.acceptance().equals(fit.acceptance())
    line = loaded.plot.traces("difficulty[a]").axes[0].lines[1].get_ydata()
    assert (
        line[0] == pytest.approx(2, abs=1e-3) and line[-1] == fit.draws()["difficulty[a]"].iloc[-1]
    )
    assert len(loaded.plot.psrf().axes) == len(loaded.plot.autocorrelation().axes) == 6
    pyplot.close("all")


def test_thinning_keeps_every_few_sweeps(small):
    every = small.fit("gibbs", **SHORT).draws().to_numpy()
    thinned = small.fit("gibbs", **SHORT | {"draws": 10}, thin=3).draws().to_numpy()
    np.testing.assert_array_equal(thinned, every[2::3])


def test_given_scales_hold_and_others_adapt(small):
    run = QUIET | {"draws": 200, "warmup": 300}
    rates = small.fit(SAMPLERS[1], **run, proposal_scale={"t": 0.01}).acceptance()["rate"]
    assert rates["t"] > 0.97 and 0.25 < rates["discrimination, intercept"] < 0.45
    assert small.fit("metropolis", **run, proposal_scale=20).acceptance()["rate"].item() == 0


def test_an_asymmetric_proposal_reaches_a_known_posterior():
    """One class leaves a binomial, whose posterior is Beta(1 + 7, 1 + 3)."""
    model = pb.Model(pd.DataFrame({"a": [1] * 7 + [0] * 3}), pb.LatentClass("t", ["a"], 1))
    proposal = pb.Proposal(
        lambda x, rng: rng.beta(2, 2, len(x)), lambda new, old: np.log(new * (1 - new))
    )
    row = model.fit("metropolis", proposal=proposal, warmup=50, **QUIET).summary().iloc[1]
    assert abs(row["mean"] - stats.beta(8, 4).mean()) < 4 * row.sd / np.sqrt(row.ess_bulk)


def test_samplers_are_compared_in_one_call(science):
    model = pb.Model(science, pb.IRT("t", science.columns, "gpcm"))
    comparison = model.compare_samplers(["nuts", "gibbs", "metropolis"], **SHORT)
    assert "no latent response" in comparison.table.note["gibbs"]
    assert comparison.table.largest_gap["nuts"] == 0 < comparison.table.ess_per_second["metropolis"]
    assert comparison["metropolis"].sampler == "Metropolis"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "slice"}, "no sampler 'slice'"),
        ({"thin": 2}, "thin= applies only to"),
        ({"keep": "persons"}, "applies only to sampler=.*'gibbs'"),
        ({"keep": "all"}, "keep= takes"),
        ({"starts": [{}, {}]}, "each of the 4 chains"),
        ({"starts": {"slope": 1}}, "No parameter is named"),
        ({"sampler": "gibbs", "proposal_scale": {"t": 1}}, "blocks with a random walk are"),
        ({"sampler": "gibbs", "keep": "persons", "draws": 10**6}, "limit of 250,000,000"),
        ({"sampler": "metropolis", "proposal": print}, "pb.Proposal"),
        (
            {"sampler": "metropolis", "proposal": pb.Proposal(lambda x, rng: 1, "symmetric")},
            "one value",
        ),
    ],
)
def test_bad_settings_are_named(options, message, small):
    with pytest.raises(pb.ModelError, match=message):
        small.fit(**options, **QUIET)


def test_models_without_a_sampled_form_are_refused(lsat7):
    weighted = pb.Responses(lsat7.assign(w=np.arange(1.0, 1001)), weights="w")
    models = {
        "Sampling weights": pb.Model(weighted, pb.IRT("t", lsat7.columns)),
        "clusters": linear("two levels")[0],
        "variance of 0": pb.Model(HS, pb.Syntax("f =~ x1 + x2 + x3; g =~ x4")),
    }
    for reason, model in models.items():
        with pytest.raises(pb.ModelError, match=reason):
            model.fit("gibbs")
        assert model.fit("metropolis", **SHORT).sampler == "Metropolis"


@pytest.mark.parametrize(
    ("step", "draws"),
    [
        ("Gibbs", 1200),
        pytest.param("MetropolisWithinGibbs", 7000, marks=pytest.mark.slow),
        pytest.param("Metropolis", 26_000, marks=pytest.mark.slow),
    ],
)
def test_step_methods_sample_the_sampled_form(step, draws, small, reference):
    with small.to_pymc("sampled"):
        idata = pm.sample(draws, tune=300, step=getattr(pb.steps, step)(), **PYMC)
    kinds = ["discrimination", "intercept"]
    assert_same_posterior(small.attach(idata).summary(kinds), reference.summary(kinds))
    assert "acceptance_t" in idata["sample_stats"]


@pytest.mark.parametrize("name", ["constrained", "three traits", "mimic", "groups", "sem", "dif"])
def test_a_step_reads_and_writes_the_point_that_the_graph_means(name):

    model = MODELS[name]()
    with model.to_pymc("sampled") as graph:
        step = pb.steps.MetropolisWithinGibbs()
    step.setup_chain(np.random.default_rng(0), 10, 10)
    point = step.step(graph.initial_point())[0]
    state, scheme = step._read(point, step._bridge.parameters(point)), step._scheme
    names = model._description.latents
    if names:
        function = graph.compile_fn(
            graph.replace_rvs_by_values([graph[x] for x in names]),
            inputs=graph.value_vars,
            on_unused_input="ignore",
            mode=PLAIN,
        )
        ours = state.nodes[scheme.equations.system.latents] * scheme.units(state)
        np.testing.assert_allclose(ours, function(point), atol=1e-8)
    scheme.steps, scheme._averages = [], scheme._averages[:, :0]
    for key, value in step.step(point)[0].items():
        np.testing.assert_allclose(value, point[key], atol=1e-8)


@pytest.mark.slow
def test_what_a_users_term_depends_on_is_left_to_nuts(small):
    outcome = small._sample.codes.clip(0).sum(axis=1) + np.random.default_rng(0).normal(size=60)
    with small.to_pymc("sampled") as graph:
        slope = pm.Normal("slope", 1, 1)
        pm.Normal("outcome", 2.5 + slope * graph["t"], 1, observed=outcome)
        mixed = pm.sample(1100, tune=300, step=pb.steps.Gibbs(), **PYMC)
        plain = pm.sample(800, tune=300, **PYMC)
    kinds = ["discrimination", "intercept"]
    assert_same_posterior(*(small.attach(idata).summary(kinds) for idata in (mixed, plain)))
    with graph:
        assert {v.name for v in pb.steps.Gibbs().vars} == {"discrimination", "intercept"}
        pm.Potential("easy", -(graph["intercept"] ** 2).sum())
        assert [v.name for v in pb.steps.Gibbs().vars] == ["discrimination"]
    with small.to_pymc(), pytest.raises(pb.ModelError, match="to_pymc..sampled"):
        pb.steps.Gibbs()
