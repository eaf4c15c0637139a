"""The schema of saved files, and the migration from format 1."""

import copy
import dataclasses
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import psychobayes as pb
from psychobayes.results import storage
from psychobayes.results.storage import schema
from psychobayes.results.storage.checksums import add_checksums
from psychobayes.results.storage.migration import migrate_format_1
from psychobayes.results.storage.netcdf import decode_contents
from psychobayes.results.storage.records import Record, map_attribute

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"
FORMAT_1_PATHS = sorted(SAVED_DIRECTORY.rglob("format1_*.nc"))
FORMAT_2_PATHS = sorted(SAVED_DIRECTORY.rglob("format2_*.nc"))
# Objects whose keys are names from the model, under their keys in either format.
MAPPING_KEYS = {
    *("items", "parameters", "arguments", "entries", "measures", "continuous_variables"),
    *("units", "scale_exponents", "shifts", "location_coefficients", "powers", "exponents"),
    *("equations", "family_equations", "components", "between_components", "scale_references"),
    *("variables", "variable_levels", "tables", "probability_tables", "products", "product_terms"),
    *("points", "quadrature_points", "weights", "predictor_weights"),
}


class LogLog(pb.Family):
    priors = {
        "discrimination": pb.Prior("LogNormal", mu=0, sigma=0.5),
        "difficulty": pb.Prior("Normal", mu=0, sigma=2),
    }

    def probabilities(self, xp, theta, discrimination, difficulty):
        incorrect = xp.exp(-xp.exp(discrimination * (theta - difficulty)))
        return [incorrect, 1 - incorrect]


def get_stem(path):
    return path.stem


def read_json_contents(path):
    with h5py.File(path) as file:
        names = ["description", "record", "model_spec", "sampling_result"]
        contents = {name: json.loads(file.attrs[name]) for name in names if name in file.attrs}
        if "model_spec" in contents:
            contents["added_terms"] = json.loads(file["posterior"].attrs.get("added_terms", "null"))
    return contents | {"persons": None}


def assert_values_arrive(stored, loaded):
    """Format 1 has the fields in the order of their classes, so no table of names is needed."""
    if dataclasses.is_dataclass(loaded):
        fields = dataclasses.fields(loaded)
        assert len(fields) >= len(stored)
        for value, field in zip(stored.values(), fields):
            assert_values_arrive(value, getattr(loaded, field.name))
    elif isinstance(stored, dict):
        assert list(stored) == list(loaded)
        for key in stored:
            assert_values_arrive(stored[key], loaded[key])
    elif isinstance(stored, list):
        for value, loaded_value in zip(stored, loaded, strict=True):
            assert_values_arrive(value, loaded_value)
    else:
        assert stored == loaded


@pytest.mark.parametrize("path", FORMAT_1_PATHS, ids=get_stem)
def test_every_format_1_value_arrives(path):
    stored = read_json_contents(path)
    original = copy.deepcopy(stored)
    migrated = migrate_format_1(stored)
    assert stored == original
    assert json.loads(json.dumps(migrated)) == migrated

    tree, spec, data, record = storage.read(path)
    assert json.loads(schema.ModelSpecRecord.encode_json(spec)) == migrated["model_spec"]
    assert_values_arrive(stored["description"], spec)
    assert list(record.values()) == list(stored["record"].values())
    original_tree = xr.load_datatree(path, engine="h5netcdf")
    assert set(tree.children) == set(original_tree.children) - {"persons"}
    for name in tree.children:
        xr.testing.assert_equal(tree[name].to_dataset(), original_tree[name].to_dataset())
    assert (data is not None) == ("persons" in original_tree.children)
    if data is not None:
        _, *arrays = vars(data).values()
        names = ["codes", "counts", "weights", "groups", "values", "clusters"]
        for name, array in zip(names, arrays, strict=True):
            np.testing.assert_array_equal(array, original_tree["persons"][name], strict=True)


@pytest.mark.parametrize("path", sorted(SAVED_DIRECTORY.glob("other_models/*.nc")), ids=get_stem)
def test_summaries_and_scores_match_those_at_the_time_of_saving(path, lsat7):
    fit = pb.load(path, families=[LogLog])
    new_persons = lsat7.sample(60, random_state=1).reset_index(drop=True)
    scores = fit.scores(new_persons) if "bank" in path.stem else fit.scores()
    actual = pd.concat([fit.summary()["mean"], scores.iloc[:3, 0]])
    expected = pd.read_csv(path.with_suffix(".csv"))
    assert actual.index.map(str).tolist() == expected["name"].tolist()
    np.testing.assert_allclose(actual, expected["value"], atol=1e-4)


@pytest.mark.parametrize("path", FORMAT_2_PATHS, ids=get_stem)
def test_format_2_is_written_as_it_was_frozen(path, tmp_path):
    storage.write(tmp_path / "fit.nc", *storage.read(path))
    assert read_json_contents(tmp_path / "fit.nc") == read_json_contents(path)
    with h5py.File(path) as frozen, h5py.File(tmp_path / "fit.nc") as written:
        assert json.loads(written.attrs["checksums"]) == json.loads(frozen.attrs["checksums"])


def find_records(value, key=None):
    """Yield each JSON object that has fixed keys."""
    if isinstance(value, list) and key != "expression":
        for entry in value:
            yield from find_records(entry)
    elif isinstance(value, dict):
        is_mapping = key in MAPPING_KEYS
        if not is_mapping:
            yield value
        for name, entry in value.items():
            yield from find_records(entry, None if is_mapping else name)


@pytest.mark.parametrize("version", [1, 2])
def test_each_unknown_missing_or_mistyped_key_is_named(version):
    tested_key_sets = set()
    for path in FORMAT_1_PATHS if version == 1 else FORMAT_1_PATHS + FORMAT_2_PATHS:
        contents = read_json_contents(path)
        if version == 2 and path in FORMAT_1_PATHS:
            contents = migrate_format_1(contents)
        for record in list(find_records(contents))[1:]:
            if tuple(record) in tested_key_sets:
                continue
            tested_key_sets.add(tuple(record))
            original = dict(record)
            cases = [(original | {"surplus": 1}, "/surplus: unknown key")]
            for key in original:
                remainder = {name: value for name, value in original.items() if name != key}
                cases.append((remainder, f"/{key}: missing key"))
                cases.append((original | {key: [[{"a": None}]]}, f"/{key}[/:]"))
            for changed, message in cases:
                record.clear()
                record.update(changed)
                with pytest.raises(pb.DataError, match=message):
                    decode_contents(contents, version)
            record.clear()
            record.update(original)
    assert len(tested_key_sets) >= 18


@pytest.mark.parametrize(
    ("version", "key", "value"),
    [
        (1, "typical", "1.0"),
        (1, "typical", True),
        (1, "own_prior", 1),
        (1, "labels", "ab"),
        (1, "labels", [1]),
        (1, "reference_scale", 1.0),
        (1, "expression", ["sin", ["number", 1]]),
        (1, "expression", ["+", ["number", 1]]),
        (1, "expression", ["exp", ["number", "1"]]),
        (2, "typical", 1.0),
        (2, "has_user_prior", "false"),
    ],
)
def test_load_rejects_an_invalid_parameter_entry(version, key, value, tmp_path):
    path = tmp_path / "fit.nc"
    shutil.copy(SAVED_DIRECTORY / f"format{version}_groups.nc", path)
    attribute = "description" if version == 1 else "model_spec"
    with h5py.File(path, "r+") as file:
        spec = json.loads(file.attrs[attribute])
        next(iter(spec["parameters"].values()))[key] = value
        file.attrs[attribute] = json.dumps(spec)
    if version == 2:
        add_checksums(path, [attribute])
    with pytest.raises(pb.DataError, match=f"format {version}: {attribute}/parameters/.*/{key}"):
        pb.load(path)


@pytest.mark.parametrize(("version", "key"), [(1, "groups"), (2, "group_index")])
@pytest.mark.parametrize("problem", ["unknown key", "missing key", "integer array"])
def test_load_rejects_invalid_person_arrays(version, key, problem, tmp_path):
    tree = xr.load_datatree(SAVED_DIRECTORY / f"format{version}_groups.nc", engine="h5netcdf")
    persons = tree["persons"].to_dataset()
    if problem == "unknown key":
        persons[f"{key}_copy"] = persons[key]
    elif problem == "missing key":
        del persons[key]
    else:
        persons[key] = persons[key] + 0.5
    tree["persons"] = persons
    tree.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    if version == 2:
        add_checksums(tmp_path / "fit.nc", [])
    with pytest.raises(pb.DataError, match=f"persons/{key}.*{problem}"):
        pb.load(tmp_path / "fit.nc")


def test_schema_maps_every_field_of_each_stored_dataclass():
    records = [
        x for x in vars(schema).values() if dataclasses.is_dataclass(getattr(x, "target", 0))
    ]
    assert schema.ModelSpecRecord in records
    for record in records:
        fields = {field.name for field in dataclasses.fields(record.target)}
        assert fields - set(record.unstored_fields) == set(record.attribute_by_key.values())


def define_record(field_names, attribute):
    class ExampleRecord(Record):
        target = dataclasses.make_dataclass("Example", [(x, float, 1.0) for x in field_names])
        reference_scale: float = map_attribute(attribute)

    return ExampleRecord


def test_renamed_field_keeps_its_key_and_value():
    before = define_record(["old_name"], "old_name")
    after = define_record(["new_name"], "new_name")
    text = before.encode_json(before.target(2.5))
    assert text == after.encode_json(after.target(2.5)) == '{"reference_scale": 2.5}'
    assert after.decode(json.loads(text)).new_name == 2.5


@pytest.mark.parametrize("field_names", [["new_name"], ["old_name", "new_name"]])
def test_unmapped_field_raises(field_names):
    with pytest.raises(TypeError, match="new_name"):
        define_record(field_names, "old_name")
