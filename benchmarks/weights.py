"""Coverage of weighted 95% intervals in repeated informative samples.

Each finished replication is stored under --output-directory, so the same command resumes.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import psychobayes as pb
from benchmarks.table import print_header, print_row

ITEMS = [f"q{index}" for index in range(8)]
DISCRIMINATIONS = np.tile([1.0, 1.6], 4)
INTERCEPTS = np.linspace(1.2, -1.2, 8)
INDICATORS = ["y0", "y1", "y2", "y3"]
LOADINGS = np.array([1.0, 0.8, 1.2, 0.9])
DOMAIN_SIZE = 400
HIGH_SCORER_WEIGHT = 3.0
WEIGHT_RATIOS = [1, 50, 750]
SCHOOL_COUNT = 80
SCHOOL_SIZE = 6


@dataclass(frozen=True)
class Replication:
    """A weighted sample, its model, and the true values by parameter kind and name."""

    frame: pd.DataFrame
    modules: list[Any]
    truth: dict[str, dict[str, float]]


def simulate_items(
    rng: np.random.Generator, theta: np.ndarray, guessing: np.ndarray | float = 0.0
) -> pd.DataFrame:
    probabilities = guessing + (1 - guessing) * expit(theta[:, None] * DISCRIMINATIONS + INTERCEPTS)
    return pd.DataFrame(1 * (rng.random(probabilities.shape) < probabilities), columns=ITEMS)


def sample_domains(
    rng: np.random.Generator, simulate: Callable[[int, int], pd.DataFrame], ratio: float
) -> pd.DataFrame:
    """Two domains of equal sample size. The weights of domain 0 are multiplied by `ratio`.

    In both, persons with a high sum score are undersampled, so the weights are informative.
    """
    frames = []
    for domain, factor in enumerate([ratio, 1]):
        population = simulate(domain, 10 * DOMAIN_SIZE)
        scores = population.sum(axis=1)
        weights = np.where(scores > scores.median(), HIGH_SCORER_WEIGHT, 1.0)
        selected = rng.random(len(weights)) < 1 / weights
        frame = population.assign(domain=domain, w=factor * weights)
        frames.append(frame[selected].head(DOMAIN_SIZE))
    return pd.concat(frames, ignore_index=True)


def name_values(template: str, labels: list[str], values: Any) -> dict[str, float]:
    return dict(zip(map(template.format, labels), values, strict=True))


def list_item_truth() -> dict[str, dict[str, float]]:
    return {
        "discrimination": name_values("discrimination[{}, t]", ITEMS, DISCRIMINATIONS),
        "intercept": name_values("intercept[{}]", ITEMS, INTERCEPTS),
    }


def simulate_irt_groups(rng: np.random.Generator, ratio: float) -> Replication:
    """A 2PL with scalar invariance. The focal group has the small weights."""

    def simulate(domain: int, size: int) -> pd.DataFrame:
        return simulate_items(rng, rng.normal(0.5 * domain, 1 + 0.2 * domain, size))

    truth = list_item_truth()
    truth["group mean"] = {"mean[t | 1]": 0.5}
    truth["group variance"] = {"variance[t | 1]": 1.2**2}
    modules = [pb.IRT("t", ITEMS), pb.Groups("domain", "scalar")]
    return Replication(sample_domains(rng, simulate, ratio), modules, truth)


def simulate_irt_dummy(rng: np.random.Generator, ratio: float) -> Replication:
    """A 2PL latent regression. The domain with the small weights is only a dummy covariate."""

    def simulate(domain: int, size: int) -> pd.DataFrame:
        return simulate_items(rng, rng.normal(0.5 * domain, 1, size))

    truth = list_item_truth()
    truth["coefficient"] = {"coefficient[t, domain]": 0.5}
    modules = [pb.IRT("t", ITEMS), pb.Regression("t ~ domain")]
    return Replication(sample_domains(rng, simulate, ratio), modules, truth)


def simulate_cfa_groups(rng: np.random.Generator, ratio: float) -> Replication:
    """A continuous CFA with scalar invariance. The focal group has the small weights."""

    def simulate(domain: int, size: int) -> pd.DataFrame:
        factor = rng.normal(0.5 * domain, 1 + 0.2 * domain, (size, 1))
        return pd.DataFrame(rng.normal(factor * LOADINGS, 0.8), columns=INDICATORS)

    truth = {
        "loading": name_values("loading[{}, f]", INDICATORS[1:], LOADINGS[1:]),
        "intercept": name_values("intercept[{}]", INDICATORS, np.zeros(4)),
        "group residual variance": name_values("residual_variance[{} | 1]", INDICATORS, [0.64] * 4),
        "group mean": {"mean[f | 1]": 0.5},
        "group variance": {"variance[f | 1]": 1.2**2},
    }
    modules = [pb.Factor("f", INDICATORS), pb.Groups("domain", "scalar")]
    return Replication(sample_domains(rng, simulate, ratio), modules, truth)


def simulate_classes_dummy(rng: np.random.Generator, ratio: float) -> Replication:
    """Two latent classes. The domain with the small weights is a dummy predictor of the class."""
    items = ITEMS[:5]

    def simulate(domain: int, size: int) -> pd.DataFrame:
        second = rng.random((size, 1)) < expit(-1.2 + 0.6 * domain)
        responses = rng.random((size, len(items))) < np.where(second, 0.8, 0.2)
        return pd.DataFrame(1 * responses, columns=items)

    probabilities = name_values("probability[{}, 1 | 1]", items, [0.2] * 5)
    probabilities |= name_values("probability[{}, 1 | 2]", items, [0.8] * 5)
    truth = {"probability": probabilities, "coefficient": {"coefficient[c, domain | 2]": 0.6}}
    modules = [pb.LatentClass("c", items, classes=2), pb.Regression("c ~ domain")]
    return Replication(sample_domains(rng, simulate, ratio), modules, truth)


def simulate_schools(rng: np.random.Generator, ratio: float) -> Replication:
    """A 3PL with schools, sampled with probability in proportion to exp(-(effect + noise) / 2).

    Effect and noise are standard normal in the population, so in the sample their means are -1/2.
    Guessing has an informative prior, so its true values are drawn from that prior.
    """
    effects, noise = rng.normal(-0.5, 1, (2, SCHOOL_COUNT))
    school = np.arange(SCHOOL_COUNT).repeat(SCHOOL_SIZE)
    covariate = rng.normal(size=len(school))
    guessing = rng.beta(5, 17, len(ITEMS))
    frame = simulate_items(rng, rng.normal(0.5 * covariate + 0.8 * effects[school]), guessing)
    frame = frame.assign(x=covariate, school=school, w=np.exp((effects + noise) / 2)[school])
    truth = list_item_truth()
    truth["guessing"] = name_values("guessing[{}]", ITEMS, guessing)
    truth["coefficient"] = {"coefficient[t, x]": 0.5}
    truth["school variance"] = {"variance[t.school]": 0.8**2}
    modules = [pb.IRT("t", ITEMS, "3pl"), pb.Regression("t ~ x + (1 | school)")]
    return Replication(frame, modules, truth)


DESIGNS = {
    "irt-groups": simulate_irt_groups,
    "irt-dummy": simulate_irt_dummy,
    "cfa-groups": simulate_cfa_groups,
    "classes-dummy": simulate_classes_dummy,
    "3pl-schools": simulate_schools,
}


def run_replication(rng: np.random.Generator, design: str, ratio: float) -> pd.DataFrame:
    replication = DESIGNS[design](rng, ratio)
    model = pb.Model(pb.Responses(replication.frame, weights="w"), *replication.modules)
    table = model.fit(chains=1, draws=400, warmup=100, seed=rng, progress=False).summary()
    rows = []
    for kind, values in replication.truth.items():
        for name, truth in values.items():
            row = table.loc[name]
            covered = float(row["lower"] <= truth <= row["upper"])
            rows.append((kind, name, row["mean"] - truth, row["sd"], covered))
    return pd.DataFrame(rows, columns=["kind", "parameter", "error", "sd", "covered"])


def print_coverage(design: str, table: pd.DataFrame) -> None:
    """Parameters of one replication are dependent, so the MC error is over replications."""
    columns = ["Weight ratio", "Parameters", "Coverage (MC error)", "SD / SD of errors"]
    title = f"{design}: {table['replication'].nunique()} replications"
    print_header(title, [*columns, "Bias / SD of errors"])
    for (ratio, kind), rows in table.groupby(["ratio", "kind"], sort=False):
        coverage = 100 * rows.groupby("replication")["covered"].mean()
        by_parameter = rows.groupby("parameter")
        error_sd = by_parameter["error"].std()
        reported_sd = by_parameter["sd"].agg(lambda sd: np.sqrt(np.mean(sd**2)))
        bias = by_parameter["error"].mean() / error_sd
        cells = [f"{coverage.mean():.1f}% ({coverage.sem():.1f})"]
        cells += [f"{(reported_sd / error_sd).mean():.2f}", f"{bias.mean():.2f}"]
        print_row([str(ratio), kind, *cells])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.weights", description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--cores", type=int)
    parser.add_argument("--output-directory", type=Path, default=Path("build/weights"))
    arguments = parser.parse_args()
    # One short chain cannot meet the ESS threshold.
    warnings.simplefilter("ignore", pb.ConvergenceWarning)
    for design in arguments.designs:
        ratios = [1] if design == "3pl-schools" else WEIGHT_RATIOS
        study = pb.studies.run(
            run_replication,
            {"design": [design], "ratio": ratios},
            arguments.replications,
            folder=arguments.output_directory / design,
            cores=arguments.cores,
            progress=False,
        )
        print_coverage(design, study.table)
        print(f"\nFailed replications: {study.counts()['failed'].sum()}")


if __name__ == "__main__":
    main()
