"""Compares maximum likelihoods and parameter counts with a peer's, on generated models.

    python -m benchmarks.differential [sem] [irt] [lca] [--first-seed 0] [--count 300]

It needs Rscript with lavaan, mirt and jsonlite. Peer results are cached in --cache-directory.
lavaan allows negative variances and indefinite covariance matrices, which psychobayes does not.
Where its solution is inadmissible or it does not converge, lavaan refits the model with each
covariance matrix written as a Cholesky product, and that maximum is the one compared.
The exit status is 1 if any case fails.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.differential.case import Case
from benchmarks.differential.irt import generate_irt
from benchmarks.differential.lca import fit_by_em, generate_lca
from benchmarks.differential.sem import generate_sem
from benchmarks.table import print_header, print_row

TOLERANCE = 0.01
GENERATORS = {"sem": generate_sem, "irt": generate_irt, "lca": generate_lca}
DEFAULT_COUNTS = {"sem": 300, "irt": 100, "lca": 100}


def fit_peers(suite: str, cases: list[Case], cache_directory: Path) -> list[dict[str, Any]]:
    """Each case's peer result. The cache key is a hash of the data and the model."""
    cache_directory.mkdir(parents=True, exist_ok=True)
    result_paths = []
    pending_stems = []
    for case in cases:
        csv = case.data.to_csv(index=False, na_rep="NA")
        options = json.dumps(case.peer_options)
        stem = cache_directory / hashlib.sha256((csv + options).encode()).hexdigest()[:16]
        result_paths.append(stem.with_suffix(".peer.json"))
        if result_paths[-1].exists():
            continue
        if suite == "lca":
            result_paths[-1].write_text(json.dumps(fit_by_em(case)))
        else:
            stem.with_suffix(".csv").write_text(csv)
            stem.with_suffix(".options.json").write_text(options)
            pending_stems.append(stem)
    if pending_stems:
        subprocess.run(["Rscript", Path(__file__).with_name("peers.R"), *pending_stems], check=True)
    return [json.loads(path.read_text()) for path in result_paths]


def compare_case(case: Case, peer: dict[str, Any]) -> dict[str, Any]:
    """``difference`` is our log-likelihood minus the peer's, and NaN if either has none."""
    row = {"design": case.design, "peer_status": peer["status"], "difference": float("nan")}
    row |= {"counts_agree": True, "converged": False, "error": ""}
    try:
        with warnings.catch_warnings(action="ignore"):
            estimate = case.build_model().optimize()
    except Exception as error:  # any exception is a result of the test
        return row | {"error": repr(error)}
    if peer["log_likelihood"] is not None:
        row["difference"] = estimate.log_likelihood - peer["log_likelihood"]
    row["counts_agree"] = estimate.free_parameters == peer["parameter_count"]
    return row | {"converged": estimate.converged}


def print_results(suite: str, results: pd.DataFrame) -> None:
    indicators = {
        "Cases": results.design.notna(),
        "Peer inadmissible": results.peer_status == "inadmissible",
        "Peer not converged": results.peer_status == "not converged",
        "No peer value": results.difference.isna() & (results.error == ""),
        "Below peer": results.difference < -TOLERANCE,
        "Above peer": results.difference > TOLERANCE,
        "Counts differ": ~results.counts_agree,
        "Exceptions": results.error != "",
    }
    table = pd.DataFrame(indicators).groupby(results.design).sum()
    table.loc["all"] = table.sum()
    print_header(suite.upper(), ["Design", *table.columns])
    for design, counts in table.iterrows():
        print_row([str(design), *map(str, counts)])
    print(f"\nThe smallest difference from the peer is {results.difference.min():.5f}.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", choices=list(GENERATORS))
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--count", type=int, help="cases per suite")
    parser.add_argument("--cache-directory", type=Path, default=Path("build/differential"))
    arguments = parser.parse_args()
    exit_status = 0
    for suite in arguments.suites or GENERATORS:
        count = arguments.count or DEFAULT_COUNTS[suite]
        seeds = range(arguments.first_seed, arguments.first_seed + count)
        cases = [GENERATORS[suite](seed) for seed in seeds]
        peers = fit_peers(suite, cases, arguments.cache_directory)
        results = pd.DataFrame(map(compare_case, cases, peers), pd.Index(seeds, name="seed"))
        results.to_csv(arguments.cache_directory / f"{suite}-{arguments.first_seed}-results.csv")
        print_results(suite, results)
        failures = results[~(results.difference >= -TOLERANCE) | ~results.counts_agree]
        if len(failures):
            print(failures.to_string())
            exit_status = 1
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
