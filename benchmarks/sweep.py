"""Time every public call on data of many shapes, each case in a new process under a memory cap.

Fits use the defaults on 2 cores. A dash is a call that does not apply to the model.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import psychobayes as pb
from benchmarks.table import print_header, print_row

CAP = 6 * 2**30  # bytes of data, for each process
RNG = np.random.default_rng(7)


def answers(persons: int, items: int, shift: Any = 0) -> pd.DataFrame:
    theta = (shift + RNG.normal(size=persons))[:, None]
    chances = expit(RNG.lognormal(0, 0.3, items) * (theta - RNG.normal(size=items)))
    return pd.DataFrame(1 * (RNG.random(chances.shape) < chances)).add_prefix("q")


def irt(persons: int, items: int) -> Callable[[], pb.Model]:
    frame = answers(persons, items)
    return lambda: pb.Model(frame, pb.IRT("t", frame.columns))


def sparse(persons: int, items: int, each: int) -> Callable[[], pb.Model]:
    full = answers(persons, items).to_numpy()
    person = np.arange(persons).repeat(each)
    item = RNG.random((persons, items)).argsort(axis=1)[:, :each].ravel()
    rows = pd.DataFrame({"person": person, "item": item, "right": full[person, item]})

    def build() -> pb.Model:
        data = pb.Responses.from_long(rows, "person", "item", "right")
        return pb.Model(data, pb.IRT("t", data.items))

    return build


def groups(persons: int, count: int) -> Callable[[], pb.Model]:
    group = np.arange(persons) % count
    frame = answers(persons, 15, RNG.normal(0, 0.5, count)[group])
    modules = pb.IRT("t", frame.columns), pb.Groups("group", equal="scalar")
    return lambda: pb.Model(frame.assign(group=group), *modules)


def factors(persons: int, count: int, each: int) -> Callable[[], pb.Model]:
    theta = RNG.normal(size=(persons, count)) + 0.6 * RNG.normal(size=(persons, 1))
    frame = pd.DataFrame(theta.repeat(each, axis=1) + RNG.normal(size=(persons, count * each)))
    names = frame.columns.to_numpy().reshape(count, each)
    return lambda: pb.Model(frame, *(pb.Factor(f"f{n}", own) for n, own in enumerate(names)))


def classes(persons: int, items: int) -> Callable[[], pb.Model]:
    chances = RNG.uniform(0.1, 0.9, (3, items))[RNG.integers(3, size=persons)]
    frame = pd.DataFrame(1 * (RNG.random(chances.shape) < chances))
    return lambda: pb.Model(frame, pb.LatentClass("type", frame.columns, classes=3))


CASES: dict[str, tuple] = {
    "200x5": (irt, 200, 5),
    "200x300": (irt, 200, 300),
    "5000x30": (irt, 5000, 30),
    "50000x30": (irt, 50_000, 30),
    "sparse": (sparse, 5000, 300, 15),
    "groups": (groups, 5000, 50),
    "cfa": (factors, 50_000, 6, 5),
    "lca": (classes, 50_000, 15),
}


def calls(model: pb.Model, fit: pb.Fit, folder: Path) -> dict[str, Callable[[], Any]]:
    values: list[pd.DataFrame] = []
    plain = "summary diagnostics scores classify ppmc criteria reliability item_table score_table"
    plain += " fit_indices residual_correlations modifications sensitivity"
    found = {"optimize": model.optimize, "simulate": lambda: model.simulate(len(model._data))}
    found |= {name: getattr(fit, name) for name in plain.split()}
    found |= {
        "standardized": lambda: fit.summary(standardized=True),
        "WLE scores": lambda: fit.scores(method="wle"),
        "20 plausible values": lambda: values.append(fit.plausible_values(20)),
        "pool": lambda: pb.pool(values[0], "mean", pb.Survey(values[0])),
        "above": lambda: fit.above(0),
        "save": lambda: fit.save(folder / "fit.nc"),
        "load": lambda: pb.load(folder / "fit.nc"),
    }
    for name in ("curves", "information", "wright", "profiles", "loadings", "traces"):
        found[f"plot.{name}"] = lambda name=name: getattr(fit.plot, name)().savefig(
            folder / "a.png"
        )
    return found | {"report": lambda: fit.report(folder / "fit.html")}


def measure(case: str) -> dict[str, str]:
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    build, found = CASES[case][0](*CASES[case][1:]), {}

    def timed(name: str, call: Callable[[], Any]) -> Any:
        began = time.perf_counter()
        try:
            result = call()
        except pb.ModelError, pb.DataError:
            result, found[name] = None, "-"
        else:
            found[name] = f"{time.perf_counter() - began:.1f}"
        print(case, name, found[name], file=sys.stderr, flush=True)
        return result

    model = timed("Model", build)
    fit = timed("fit", lambda: model.fit(seed=1, progress=False))
    with tempfile.TemporaryDirectory() as folder:
        for name, call in calls(model, fit, Path(folder)).items():
            timed(name, call)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return found | {"Converged": "yes" if fit.converged else "no", "Peak MB": f"{peak:,.0f}"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, metavar="case")
    parser.add_argument("--here", action="store_true", help="one case in this process, as JSON")
    options, columns = parser.parse_args(), {}
    if options.here:
        with warnings.catch_warnings(action="ignore"):
            return print(json.dumps(measure(*options.cases)))
    for case in options.cases or CASES:
        command = [sys.executable, "-m", "benchmarks.sweep", case, "--here"]
        columns[case] = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout or "{}")
    table = pd.DataFrame(columns, dtype=object).fillna("failed")
    print_header("Seconds", ["Call", *table])
    for name, row in table.iterrows():
        print_row([str(name), *row])


if __name__ == "__main__":
    main()
