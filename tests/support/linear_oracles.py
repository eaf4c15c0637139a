"""Small linear models, and their moments by the textbook. The formulas use no product code."""

import re

import numpy as np
import pandas as pd
from scipy import stats

import psychobayes as pb

HS = pb.datasets.load("holzinger_swineford")
TESTS = {"visual": ["x1", "x2", "x3"], "textual": ["x4", "x5", "x6"], "speed": ["x7", "x8", "x9"]}
SCORES = [f"x{n}" for n in range(1, 10)]


def factors(**options):
    return [pb.Factor(name, items, **options) for name, items in TESTS.items()]


def holes(data, columns, share=0.12):
    gone = np.random.default_rng(0).random((len(data), len(columns))) < share
    return data.assign(**data[columns].mask(gone))


def clustered():
    """Uneven clusters, unsorted, with missing cells and covariates on both levels."""
    rng = np.random.default_rng(1)
    cluster = rng.integers(30, size=130)
    data = HS.sample(130, random_state=1)[["x4", "x5", "x6", "x1"]].assign(cluster=cluster)
    data[["x4", "x5", "x6"]] += (
        rng.normal(size=(30, 1))[cluster] + rng.normal(0, 0.5, (30, 3))[cluster]
    )
    data["w"], data["z"] = rng.normal(size=(2, 30))[:, cluster]
    return holes(data, ["x4", "x5", "x6"], 0.2)


TWO_LEVELS = """
    level: 1
        fw =~ x4 + x5 + x6
        fw ~ x1
    level: 2
        fb =~ x4 + x5 + x6
        fb ~ w
        z ~ fb
"""
CYCLE = [
    pb.Covariance("x1", "x4"),
    pb.Covariance("x4", "x7"),
    pb.Covariance("x7", "x2"),
    pb.Covariance("x2", "x1"),
]
FEW = holes(HS.iloc[::3], SCORES)
LINEAR = {
    "cfa": lambda: (FEW, [*factors(identify="variance"), *CYCLE]),
    "higher order": lambda: (FEW, [*factors(), pb.Factor("g", list(TESTS))]),
    "mimic": lambda: (
        FEW,
        [
            *factors()[:2],
            pb.Regression("visual + textual ~ ageyr * school"),
            pb.Regression("x2 ~ sex"),
        ],
    ),
    "groups": lambda: (
        FEW,
        [
            *factors(identify="variance")[:2],
            pb.Regression("textual ~ visual + ageyr"),
            pb.Groups("school", "scalar", free="x3"),
        ],
    ),
    "approximate": lambda: (FEW, [*factors()[:2], pb.Groups("school", "scalar", approximate=0.1)]),
    "tied": lambda: (
        FEW,
        [pb.Syntax("f =~ x4 + a*x5 + a*x6 + x1 + x2 + x3; x1 ~~ c*x2 + c*x3; c > 0; d := a*c")],
    ),
    "two levels": lambda: (clustered(), [pb.Syntax(TWO_LEVELS, cluster="cluster")]),
}


def linear(case):
    data, modules = LINEAR[case]()
    return pb.Model(data, *modules), data


def reduced_form(p, nodes, group=None):
    """(I - A)^-1, the intercepts and the residual covariances, from parameters by name."""
    at = {name: n for n, name in enumerate(nodes)}
    paths, spread, means = (
        np.zeros((len(at), len(at))),
        np.zeros((len(at), len(at))),
        np.zeros(len(at)),
    )
    for name, value in p.items():
        match = re.fullmatch(r"(\w+)\[(.*?)(?: \| (.*))?\]", name)
        if match and match[3] in (None, group) and set(match[2].split(", ")) <= set(at):
            kind, labels = match[1], [at[label] for label in match[2].split(", ")]
            if kind in ("loading", "coefficient"):
                paths[labels[0], labels[1]] = value
            elif kind in ("mean", "intercept"):
                means[labels[0]] = value
            elif kind.endswith("variance") and not kind.startswith("_"):
                spread[labels[0], labels[-1]] = spread[labels[-1], labels[0]] = value
    return np.linalg.inv(np.eye(len(at)) - paths), means, spread


def joint(model, data, p):
    """For each person or cluster: its rows, and the normal distribution of all its variables.

    Yields the rows, a table of where each variable stands, the values (NaN if unseen), the mean
    and the covariance, given the covariates.
    """
    description = model._description
    measures, parts = description.measures, description.components
    nodes = [*measures, *parts.values(), *description.latents]
    frame = pd.DataFrame(model._sample.values, columns=list(measures)).reindex(columns=nodes)
    between = np.isin(nodes, description.between)
    given = np.array([name in measures and measures[name].exogenous for name in nodes])
    add = np.eye(len(nodes))
    for name, part in parts.items():
        add[nodes.index(name), nodes.index(part)] = 1
    units = data[description.cluster].to_numpy() if description.cluster else np.arange(len(data))
    for unit in np.unique(units):
        rows = np.flatnonzero(units == unit)
        group = description.grouping and data[description.grouping.column].iloc[rows[0]]
        effects, means, spread = reduced_form(p, nodes, group)
        effects, values = add @ effects, frame.iloc[rows].to_numpy().copy()
        mean = (means + np.where(given, values, 0)) @ effects.T
        levels = [effects @ (spread * mask) @ effects.T for mask in (~between, between)]
        covariance = np.kron(np.eye(len(rows)), levels[0]) + np.kron(
            np.ones((len(rows),) * 2), levels[1]
        )
        values[:, given], values[1:, between] = np.nan, np.nan
        where = pd.DataFrame(np.arange(values.size).reshape(values.shape), columns=nodes)
        yield rows, where, values.ravel(), mean.ravel(), covariance


def log_likelihood(model, data, p):
    total = 0.0
    for _, _, values, mean, covariance in joint(model, data, p):
        seen = ~np.isnan(values)
        total += stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(
            values[seen]
        )
    return total


def conditional(values, mean, covariance):
    seen = ~np.isnan(values)
    gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T
    return mean + gain @ (values - mean)[seen], covariance - gain @ covariance[seen]
