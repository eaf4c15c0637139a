"""Models in lavaan's syntax that are easy to misread, and the data for them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import psychobayes as pb

HOLZINGER = pb.datasets.load("holzinger_swineford")


def simulate_clusters():
    rng = np.random.default_rng(0)
    cluster = np.arange(600) // 10
    between = rng.normal(size=(60, 1)) + 0.5 * rng.normal(size=(60, 3))
    scores = 5 + between[cluster] + rng.normal(size=(600, 1)) + rng.normal(size=(600, 3))
    data = pd.DataFrame(scores, columns=["a", "b", "c"]).assign(cluster=cluster)
    return data.assign(x=data.a - between[cluster, 0] + rng.normal(size=600))


def simulate_twins():
    rng = np.random.default_rng(1)
    pairs = [rng.multivariate_normal([0, 0], [[1, r], [r, 1]], 500) for r in (0.75, 0.5)]
    data = pd.DataFrame(np.vstack(pairs), columns=["t1", "t2"])
    return data.assign(zygosity=np.repeat(["identical", "nonidentical"], 500))


DATA = {"holzinger": HOLZINGER, "clusters": simulate_clusters(), "twins": simulate_twins()}


class Case(NamedTuple):
    text: str
    data: str = "holzinger"
    identify: str = "marker"
    group: str | None = None
    equal: str = "configural"

    def build_model(self, data: Any = None):
        cluster = "cluster" if self.data == "clusters" else None
        modules = [pb.Syntax(self.text, identify=self.identify, cluster=cluster)]
        if self.group:
            modules.append(pb.Groups(self.group, self.equal))
        return pb.Model(DATA[self.data] if data is None else data, *modules)


VISUAL_TEXTUAL = "v =~ x1 + x2 + x3; t =~ x4 + x5 + x6; "
LEVELS = "level: 1\nfw =~ a + b + c\n{}\nlevel: 2\nfb =~ a + b + c\n{}"
TWIN_PATHS = """
    g1 =~ c(a, a)*t1; g2 =~ c(a, a)*t2; h1 =~ c(s, s)*t1; h2 =~ c(s, s)*t2
    t1 ~~ c(e, e)*t1; t2 ~~ c(e, e)*t2
    g1 ~~ c(1, 0.5)*g2; h1 ~~ 1*h2; g1 + g2 ~~ 0*h1 + 0*h2
"""
TWIN_VARIANCES = """
    g1 =~ 1*t1; g2 =~ 1*t2; h1 =~ 1*t1; h2 =~ 1*t2
    t1 ~~ c(e, e)*t1; t2 ~~ c(e, e)*t2; h1 ~~ c(s, s)*h1 + c(s, s)*h2; h2 ~~ c(s, s)*h2
    g1 ~~ c(a, a)*g1 + c(a, "")*g2 + c(NA, 0)*g2
    g2 ~~ c(a, a)*g2; g1 + g2 ~~ 0*h1 + 0*h2
"""
CASES = {
    "zero within intercepts": Case(LEVELS.format("a + b + c ~ 0*1", ""), "clusters"),
    "zero within, free between": Case(LEVELS.format("a + b + c ~ 0", "a + b + c ~ 1"), "clusters"),
    "zero within, equal between": Case(LEVELS.format("a + b ~ 0*1", "a + b ~ i*1"), "clusters"),
    "named within, zero between": Case(LEVELS.format("a ~ 1", "a ~ 0*1; fb ~ 1"), "clusters"),
    "free within, zero between": Case(LEVELS.format("a ~ NA*1", "a ~ 0*1"), "clusters"),
    "fixed within, zero between": Case(LEVELS.format("a ~ 4.5*1", "a ~ 0*1"), "clusters"),
    "zero on both levels": Case(LEVELS.format("a ~ 0*1", "a ~ 0*1; fb ~ 1"), "clusters"),
    "zero intercept within only": Case(LEVELS.format("fw =~ x; x ~ 0*1", ""), "clusters"),
    "empty labels": Case('f =~ x1 + c("a", "")*x2 + c("b", "")*x3 + x4', group="school"),
    "empty label of a marker": Case("f =~ c('', '')*x1 + x2 + x3", group="school"),
    "empty label, equal loadings": Case(
        'f =~ x4 + c("", "k")*x5 + c("", "")*x6 + x1', group="school", equal="metric"
    ),
    "empty label without groups": Case('f =~ x1 + ""*x2 + ""*x3 + x4'),
    "single indicator": Case("f =~ x1; t =~ x4 + x5 + x6; x1 ~~ x4"),
    "single indicator, unit variance": Case(
        "f =~ x1; t =~ x4 + x5 + x6; x1 ~~ x5", identify="variance"
    ),
    "single indicator as predictor": Case("f =~ x1; t =~ x4 + x5 + x6; t ~ f; x1 ~~ x4"),
    "single indicator in groups": Case("f =~ x1; t =~ x4 + x5 + x6; x4 ~~ x1", group="school"),
    "two single indicators": Case(
        "f =~ x1; g =~ x9; t =~ x4 + x5 + x6; f + g ~ t; f ~~ 0*g; x1 ~~ x9"
    ),
    "twins, paths": Case(TWIN_PATHS, "twins", "variance", "zygosity"),
    "twins, variances": Case(TWIN_VARIANCES, "twins", group="zygosity"),
    "correlation of 1": Case(VISUAL_TEXTUAL + "v ~~ 1*t", identify="variance"),
    "correlation of 1, third factor": Case(
        VISUAL_TEXTUAL + "s =~ x7 + x8 + x9; v ~~ 1*t; v + t ~~ r*s", identify="variance"
    ),
    "covariance of 1": Case(VISUAL_TEXTUAL + "v ~~ 1*t"),
    "high fixed correlations": Case(
        VISUAL_TEXTUAL + "s =~ x7 + x8 + x9; v ~~ 0.75*t + 0.75*s", identify="variance"
    ),
    "freed marker with a constraint": Case("f =~ NA*x1 + a*x1 + x2 + x3; a == 2"),
    "definitions in any order": Case("x2 ~ a*x1; x3 ~ b*x2 + c*x1; total := ab + c; ab := a*b"),
    "zero paths": Case(VISUAL_TEXTUAL + "v =~ 0*x4; x7 ~ v; x8 ~ t + 0*v; x1 ~~ 0*x5"),
    "zero loading of a single indicator": Case("f =~ x1; t =~ x4 + x5 + x6 + 0*x1; x1 ~~ 0.2*x1"),
    "zero covariance of covariates": Case("x1 ~ x2 + x3 + x4; x2 ~~ 0*x3"),
    "mediator times moderator": Case("x2 ~ x1; x3 ~ x1 + x2 + x4 + x2:x4"),
    "mediator times moderator, latent outcome": Case(
        "t =~ x4 + x5 + x6; x2 ~ x1; t ~ x2 + x9 + x2:x9"
    ),
}
