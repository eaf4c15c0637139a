"""Exact invariance tests of the Gibbs and Metropolis kernels.

Parameters, persons and data are drawn from the model. The parameters and persons are then an exact
draw from the posterior of those data, so sweeps must leave every function's mean as it was.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import psychobayes as pb
from psychobayes.inference.gibbs import (
    Scheme,
    conjugate,
    kernels,
    metropolis,
    parameter_expansion,
    persons,
)
from psychobayes.inference.gibbs.items import polya_gammas, truncated_logistics
from psychobayes.inference.initial_values import starting_values
from psychobayes.likelihood import integrator_for
from tests.support.class_oracles import Q
from tests.support.oracles import LogLog

P = pb.Prior
N, REPLICATIONS, SWEEPS = 12, 300, 6
ITEMS, Y = list("abc"), ["y0", "y1", "y2", "y3"]
SLOPES = {"discrimination": P("Normal", mu=1, sigma=0.7)}
TRAIT = SLOPES | {"intercept": P("Normal", mu=0, sigma=1)}
VARIANCE = P("Gamma", alpha=4, beta=4)
LINEAR = {"loading": P("Normal", mu=1, sigma=0.6), "intercept": P("Normal", mu=0, sigma=1)}
LINEAR |= {"variance": VARIANCE, "residual_variance": VARIANCE}
PATHS = {"coefficient": P("StudentT", nu=5, mu=0, sigma=0.7)}
SIZES = {"a": 2, "b": 3, "c": 4}
CASES = {
    "probit": ([pb.IRT("t", ITEMS, link="probit")], TRAIT),
    "logit, by difficulty": (
        [pb.IRT("t", ITEMS)],
        {
            "discrimination": P("LogNormal", mu=0, sigma=0.5),
            "difficulty": P("Normal", mu=P("Normal", mu=0, sigma=0.5), sigma=1),
        },
    ),
    "guessing": (
        [pb.IRT("t", ITEMS[:2], "3pl", "probit"), pb.IRT("t", ITEMS[2:], "4pl")],
        TRAIT | {"guessing": P("Beta", alpha=2, beta=5), "slip": P("LogitNormal", mu=-2, sigma=1)},
    ),
    "ordered, two traits": (
        [
            pb.IRT("t", ITEMS, "graded", "probit", categories=3),
            pb.IRT("u", list("de"), "graded", categories=4),
        ],
        TRAIT,
    ),
    "rasch groups": (
        [pb.IRT("t", ITEMS, "rasch"), pb.Groups("g", "scalar", labels=["u", "v"])],
        {"intercept": TRAIT["intercept"], "variance": VARIANCE, "mean": TRAIT["intercept"]},
    ),
    "any family": (
        [
            pb.IRT("t", ITEMS[:2], LogLog),
            pb.IRT("t", list("cd"), "gpcm", categories=3),
            pb.IRT("t", list("e"), "nominal", categories=3),
        ],
        {f"{kind}[{item}]": TRAIT[kind] for kind in TRAIT for item in "cde"},
    ),
    "factors": ([pb.Factor("f", Y[:2]), pb.Factor("h", Y[2:])], LINEAR),
    "sem": (
        [pb.Syntax("f =~ y0 + a*y1 + a*y2; y3 ~ f + x; f ~ x; y0 ~~ y1; y1 ~~ y2")],
        LINEAR | PATHS,
    ),
    "inverse gamma": (
        [pb.Regression("y0 ~ x")],
        PATHS
        | {
            "intercept": LINEAR["intercept"],
            "residual_variance": P("InverseGamma", alpha=5, beta=4),
        },
    ),
    "classes": (
        [
            pb.LatentClass("t", SIZES, 3, ["y0"], categories=SIZES),
            pb.Order("probability[a, 1 | 1]", "probability[a, 1 | 2]"),
        ],
        {kind: LINEAR[kind] for kind in ("intercept", "residual_variance")},
    ),
    "membership": ([pb.LatentClass("t", ITEMS, 2), pb.Regression("t ~ x")], {}),
    "dina": ([pb.Diagnostic("t", Q.iloc[[0, 1, 9, 10]])], {}),
    "lcdm": ([pb.Diagnostic("t", Q.iloc[[0, 1, 9], :2], "lcdm", "independent")], {}),
    "irt mixture": (
        [pb.IRT("t", ITEMS, link="probit"), pb.Mixture("k", 2, ["mean", "c"])],
        TRAIT | {"mean[t | 2]": TRAIT["intercept"]},
    ),
    "factor mixture": (
        [pb.Factor("f", Y[:3]), pb.Mixture("k", 2, ["intercept", "residual_variance"])],
        LINEAR,
    ),
}
# Multiplicative steps, which are not symmetric.
STRETCH = pb.Proposal(
    lambda x, rng: x * rng.lognormal(0.05, 0.15, len(x)),
    lambda new, old: stats.norm.logpdf(np.log(new / old), 0.05, 0.15) - np.log(np.abs(new)),
)


def replication(model, start, sampler, proposal, rng):
    """Functions of the parameters, persons and data, before and after some sweeps."""
    layout, description = model._layout, model._description
    covariates = pd.DataFrame({"x": np.linspace(-1, 1, N), "g": ["u", "v"] * (N // 2)})
    simulation = model.simulate(N, covariates=covariates, seed=rng)
    holes = (rng.random(simulation.data.shape) < 0.15) & ~simulation.data.columns.isin(["x", "g"])
    sample = description.encode(pb.Responses(simulation.data))
    whole = sample.values.copy()
    sample.codes[holes[:, : sample.codes.shape[1]]] = -1
    modelled = [n for n, m in enumerate(description.measures.values()) if not m.exogenous]
    columns = holes[:, sample.codes.shape[1] :][:, : len(modelled)]
    sample.values[:, modelled] = np.where(columns, np.nan, whole[:, modelled])
    free = simulation.parameters[[row.name for row in layout.free]].to_numpy()
    summed = sampler == "metropolis" and integrator_for(
        layout, model._families, sample, layout.complete(start)
    )
    scheme = Scheme(layout, model._families, sample, start, sampler, summed or None, proposal)
    state, truth = scheme.state(free), simulation.latents
    if scheme.equations:
        state.nodes[: whole.shape[1]] = whole.T
        state.nodes[scheme.equations.system.latents] = truth[description.latents].to_numpy().T
    if scheme.equations and description.classes:
        codes = description.classes.codes()
        same = [truth[name].to_numpy()[:, None] == own for name, own in codes.items()]
        state.cells = np.all(same, axis=0).argmax(axis=1)
        state.members += state.cells * bool(description.class_labels)
    state.tuning, state.sweeps = False, 1000
    for step in scheme.steps:  # a shape taken at the start would depend on the state
        step.scale = (0.15 if summed else 0.4) if step.tunable else None

    def functions():
        x, nodes = state.values[: len(free)], state.nodes[:-1]
        logs = [terms.parts(state, state.values).sum() for terms in scheme.target.likelihood]
        persons = [*nodes.mean(axis=1), *(nodes**2).mean(axis=1)] if nodes.size else []
        cells = [state.cells.mean()] if nodes.shape[1] else []
        return [*np.arcsinh(x), *np.arcsinh(x) ** 2, *np.arcsinh(logs), *persons, *cells]

    with np.errstate(all="ignore"):
        before = functions()
        for _ in range(SWEEPS * (4 if summed else 1)):
            scheme.sweep(state, rng)
        state.statistics = {}
        return np.subtract(functions(), before)


def smallest_p(case, sampler, proposal=None):
    """Of the paired t tests, with Bonferroni's correction."""
    modules, priors = CASES[case]
    model, rng = pb.Model(None, *modules, priors=priors), np.random.default_rng(1)
    if any(row.hidden for row in model._layout.free):
        model = model._variant(restate=False)
    start = starting_values(model._layout, model._families, None)
    changes = np.array(
        [replication(model, start, sampler, proposal, rng) for _ in range(REPLICATIONS)]
    )
    assert (changes[:, : len(model._layout.free)] != 0).mean(axis=0).min() > 0.3
    moved = changes[:, np.abs(changes).max(axis=0) > 1e-12]
    return stats.ttest_1samp(moved, 0).pvalue.min() * moved.shape[1]


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in CASES if case != "any family"])
def test_gibbs_leaves_the_posterior_as_it_is(case):
    assert smallest_p(case, "gibbs") > 0.001


@pytest.mark.parametrize("case", ["any family", "factors"])
def test_metropolis_within_gibbs_leaves_the_posterior_as_it_is(case):
    assert smallest_p(case, "metropolis-within-gibbs") > 0.001


@pytest.mark.slow
@pytest.mark.parametrize("proposal", [None, STRETCH], ids=["walk", "own"])
def test_metropolis_leaves_the_posterior_as_it_is(proposal):
    assert smallest_p("factors", "metropolis", proposal) > 0.001


def uncorrected(method):
    return lambda *arguments: (method(*arguments)[0], 0.0)


BREAKS = {
    "normal": ("probit", conjugate.NormalDraw, "propose", uncorrected),
    "dirichlet": ("guessing", conjugate.DirichletDraw, "propose", uncorrected),
    "wishart": ("factors", conjugate.WishartDraw, "propose", uncorrected),
    "walk": ("factors", metropolis.RandomWalk, "moved", uncorrected),
    "persons": ("any family", persons, "acceptance", lambda f: lambda ratio: f(ratio / 2)),
    "expansion": (
        "any family",
        parameter_expansion.Rescale,
        "move",
        lambda f: lambda *a: (*f(*a)[:2], 0.0),
    ),
    "truncation": (
        "probit",
        kernels,
        "truncated_normals",
        lambda f: lambda g, a, b: f(g, a - 1, b),
    ),
    "traits": ("probit", persons.TraitDraw, "prior", lambda f: lambda *a: (f(*a)[0], f(*a)[1] / 2)),
    "classes": ("irt mixture", persons.ClassDraw, "_given_traits", lambda f: lambda *a: 0 * f(*a)),
}


@pytest.mark.parametrize("name", BREAKS)
@pytest.mark.slow
def test_the_test_catches_a_broken_kernel(name, monkeypatch):
    case, owner, method, broken = BREAKS[name]
    monkeypatch.setattr(owner, method, broken(getattr(owner, method)))
    monkeypatch.setitem(globals(), "REPLICATIONS", 2 * REPLICATIONS)
    sampler = "metropolis-within-gibbs" if name in ("walk", "persons", "expansion") else "gibbs"
    assert smallest_p(case, sampler) < 0.001


def test_the_test_catches_a_proposal_wrongly_called_symmetric():
    assert smallest_p("factors", "metropolis", pb.Proposal(STRETCH.draw, "symmetric")) < 0.001


LIMITS = [(30, np.inf), (-np.inf, -30), (30, 30.01), (30, 31), (-31, -30), (0.3, 2.5), (-0.2, 0.1)]


@pytest.mark.parametrize(("low", "high"), [*LIMITS, (-1, np.inf), (0.7, np.inf), (-np.inf, np.inf)])
def test_truncated_draws_stay_right_far_into_a_tail(low, high):
    rng, limits = np.random.default_rng(0), (np.full(20_000, float(x)) for x in (low, high))
    lower, upper = limits
    draws = kernels.truncated_normals(rng, lower, upper)
    assert stats.kstest(draws, stats.truncnorm(low, high).cdf).pvalue > 0.001
    sign = -1 if low > 0 else 1  # the lower tail keeps its digits
    ends = np.sort(special.expit([sign * low, sign * high]))
    with np.errstate(invalid="ignore"):
        shares = (special.expit(sign * truncated_logistics(rng, lower, upper)) - ends[0]) / np.ptp(
            ends
        )
    assert stats.kstest(shares, "uniform").pvalue > 0.001


@pytest.mark.parametrize("shape", [1, 2])
@pytest.mark.parametrize("tilt", [0.1, -3.0, 99.0, -250.0])
def test_polya_gamma_draws_have_their_laplace_transform(shape, tilt):
    draws = polya_gammas(np.random.default_rng(0), shape, np.full(200_000, tilt))
    for t in (1.0, 30.0):
        expected = (np.cosh(tilt / 2) / np.cosh(np.sqrt(tilt**2 / 4 + t / 2))) ** shape
        assert stats.ttest_1samp(np.exp(-t * draws), expected).pvalue > 0.0001
