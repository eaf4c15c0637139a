"""Fit the tests' class and mixed models to data simulated from them, and compare with the truth.

z is (posterior mean - truth) / posterior SD. Its root mean square should be near 1, and 95% of
the intervals should cover. Exits with 1 if a fit does not converge.
"""

import argparse
import sys
import time
import warnings

import numpy as np
import pandas as pd

import psychobayes as pb
from benchmarks.table import print_header, print_row
from tests.support import class_oracles, mixed_models

SETS = {"classes": class_oracles.CASES, "mixed": mixed_models.CASES}


def recovered(case: str, persons: int | None, seed: int) -> tuple[pd.DataFrame, pb.Fit, float]:
    if case in mixed_models.CASES:
        model, simulation = mixed_models.CASES[case].simulate(persons, seed)
    else:
        model, _, simulation = class_oracles.simulated(case, persons or 1500, seed)
    began = time.perf_counter()
    fit = model.fit(seed=seed, progress=False)
    seconds = time.perf_counter() - began
    table = fit.summary().loc[model.parameters.query("status == 'free'").index]
    table = table[table.index.isin(simulation.parameters.index)]
    return table.assign(truth=simulation.parameters), fit, seconds


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recovery", description=__doc__)
    known = [case for cases in SETS.values() for case in cases]
    parser.add_argument("--cases", nargs="+", choices=[*SETS, *known], default=list(SETS))
    parser.add_argument("--persons", type=int, help="by default, 400 to 2,000 as suits the model")
    parser.add_argument("--replications", type=int, default=3)
    options, passed = parser.parse_args(), True
    warnings.simplefilter("ignore", pb.ConvergenceWarning)  # the table reports it
    columns = ["Estimates", "RMS z", "Largest z", "Coverage", "Converged", "Sampler", "Seconds"]
    print_header("Recovery", ["Model", *columns])
    for case in (case for name in options.cases for case in SETS.get(name, [name])):
        seeds = range(options.replications)
        tables, fits, seconds = zip(*(recovered(case, options.persons, seed) for seed in seeds))
        table, converged = pd.concat(tables), sum(fit.converged for fit in fits)
        z = (table["mean"] - table.truth) / table.sd
        covered = table.truth.between(table.lower, table.upper).mean()
        sizes = f"{np.sqrt((z**2).mean()):.2f}", f"{z.abs().max():.1f}", f"{covered:.0%}"
        how = ", ".join(dict.fromkeys(fit.sampler for fit in fits)), f"{np.median(seconds):.0f}"
        print_row([case, str(len(z)), *sizes, f"{converged} of {len(fits)}", *how])
        passed &= converged == len(fits)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
