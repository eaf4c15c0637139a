"""Latent classes and diagnostic models, as users call them."""

import warnings
from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib import pyplot
from scipy import special

import psychobayes as pb
from psychobayes.inference.optimization.modes import climb, find_modes
from psychobayes.inference.postprocessing.label_switching import Labels
from tests.support.class_oracles import CASES, SIZES, Q, simulated, success
from tests.support.oracles import QUIET, assert_same_posterior

CARCINOMA = pb.datasets.load("carcinoma")
CHEATING = pb.datasets.load("cheating")
LIES = list(CHEATING.columns.drop("GPA"))


def lca(data, classes=2, *modules, items=None, **options):
    return pb.Model(
        data, pb.LatentClass("t", items or list(CARCINOMA), classes), *modules, **options
    )


@pytest.fixture(scope="module")
def carcinoma():
    return lca(CARCINOMA, 3).fit(**QUIET)


@pytest.fixture(scope="module")
def lcdm():
    with warnings.catch_warnings(action="ignore", category=pb.ConvergenceWarning):
        return simulated("lcdm")[0].fit(draws=150, warmup=100, chains=2, **QUIET)


@pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")  # probabilities of 0
@pytest.mark.parametrize(
    ("model", "expected"),  # by poLCA 1.6 and CDM 8.3
    [
        (lambda: lca(CARCINOMA, 3), -293.704979),
        (
            lambda: lca(CHEATING, 2, pb.Regression("t ~ GPA", missing="drop"), items=LIES),
            -429.638384,
        ),
        (
            lambda: pb.Model(
                pb.datasets.load("fraction"), pb.Diagnostic("t", pb.datasets.load("fraction_q"))
            ),
            -4402.287671,
        ),
    ],
)
def test_maximum_likelihood_equals_the_reference(model, expected):
    assert model().optimize("ml").log_likelihood == pytest.approx(expected, abs=0.01)


def test_padding_does_not_count_as_parameters():
    sizes = {"a": 2, "b": 3, "c": 5}
    model = pb.Model(None, pb.LatentClass("t", sizes, 3, categories=sizes))
    assert (model.parameters.status == "free").sum() == 23


def test_the_posterior_equals_enumeration_of_all_memberships():
    """With conjugate priors, 2^12 allocations give the exact posterior."""
    data = pd.DataFrame([[1, 1, 1]] * 5 + [[0, 0, 0]] * 4 + np.eye(3, dtype=int).tolist())
    priors = {"probability[| 1]": pb.Prior("Dirichlet", a=2)}  # tells the classes apart
    fit = lca(data, items=[0, 1, 2], priors=priors).fit(draws=2000, **QUIET)
    z, y = np.array(list(product((0, 1), repeat=12))), data.to_numpy()
    log = special.betaln(1 + z.sum(axis=1), 13 - z.sum(axis=1))
    for members, a in ((1 - z, 2), (z, 1)):
        log += special.betaln(a + members @ y, a + members @ (1 - y)).sum(axis=1)
    weights, share = special.softmax(log), fit.summary().loc["share[t, 2]"]
    error = share.sd / np.sqrt(share.ess_bulk)
    assert abs(share["mean"] - weights @ (1 + z.sum(axis=1)) / 14) < 4 * error


def test_chains_in_other_permutations_agree_in_every_output(carcinoma):
    model, layout, run = lca(CARCINOMA, 3), carcinoma._layout, carcinoma._run
    values, (block,) = layout.complete(run.free), Labels(layout).blocks
    for chain, order in zip(values, list(permutations(range(3)))[1:]):
        chain[:, block.slots] = chain[:, block.slots[list(order)]]
    switched = replace(run, free=values[..., : len(layout.free)])
    tree = pb.Fit(layout, {}, model._sample, switched).idata
    attached = model.attach(tree)
    pd.testing.assert_frame_equal(attached.summary(), carcinoma.summary(), rtol=1e-3)
    pd.testing.assert_frame_equal(attached.classify(), carcinoma.classify(), atol=1e-3)
    assert carcinoma.shares()["mean"].is_monotonic_decreasing


@pytest.mark.slow
def test_seeds_agree_on_the_labels(carcinoma):
    other = lca(CARCINOMA, 3).fit(**QUIET | {"seed": 2})
    assert_same_posterior(carcinoma.summary(), other.summary())


def test_truly_different_modes_are_reported_and_not_relabelled_away():
    """Two about equally good ways to split the persons, and only two classes."""
    halves = (
        np.array(list(product((0, 1), repeat=2))).repeat([60, 58, 61, 64], axis=0).repeat(4, axis=1)
    )
    with pytest.warns(pb.ConvergenceWarning):
        fit = lca(pd.DataFrame(halves), items=list(range(8))).fit(draws=100, warmup=60, **QUIET)
    assert (fit.modes().mass > 0.2).sum() >= 2
    assert "distinct modes" in repr(fit) and not fit.converged


@pytest.mark.parametrize("case", ["2pl", "nominal"])
def test_a_trait_does_not_take_the_part_of_the_classes(case):
    model, _, simulation = simulated(case, 600)
    posterior, start = model._posterior()
    best = find_modes(posterior, start)[0][0]
    truth = simulation.parameters[[row.name for row in model._layout.free]].to_numpy()
    assert best.logp > climb(posterior, posterior.chart.inverse(truth)).logp - 0.5
    slopes = [row.kind == "discrimination" for row in model._layout.free]
    assert (posterior.chart.forward(best.x)[0][slopes] > 0).all()


def test_gaining_a_skill_never_lowers_success_in_any_draw(lcdm):
    draws, needed = lcdm.draws(), list("ABC")
    chance = {
        mask: success(draws, "lcdm", "q11", needed, [a for a, has in zip(needed, mask) if has])
        for mask in product((0, 1), repeat=3)
    }
    for low, high in product(chance, repeat=2):
        assert not all(np.less_equal(low, high)) or (chance[high] >= chance[low] - 1e-12).all()


def test_classification_does_not_depend_on_the_batch(lcdm):
    data = simulated("lcdm")[1]
    whole = lcdm.classify()
    assert list(whole) == list("ABC") and whole.index.equals(data.index)
    one = data.iloc[[7], ::-1].dropna(axis=1)
    pd.testing.assert_frame_equal(lcdm.classify(one), whole.iloc[[7]])
    with pytest.raises(pb.DataError, match="q0"):
        lcdm.classify(data.assign(q0=5))


def test_stated_accuracy_is_the_share_classified_rightly(lcdm):
    design, _, simulation = simulated("lcdm")
    stated, right = lcdm.classification(), (lcdm.classify() > 0.5) == simulation.latents
    for name in "ABC":
        p = stated.accuracy[name]
        assert abs(right[name].mean() - p) < 4 * np.sqrt(p * (1 - p) / len(right))
    assert (stated.consistency <= stated.accuracy).all() and design.ties == []


def test_counts_equal_the_expanded_data(carcinoma):
    patterns = CARCINOMA.value_counts().reset_index()
    fit = lca(pb.Responses(patterns, counts="count"), 3).fit(**QUIET)
    assert_same_posterior(fit.summary(), carcinoma.summary())
    pd.testing.assert_frame_equal(fit.classification(), carcinoma.classification(), atol=0.01)
    assert len(fit.plausible_values(1)) == len(CARCINOMA)


def test_text_answers_give_the_same_likelihood():
    worded = CHEATING[LIES].replace({1: "no", 2: "yes"})
    estimates = (lca(data, items=LIES).optimize("map") for data in (CHEATING, worded))
    assert np.ptp([estimate.log_likelihood for estimate in estimates]) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("case", ["covariate", "groups", "tied", "rrum", "network", "rasch", "sem"])
@pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
def test_a_saved_fit_classifies_and_plots_as_before(case, tmp_path):
    model, data, _ = simulated(case)
    fit = model.fit(draws=20, warmup=20, **QUIET)
    fit.save(tmp_path / "fit.nc", persons=False)
    loaded = pb.load(tmp_path / "fit.nc")
    assert loaded.classify(data).equals(fit.classify())
    assert loaded.summary().equals(fit.summary()) and loaded.modes().equals(fit.modes())
    figure = loaded.plot.profiles(**{"group": "u"} if case == "groups" else {})
    assert figure.axes[0].get_yticklabels()
    pyplot.close(figure)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
def test_a_second_step_leaves_the_classes_alone():
    _, data, simulation = simulated("distal", 600)
    first, _ = CASES["distal"][0]
    run = QUIET | {"chains": 2, "draws": 200}
    plain = pb.Model(data, first).fit(**run)
    fit = pb.Model(data, first, pb.Regression("y0 ~ t + x", distal="two-step")).fit(**run)
    assert fit.draws()[plain.draws().columns].equals(plain.draws())
    pd.testing.assert_frame_equal(fit.classify(), plain.classify())
    outcome = fit.summary(["intercept", "coefficient"])
    assert ((outcome["mean"] - simulation.parameters[outcome.index]).abs() < 4 * outcome.sd).all()
    with pytest.raises(pb.ModelError, match="distal='joint' lets it"):
        pb.Model(data, first, pb.Regression("y0 ~ t"))


@pytest.mark.slow
def test_a_range_of_class_counts_is_tabulated():
    table = lca(CHEATING, items=LIES).compare_classes([1, 2, 4], **QUIET).table
    assert table.log_likelihood[2] == pytest.approx(-440.0271, abs=0.01)  # poLCA 1.6
    assert table.bic[2] == pytest.approx(2 * 440.0271 + 9 * np.log(319), abs=0.02)
    assert table.parameters[:2].tolist() == [4, 9] and "do not identify" in table.note[4]


@pytest.mark.slow
def test_configural_groups_get_matching_labels():
    data = simulated("groups", 800)[1]
    classes = pb.LatentClass("t", SIZES, 2)
    means = pb.Model(data, classes, pb.Groups("g", "configural")).fit(**QUIET).summary()["mean"]
    profile = {
        (k, g): means[[f"probability[c, {c} | {k}, g={g}]" for c in range(5)]].to_numpy()
        for k, g in product((1, 2), "uv")
    }
    assert profile[1, "u"].argmax() == profile[1, "v"].argmax() != profile[2, "u"].argmax()


@pytest.mark.slow
def test_pymc_samples_the_marginal_form_to_the_same_posterior():
    model = lca(CARCINOMA, 2)
    with model.to_pymc():
        idata = pm.sample(1000, tune=400, chains=2, cores=1, random_seed=1, progressbar=False)
    assert_same_posterior(model.attach(idata).summary(), model.fit(**QUIET).summary())


@pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
def test_tied_profiles_are_named_and_their_shares_bounded():
    model = pb.Model(
        pb.datasets.load("fraction"), pb.Diagnostic("t", pb.datasets.load("fraction_q"))
    )
    assert "only 58 sets of profiles" in repr(model)
    assert max(map(len, model.ties)) == 64
    names = model.optimize("map").shares().index
    assert [name for name in names if "," not in name] == ["alpha2", "alpha7"]


WIDE = pd.DataFrame(np.eye(13, dtype=int)).add_prefix("a")


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        (lambda: [pb.LatentClass("t", "abc", 31)], "limit is 30.*pb.Diagnostic"),
        (lambda: [pb.LatentClass("t", "abc", [2, 3])], "compare_classes"),
        (lambda: [pb.Diagnostic("t", WIDE)], "limit is 4,096.*hierarchy"),
        (lambda: [pb.Diagnostic("t", WIDE.iloc[:11, :11])], "limit is 1,024.*higher-order"),
        (lambda: [pb.Diagnostic("t", Q.reset_index())], "set_index"),
        (lambda: [pb.Diagnostic("t", Q.replace(0, np.nan))], "fillna"),
        (lambda: [pb.Diagnostic("t", Q.assign(D=Q.A))], "same items need A, D"),
        (lambda: [pb.Diagnostic("t", Q.assign(D=0))], "No item needs the attributes D"),
        (lambda: [pb.Diagnostic("t", Q.assign(A=0))], "need no attribute"),
        (lambda: [pb.Diagnostic("t", Q, structure={"A": "B", "B": "A"})], "require each other"),
        (lambda: [pb.Diagnostic("t", Q), pb.LatentClass("u", "abc", 2)], "one set of classes"),
        (lambda: [pb.Network("t", ["A"], {"x": "B"})], "not among the skills"),
        (lambda: [pb.IRT("f", list("abc")), pb.Mixture("t", 2)], "needs varying="),
    ],
)
def test_refusals_name_the_mend(modules, message):
    with pytest.raises((pb.ModelError, pb.DataError), match=message):
        pb.Model(None, *modules())
