"""Sampling weights where the persons are sampled, against the grid and repeated clusters."""

import numpy as np
import pandas as pd
import pytest

import psychobayes as pb
from psychobayes.inference.gaussian_approximation import Gaussian
from psychobayes.inference.optimization.modes import find_modes
from psychobayes.inference.weighting.adjustment import no_wider
from psychobayes.inference.weighting.sandwich import compute_adjustment
from tests.support.mixed_models import CASES, A, Case
from tests.support.oracles import QUIET

pytestmark = pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
NESTED = Case([pb.IRT("t", A), pb.Regression("t ~ x + (1 | school)")], {})


@pytest.mark.parametrize("case", [NESTED, CASES["mixed indicators"]], ids=["nested", "mixed"])
def test_the_weighted_gradient_equals_differences(case):
    data = case.simulate(60, size=3)[1].data
    data = pb.Responses(
        data.assign(weight=1 + data.get("school", data.index) % 3), weights="weight"
    )
    posterior, start = pb.Model(data, *case.modules)._posterior(sampler="joint")
    x, rng = posterior.chart.inverse(start), np.random.default_rng(0)
    posterior.settle(x, 2)
    posterior.centre(x)
    posterior.follow(x)
    x, u = x + rng.normal(0, 0.05, len(x)), rng.normal(size=posterior.extra)
    step = 1e-4 * rng.normal(size=len(x))
    change = (posterior(np.append(x + step, u))[0] - posterior(np.append(x - step, u))[0]) / 2
    assert posterior(np.append(x, u))[1][: len(x)] @ step == pytest.approx(change, rel=1e-3)


def test_over_the_persons_draws_the_gradient_of_informative_weights_is_that_of_the_grid():
    case = Case([pb.IRT("t", A), pb.Regression("t ~ x")], {})
    data = case.simulate(3000)[1].data
    data["weight"] = np.exp(0.15 * (data[A].sum(axis=1) - 3) ** 2 + 0.1 * data.x)
    model = pb.Model(pb.Responses(data, weights="weight"), *case.modules)
    (grid, start), joint = model._posterior(), model._posterior(sampler="joint")[0]
    normal = find_modes(grid, start)[1]
    joint.settle(normal.mean, 3)
    joint.follow(normal.mean)
    x, u, rng = normal.colour(np.ones(len(start))), np.zeros(joint.extra), np.random.default_rng(1)
    gradients = []
    for _ in range(300):
        u = joint.redrawn(x, u, rng)
        gradients.append(joint(np.append(x, u))[1][: len(x)])
    gaps = (gradients[20:] - grid(x)[1]) @ normal.factor  # in posterior SDs
    batches = gaps.reshape(20, -1, len(x)).mean(axis=1)
    errors = batches.std(axis=0, ddof=1) / 20**0.5
    assert errors.max() < 0.1 and (np.abs(batches.mean(axis=0)) < 4.5 * errors).all()
    actual = normal.inverse @ compute_adjustment(joint, normal, 0.1).factor
    expected = normal.inverse @ compute_adjustment(grid, normal, 0.1).factor
    np.testing.assert_allclose(actual, expected, atol=0.03)


def test_few_clusters_with_weights_of_zero_give_a_proper_posterior():
    data = NESTED.simulate(120, size=10)[1].data
    data = pb.Responses(data.assign(weight=data.school % 3), weights="weight")
    fit = pb.Model(data, *NESTED.modules).fit(**QUIET | {"chains": 1, "draws": 40, "warmup": 20})
    assert fit.draws("discrimination").abs().to_numpy().max() < 15


@pytest.mark.slow
def test_weighted_clusters_centre_where_repeated_ones_do():
    data = NESTED.simulate(1200, size=12)[1].data
    able = data[A].mean(axis=1).groupby(data.school).transform("mean")
    data["weight"] = np.where(able > able.median(), 3, 1)
    copies = pd.concat(
        [data[data.weight > k].assign(school=data.school + 1000 * k) for k in range(3)]
    )
    weighted = pb.Model(pb.Responses(data, weights="weight"), *NESTED.modules).fit(**QUIET)
    repeated = pb.Model(copies.reset_index(drop=True), *NESTED.modules).fit(**QUIET)
    names = weighted.summary(["discrimination", "intercept", "coefficient", "variance"]).index
    # Twice the data halve the pull of skewness on a mean, which is up to a fifth of an SD here.
    ours, theirs = (fit.summary().loc[names] for fit in (weighted, repeated))
    assert ((ours["mean"] - theirs["mean"]) / ours.sd).abs().max() < 0.25


def test_weights_that_vary_within_clusters_are_refused():
    data = NESTED.simulate(60)[1].data.assign(weight=np.arange(60) % 2 + 1)
    with pytest.raises(pb.DataError, match="vary within clusters by 3.%"):
        pb.Model(pb.Responses(data, weights="weight"), *NESTED.modules)


def test_a_direction_that_the_curvature_calls_flat_takes_the_draws_width():
    x = np.random.default_rng(0).normal(size=(4000, 3))
    flat = Gaussian.from_precision(np.zeros(3), np.diag([1, 1, 0.02]))
    root = no_wider(flat, x).factor
    np.testing.assert_allclose(root @ root.T, np.eye(3), atol=0.08)  # 3.5 SEs of a variance
    assert no_wider(flat, x[:10]) is flat
