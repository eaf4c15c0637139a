"""Metamorphic tests: an arbitrary choice in the input must not change the posterior.

Two equivalent models have the same likelihood function, so their posteriors are equal if their
priors are. The log-likelihood at the posterior mode depends on the prior to first order, and needs
no map between the two parameterizations. It is the statistic that most tests here compare.
"""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import special

import psychobayes as pb
from psychobayes.inference.density import Chart
from psychobayes.inference.optimization.modes import climb, find_modes, laplace
from tests.support.oracles import QUIET, assert_same_posterior

PERSON_COUNT = 160
BINARY = [f"b{index}" for index in range(10)]
ORDINAL = [f"o{index}" for index in range(4)]
CONTINUOUS = [f"y{index}" for index in range(4)]
WAVES = [f"w{index}" for index in range(4)]
NORMAL = pb.Prior("Normal", mu=0, sigma=1)
POSITIVE = pb.Prior("LogNormal", mu=0, sigma=0.5)
POOLED = pb.Prior("Normal", mu=NORMAL, sigma=pb.Prior("Gamma", alpha=8, beta=8))
Q_MATRIX = pd.DataFrame({"s": [1] * 5 + [0] * 3 + [1] * 2, "u": [0] * 5 + [1] * 5}, BINARY)


@functools.cache
def simulate_persons():
    """Small, unequal groups with missing responses, so that the prior has a visible effect."""
    rng = np.random.default_rng(0)
    size = (PERSON_COUNT, 1)
    group = rng.choice(3, PERSON_COUNT, p=[0.2, 0.5, 0.3])
    school = rng.integers(20, size=PERSON_COUNT)
    frame = pd.DataFrame({"x": rng.normal(size=PERSON_COUNT), "z": rng.normal(size=PERSON_COUNT)})
    frame = frame.assign(
        g=np.array(list("abc"))[group], school=school, v=rng.normal(size=20)[school]
    )
    theta = (0.5 * frame.x + 0.3 * frame.x * frame.z + 0.4 * group - 0.4 + 0.4 * frame.v).to_numpy()
    theta = theta[:, None] + rng.normal(size=size) + 0.5 * rng.normal(size=(20, 1))[school]
    probability = special.expit(1.3 * theta - np.linspace(-1, 1.5, len(BINARY)))
    frame[BINARY] = 1.0 * (rng.random(probability.shape) < probability)
    frame[ORDINAL] = 1.0 * np.digitize(theta + rng.normal(size=(PERSON_COUNT, 4)), [-1, 0, 1])
    frame[CONTINUOUS] = 3 + theta * [1, 0.8, 0.9, 0.7] + rng.normal(0, 0.8, (PERSON_COUNT, 4))
    slope = 0.5 + 0.2 * theta + rng.normal(0, 0.4, size)
    frame[WAVES] = theta + slope * np.arange(4) + rng.normal(0, 0.6, (PERSON_COUNT, 4))
    frame["outcome"] = theta[:, 0] * (1 + 0.3 * frame.z) + rng.normal(size=PERSON_COUNT)
    responses = [*BINARY, *ORDINAL, *CONTINUOUS, *WAVES]
    frame[responses] = frame[responses].mask(rng.random((PERSON_COUNT, len(responses))) < 0.05)
    return frame


def compute_mode_log_likelihood(model):
    posterior, start = model._posterior()
    free = posterior.chart.forward(find_modes(posterior, start)[0][0].x)[0]
    # A mode depends on the coordinates. These only impose the bounds, with log transforms.
    posterior.chart = Chart(posterior.layout, range(len(free)))
    x = posterior.chart.inverse(free)
    mode = climb(posterior, x, laplace(posterior, x), tolerance=1e-15)
    values = posterior.values(mode.x)
    return posterior.likelihood.refined(values[None], 1000)(values)[0]


def assert_same_posterior_mode(expected_model, actual_model):
    expected = compute_mode_log_likelihood(expected_model)
    assert compute_mode_log_likelihood(actual_model) == pytest.approx(expected, abs=2e-3)


def build_irt(family="2pl", items=BINARY):
    return pb.IRT("t", items, family)


FACTOR = pb.Factor("t", CONTINUOUS)
ORDINAL_FACTOR = pb.Factor("t", ORDINAL, ordered=True)
ON_X = pb.Regression("t ~ x")
SCALAR = pb.Groups("g", "scalar")

COVARIATE_MODELS = {
    "regression": ([pb.Regression("outcome ~ x * z + I(x**2)")], {}),
    "regression with a prior": ([pb.Regression("outcome ~ x + z")], {"intercept": NORMAL}),
    "categorical interaction": ([pb.Regression("outcome ~ g * x")], {}),
    "regression in groups": ([pb.Regression("outcome ~ x * z"), pb.Groups("g", "configural")], {}),
    "mediation": ([pb.Regression("y0 ~ x * z"), pb.Regression("outcome ~ y0 + x")], {}),
    "components": ([pb.Regression("outcome ~ x * z + v", components=2)], {}),
    "shrinkage": ([pb.Regression("outcome ~ x * z + v", shrink=True)], {}),
    "mimic": ([FACTOR, pb.Regression("t ~ x * z"), pb.Regression("y1 ~ x")], {}),
    "mimic with a prior": ([FACTOR, ON_X], {"intercept": pb.Prior("Normal", mu=3, sigma=1)}),
    "mimic in groups": ([pb.Factor("t", CONTINUOUS, identify="variance"), ON_X, SCALAR], {}),
    "approximate factor": ([FACTOR, ON_X, pb.Groups("g", "scalar", approximate=0.1)], {}),
    "growth": ([pb.Growth(WAVES, covariates=["x"])], {}),
    "two levels": (
        [
            pb.TwoLevel(
                "school",
                [pb.Factor("t", CONTINUOUS), ON_X],
                [pb.Factor("climate", CONTINUOUS), pb.Regression("climate ~ v")],
            )
        ],
        {},
    ),
    "2pl": ([build_irt(), pb.Regression("t ~ x * z")], {}),
    "2pl with priors": ([build_irt(), ON_X], {"difficulty": NORMAL, "discrimination": POSITIVE}),
    "3pl": ([build_irt("3pl"), ON_X], {"intercept": NORMAL}),
    "hierarchical prior": ([build_irt("rasch"), ON_X], {"difficulty": POOLED}),
    "graded with a prior": ([build_irt("graded", ORDINAL), ON_X], {"difficulty": NORMAL}),
    "rating scale": (
        [build_irt("rsm", ORDINAL), pb.Regression("t + o1 ~ x")],
        {"location": NORMAL},
    ),
    "nominal": ([build_irt("nominal", ORDINAL), ON_X], {}),
    "direct effect": ([build_irt(), pb.Regression("t + b1 ~ x")], {"difficulty": NORMAL}),
    "anchored": ([build_irt("rasch"), ON_X, pb.Fix({"difficulty[b0]": -1})], {}),
    "irt in groups": ([build_irt(), ON_X, SCALAR], {}),
    "approximate irt": ([build_irt("rasch"), ON_X, pb.Groups("g", "scalar", approximate=0.2)], {}),
    "ordinal in groups": ([ORDINAL_FACTOR, ON_X, SCALAR], {}),
    "tied waves": (
        [
            build_irt("rasch", BINARY[:4]),
            pb.IRT("later", BINARY[4:8], "rasch"),
            pb.Equal("difficulty[b3]", "difficulty[b4]"),
            pb.Regression("t + later ~ x"),
        ],
        {},
    ),
    "classes": ([pb.LatentClass("kind", BINARY, 2), pb.Regression("kind ~ x * z")], {}),
    "mixture": ([FACTOR, ON_X, pb.Mixture("kind", 2, ["mean", "coefficient"])], {}),
    "skills": ([pb.Diagnostic("skills", Q_MATRIX), pb.Regression("s ~ x * z")], {}),
}


def move_covariates(frame):
    return frame.assign(x=2000 + 8 * frame.x, z=0.01 * frame.z - 0.3, v=frame.v + 50)


@pytest.mark.parametrize("case", COVARIATE_MODELS)
def test_posterior_is_invariant_to_covariate_origin_and_unit(case):
    modules, priors = COVARIATE_MODELS[case]
    frame = simulate_persons()
    assert_same_posterior_mode(
        pb.Model(frame, *modules, priors=priors),
        pb.Model(move_covariates(frame), *modules, priors=priors),
    )


def simulate_schools():
    """40 schools of 10 pupils, which differ in their intercept and in their slope."""
    rng = np.random.default_rng(0)
    school = np.arange(400) // 10
    frame = pd.DataFrame(rng.normal(size=(400, 3)), columns=["x", "z", "v"]).assign(school=school)
    intercepts, slopes = rng.normal(0, 0.7, (2, 40))[:, school]
    theta = (intercepts + (0.5 + slopes) * frame.x.to_numpy() + rng.normal(size=400))[:, None]
    frame[CONTINUOUS] = theta + rng.normal(0, 0.8, (400, 4))
    frame[BINARY] = 1 * (rng.logistic(size=(400, 10)) < theta - np.linspace(-1, 1, 10))
    frame["outcome"] = theta[:, 0] + rng.normal(0, 0.3, 400)
    return frame


@pytest.mark.slow
@pytest.mark.parametrize(
    ("modules", "name", "unit"),
    [
        ([FACTOR, pb.Regression("z ~ t * x"), ON_X], "coefficient[z, t:x]", 800),
        ([pb.Regression("outcome ~ x + (1 + x | school)")], "variance[outcome~x.school]", 64),
        (
            [build_irt("rasch"), pb.Regression("t ~ x + (1 + x | school)")],
            "variance[t~x.school]",
            64,
        ),
    ],
    ids=["latent interaction", "random slope", "random slope of a trait"],
)
def test_joint_posterior_is_invariant_to_covariate_origin_and_unit(modules, name, unit):
    """These models have no marginal likelihood, so the test compares draws."""
    expected, actual = (
        pb.Model(frame, *modules).fit(**QUIET).summary(name)
        for frame in (simulate_schools(), move_covariates(simulate_schools()))
    )
    actual[["mean", "sd"]] *= unit
    assert_same_posterior(expected, actual)


def test_posterior_is_invariant_to_item_feature_origin():
    features = pd.DataFrame({"length": np.arange(10.0), "steps": [0, 1, 2] * 3 + [1]}, BINARY)
    expected, actual = (
        pb.Model(
            simulate_persons(),
            build_irt("rasch"),
            pb.Regression("difficulty ~ length * steps", items=table),
        )
        for table in (features, 3 * features + 100)
    )
    assert_same_posterior_mode(expected, actual)


def write_growth_syntax(times):
    slope = " + ".join(f"{time}*{wave}" for time, wave in zip(times, WAVES))
    intercepts = "; ".join(f"{wave} ~ 0*1" for wave in WAVES)
    level = " + ".join(f"1*{wave}" for wave in WAVES)
    return pb.Syntax(f"i =~ {level}; s =~ {slope}; {intercepts}; i ~ 1; s ~ 1")


GROWTH_MODELS = {
    "linear": lambda times: [pb.Growth(WAVES, times)],
    "syntax": lambda times: [write_growth_syntax(times)],
    "free": lambda times: [pb.Growth(WAVES, times, "free")],
    "covariates": lambda times: [pb.Growth(WAVES, times, covariates=["x", "g"])],
    "outcome": lambda times: [pb.Growth(WAVES, times), pb.Regression("outcome ~ level + slope")],
    "correlated factor": lambda times: [pb.Growth(WAVES, times), FACTOR],
    "groups": lambda times: [pb.Growth(WAVES, times), pb.Groups("g", "configural")],
    "mixture": lambda times: [pb.Growth(WAVES, times), pb.Mixture("kind", 2, ["mean"])],
    "parallel": lambda times: [
        pb.Growth(WAVES, times),
        pb.Growth(CONTINUOUS, times, latents=["level2", "slope2"]),
    ],
}


@pytest.mark.parametrize("case", GROWTH_MODELS)
def test_posterior_is_invariant_to_time_scores(case):
    frame = simulate_persons()
    assert_same_posterior_mode(
        pb.Model(frame, *GROWTH_MODELS[case]([0, 1, 2, 3])),
        pb.Model(frame, *GROWTH_MODELS[case]([2010, 2012, 2014, 2016])),
    )


def test_quadratic_growth_is_invariant_to_time_scores_within_the_stated_limit():
    expected, actual = (
        pb.Model(simulate_persons(), pb.Growth(WAVES, times, "quadratic"))
        for times in ([0, 1, 2, 3], [60, 61, 62, 63])
    )
    assert_same_posterior_mode(expected, actual)
    with pytest.raises(pb.ModelError, match="Subtract 2016"):
        pb.Model(simulate_persons(), pb.Growth(WAVES, range(2016, 2020), "quadratic"))


GROUP_MODELS = {
    "rasch": ([build_irt("rasch")], {"equal": "scalar"}, {}),
    "2pl": ([build_irt()], {"equal": "scalar"}, {}),
    "2pl with priors": (
        [build_irt()],
        {"equal": "scalar"},
        {"difficulty": NORMAL, "discrimination": POSITIVE},
    ),
    "metric": ([build_irt(items=BINARY[:6])], {"equal": "metric"}, {}),
    "partial": ([build_irt("graded", ORDINAL)], {"equal": "scalar", "free": ["o1"]}, {}),
    "regression": ([build_irt(items=BINARY[:6]), ON_X], {"equal": "scalar"}, {}),
    "approximate": ([build_irt("rasch")], {"equal": "scalar", "approximate": 0.2}, {}),
    "factor": ([FACTOR], {"equal": "scalar"}, {}),
    "unit variance": ([pb.Factor("t", CONTINUOUS, identify="variance")], {"equal": "scalar"}, {}),
    **{
        f"ordinal {level}": ([ORDINAL_FACTOR], {"equal": level}, {})
        for level in ("thresholds", "metric", "scalar", "strict")
    },
}


@pytest.mark.parametrize("case", GROUP_MODELS)
def test_posterior_is_invariant_to_reference_group(case):
    modules, options, priors = GROUP_MODELS[case]
    expected, actual = (
        pb.Model(
            simulate_persons(), *modules, pb.Groups("g", labels=labels, **options), priors=priors
        )
        for labels in (list("abc"), list("cab"))
    )
    assert_same_posterior_mode(expected, actual)


@pytest.mark.parametrize(
    "modules",
    [
        [pb.Regression("outcome ~ g * x")],
        [pb.Regression("outcome ~ g + x", shrink=True)],
        [build_irt("rasch"), pb.Regression("t ~ g")],
        [pb.LatentClass("kind", BINARY, 2), pb.Regression("kind ~ g")],
    ],
    ids=["regression", "shrinkage", "latent regression", "classes"],
)
def test_posterior_is_invariant_to_reference_category(modules):
    frame = simulate_persons()
    recoded = frame.assign(g=pd.Categorical(frame.g, list("cab")))
    assert_same_posterior_mode(pb.Model(frame, *modules), pb.Model(recoded, *modules))


MEASUREMENT_MODELS = {
    "2pl": (BINARY, lambda items: [build_irt(items=items), ON_X, SCALAR]),
    "graded": (ORDINAL, lambda items: [build_irt("graded", items), ON_X]),
    "gpcm": (ORDINAL, lambda items: [build_irt("gpcm", items)]),
    "ordinal factor": (
        ORDINAL,
        lambda items: [pb.Factor("t", items, identify="variance", ordered=True)],
    ),
    "factor": (CONTINUOUS, lambda items: [pb.Factor("t", items), ON_X]),
    "classes": (BINARY, lambda items: [pb.LatentClass("kind", items, 2)]),
    "profiles": (CONTINUOUS, lambda items: [pb.LatentClass("kind", continuous=items, classes=2)]),
}


@pytest.mark.parametrize("case", MEASUREMENT_MODELS)
def test_posterior_is_invariant_to_order_of_items_persons_and_modules(case):
    items, build_modules = MEASUREMENT_MODELS[case]
    # Another marker changes a continuous factor's prior slightly; a test below bounds that effect.
    reordered_items = [items[0], *items[:0:-1]] if case == "factor" else items[::-1]
    frame = simulate_persons()
    shuffled = frame.sample(frac=1, random_state=0).iloc[:, ::-1]
    assert_same_posterior_mode(
        pb.Model(frame, *build_modules(items)),
        pb.Model(shuffled, *build_modules(reordered_items)[::-1]),
    )


@pytest.mark.parametrize("case", MEASUREMENT_MODELS)
def test_posterior_is_invariant_to_reverse_coding(case):
    items, build_modules = MEASUREMENT_MODELS[case]
    frame = simulate_persons()
    reversed_frame = frame.assign(**{items[0]: frame[items[0]].max() - frame[items[0]]})
    assert_same_posterior_mode(
        pb.Model(frame, *build_modules(items)), pb.Model(reversed_frame, *build_modules(items))
    )


@pytest.mark.slow
@pytest.mark.parametrize(("item_count", "ordered"), [(4, False), (20, False), (8, True)])
def test_marker_is_estimated_like_the_other_indicators(item_count, ordered):
    """With 20 items, independent priors would lower the marker loading by over 1 SD."""
    rng = np.random.default_rng(0)
    responses = 0.7 * rng.normal(size=(200, 1)) + 0.71 * rng.normal(size=(200, item_count))
    frame = pd.DataFrame(np.digitize(responses, [-0.5, 0.5]) if ordered else responses)
    frame = frame.add_prefix("y")
    items = list(frame)
    first, second = (
        pb.Model(frame, pb.Factor("f", order, ordered=ordered))
        .fit(**QUIET)
        .summary("loading", standardized=True)
        for order in (items, [*items[1:], items[0]])
    )
    differences = (first["mean"] - second["mean"]).abs() / first.sd
    assert differences.max() < 0.3


@pytest.mark.parametrize("case", MEASUREMENT_MODELS)
def test_freeing_a_parameter_does_not_lower_the_maximum(case):
    items, build_modules = MEASUREMENT_MODELS[case]
    model = pb.Model(simulate_persons(), *build_modules(items))
    estimate = model.optimize()
    name = model.parameters.query("status == 'free' and kind != 'share'").index[0]
    value = 0.9 * estimate.summary(name).estimate.iloc[0]
    restricted = pb.Model(simulate_persons(), *build_modules(items), pb.Fix({name: value}))
    assert restricted.optimize().log_likelihood <= estimate.log_likelihood + 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", ["mimic in groups", "irt in groups", "ordinal in groups", "classes", "shrinkage"]
)
def test_saved_fit_keeps_its_prior_forms(case, tmp_path):
    modules, priors = COVARIATE_MODELS[case]
    model = pb.Model(move_covariates(simulate_persons()), *modules, priors=priors)
    with pytest.warns(pb.ConvergenceWarning):
        fit = model.fit(draws=20, warmup=20, chains=2, **QUIET)
    fit.save(tmp_path / "fit.nc")
    loaded = pb.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.parameters, fit.parameters)
    pd.testing.assert_frame_equal(loaded.draws(), fit.draws())


def test_group_weight_scale_does_not_move_the_covariate_means():
    frame = simulate_persons()
    frame = frame.assign(x=frame.x + 30 * (frame.g == "a"))
    modules = build_irt("rasch"), ON_X, pb.Groups("g", "configural")
    expected, actual = (
        pb.Model(
            pb.Responses(frame.assign(w=np.where(frame.g == "b", ratio, 1)), weights="w"), *modules
        )
        .optimize("map")
        .summary("coefficient")
        for ratio in (1, 750)
    )
    assert ((actual.estimate - expected.estimate).abs() < 0.02 * expected.se).all()


def test_printed_model_says_where_a_prior_applies():
    frame = move_covariates(simulate_persons())
    model = pb.Model(frame, build_irt("rasch"), ON_X, priors={"difficulty": NORMAL})
    assert "Normal(mu=0, sigma=1) (at the covariate means)" in repr(model)
    assert model.parameters.loc["difficulty[b0]", "status"] == "free"
