"""`attach` keeps what PyMC sampled: added terms, latent draws and sampler statistics."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from matplotlib import pyplot
from pymc.backends.arviz import find_constants
from scipy import special, stats

import psychobayes as pb
from psychobayes.prediction.scoring import person_blocks
from psychobayes.results.tables import as_dataset
from psychobayes.spec.added_terms import RECORD_ATTRIBUTE, AddedTerms
from tests.support.fit_methods import find_methods
from tests.support.oracles import QUIET

pytestmark = pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")

PLAIN = {"mode": pytensor.compile.Mode(linker="py", optimizer="fast_compile")}
PYMC = {"chains": 2, "cores": 1, "random_seed": 1, "quiet": True}
SHORT = PYMC | {"compute_convergence_checks": False, "compile_kwargs": PLAIN}
HINTS = AddedTerms(["hints"], depend_on_latents=True)
ITEMS = list("abcde")


def simulate_data(person_count=40):
    """Responses with missing values and unsorted text ids, and a count that falls with theta."""
    rng = np.random.default_rng(0)
    theta = rng.normal(size=person_count)
    probability = special.expit(1.5 * theta[:, None] - np.linspace(-1, 1, len(ITEMS)))
    ids = pd.Index([f"secret{n}" for n in rng.permutation(person_count)], name="id")
    data = pd.DataFrame(1.0 * (rng.random(probability.shape) < probability), ids, ITEMS)
    return data.mask(rng.random(data.shape) < 0.1), rng.poisson(np.exp(1.5 - 0.8 * theta))


DATA, COUNTS = simulate_data()


def sample_briefly(graph):
    """A real trace that compiles nothing. Metropolis reports no log density."""
    with graph:
        step = pm.Metropolis(graph.value_vars, blocked=True, scaling=0.01, compile_kwargs=PLAIN)
        return pm.sample(5, tune=0, step=step, **SHORT)


def make_trace(graph, tree):
    """The draws of ``tree``, with the constant data that PyMC's samplers store for ``graph``."""
    constants = {name: (f"{name}_dim_0", x) for name, x in find_constants(graph).items()}
    posterior = tree["posterior"].to_dataset().drop_attrs()
    return xr.DataTree.from_dict({"posterior": posterior, "constant_data": xr.Dataset(constants)})


def mark_terms(tree, terms=HINTS):
    tree = tree.copy(deep=True)
    tree["posterior"].attrs[RECORD_ATTRIBUTE] = terms.to_json()
    return tree


@pytest.fixture(scope="module")
def model():
    return pb.Model(DATA, pb.IRT("t", ITEMS))


@pytest.fixture(scope="module")
def tree(model):
    return model.fit("gibbs", draws=100, warmup=50, chains=2, keep="persons", **QUIET).idata


@pytest.fixture(scope="module")
def extended_fit(model, tree):
    return model.attach(mark_terms(tree))


def add_nested_potential(graph):
    with pm.Model(name="inner"):
        pm.Potential("term", graph["t"].sum())


def add_indirect_potential(graph):
    pm.Potential("term", -(pm.Normal("copy", graph["t"]) ** 2).sum())


EXTENSIONS = {
    "nothing": (lambda graph: None, AddedTerms()),
    "deterministic": (lambda graph: pm.Deterministic("double", 2 * graph["t"]), AddedTerms()),
    "observed": (
        lambda graph: pm.Poisson("hints", pm.math.exp(-graph["t"]), observed=COUNTS),
        HINTS,
    ),
    "hard constraint": (
        lambda graph: pm.Potential("term", pm.math.switch(graph["t"][0] > -9, 0, -np.inf)),
        AddedTerms(["term"], True),
    ),
    "prior": (
        lambda graph: pm.Potential("term", -(graph["intercept"] ** 2).sum()),
        AddedTerms(["term"], False),
    ),
    "nested model": (add_nested_potential, AddedTerms(["inner::term"], True)),
    "indirect": (add_indirect_potential, AddedTerms(["term"], True, ["copy"])),
}


@pytest.mark.parametrize("case", EXTENSIONS)
def test_trace_records_added_terms(case, model, tree, tmp_path):
    extend, expected = EXTENSIONS[case]
    with model.to_pymc("sampled") as graph:
        extend(graph)
    trace = sample_briefly(graph) if case == "hard constraint" else make_trace(graph, tree)
    trace.to_netcdf(tmp_path / "trace.nc", engine="h5netcdf")
    trace = xr.load_datatree(tmp_path / "trace.nc")
    fit = pb.Model(DATA, pb.IRT("t", ITEMS)).attach(trace)
    assert fit._scorer.added_terms == expected
    means = trace["posterior"]["t"].mean(("chain", "draw"))
    assert np.allclose(fit.scores()["t"], means) == expected.depend_on_latents


def test_terms_of_the_marginal_form_allow_scoring_but_no_criteria(model, tree):
    with model.to_pymc("marginal") as graph:
        pm.Normal("ratings", graph["intercept"], observed=np.zeros(len(ITEMS)))
    trace = make_trace(graph, tree)
    fit = model.attach(trace)
    pd.testing.assert_frame_equal(fit.scores(DATA), fit.drop_added_terms().scores())
    with pytest.raises(pb.ModelError, match="criteria.*'ratings'"):
        fit.criteria()
    with pytest.raises(pb.ModelError, match="added_terms=False.*'ratings'"):
        model.attach(trace, added_terms=False)


def test_trace_without_a_record_is_assumed_to_have_terms(model, tree):
    graph = model.to_pymc("sampled")
    for variable in graph.free_RVs:  # PyMC cannot copy a model with initial values
        graph.set_initval(variable, None)
    with graph.copy() as clone:
        pm.Potential("term", clone["t"].sum())
    trace = make_trace(clone, tree)
    for unrecorded in (trace, trace.drop_nodes("constant_data")):
        fit = model.attach(unrecorded)
        np.testing.assert_allclose(fit.scores()["t"], trace["posterior"]["t"].mean(axis=(0, 1)))
        with pytest.raises(pb.ModelError, match="added_terms=False"):
            fit.criteria()
        assert not model.attach(unrecorded, added_terms=False)._scorer.added_terms


def test_plausible_values_are_the_draws_that_go_with_the_parameters(model, tree, monkeypatch):
    monkeypatch.setattr(person_blocks, "BLOCK", 16)
    fit = model.attach(mark_terms(tree).isel(person=slice(None, None, -1), missing_dims="ignore"))
    values = fit.plausible_values(200)
    assert values.index.equals(DATA.index)
    theta = tree["posterior"]["t"].to_numpy()
    for column, parameters in zip(values, fit._scorer.spread(200), strict=True):
        matches = (theta == values[column].to_numpy()).all(axis=2)
        np.testing.assert_array_equal(fit._values[matches], [parameters])
    np.testing.assert_allclose(fit.scores()["t"], values.mean(axis=1))
    np.testing.assert_allclose(fit.scores()["t_sd"], values.std(axis=1, ddof=0))
    scaled = fit.plausible_values(2, scale=(500, 100))
    np.testing.assert_allclose(scaled, 500 + 100 * stats.zscore(values.iloc[:, :2]))
    with pytest.raises(pb.ModelError, match="n=201.*200"):
        fit.plausible_values(201)


def test_signs_stay_as_sampled_when_terms_may_break_the_symmetry(model, tree):
    flipped = mark_terms(tree)
    for name in ("discrimination", "t"):
        flipped["posterior"][name] *= -1
    fit = model.attach(flipped)
    np.testing.assert_allclose(fit.scores()["t"], -tree["posterior"]["t"].mean(axis=(0, 1)))
    np.testing.assert_array_equal(
        fit.idata["posterior"]["discrimination"], -tree["posterior"]["discrimination"]
    )


RAISING = {
    *("criteria", "fit_indices", "item_table", "modifications", "ppmc", "reliability"),
    *("residual_correlations", "score_table", "sensitivity", "to_arviz"),
    *("plot.item_fit", "plot.pairs"),
}


def test_calls_that_would_ignore_added_terms_raise(extended_fit):
    raising = set()
    for name, method in find_methods(extended_fit).items():
        try:
            method()
        except pb.ModelError as error:
            if "cannot account for the terms added in PyMC ('hints')" in str(error):
                raising.add(name)
        pyplot.close("all")
    assert raising == RAISING
    for call in (
        lambda: extended_fit.scores(DATA),
        lambda: extended_fit.scores(method="wle"),
        lambda: extended_fit.plausible_values(data=DATA),
        lambda: extended_fit.above(0),
        lambda: pb.compare({"extended": extended_fit}),
    ):
        with pytest.raises(pb.ModelError, match="'hints'.*drop_added_terms"):
            call()


def test_added_terms_survive_saving_and_attaching_again(model, extended_fit, tree, tmp_path):
    extended_fit.save(tmp_path / "fit.nc")
    for fit in (pb.load(tmp_path / "fit.nc"), model.attach(extended_fit.idata)):
        pd.testing.assert_frame_equal(fit.plausible_values(), extended_fit.plausible_values())
        assert "'hints'" in repr(fit)
        with pytest.raises(pb.ModelError, match="'hints'"):
            fit.ppmc()
    extended_fit.drop_added_terms().save(tmp_path / "dropped.nc")
    expected = model.attach(tree).scores()
    pd.testing.assert_frame_equal(pb.load(tmp_path / "dropped.nc").scores(), expected)
    assert model.attach(extended_fit.idata)._scorer.added_terms == HINTS


def test_item_bank_has_the_record_but_no_latent_draws(extended_fit, tmp_path):
    extended_fit.save(tmp_path / "bank.nc", persons=False)
    assert b"secret" not in (tmp_path / "bank.nc").read_bytes()
    for group in xr.load_datatree(tmp_path / "bank.nc").subtree:
        assert len(DATA) not in group.sizes.values()
    bank = pb.load(tmp_path / "bank.nc")
    with pytest.raises(pb.ModelError, match="'hints'"):
        bank.scores(DATA)
    expected = extended_fit.drop_added_terms().scores()
    pd.testing.assert_frame_equal(bank.drop_added_terms().scores(DATA), expected)


def test_item_bank_with_a_suppressed_group_has_no_moments_of_all_persons(tmp_path):
    data = DATA.assign(g=np.repeat(["large", "small"], [37, 3]))
    fit = attach_gibbs_draws(pb.Model(data, pb.IRT("t", ITEMS), pb.Groups("g", "scalar")))[0]
    with pytest.warns(UserWarning, match="fewer than 10"):
        fit.save(tmp_path / "bank.nc", persons=False)
    references = pb.load(tmp_path / "bank.nc")._layout.description.references
    assert not any(reference.moments for reference in references.values())


def test_missing_latent_draws_raise(model, tree):
    incomplete = mark_terms(tree)
    del incomplete["posterior"]["t"]
    with pytest.raises(pb.ModelError, match="draws of 't'.*var_names"):
        model.attach(incomplete).scores()
    with pytest.raises(pb.DataError, match="40 persons.*39"):
        model.with_data(DATA[1:]).attach(mark_terms(tree)).scores()


def test_weighted_model_with_added_terms_raises(model, tree):
    weighted = pb.Responses(DATA.assign(w=np.arange(1.0, 41)), weights="w")
    with pytest.raises(pb.ModelError, match="sampling weights.*'hints'"):
        pb.Model(weighted, pb.IRT("t", ITEMS)).attach(mark_terms(tree))


def attach_gibbs_draws(model):
    options = {"draws": 30, "warmup": 20, "chains": 2, "keep": "persons"}
    fit = model.fit("gibbs", **options, **QUIET)
    tree = fit.idata.copy()
    # A trace from PyMC also has the parameters of the internal parameterization.
    tree["posterior"].update(as_dataset(fit._layout, fit._values, fit._layout.working).data_vars)
    return model.attach(mark_terms(tree)), tree["posterior"]


def test_grouped_scores_require_conditioning():
    data = DATA.assign(g=np.tile(["u", "v"], 20))
    fit, draws = attach_gibbs_draws(pb.Model(data, pb.IRT("t", ITEMS), pb.Groups("g", "scalar")))
    with pytest.raises(pb.ModelError, match="conditioned=True"):
        fit.scores()
    np.testing.assert_allclose(fit.scores(conditioned=True)["t"], draws["t"].mean(axis=(0, 1)))


def test_classes_are_frequencies_in_the_trace():
    patterns = pb.datasets.load("carcinoma").value_counts().reset_index()
    module = pb.LatentClass("kind", patterns.columns[:-1], 2)
    fit, draws = attach_gibbs_draws(pb.Model(pb.Responses(patterns, counts="count"), module))
    expected = (draws["kind"] == 2).mean(axis=(0, 1))
    assert fit.classify().index.equals(patterns.index.repeat(patterns["count"]))
    np.testing.assert_allclose(fit.classify()["kind_2"], expected)
    np.testing.assert_allclose((fit.plausible_values(60) == 2).mean(axis=1), expected)
    accuracy = fit.classification().loc["kind", "accuracy"]
    assert accuracy == pytest.approx(float(np.maximum(expected, 1 - expected).mean()))


def test_attributes_and_profiles_are_frequencies_in_the_trace():
    q_matrix = pd.DataFrame({"x": [1, 1, 1, 0, 0], "y": [0, 0, 1, 1, 1]}, ITEMS)
    fit, draws = attach_gibbs_draws(pb.Model(DATA, pb.Diagnostic("skills", q_matrix)))
    np.testing.assert_allclose(fit.classify()["y"], draws["y"].mean(axis=(0, 1)))
    expected = ((draws["x"] == 1) & (draws["y"] == 0)).mean(axis=(0, 1))
    np.testing.assert_allclose(fit.classify(by="profile")["skills_10"], expected)


def test_higher_order_trait_is_scored_from_the_trace():
    data = pb.datasets.load("fraction").iloc[:60, :9]
    q_matrix = pd.DataFrame(np.eye(3, dtype=int).repeat(3, axis=0), data.columns, list("xyz"))
    module = pb.Diagnostic("skills", q_matrix, structure="higher-order")
    fit, draws = attach_gibbs_draws(pb.Model(data, module))
    scores = fit.scores().iloc[:, 0]
    np.testing.assert_allclose(scores, draws[scores.name].mean(axis=(0, 1)))
    np.testing.assert_allclose(fit.classify()["z"], draws["z"].mean(axis=(0, 1)))


def test_mastery_compares_each_latent_draw_with_its_cut():
    features = pd.DataFrame({"standard": list("xxxyy")}, ITEMS)
    nesting = pb.Regression("difficulty ~ (1 | standard) + (1 | item)", items=features)
    fit, draws = attach_gibbs_draws(pb.Model(DATA, pb.IRT("t", ITEMS, "rasch"), nesting))
    cuts = fit.draws("family_mean[difficulty, standard, y]").to_numpy()
    expected = (draws["t"].to_numpy().reshape(-1, len(DATA)) > cuts).mean(axis=0)
    np.testing.assert_allclose(fit.mastery()["standard=y"], expected)


def test_added_variables_count_in_the_convergence_diagnostics(lsat7_model, lsat7_fit):
    tree = mark_terms(lsat7_fit.idata, AddedTerms(free_variables=["extra"]))
    draws = np.random.default_rng(0).normal(size=lsat7_fit._values.shape[:2])
    for values in (draws, draws > 0):
        tree["posterior"]["extra"] = xr.Variable(("chain", "draw"), values)
        assert lsat7_model.attach(tree).converged
    tree["posterior"]["extra"] = xr.Variable(("chain", "draw"), draws + np.arange(4)[:, None])
    fit = lsat7_model.attach(tree)
    assert not fit.converged and "for extra" in repr(fit)


def test_divergences_of_every_method_of_a_compound_step_count(lsat7_model, lsat7_fit, tmp_path):
    tree = lsat7_fit.idata.copy(deep=True)
    diverging = np.zeros((*lsat7_fit._values.shape[:2], 2), bool)
    diverging[0, 3] = diverging[1, 5, 1] = True
    for name, values in (("diverging", diverging), ("acceptance_rate", 0 * diverging + [0.7, 0.9])):
        tree["sample_stats"][name] = xr.Variable(("chain", "draw", f"{name}_dim_0"), values)
    fit = lsat7_model.attach(tree)
    np.testing.assert_allclose(fit.acceptance()["rate"], [0.7, 0.9])
    for persons in (True, False):
        fit.save(tmp_path / "fit.nc", persons=persons)
        assert pb.load(tmp_path / "fit.nc").diagnostics().loc["divergences", "value"] == 3


@pytest.mark.parametrize("name", ["Gibbs", "MetropolisWithinGibbs", "Metropolis"])
def test_chain_does_not_depend_on_the_chain_before_it(name, model):
    with model.to_pymc("sampled") as graph:
        step = getattr(pb.steps, name)()
    initial_point = graph.initial_point()

    def run_chain():
        step.setup_chain(np.random.default_rng(0), 5, 5)
        point = initial_point
        for index in range(10):
            if index == 5:
                step.stop_tuning()
            point = step.step(point)[0]
        return point

    np.testing.assert_equal(run_chain(), run_chain())


@pytest.mark.slow
def test_scores_with_a_potential_equal_numerical_integration():
    model = pb.Model(DATA, pb.IRT("t", ITEMS, "rasch"), pb.Fix({"variance": 1}))
    with model.to_pymc("sampled") as graph:
        rate = pm.math.exp(1.5 - 0.8 * graph["t"])
        pm.Potential("hints", pm.logp(pm.Poisson.dist(rate), COUNTS).sum())
        fit = model.attach(pm.sample(1000, **PYMC))
    nodes = np.linspace(-6, 6, 121)
    log_prior = stats.norm.logpdf(nodes) + stats.poisson.logpmf(
        COUNTS[:, None], np.exp(1.5 - 0.8 * nodes)
    )
    means = []
    for difficulty in fit.draws("difficulty").to_numpy():
        logits = nodes - difficulty[:, None]
        log_likelihood = (DATA == 1).to_numpy() @ special.log_expit(logits)
        log_likelihood += (DATA == 0).to_numpy() @ special.log_expit(-logits)
        means.append(special.softmax(log_prior + log_likelihood, axis=1) @ nodes)
    scores = fit.scores()
    ess = pm.stats.ess(fit.idata, var_names=["t"], method="mean")["t"].to_numpy()
    errors = (scores["t"] - np.mean(means, axis=0)) / (scores["t_sd"] / np.sqrt(ess))
    assert ess.min() > 400 and errors.abs().max() < 4.5
