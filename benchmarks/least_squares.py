"""Why a likelihood and least squares part on bfi: fit data in which the WLSMV solution is true.

FOLDER holds expected/bfi_ordinal_wlsmv.json.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.agreement import COLUMNS, parameter_cells, verdict
from benchmarks.explanatory import ITEM_CASES
from benchmarks.table import print_header, print_row

NAME = "bfi_ordinal_wlsmv"


def simulated(reference: dict, rng: np.random.Generator) -> pd.DataFrame:
    rows = pd.DataFrame(reference["parameters"]).groupby("name")
    loadings = rows.get_group("loading").pivot(index="rhs", columns="lhs", values="std").fillna(0)
    factors = pd.DataFrame(0.0, loadings.columns, loadings.columns)
    for row in rows.get_group("covariance").itertuples():
        factors.loc[row.lhs, row.rhs] = factors.loc[row.rhs, row.lhs] = row.std
    total = (loadings @ (factors + np.eye(len(factors))) @ loadings.T).to_numpy(copy=True)
    np.fill_diagonal(total, 1)
    responses = rng.multivariate_normal(np.zeros(len(total)), total, reference["n"]).T
    cuts = rows.get_group("threshold").groupby("lhs")["std"]
    return pd.DataFrame(
        {x: 1 + np.digitize(own, cuts.get_group(x)) for x, own in zip(loadings.index, responses)}
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.least_squares", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    reference = json.loads((parser.parse_args().folder / "expected" / f"{NAME}.json").read_text())
    data, case = simulated(reference, np.random.default_rng(1)), ITEM_CASES[NAME]
    fit = case.model(data, reference).fit(seed=1, progress=False)
    print_header("Recovery of the WLSMV solution", [*COLUMNS[2:], "Converged"])
    print_row([*parameter_cells(*case.paired(fit, reference)), verdict(fit)])


if __name__ == "__main__":
    main()
