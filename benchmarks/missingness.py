"""Show the bias of ignoring gaps that depend on what is missing, and that `Missingness` removes it.

A cell is the mean of the posterior means over the replications, with its standard error.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import psychobayes as pb
from benchmarks.table import print_header, print_row

ITEMS, WAVES = [f"q{n}" for n in range(1, 9)], ["y1", "y2", "y3", "y4"]
# The model, how answering depends on it, the truth, and the parameter to watch
CASES = {
    "The less able omit more": (
        pb.IRT("ability", ITEMS, "rasch"),
        pb.Missingness(ITEMS),
        {"difficulty": 0.0, "variance": [1.5, 2.5], "correlation": 0.8},
        "difficulty[q1]",
    ),
    "High scorers drop out": (
        pb.Growth(WAVES),
        pb.Missingness(WAVES[2:], on="value"),
        {"mean": [0, 0.5], "variance": [1, 0.25], "correlation": 0.2, "residual_variance": 0.5}
        | {"discrimination": -1.0, "intercept[y3 answered]": 2.0, "intercept[y4 answered]": 2.0},
        "mean[slope]",
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.missingness", description=__doc__)
    parser.add_argument("--persons", type=int, default=2000)
    parser.add_argument("--replications", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore", pb.ConvergenceWarning)  # short chains suffice for a mean
    print_header("Missingness", ["Case", "Parameter", "Truth", "Gaps ignored", "Gaps modelled"])
    for case, (module, missingness, truth, name) in CASES.items():
        design, found = pb.Model(None, module, missingness), []
        for seed in range(options.replications):
            simulation = design.simulate(options.persons, truth, seed=seed)
            models = pb.Model(simulation.data, module), design.with_data(simulation.data)
            fits = (model.fit(draws=250, chains=2, seed=seed, progress=False) for model in models)
            # Items of equal difficulty have less error together than one has alone.
            same = [name.replace("q1", item) for item in ITEMS]
            found.append([np.mean(fit.draws(list(set(same))).to_numpy()) for fit in fits])
        means = pd.DataFrame(found)
        cells = (f"{mean:.3f} ({se:.3f})" for mean, se in zip(means.mean(), means.sem()))
        print_row([case, name, f"{simulation.parameters[name]:g}", *cells])


if __name__ == "__main__":
    main()
