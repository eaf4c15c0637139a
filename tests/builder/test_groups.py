"""Groups and anchors, for IRT and for factors."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import psychobayes as pb
from tests.support.linear_oracles import HS, factors
from tests.support.oracles import QUIET, differences, likelihoods, named, somewhere

ITEMS = [f"i{n}" for n in range(12)]
BANK = {"discrimination": np.linspace(0.8, 2, 12), "difficulty": np.linspace(-1.5, 1.5, 12)}


def two_groups(family="2pl", n=2000, **options):
    """Interleaved groups; the second has mean 0.5 and variance 2."""
    model = pb.Model(
        None, pb.IRT("t", ITEMS, family, **options), pb.Groups("g", "scalar", labels=["a", "b"])
    )
    truth = {"mean[t | b]": 0.5, "variance[t | b]": 2} | (BANK if family == "2pl" else {})
    return model.simulate(
        parameters=truth, covariates=pd.DataFrame({"g": ["a", "b"] * (n // 2)}), seed=1
    )


@pytest.mark.parametrize("equal", ["configural", "metric", "scalar"])
def test_grouped_irt_matches_brute_force(equal):
    data = two_groups(n=200).data
    model = pb.Model(data, pb.IRT("t", ITEMS), pb.Groups("g", equal, free="i3"))
    posterior, x = somewhere(model)
    values, line, expected = posterior.values(x), np.linspace(-12, 12, 2001), 0
    for group, own in data.groupby("g"):
        p = {
            n.replace(f" | {group}", ""): v
            for n, v in named(model, values).items()
            if "|" not in n or f"| {group}" in n
        }
        prior = stats.norm.pdf(line, p["mean[t]"], p["variance[t]"] ** 0.5)
        expected += np.log(
            likelihoods("2pl", "logit", own[ITEMS], p, line) @ prior / prior.sum()
        ).sum()
    assert posterior.likelihood.refined(values[None], 100)(values)[0] == pytest.approx(
        expected, abs=1e-3
    )
    np.testing.assert_allclose(
        posterior(x)[1], differences(lambda x: posterior(x)[0], x), rtol=1e-5, atol=1e-5
    )
    free = set(model.parameters.query("status == 'free' and kind in ('mean', 'variance')").index)
    assert free == set(
        ["variance[t | b]", "mean[t | b]"][: ["configural", "metric", "scalar"].index(equal)]
    )


def test_irt_groups_recover_their_populations_and_score_fairly():
    simulation = two_groups()
    fit = pb.Model(simulation.data, pb.IRT("t", ITEMS), pb.Groups("g", "scalar")).fit(**QUIET)
    summary = fit.summary(["mean", "variance", "discrimination", "intercept"])
    assert ((summary["mean"] - simulation.parameters[summary.index]).abs() < 3.5 * summary.sd).all()
    twins = simulation.data.iloc[[0, 0]].assign(g=["a", "b"])
    assert (
        fit.scores(twins).t.nunique() == 1 and fit.scores(twins, conditioned=True).t.nunique() == 2
    )
    assert fit.scores(twins.drop(columns="g")).equals(fit.scores(twins))
    means = fit.plausible_values(10, seed=1).groupby(simulation.data.g).mean().mean(axis=1)
    assert means["b"] - means["a"] == pytest.approx(summary["mean"]["mean[t | b]"], abs=0.06)
    with pytest.raises(pb.DataError, match="'c'.*knows only"):
        fit.scores(twins.assign(g="c"))


def test_configural_groups_are_separate_fits(science):
    data, module = science.assign(g=np.arange(392) % 2), pb.IRT("t", science.columns, "gpcm")
    apart = sum(pb.Model(own, module).optimize().log_likelihood for _, own in data.groupby("g"))
    assert pb.Model(
        data, module, pb.Groups("g", "configural")
    ).optimize().log_likelihood == pytest.approx(apart, abs=0.01)


def test_a_category_unused_in_one_group_keeps_its_label(science):
    data = science.assign(g=np.arange(392) % 2)
    data.loc[(data.g == 1) & (data.Work == 3), "Work"] = 4
    model = pb.Model(data, pb.IRT("t", science.columns, "graded"), pb.Groups("g", "metric"))
    steps = model.fit(**QUIET).summary("intercept[Work | 1]")["mean"]
    assert len(steps) == 3 and 0 < steps.iloc[1] - steps.iloc[2] < 0.15


def test_identification_adds_no_restriction():
    model = pb.Model(None, *factors()[:1], pb.Groups("g", "metric", labels=[1, 2]))
    truth = {"loading": [1, 0.8, 1.2], "variance": [1, 2], "residual_variance": 0.5}
    data = model.simulate(
        parameters=truth, covariates=pd.DataFrame({"g": [1, 2] * 500}), seed=1
    ).data
    marker, variance = (
        pb.Model(data, *factors(identify=identify)[:1], pb.Groups("g", "metric")).optimize()
        for identify in ("marker", "variance")
    )
    assert marker.log_likelihood == pytest.approx(variance.log_likelihood, abs=1e-4)
    row = variance.summary().loc["variance[visual | 2]"]
    assert abs(row.estimate - 2) < 3 * row.se


def test_the_invariance_sequence_has_lavaans_degrees_of_freedom():
    def free(equal, **options):
        return (
            pb.Model(HS, *factors(), pb.Groups("school", equal, **options)).parameters.status
            == "free"
        ).sum()

    assert [108 - free(equal) for equal in ("configural", "metric", "scalar", "strict")] == [
        48,
        54,
        60,
        69,
    ]
    assert free("scalar", free=["intercept[x3]", "intercept[x7]"]) == free("scalar") + 2
    assert free(["loading", "intercept"]) == free("scalar")


@pytest.mark.parametrize("identify", ["marker", "variance"])
@pytest.mark.slow
def test_approximate_invariance_lies_between_exact_and_none(identify):
    def fit(**options):
        return pb.Model(
            HS, *factors(identify=identify)[:2], pb.Groups("school", "scalar", **options)
        ).fit(**QUIET)

    def gap(fit):
        return fit.draws("intercept[x3]").diff(axis=1).iloc[:, 1].mean()

    exact, tight = (
        f.summary().loc["mean[textual | Pasteur]"] for f in (fit(), fit(approximate=0.001))
    )
    assert (
        abs(exact["mean"] - tight["mean"])
        < 4.5 * exact.sd * (1 / exact.ess_bulk + 1 / tight.ess_bulk) ** 0.5
    )
    assert 0.05 < gap(fit(approximate=0.1)) < gap(fit(free="intercept[x3]"))


def test_unlinked_booklets_are_refused():
    data = two_groups(n=400).data
    data.loc[data.g == "a", ITEMS[:6]] = data.loc[data.g == "b", ITEMS[6:]] = np.nan
    with pytest.raises(pb.ModelError, match="share no items"):
        pb.Model(data, pb.IRT("t", ITEMS), pb.Groups("g", "scalar"))
    at_random = pb.Responses(data, equivalent=True)  # so that one population links them
    assert pb.Model(at_random, pb.IRT("t", ITEMS)).optimize().converged


@pytest.mark.parametrize("form", ["fit", "summary", "estimate"])
def test_an_anchored_form_recovers_its_population_mean(form):
    bank, rng = pb.Model(None, pb.IRT("t", ITEMS)), np.random.default_rng(0)
    old = bank.simulate(6000, BANK, seed=1).data[ITEMS[:9]]
    new = bank.simulate(parameters=BANK, latents=rng.normal(0.5, 1, 3000), seed=2).data[ITEMS[3:]]
    first = pb.Model(old, pb.IRT("t", old.columns))
    source = first.optimize() if form == "estimate" else first.fit(**QUIET)
    anchor = pb.Anchor(source.summary() if form == "summary" else source)
    summary = pb.Model(new, pb.IRT("t", new.columns), anchor).fit(**QUIET).summary()
    # The anchors' own error adds half as much variance again.
    assert abs(summary["mean"]["mean[t]"] - 0.5) < 3 * 1.5**0.5 * summary.sd["mean[t]"] < 0.11
    assert "variance[t]" in summary.index and "intercept[i3]" not in summary.index
    with pytest.raises(pb.ModelError, match="now 3pl|guessing"):
        pb.Model(new, pb.IRT("t", new.columns, "3pl"), anchor)


def test_an_anchored_factor_recovers_a_shift():
    old = pb.Model(HS, factors()[1]).optimize()
    loadings = np.r_[1, old.summary("loading").estimate]
    new = HS[["x4", "x5", "x6"]] + 0.5 * loadings
    for source in (old, old.summary()):
        estimates = pb.Model(new, factors()[1], pb.Anchor(source)).optimize().summary().estimate
        assert estimates["mean[textual]"] == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize("equal", ["configural", "scalar"])
@pytest.mark.parametrize("family", ["graded", "gpcm", "nominal"])
def test_stacked_groups_equal_one_group_at_a_time(science, family, equal):
    data = science.mask(np.random.default_rng(0).random(science.shape) < 0.2)
    data = data.assign(a=science.Work % 2, b=science.Future % 2, g=science.index % 3)
    modules = pb.IRT("t", science.columns, family), pb.IRT("t", ["a", "b"], "3pl")
    posterior, start = pb.Model(data, *modules, pb.Groups("g", equal))._posterior()
    x = posterior.chart.inverse(start) + np.random.default_rng(1).normal(0, 0.2, len(start))
    grid, values = posterior.likelihood, posterior.values(x)
    expected = np.zeros(len(values))
    total = sum(stratum.add_gradient(values, grid.nodes, expected) for stratum in grid.strata)
    assert len(grid._parts) == 1 and grid(values)[0] == pytest.approx(total, rel=1e-12)
    varying = np.isnan(posterior.layout.constants)
    np.testing.assert_allclose(grid(values)[1][varying], expected[varying], atol=1e-9)
