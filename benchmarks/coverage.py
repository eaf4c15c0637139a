"""How often 95% intervals for subgroup means cover, in a simulated clustered booklet survey.

80 schools of 15 pupils lie in 40 zones. A fifth of the population is in rural schools, which make
half of the sample. Each pupil answers two of three blocks of six 2PL items. The truth is on the
reporting scale, on which the sampled pupils' true traits have a mean of 500 and an SD of 100.
The staged procedure takes point estimates as known, and has no term for the schools.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from scipy.special import expit

import psychobayes as pb
from benchmarks.table import print_header, print_row

PERSONS, ITEMS, SETS = 1200, [f"q{n}" for n in range(18)], 20
EFFECTS = pd.Series({"rural": -0.5, "female": 0.2, "migrant": -0.6})
SHARES = pd.Series({"rural": 0.2, "female": 0.5, "migrant": 0.1})
MODULES = pb.IRT("t", ITEMS), pb.Regression("t ~ rural + female + migrant")


def simulated(rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    rows = np.arange(PERSONS)
    frame = pd.DataFrame({"zone": rows // 30, "half": rows // 15 % 2, "school": rows // 15})
    frame["rural"] = rows // 600
    frame["weight"] = np.where(frame.rural, 0.2, 0.8)
    for name in ("female", "migrant"):
        frame[name] = 1 * (rng.random(PERSONS) < SHARES[name])
    theta = frame[EFFECTS.index].to_numpy() @ EFFECTS.to_numpy()
    theta += rng.normal(0, 0.4, 80).repeat(15) + rng.normal(0, 0.9, PERSONS)
    chances = expit(rng.uniform(0.8, 1.8, 18) * (theta[:, None] - rng.normal(0, 0.8, 18)))
    absent = np.arange(18) // 6 == rows[:, None] % 3
    frame[ITEMS] = np.where(absent, np.nan, rng.random(chances.shape) < chances)
    return frame, theta


def replication(seed: int) -> pd.DataFrame:
    frame, theta = simulated(rng := np.random.default_rng(seed))
    mean, sd = np.average(theta, weights=frame.weight), np.cov(theta, aweights=frame.weight) ** 0.5
    data, schools = pb.Responses(frame, weights="weight"), pb.Regression("t ~ (1 | school)")
    with warnings.catch_warnings(action="ignore", category=pb.ConvergenceWarning):
        fit = pb.Model(data, *MODULES, schools).fit(chains=1, draws=40, seed=rng, progress=False)
    staged = pb.Model(data, *MODULES).optimize(staged=True)
    survey, rows = pb.Survey(frame, "weight", zone="zone", half="half"), []
    for name, result in {"Unified": fit, "Staged": staged}.items():
        values = result.plausible_values(SETS, seed=rng, scale=(500, 100))
        for by, effect in EFFECTS.items():
            truth = 500 + 100 * (EFFECTS @ SHARES + effect * (np.r_[0, 1] - SHARES[by]) - mean) / sd
            table = pb.pool(values, "mean", survey, by, unconditioned=name == "Staged")
            rows.append(table.assign(truth=truth, procedure=name, group=[f"{by}=0", f"{by}=1"]))
    return pd.concat(rows, ignore_index=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("--replications", type=int, default=100)
    with ProcessPoolExecutor() as workers:
        table = pd.concat(workers.map(replication, range(parser.parse_args().replications)))
    print_header(
        "Subgroup means", ["Group", "Procedure", "Coverage", "Bias", "RMS SE", "RMS error"]
    )
    for key, own in table.groupby(["group", "procedure"]):
        errors, covered = own.estimate - own.truth, own.truth.between(own.lower, own.upper).mean()
        sizes = errors.mean(), (own.se**2).mean() ** 0.5, (errors**2).mean() ** 0.5
        print_row([*key, f"{covered:.1%}", *(f"{x:.1f}" for x in sizes)])


if __name__ == "__main__":
    main()
