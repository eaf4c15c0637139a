"""The lavaan fits that psychobayes can repeat, and what it calls their parameters."""

from collections.abc import Container
from dataclasses import dataclass
from itertools import product

import pandas as pd

import psychobayes as pb


@dataclass(frozen=True)
class LavaanCase:
    equal: str | None = None  # the level of invariance, if there are groups
    waves: tuple[str, ...] = ()  # of a fit by growth(), whose defaults the syntax does not show

    def model(self, frame: pd.DataFrame, reference: dict) -> pb.Model:
        if self.waves:
            return pb.Model(frame, pb.Growth(self.waves, latents=["i", "s"]))
        options = reference["options"]
        identify = "variance" if options.get("std.lv") else "marker"
        text = "\n".join(reference["syntax"])
        modules = [pb.Syntax(text, identify=identify, cluster=options.get("cluster"))]
        if self.equal:
            labels = list(dict.fromkeys(row["group"] for row in reference["parameters"]))
            modules.append(pb.Groups(options["group"], equal=self.equal, labels=labels))
        return pb.Model(frame, *modules)


LAVAAN_CASES = {
    "hs_cfa": LavaanCase(),
    "hs_configural": LavaanCase(equal="configural"),
    "hs_metric": LavaanCase(equal="metric"),
    "hs_scalar": LavaanCase(equal="scalar"),
    "political_democracy_sem": LavaanCase(),
    "demo_growth_linear": LavaanCase(waves=("t1", "t2", "t3", "t4")),
    "demo_twolevel_cfa": LavaanCase(),
    "bfi_continuous_fiml": LavaanCase(),
}


def expected(reference: dict, names: Container[str], standardized: bool = False) -> pd.DataFrame:
    """lavaan's ``estimate`` and ``se`` of all that it does not fix, under our names."""
    value, se = ("std", "std_se") if standardized else ("estimate", "se")
    rows = {our_name(p, names): (p[value], p[se]) for p in reference["parameters"] if p.get(se)}
    return pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "se"])


def our_name(row: dict, names: Container[str]) -> str:
    """A parameter without a counterpart is an error, so that none escapes the comparison."""
    lhs, op, rhs = row["lhs"], row["op"], row["rhs"]
    if op == "=~":
        kinds, labels = ["loading"], [rhs, lhs]
    elif op == "~":
        kinds, labels = ["coefficient"], [lhs, rhs]
    elif op == "~1":
        kinds, labels = ["intercept", "mean"], [lhs]
    elif lhs == rhs:
        kinds, labels = ["variance", "residual_variance"], [lhs]
    else:
        kinds, labels = ["covariance", "residual_covariance"], [lhs, rhs]
    # The name for one level or group comes before the one that they share.
    parts = [".between"] * (row.get("level") == "between") + [""]
    groups = [f" | {row.get('group')}"] * ("group" in row) + [""]
    for part, group, kind in product(parts, groups, kinds):
        name = f"{kind}[{', '.join([labels[0] + part, *labels[1:]])}{group}]"
        if name in names:
            return name
    raise LookupError(f"psychobayes reports nothing for {row}.")
