"""Models that mix the traditions, against their textbook formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import psychobayes as pb
from psychobayes.inference.hmc import hmc_runner
from psychobayes.likelihood import Joint
from psychobayes.spec.families.links import LINKS, between_cuts
from tests.support.mixed_models import CASES, A, B, C, Case, L, Y, design_of, named, persons
from tests.support.module_combinations import crossed
from tests.support.oracles import QUIET, assert_same_posterior
from tests.support.synthetic_fits import known

pytestmark = pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
SHORT = QUIET | {"draws": 20, "chains": 1}
LINE, WEIGHTS = special.roots_hermitenorm(61)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def summed_out(fit, person):
    """One person's likelihood, from the joint density on a Gauss-Hermite rule."""
    depth = Joint(fit._layout, {}, fit._sample.take(np.array([person]))).depths[0]
    line, weights = special.roots_hermitenorm({1: 61, 2: 45, 3: 30}[depth])
    index = np.indices([len(line)] * depth).reshape(depth, -1)
    joint = Joint(fit._layout, {}, fit._sample.take(np.full(index.shape[1], person)))
    logs = joint.linearize(fit._values[0, 0], line[index].ravel())[0]
    rule = np.log(weights / weights.sum()) - stats.norm.logpdf(line)
    return np.exp(logs + rule[index].sum(axis=0)).sum()


def binary(row, logits):
    return np.prod([special.expit(x * (2 * row[name] - 1)) for name, x in logits.items()], axis=0)


def plane(correlation):
    s, other = np.meshgrid(LINE, LINE)
    return s, correlation * s + (1 - correlation**2) ** 0.5 * other, np.outer(WEIGHTS, WEIGHTS)


def cuts(p, item):
    return np.r_[-np.inf, p[p.index.str.startswith(f"threshold[{item},")], np.inf]


@pytest.mark.parametrize("link", LINKS)
def test_the_tabled_ogive_keeps_its_digits(link):
    x, ogive = np.linspace(-12, 12, 2001), {"logit": stats.logistic, "probit": stats.norm}[link]
    ends, cells = np.array([[1e4], [0.0], [-1e4]]), np.zeros(len(x), int)
    for code, sign in ((0, -1), (1, 1)):
        chance, slope, *_ = between_cuts(
            LINKS[link].series, x, np.ones(1), ends, cells, cells + code, cells + 1.0
        )
        np.testing.assert_allclose(
            chance, ogive.cdf(sign * x), rtol=1e-8, atol=1e-15 * (link == "logit")
        )
        hazard = sign * ogive.pdf(x) / ogive.cdf(sign * x)
        np.testing.assert_allclose(slope, hazard, rtol=1e-6, atol=1e-9)


def test_an_item_of_two_traits_has_a_slope_on_each_and_their_scores():
    fit, data, p = known("within-item")
    s, t, weights = plane(p["correlation[s, t]"])
    slope = {x: {i: p.get(f"discrimination[{i}, {x}]", 0) for i in data} for x in "st"}
    logits = {i: slope["s"][i] * s + slope["t"][i] * t + p[f"intercept[{i}]"] for i in data}
    length = np.hypot(slope["s"]["c1"], slope["t"]["c1"])
    assert p["difficulty[c1]"] == pytest.approx(-p["intercept[c1]"] / length)
    scores, values = fit.scores(), fit.plausible_values(1, data.iloc[[0] * 4000], seed=1)
    for person in (3, 2, 1, 0):
        posterior = binary(data.iloc[person], logits) * weights
        assert summed_out(fit, person) == pytest.approx(posterior.sum(), rel=1e-4)
        mean = np.average(t, weights=posterior)
        sd = np.average((t - mean) ** 2, weights=posterior) ** 0.5
        np.testing.assert_allclose(scores.loc[person, ["t", "t_sd"]], [mean, sd], atol=0.01)
    assert abs(values.t_pv1.mean() - mean) < 4 * sd / 4000**0.5
    assert values.t_pv1.std() == pytest.approx(sd, rel=4 / 8000**0.5)
    pd.testing.assert_frame_equal(fit.scores(data.iloc[[7], ::-1]), scores.iloc[[7]])


def test_a_conjunctive_item_needs_every_part():
    fit, data, p = known("conjunctive")
    s, t, weights = plane(p["correlation[s, t]"])
    row, theta = data.iloc[0], {"s": s, "t": t}
    parts = [(i, "s") for i in A] + [(i, "t") for i in B]
    total = binary(
        row,
        {i: p[f"discrimination[{i}, {x}]"] * (theta[x] - p[f"difficulty[{i}]"]) for i, x in parts},
    )
    for i in C:
        gaps = (
            p[f"discrimination[{i}, {x}]"] * (theta[x] - p[f"difficulty[{i}, {x}]"]) for x in "st"
        )
        right = np.prod([special.expit(gap) for gap in gaps], axis=0)
        total *= right if row[i] else 1 - right
    assert summed_out(fit, 0) == pytest.approx((total * weights).sum(), rel=1e-4)


def test_a_testlets_effect_adds_to_the_trait():
    fit, data, p = known(Case([pb.IRT("t", A), pb.Testlets({"passage": A[:3]})], {}))
    t, effect, weights = plane(0)
    theta = {i: t + (i in A[:3]) * p["variance[passage]"] ** 0.5 * effect for i in A}
    logits = {i: p[f"discrimination[{i}, t]"] * (theta[i] - p[f"difficulty[{i}]"]) for i in A}
    assert summed_out(fit, 0) == pytest.approx((binary(data.iloc[0], logits) * weights).sum(), 1e-5)


def test_ordinal_items_are_a_cut_normal_with_their_residual_correlation():
    modules = [
        pb.Factor("f", L[:4], ordered=True),
        pb.Covariance("l1", "l2"),
        pb.Groups("g", "metric"),
    ]
    truth = {"residual_correlation": [0.5, -0.4], "variance[f | b]": 1.6}
    fit, data, p = known(Case(modules, truth))
    person = int(np.argmax(data.g == "b"))
    loadings = p[[f"loading[{i}, f]" for i in L[:4]]].to_numpy()
    sd = np.sqrt(p[[f"residual_variance[{i} | b]" for i in L[:4]]].to_numpy())
    residual = np.diag(sd**2)
    residual[0, 1] = residual[1, 0] = -0.4 * sd[0] * sd[1]
    low, high = ([cuts(p, i)[data[i][person] + k] for i in L[:4]] for k in (0, 1))
    mean = p[[f"intercept[{i} | b]" for i in L[:4]]].to_numpy()
    normal = stats.multivariate_normal(
        mean, 1.6 * np.outer(loadings, loadings) + residual, abseps=1e-8, seed=0
    )
    assert summed_out(fit, person) == pytest.approx(normal.cdf(high, lower_limit=low), rel=2e-3)
    standardized = pb.evaluation.conversion.standardized(fit._layout, fit._values)[
        "loading[l2, f | b]"
    ]
    assert standardized.item() == pytest.approx(loadings[1] * (1.6 / normal.cov[1, 1]) ** 0.5)


@pytest.mark.parametrize(
    ("items", "counts"),
    [(L, [48, 42, 37, 32, 26]), (A, [24, 24, 19, 20, 14])],
    ids=["four categories", "binary"],
)
def test_ordinal_invariance_has_the_parameters_of_wu_and_estabrook(items, counts):
    for level, count in zip(["configural", "thresholds", "metric", "scalar", "strict"], counts):
        model = design_of([pb.Factor("f", items, ordered=True), pb.Groups("g", level)], persons(90))
        assert (model.parameters.status == "free").sum() == count, level
        assert (model.parameters.status["mean[f | b]"] == "free") == (level in ("scalar", "strict"))


def test_a_hierarchical_rating_is_a_noisy_view_of_an_ideal_score():
    fit, data, p = known("hierarchical raters")
    total, k, theta = np.ones(len(LINE)), np.arange(4), p["variance[t]"] ** 0.5 * LINE
    for criterion in named("k", 4):
        steps = p[p.index.str.startswith(f"difficulty[{criterion},")].to_numpy()[:, None]
        ideal = special.softmax(np.vstack([0 * theta, np.cumsum(theta - steps, axis=0)]), axis=0)
        for rater in ("r1", "r2", "r3"):
            gaps = (k - k[:, None] + p[f"severity[{rater}, t]"]) / p[f"inconsistency[{rater}, t]"]
            ideal *= special.softmax(-(gaps**2) / 2, axis=1)[
                :, [data[f"{criterion} by {rater}"][0]]
            ]
        total *= ideal.sum(axis=0)
    assert summed_out(fit, 0) == pytest.approx(total @ WEIGHTS, rel=1e-6)


def test_an_omitted_answer_is_summed_out_with_its_chance_of_being_omitted():
    fit, data, p = known("omissions by answer")
    person, total = int(np.argmax(data.l1.isna())), np.ones(len(LINE))
    for i in L:
        theta = p[f"loading[{i}, f]"] * p["variance[f]"] ** 0.5 * LINE
        chances = np.diff(special.ndtr(cuts(p, i)[:, None] - theta), axis=0)
        answered = np.ones(4)
        if i in L[:2]:
            logits = p[f"intercept[{i} answered]"] + p[f"effect[{i} answered, {i}]"] * (
                np.arange(4) - 1.5
            )
            answered = special.expit(logits)
        answer = data[i][person]
        total *= (
            1 - answered if np.isnan(answer) else answered * (np.arange(4) == answer)
        ) @ chances
    assert summed_out(fit, person) == pytest.approx(total @ WEIGHTS, rel=1e-6)


def test_a_dropouts_value_is_integrated_with_its_chance_of_dropping_out():
    fit, data, p = known(Case([pb.Factor("f", Y[:3]), pb.Missingness(["y3"], on="value")], {}))
    loadings, mean, residual = (
        p[[name.format(i) for i in Y[:3]]].to_numpy()
        for name in ("loading[{}, f]", "intercept[{}]", "residual_variance[{}]")
    )
    normal = stats.multivariate_normal(
        mean, p["variance[f]"] * np.outer(loadings, loadings) + np.diag(residual)
    )
    y3, person = np.linspace(-9, 9, 721), int(np.argmax(data.y3.isna()))
    points = np.column_stack([np.tile(data.loc[person, Y[:2]].astype(float), (len(y3), 1)), y3])
    stays = special.expit(p["intercept[y3 answered]"] + p["discrimination[y3 answered, y3]"] * y3)
    assert summed_out(fit, person) == pytest.approx(
        np.trapezoid(normal.pdf(points) * (1 - stays), y3), 1e-4
    )


def test_a_product_of_factors_is_their_product():
    modules = [
        pb.Factor("f", Y[:3]),
        pb.Factor("h", named("u", 3)),
        pb.Regression("v1 ~ f * h + I(f**2) + f:w"),
    ]
    fit, data, p = known(Case(modules, {}))
    f, h, weights = plane(p["correlation[f, h]"])
    f, h, row = f * p["variance[f]"] ** 0.5, h * p["variance[h]"] ** 0.5, data.iloc[0]
    terms = {"f": f, "h": h, "f:h": f * h, "f^2": f**2, "f:w": f * row.w}
    means = {"v1": sum(p[f"coefficient[v1, {name}]"] * x for name, x in terms.items())}
    means |= {
        i: p[f"loading[{i}, {x}]"] * terms[x] for x, own in zip("fh", "yu") for i in named(own, 3)
    }
    for i, mean in means.items():
        weights = weights * stats.norm.pdf(
            row[i], p[f"intercept[{i}]"] + mean, p[f"residual_variance[{i}]"] ** 0.5
        )
    assert summed_out(fit, 0) == pytest.approx(weights.sum(), rel=1e-3)


@pytest.mark.parametrize("shape", ["exponential", "logistic"])
def test_curved_growth_has_its_rate_in_the_units_of_time(shape):
    times, truth = np.array([6, 7, 9, 10, 13, 16.0]), CASES[f"{shape} growth"].truth
    _, _, p = known(Case([pb.Growth(Y, times, shape)], truth))
    rate = p["rate[slope]"]
    curve = -np.exp(-rate * times)
    if shape == "logistic":
        curve = special.expit(rate * (times - p["midpoint[slope]"]))
    loadings = p[[f"loading[{i}, slope]" for i in Y]]
    np.testing.assert_allclose(loadings, (curve - curve[0]) / (curve[-1] - curve[0]), atol=1e-12)


def test_a_skills_log_odds_are_linear_in_its_covariate():
    fit, _, p = known(crossed("Diagnostic", "Predictor"))
    blank = pd.DataFrame({"a1": np.nan, "x": [0.0, 1.0]})
    chances = fit.classify(blank, by="profile")
    odds = np.log(chances.skills_11 / chances.skills_01)
    assert odds[1] - odds[0] == pytest.approx(p["coefficient[t0, x]"])


def test_a_covariates_origin_and_unit_leave_the_posterior_alone():
    model, simulation = CASES["latent regression"].simulate(200)
    found = []
    for data in (simulation.data, simulation.data.assign(x=1000 * (simulation.data.x + 100))):
        estimate = model.with_data(data).optimize("map")
        found.append(
            (estimate.summary(["loading", "coefficient"], standardized=True), estimate.scores())
        )
    pd.testing.assert_frame_equal(found[0][0], found[1][0], atol=2e-3)
    np.testing.assert_allclose(*(scores.t - scores.t.mean() for _, scores in found), atol=2e-3)


def test_a_modelled_covariate_keeps_its_persons():
    frame = persons(200).assign(y1=lambda f: f.x + f.w + np.random.default_rng(1).normal(size=200))
    frame.loc[frame.y1 > 5, "x"] = np.nan
    ours = pb.Model(frame, pb.Regression("y1 ~ x + w", missing="model")).optimize()
    by_hand = pb.Model(frame, pb.Syntax("y1 ~ x + w; x ~ w")).optimize()
    assert ours.log_likelihood == pytest.approx(by_hand.log_likelihood)
    with pytest.raises(pb.ModelError, match="their own category"):
        pb.Model(
            frame.assign(g=frame.g.mask(frame.x.isna())), pb.Regression("y1 ~ g", missing="model")
        )


def test_the_joint_sampler_agrees_with_the_grid():
    model = Case(
        [pb.Factor("f", Y[:2] + L[:3], ordered=L[:3]), pb.Regression("f ~ x")], {}
    ).simulate(150)[0]
    joint, grid = (model.fit(name, chains=2, draws=800, **QUIET) for name in ("joint", "auto"))
    assert joint.sampler.startswith("joint") and not grid.sampler.startswith("joint")
    assert_same_posterior(joint.summary(), grid.summary())


def test_the_joint_sampler_agrees_with_the_normal_integrator_on_two_levels():
    modules = [pb.Factor("f", Y[:3]), pb.Regression("f ~ w + (1 | school)")]
    model = Case(modules, {"variance[f.school]": 0.5}).simulate(200, size=5)[0]
    joint, exact = (model.fit(name, chains=2, draws=1600, **QUIET) for name in ("joint", "auto"))
    assert_same_posterior(joint.summary(), exact.summary())
    values = exact._scorer.spread(4)
    sampled = pb.prediction.scoring.joint.JointScorer(
        exact._layout, {}, exact._sample, values, "own"
    ).moments()
    closed = pb.prediction.scoring.linear.LinearScorer(
        exact._layout, exact._sample, values, "own"
    ).moments()
    assert np.abs((sampled[0] - closed[0]) / closed[1]).max() < 4.5 / 400**0.5
    assert np.mean(sampled[1] / closed[1]) == pytest.approx(1, abs=0.02)


def test_joint_draws_depend_on_the_seed_alone():
    model, run = CASES["direct effect"].simulate(60)[0], SHORT | {"chains": 2, "draws": 8}
    assert model.fit(**run).draws().equals(model.fit(**run | {"cores": 2}).draws())


SKILLS = {"skills and growth": crossed("Diagnostic", "Growth")}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CASES, *SKILLS])
def test_every_mixed_model_scores_saves_and_draws(name, tmp_path):
    fit, data, _ = known((CASES | SKILLS)[name], 45)
    fit.save(tmp_path / "fit.nc")
    loaded, description = pb.load(tmp_path / "fit.nc"), fit._layout.description
    assert loaded._layout.description == description
    values = loaded.plausible_values(2, seed=1)
    assert values.notna().all(axis=None) and values.index.equals(data.index)
    for conditioned in (False, True) if description.latents else ():
        scores = loaded.scores(conditioned=conditioned)
        assert np.isfinite(scores).all(axis=None) and not scores.columns.str.contains("~~").any()
    if description.latents and name in ("ordinal sem", "interaction", "testlets", "multilevel irt"):
        assert loaded.plot.paths().axes and (not description.items or loaded.plot.curves().axes)


def test_a_default_score_ignores_covariates_and_clusters():
    fit, data, _ = known("multilevel irt")
    twins = data.iloc[[0, 0]].assign(w=[-2.0, 2.0], school=[1, 2])
    plain, given = fit.scores(twins), fit.scores(twins, conditioned=True)
    assert plain.t.iloc[0] == pytest.approx(plain.t.iloc[1]) and given.t.iloc[0] < given.t.iloc[1]
    np.testing.assert_allclose(fit.scores(twins[A + B]), plain)


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([pb.IRT("s", A), pb.IRT("t", A)], "do not identify"),
        ([pb.IRT("s", A), pb.IRT("t", A[:3] + B, "3pl")], "one family"),
        ([pb.IRT("s", L, "nominal"), pb.IRT("t", L[:3], "nominal")], "no further trait"),
        ([pb.IRT("t", A), pb.Regression("t + a1 + a2 + a3 + a4 + a5 + a6 ~ x")], "do not identify"),
        ([pb.IRT("t", A), pb.Covariance("a1", "a2")], "pb.Testlets"),
        ([pb.IRT("t", A), pb.Regression("y1 ~ a1")], "both a categorical item"),
        ([pb.IRT("t", A), pb.Testlets({"passage": ["a1", "a9"]})], "'a9' of testlet"),
        ([pb.IRT("t", A), pb.Missingness(["y1"])], "does not explain"),
        ([pb.IRT("t", A), pb.Missingness(A, on="tt")], "Did you mean 't'"),
        ([pb.IRT("t", A), pb.Groups("g", "thresholds")], "ordered=True"),
        ([pb.IRT("t", A), pb.Regression("t ~ (1 | school) + (1 | g)")], "one column"),
        ([pb.TwoLevel("school", pb.Factor("f", Y), random="loadings")], "Did you mean 'loading'"),
        ([pb.IRT("t", A), pb.Regression("y1 ~ t * x"), pb.Mixture("kind", 2, "mean")], "a product"),
    ],
)
def test_what_cannot_work_is_refused_on_building(modules, message):
    with pytest.raises(pb.ModelError, match=message):
        design_of(modules, persons(90))


@pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
def test_a_chain_that_new_coordinates_strand_is_brought_back(monkeypatch):
    model = CASES["multilevel irt"].simulate(90, size=5)[0]
    warm = hmc_runner._Schedule._warm

    def stranding(self, kernel, draws):
        trace = warm(self, kernel, draws)
        if not self.sampler and self.chains[0].tuner:
            self.chains[0].state.x[-10:] = 1e80
            monkeypatch.undo()
        return trace

    monkeypatch.setattr(hmc_runner._Schedule, "_warm", stranding)
    fit = model.fit(draws=50, chains=2, cores=1, seed=1, progress=False)
    assert fit.acceptance().lowest.min() > 0.5
