"""Compare psychobayes with reference fits: FOLDER holds data/*.csv and expected/*.json.

Exits with 1 if a log-likelihood is off by more than 0.01, or a fit does not converge.
"""

import argparse
import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import psychobayes as pb
from benchmarks import lavaan
from benchmarks.classes import CLASS_CASES
from benchmarks.explanatory import ITEM_CASES
from benchmarks.lavaan import LAVAAN_CASES
from benchmarks.references import CASES, name_of, scale
from benchmarks.regressions import POOLED_COLUMNS, REGRESSION_CASES, pooled_cells
from benchmarks.table import print_header, print_row

TOLERANCE = 0.01
COLUMNS = [
    "Fit",
    "Log-likelihood difference",
    "Median gap",
    "Largest gap",
    "Median SD / SE",
    "Smallest SD / SE",
    "Largest SD / SE",
]
IRT_COLUMNS = ["Largest EAP difference", "DIC - AIC"]
LAVAAN_COLUMNS = ["ML estimates", "ML SEs", "ML standardized", "ML standardized SEs"]
LAVAAN_COLUMNS += ["DIC - AIC", "RMSEA, ours / theirs", "CFI"]
LEGEND = """
- The log-likelihood is that of `optimize("ml")`, less the reference's.
- A gap is |posterior mean - estimate| / SE, in the reference's parameters. Those are point
  estimates, so a posterior is expected to differ where the data say little.
- EAPs are on the reference's scale. Ours average over the item parameters; the reference's do not.
- The ML columns hold the largest absolute difference between `optimize("ml")` and lavaan.
- With several seeds, the other columns describe the first. A wrong mode in any of them would show
  as a large gap over all seeds.
"""


def largest(values: pd.Series, digits: int = 2) -> str:
    values = values.fillna(np.inf)  # a value that is missing must not pass for agreement
    return f"{values.max():.{digits}f} `{values.idxmax()}`"


def gaps(draws: pd.DataFrame, expected: pd.DataFrame) -> pd.Series:
    return (draws.mean() - expected["estimate"]).abs() / expected["se"]


def parameter_cells(draws: pd.DataFrame, expected: pd.DataFrame) -> list[str]:
    gap, ratio = gaps(draws, expected), draws.std() / expected["se"]
    smallest = f"{ratio.min():.2f} `{ratio.idxmin()}`"
    return [f"{gap.median():.2f}", largest(gap), f"{ratio.median():.2f}", smallest, largest(ratio)]


def likelihood_cell(estimate: pb.Estimate, reference: dict) -> tuple[str, bool]:
    """A peak on a boundary, as is usual among classes, has `converged` false."""
    difference = estimate.log_likelihood - reference["loglik"]
    boundary = "starts" in reference or any(p.get("boundary") for p in reference["parameters"])
    close = abs(difference) <= TOLERANCE and (estimate.converged or boundary)
    return f"{difference:+.5f}" + " FAILED" * (not close), close


def eap_difference(fit: pb.Fit, reference: dict) -> float:
    expected = pd.DataFrame(reference["eap"])
    ours = fit.scores()["ability"].to_numpy()[expected["row"] - 1] / np.mean(scale(fit.draws()))
    return np.abs(ours - expected["mean"].to_numpy()).max()


def verdict(fit: pb.Fit) -> str:
    checks = fit.diagnostics()
    return "yes" if fit.converged else f"NO: {', '.join(checks.index[~checks['passed']])}"


def fit_seeds(
    model: pb.Model, seeds: range, gaps_of: Callable[[pb.Fit], pd.Series] | None = None
) -> tuple[pb.Fit, list[str], bool]:
    """The first seed's fit, the cells on convergence, and whether every fit converged."""
    fits = [model.fit(seed=seed, progress=False) for seed in seeds]
    cells = [verdict(fits[0])]
    failed = [str(seed) for seed, fit in zip(seeds, fits) if not fit.converged]
    if len(seeds) > 1:
        which = f" (NOT seed {', '.join(failed)})" * bool(failed)
        cells.append(f"{len(seeds) - len(failed)} of {len(seeds)}{which}")
        cells.append(largest(pd.concat(map(gaps_of, fits))) if gaps_of else "")
    return fits[0], cells, not failed


def check_irt(name: str, reference: dict, data: Path, seeds: range) -> bool:
    """Print the rows of one reference fit, and say whether it passes."""
    case, items, key = CASES[name], reference["items"], {}
    frame = pd.read_csv(data / reference["data"])[items]
    if "key_file" in reference:
        key = pd.read_csv(data / reference["key_file"], index_col="item")["key"][items].to_dict()
    rows = {name_of((p["name"], p["item"], p["index"])): p for p in reference["parameters"]}

    def paired(fit: pb.Fit) -> tuple[pd.DataFrame, pd.DataFrame]:
        draws = {name_of(k): row for k, row in case.convert(fit.draws(), items, key).items()}
        names = [n for n in draws if rows[n]["se"]]  # one that is fixed or on a boundary has none
        return pd.DataFrame(draws)[names], pd.DataFrame([rows[n] for n in names], index=names)

    model = case.model(frame, key)
    likelihood, close = "not ML", True
    if not case.priors:
        likelihood, close = likelihood_cell(estimate := model.optimize("ml"), reference)
    fit, verdicts, converged = fit_seeds(model, seeds, lambda fit: gaps(*paired(fit)))
    dic = "" if case.priors else dic_cell(fit, estimate, reference)
    eap = f"{eap_difference(fit, reference):.3f}"
    print_row([name, likelihood, *parameter_cells(*paired(fit)), eap, dic, *verdicts])
    passed = close and converged
    if case.priors:
        _, verdicts, converged = fit_seeds(case.model(frame, key, default_priors=True), seeds)
        print_row([f"{name}, default priors", *[""] * len(COLUMNS[1:] + IRT_COLUMNS), *verdicts])
    return passed and converged


def index_cells(fit: pb.Fit, reference: dict) -> list[str]:
    """Ours, then lavaan's. A saturated or two-level model has none."""
    try:
        ours = fit.fit_indices()["mean"]
    except pb.ModelError:
        return ["", ""]
    return [f"{ours[name]:.4f} / {reference['fit'][name]:.4f}" for name in ("rmsea", "cfi")]


def dic_cell(fit: pb.Fit, estimate: pb.Estimate, reference: dict) -> str:
    aic = 2 * (estimate.free_parameters - reference["loglik"])
    return f"{fit.criteria().estimate['dic'] - reference.get('fit', {}).get('aic', aic):+.1f}"


def check_lavaan(name: str, reference: dict, data: Path, seeds: range) -> bool:
    model = LAVAAN_CASES[name].model(pd.read_csv(data / reference["data"]), reference)
    estimate, differences = model.optimize("ml"), []
    for standardized in (False, True):
        ours = estimate.summary(standardized=standardized)
        theirs = lavaan.expected(reference, ours.index, standardized)
        differences += [largest((ours.loc[theirs.index, c] - theirs[c]).abs(), 5) for c in theirs]
    expected = lavaan.expected(reference, estimate.summary().index)
    likelihood, close = likelihood_cell(estimate, reference)
    fit, verdicts, converged = fit_seeds(
        model, seeds, lambda fit: gaps(fit.draws()[expected.index], expected)
    )
    cells = parameter_cells(fit.draws()[expected.index], expected)
    checks = [dic_cell(fit, estimate, reference), *index_cells(fit, reference)]
    print_row([name, likelihood, *cells, *differences, *checks, *verdicts])
    return close and converged


def check_classes(name: str, reference: dict, data: Path, seeds: range) -> bool:
    case = CLASS_CASES[name]
    model = case.model(pd.read_csv(data / reference["data"]), reference, data)
    estimate = model.optimize("ml")
    likelihood, close = likelihood_cell(estimate, reference)
    if case.restricted:
        difference = estimate.log_likelihood - reference["loglik"]
        likelihood, close = f"{difference:+.2f} (monotone)", difference < TOLERANCE
    fit, verdicts, converged = fit_seeds(
        model, seeds, lambda fit: gaps(*case.paired(fit, reference))
    )
    print_row([name, likelihood, *parameter_cells(*case.paired(fit, reference)), *verdicts])
    return close and converged


def check_items(name: str, reference: dict, data: Path, seeds: range) -> bool:
    case = ITEM_CASES[name]
    model = case.model(pd.read_csv(data / reference["data"]), reference)
    likelihood, close = "not ML", True
    if case.has_likelihood:
        likelihood, close = likelihood_cell(model.optimize("ml"), reference)
    fit, verdicts, converged = fit_seeds(
        model, seeds, lambda fit: gaps(*case.paired(fit, reference))
    )
    print_row([name, likelihood, *parameter_cells(*case.paired(fit, reference)), *verdicts])
    return close and converged


def check_regression(name: str, reference: dict, data: Path, seeds: range) -> bool:
    case, frame = REGRESSION_CASES[name], pd.read_csv(data / reference["data"])
    model = case.model(frame, reference)
    likelihood, close = likelihood_cell(estimate := model.optimize("ml"), reference)
    fit, verdicts, converged = fit_seeds(
        model, seeds, lambda fit: gaps(*case.paired(fit, reference))
    )
    cells = parameter_cells(*case.paired(fit, reference)) + pooled_cells(estimate, frame, reference)
    dic = "" if "weight" in reference else dic_cell(fit, estimate, reference)
    print_row([name, likelihood, *cells, dic, *verdicts])
    return close and converged


TABLES = [
    ("IRT reference fits", CASES, IRT_COLUMNS, check_irt),
    ("lavaan", LAVAAN_CASES, LAVAAN_COLUMNS, check_lavaan),
    ("class models", CLASS_CASES, [], check_classes),
    ("item features, raters and ordinal factors", ITEM_CASES, [], check_items),
    ("latent regressions", REGRESSION_CASES, [*POOLED_COLUMNS, "DIC - AIC"], check_regression),
]


def main() -> int:
    known = [name for _, cases, *_ in TABLES for name in cases]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agreement", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--fits", nargs="+", choices=known, help="by default, all in FOLDER")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=1, metavar="N", help="fit with N seeds each")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    found = {path.stem for path in (options.folder / "expected").glob("*.json")}
    names = options.fits or [name for name in known if name in found]
    if absent := [name for name in names or known if name not in found]:
        parser.error(f"{options.folder / 'expected'} lacks {', '.join(absent)}")

    warnings.simplefilter("ignore", pb.ConvergenceWarning)  # the table reports it
    seeds, failed = range(options.seed, options.seed + options.seeds), []
    over_seeds = ["Seeds converged", "Largest gap, all seeds"] * (len(seeds) > 1)
    for title, cases, columns, check in TABLES:
        if chosen := [name for name in names if name in cases]:
            print_header(f"Agreement with {title}", [*COLUMNS, *columns, "Converged", *over_seeds])
        for name in chosen:
            reference = json.loads((options.folder / "expected" / f"{name}.json").read_text())
            if not check(name, reference, options.folder / "data", seeds):
                failed.append(name)
    print(LEGEND)
    print(f"Not covered: {', '.join(sorted(found - set(known))) or 'none'}.")
    if failed:
        print(f"\nFAILED: {', '.join(failed)}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
