"""Time plausible values on their way to Parquet, beside TAM's tam.pv if Rscript has it."""

import argparse
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd

import psychobayes as pb
from benchmarks.data import simulate
from benchmarks.table import print_header, print_row

FITTED = 5000
TAM = """
arguments <- commandArgs(TRUE)
model <- TAM::tam.mml.2pl(read.csv(arguments[1]), verbose = FALSE)
used <- system.time(TAM::tam.pv(model, nplausible = as.integer(arguments[2]), verbose = FALSE))
cat("", used[["user.self"]] + used[["sys.self"]])
"""


def row(name: str, persons: int, sets: int, cpu: float, *more: str) -> None:
    print_row([name, f"{persons:,} x {sets}", f"{cpu:.1f}", f"{persons * sets / cpu:,.0f}", *more])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plausible", description=__doc__)
    parser.add_argument("--persons", type=int, default=500_000)
    parser.add_argument("--sets", type=int, default=500)
    options = parser.parse_args()
    data = pd.DataFrame(simulate("2pl", options.persons, 40, 1).astype("int8")).add_prefix("y")
    fit = pb.Model(data[:FITTED], pb.IRT("t", data.columns)).fit(seed=1, progress=False)
    fit.plausible_values(1)  # loads the loops
    columns = ["Program", "Values", "CPU s", "Values a CPU second", "Wait s", "Peak MB"]
    print_header("Plausible values of 40 items", columns)
    with tempfile.TemporaryDirectory() as folder:
        cpu, wait = time.process_time(), time.perf_counter()
        fit.write_plausible_values(Path(folder, "values.parquet"), options.sets, data, seed=1)
        cpu, wait = time.process_time() - cpu, time.perf_counter() - wait
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3  # on Linux
        row("psychobayes", len(data), options.sets, cpu, f"{wait:.0f}", f"{peak:,.0f}")
        cpu = time.process_time()
        fit.write_plausible_values(Path(folder, "values.parquet"), 50, seed=1)
        row("psychobayes", len(data[:FITTED]), 50, time.process_time() - cpu, "", "")
        data[:FITTED].to_csv(path := Path(folder, "answers.csv"), index=False)
        try:
            printed = subprocess.check_output(["Rscript", "-e", TAM, path, "50"], text=True)
        except FileNotFoundError, subprocess.CalledProcessError:
            return print("TAM did not run. It needs R, with TAM and MASS.")
        row("TAM", len(data[:FITTED]), 50, float(printed.split()[-1]), "", "")


if __name__ == "__main__":
    main()
