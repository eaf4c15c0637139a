"""The IRT reference fits that psychobayes can repeat, and how its parameters map onto theirs."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import psychobayes as pb

type Key = tuple[str, str | None, int | None]  # a reference parameter's name, item and index
type Converted = dict[Key, np.ndarray]


def block(draws: pd.DataFrame, kind: str, label: str) -> np.ndarray:
    """The draws of one kind whose first label is this, one row a parameter."""
    prefixes = (f"{kind}[{label},", f"{kind}[{label}]")
    return draws.loc[:, draws.columns.str.startswith(prefixes)].to_numpy().T


def numbered(name: str, item: str | None, rows: np.ndarray) -> Converted:
    return {(name, item, index): row for index, row in enumerate(rows, start=1)}


def name_of(key: Key) -> str:
    labels = ", ".join(str(label) for label in key[1:] if label is not None)
    return f"{key[0]}[{labels}]" if labels else key[0]


def scale(draws: pd.DataFrame) -> np.ndarray | float:
    """The SD of ability. References hold it at 1, and give Rasch-type items a common slope."""
    variance = draws.get("variance[ability]")
    return 1.0 if variance is None else np.sqrt(variance.to_numpy())


def binary(draws: pd.DataFrame, item: str, key: int | None) -> Converted:
    kinds = {"slope": "discrimination", "intercept": "intercept", "guess": "guessing"}
    return {
        (name, item, None): row for name, kind in kinds.items() for row in block(draws, kind, item)
    }


def graded(draws: pd.DataFrame, item: str, key: int | None) -> Converted:
    slope = {("slope", item, None): block(draws, "discrimination", item)[0]}
    return slope | numbered("intercept", item, block(draws, "intercept", item))


def gpcm(draws: pd.DataFrame, item: str, key: int | None) -> Converted:
    """The reference has an intercept for each category, where ours are for each step."""
    slope = {("slope", item, None): block(draws, "discrimination", item)[0]}
    return slope | numbered("intercept", item, block(draws, "intercept", item).cumsum(axis=0))


def pcm(draws: pd.DataFrame, item: str, key: int | None) -> Converted:
    return numbered("difficulty", item, block(draws, "difficulty", item))


def rsm(draws: pd.DataFrame, item: str, key: int | None) -> Converted:
    location = {("location", item, None): block(draws, "location", item)[0]}
    return location | numbered("threshold", None, block(draws, "step", "ability"))


def nominal(draws: pd.DataFrame, item: str, key: int | None) -> Converted:
    """The reference sums to 0 over options 1, 2, ..., where ours are 0 at the key."""
    converted: Converted = {}
    for name, kind in (("slope", "discrimination"), ("intercept", "intercept")):
        rows = np.insert(block(draws, kind, item), key - 1, 0.0, axis=0)
        converted |= numbered(name, item, rows - rows.mean(axis=0))
    return converted


@dataclass(frozen=True)
class Case:
    family: str
    convert_item: Callable[[pd.DataFrame, str, int | None], Converted]
    # The reference's own priors. With any, it is no ML fit, and its log-likelihood is not a peak.
    priors: dict[str, pb.Prior] = field(default_factory=dict)

    def model(self, frame: pd.DataFrame, key: dict, default_priors: bool = False) -> pb.Model:
        return pb.Model(
            pb.Responses(frame, key=key or None),
            pb.IRT("ability", frame.columns, family=self.family),
            priors=None if default_priors else self.priors,
        )

    def convert(self, draws: pd.DataFrame, items: list[str], key: dict) -> Converted:
        """Draw by draw, and without ratios such as b, which have no mean if a slope nears 0."""
        converted = {("sd", None, None): scale(draws)} if "variance[ability]" in draws else {}
        for item in items:
            converted |= self.convert_item(draws, item, key.get(item))
        return converted


CASES = {
    "lsat7_2pl": Case("2pl", binary),
    "lsat7_rasch": Case("rasch", binary),
    "sat12_2pl": Case("2pl", binary),
    "sat12_3pl": Case("3pl", binary, {"guessing": pb.Prior("LogitNormal", mu=-1.5, sigma=0.5)}),
    "sat12_nominal": Case("nominal", nominal),
    "science_grm": Case("graded", graded),
    "science_gpcm": Case("gpcm", gpcm),
    "science_pcm": Case("pcm", pcm),
    "science_rsm": Case("rsm", rsm),
}
