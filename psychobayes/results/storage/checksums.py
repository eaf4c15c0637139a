"""SHA-256 checksums of the datasets and root attributes of an HDF5 file.

They cover the stored values, so they do not depend on how a version of xarray decodes them, and
they outlast tools that rewrite the file. A trailer after the HDF5 data has the checksum of all
bytes before it. It is verified first, because libhdf5 can loop forever on a corrupt string heap.
"""

from __future__ import annotations

import hashlib
import json
import math
import mmap
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import h5py

CHECKSUM_ATTRIBUTE = "checksums"
_TRAILER_MARKER = b"psychobayes-sha256:"
_TRAILER_SIZE = len(_TRAILER_MARKER) + hashlib.sha256().digest_size


def add_checksums(path: Path, attribute_names: Iterable[str]) -> None:
    """Store a JSON object that maps ``/group/dataset`` and ``@attribute`` to a hex digest.

    Then append the trailer.
    """
    import h5py

    with h5py.File(path, "r+") as file:
        names: list[str] = []
        file.visit(names.append)
        keys = [f"@{name}" for name in attribute_names]
        keys += [f"/{name}" for name in names if isinstance(file[name], h5py.Dataset)]
        file.attrs[CHECKSUM_ATTRIBUTE] = json.dumps({key: _hash_entry(file, key) for key in keys})
    with path.open("r+b") as stream:
        digest = hashlib.file_digest(stream, "sha256").digest()
        stream.write(_TRAILER_MARKER + digest)


def has_mismatched_trailer(path: Path) -> bool:
    """Whether the file ends in a checksum that its other bytes do not have."""
    if path.stat().st_size <= _TRAILER_SIZE:
        return False
    with (
        path.open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content,
        memoryview(content)[:-_TRAILER_SIZE] as body,
    ):
        trailer = content[-_TRAILER_SIZE:]
        if not trailer.startswith(_TRAILER_MARKER):
            return False
        return trailer != _TRAILER_MARKER + hashlib.sha256(body).digest()


def find_corrupt_entries(file: h5py.File) -> list[str]:
    """The keys whose values are absent or differ from their checksums."""
    checksums = json.loads(file.attrs[CHECKSUM_ATTRIBUTE])
    return [key for key, checksum in checksums.items() if _hash_entry(file, key) != checksum]


def _hash_entry(file: h5py.File, key: str) -> str | None:
    entry = file.attrs.get(key[1:]) if key.startswith("@") else file.get(key)
    if entry is None:
        return None
    if isinstance(entry, str):
        return hashlib.sha256(entry.encode(errors="surrogateescape")).hexdigest()
    digest = hashlib.sha256(json.dumps(entry.shape).encode())
    if entry.ndim > 2 and math.prod(entry.shape):  # one chain at a time, to limit the memory
        for index in range(entry.shape[0]):
            digest.update(_serialize_array(entry[index]))
    else:
        digest.update(_serialize_array(entry[()]))
    return digest.hexdigest()


def _serialize_array(values: Any) -> bytes:
    """Numbers as little-endian bytes in C order, and strings as null-terminated bytes."""
    array = np.asarray(values)
    if array.dtype == object:
        return b"".join(text + b"\0" for text in array.flat)
    return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
