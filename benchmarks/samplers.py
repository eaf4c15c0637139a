"""Compare every sampler's posterior with that of NUTS, in Monte Carlo standard errors.

Each cell is the largest gap over the free parameters, with errors from ArviZ. Exits with 1 if a
fit that claims to have converged has a gap beyond the limit that chance passes once in 1,000 runs.
"""

import argparse
import sys
import warnings

import arviz as az
import numpy as np
from scipy import stats

import psychobayes as pb
from benchmarks.table import print_header, print_row

OTHERS = ("gibbs", "metropolis-within-gibbs", "metropolis")


def irt(dataset: str, family: str, link: str) -> pb.Model:
    data = pb.datasets.load(dataset)
    return pb.Model(data, pb.IRT("t", data.columns, family, link))


def two_traits() -> pb.Model:
    data = pb.datasets.load("bfi")[:300]
    return pb.Model(data, *(pb.IRT(t, [f"{t}{k}" for k in (2, 3, 4, 5)], "graded") for t in "AE"))


def three_traits() -> pb.Model:
    """Binary items need a coarse grid, on which NUTS ends in minutes."""
    design = pb.Model(None, *(pb.IRT(t, [f"{t}{k}" for k in range(4)]) for t in "abc"))
    truth = {"discrimination": 1.2, "difficulty": 0.3, "correlation": [0.6, 0.3, 0.45]}
    return design.with_data(design.simulate(1000, truth, seed=1).data)


def cfa() -> pb.Model:
    text = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9"
    return pb.Model(pb.datasets.load("holzinger_swineford"), pb.Syntax(text))


def lca(classes: int) -> pb.Model:
    data = pb.datasets.load("carcinoma")
    return pb.Model(data, pb.LatentClass("t", data.columns, classes))


CASES = {
    "lsat7": (lambda: irt("lsat7", "2pl", "logit"), OTHERS),
    "lsat7-probit": (lambda: irt("lsat7", "2pl", "probit"), OTHERS[:1]),
    "science": (lambda: irt("science", "graded", "logit"), OTHERS),
    "holzinger-swineford": (cfa, OTHERS),
    "carcinoma": (lambda: lca(3), OTHERS),
    "two-traits": (two_traits, ["blocked", "joint"]),
    "three-traits": (three_traits, ["blocked", "joint"]),
}


def estimates(model: pb.Model, fit: pb.Fit) -> np.ndarray:
    """The mean, SD and 95% limits with their errors, as 2 x 4 x parameters."""
    draws = fit.draws()[model.parameters.query("status == 'free'").index]
    x = draws.to_numpy().reshape(*draws.index.levshape, -1)
    tree = az.from_dict({"posterior": {"x": x}})
    methods = [{"method": "mean"}, {"method": "sd"}]
    methods += [{"method": "quantile", "prob": p} for p in (0.025, 0.975)]
    values = [draws.mean(), draws.std(), draws.quantile(0.025), draws.quantile(0.975)]
    return np.array([values, [az.mcse(tree, **method)["x"] for method in methods]])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.samplers", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seed", type=int, default=1)
    options, passed = parser.parse_args(), True
    warnings.simplefilter("ignore", pb.ConvergenceWarning)  # the table reports it
    columns = ["Data", "Sampler", "Means", "SDs", "2.5%", "97.5%", "Limit", "Converged"]
    print_header("Largest gap from NUTS", columns)
    for case in options.cases:
        model, samplers = CASES[case][0](), CASES[case][1]
        reference = estimates(model, model.fit("nuts", seed=options.seed, progress=False))
        limit = stats.norm.isf(0.001 / 2 / reference[0].size)
        for sampler in samplers:
            fit = model.fit(sampler, seed=options.seed, progress=False)
            own = estimates(model, fit)
            gaps = (np.abs(own[0] - reference[0]) / np.hypot(own[1], reference[1])).max(axis=1)
            cells = (f"{x:.1f}" for x in (*gaps, limit))
            print_row([case, sampler, *cells, "yes" if fit.converged else "no, and says so"])
            passed &= gaps.max() < limit or not fit.converged
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
