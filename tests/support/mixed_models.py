"""Models that mix the traditions, with true values. `benchmarks.recovery` fits them too."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import psychobayes as pb


def named(prefix, count):
    return [f"{prefix}{n + 1}" for n in range(count)]


def persons(n, size=15):
    rng = np.random.default_rng(0)
    school = rng.permutation(n) // size
    columns = {"x": rng.normal(3, 2, n), "w": rng.normal(size=n)[school], "school": school}
    return pd.DataFrame(columns | {"g": np.where(school % 2, "a", "b")})


@dataclass
class Case:
    modules: list
    truth: dict
    n: int = 1000

    def simulate(self, n=None, seed=1, size=15):
        """A model of simulated data, and the simulation."""
        covariates = persons(n or self.n, size)
        design = design_of(self.modules, covariates)
        kinds = set(design.parameters.query("status == 'free'").kind)
        truth = usual_values(design)
        truth = {k: x for k, x in truth.items() if k.partition("[")[0] in kinds - set(self.truth)}
        simulation = design.simulate(None, truth | self.truth, covariates=covariates, seed=seed)
        return design.with_data(read(self.modules, simulation.data)), simulation


def read(modules, frame):
    if not isinstance(modules[0], pb.Raters):
        return frame
    criteria = [name for own in modules if isinstance(own, pb.Raters) for name in own.criteria]
    rest = frame.filter(regex="^(?!k)").assign(id=frame.index)
    rows = (
        rest.assign(rater=rater, **{name: frame[f"{name} by {rater}"] for name in criteria})
        for rater in ("r1", "r2", "r3")
    )
    return pb.Responses.from_ratings(pd.concat(rows), "id", "rater", criteria)


def design_of(modules, covariates):
    """The model on random answers with gaps, which give the items their categories."""
    rng, columns = np.random.default_rng(0), {}
    for letters, draw in {
        "abc": lambda n: rng.integers(2, size=n),
        "lpq": lambda n: rng.integers(4, size=n),
        "yuv": lambda n: rng.normal(size=n),
    }.items():
        names = [name for letter in letters for name in named(letter, 7)]
        names += [f"{c} by r{r}" for c in named("k", 6) for r in "123"] * ("l" in letters)
        columns |= {name: draw(len(covariates)) for name in names}
    frame = pd.DataFrame(columns)
    frame = frame.mask(rng.random(frame.shape) < 0.05)
    return pb.Model(read(modules, frame.join(covariates)), *modules)


def usual_values(design):
    """Moderate values that differ a little among the parameters."""
    rng, found = np.random.default_rng(1), {}
    centres = {"discrimination": 1.4, "loading": 1.0, "variance": 1.0, "residual_variance": 0.7}
    centres |= {"coefficient": 0.3, "correlation": 0.3, "residual_correlation": 0.3, "mean": 0.3}
    centres |= {"inconsistency": 0.6, "discrimination_scale": 1.4, "effect": 1.5}
    for name, row in design.parameters.query("status == 'free'").iterrows():
        if row.kind in centres:
            found[name] = centres[row.kind] * rng.uniform(0.8, 1.2)
        elif row.kind in ("intercept", "threshold", "severity"):
            step = int(name.split("/")[0][-1]) - 1.0 if "/" in name else 0.0
            found[name] = step * (1 if row.kind == "threshold" else -1) + rng.uniform(-0.3, 0.3)
    return found


A, B, C, L, P, Y, U, V = (named(letter, 6) for letter in "abclpyuv")
WAVES = [f"y{n}" for n in range(1, 8)]
TESTLETS = {"first": A, "second": B, "third": C}
Q_MATRIX = pd.DataFrame({"s": [1] * 6 + [0] * 6 + [1] * 6, "t": [0] * 6 + [1] * 12}, A + B + C)
TWO_WAVES = [pb.IRT("early", A), pb.IRT("late", B)]

CASES = {
    "within-item": Case([pb.IRT("s", A + C[:3]), pb.IRT("t", B + C[:3])], {}),
    "within-item gpcm": Case([pb.IRT("s", L, "gpcm"), pb.IRT("t", P[:4] + L[4:], "gpcm")], {}),
    "bifactor": Case(
        [pb.IRT("general", A + B + C), *(pb.IRT(name, own) for name, own in TESTLETS.items())],
        {},
        2000,
    ),
    "testlets": Case([pb.IRT("t", A + B + C), pb.Testlets(TESTLETS)], {}),
    "conjunctive": Case([pb.Conjunctive(Q_MATRIX)], {"intercept[c1]": 1.2, "intercept[c2]": 0.8}),
    "latent regression": Case(
        [pb.IRT("t", A + B), pb.Regression("t ~ x + g")], {"intercept": -1.2}
    ),
    "mixed indicators": Case([pb.Factor("f", Y[:2] + L[:3], ordered=L[:3])], {}),
    "ordinal sem": Case(
        [
            pb.Factor("f", L, ordered=True),
            pb.Factor("h", Y[:3]),
            pb.IRT("t", A),
            pb.Regression("h ~ f + w"),
            pb.Regression("t ~ h + f"),
        ],
        {},
    ),
    "higher order": Case(
        [*(pb.IRT(name, own) for name, own in TESTLETS.items()), pb.Factor("general", TESTLETS)], {}
    ),
    "direct effect": Case([pb.IRT("t", A + B), pb.Regression("t + a1 ~ w")], {}),
    "ordinal residuals": Case(
        [
            pb.Factor("f", L + P[:2], ordered=True),
            pb.Covariance("l1", "l2"),
            pb.Covariance("l3", "p1"),
        ],
        {"residual_correlation": [0.4, -0.3]},
    ),
    **{
        f"ordinal {level}": Case([pb.Factor("f", L, ordered=True), pb.Groups("g", level)], {})
        for level in ("thresholds", "metric", "scalar", "strict")
    },
    "hierarchical raters": Case([pb.Raters("t", named("k", 4), hierarchical=True)], {}, 400),
    "interaction": Case(
        [
            pb.Factor("f", Y[:3]),
            pb.Factor("h", U[:3]),
            pb.Factor("e", V[:3]),
            pb.Regression("e ~ f * h + I(f**2)"),
        ],
        {},
        600,
    ),
    "longitudinal interaction": Case(
        [pb.Growth(Y[:4]), pb.Factor("f", U[:3]), pb.Regression("slope ~ level * f")],
        {"variance[slope]": 0.3},
        600,
    ),
    "trait by covariate": Case([pb.IRT("t", A + B), pb.Regression("y1 ~ t * w")], {}),
    "exponential growth": Case(
        [pb.Growth(WAVES, shape="exponential")], {"pace": 0.1, "mean[slope]": 4.0}, 400
    ),
    "logistic growth": Case(
        [pb.Growth(WAVES, shape="logistic")], {"pace": 400, "odds": 0.08, "mean[slope]": 5.0}, 400
    ),
    "multilevel irt": Case(
        [pb.IRT("t", A + B), pb.Regression("t ~ w + (1 | school)")], {"variance[t.school]": 0.4}
    ),
    "random slope": Case(
        [pb.Factor("f", Y[:4]), pb.Regression("f ~ x + (1 + x | school)")],
        {"variance[f.school]": 0.4, "variance[f~x.school]": 0.05},
    ),
    "two-level irt": Case(
        [pb.TwoLevel("school", pb.IRT("t", L, "graded"), pb.IRT("climate", L, "graded"))], {}
    ),
    "random loadings": Case(
        [pb.TwoLevel("school", pb.Factor("f", Y[:4]), random=["loading", "intercept"])],
        {"variance": 0.1, "variance[f]": 1.0},
    ),
    "omissions": Case([pb.IRT("t", A + B), pb.Missingness(A + B)], {"correlation": 0.7}),
    "omissions by trait": Case([pb.Factor("f", Y[:4]), pb.Missingness(Y[1:4], on="f")], {}),
    "omissions by answer": Case(
        [pb.Factor("f", L, ordered=True), pb.Missingness(L[:2], on="value")], {"effect": 0.8}
    ),
    "dropout": Case(
        [pb.Growth(Y[:4]), pb.Missingness(["y4"], on="value")], {"discrimination": -0.6}
    ),
    "skills in regressions": Case(
        [
            pb.Diagnostic("skills", Q_MATRIX),
            pb.Regression("s ~ x"),
            pb.Regression("y1 ~ s + t + w", distal="joint"),
        ],
        {
            "guessing": 0.2,
            "slip": 0.15,
            "share[skills, 00]": 0.3,
            "share[skills, 01]": 0.2,
            "share[skills, 10]": 0.15,
        },
    ),
    "mixture regression": Case(
        [pb.IRT("t", A + B), pb.Regression("t ~ w"), pb.Mixture("kind", 2, ["coefficient"])],
        {"coefficient": [1.5, -1.0], "share[kind, 2]": 0.35},
    ),
}
