"""How the time of a factor model grows with the persons, when the data are complete."""

import time

import numpy as np
import pandas as pd

import psychobayes as pb
from benchmarks.data import simulate_factors
from benchmarks.implementations.linear_models import MODELS
from benchmarks.implementations.ours import SETTINGS
from benchmarks.table import print_header, print_row

REPEATS = 3


def timed(persons: int, seed: int) -> tuple[float, float, bool]:
    """The seconds of `Model(...)` and of `model.fit`, and whether the fit converged."""
    spec = MODELS["cfa"]
    frame = pd.DataFrame(simulate_factors(persons, seed), columns=spec.items)
    began = time.perf_counter()
    model = pb.Model(frame, pb.Syntax(spec.syntax()))
    built = time.perf_counter()
    fit = model.fit(seed=seed, **SETTINGS)
    return built - began, time.perf_counter() - built, fit.converged


def sem_scaling(sizes: tuple[int, ...], seed: int) -> None:
    columns = ["Persons", "Model(...) s", "model.fit s", "Fit / first row's", "Converged"]
    print_header(f"Scaling of psychobayes: cfa, 9 items, wall time, median of {REPEATS}", columns)
    timed(sizes[0], seed)  # so that the first row is not charged for loading kernels
    # The sizes take turns, so that a change in the machine's load falls on all of them.
    runs = np.array([[timed(persons, seed + n) for persons in sizes] for n in range(REPEATS)])
    building, fitting = np.median(runs[..., :2], axis=0).T
    for n, persons in enumerate(sizes):
        times = (f"{value:.2f}" for value in (building[n], fitting[n], fitting[n] / fitting[0]))
        print_row([f"{persons:,}", *times, f"{runs[:, n, 2].sum():.0f} of {REPEATS}"])
