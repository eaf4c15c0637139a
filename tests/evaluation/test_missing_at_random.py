"""Checks and tables when values are deleted by a rule that depends on observed responses."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import psychobayes as pb
from benchmarks import missing_at_random
from psychobayes.evaluation.predictive import completion
from psychobayes.evaluation.predictive.catalog import chosen
from psychobayes.evaluation.predictive.replicates import Replicator
from psychobayes.inference.convergence_report import Run
from psychobayes.prediction.simulation.imputation import (
    compute_conditional_means,
    compute_leave_one_out_means,
)
from tests.support.mixed_models import CASES, A, B, Case, L, Y
from tests.support.synthetic_fits import around

pytestmark = pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
CLASSES = {"share[c, 2]": 0.4}

# The model, the column that decides, and the columns that are deleted where it is low
MODELS = {
    "irt": (Case([pb.IRT("t", A)], {}), "a1", A[1:4]),
    "factor with covariate": (
        Case([pb.Factor("f", Y[:4]), pb.Regression("f ~ x"), pb.Covariance("y1", "y2")], {}),
        "y1",
        Y[1:3],
    ),
    "two-level": (
        Case([pb.TwoLevel("school", pb.Factor("f", Y[:4]), pb.Factor("h", Y[:4]))], {}),
        "y1",
        Y[1:3],
    ),
    "skills in regressions": (CASES["skills in regressions"], "a1", ["y1", "a2", "a3"]),
    "mixed indicators": (CASES["mixed indicators"], "y1", ["y2", "l1"]),
    "observed predictor": (
        Case(
            [pb.IRT("t", A), pb.Regression("y1 ~ t"), pb.Regression("y2 ~ y1")], {"coefficient": 1}
        ),
        "y2",
        ["y1"],
    ),
    "interaction": (CASES["interaction"], "v1", ["v2", "y1"]),
    "multilevel irt": (CASES["multilevel irt"], "a1", A[1:]),
    "mixture with outcome": (
        Case(
            [pb.IRT("t", A), pb.Regression("y1 ~ t"), pb.Mixture("c", 2, ["coefficient"])], CLASSES
        ),
        "a1",
        ["y1", "a2"],
    ),
    "modeled and ignorable": (
        Case([pb.Factor("f", L, ordered=True), pb.Missingness(L[5:], on="value")], {"effect": 0.8}),
        "l1",
        L[1:3],
    ),
}


def delete_where_low(data, deciding_column, deleted_columns):
    is_low = data[deciding_column] < data[deciding_column].mean()
    return data.assign(**{name: data[name].mask(is_low) for name in deleted_columns})


def simulate_2pl(rng, person_count, item_count, pair_effect=0.0):
    slopes = rng.uniform(1, 2, item_count)
    difficulties = np.append([0, 0], rng.normal(size=item_count - 2))
    theta, shared = rng.normal(size=(2, person_count, 1))
    theta = theta + pair_effect * shared * (np.arange(item_count) < 2)
    probabilities = special.expit(slopes * (theta - difficulties))
    data = pd.DataFrame(rng.random(probabilities.shape) < probabilities, dtype=int).add_prefix("q")
    parameters = pd.concat(
        [
            pd.Series(slopes, [f"discrimination[{item}, t]" for item in data]),
            pd.Series(-slopes * difficulties, [f"intercept[{item}]" for item in data]),
            pd.Series({"discrimination_scale[t]": 1.5}),
        ]
    )
    return data, parameters, slopes, difficulties


def build_fit(data, parameters):
    responses = pb.Responses(data, categories=[0, 1])
    return around(pb.Model(responses, pb.IRT("t", data.columns)), parameters)


@pytest.fixture(scope="module")
def adaptive():
    """The fit at the true parameters, the adaptive test's data, and the complete data."""
    rng = np.random.default_rng(0)
    complete, parameters, slopes, difficulties = simulate_2pl(rng, 1500, 24)
    data = missing_at_random.apply_adaptive_test(complete, slopes, difficulties, 8, rng)
    return build_fit(data, parameters), data, complete[data.columns]


def test_conditional_means_equal_those_of_the_joint_normal():
    rng = np.random.default_rng(0)
    within, between = (root @ root.T for root in rng.normal(size=(2, 4, 6)))
    within[3] = within[:, 3] = 0  # a cluster-level variable
    clusters = np.array([7, 2, 7, 2, 7, 5])
    x = rng.normal(size=(6, 4))
    x[:, 3] = np.where(clusters == 2, np.nan, clusters / 4)
    x[[0, 0, 1, 4, 4, 4], [0, 2, 1, 0, 1, 2]] = np.nan
    covariance = np.kron(np.eye(6), within) + np.kron(clusters == clusters[:, None], between)
    observed = ~np.isnan(x.ravel())
    weights = np.linalg.pinv(covariance[np.ix_(observed, observed)]) @ x.ravel()[observed]
    expected = (covariance[:, observed] @ weights).reshape(x.shape)
    actual = compute_conditional_means(x, within, between, clusters)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_leave_one_out_means_equal_those_of_the_joint_normal():
    rng = np.random.default_rng(0)
    within, between = (root @ root.T for root in rng.normal(size=(2, 3, 6)))
    clusters = np.array([7, 2, 7, 2, 7, 5])
    x = rng.normal(size=(6, 3))
    covariance = np.kron(np.eye(6), within) + np.kron(clusters == clusters[:, None], between)
    expected = []
    for entry, others in enumerate(~np.eye(x.size, dtype=bool)):
        weights = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, entry])
        expected.append(weights @ x.ravel()[others])
    actual = compute_leave_one_out_means(x, within, between, clusters)
    np.testing.assert_allclose(actual.ravel(), expected, atol=1e-6)


def assert_imputations_restore_moments(fit, data, complete):
    """Imputation error is smaller than sampling error, which is at most about 1 / sqrt(n)."""
    imputer = completion.Completion(Replicator(fit._scorer))
    sources = [imputer.get_replicator("completed")]
    draws = fit._scorer.spread(4)
    realized = completion.iterate_realized(imputer, sources, draws, False, np.random.default_rng(0))
    columns = [name for name in sources[0].names if name in complete]
    complete = complete[columns]

    def compute_moments(frame):
        z = (frame[columns] - complete.mean()) / complete.std()
        return np.concatenate([z.mean(), z.std(), z.corr().to_numpy().ravel()])

    expected = compute_moments(complete)
    actual = np.mean([compute_moments(completed.frame()) for (completed,) in realized], axis=0)
    tolerance = 3.5 / len(complete) ** 0.5
    assert not np.allclose(compute_moments(data), expected, rtol=0, atol=tolerance)
    np.testing.assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_completed_data_have_the_moments_of_the_complete_data(name):
    case, deciding_column, deleted_columns = MODELS[name]
    model, simulation = case.simulate(1500)
    data = delete_where_low(simulation.data, deciding_column, deleted_columns)
    fit = around(model.with_data(data), simulation.parameters)
    assert_imputations_restore_moments(fit, data, simulation.data)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "modeled and ignorable"])
def test_arviz_replicates_have_the_moments_of_the_observed_values(name):
    case, deciding_column, deleted_columns = MODELS[name]
    model, simulation = case.simulate(1500)
    data = delete_where_low(simulation.data, deciding_column, deleted_columns)
    fit = around(model.with_data(data), simulation.parameters, spread=1e-6, draws=2)
    replicates = fit.to_arviz("posterior_predictive")["posterior_predictive"]
    for column in deleted_columns:
        observed = data[column].dropna().to_numpy()
        z = (replicates[column].to_numpy() - observed.mean()) / observed.std()
        assert not np.allclose(replicates[column], observed)
        np.testing.assert_allclose([z.mean(), z.std()], [0, 1], atol=3.5 / len(observed) ** 0.5)


def test_imputed_ratings_share_the_true_score_with_the_observed_ones():
    model, simulation = CASES["hierarchical raters"].simulate(1500)
    ratings = simulation.data.filter(regex="^k")
    deleted = delete_where_low(ratings, "k1 by r1", ["k1 by r2", "k2 by r1"])
    frame = pd.concat(
        deleted.filter(like=rater).rename(columns=lambda name: name[:2]).assign(rater=rater)
        for rater in ("r1", "r2", "r3")
    )
    criteria = list(frame.columns[:-1])
    data = pb.Responses.from_ratings(frame.reset_index(names="id"), "id", "rater", criteria)
    fit = around(model.with_data(data), simulation.parameters)
    assert_imputations_restore_moments(fit, deleted, ratings)
    replicate = fit.to_arviz("posterior_predictive")["posterior_predictive"]["k1 by r2"]
    observed = deleted["k1 by r2"].dropna()
    assert replicate.mean() == pytest.approx(observed.mean(), abs=4 * observed.sem())


def test_an_adaptive_test_passes_every_check(adaptive):
    fit = adaptive[0]
    table = pd.concat([fit.ppmc(draws=40).table, fit.ppmc("bivariate_residual", 40).table])
    assert len(table) == 9
    assert table.p_value.min() > 0.025


def test_a_dependent_pair_is_found_in_an_adaptive_test():
    rng = np.random.default_rng(1)
    complete, parameters, slopes, difficulties = simulate_2pl(rng, 1500, 24, pair_effect=1.5)
    data = missing_at_random.apply_adaptive_test(complete, slopes, difficulties, 10, rng)
    table = build_fit(data, parameters).ppmc(["q3", "smbc", "bivariate_residual"], 40).table
    assert table.p_value.max() < 0.05
    assert set(table.worst) == {"q0, q1"}


@pytest.mark.parametrize("test_length", [3, 20])
def test_residual_statistics_equal_their_formulas(test_length):
    """The short test takes the loop over persons, and the long one the matrix products."""
    rng = np.random.default_rng(0)
    complete, parameters, *_ = simulate_2pl(rng, 2000, 30)
    data = complete.where(rng.random(complete.shape).argsort(axis=1) < test_length)
    fit = build_fit(data, parameters)
    imputer = completion.Completion(Replicator(fit._scorer))
    checks = chosen(imputer, ["smbc", "bivariate_residual"], False)
    imputation = next(imputer.draw_imputations(fit._values[0], rng))
    realized = checks["smbc"].source.complete(imputation, rng)
    smbc, bivariate = (pd.Series(check(realized), check.labels) for check in checks.values())
    pair = list(smbc.idxmax())
    slopes = parameters[[f"discrimination[{item}, t]" for item in pair]].to_numpy()
    intercepts = parameters[[f"intercept[{item}]" for item in pair]].to_numpy()
    rows = data[pair].notna().all(axis=1)
    p = special.expit(imputation.persons.nodes[0, rows, None] * slopes + intercepts).T
    e = data.loc[rows, pair].to_numpy().T - p
    v = p * (1 - p)
    variance = (e[0] ** 2 @ v[1]) * (v[0] @ e[1] ** 2) / (v[0] @ v[1])
    assert smbc.max() == pytest.approx(e[0] @ e[1] / np.sqrt(rows.sum() * variance), abs=1e-4)
    assert bivariate[tuple(pair)] == pytest.approx((e[0] @ e[1]) ** 2 / variance, rel=1e-3)


def test_a_custom_check_gets_the_observed_values_and_imputations(adaptive):
    fit, data, complete = adaptive
    functions = {
        "missing": lambda frame, _: frame.isna().sum(axis=None),
        "changed": lambda frame, _: (frame != data)[data.notna()].sum(axis=None),
        "means": lambda frame, _: frame.mean(),
    }
    checks = fit.ppmc(functions, draws=20)
    assert checks["missing"].realized.item() == 0
    assert checks["missing"].replicated.item() == 0
    assert checks["changed"].realized.item() == 0
    np.testing.assert_allclose(checks["means"].realized, complete.mean(), atol=4 * 0.5 / 1500**0.5)


def test_the_item_table_estimates_the_statistics_of_the_complete_data(adaptive):
    fit, data, complete = adaptive
    table = fit.item_table()
    rest = {item: complete[item].corr(complete.drop(columns=item).sum(axis=1)) for item in complete}
    np.testing.assert_allclose(table["mean"], complete.mean(), atol=4 * 0.5 / 1500**0.5)
    np.testing.assert_allclose(table.rest_correlation, list(rest.values()), atol=4 / 1500**0.5)
    np.testing.assert_allclose(table.observed_mean, data.mean(), rtol=1e-6)


def test_completed_data_are_bounded_by_a_subsample(adaptive, monkeypatch):
    fit, data, _ = adaptive
    monkeypatch.setattr(completion, "MAX_COMPLETED_RESPONSES", 1000)
    checks = chosen(completion.Completion(Replicator(fit._scorer)), None, False)
    observed_count = data.count().sum()
    assert len(checks["smbc"].source.observed.cells) == observed_count
    assert len(checks["person_fit"].source.observed.cells) == observed_count
    assert observed_count < len(checks["odds_ratio"].source.observed.cells) <= 2 * observed_count
    assert fit.ppmc("odds_ratio", 20)["odds_ratio"].z.abs().median() < 1


def test_patterns_that_cannot_depend_on_responses_are_not_imputed():
    model, simulation = Case([pb.IRT("t", A + B), pb.Groups("g", "scalar")], {}).simulate(120)
    data = simulation.data.astype(dict.fromkeys(A + B, float))
    data.loc[data.g == "a", B] = np.nan
    data.loc[:4, A + B] = np.nan
    fit = around(model.with_data(data), simulation.parameters)
    checks = fit.ppmc({"same": lambda frame, _: frame[A + B].isna().equals(data[A + B].isna())}, 20)
    assert checks["same"].realized.item() == 1
    assert checks["same"].replicated.item() == 1


def test_a_modification_index_approximates_the_likelihood_ratio():
    """The expected information of fixed patterns gives an index about 1.35 times too large."""
    rng = np.random.default_rng(0)
    factor, shared = rng.normal(size=(2, 40_000, 1))
    noise = 0.84 * rng.normal(size=(40_000, 6))
    data = pd.DataFrame(factor + noise + 0.25 * shared * (np.arange(6) < 2), columns=Y)
    data.loc[data.y1 < 1.1, Y[1:4]] = np.nan
    model = pb.Model(data, pb.Factor("f", Y))
    estimate = model.optimize()
    freed = pb.Model(data, pb.Factor("f", Y), pb.Covariance("y1", "y2")).optimize()
    free = estimate._values[..., : len(estimate._layout.free)]
    fit = pb.Fit(estimate._layout, {}, model._sample, Run(free, {}, "none"))
    index = fit.modifications().chi_square["residual_covariance[y1, y2]"]
    assert index == pytest.approx(2 * (freed.log_likelihood - estimate.log_likelihood), rel=0.12)


def test_prior_checks_impute_from_the_posterior():
    complete = simulate_2pl(np.random.default_rng(0), 2000, 5)[0]
    data = missing_at_random.apply_skip_logic(complete)
    means = pb.Model(data, pb.IRT("t", data.columns)).prior_ppmc("mean", 20)["mean"].realized
    tolerance = 4 * 0.5 / 2000**0.5
    assert (data.mean() - complete.mean()).abs().max() > tolerance
    np.testing.assert_allclose(means, complete.mean(), atol=tolerance)
