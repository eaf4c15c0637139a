"""Principal components and shrinkage of many predictors."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import psychobayes as pb
from tests.support.mixed_models import A, Case
from tests.support.oracles import QUIET
from tests.support.synthetic_fits import known

X = [f"x{n}" for n in range(8)]
TERMS = " + ".join(X)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 8)) + rng.normal(size=(150, 1))
    theta = x @ rng.normal(0, 0.12, 8) + rng.normal(size=150)
    answers = pd.DataFrame(1 * (rng.logistic(size=(150, 6)) < 1.5 * theta[:, None]), columns=A)
    return answers.join(pd.DataFrame(x * np.logspace(-1, 2, 8) + 5, columns=X)).assign(y=theta)


@pytest.mark.parametrize("components", [3, 0.7])
@pytest.mark.parametrize("module", [pb.IRT("t", A), pb.Factor("t", A)], ids=["trait", "factor"])
def test_components_equal_a_regression_on_their_scores(data, module, components):
    left, sizes, _ = np.linalg.svd(stats.zscore(data[X].to_numpy()), full_matrices=False)
    count = 3 if components == 3 else 1 + int((np.cumsum(sizes**2) < 0.7 * sizes @ sizes).sum())
    plain = pb.Regression(f"t ~ {' + '.join(X[:count])}")
    theirs = pb.Model(data.assign(**dict(zip(X, left.T))), module, plain).optimize()
    ours = pb.Model(data, module, pb.Regression(f"t ~ {TERMS}", components=components)).optimize()
    assert ours.log_likelihood == pytest.approx(theirs.log_likelihood, abs=1e-4)
    assert ours.free_parameters == theirs.free_parameters


def test_shrinkage_equals_ridge_regression_over_its_scale(data, tmp_path):
    known_parts = pb.Fix({"residual_variance": 1, "intercept": 0})
    data = data[[*X, "y"]] - data[[*X, "y"]].mean()
    fit = pb.Model(data, pb.Regression(f"y ~ {TERMS}", shrink=True), known_parts).fit(**QUIET)
    sd, y, scales = data[X].std(ddof=0).to_numpy(), data.y.to_numpy(), np.arange(0.0025, 2, 0.005)
    z, means, logs = data[X].to_numpy() / sd, [], []
    for scale in scales:
        precision = z.T @ z + np.eye(8) / scale**2
        means.append(np.linalg.solve(precision, z.T @ y))
        logs.append((y @ z @ means[-1] - np.linalg.slogdet(precision * scale**2)[1]) / 2)
    weights = np.exp(logs) * stats.halfnorm.pdf(scales, scale=y.std() / 8**0.5)
    expected = np.average(np.column_stack([means / sd, scales]), 0, weights)
    found = fit.summary(["coefficient", "coefficient_scale"])
    assert (np.abs(found["mean"] - expected) < 4 * found.sd / found.ess_bulk**0.5).all()
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(pb.load(tmp_path / "fit.nc").summary(), fit.summary())


def test_each_group_has_its_own_scale_and_the_sampled_form_builds(data):
    regression = pb.Regression(f"t ~ {TERMS}", shrink=True, components=2)
    model = pb.Model(
        data.assign(g=data.index % 2), pb.IRT("t", A), regression, pb.Groups("g", "scalar")
    )
    assert (model.parameters.kind == "coefficient_scale").sum() == 2
    assert "coefficient_scale" in model.to_pymc("sampled").named_vars
    assert model.simulate(seed=1).data[A].shape == (150, 6)


@pytest.mark.parametrize(
    ("formula", "options", "priors", "message"),
    [
        ("t ~ x0 + x1", {"components": 3}, {}, "more than the 2"),
        ("t ~ x0 + x1", {"components": 1.0}, {}, "a count, or a share"),
        ("y ~ t + x1", {"shrink": True}, {}, "unlike t"),
        ("a1 ~ x0 + x1", {"shrink": True}, {}, "must be continuous"),
        ("t ~ x0 + x1", {"shrink": True}, {"coefficient": pb.Prior("Normal")}, "no priors"),
    ],
)
def test_what_cannot_be_conditioned_is_named(data, formula, options, priors, message):
    with pytest.raises(pb.ModelError, match=message):
        pb.Model(data, pb.IRT("t", A), pb.Regression(formula, **options), priors=priors)


def test_the_moments_of_traits_equal_those_of_the_whole_system():
    modules = [pb.IRT("t", A), pb.Regression("y1 ~ x + w"), pb.Regression("t ~ y1 + x")]
    scorer = known(Case(modules, {}))[0]._scorer
    system, values = scorer.populations[0].system, scorer.typical
    (mean, covariance), n = system.overall(*system.matrices(values)), system.place["t"]
    found = system.moments_of(values, ["t"])
    assert (found[0].item(), found[1].item()) == pytest.approx((mean[n], covariance[n, n]))
