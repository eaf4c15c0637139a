"""Each measurement module, crossed with each structural one."""

from dataclasses import dataclass

import pandas as pd

import psychobayes as pb
from tests.support.mixed_models import Case, design_of, named, persons


@dataclass
class Measurement:
    """Its modules on the items of one wave, which measure the first of its latent variables."""

    modules: list
    latent: str
    items: list
    discrete: bool = False


def _q(items, names):
    return pd.DataFrame({names[0]: [1, 1, 1, 0, 0, 0, 1], names[1]: [0, 0, 0, 1, 1, 1, 1]}, items)


def measurement(kind, wave=0):
    binary, ordinal, continuous = (named(letters[wave], 7) for letters in ("abc", "lpq", "yuv"))
    t, s, criteria = f"t{wave}", f"s{wave}", named("k", 6)[2 * wave : 2 * wave + 2]
    rated = [f"{criteria[0]} by r1", f"{criteria[1]} by r2"]
    parents = {s: t} | dict.fromkeys(binary[:3], t) | dict.fromkeys(binary[3:], s)
    modules, items = {
        "IRT": ([pb.IRT(t, binary)], binary),
        "Factor": ([pb.Factor(t, continuous[:4])], continuous[:4]),
        "Ordinal Factor": ([pb.Factor(t, ordinal[:4], ordered=True)], ordinal[:4]),
        "Testlets": ([pb.IRT(t, binary), pb.Testlets({s: binary[:3]})], binary),
        "Conjunctive": ([pb.Conjunctive(_q(binary, [t, s]))], binary),
        "Raters": ([pb.Raters(t, criteria)], rated),
        "LatentClass": ([pb.LatentClass(t, binary, 2)], binary),
        "Diagnostic": ([pb.Diagnostic("skills", _q(binary, [t, s]))], binary),
        "Network": ([pb.Network("skills", [t, s], parents)], binary),
    }[kind]
    return Measurement(modules, t, items, kind in MEASUREMENTS[-3:])


def _growth(kind, own):
    if kind == "LatentClass":
        return [pb.Growth(named("v", 4)), pb.Mixture(own.latent, 2, ["mean"])]
    if own.discrete:
        return [pb.Growth(named("v", 4)), pb.Regression(f"slope ~ {own.latent}", distal="joint")]
    waves = [own, measurement(kind, 1), measurement(kind, 2)]
    ties = []
    for name in _of_items(own):
        first = name.partition("[")[2].split(",")[0].strip("]")
        copies = [
            name.replace(first, _counterpart(first, n))
            .replace("t0", f"t{n}")
            .replace("s0", f"s{n}")
            for n in range(3)
        ]
        ties += [pb.Equal(*copies)]
    return [*waves[1].modules, *waves[2].modules, pb.Growth([w.latent for w in waves]), *ties]


def _counterpart(item, wave):
    if item[0] == "k":
        return f"k{int(item[1]) + 2 * wave}"
    return next(own for own in ("abc", "lpq", "yuv") if item[0] in own)[wave] + item[1:]


def _of_items(own):
    """The free slopes and locations of its items."""
    table = design_of(own.modules, persons(60)).parameters.query("status == 'free'")
    return list(
        table.index[table.kind.isin(["discrimination", "loading", "intercept", "threshold"])]
    )


def _second(kind, own):
    factor = pb.Factor("other", named("u", 3))
    if kind == "LatentClass":
        return [factor, pb.Mixture(own.latent, 2, ["mean"])]
    distal = "joint" if own.discrete else None
    return [factor, pb.Regression(f"other ~ {own.latent}", distal=distal)]


MEASUREMENTS = [
    *("IRT", "Factor", "Ordinal Factor", "Testlets", "Conjunctive", "Raters"),
    *("LatentClass", "Diagnostic", "Network"),
]
STRUCTURES = {
    "Predictor": lambda kind, own: [pb.Regression(f"{own.latent} ~ x")],
    "Outcome": lambda kind, own: [
        pb.Regression(f"v7 ~ {own.latent} + w", distal="joint" if own.discrete else None)
    ],
    "Path to a factor": _second,
    "Groups": lambda kind, own: [pb.Groups("g", "scalar")],
    "Mixture": lambda kind, own: (
        [pb.Factor("other", named("u", 3)), pb.Mixture("t0", 2, ["residual_variance"])]
        if kind == "LatentClass"
        else [pb.Mixture("kind", 2, ["mean"])]
    ),
    "Growth": _growth,
    "Clusters": lambda kind, own: [pb.Regression(f"{own.latent} ~ w + (1 | school)")],
    "Missingness": lambda kind, own: [pb.Missingness(own.items[:2], on=own.latent)],
}


def crossed(kind, structure):
    own = measurement(kind)
    return Case([*own.modules, *STRUCTURES[structure](kind, own)], {})
