"""Sums over the answered cells, and their chances, against dense tables."""

import numpy as np
import pandas as pd
import pytest

import psychobayes as pb
from psychobayes._util import parallel
from psychobayes.evaluation.predictive import replicates
from psychobayes.prediction.simulation.observed_entries import Cells
from psychobayes.spec.families import Family, built_in
from tests.support.synthetic_fits import around, known


@pytest.mark.parametrize(("share", "looped"), [(1.0, False), (0.7, False), (0.08, True)])
def test_sums_equal_those_of_the_table(share, looped):
    rng = np.random.default_rng(0)
    seen, weights = rng.random((40, 900)) < share, rng.uniform(0.5, 2, 900)
    seen[3] = share == 1
    cells, table = Cells(seen, weights), rng.normal(size=seen.shape).astype(np.float32) * seen
    x, close = table[seen], {"rtol": 1e-4, "atol": 1e-4}
    assert (cells._by_person is not None) == looped
    np.testing.assert_array_equal(cells.table(x), table)
    np.testing.assert_allclose(cells.by_variable(x), table @ weights, **close)
    np.testing.assert_allclose(cells.by_person(x), table.sum(axis=0), **close)
    for found, (a, b) in zip(cells.pair_sums(x), [(table, table), (table, seen), (table**2, seen)]):
        np.testing.assert_allclose(found, (a * weights) @ b.T, **close)
    plain, frame = Cells(seen), pd.DataFrame(table.T).where(seen.T)
    expected = frame.corr(min_periods=4).to_numpy()
    found = np.where(np.isnan(expected), np.nan, plain.correlations(plain.pair_sums(x)))
    np.testing.assert_allclose(found, expected, **close)


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize(("name", "cuts"), [("2pl", 1), ("graded", 4), ("3pl", 1), ("4pl", 1)])
def test_chances_equal_the_familys_probabilities(name, cuts, link):
    rng, family = np.random.default_rng(0), built_in(name, link)
    p = {
        "discrimination": rng.normal(0, 2, 7),
        "intercept": -np.sort(rng.normal(size=(cuts, 7)), 0),
    }
    p |= {kind: rng.uniform(0, 0.3, 7) for kind in getattr(family, "asymptotes", ())}
    theta, items = rng.normal(0, 3, 500), rng.integers(7, size=500)
    expected = Family.chances(family, theta, p, items)
    np.testing.assert_allclose(family.chances(theta, p, items), expected, rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("case", ["hierarchical raters", "dropout", "mixture regression"])
def test_checks_do_not_depend_on_the_threads(case, monkeypatch):
    fit = known(case, 80, spread=0.02, draws=50)[0]
    alone = fit.ppmc(draws=60).table
    monkeypatch.setattr(replicates, "_FEWEST_SHARED", 0)
    monkeypatch.setattr(parallel, "usable_cores", lambda *_: 3)
    pd.testing.assert_frame_equal(fit.ppmc(draws=60).table, alone)


def test_modifications_of_few_answers_equal_those_of_full_rows():
    """One person with every item makes the rows as long as the test."""
    items, rng = [f"q{n}" for n in range(16)], np.random.default_rng(0)
    design = pb.Model(None, pb.IRT("t", items))
    simulation = design.simulate(3000, {"discrimination": 1.2, "intercept": 0.3}, seed=1)
    few = simulation.data.where(rng.random((3000, 16)).argsort(axis=1) < 5)
    short, long = (
        around(design.with_data(data), simulation.parameters).modifications()
        for data in (few, pd.concat([few, simulation.data[:1]], ignore_index=True))
    )
    # Each pair rests on 250 persons, so one more moves it by about 1 / sqrt(250) of its SE.
    gaps = (short.change - long.change) / ((short.upper - short.change) / 1.96)
    assert len(short) == 120 and gaps.abs().max() < 5 / 250**0.5
