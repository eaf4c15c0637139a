"""Persons in blocks, which do not depend on who works on them."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from psychobayes._util.parallel import MOST_THREADS, Workers, usable_cores
from psychobayes.data import Sample

BLOCK = 8192  # persons


def in_blocks(
    function: Callable, target: tuple, cores: int | None, client: Any, sample: Sample, *more: Any
) -> Iterator[tuple[Sample, Any]]:
    """Each block, with ``function(target, block, number, *more)``. ``target[0]`` is a scorer."""
    count = usable_cores(cores, client)
    count = count if cores or client is not None else min(count, MOST_THREADS)
    if target[0].splits_persons:
        ends = _ends(sample, bool(target[0].layout.description.cluster))
    else:
        ends = [0, len(sample)]
    taken = (sample.take(np.arange(*pair)) for pair in itertools.pairwise(ends))
    blocks, again = itertools.tee(replace(b, clusters=pd.factorize(b.clusters)[0]) for b in taken)
    with threadpool_limits(1), Workers(target, min(count, len(ends) - 1), client, True) as workers:
        yield from zip(again, workers.map(function, ((b, n, *more) for n, b in enumerate(blocks))))


def _ends(sample: Sample, clustered: bool) -> list[int]:
    """A block ends only where no cluster goes on."""
    ends, clusters = np.arange(1, len(sample) + 1), pd.factorize(sample.clusters)[0]
    if clustered:
        last = np.zeros(clusters.max() + 1, int)
        np.maximum.at(last, clusters, ends)
        ends = ends[np.maximum.accumulate(last[clusters]) == ends]
    inner = ends[np.searchsorted(ends, range(BLOCK, len(sample), BLOCK))]
    return np.unique([0, *inner, ends[-1]]).tolist()
