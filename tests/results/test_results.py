"""Summaries, ArviZ, plots, and saving."""

import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special

import psychobayes as pb
from tests.support.oracles import QUIET, LogLog


def test_arviz_gives_the_same_names_and_numbers(lsat7_fit):
    theirs = az.summary(lsat7_fit.idata, ci_prob=0.95, round_to="none")
    ours = lsat7_fit.summary()
    assert theirs.index.tolist() == ours.index.tolist()
    columns = ["mean", "sd", "ess_bulk", "r_hat"]
    np.testing.assert_allclose(ours[columns], theirs[columns], rtol=1e-6)
    np.testing.assert_allclose(ours[["lower", "upper"]], theirs[["eti95_lb", "eti95_ub"]])
    for plot in (az.plot_trace, az.plot_forest):
        assert plot(lsat7_fit.idata, var_names="intercept").viz["figure"].item().axes
    assert az.plot_energy(lsat7_fit.idata).viz["figure"].item().axes


def test_a_fit_imports_neither_pymc_nor_arviz():
    code = (
        "import sys, psychobayes as pb; d = pb.datasets.load('lsat7');"
        "pb.Model(d, pb.IRT('t', d.columns)).fit(progress=False, seed=1).scores();"
        "print({'pymc', 'pytensor', 'arviz', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_curves_and_information_show_the_posterior(lsat7_fit):
    draws = lsat7_fit.draws()
    a, d = (
        draws.filter(like=kind).to_numpy()[..., None] for kind in ("discrimination", "intercept")
    )
    curves, information = lsat7_fit.plot.curves(), lsat7_fit.plot.information()
    theta, shown = curves.axes[2].lines[0].get_data()
    right = special.expit(a * theta + d)
    # The plots use 400 of the draws.
    assert (np.abs(shown - right[:, 2].mean(0)) < 4.5 * right[:, 2].std(0) / 20).all()
    total = (a**2 * right * (1 - right)).sum(axis=1)
    assert (
        np.abs(information.axes[0].lines[0].get_ydata() - total.mean(0)) < 4.5 * total.std(0) / 20
    ).all()
    assert curves.axes[2].collections and information.axes[0].collections


def test_labels_are_not_read_as_mathematics(science):
    data = science.rename(columns={"Work": r"$\oops$"})
    fit = pb.Model(data, pb.IRT("$_^$", data.columns, "pcm")).fit(**QUIET)
    for figure in (fit.plot.curves(), fit.plot.information([r"$\oops$"])):
        figure.canvas.draw()  # bad mathematics would raise
        assert any("oops" in axes.get_title() for axes in figure.axes)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([f"00{n}" for n in range(392)], name="id"),
        pd.Index(np.arange(392)[::-1] + 2**60),
        pd.MultiIndex.from_product([["NA", "b"], range(196)], names=["school", None]),
        pd.date_range("2020-01-01", periods=392),
    ],
    ids=["text", "long integers", "two levels", "dates"],
)
def test_a_saved_fit_comes_back_whole(science, index, tmp_path):
    words = ["no", "meh", "yes", "Ja!"]
    data = science.map(lambda code: words[code - 1]).set_axis(index)
    modules = pb.IRT("t", data.columns, "gpcm"), pb.Fix({"discrimination[Work]": 1})
    model = pb.Model(pb.Responses(data, categories=words, missing=[9]), *modules)
    with pytest.warns(pb.ConvergenceWarning):
        fit = model.fit(draws=20, **QUIET)
    fit.save(tmp_path / "fit.nc")
    loaded = pb.load(tmp_path / "fit.nc")
    assert loaded._layout.description == fit._layout.description and repr(loaded) == repr(fit)
    assert loaded.summary().equals(fit.summary()) and loaded.idata.equals(fit.idata)
    assert loaded.scores().equals(fit.scores())
    assert loaded.scores().index.names == index.names
    assert loaded.plausible_values(2, seed=1).equals(fit.plausible_values(2, seed=1))


def test_an_item_bank_holds_no_person_data(lsat7, lsat7_model, lsat7_fit, tmp_path):
    tree = lsat7_fit.idata.copy(deep=True)
    tree["posterior"]["ability"] = xr.Variable(("chain", "draw", "person"), np.ones((4, 1000, 2)))
    data = lsat7.set_axis([f"secret{n}" for n in range(1000)])
    fit = lsat7_model.with_data(data).attach(tree)
    for persons in (True, False):
        fit.save(tmp_path / "bank.nc", persons=persons)
        assert (b"secret" in (tmp_path / "bank.nc").read_bytes()) == persons
    saved = xr.load_datatree(tmp_path / "bank.nc")
    assert (
        set(saved.children) == {"posterior", "sample_stats"} and "ability" not in saved["posterior"]
    )
    bank = pb.load(tmp_path / "bank.nc")
    assert bank.scores(data).equals(fit.scores())
    with pytest.raises(pb.DataError, match="without its persons"):
        bank.scores()


def test_a_failed_save_leaves_the_old_file(lsat7_fit, tmp_path, monkeypatch):
    def fail(tree, path, **options):
        path.write_bytes(b"half")
        raise OSError("disk full")

    (tmp_path / "fit.nc").write_bytes(b"old")
    monkeypatch.setattr(xr.DataTree, "to_netcdf", fail)
    with pytest.raises(OSError, match="disk full"):
        lsat7_fit.save(tmp_path / "fit.nc")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
    with pytest.raises(pb.DataError, match="not a file from fit.save"):
        pb.load(tmp_path / "fit.nc")


def test_an_own_family_is_passed_again_and_not_saved(lsat7, tmp_path):
    fit = pb.Model(lsat7, pb.IRT("t", lsat7.columns, LogLog)).fit(**QUIET)
    fit.save(tmp_path / "fit.nc")
    assert pb.load(tmp_path / "fit.nc", families=[LogLog]).scores().equals(fit.scores())
    assert pb.load(tmp_path / "fit.nc").summary().equals(fit.summary())
    with pytest.raises(pb.ModelError, match="families="):
        pb.load(tmp_path / "fit.nc").scores()


each_saved_fit = pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("saved/*.nc")), ids=lambda p: p.stem
)


@each_saved_fit
def test_fits_saved_by_earlier_releases_still_open(path):
    fit = pb.load(path)
    persons = fit.classify() if "class" in path.stem else fit.scores()
    assert len(fit.plausible_values(2, seed=1)) == len(persons)
    found = pd.concat([fit.summary()["mean"], persons.iloc[:3, -1]])
    np.testing.assert_allclose(found, pd.read_csv(path.with_suffix(".csv")).value, atol=1e-4)


def test_ids_that_the_file_cannot_hold_become_text_with_a_warning(
    lsat7, lsat7_model, lsat7_fit, tmp_path
):
    ids = np.arange(1000, dtype=np.uint64) + np.uint64(2**63)
    with pytest.warns(UserWarning, match="as text"):
        lsat7_model.with_data(lsat7.set_axis(ids)).attach(lsat7_fit.idata).save(tmp_path / "fit.nc")
    assert pb.load(tmp_path / "fit.nc").scores().index.tolist() == list(map(str, ids))


def test_an_estimate_says_which_calls_need_draws(lsat7_model):
    with pytest.raises(AttributeError, match=r"no 'item_table'. It needs draws: use model.fit\(\)"):
        lsat7_model.optimize().item_table()
