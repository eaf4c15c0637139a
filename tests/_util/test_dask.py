"""Studies, chains and scoring on a real cluster of processes, which may lose a worker."""

import os
import time

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import psychobayes as pb
from psychobayes.prediction.scoring import person_blocks

pytestmark = pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster,
        Client(cluster) as own,
    ):
        yield own


@pytest.mark.parametrize("sampler", ["auto", "gibbs"])
def test_chains_give_the_same_draws(client, lsat7_model, sampler):
    short = {"draws": 30, "warmup": 20, "seed": 1, "progress": False}
    there, here = (
        lsat7_model.fit(sampler, **short, **x) for x in ({"client": client}, {"cores": 1})
    )
    pd.testing.assert_frame_equal(there.draws(), here.draws(), check_exact=True)


def test_blocks_give_the_same_scores_and_values(client, lsat7_fit, monkeypatch):
    whole = lsat7_fit.scores()
    monkeypatch.setattr(person_blocks, "BLOCK", 300)
    pd.testing.assert_frame_equal(lsat7_fit.scores(client=client), whole)
    there, here = (
        lsat7_fit.plausible_values(3, seed=1, scale=(50, 10), client=c) for c in (client, None)
    )
    pd.testing.assert_frame_equal(there, here, check_exact=True)


def test_a_study_outlives_a_killed_worker(client, tmp_path):
    model, test = pb.Model(None, pb.IRT("t", list("abcd"), "rasch")), os.getpid()

    def replicate(rng, n):
        data = model.simulate(n, {"difficulty": 0, "variance": 1}, seed=rng).data
        if os.getpid() != test and len(list(tmp_path.glob("*.parquet"))) >= 3:
            try:
                (tmp_path / "killed").touch(exist_ok=False)
                os._exit(1)
            except FileExistsError:
                pass
        time.sleep(0.05)
        return model.with_data(data).fit(chains=1, draws=10, seed=rng).summary()[["mean"]]

    design = replicate, {"n": [100, 200]}, 8
    there = pb.studies.run(*design, folder=tmp_path, client=client, progress=False)
    assert (tmp_path / "killed").exists()
    here = pb.studies.run(*design, cores=1, progress=False)
    pd.testing.assert_frame_equal(there.table, here.table, check_exact=True)
    assert np.all(there.outcomes.status == "not converged")
