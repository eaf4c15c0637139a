"""Permissions, symbolic links, checksums and the privacy of item banks."""

import json
import os
import stat
import warnings

import h5py
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pyarrow import parquet

import psychobayes as pb
from psychobayes.inference.convergence_report import Run
from psychobayes.results.storage import replacing

ITEMS = [f"q{index}" for index in range(4)]
INDICATORS = [f"y{index}" for index in range(4)]


def simulate_persons(rare_shift=0.0):
    """The first three persons form the group 'rare', and the category 'z' of ``job``."""
    rng = np.random.default_rng(0)
    covariates = pd.DataFrame(rng.normal(size=(120, 2)), columns=["x", "w"]) + 3
    theta = 0.5 * covariates[["x"]].to_numpy() - 1.5 + rng.normal(size=(120, 1))
    continuous = pd.DataFrame(theta + rng.normal(size=(120, 4)), columns=INDICATORS)
    binary = pd.DataFrame(theta + rng.logistic(size=(120, 4)) > 0, columns=ITEMS).astype(int)
    frame = covariates.join(continuous)
    frame.iloc[:3] += rare_shift * rng.random((3, 6))
    return frame.join(binary).assign(
        g=np.repeat(["rare", "main", "other"], [3, 77, 40]),
        job=["z"] * 3 + ["a", "b", "b"] * 39,
    )


def make_fit(frame, modules):
    """A fit whose draws are scattered around the initial values, which needs no sampling."""
    model = pb.Model(frame, *modules)
    posterior, start = model._posterior()
    center = posterior.chart.inverse(start)
    noise = np.random.default_rng(0).normal(0, 0.02, (40, len(center)))
    free = posterior.chart.forward(center + noise)[0].reshape(2, 20, -1)
    return pb.Fit(model._layout, model._families, model._sample, Run(free, {}, "test"))


@pytest.fixture(scope="module")
def fit():
    return make_fit(simulate_persons(), [pb.Factor("f", INDICATORS), pb.Regression("f ~ x")])


def run_study(path):
    return pb.studies.run(
        lambda rng: rng.normal(), replications=2, folder=path, cores=1, progress=False
    )


@pytest.mark.parametrize("writer", ["save", "write_plausible_values", "report"])
def test_overwriting_keeps_permissions_and_symlinks(fit, writer, tmp_path, monkeypatch):
    monkeypatch.setattr("psychobayes.results.report._contents", lambda fit: {})
    target = tmp_path / "private" / "output"
    target.parent.mkdir()
    target.write_bytes(b"old")
    target.chmod(0o640)
    link = tmp_path / "link"
    link.symlink_to("private/output")
    getattr(fit, writer)(link)
    assert link.is_symlink()
    assert target.read_bytes() != b"old"
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    assert list(target.parent.iterdir()) == [target]


def test_replacement_is_private_while_written_and_new_files_follow_the_umask(tmp_path):
    (tmp_path / "reference").touch()
    with replacing(tmp_path / "output") as temporary_path:
        temporary_path.write_text("first")
    assert (tmp_path / "output").stat().st_mode == (tmp_path / "reference").stat().st_mode
    os.utime(tmp_path / "output", (0, 0))
    with replacing(tmp_path / "output") as temporary_path:
        assert stat.S_IMODE(temporary_path.stat().st_mode) == 0o600
    assert (tmp_path / "output").stat().st_mtime > 0


def test_special_file_is_not_replaced(fit, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        fit.save(tmp_path / "pipe")


def test_study_keeps_permissions_and_recomputes_a_corrupt_checkpoint(tmp_path):
    expected = run_study(tmp_path).summary()
    checkpoint = next(tmp_path.glob("replication-*-1.parquet"))
    paths = [checkpoint, tmp_path / "study.json"]
    for path in paths:
        path.chmod(0o600)
    content = bytearray(checkpoint.read_bytes())
    content[content.index(pd.read_parquet(checkpoint)["value"].to_numpy().tobytes()) + 6] ^= 1
    checkpoint.write_bytes(content)
    with pytest.warns(UserWarning, match="is damaged"):
        assert_frame_equal(run_study(tmp_path).summary(), expected)
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o600, 0o600]


def test_plausible_values_have_page_checksums(fit, tmp_path):
    fit.write_plausible_values(tmp_path / "values.parquet", seed=1)
    content = bytearray((tmp_path / "values.parquet").read_bytes())
    content[500] ^= 1
    (tmp_path / "values.parquet").write_bytes(content)
    with pytest.raises(OSError, match="CRC"):
        parquet.read_table(tmp_path / "values.parquet", page_checksum_verification=True)


def test_every_dataset_has_a_checksum(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    with h5py.File(tmp_path / "fit.nc", "r+") as file:
        names = []
        file.visit(names.append)
        names = [name for name in names if isinstance(file[name], h5py.Dataset) and file[name].size]
        assert {"posterior/loading", "posterior/loading_label", "persons/continuous_values"} <= set(
            names
        )
    for name in names:
        with h5py.File(tmp_path / "fit.nc", "r+") as file:
            index = (-1,) * file[name].ndim
            original = file[name][index]
            file[name][index] = b"changed" if isinstance(original, bytes) else original + 1
        with pytest.raises(pb.DataError, match=f"checksum does not match for /{name}\\."):
            pb.load(tmp_path / "fit.nc")
        with h5py.File(tmp_path / "fit.nc", "r+") as file:
            file[name][index] = original
    assert_frame_equal(pb.load(tmp_path / "fit.nc").scores(), fit.scores())


@pytest.mark.parametrize("name", ["model_spec", "sampling_result"])
def test_changed_metadata_is_detected(fit, name, tmp_path):
    fit.save(tmp_path / "fit.nc")
    with h5py.File(tmp_path / "fit.nc", "r+") as file:
        file.attrs[name] = file.attrs[name].replace("0.0", "0.5").replace("test", "best")
    with pytest.raises(pb.DataError, match=f"checksum does not match for @{name}"):
        pb.load(tmp_path / "fit.nc")


def test_corrupt_bytes_are_detected_before_hdf5_parses_them(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    content = (tmp_path / "fit.nc").read_bytes()
    for offset in np.linspace(0, len(content) - 1, 50).astype(int):
        corrupt_content = bytearray(content)
        corrupt_content[offset] ^= 1
        (tmp_path / "fit.nc").write_bytes(corrupt_content)
        with pytest.raises(pb.DataError, match="the file's checksum does not match"):
            pb.load(tmp_path / "fit.nc")


def test_file_without_its_checksums_is_rejected(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    with h5py.File(tmp_path / "fit.nc", "r+") as file:
        del file.attrs["checksums"]
    with pytest.raises(pb.DataError, match="is damaged"):
        pb.load(tmp_path / "fit.nc")


STRICT_PATHS = [
    "loading",
    "coefficient",
    "residual_variance",
    *(f"intercept[{y}]" for y in INDICATORS),
]
BANK_MODELS = {
    "factor": [pb.Factor("f", INDICATORS), pb.Groups("g", "strict")],
    "covariates": [
        pb.Factor("f", INDICATORS),
        pb.Regression("f ~ x + w"),
        pb.Groups("g", STRICT_PATHS),
    ],
    "irt": [pb.IRT("f", ITEMS), pb.Regression("f ~ x"), pb.Groups("g", "scalar")],
    "rare category": [pb.IRT("f", ITEMS), pb.Regression("f ~ x + job")],
    "classes": [
        pb.LatentClass("f", ITEMS, 2, continuous=INDICATORS[:2]),
        pb.Groups("g", "strict"),
    ],
}


def save_bank(fit, path):
    with pytest.warns(UserWarning, match="fewer than 10 persons"):
        fit.save(path, persons=False)
    with h5py.File(path) as file:
        return json.loads(file.attrs["model_spec"])


@pytest.mark.parametrize("name", BANK_MODELS)
def test_item_bank_is_independent_of_a_small_group_and_scores_new_persons(name, tmp_path):
    frame = simulate_persons()
    fit = make_fit(frame, BANK_MODELS[name])
    shifted_fit = make_fit(simulate_persons(rare_shift=2.0), BANK_MODELS[name])
    assert save_bank(fit, tmp_path / "bank.nc") == save_bank(shifted_fit, tmp_path / "shifted.nc")

    bank = pb.load(tmp_path / "bank.nc")
    method = "classify" if name == "classes" else "scores"
    actual = getattr(bank, method)(frame, conditioned=True)
    expected = getattr(fit, method)(frame, conditioned=True)
    assert_frame_equal(actual.iloc[3:], expected.iloc[3:], atol=1e-3)
    relabeled = frame.assign(g=frame.g.replace("rare", "main"), job=frame.job.replace("z", "a"))
    assert_frame_equal(actual, getattr(bank, method)(relabeled, conditioned=True), atol=1e-3)
    assert getattr(bank, method)(frame, conditioned=False).notna().all(axis=None)

    draws = bank.draws()
    assert not draws.filter(like="job=z").size
    for column in draws.filter(like="rare"):
        assert draws[column].equals(draws[column.replace("rare", "main")])


def test_item_bank_drops_quantities_defined_from_a_small_group(tmp_path):
    definitions = [
        pb.Define("gap", "mean[f | rare] - mean[f | other]"),
        pb.Define("twice", "2 * mean[f | other]"),
    ]
    fit = make_fit(simulate_persons(), [*BANK_MODELS["factor"], *definitions])
    save_bank(fit, tmp_path / "bank.nc")
    names = pb.load(tmp_path / "bank.nc").summary().index
    assert "twice" in names
    assert "gap" not in names


def test_item_bank_hides_the_covariate_mean_of_a_category_that_is_rare_in_one_group(tmp_path):
    frame = simulate_persons().iloc[3:].assign(d=[0, 1] * 38 + [1] * 3 + [0] * 38)
    modules = [pb.Regression("y0 ~ x + d"), pb.Groups("g", ["coefficient"])]
    description = save_bank(make_fit(frame, modules), tmp_path / "bank.nc")
    main, other = description["continuous_variables"]["x"]["moments"]
    expected = frame[frame.g == "main"][["x", "d"]].cov(ddof=0).iloc[0, 1]
    assert main[2] == pytest.approx(expected)
    assert other[2] == 0


@pytest.mark.parametrize(
    ("modules", "row_count", "message"),
    [
        (
            [pb.IRT("f", ITEMS), pb.Groups("g", "scalar", labels=["rare", "main", "other"])],
            120,
            "Refit with 'main' first",
        ),
        ([pb.Regression("y0 ~ is_common")], 120, "most frequent value of is_common"),
        ([pb.Regression("y0 ~ x")], 6, "at least 10 persons"),
    ],
    ids=["reference group", "reference category", "sample"],
)
def test_item_bank_that_would_reveal_persons_is_not_written(modules, row_count, message, tmp_path):
    frame = simulate_persons().assign(is_common=[0] * 3 + [1] * 117).head(row_count)
    with pytest.raises(pb.DataError, match=message):
        make_fit(frame, modules).save(tmp_path / "bank.nc", persons=False)
    assert not list(tmp_path.iterdir())


def test_item_bank_of_large_groups_is_unchanged(tmp_path):
    frame = simulate_persons().iloc[3:]
    fit = make_fit(frame, BANK_MODELS["covariates"])
    with warnings.catch_warnings(action="error", category=UserWarning):
        fit.save(tmp_path / "bank.nc", persons=False)
    bank = pb.load(tmp_path / "bank.nc")
    assert_frame_equal(bank.parameters, fit.parameters)
    assert_frame_equal(bank.scores(frame), fit.scores())
