"""Time the default `ppmc` and `criteria` beside the fit, and poll the peak memory of each."""

import argparse
import threading
import time
from collections.abc import Callable
from typing import Any

import pandas as pd
import psutil

import psychobayes as pb
from benchmarks.data import simulate
from benchmarks.table import print_header, print_row


def two_pl(persons: int) -> pb.Model:
    data = pd.DataFrame(simulate("2pl", persons, 40, 1)).add_prefix("y")
    return pb.Model(data, pb.IRT("t", data.columns))


def bfi(ordered: bool) -> pb.Model:
    data = pb.datasets.load("bfi")
    scales = {t: [f"{t}{k}" for k in range(1, 6)] for t in "ACENO"}
    return pb.Model(data, *(pb.Factor(t, own, ordered=ordered) for t, own in scales.items()))


CASES = {
    "1000x40": lambda: two_pl(1000),
    "bfi-ordinal": lambda: bfi(True),
    "bfi-continuous": lambda: bfi(False),
    "100000x40": lambda: two_pl(100_000),
}


def measured(call: Callable[[], Any]) -> tuple[Any, str]:
    done, sizes = threading.Event(), [psutil.Process().memory_info().rss]

    def poll() -> None:
        while not done.wait(0.05):
            sizes.append(psutil.Process().memory_info().rss)

    threading.Thread(target=poll, daemon=True).start()
    began, result = time.perf_counter(), call()
    done.set()
    return result, f"{time.perf_counter() - began:.1f} s, {max(sizes) / 1e6:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.checking", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    names = parser.parse_args().cases
    warm = two_pl(200).fit(seed=1, progress=False)  # so that no row pays for imports
    warm.ppmc(), warm.criteria()
    print_header("Checks beside the fit", ["Data", "fit", "ppmc", "criteria", "Integration error"])
    for name in names:
        fit, cell = measured(lambda name=name: CASES[name]().fit(seed=1, progress=False))
        checks, (table, criteria) = measured(fit.ppmc)[1], measured(fit.criteria)
        error = f"{table.integration_error.max():.1f}" if "integration_error" in table else ""
        print_row([name, cell, checks, criteria, error])


if __name__ == "__main__":
    main()
