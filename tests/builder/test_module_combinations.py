"""Every pair of modules has one density in all its forms, or is refused. The docs say which."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats

import psychobayes as pb
from psychobayes.likelihood import Joint, integrator_for
from psychobayes.likelihood.joint.latent_approximation import Whitening
from psychobayes.likelihood.quadrature.two_tier import general_traits
from psychobayes.pymc_backend.export import models
from tests.support.mixed_models import CASES
from tests.support.module_combinations import MEASUREMENTS, STRUCTURES, crossed
from tests.support.oracles import differences

PLAIN = pytensor.compile.Mode(linker="py", optimizer=None)
PAGE = Path(__file__).parents[2] / "docs" / "composing.md"
BY_HAND = ("dropout",)  # its sampled form has a variable for each missing value


def documented(kind, structure):
    rows = [line.strip("|\n").split("|") for line in PAGE.open(encoding="utf-8") if line[0] == "|"]
    rows = [[cell.strip(" `") for cell in row] for row in rows]
    header = next(row for row in rows if structure in row)
    return next(row for row in rows if row[0] == kind)[header.index(structure)]


def true_values(model, simulation):
    layout = model._variant(restate=False)._layout
    return layout, layout.complete(simulation.parameters[[r.name for r in layout.free]].to_numpy())


def sampled_form(layout, sample, values, monkeypatch):
    """With constants for the parameters, whose priors have tests of their own."""
    monkeypatch.setattr(models, "parameter_values", lambda *_: pt.as_tensor(values))
    return models.sampled_model(layout, {}, sample, values)


def compiled(graph, outputs):
    return pytensor.function(
        graph.value_vars, outputs, mode=PLAIN, on_unused_input="ignore", accept_inplace=True
    )


def assert_joint_equals_sampled(layout, sample, values, monkeypatch):
    graph, joint = sampled_form(layout, sample, values, monkeypatch), Joint(layout, {}, sample)
    latents = graph.replace_rvs_by_values([graph[name] for name in layout.description.latents])
    rng, shapes = np.random.default_rng(0), graph.eval_rv_shapes()
    point = [rng.normal(size=shapes[value.name]) for value in graph.value_vars]
    expected, *theta = compiled(graph, [graph.logp(), *latents])(*point)
    rows = [joint.systems[0].place[name] for name in layout.description.latents]

    def gaps(z):  # the two forms may take the residuals in different orders
        return (joint.linearize(values, z)[2][rows] - np.array(theta)[:, joint.order]).ravel()

    z = optimize.least_squares(gaps, np.zeros(joint.size), xtol=1e-14, gtol=1e-14).x
    assert joint.linearize(values, z)[0].sum() == pytest.approx(expected, abs=1e-6)


def assert_marginal_integrates_joint(layout, sample, values):
    """By importance sampling, with an error that the sample itself gives."""
    marginal = integrator_for(layout, {}, sample, values).refined(values[None], margin=3)
    count, owner = 4000, np.arange(4000).repeat(len(sample))
    copies = sample.take(np.tile(np.arange(len(sample)), count))
    joint = Joint(layout, {}, replace(copies, clusters=copies.clusters + 1000 * owner))
    single = Whitening.of(Joint(layout, {}, sample), values)
    order = np.argsort(joint.order).reshape(count, -1)[:, single.joint.order]
    u = 1.15 * np.random.default_rng(0).normal(size=(count, single.joint.size))
    z = np.empty(joint.size)
    for own, rows in zip(u, order):
        within, between = single.joint.split(single.mean + single.colour(own))
        joint.split(z)[0][:, rows] = within
        joint.split(z)[1][:, joint.units[rows[single.joint.firsts]]] = between
    logs = single.joint.by_unit(joint.linearize(values, z)[0][order])
    within, between = single.volumes
    proposal = np.array(
        [np.bincount(single.joint.owners, x) for x in stats.norm.logpdf(u, 0, 1.15)]
    )
    weights = np.exp(logs - proposal + single.joint.by_unit(within) + between)
    exact = np.exp(single.joint.by_unit(marginal.log_likelihoods(values)[single.joint.order]))
    errors = (weights.mean(axis=0) - exact) / (weights.std(axis=0) / count**0.5 + 1e-3 * exact)
    assert np.abs(errors).max() < 4.5


def assert_classes_integrate_sampled(layout, sample, values, monkeypatch):
    """One person, copied to every cell and every point of a Gauss-Hermite rule."""
    description, person = layout.description, sample.take(np.array([0]))
    grid = integrator_for(layout, {}, sample, values).refined(values[None], margin=10)
    depth, cells = len(description.latents), len(next(iter(description.classes.cells().values())))
    line, weights = special.roots_hermitenorm(60 if depth < 3 else 24)
    index = np.array(list(itertools.product(range(cells), *[range(len(line))] * depth))).T
    copies = person.take(np.zeros(index.shape[1], int))
    copies = replace(copies, clusters=np.arange(len(copies)))
    if description.grouping:  # each group needs someone
        others = [np.argmax(sample.groups == k) for k in (0, 1) if k != person.groups[0]]
        copies = sample.take(np.r_[np.zeros(len(copies), int), others])
    graph = sampled_form(layout, copies, values, monkeypatch)
    tag = f"_group{person.groups[0] + 1}" * bool(description.grouping)
    point = {f"_cell{tag}": index[0], f"_z{tag}": line[index[1:]]}
    own = [rv for rv in graph.basic_RVs if tag in rv.name and not rv.name.startswith("_z")]
    terms = compiled(graph, graph.logp(own, sum=False))(
        *(point.get(value.name, [0]) for value in graph.value_vars)
    )
    logs = sum(term.reshape(index.shape[1], -1).sum(axis=1) for term in terms)
    logs += np.log(weights / weights.sum())[index[1:]].sum(axis=0)
    assert grid.log_likelihoods(values)[0] == pytest.approx(special.logsumexp(logs), abs=2e-3)


def assert_one_density(case, monkeypatch, sampled=True):
    model, simulation = case.simulate(120, size=3)
    layout, values = true_values(model, simulation)
    sample = model._sample
    some = sample.take(np.flatnonzero(np.isin(sample.clusters, np.unique(sample.clusters)[:5])))
    if layout.description.classes:
        return assert_classes_integrate_sampled(layout, sample, values, monkeypatch)
    if sampled:
        assert_joint_equals_sampled(layout, some, values, monkeypatch)
    if model._marginal and len(general_traits(layout.description)) < 3:  # for its time
        assert_marginal_integrates_joint(layout, some, values)


@pytest.mark.slow
@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("kind", MEASUREMENTS)
def test_a_pair_works_or_is_refused_as_documented(kind, structure, monkeypatch):
    if documented(kind, structure) == "yes":
        assert_one_density(crossed(kind, structure), monkeypatch)
    else:
        with pytest.raises(pb.ModelError, match="cannot share a model|one set of classes"):
            crossed(kind, structure).simulate(120)


@pytest.mark.parametrize("name", [name for name in CASES if name not in BY_HAND])
def test_a_mixed_model_has_one_density(name, monkeypatch):
    assert_one_density(CASES[name], monkeypatch)


@pytest.mark.parametrize("name", CASES)
def test_gradients_equal_differences(name):
    model, rng = CASES[name].simulate(90)[0], np.random.default_rng(0)
    for sampler in ["nuts"] * model._marginal + ["joint"] * (not model._description.classes):
        posterior, start = model._posterior(sampler=sampler)
        x = posterior.chart.inverse(start)
        if posterior.extra:
            posterior.settle(x, 1)
            posterior.centre(x)
            posterior.drift = rng.normal(0, 0.1, (len(x), posterior.extra))
            posterior.stretch = rng.normal(0, 0.1, (len(x), posterior._ends[-1]))
        else:  # under equations, the gradient is as accurate as the grid
            posterior.likelihood = posterior.likelihood.refined(posterior.values(x[None]), 30)
        x = np.append(x + rng.normal(0, 0.03, len(x)), rng.normal(size=posterior.extra))
        directions = rng.normal(size=(3, len(x)))
        numerical = differences(lambda t: posterior(x + t @ directions)[0], np.zeros(3), 1e-4)  # noqa: B023
        np.testing.assert_allclose(directions @ posterior(x)[1], numerical, rtol=1e-4, atol=5e-3)
