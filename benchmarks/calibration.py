"""Simulation-based calibration of ten kinds of model under their default priors, and a wrong one.

Small samples leave the priors a large part, and the posteriors far from normal.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import psychobayes as pb
from benchmarks.table import print_header, print_row

PERSONS = 100
ROWS = np.arange(PERSONS)
DESIGN = pd.DataFrame(
    {"group": ROWS % 2, "school": ROWS // 5, "x": np.linspace(-1, 1, 5)[ROWS % 5]}
)
Q_MATRIX = pd.DataFrame({"add": [1, 1, 0, 0, 1, 1], "carry": [0, 0, 1, 1, 1, 0]}, list("abcdef"))


def items(count: int) -> list[str]:
    return list("abcdefghijkl"[:count])


def of_items(*modules: object, categories: int = 2, priors: dict | None = None) -> pb.Model:
    """Random answers give the items their categories, and the design its groups and clusters."""
    answers = np.random.default_rng(0).integers(categories, size=(PERSONS, 12))
    return pb.Model(DESIGN.join(pd.DataFrame(answers, columns=items(12))), *modules, priors=priors)


def factor_model(*modules: object) -> pb.Model:
    """Its default priors have the units of these data."""
    return pb.Model(pb.datasets.load("holzinger_swineford").iloc[::3], *modules)


MODELS: dict[str, Callable[[], pb.Model]] = {
    "2pl": lambda: of_items(pb.IRT("t", items(10))),
    "3pl": lambda: of_items(pb.IRT("t", items(5), "3pl")),
    "graded": lambda: of_items(pb.IRT("t", items(4), "graded"), categories=4),
    "cfa": lambda: factor_model(pb.Syntax("f =~ x1 + x2 + x3; g =~ x4 + x5 + x6")),
    "groups": lambda: of_items(pb.IRT("t", items(6)), pb.Groups("group", equal="scalar")),
    "lca": lambda: of_items(pb.LatentClass("type", items(5), classes=2)),
    "dina": lambda: of_items(pb.Diagnostic("skills", Q_MATRIX)),
    "mixture": lambda: of_items(
        pb.IRT("t", items(6), "rasch"), pb.Mixture("type", classes=2, varying=["difficulty"])
    ),
    "multilevel": lambda: of_items(
        pb.IRT("t", items(5), "rasch"), pb.Regression("t ~ x + (1 | school)")
    ),
    "blocked": lambda: of_items(
        pb.Factor("t", list("abc"), ordered=True, identify="variance"),
        pb.Factor("u", list("def"), ordered=True, identify="variance"),
        categories=3,
        priors={"loading": pb.Prior("LogNormal", mu=0, sigma=0.3)},
    ),
    "wrong-prior": lambda: of_items(
        pb.IRT("t", items(10)), priors={"intercept": pb.Prior("Normal", mu=0, sigma=1)}
    ),
}


def study_of(name: str, options: argparse.Namespace) -> pb.studies.Calibration:
    model = MODELS[name]()
    return pb.studies.calibration(
        model,
        options.replications,
        truth=MODELS["2pl"]() if name == "wrong-prior" else None,
        sampler="blocked" if name == "blocked" else "auto",
        **({"chains": 1, "ranked": 19} if name in ("3pl", "dina", "blocked") else {"chains": 2}),
        draws=250,
        seed=options.seed,
        folder=options.folder and options.folder / name,
        cores=options.cores,
        progress=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("models", nargs="*", choices=MODELS, metavar="model")
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cores", type=int)
    parser.add_argument("--folder", type=Path, help="keeps the replications, and the figures")
    options = parser.parse_args()
    columns = ["Model", "Quantities", "Not converged", "Failed", "90% coverage"]
    columns += ["p of the log-likelihood", "Least adjusted p", "For", "Uniform", "Minutes"]
    print_header(f"{options.replications} replications", columns)
    for name in options.models or MODELS:
        with warnings.catch_warnings(action="ignore"):  # the table has the counts
            began, study = time.perf_counter(), study_of(name, options)
        table, counts = study.summary(), study.counts().sum()
        cells = [name, len(table), counts["not converged"], counts["failed"]]
        cells += [f"{table.coverage.mean():.1%}", f"{table.p_value['log-likelihood']:.2g}"]
        cells += [f"{table.adjusted.min():.2g}", table.p_value.idxmin()]
        cells += ["yes" if study.uniform else "no", f"{(time.perf_counter() - began) / 60:.1f}"]
        print_row(list(map(str, cells)))
        if options.folder:
            study.plot().savefig(options.folder / f"{name}.png")


if __name__ == "__main__":
    main()
