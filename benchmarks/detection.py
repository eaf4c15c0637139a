"""How often the checks raise an alarm, under the true model and under the faults that they are for.

The data come from NumPy, not from the models' own `simulate`. An alarm is a p-value below 0.05.
"""

import argparse
import json
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import psychobayes as pb
from benchmarks import missing_at_random
from benchmarks.table import print_header, print_row

PERSONS, ITEMS = 1000, 20
FIT = {"chains": 2, "draws": 300, "cores": 1, "progress": False}
CFA = "f =~ y0 + y1 + y2 + y3; g =~ y4 + y5 + y6 + y7"
DESIGN_SIZES = {"skip": (600, 8), "adaptive": (600, 30), "booklets": (1500, 36)}  # persons, items
CLASS_ITEMS = ["y1", "y2", "y3", "y5", "y6", "y7"]  # those after the two screening items
Rng = np.random.Generator


def framed(x: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(x).add_prefix("y")


def answers(rng: Rng, theta: np.ndarray, guessing: float = 0.0) -> pd.DataFrame:
    slopes, difficulties = rng.uniform(1, 2, ITEMS), rng.normal(size=ITEMS).clip(-1.5, 1.5)
    chances = guessing + (1 - guessing) * expit(slopes * (theta - difficulties))
    return framed((rng.random(chances.shape) < chances).astype(int))


def alarms(fit: pb.Fit, rng: Rng, p_values: str = "posterior") -> dict[str, bool]:
    return (fit.ppmc(p_values=p_values, seed=rng).table.p_value < 0.05).to_dict()


def two_pl(
    rng: Rng, r: float = 1.0, pair: float = 0.0, guessing: float = 0.0, p_values: str = "posterior"
) -> dict:
    first, other, shared = rng.normal(size=(3, PERSONS, 1))
    theta = np.where(np.arange(ITEMS) % 2, r * first + np.sqrt(1 - r**2) * other, first)
    data = answers(rng, theta + pair * shared * (np.arange(ITEMS) < 2), guessing)
    fit = pb.Model(data, pb.IRT("t", data.columns)).fit(seed=rng, **FIT)
    return alarms(fit, rng, p_values)


def simulate_factors(rng: Rng, cross: float) -> pd.DataFrame:
    loadings = np.kron(np.eye(2), np.full(4, 0.7))
    loadings[1, 0] = cross
    scores = rng.multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], 300)
    return framed(scores @ loadings + 0.7 * rng.normal(size=(300, 8)))


def factors(rng: Rng, cross: float = 0.0) -> dict:
    data = simulate_factors(rng, cross)
    fit = pb.Model(data, pb.Syntax(CFA)).fit(seed=rng, **FIT)
    named = {"named first": fit.modifications().index[0] == "loading[y0, g]"}
    return alarms(fit, rng) | (named if cross else {})


def simulate_classes(rng: Rng) -> pd.DataFrame:
    profiles = np.where([[0] * 8, [0] * 4 + [1] * 4, [1] * 8], 0.8, 0.2)
    return framed((rng.random((500, 8)) < profiles[rng.integers(3, size=500)]).astype(int))


def classes(rng: Rng, fitted: int) -> dict:
    data = simulate_classes(rng)
    model = pb.Model(data, pb.LatentClass("c", data.columns, fitted))
    return alarms(model.fit(seed=rng, **FIT), rng)


def dif(rng: Rng, shift: float = 0.0) -> dict:
    group, planted = np.arange(PERSONS) % 2, np.arange(ITEMS) < 4
    theta = rng.normal(-0.5 * group)[:, None] - shift * np.outer(group, planted)
    data = answers(rng, theta)
    model = pb.Model(data.assign(group=group), pb.IRT("t", data.columns))
    flagged = model.dif("group", seed=rng, **FIT).table.flagged.droplevel(1)[data.columns]
    if shift:
        return {"of those": flagged[planted].mean(), "of the others": flagged[~planted].mean()}
    return {"any item": flagged.any(), "of the items": flagged.mean()}


def check_missing_items(
    rng: Rng, design: str, pair: float = 0.0, correlation: float = 1.0, shift: float = 0.0
) -> dict:
    """A 2PL under skip logic, in an adaptive test, or in booklets.

    The first two items share an effect with SD ``pair``, the odd items measure a second trait with
    this ``correlation``, and the first item is harder by ``shift`` in the second of two groups.
    """
    person_count, item_count = DESIGN_SIZES[design]
    items = np.arange(item_count)
    slopes = rng.uniform(1, 2, item_count)
    difficulties = rng.normal(size=item_count).clip(-2, 2)
    difficulties[:2] = 0.5 if design == "skip" else 0.0
    first, other, shared = rng.normal(size=(3, person_count, 1))
    second = correlation * first + np.sqrt(1 - correlation**2) * other
    group = np.arange(person_count) % 2
    theta = np.where(items % 2, second, first) + pair * shared * (items < 2)
    theta -= shift * np.outer(group, items == 0)
    probabilities = expit(slopes * (theta - difficulties))
    data = framed((rng.random(probabilities.shape) < probabilities).astype(int))
    if design == "skip":
        data = missing_at_random.apply_skip_logic(data)
    elif design == "adaptive":
        data = missing_at_random.apply_adaptive_test(data, slopes, difficulties, 10, rng)
    else:
        data = missing_at_random.apply_booklets(data, 6, rng)
    modules = [pb.IRT("t", data.columns)]
    if design == "skip" or shift:
        modules.append(pb.Groups("group", "scalar"))
    responses = pb.Responses(data.assign(group=group), categories=[0, 1])
    return alarms(pb.Model(responses, *modules).fit(seed=rng, **FIT), rng)


def check_growth_with_dropout(rng: Rng, curvature: float = 0.0) -> dict:
    """Low scorers leave after each of the first three of five waves; about 45% complete all."""
    level, slope = rng.normal(size=(2, 500, 1))
    times = np.arange(5)
    trend = level + 0.4 * slope * times + curvature * times**2
    data = framed(trend + 0.8 * rng.normal(size=(500, 5)))
    data = missing_at_random.apply_dropout(data, [-0.7, -0.7, -0.7])
    fit = pb.Model(data, pb.Growth(list(data))).fit(seed=rng, **FIT)
    table = fit.residual_correlations(200)
    return alarms(fit, rng) | {
        "intervals without 0": ((table.lower > 0) | (table.upper < 0)).mean()
    }


def check_factors_with_dropout(rng: Rng, cross: float = 0.0) -> dict:
    """Persons with a low first indicator lack three other indicators."""
    data = simulate_factors(rng, cross)
    data.loc[data.y0 < -0.25, ["y1", "y4", "y5"]] = np.nan
    return alarms(pb.Model(data, pb.Syntax(CFA)).fit(seed=rng, **FIT), rng)


def check_classes_with_skip_logic(rng: Rng, fitted: int) -> dict:
    data = missing_at_random.apply_skip_logic(simulate_classes(rng)[["y0", "y4", *CLASS_ITEMS]])
    model = pb.Model(data, pb.LatentClass("c", data.columns, fitted))
    return alarms(model.fit(seed=rng, **FIT), rng)


def check_two_levels_with_dropout(rng: Rng) -> dict:
    """One factor on each level, in 50 clusters of 8. A low first indicator deletes the last two."""
    cluster = np.arange(400) // 8
    between = 0.5 * rng.normal(size=(50, 1)) + 0.3 * rng.normal(size=(50, 4))
    data = framed(between[cluster] + rng.normal(size=(400, 1)) + 0.8 * rng.normal(size=(400, 4)))
    data.loc[data.y0 < -0.3, ["y2", "y3"]] = np.nan
    levels = pb.TwoLevel("cluster", pb.Factor("f", data.columns), pb.Factor("g", data.columns))
    return alarms(pb.Model(data.assign(cluster=cluster), levels).fit(seed=rng, **FIT), rng)


CASES: dict[str, Callable[[Rng], dict]] = {
    "2pl": two_pl,
    "2pl-sampled": partial(two_pl, p_values="sampled"),
    "second-dimension": partial(two_pl, r=0.7),
    "dependent-pair": partial(two_pl, pair=1.0),
    "guessing": partial(two_pl, guessing=0.25),
    "cfa": factors,
    "cross-loading": partial(factors, cross=0.4),
    "classes": partial(classes, fitted=3),
    "too-few-classes": partial(classes, fitted=2),
    "no-dif": dif,
    "dif": partial(dif, shift=0.6),
    "skip-logic": partial(check_missing_items, design="skip"),
    "adaptive": partial(check_missing_items, design="adaptive"),
    "dropout": check_growth_with_dropout,
    "cfa-dropout": check_factors_with_dropout,
    "classes-skip-logic": partial(check_classes_with_skip_logic, fitted=3),
    "two-level-dropout": check_two_levels_with_dropout,
    "adaptive-dependent-pair": partial(check_missing_items, design="adaptive", pair=1.0),
    "adaptive-second-dimension": partial(check_missing_items, design="adaptive", correlation=0.5),
    "booklets-dependent-pair": partial(check_missing_items, design="booklets", pair=1.0),
    "booklets-second-dimension": partial(check_missing_items, design="booklets", correlation=0.5),
    "booklets-dif": partial(check_missing_items, design="booklets", shift=0.8),
    "dropout-curvature": partial(check_growth_with_dropout, curvature=0.08),
    "cfa-dropout-cross-loading": partial(check_factors_with_dropout, cross=0.4),
    "classes-skip-logic-too-few": partial(check_classes_with_skip_logic, fitted=2),
}


def read_results(path: Path) -> dict[tuple[str, int], dict]:
    if not path.exists():
        return {}
    records = map(json.loads, path.read_text().splitlines())
    return {(record["case"], record["replication"]): record["result"] for record in records}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detection", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--replications", type=int, default=40)
    parser.add_argument(
        "--output",
        type=Path,
        help="a JSON Lines file of the replications, from which a run resumes",
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore", pb.ConvergenceWarning)  # the chains are short on purpose
    results = read_results(options.output) if options.output else {}
    print_header("Rejection rates", ["Data", "Rates"])
    for name in options.cases:
        for replication in range(options.replications):
            if (name, replication) in results:
                continue
            rng = np.random.default_rng([list(CASES).index(name), replication])
            result = {check: float(value) for check, value in CASES[name](rng).items()}
            results[name, replication] = result
            if options.output:
                record = {"case": name, "replication": replication, "result": result}
                with options.output.open("a") as file:
                    print(json.dumps(record), file=file)
        rates = pd.DataFrame([results[name, n] for n in range(options.replications)]).mean()
        print_row([name, ", ".join(f"{check} {rate:.1%}" for check, rate in rates.items())])


if __name__ == "__main__":
    main()
