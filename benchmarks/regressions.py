"""Reference fits of latent regressions, with the means of their plausible values."""

import numpy as np
import pandas as pd

import psychobayes as pb
from benchmarks.explanatory import ItemCase, Paired

SETS = 200
POOLED_COLUMNS = ["Largest gap of a pooled mean", "Of a pooled SD", "Jackknife SE / theirs"]


def model(frame: pd.DataFrame, reference: dict) -> pb.Model:
    predictors = [p["item"] for p in reference["parameters"] if p["name"] == "regression"]
    return pb.Model(
        pb.Responses(frame, weights=reference.get("weight")),
        pb.IRT("t", reference["items"], "rasch" if "Rasch" in reference["model"] else "2pl"),
        pb.Regression(f"t ~ {' + '.join(predictors)}"),
    )


def pairs(fit: pb.Fit, reference: dict) -> Paired:
    names = {"slope": "discrimination[{}, t]", "intercept": "intercept[{}]"}
    names |= {"regression": "coefficient[t, {}]"}
    if "Rasch" in reference["model"]:
        names = {"difficulty": "difficulty[{}]", "regression_unit_slope": names["regression"]}
        names |= {"sd": "sd"}
    draws = fit.draws()
    draws = draws.assign(sd=draws.get("variance[t]", 1) ** 0.5)
    rows = {
        names[p["name"]].format(p["item"]): p for p in reference["parameters"] if p["name"] in names
    }
    return {name: (draws[name], p["estimate"], p["se"]) for name, p in rows.items()}


def pooled_cells(estimate: pb.Estimate, frame: pd.DataFrame, reference: dict) -> list[str]:
    """The reference holds the parameters at their estimates. Means are in Monte Carlo errors."""
    variance = estimate.summary()["estimate"].get("variance[t]", 1)
    values = estimate.plausible_values(SETS, seed=1) / variance**0.5
    design = {"zone": "JKCZONE", "half": "JKCREP", "method": "half-jackknife"}
    survey = pb.Survey(frame, reference.get("weight"), **design if "JKCZONE" in frame else {})
    means, sds, ratios = [], [], []
    for row in reference["plausible_values"]:
        by, _, level = row["group"].partition("=")
        mean, sd = (
            pb.pool(values, statistic, survey, by if level else None, unconditioned=True).iloc[
                int(level or 0)
            ]
            for statistic in ("mean", "sd")
        )
        means.append(abs(mean.estimate - row["mean"]) * SETS**0.5 / row["between_draw_sd_of_mean"])
        sds.append(abs(sd.estimate - row["sd"]))
        if "jackknife_se" in row:
            ratios.append(f"{mean.se / row['jackknife_se']:.3f}")
    return [f"{np.max(means):.1f}", f"{np.max(sds):.4f}", ", ".join(ratios)]


REGRESSION_CASES = dict.fromkeys(
    [
        "pisa2009_math_2pl_regression",
        "pisa2009_math_rasch_regression",
        "timss2011_2pl_regression",
        "timss2011_rasch_regression_weighted",
    ],
    ItemCase(model, pairs),
)
