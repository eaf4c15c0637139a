"""The reference fits of class models, and how our draws map onto their parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import psychobayes as pb

# From our draws and a reference parameter to its draws; None for one that is not compared.
type Counterpart = Callable[[pd.DataFrame, dict, dict], Any]
NOT_MONOTONE = ("E1", "E12", "E20")


@dataclass(frozen=True)
class ClassCase:
    modules: Callable[[dict, Path], list]
    counterpart: Counterpart
    restricted: bool = False  # ours has constraints that the reference lacks

    def model(self, frame: pd.DataFrame, reference: dict, folder: Path) -> pb.Model:
        return pb.Model(frame, *self.modules(reference, folder))

    def paired(self, fit: pb.Fit, reference: dict) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Estimates on a boundary have no SE, and are left out."""
        draws, ours, theirs = fit.draws(), {}, {}
        for row in (row for row in reference["parameters"] if row["se"]):
            if (own := self.counterpart(draws, row, reference)) is not None:
                labels = (row.get(key) for key in ("item", "index", "term", "pattern", "class"))
                name = f"{row['name']}[{', '.join(str(x) for x in labels if x is not None)}]"
                ours[name], theirs[name] = own, row
        return pd.DataFrame(ours), pd.DataFrame.from_dict(theirs, orient="index")


def latent_class(classes: int, *more: pb.Regression) -> ClassCase:
    def counterpart(draws: pd.DataFrame, row: dict, reference: dict) -> Any:
        names = {
            "probability": f"probability[{row['item']}, {row['index']} | {row['class']}]",
            "class_share": f"share[t, {row['class']}]",
            "class_logit": f"coefficient[t, {row['item']} | {row['class']}]",
        }
        return None if row["item"] == "(Intercept)" else draws[names[row["name"]]]

    return ClassCase(lambda r, _: [pb.LatentClass("t", r["items"], classes), *more], counterpart)


def diagnostic(family: str) -> Callable[[dict, Path], list]:
    return lambda reference, folder: [
        pb.Diagnostic("t", pd.read_csv(folder / reference["q_matrix"], index_col=0), family)
    ]


def dina(draws: pd.DataFrame, row: dict, reference: dict) -> Any:
    return draws[f"{row['name'].replace('guess', 'guessing')}[{row['item']}]"]


def lcdm(draws: pd.DataFrame, row: dict, reference: dict) -> Any:
    if row["name"] == "class_share":
        return draws[f"share[t, {row['pattern']}]"]
    if row["name"] != "probability" or row["item"] in NOT_MONOTONE:
        return None
    logits = draws.loc[:, draws.columns.str.startswith(f"logit[{row['item']},")]
    return expit(logits.iloc[:, int(row["pattern"], 2)])


def rasch_mixture(draws: pd.DataFrame, row: dict, reference: dict) -> Any:
    """The classes' shares are too close to order them, so their variances do."""
    wide = draws["variance[ability | 1]"].mean() > draws["variance[ability | 2]"].mean()
    k = 3 - row["class"] if wide else row["class"]
    if row["name"] == "sd":
        return np.sqrt(draws[f"variance[ability | {k}]"])
    names = {"intercept": f"intercept[{row['item']} | {k}]", "class_share": f"share[t, {k}]"}
    return draws[names[row["name"]]] if row["name"] in names else None


CLASS_CASES = {
    "carcinoma_lca2": latent_class(2),
    "carcinoma_lca3": latent_class(3),
    "cheating_lca2": latent_class(2),
    "cheating_lca2_gpa": latent_class(2, pb.Regression("t ~ GPA", missing="drop")),
    "fraction_dina": ClassCase(diagnostic("dina"), dina),
    "ecpe_gdina": ClassCase(diagnostic("lcdm"), lcdm, restricted=True),
    "math_exam_mixture_rasch": ClassCase(
        lambda reference, _: [
            pb.IRT("ability", reference["items"], "rasch"),
            pb.Mixture("t", 2, ["difficulty", "variance"]),
        ],
        rasch_mixture,
    ),
}
