"""Class models written out from their textbook equations, and summed by brute force.

A case is a model's modules and an oracle, which maps named parameters and a frame to each
person's joint probability with each class or profile.
"""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, softmax

import psychobayes as pb

SIZES = {"a": 2, "b": 3, "c": 5, "d": 2, "e": 4, "f": 3}
BINARY = [f"q{n}" for n in range(9)]
WAVES = ["y0", "y1", "y2", "y3"]
Q = pd.DataFrame(
    [[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 3 + [[1, 1, 0], [0, 1, 1], [1, 1, 1]],
    index=[f"q{n}" for n in range(12)],
    columns=list("ABC"),
)
TIED = Q.iloc[[0, 3, 6, 1, 4, 7, 10, 11]].assign(C=[0, 0, 0, 0, 0, 1, 1, 1])
LINE = np.linspace(-9, 9, 721)


def chosen(probabilities, answers):
    """Persons x ...: the probability of each person's answer, and 1 where there is none."""
    table = np.array([*probabilities, np.ones_like(probabilities[0])])
    return table[answers.fillna(-1).astype(int)]


def own(p, name, *scopes):
    names = [f"{name[:-1]} | {scope}]" for scope in scopes]
    return p[next((n for n in names if n in p), name)]


def normal(x, mean, variance):
    return np.nan_to_num(stats.norm.pdf(x, mean, np.sqrt(variance)), nan=1.0)


def lca(classes, continuous=(), covariate=None, group=None):
    def joint(p, data):
        columns = []
        for k in range(1, classes + 1):
            scopes = (f"{k}, {group}", k, group) if group else (k,)
            term = np.ones(len(data))
            for item in SIZES.keys() & set(data):
                table = [own(p, f"probability[{item}, {c}]", *scopes) for c in range(SIZES[item])]
                term = term * chosen(table, data[item])
            for name in continuous:
                mean, variance = (
                    own(p, f"{x}[{name}]", k) for x in ("intercept", "residual_variance")
                )
                slope = p.get(f"coefficient[{name}, x]", 0)
                term = term * normal(data[name], mean + slope * data.get("x", 0), variance)
            columns.append(term)
        return np.column_stack(columns) * shares(p, data, classes, covariate, group)

    return joint


def shares(p, data, classes, covariate=None, group=None):
    kind, labels = "share_at_mean" if covariate else "share", range(1, classes + 1)
    logits = np.log([own(p, f"{kind}[t, {k}]", group) for k in labels])
    if covariate:
        slopes = [p[f"coefficient[t, {covariate} | {k}]"] for k in labels]
        logits = logits + np.outer(data[covariate] - data[covariate].mean(), slopes)
    return softmax(logits, axis=-1)


def by_group(oracle):
    def joint(p, data):
        first, second = (oracle(f"g={label}")(p, data) for label in "uv")
        return np.where((data.g == "u").to_numpy()[:, None], first, second)

    return joint


def irt_mixture(nominal=False, covariate=None, by_node=False):
    def joint(p, data):
        columns = []
        for k in (1, 2):
            weights = stats.norm.pdf(
                LINE, own(p, "mean[theta]", k), own(p, "variance[theta]", k) ** 0.5
            )
            term = weights * (LINE[1] - LINE[0])
            for item in BINARY:
                labels = [f"{item}, {c}" for c in range(3)] if nominal else [item]
                logits = [
                    own(p, f"discrimination[{x}, theta]", k) * LINE + own(p, f"intercept[{x}]", k)
                    for x in labels
                ]
                term = term * chosen(
                    softmax([0 * LINE] * (not nominal) + logits, axis=0), data[item]
                )
            columns.append(term)
        found = np.stack(columns, axis=1) * shares(p, data, 2, covariate)[..., None]
        return found if by_node else found.sum(axis=-1)

    return joint


def linear_mixture(moments):
    def joint(p, data):
        found = np.ones((len(data), 2))
        for k in (1, 2):
            mean, covariance = moments(lambda name, k=k: own(p, name, k))
            covariance = covariance + np.diag([own(p, f"residual_variance[{y}]", k) for y in WAVES])
            for n, row in enumerate(data[WAVES].to_numpy()):
                if (seen := ~np.isnan(row)).any():
                    part = stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)])
                    found[n, k - 1] = part.pdf(row[seen])
        return found * shares(p, data, 2)

    return joint


def one_factor(p):
    loadings = np.array([p(f"loading[{y}, f]") for y in WAVES])
    intercepts = np.array([p(f"intercept[{y}]") for y in WAVES])
    return intercepts + loadings * p("mean[f]"), np.outer(loadings, loadings) * p("variance[f]")


def growth(p):
    design, between = np.column_stack([np.ones(4), range(4)]), p("covariance[level, slope]")
    spread = np.array([[p("variance[level]"), between], [between, p("variance[slope]")]])
    return design @ [p("mean[level]"), p("mean[slope]")], design @ spread @ design.T


def two_factors(p):
    """f -> h, with two indicators each."""
    path = p("coefficient[h, f]")
    effects = np.array([[1, 0], [path, 1]])
    loadings = np.zeros((4, 2))
    for n, y in enumerate(WAVES):
        loadings[n, n // 2] = p(f"loading[{y}, {'fh'[n // 2]}]")
    total = loadings @ effects
    mean = [p(f"intercept[{y}]") for y in WAVES] + total @ [p("mean[f]"), p("mean[h]")]
    return mean, total @ np.diag([p("variance[f]"), p("variance[h]")]) @ total.T


def success(p, family, item, needed, held):
    if family in ("dina", "dino"):
        able = len(held) == len(needed) if family == "dina" else bool(held)
        return 1 - p[f"slip[{item}]"] if able else p[f"guessing[{item}]"]
    if family == "rrum":
        lacking = set(needed) - set(held)
        return p[f"baseline[{item}]"] * np.prod([p[f"penalty[{item}, {a}]"] for a in lacking])
    subsets = (
        ":".join(a for a, used in zip(held, mask) if used)
        for mask in product((0, 1), repeat=len(held))
    )
    return expit(p[f"intercept[{item}]"] + sum(p.get(f"effect[{item}, {s}]", 0) for s in subsets))


def profile_share(p, structure, profile, ties):
    label = "".join(map(str, profile))
    if structure == "independent":
        return np.prod([stats.bernoulli.pmf(x, p[f"mastery[{a}]"]) for a, x in zip("ABC", profile)])
    if structure == "higher-order":
        curves = [expit(p[f"discrimination[{a}, t]"] * LINE + p[f"intercept[{a}]"]) for a in "ABC"]
        given = np.prod([c if x else 1 - c for c, x in zip(curves, profile)], axis=0)
        return given @ stats.norm.pdf(LINE) * (LINE[1] - LINE[0])
    for tie in (tie for tie in ties if label in tie):
        return p[f"share[t, {tie[0]}+]"] / len(tie)
    return p.get(f"share[t, {label}]", 0.0)


def diagnostic(family, structure="saturated", q=Q, ties=()):
    def joint(p, data):
        columns = []
        for profile in product((0, 1), repeat=3):
            term = profile_share(p, structure, profile, ties)
            for item, row in q.iterrows():
                needed = list(q.columns[row == 1])
                held = [a for a, x in zip("ABC", profile) if x and a in needed]
                right = success(p, family, item, needed, held)
                term = term * chosen([1 - right, right], data[item])
            columns.append(term)
        return np.column_stack(columns)

    return [pb.Diagnostic("t", q, family, structure)], joint


PARENTS = {"B": ["A"]} | {f"q{n}": ["AB"[n % 2]] for n in range(6)}
PARENTS |= {item: ["B", "A"] for item in ("sum", "both", "either", "gated")}
RULES = {"both": "conjunctive", "either": "disjunctive", "gated": ("inhibitor", 2)}
LEVELS = {"B": 3, "q1": 3, "q3": 4, "q5": 3, "both": 3}


def network(p, data):
    def categories(node, a, b):
        effect = lambda label: p[f"effect[{node}, {label}]"]  # noqa: E731
        if node in RULES:
            label, score = {"both": ("B:A", min(a, b)), "either": ("B or A", max(a, b))}.get(
                node, ("A", a * (b == 1))
            )
            total = effect(label) * score
        else:
            total = sum(effect(parent) * {"A": a, "B": b}[parent] for parent in PARENTS[node])
        count = LEVELS.get(node, 2)
        labels = [f", {k}/{k + 1}" * (count > 2) for k in range(count - 1)]
        return -np.diff([1, *(expit(total + p[f"intercept[{node}{x}]"]) for x in labels), 0])

    columns = []
    for a, b in product(range(2), range(3)):
        term = p[f"share[A, {a}]"] * categories("B", a, 0)[b]
        for item in list(PARENTS)[1:]:
            term = term * chosen(categories(item, a, b / 2), data[item])
        columns.append(term)
    return np.column_stack(columns)


def classes(count=2, **options):
    return pb.LatentClass("t", SIZES, count, categories=SIZES, **options)


def trait(family, **options):
    return pb.IRT("theta", BINARY, family, **options)


def mixture(*varying):
    return pb.Mixture("t", 2, varying)


SPEEDED = [pb.Order(f"difficulty[{item} | 1]", f"difficulty[{item} | 2]") for item in BINARY[5:]]
CASES = {
    "lca": ([classes(3)], lca(3)),
    "ordered": ([classes(3, ordered=True)], lca(3)),
    "constrained": (
        [
            classes(),
            pb.Order("probability[b, 2 | 2]", "probability[b, 2 | 1]"),
            pb.Fix({"probability[c, 0 | 1]": 0.1}),
            pb.Equal("probability[a, 0 | 1]", "probability[d, 1 | 2]"),
        ],
        lca(2),
    ),
    "profiles": ([classes(continuous=WAVES[:2], equal_variances=False)], lca(2, WAVES[:2])),
    "covariate": ([classes(3), pb.Regression("t ~ x")], lca(3, covariate="x")),
    "distal": ([classes(), pb.Regression("y0 ~ t + x", distal="joint")], lca(2, ["y0"])),
    "groups": (
        [classes(), pb.Groups("g", "scalar", free=["b"], labels=["u", "v"])],
        by_group(lambda group: lca(2, group=group)),
    ),
    "dina": diagnostic("dina"),
    "tied": diagnostic("dina", q=TIED, ties=[["000", "001"], ["100", "101"]]),
    "dino": diagnostic("dino", "independent"),
    "rrum": diagnostic("rrum", "higher-order"),
    "lcdm": diagnostic("lcdm"),
    "hierarchy": diagnostic("lcdm", {"B": "A"}),
    "network": ([pb.Network("t", {"A": 2, "B": 3}, PARENTS, RULES, LEVELS)], network),
    "rasch": ([trait("rasch"), mixture("difficulty", "variance")], irt_mixture()),
    "2pl": ([trait("2pl"), pb.Mixture("t", 2, "all")], irt_mixture()),
    "nominal": ([trait("nominal", categories=3), mixture("intercept")], irt_mixture(nominal=True)),
    "dif": (
        [trait("2pl"), mixture("mean", "variance", *BINARY[4:]), pb.Regression("t ~ x")],
        irt_mixture(covariate="x"),
    ),
    "speeded": (
        [trait("rasch"), mixture(*(f"difficulty[{item}]" for item in BINARY[5:])), *SPEEDED],
        irt_mixture(),
    ),
    "factor": ([pb.Factor("f", WAVES), mixture("mean", "variance")], linear_mixture(one_factor)),
    "growth": ([pb.Growth(WAVES), mixture("mean")], linear_mixture(growth)),
    "sem": (
        [pb.Syntax("f =~ y0 + y1; h =~ y2 + y3; h ~ f"), mixture("coefficient", "mean")],
        linear_mixture(two_factors),
    ),
}


def truth(model):
    """Values at which the classes lie well apart, by the name of each free parameter."""
    rng, values = np.random.default_rng(1), {}
    for name in (row.name.lstrip("_") for row in model._layout.free):
        kind, label = name[:-1].split("[")
        k = int(label.partition(" | ")[2][:1].replace("g", "") or 0)
        item, *rest = label.partition(" | ")[0].split(", ")
        side = (-1) ** (k + sum(map(ord, item + "".join(rest))))
        if kind == "probability":
            peaks = softmax(2.5 * (np.arange(SIZES[item]) == (k + ord(item) // 2) % SIZES[item]))
            values[name] = 0.85 * peaks[int(rest[0])] + 0.03
        elif kind == "above":
            values[name] = expit(2 * (k - 2) - 1.2 * (int(rest[0][0]) + 1 - SIZES[item] / 2))
        elif kind == "logit":
            values[name] = 4 * (label.count("+") + ("none" not in label)) / Q.loc[item].sum() - 2
        elif kind == "intercept" and item in PARENTS and "compensatory" in str(model):
            values[name] = -1.0 - 1.2 * int(rest[0][0]) if rest else -1.8
        elif kind in ("intercept", "difficulty") and k:
            values[name] = 1.4 * (side if kind == "intercept" else 2 * k - 3)
        elif kind == "mean":
            values[name] = {"theta": 0.4, "slope": 1.0}.get(item, 1.6) * (-1) ** k
        elif kind == "coefficient":
            values[name] = 0.7 * (-1) ** k
        elif kind.startswith("share") and model._description.class_labels:
            values[name] = (
                0.54 - 0.1 * int(rest[0]) if "3" in model._description.class_labels else 0.4
            )
            values[name] -= 0.05 * (len(model._description.class_labels) > 2)
        elif kind == "share":
            values[name] = 0.45 if item == "A" else 0.11
        else:
            usual = {
                "guessing": 0.15,
                "slip": 0.1,
                "baseline": 0.85,
                "penalty": 0.25,
                "effect": 3.2,
            }
            usual |= {
                "mastery": 0.5,
                "residual_variance": 0.4,
                "intercept": 0.2,
                "correlation": 0.1,
            }
            values[name] = usual.get(kind, 1.0) * rng.uniform(0.9, 1.1)
    return values


@cache
def simulated(case, n=300, seed=0):
    """The model on its simulated data, with a tenth of the cells empty; and the simulation."""
    modules, rng = CASES[case][0], np.random.default_rng(seed)
    covariates = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(["u", "v"], n)})
    covariates["x"] -= covariates.x.mean()
    empty = pb.Model(None, *modules)
    simulation = empty.simulate(
        n, truth(empty._variant(restate=False)), covariates=covariates, seed=seed + 1
    )
    holes = pd.DataFrame(rng.random(simulation.data.shape) < 0.1, columns=simulation.data.columns)
    data = simulation.data.mask(holes & ~holes.columns.isin(["x", "g"]))
    return pb.Model(data, *modules), data, simulation
