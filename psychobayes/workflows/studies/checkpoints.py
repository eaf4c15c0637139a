"""A study's finished replications on disk, and the check that they are this study's."""

import dis
import functools
import hashlib
import inspect
import io
import json
import os
import sys
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from psychobayes.errors import DataError, ModelError
from psychobayes.results.storage import replacing
from psychobayes.workflows.protocols import StudyModel

FORMAT_VERSION = 1


class Folder:
    """``study.json``, and one Parquet file a replication."""

    def __init__(
        self, path: str | os.PathLike[str], replicate: Callable, seed: int, paired: Sequence[str]
    ) -> None:
        self.path = Path(path).expanduser()
        self.path.mkdir(parents=True, exist_ok=True)
        design = digest(repr(_essence(replicate, frozenset())))
        own = {"format": FORMAT_VERSION, "design": design, "seed": int(seed), "paired": [*paired]}
        record = self.path / "study.json"
        try:
            before = json.loads(record.read_text()) if record.exists() else own
        except ValueError as error:
            raise DataError(
                f"{record} is damaged ({error}). Restore it, or pass a new directory as folder=."
            ) from None
        if before != own and any(self.path.glob("replication-*.parquet")):
            what = "seed" if before.get("seed") != seed else "function, model or settings"
            raise ModelError(
                f"{self.path} holds a study with another {what}. Give a new folder, or delete that "
                "one."
            )
        with replacing(record) as draft:
            draft.write_text(json.dumps(own))

    def read(self, cell: dict[str, Any], number: int) -> pd.DataFrame | None:
        """The stored replication, or None if it is absent or corrupt and must be run again."""
        file = self._file(cell, number)
        if not file.exists():
            return None
        content = io.BytesIO(file.read_bytes())
        try:
            return pd.read_parquet(content, page_checksum_verification=True)
        except (OSError, ValueError) as error:
            warnings.warn(f"{file} is damaged, so it is computed again: {error}", stacklevel=3)
            return None

    def write(self, cell: dict[str, Any], number: int, parquet: bytes) -> None:
        with replacing(self._file(cell, number)) as draft:
            draft.write_bytes(parquet)

    def _file(self, cell: dict[str, Any], number: int) -> Path:
        return (
            self.path / f"replication-{digest(json.dumps(cell, sort_keys=True))}-{number}.parquet"
        )


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[
        :16
    ]


def _essence(x: Any, within: frozenset[int]) -> Any:
    """What a result can depend on, without what differs between processes, such as addresses."""
    if id(x) in within:
        return None
    inner = functools.partial(_essence, within=within | {id(x)})
    match x:
        case str() | bytes() | int() | float() | np.generic() | range() | os.PathLike() | None:
            return repr(x)
        case StudyModel():
            return inner([x._modules, x._priors, x._sample])
        case pd.DataFrame() | pd.Series() | pd.Index():
            rows = pd.util.hash_pandas_object(x).to_numpy()
            return inner([rows, list(getattr(x, "columns", ()))])
        case np.ndarray():
            return inner(x.tolist()) if x.dtype == object else (x.shape, digest(x.tobytes()))
        case Mapping():
            return inner(list(x.items()))
        case list() | tuple():
            return list(map(inner, x))
        case set() | frozenset():
            return sorted(map(repr, map(inner, x)))
        case functools.partial():
            return inner([x.func, x.args, x.keywords])
        case types.MethodType():
            return inner([x.__func__, x.__self__])
        case types.CodeType():
            return inner([x.co_code, x.co_names, x.co_consts])
        case types.FunctionType() if _is_users(x.__module__):
            names, attributes = _names(x.__code__)
            used = [x.__globals__[name] for name in names if name in x.__globals__]
            used += [cell.cell_contents for cell in x.__closure__ or ()]
            modules = (m for m in used if isinstance(m, types.ModuleType) and _is_users(m.__name__))
            reached = [vars(module).get(name) for module in modules for name in attributes]
            return inner([x.__code__, x.__defaults__, x.__kwdefaults__, used, reached])
        case type() if _is_users(x.__module__):
            own = {k: v for k, v in vars(x).items() if k[0] != "_" or inspect.isfunction(v)}
            return inner([x.__name__, x.__bases__, own])
        case type() | types.ModuleType() | types.FunctionType() | types.BuiltinFunctionType():
            return x.__name__
    # Private attributes are mostly caches, but those of a fit or an anchor hold its values.
    kept = ("_values", "__wrapped__")
    own = {k: v for k, v in getattr(x, "__dict__", {}).items() if k in kept or k[0] != "_"}
    return inner([type(x), own])


def _is_users(module: str | None) -> bool:
    """Whether its code is liable to be edited, as that of an installed package is not."""
    package = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    installed = package in sys.stdlib_module_names or "-packages" in file
    return package != "psychobayes" and not installed


def _names(code: types.CodeType) -> tuple[list[str], list[str]]:
    """The globals that some code reads, and all the names that it uses."""
    steps = dis.get_instructions(code)
    read = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    every = list(code.co_names)
    for more in (_names(own) for own in code.co_consts if isinstance(own, types.CodeType)):
        read, every = read + more[0], every + more[1]
    return read, every
