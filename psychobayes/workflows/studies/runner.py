"""Runs conditions times replications, each with a seed of its own."""

import contextlib
import io
import itertools
import json
import os
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from psychobayes._util.parallel import Workers, one_of_many, usable_cores
from psychobayes.errors import (
    ConvergenceWarning,
    ModelError,
    check_whole,
    collected_doubts,
    listing,
)
from psychobayes.workflows.studies.checkpoints import Folder, digest
from psychobayes.workflows.studies.results import DONE, FAILED, INTERRUPTED, UNCONVERGED, Study

type Conditions = Mapping[str, Iterable[Any]] | pd.DataFrame | None

_HERE = (os.path.dirname(__file__),)  # warnings point at the caller
_RESERVED = ("replication", "status", "message", "seconds", "measure", "rng")


def run(
    replicate: Callable[..., Any],
    conditions: Conditions = None,
    replications: int = 100,
    *,
    seed: int = 0,
    paired: Sequence[str] = (),
    folder: str | os.PathLike[str] | None = None,
    cores: int | None = None,
    client: Any = None,
    progress: bool = True,
) -> Study:
    """Call ``replicate(rng, **condition)`` for each replication of each condition.

    A mean over R replications has the Monte Carlo error SD / sqrt(R) (Morris, White & Crowther
    2019). One that fails or does not converge is counted and shown. An interrupt keeps the rest.

    Parameters
    ----------
    replicate
        Simulates, fits and measures, with ``rng`` as every ``seed=``. It returns a number, a dict
        or Series of them, or a DataFrame whose index and text columns label its numbers.
    conditions
        A dict of each factor's levels, which are crossed; or a DataFrame with one row a condition.
    seed
        With the condition and the replication's number, it sets ``rng``. Workers have no part.
    paired
        Factors that leave ``rng`` alone, so that their levels meet the same data.
    folder
        Keeps each finished replication. The same call then resumes, also with more replications or
        conditions, and tries failed ones again.
    cores, client
        The number of local processes, by default all; or a Dask client.

    Examples
    --------
    >>> study = run(lambda rng, n: rng.normal(size=n).mean(), {"n": [4, 400]}, 50, cores=1)
    >>> study.summary()["mc_error"].round(2).tolist()
    [0.07, 0.01]
    """
    cells, cores = crossed(conditions), usable_cores(cores, client)
    paired = [paired] if isinstance(paired, str) else paired
    check_whole("replications", replications, 1)
    check_whole("seed", seed, 0)
    if unknown := set(paired) - set(cells[0]):
        raise ModelError(f"paired= names {listing(unknown)}, which is not among the conditions.")
    kept = None if folder is None else Folder(folder, replicate, seed, paired)
    # Replication by replication, so that a study cut short has some of every condition.
    jobs = [(cell, n + 1) for n in range(replications) for cell in cells]
    found = [kept and kept.read(*job) for job in jobs]
    left = [n for n, frame in enumerate(found) if frame is None]
    with (
        contextlib.suppress(KeyboardInterrupt),
        tqdm(
            desc="Replications",
            total=len(jobs),
            initial=len(jobs) - len(left),
            disable=not progress,
        ) as bar,
        Workers((replicate, int(seed), paired), min(cores, len(left)), client) as workers,
    ):
        for n, result in workers.each(_replicate, [jobs[n] for n in left]):
            if isinstance(result, BaseException):
                result = _packed(pd.DataFrame(), FAILED, f"Its worker died: {result!r}", np.nan)
            found[left[n]] = frame = pd.read_parquet(io.BytesIO(result))
            if kept and frame.attrs["status"] != FAILED:
                kept.write(*jobs[left[n]], result)
            bar.update()
    return _collected(jobs, found, cells)


def crossed(conditions: Conditions) -> list[dict[str, Any]]:
    if isinstance(conditions, pd.DataFrame):
        cells = conditions.to_dict("records")
    elif isinstance(conditions, Mapping | None):
        levels = {
            name: own if isinstance(own, Iterable) and not isinstance(own, str) else [own]
            for name, own in (conditions or {}).items()
        }
        cells = [dict(zip(levels, own)) for own in itertools.product(*levels.values())]
    else:
        raise ModelError("conditions= takes a dict such as {'n': [200, 1000]}, or a DataFrame.")
    if not cells:
        raise ModelError("conditions= has a factor without levels.")
    for cell in cells:
        for name, level in cell.items():
            cell[name] = level = level.item() if isinstance(level, np.generic) else level
            if not isinstance(name, str) or name in _RESERVED:
                raise ModelError(f"A condition cannot be named {name!r}. Rename it.")
            if not isinstance(level, str | int | float) or level != level:
                raise ModelError(
                    f"The levels of {name!r} must be numbers or text, not {level!r}. Use labels, "
                    "and look them up in your function."
                )
    if len({tuple(cell.values()) for cell in cells}) < len(cells):
        raise ModelError("conditions= has the same condition twice.")
    return cells


def _replicate(target: tuple, cell: dict[str, Any], number: int) -> bytes:
    """As Parquet, so that a result is the same whether or not it comes from the folder."""
    (replicate, seed, paired), began = target, time.perf_counter()
    own = {name: level for name, level in cell.items() if name not in paired}
    rng = np.random.default_rng([seed, number, int(digest(json.dumps(own, sort_keys=True)), 16)])
    try:
        with one_of_many(), collected_doubts() as doubts:
            frame = _as_frame(replicate(rng, **cell))
        if clash := {*frame.columns} & {*cell, *_RESERVED}:
            raise ModelError(f"The function returns {listing(clash)}, which the study has itself.")
        status = UNCONVERGED if doubts else DONE
        return _packed(frame, status, " ".join(doubts), time.perf_counter() - began)
    except Exception as error:
        message = "".join(traceback.format_exception_only(error)).strip()
        place = traceback.extract_tb(error.__traceback__)[-1]
        message += f" (line {place.lineno} of {place.name})"
        return _packed(pd.DataFrame(), FAILED, message, time.perf_counter() - began)


def _as_frame(result: Any) -> pd.DataFrame:
    if isinstance(result, int | float | np.number | np.bool_):
        result = {"value": result}
    if isinstance(result, Mapping | pd.Series):
        result = pd.DataFrame([dict(result)])
    if not isinstance(result, pd.DataFrame):
        raise ModelError(
            f"The function must return a number, dict, Series or DataFrame, not {type(result)}."
        )
    if result.index.names == [None] and not np.array_equal(result.index, range(len(result))):
        result = result.rename_axis("label")
    named = [name for name in result.index.names if name is not None]
    frame = (result.reset_index(named) if named else result).reset_index(drop=True)
    frame = frame.rename(columns=str)
    numbers = frame.select_dtypes(["number", "bool"]).columns
    text = [name for name in frame if name not in numbers and frame[name].notna().any()]
    frame.attrs = {"labels": [*map(str, named), *text]}
    return frame


def _packed(frame: pd.DataFrame, status: str, message: str, seconds: float) -> bytes:
    frame.attrs |= {"status": status, "message": message, "seconds": seconds}
    return frame.to_parquet(write_page_checksum=True)


def _collected(jobs: list[tuple], found: list[Any], cells: list[dict[str, Any]]) -> Study:
    order = sorted(range(len(jobs)), key=lambda n: n % len(cells))
    records, frames, labels = [], [], dict[str, None]()
    for (cell, number), frame in ((jobs[n], found[n]) for n in order):
        frame = pd.DataFrame() if frame is None else frame
        record, frame.attrs = {"status": INTERRUPTED, "message": ""} | frame.attrs, {}
        labels |= dict.fromkeys(record.pop("labels", ()))
        records.append(cell | {"replication": number} | record)
        frames.append(frame)
    outcomes = pd.DataFrame(records, columns=[*cells[0], *_RESERVED[:4]])
    if not any(map(len, frames)):
        raise ModelError(f"No replication gave a result. {outcomes.message.iloc[0]}")
    owners = outcomes.iloc[np.repeat(outcomes.index, list(map(len, frames))), :-2]
    rows = pd.concat([frame for frame in frames if len(frame)], ignore_index=True)
    study = Study(owners.reset_index(drop=True).join(rows), outcomes, list(cells[0]), list(labels))
    if lost := outcomes.status.isin([FAILED, INTERRUPTED]).sum():
        warnings.warn(
            f"{lost} of {len(jobs)} replications gave no result: see .outcomes.",
            skip_file_prefixes=_HERE,
        )
    if doubtful := outcomes.status.eq(UNCONVERGED).sum():
        message = f"{doubtful} of {len(jobs)} replications did not converge: see .outcomes."
        warnings.warn(message, ConvergenceWarning, skip_file_prefixes=_HERE)
    return study
