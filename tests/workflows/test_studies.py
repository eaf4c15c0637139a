"""Studies: seeds, resuming, failures, Monte Carlo errors, recovery and calibration."""

import functools
import itertools
import os
import signal
import subprocess
import sys
import types

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import psychobayes as pb
from psychobayes.inference.hmc import hmc_runner
from psychobayes.workflows.studies.designs import facing, simulated, with_same_priors
from psychobayes.workflows.studies.uniformity import Uniformity, holm
from tests.support.oracles import interrupt_in_numba

HERE = {"cores": 1, "progress": False}
ITEMS = list("abcdef")


def normal(rng, n=1):
    return {"mean": rng.normal(size=n).mean()}


def test_a_replication_depends_on_its_seed_condition_and_number_alone():
    one = pb.studies.run(normal, {"n": [1, 9]}, 4, **HERE).table
    other = pb.studies.run(normal, {"n": [9, 4, 1]}, 6, cores=2, progress=False).table
    assert len(one.merge(other)) == 8 and one["mean"].is_unique
    assert not len(one.merge(pb.studies.run(normal, {"n": [1, 9]}, 4, seed=1, **HERE).table))


def test_paired_factors_meet_the_same_random_numbers():
    ways = {"way": ["a", "b"]}
    study = pb.studies.run(lambda rng, way: rng.random(), ways, 3, paired="way", **HERE)
    assert (study.table.groupby("replication").value.nunique() == 1).all()


def test_monte_carlo_errors_count_replications_and_not_rows():
    study = pb.studies.run(lambda rng: pd.DataFrame({"x": [rng.normal()] * 50}), None, 20, **HERE)
    values = study.table.groupby("replication").x.first()
    expected = [values.mean(), values.std(), values.std() / 20**0.5, 20]
    np.testing.assert_allclose(study.summary().loc["x"], expected)


def test_a_condition_may_have_the_name_of_a_summarys_column():
    study = pb.studies.run(lambda rng, sd, mean: mean + sd, {"sd": [1, 2], "mean": [10]}, 2, **HERE)
    assert study.summary()["mean"].tolist() == [11, 12]
    assert study.plot().axes[0].get_xlabel() == "sd"


def test_a_named_index_and_text_columns_label_the_rows():
    def replicate(rng):
        return pd.DataFrame({"way": ["u", "v"], "x": [1, 2]}, pd.Index([5, 7], name="count"))

    summary = pb.studies.run(replicate, None, 2, **HERE).summary()
    assert summary["mean"].to_dict() == {(5, "u", "x"): 1, (7, "v", "x"): 2}
    study = pb.studies.run(lambda rng: pd.DataFrame({"x": [1, 100]}, [1, 2]), None, 1, **HERE)
    assert study.summary()["mean"].tolist() == [1, 100]


@pytest.mark.parametrize("cores", [1, 2])
def test_failures_and_unconverged_fits_are_counted_and_shown(lsat7_model, cores):
    def replicate(rng, case):
        if case == "short":
            return lsat7_model.fit(draws=10, chains=1, seed=rng).summary()["mean"].iloc[0]
        return 1 / (case == "fine")

    with pytest.warns() as caught:
        cases = {"case": ["fine", "short", "broken"]}
        study = pb.studies.run(replicate, cases, 2, cores=cores, progress=False)
    assert [str(w.message)[:6] for w in caught if "replications" in str(w.message)] == [
        "2 of 6"
    ] * 2
    assert (study.counts().to_numpy() == 2 * np.eye(3)).all()
    assert study.summary().replications.tolist() == [2, 2]
    assert "ZeroDivisionError" in study.outcomes.message.iloc[-1]
    assert "2 done, 2 not converged, 2 failed" in repr(study)


def test_an_interrupt_keeps_what_is_done():
    calls = itertools.count()

    def replicate(rng):
        if next(calls) == 3:
            interrupt_in_numba()
        return 1.0

    with pytest.warns(UserWarning, match="2 of 5 replications gave no result"):
        study = pb.studies.run(replicate, None, 5, **HERE)
    assert study.outcomes.status.tolist() == ["done"] * 3 + ["interrupted"] * 2


def test_an_interrupted_fit_is_not_kept_as_a_replication(lsat7_model, tmp_path, monkeypatch):
    def interrupt(self, free, margin):
        if self.kept:
            raise KeyboardInterrupt

    monkeypatch.setattr(hmc_runner._Schedule, "_refine", interrupt)
    with pytest.raises(pb.ModelError, match="No replication gave a result"):
        pb.studies.run(lambda rng: lsat7_model.fit(draws=9).converged, folder=tmp_path, **HERE)
    assert not list(tmp_path.glob("*.parquet"))


def test_a_folder_sees_changed_helpers_and_not_other_globals(tmp_path):
    def study_of(answer, **more):
        helpers = types.ModuleType("helpers")
        code = f"class Own:\n def __call__(self): return {answer}\nf = cache(lambda: Own()())"
        helpers.cache = functools.cache
        exec(code, vars(helpers))
        replicate = eval("lambda rng: helpers.f().real", {"helpers": helpers, **more})
        return pb.studies.run(replicate, None, 1, folder=tmp_path, **HERE)

    assert study_of(1).outcomes.equals(study_of(1, real=5).outcomes)
    with pytest.raises(pb.ModelError, match="another function"):
        study_of(100)


def test_recovery_refuses_a_fit_on_another_scale():
    def model(identify):
        return pb.Model(None, pb.Factor("t", ITEMS, identify=identify))

    with pytest.raises(pb.ModelError, match=r"holds loading\[a, t\] at 1, but its truth is 0.5"):
        pb.studies.recovery(
            model("variance"), n=50, parameters={"loading": 0.5}, fitted=model("marker")
        )


SCRIPT = """
import os, signal, sys
import psychobayes as pb

def replicate(rng, n):
    print("ran", flush=True)
    if len(os.listdir(sys.argv[1])) > int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    return {"mean": rng.normal(size=n).mean()}

study = pb.studies.run(replicate, {"n": [1, 9]}, 4, folder=sys.argv[1], cores=1, progress=False)
study.table.to_parquet(sys.argv[1] + "/table")
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_study_resumes_in_a_new_process(tmp_path):
    command = [sys.executable, "-c", SCRIPT, tmp_path]
    assert subprocess.run([*command, "5"], capture_output=True).returncode == -signal.SIGKILL
    again = subprocess.run([*command, "99"], capture_output=True, check=True)
    assert again.stdout.count(b"ran") == 3
    whole = pb.studies.run(normal, {"n": [1, 9]}, 4, **HERE).table
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "table"), whole)


def test_a_folder_refuses_another_study(tmp_path, lsat7):
    def study_of(shift, model, seed=0):
        def replicate(rng):
            return shift + len(model.parameters)

        return pb.studies.run(replicate, None, 2, seed=seed, folder=tmp_path, **HERE)

    def model(data, family="2pl"):
        return pb.Model(data, pb.IRT("t", data.columns, family))

    first = study_of(0, model(lsat7))
    pd.testing.assert_frame_equal(study_of(0, model(lsat7)).outcomes, first.outcomes)
    for other in ((1, model(lsat7)), (0, model(lsat7, "rasch")), (0, model(lsat7[1:]))):
        with pytest.raises(pb.ModelError, match="another function, model or settings"):
            study_of(*other)
    with pytest.raises(pb.ModelError, match="another seed"):
        study_of(0, model(lsat7), seed=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"conditions": {"n": []}}, "without levels"),
        ({"conditions": {"n": [[1, 2]]}}, "numbers or text"),
        ({"conditions": {"n": [1, 1]}}, "twice"),
        ({"conditions": {"status": [1]}}, "cannot be named"),
        ({"conditions": {"m": [1]}}, "No replication gave a result.*unexpected keyword"),
        ({"replications": 0}, "replications="),
        ({"client": "localhost"}, "dask.distributed.Client"),
    ],
)
def test_a_bad_design_is_refused(arguments, message):
    with pytest.raises(pb.ModelError, match=message):
        pb.studies.run(normal, **{"replications": 2} | arguments, **HERE)


def test_recovery_of_a_regression_has_the_known_errors():
    x = pd.DataFrame({"x": np.tile([-1, 1], 50)})
    model = pb.Model(None, pb.Regression("y ~ x"))

    def truth(variance):
        return {"coefficient": 0.5, "intercept": 0, "residual_variance": variance}

    design = {"parameters": truth, "covariates": x, "sampler": "ml"}
    study = pb.studies.recovery(model, {"variance": [1, 4]}, 40, **design, **HERE)
    table = study.parameters().xs("coefficient[y, x]", level="name")
    assert (table.bias.abs() < 3.5 * table.bias_mc).all()
    assert ((table.se - [0.1, 0.2]).abs() < 3.5 * table.se_mc).all()
    np.testing.assert_allclose(table.sd, [0.1, 0.2], rtol=0.05)
    rmse = study.summary().xs(("coefficient", "rmse"), level=[1, 2])
    np.testing.assert_allclose(rmse[["mean", "mc_error"]], table[["rmse", "rmse_mc"]])
    assert [axes.get_title() for axes in study.plot().axes] == ["bias", "rmse", "coverage"]
    with pytest.raises(pb.ModelError, match="Nothing uses the condition size"):
        pb.studies.recovery(model, {"variance": [1], "size": [9]}, **design)


@pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
@pytest.mark.parametrize("options", [{"sampler": "ml"}, {"chains": 1, "draws": 50}])
def test_a_fit_is_turned_to_face_a_reversed_truth(options):
    model = pb.Model(None, pb.IRT("t", ITEMS))
    truth = {"discrimination": -1.5, "intercept": 0.5}
    study = pb.studies.recovery(model, None, 2, n=400, parameters=truth, **options, **HERE)
    found = study.summary()["mean"]
    assert found["discrimination", "rmse"] < 0.5 and found["score t", "correlation"] > 0.7


def test_classes_are_relabelled_as_the_truth_is():
    design = pb.Model(None, pb.LatentClass("type", ITEMS, classes=2))
    truth = {"share[type, 2]": 0.7}  # a fit puts the larger class first
    truth |= {f"probability[{j}, 1 | {k}]": p for j in ITEMS for k, p in ((1, 0.85), (2, 0.15))}
    simulation = design.simulate(500, truth, seed=1)
    model = design.with_data(simulation.data)
    turned = facing(model, model.optimize(), simulation.parameters)
    assert turned.summary().estimate["share[type, 2]"] == pytest.approx(0.7, abs=0.08)
    assert (turned.classify()["type"] == simulation.latents["type"]).mean() > 0.9


def test_simulated_data_have_the_gaps_of_the_models_data(lsat7):
    data = lsat7.mask(np.random.default_rng(0).random(lsat7.shape) < 0.3)
    model = pb.Model(data, pb.IRT("t", data.columns))
    assert simulated(model, np.random.default_rng(1), None).data.isna().equals(data.isna())


def test_calibration_holds_the_priors_that_follow_the_data(hs_model):
    data = hs_model.simulate(100, seed=1).data
    priors = hs_model.parameters.prior
    assert with_same_priors(hs_model, data).parameters.prior.equals(priors)
    assert not hs_model.with_data(data).parameters.prior.equals(priors)


def test_the_p_value_of_uniformity_equals_enumeration():
    test = Uniformity(6, 3)
    every = np.array(list(itertools.product(range(4), repeat=6)))
    counts, shares = (every[..., None] < [1, 2, 3]).sum(axis=1), [0.25, 0.5, 0.75]
    tails = np.minimum(stats.binom.cdf(counts, 6, shares), stats.binom.sf(counts - 1, 6, shares))
    least = tails.min(axis=1)
    for n in (0, 27, 1234, 3000):
        assert test.p_value(every[n]) == pytest.approx((least <= least[n] * (1 + 1e-9)).mean())
    low, high = test.band(0.9)
    assert 0.9 <= ((counts >= low) & (counts <= high)).all(axis=1).mean() < 0.99
    np.testing.assert_allclose(holm(np.array([0.04, 0.01, 0.03])), [0.06, 0.03, 0.06])


@pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
@pytest.mark.parametrize(("sd", "uniform"), [(1, True), (0.05, False)])
def test_calibration_passes_the_right_prior_and_fails_a_wrong_one(sd, uniform):
    def model(sigma):
        prior = {"coefficient": pb.Prior("Normal", mu=0, sigma=sigma)}
        return pb.Model(None, pb.Regression("y ~ x"), priors=prior)

    x, short = pd.DataFrame({"x": np.tile([-1, 1], 15)}), {"chains": 1, "draws": 60, "ranked": 9}
    study = pb.studies.calibration(model(sd), 40, covariates=x, truth=model(1), **short, **HERE)
    assert study.uniform == uniform
    assert (study.summary().adjusted["log-likelihood"] > 0.01) == uniform
    for histogram in (False, True):
        assert study.plot(histogram=histogram).axes[0].get_title() == "log-likelihood"


def test_the_values_needed_reach_the_precision_asked_for(lsat7_fit):
    scores = lsat7_fit.scores()["ability"]
    count = lsat7_fit.plausible_values_needed(correlation=0.95)["ability"]
    means = lsat7_fit.plausible_values(count, seed=1).mean(axis=1)
    assert means.corr(scores) == pytest.approx(0.95, abs=0.012)  # 3 SEs, and the rounding
    count = lsat7_fit.plausible_values_needed(error=0.1)["ability"]
    means = lsat7_fit.plausible_values(count, seed=1).mean(axis=1)
    assert ((means - scores) ** 2).mean() ** 0.5 == pytest.approx(0.1, rel=0.08)
    with pytest.raises(pb.ModelError, match="correlation= must be above 0 and below 1"):
        lsat7_fit.plausible_values_needed(99)
