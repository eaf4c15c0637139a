"""Names, priors, constraints, identification and printing."""

import numpy as np
import pytest
from scipy import stats

import psychobayes as pb
from tests.support.oracles import ITEMS, POOLED, QUIET, VARIED, LogLog, P, irt, probabilities

TIGHT = P("Normal", mu=0.5, sigma=0.01)


def table(*modules, priors=None):
    return pb.Model(None, *modules, priors=priors).parameters


def test_free_parameters_are_counted_without_padding():
    modules = [pb.IRT("t", [f"i{k}"], "gpcm", categories=k) for k in (2, 3, 5)]
    assert (table(*modules).status == "free").sum() == 2 + 3 + 5
    assert (table(irt("rsm")).status == "free").sum() == 5 + 2 + 1
    assert (table(irt("nominal")).status == "free").sum() == 5 * 6 + 1  # and the slopes' scale


def test_modules_compose_in_any_order():
    modules = [
        irt("2pl"),
        pb.Fix({"difficulty[a]": 1}),
        pb.Equal("discrimination[b]", "discrimination[c]"),
    ]
    assert table(*modules).equals(table(*modules[::-1]))


def test_tight_priors_show_up_where_they_were_put(science):
    targets = {
        "discrimination[Work, t]": 2.0,
        "difficulty[Future, 2/3]": 0.7,
        "intercept[Comfort, 3/4]": -2.5,
    }
    priors = {name: P("Normal", mu=value, sigma=0.002) for name, value in targets.items()}
    priors["discrimination"] = P("LogNormal", mu=0, sigma=1)  # general, so it yields
    model = pb.Model(science, pb.IRT("t", science.columns, "gpcm"), priors=priors)
    summary = model.fit(**QUIET).summary()
    np.testing.assert_allclose(summary["mean"][list(targets)], list(targets.values()), atol=0.002)
    assert (summary.drop(list(targets)).sd > 0.02).all()


@pytest.mark.parametrize(
    ("modules", "priors", "message"),
    [
        ([], {"dificulty": TIGHT}, "Did you mean 'difficulty'"),
        ([], {"difficulty[z]": TIGHT}, "No parameter is named"),
        ([], {"variance[t]": TIGHT}, "fixed at 1.*Free"),
        ([], {"difficulty": TIGHT, "intercept": TIGHT}, "not on both"),
        ([pb.Fix({"intercept[a]": 0})], {"difficulty[a]": TIGHT}, "not on both|fixed"),
        ([], {"guessing": P("Uniform", lower=2, upper=3)}, "no mass"),
        ([], {"guessing": POOLED}, "cut off"),
        ([], {"guessing": 0.2}, "must be a pb.Prior"),
        (
            [pb.Equal("guessing")],
            {"guessing[a]": TIGHT, "guessing[b]": P("Beta", alpha=1, beta=2)},
            "two priors",
        ),
        ([pb.Fix({"guessing": 1.5})], {}, "between 0 and 1"),
        ([pb.Fix({"guessing": 0.2}), pb.Fix({"guessing[a]": 0.3})], {}, "both 0.2 and 0.3"),
        ([pb.Fix({"mean": 0}), pb.Free("mean")], {}, "fixed and freed"),
        ([pb.Free("variance")], {}, "Nothing sets the scale"),
        ([pb.Free("mean")], {}, "Nothing sets the origin"),
        (
            [pb.Order("guessing[a]", "guessing[b]"), pb.Order("guessing[b]", "guessing[a]")],
            {},
            "contradict",
        ),
        ([pb.Order("guessing[a]", "guessing[b]"), pb.Fix({"guessing": 0.2})], {}, "must be below"),
        ([pb.Equal("guessing[a]")], {}, "at least 2"),
        ([irt("2pl", items=["a"])], {}, "in two modules"),
        ([irt("2pl", items=["z"], latent="a")], {}, "both an item and a latent"),
    ],
)
def test_refusals_name_their_cause(modules, priors, message):
    with pytest.raises(pb.ModelError, match=message):
        pb.Model(None, irt("3pl"), *modules, priors=priors)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Nromal", {"mu": 0}),
        ("Normal", {"mu": 0, "sd": 1}),
        ("Normal", {"mu": 0, "sigma": -1}),
        ("Normal", {"mu": [0, 1], "sigma": 1}),
        ("Exponential", {"lam": -1}),
        ("Poisson", {"mu": 1}),
        ("Flat", {}),
        ("Uniform", {"lower": 0, "upper": TIGHT}),
    ],
)
def test_bad_priors_are_refused(name, arguments):
    with pytest.raises(pb.ModelError, match=name):
        P(name, **arguments)


def test_too_few_items_are_refused(lsat7):
    with pytest.raises(pb.ModelError, match="identify 3 parameters"):
        pb.Model(lsat7, pb.IRT("t", ["item1", "item2"]))
    with pytest.raises(pb.ModelError, match="'u'"):
        pb.Model(lsat7, pb.IRT("t", lsat7.columns[:4]), pb.IRT("u", ["item5"]))


def test_a_family_whose_probabilities_do_not_sum_to_one_is_refused():
    class Broken(LogLog):
        def probabilities(self, xp, theta, discrimination, difficulty):
            return [xp.expit(theta - difficulty)] * 2

    with pytest.raises(pb.ModelError, match="sum to 1"):
        pb.Model(None, pb.IRT("t", ITEMS, Broken))


@pytest.mark.parametrize(
    ("fixed", "free"),
    [
        ({"discrimination[item1]": 2.0}, {"variance[t]"}),
        ({"discrimination[item1]": -1.0}, {"variance[t]"}),
        ({"difficulty[item1]": 0.5}, {"mean[t]"}),
        ({"intercept[item2]": 0.0}, {"mean[t]"}),
        ({"difficulty[item1]": -1.0, "difficulty[item2]": 0.0}, {"mean[t]", "variance[t]"}),
    ],
)
def test_values_that_set_the_scale_add_no_restriction(lsat7, fixed, free):
    model = pb.Model(lsat7, pb.IRT("t", lsat7.columns), pb.Fix(fixed))
    latent = model.parameters.loc[["mean[t]", "variance[t]"]]
    assert set(latent.index[latent.status == "free"]) == free
    assert next(iter(fixed)).rstrip("]") in repr(model).split("Scales")[1].splitlines()[1]
    assert model.optimize().log_likelihood == pytest.approx(-2658.805, abs=0.01)  # mirt's 2PL


def test_equal_slopes_are_the_rasch_model_and_freed_slopes_the_2pl(lsat7):
    one = pb.Model(lsat7, pb.IRT("t", lsat7.columns), pb.Equal("discrimination"))
    two = pb.Model(lsat7, pb.IRT("t", lsat7.columns, "rasch"), pb.Free("discrimination"))
    assert one.optimize().log_likelihood == pytest.approx(-2664.901, abs=0.01)
    assert two.optimize().log_likelihood == pytest.approx(-2658.805, abs=0.01)


def test_order_holds_in_every_draw(lsat7):
    names = ["difficulty[item3]", "difficulty[item1]"]  # against the data
    fit = pb.Model(lsat7, pb.IRT("t", lsat7.columns, "rasch"), pb.Order(*names)).fit(**QUIET)
    assert (fit.draws()[names[0]] < fit.draws()[names[1]]).all()


@pytest.mark.parametrize(
    "case",
    [
        *(
            pytest.param(x, marks=pytest.mark.slow)
            for x in ("pooled", "constrained", "other priors")
        ),
        "three traits",
        "graded",
    ],
)
def test_prior_simulation_agrees_with_mcmc_on_the_prior(case):
    modules, priors = VARIED.get(case) or ([irt("graded", items=["a", "b"])], {})
    model = pb.Model(None, *modules, priors=priors)
    rng = np.random.default_rng(0)
    names = [parameter.name.lstrip("_") for parameter in model._layout.free]
    direct = np.array([model.simulate(1, seed=rng).parameters[names] for _ in range(250)])
    chain = model._layout.complete(prior_chain(model, rng))[:, model._layout.index(names)]
    thinned = chain[:: len(chain) // 250]
    assert stats.ks_2samp(direct, thinned).pvalue.min() > 0.001 / direct.shape[1]


def prior_chain(model, rng):
    from psychobayes.inference.density import Posterior
    from psychobayes.inference.hmc.kernels import NUTS, State
    from psychobayes.inference.initial_values import starting_values
    from psychobayes.inference.optimization.modes import climb, laplace
    from psychobayes.likelihood import populations

    class NoData:
        inputs = populations(model._layout, {})[0].inputs

        def __call__(self, values):
            return 0.0, np.zeros(len(values))

    prior = Posterior(model._layout, NoData())
    x = climb(prior, prior.chart.inverse(starting_values(model._layout, {}, None))).x
    kernel, state, draws = NUTS(laplace(prior, x), 0.25), State(x, *prior(x)), []
    with np.errstate(all="ignore"):
        for _ in range(2000):
            state = kernel.step(prior, state, rng)[0]
            draws.append(state.x)
    return prior.chart.forward(np.array(draws))[0]


def test_simulation_keeps_given_values_and_follows_the_formula():
    model = pb.Model(None, irt("graded", items=["a"]))
    given = {"discrimination": 1.5, "difficulty": [-1, 0, 2]}
    result = model.simulate(parameters=given, latents=np.full(40_000, 0.3), seed=1)
    assert result.parameters["intercept[a, 2/3]"] == pytest.approx(-3)
    expected = probabilities("graded", "logit", "a", result.parameters.to_dict(), np.array([0.3]))
    assert stats.chisquare(np.bincount(result.data.a), 40_000 * expected.ravel()).pvalue > 0.001
    again = model.simulate(5, result.parameters, seed=2)
    assert again.parameters.equals(result.parameters)
    with pytest.raises(pb.ModelError, match="variance\\[t\\] cannot be 4"):
        model.simulate(5, {"variance": 4})
    with pytest.raises(pb.ModelError, match="order"):
        model.simulate(5, {"discrimination": 1, "difficulty": [1, 0, 2]})


def test_users_text_stays_text(lsat7):
    data = lsat7.rename(columns={"item1": "<script>x</script>", "item2": "a, [b] | c"})
    model = pb.Model(data, pb.IRT("<b>", data.columns), pb.Fix({"difficulty[a, [b] | c]": 0}))
    for html in (model._repr_html_(), model.fit(**QUIET)._repr_html_()):
        assert "<script>" not in html and "<b>" not in html and "&lt;script&gt;" in html


def test_simulation_speaks_up_when_the_two_forms_disagree():
    model = pb.Model(None, irt("2pl"))
    with pytest.warns(UserWarning, match="difficulty\\[a\\] is given as 2"):
        model.simulate(5, {"discrimination": 1, "intercept": 1, "difficulty[a]": 2})
