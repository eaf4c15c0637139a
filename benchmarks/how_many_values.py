"""Luo & Dimitrov's study of how many plausible values a point estimate needs.

A 2PL of 40 items, with discriminations from N(1, variance 0.04) and difficulties from N(0, 1). The
same items and the same 1,000 abilities from N(0, 1) serve in every replication.
doi:10.1177/0013164418777569
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

import psychobayes as pb
from benchmarks.table import print_header, print_row

COUNTS, PERSONS, ITEMS = (5, 10, 20, 50, 100, 200, 500), 1000, [f"q{n}" for n in range(1, 41)]
_RNG = np.random.default_rng(0)
TRUTH = {"discrimination": _RNG.normal(1, 0.2, 40), "difficulty": _RNG.normal(size=40)}
ABILITIES = _RNG.normal(size=PERSONS)


def estimates(model: pb.Model, rng: np.random.Generator) -> pd.DataFrame:
    """One row a person, one column a method."""
    fit = model.fit(seed=rng, progress=False)
    values = fit.plausible_values(max(COUNTS), seed=rng)
    found = {f"{count} values": values.iloc[:, :count].mean(axis=1) for count in COUNTS}
    found["EAP"] = model.optimize("ml").scores()["t"]
    return pd.DataFrame(found | {"Posterior mean": fit.scores()["t"]}).rename_axis("person")


def replicate(rng: np.random.Generator) -> pd.DataFrame:
    design = pb.Model(None, pb.IRT("t", ITEMS))
    return estimates(design.with_data(design.simulate(None, TRUTH, ABILITIES, seed=rng).data), rng)


def report(study: pb.studies.Study) -> None:
    table = study.table.drop(columns="status").set_index(["replication", "person"])
    methods, x = table.columns, table.to_numpy().reshape(-1, PERSONS, table.shape[1])
    errors = x - ABILITIES[:, None]
    correlations = np.array([np.corrcoef(ABILITIES, own.T)[0, 1:] for own in x])
    squares = (errors**2).mean(axis=1)
    ratios = squares / squares[:, -1:]
    each = {
        "Bias": errors.mean(axis=0),
        "SE": errors.std(axis=0, ddof=1),
        "RMSE": np.sqrt((errors**2).mean(axis=0)),
    }
    eap = methods.get_loc("EAP")
    tukey = {name: stats.tukey_hsd(*own.T).pvalue[eap] for name, own in each.items()}
    columns = ["Method", "Correlation", *each, *(f"Tukey p of {name}" for name in each)]
    columns += ["Squared error / the posterior mean's", "1 + 1/M"]
    print_header("Means over persons; Tukey's test is against EAP", columns)
    for n, name in enumerate(methods):
        cells = [f"{correlations[:, n].mean():.4f} ({stats.sem(correlations[:, n]):.4f})"]
        cells += [f"{own[:, n].mean():.3f}" for own in each.values()]
        cells += ["" if n == eap else f"{own[n]:.3f}" for own in tukey.values()]
        cells += [f"{ratios[:, n].mean():.4f} ({stats.sem(ratios[:, n]):.4f})"]
        print_row([name, *cells, f"{1 + 1 / COUNTS[n]:.4f}" if n < len(COUNTS) else ""])
    print()
    for name, own in each.items():
        anova = stats.f_oneway(*own.T)
        print(f"{name}: F(8, {own.size - 9}) = {anova.statistic:.3g}, p = {anova.pvalue:.3g}")
    paired = stats.ttest_rel(*each["RMSE"].T[[methods.get_loc("20 values"), eap]])
    print(f"RMSE of 20 values against EAP, paired by person: t = {paired.statistic:.1f}")


def other_tests() -> None:
    """How far the EAP's correlation depends on the items and abilities that were drawn."""
    z, rng, found = np.linspace(-5, 5, 61), np.random.default_rng(1), []
    for _ in range(300):
        a, b, theta = rng.normal(1, 0.2, 40), rng.normal(size=40), rng.normal(size=PERSONS)
        right = rng.random((PERSONS, 40)) < special.expit(a * (theta[:, None] - b))
        chances = special.expit(a * (z[:, None] - b))
        weights = np.exp(right @ np.log(chances).T + ~right @ np.log(1 - chances).T - z**2 / 2)
        found.append(np.corrcoef(theta, weights @ z / weights.sum(axis=1))[0, 1])
    print(f"Over 300 tests with known items: {np.mean(found):.3f}, SD {np.std(found):.3f}")


def real_data() -> None:
    key = pb.datasets.load("sat12_key")["key"]
    answers = pb.Responses(pb.datasets.load("sat12").fillna(0), key=key.to_dict())
    model = pb.Model(answers, pb.IRT("t", answers.items))
    found = estimates(model, np.random.default_rng(1)).corr()["EAP"].drop("EAP")
    print_header("sat12: correlation with EAP", list(found.index))
    print_row([f"{value:.4f}" for value in found])
    estimate = model.optimize()
    for target in (0.9892, 0.9969):
        print(f"Needed for {target}: {estimate.plausible_values_needed(target)['t']}")


def main() -> None:
    prog = "python -m benchmarks.how_many_values"
    parser = argparse.ArgumentParser(prog=prog, description=__doc__)
    parser.add_argument("--replications", type=int, default=100)
    parser.add_argument("--folder", type=Path, help="keeps the replications, to resume")
    options, began = parser.parse_args(), time.perf_counter()
    study = pb.studies.run(replicate, None, options.replications, folder=options.folder)
    print(study.counts(), f"{time.perf_counter() - began:.0f} s", sep="\n")
    report(study)
    other_tests()
    real_data()


if __name__ == "__main__":
    main()
