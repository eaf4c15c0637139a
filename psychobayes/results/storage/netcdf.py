"""A fit in one netCDF file: the draws as ArviZ groups, and the model as JSON. No code."""

from __future__ import annotations

import contextlib
import io
import json
import os
import reprlib
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from psychobayes.data import Sample
from psychobayes.errors import DataError, listing
from psychobayes.inference.convergence_report import Run
from psychobayes.results.storage.atomic import replacing
from psychobayes.results.storage.checksums import (
    CHECKSUM_ATTRIBUTE,
    add_checksums,
    find_corrupt_entries,
    has_mismatched_trailer,
)
from psychobayes.results.storage.migration import find_original_path, format_path, migrate_format_1
from psychobayes.spec import Description
from psychobayes.spec.added_terms import RECORD_ATTRIBUTE, AddedTerms

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 2
_AUXILIARY_GROUP = "auxiliary_posterior"
_COLUMN_DIMENSIONS = {"response_codes": "item", "continuous_values": "continuous_variable"}
_ERROR_MESSAGES = {"extra_forbidden": "unknown key", "missing": "missing key"}


def write(
    path: str | os.PathLike[str],
    tree: xr.DataTree,
    description: Description,
    sample: Sample | None,
    record: Run | dict[str, Any],
) -> None:
    from psychobayes.results.storage import (
        schema,  # imports pydantic, which only saving and loading need
    )

    tree = _rename_group(tree.copy(), "working", _AUXILIARY_GROUP)
    tree.attrs = {
        "psychobayes_format": FORMAT_VERSION,
        "model_spec": schema.ModelSpecRecord.encode_json(description),
        "sampling_result": schema.SamplingResultRecord.encode_json(record),
    }
    attributes = tree["posterior"].attrs
    if RECORD_ATTRIBUTE in attributes:
        terms = AddedTerms.from_json(attributes.pop(RECORD_ATTRIBUTE))
        attributes["added_terms"] = schema.AddedTermsRecord.encode_json(terms)
    if sample is not None:
        tree["persons"] = _build_persons_group(dict(schema.PersonsRecord.encode(sample)))
    with replacing(path) as temporary_path:
        tree.to_netcdf(temporary_path, engine="h5netcdf")
        add_checksums(temporary_path, ["model_spec", "sampling_result"])


def read(
    path: str | os.PathLike[str],
) -> tuple[xr.DataTree, Description, Sample | None, dict[str, Any]]:
    """Return the draws, the model, the persons' data, and keyword arguments for `Run`."""
    import xarray as xr

    path = Path(path).expanduser()
    try:
        _validate_file(path)
        tree = xr.load_datatree(path, engine="h5netcdf")
        version = int(tree.attrs["psychobayes_format"])
        stored = _extract_contents(tree, version)
    except FileNotFoundError, PermissionError, DataError:
        raise
    except (OSError, RuntimeError, LookupError, ValueError, TypeError) as error:
        raise DataError(f"{path} is damaged, or is not a file from fit.save(): {error}") from error
    try:
        contents = decode_contents(stored, version)
    except DataError as error:
        raise DataError(
            f"{path} does not match file format {version}: {error}. Restore the file from a "
            "backup, or fit the model again."
        ) from None
    if contents["added_terms"] is not None:
        tree["posterior"].attrs[RECORD_ATTRIBUTE] = contents["added_terms"].to_json()
    tree.attrs = {}
    tree = _rename_group(tree.drop_nodes("persons", errors="ignore"), _AUXILIARY_GROUP, "working")
    return tree, contents["model_spec"], contents["persons"], contents["sampling_result"]


def decode_contents(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """Migrate and validate a file's contents. A `DataError` names keys as that file has them."""
    from pydantic import ValidationError

    from psychobayes.results.storage.schema import FileRecord

    migrated = migrate_format_1(stored) if version == 1 else stored
    try:
        return FileRecord.decode(migrated)
    except ValidationError as error:
        problems = []
        for detail in error.errors():
            key_path = format_path(find_original_path(detail["loc"], migrated, stored))
            message = f"{detail['msg']} (got {reprlib.repr(detail['input'])})"
            problems.append(f"{key_path}: {_ERROR_MESSAGES.get(detail['type'], message)}")
        raise DataError(listing(problems)) from None


def _extract_contents(tree: xr.DataTree, version: int) -> dict[str, Any]:
    """Parse the parts of a file that the schema covers, without interpreting their keys."""
    names = ["description", "record"] if version == 1 else ["model_spec", "sampling_result"]
    contents = {name: json.loads(tree.attrs[name]) for name in names}
    if version > 1:
        contents["added_terms"] = json.loads(tree["posterior"].attrs.pop("added_terms", "null"))
    contents["persons"] = None
    if "persons" in tree.children:
        contents["persons"] = _parse_persons_group(tree["persons"].dataset)
    return contents


def _rename_group(tree: xr.DataTree, old_name: str, new_name: str) -> xr.DataTree:
    if old_name not in tree.children:
        return tree
    tree[new_name] = tree[old_name].to_dataset()
    return tree.drop_nodes(old_name)


def _validate_file(path: Path) -> None:
    """Check the format version, and the checksums that files have from version 2."""
    import h5py

    remedy = "Restore the file from a backup, or fit the model again."
    if has_mismatched_trailer(path):
        raise DataError(f"{path} is damaged: the file's checksum does not match. {remedy}")
    with h5py.File(path) as file:
        if "psychobayes_format" not in file.attrs:
            raise DataError(f"{path} is not a file from fit.save(). Try arviz.from_netcdf.")
        version = np.asarray(file.attrs["psychobayes_format"]).item()
        if version > FORMAT_VERSION:
            raise DataError(
                f"{path} has format {version}, and this psychobayes reads up to "
                f"{FORMAT_VERSION}. Upgrade psychobayes."
            )
        if version == 1 and CHECKSUM_ATTRIBUTE not in file.attrs:
            return
        if corrupt_entries := find_corrupt_entries(file):
            raise DataError(
                f"{path} is damaged: the checksum does not match for {listing(corrupt_entries)}. "
                f"{remedy}"
            )


def _build_persons_group(arrays: dict[str, Any]) -> xr.Dataset:
    import xarray as xr

    index = arrays.pop("ids")
    variables = {
        name: (("row", _COLUMN_DIMENSIONS[name]) if array.ndim == 2 else ("row",), array)
        for name, array in arrays.items()
    }
    variables["ids"] = (("byte",), np.frombuffer(_encode_ids(index).encode(), np.uint8))
    return xr.Dataset(variables, attrs={"id_names": json.dumps(list(index.names), default=str)})


def _parse_persons_group(persons: xr.Dataset) -> dict[str, Any]:
    arrays = {str(name): variable.to_numpy() for name, variable in persons.data_vars.items()}
    index = _decode_ids(arrays["ids"].tobytes().decode())
    return arrays | {"ids": index.set_names(json.loads(persons.attrs["id_names"]))}


def _encode_ids(index: pd.Index) -> str:
    """The ids as JSON; as text, with a warning, if they would not come back as they are."""
    index = index.set_names([f"level{n}" for n in range(index.nlevels)])
    levels = index.to_frame(index=False)
    with contextlib.suppress(ValueError, OverflowError, NotImplementedError, TypeError):
        text = levels.to_json(orient="table", index=False, date_unit="ns", double_precision=15)
        if _decode_ids(text).tolist() == index.tolist():
            return text
    warnings.warn(
        "The file cannot hold person ids of this type, so it has them as text.", stacklevel=5
    )
    return levels.map(str).to_json(orient="table", index=False)


def _decode_ids(text: str) -> pd.Index:
    levels = pd.read_json(io.StringIO(text), orient="table")
    return levels.set_index(list(levels.columns)).index
