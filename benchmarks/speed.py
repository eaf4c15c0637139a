"""Time psychobayes beside the peers that are installed, on the same data.

Each contestant runs alone in a new process, with 4 chains on 2 cores. CmdStan is found by
cmdstanpy (set CMDSTAN), and MCMCpack and JAGS through the Rscript on the PATH.
"""

import argparse
import importlib.util
import os
import platform
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import psychobayes as pb
from benchmarks.data import simulate, simulate_classes, simulate_ordinal
from benchmarks.implementations import CHAINS, CORES
from benchmarks.implementations.linear_models import MODELS
from benchmarks.measure import Failed, Measurement, measure
from benchmarks.sem_scaling import sem_scaling
from benchmarks.table import print_header, print_row


@dataclass(frozen=True)
class Contestant:
    label: str
    module: str
    cached: bool = False  # a second run can reuse what PyTensor and Numba compiled


@dataclass(frozen=True)
class Case:
    peers: tuple[str, ...]
    size: tuple[int, int] | None = None  # persons and items, if the data are simulated
    warm: bool = False
    ours: str = "ours"  # the module
    family: str | None = None  # of the data and the model, if the case has another name


CONTESTANTS = {
    "psychobayes": Contestant("psychobayes", "ours", cached=True),
    "pymc": Contestant("PyMC, persons sampled", "pymc_sampled", cached=True),
    "quadrature": Contestant("PyMC, quadrature, low-rank", "pymc_quadrature", cached=True),
    "mvnormal": Contestant("PyMC, MvNormal", "pymc_linear", cached=True),
    "marginal": Contestant("PyMC, classes summed out", "pymc_classes"),
    "factors": Contestant("PyMC, persons sampled", "pymc_ordinal"),
    "booklets": Contestant("PyMC, persons sampled", "pymc_booklets"),
    "jags": Contestant("JAGS", "jags"),
    "cmdstan": Contestant("CmdStan", "cmdstan"),
    "mcmcpack": Contestant("MCMCpack (normal ogive)", "mcmcpack"),
}
CASES = {
    "2pl": Case(("pymc", "quadrature", "cmdstan", "mcmcpack"), (1000, 40), warm=True),
    "graded": Case(("pymc",), (1000, 20)),
    "3pl": Case(("pymc",), (1000, 40)),
    "cfa": Case(("mvnormal",), warm=True, ours="ours_linear"),
    "sem": Case(("mvnormal",), warm=True, ours="ours_linear"),
    "gibbs": Case(("mcmcpack",), (1000, 40), ours="ours_gibbs", family="2pl"),
    "within-gibbs": Case(("jags",), (1000, 40), ours="ours_within_gibbs", family="2pl"),
    "bfi": Case(("factors",), ours="ours_ordinal"),
    "ten-factors": Case((), (2000, 60), ours="ours_ordinal"),
    "timss": Case(("booklets",), ours="ours_booklets"),
    "lca": Case(("marginal", "jags"), (2000, 12), ours="ours_classes"),
    "dina": Case(("marginal", "jags"), ours="ours_classes"),
    "lcdm": Case(("marginal", "jags"), ours="ours_classes"),
}
SCALING, SEM_SCALING, QUICK_SCALING = (10_000, 100_000), (1000, 100_000), (200, 2000)

COMMON = ["Warm-up + draws", "Min bulk ESS", "CPU s", "ESS/s", "Max R-hat", "Peak MB"]
LEGEND = """
- ESS and R-hat are ArviZ's, over slopes, intercepts and guessing, or over all the free parameters
  of a factor or class model. Draws are for each chain.
- CPU s is sampling with warm-up, over all threads and processes, without compilation. For
  psychobayes it is the whole of `model.fit`. Where there is a warm run, it is that run's.
- A wait runs from the start of the process to the summary, for the draws shown.
- Peak MB is for the whole process tree, compilers included, polled ten times a second.
- Preparation is from the warm run. For PyMC it is building and compiling the model. For
  psychobayes it is an upper bound on the time until sampling starts: after the first fit, building
  a model with one more residual covariance, and fitting it with one draw a chain.
- Each "x" says how many times better psychobayes is than that row."""


def installed(name: str) -> bool:
    if name in ("pymc", "quadrature", "mvnormal", "marginal", "factors", "booklets"):
        return all(importlib.util.find_spec(package) for package in ("pymc", "nutpie"))
    probes = {
        "cmdstan": [sys.executable, "-c", "import cmdstanpy; cmdstanpy.cmdstan_path()"],
        "jags": ["Rscript", "-e", "library(rjags)"],
        "mcmcpack": ["Rscript", "-e", "library(MCMCpack)"],
    }
    try:
        return (
            name not in probes or not subprocess.run(probes[name], capture_output=True).returncode
        )
    except FileNotFoundError:
        return False


def runs_of(
    name: str, data: dict, family: str, share: float, seed: int, warm: bool = False
) -> list[Measurement]:
    """The cold run, then the warm one if it applies. Empty if the contestant failed."""
    contestant = CONTESTANTS[name]
    module = CASES[family].ours if name == "psychobayes" else contestant.module
    with tempfile.TemporaryDirectory() as cache:
        try:
            return [
                measure(module, data, CASES[family].family or family, share, seed, cache)
                for _ in range(2 if warm and contestant.cached else 1)
            ]
        except Failed as error:
            print(error, file=sys.stderr)
            return []


def common_cells(runs: list[Measurement]) -> list[str]:
    run = runs[-1]
    return [
        f"{'auto' if run.warmup is None else run.warmup} + {run.draws}",
        f"{run.ess:,.0f}",
        f"{run.cpu:.2f}",
        f"{run.rate:,.1f}",
        f"{run.r_hat:.3f}" + " (NOT converged)" * (run.converged is False),
        f"{max(each.megabytes for each in runs):,.0f}",
    ]


def data_of(family: str, options: argparse.Namespace) -> dict[str, np.ndarray]:
    if spec := MODELS.get(family):
        return {"responses": pb.datasets.load(spec.dataset)[spec.items].to_numpy(float)}
    if family == "bfi":
        answers = pb.datasets.load("bfi").iloc[: 200 if options.quick else None, :25]
        return {"responses": answers.fillna(0).to_numpy(int) - 1}
    if family == "timss":
        frame = pd.read_csv(options.reference / "data" / "timss2011_aut.csv")
        return {
            "responses": frame.filter(regex=r"^M\d").join(frame.female).fillna(-1).to_numpy(int)
        }
    if family in ("dina", "lcdm"):
        frame, q_matrix = pb.datasets.load("fraction"), pb.datasets.load("fraction_q")
        if family == "lcdm":
            frame = pd.read_csv(options.reference / "data" / "ecpe.csv")
            q_matrix = pd.read_csv(options.reference / "data" / "ecpe_q.csv", index_col=0)
        return {"responses": frame[q_matrix.index].to_numpy(), "q_matrix": q_matrix.to_numpy()}
    persons, items = (200, 8) if options.quick else CASES[family].size
    if family == "ten-factors":
        return {"responses": simulate_ordinal(persons, 10, max(items // 10, 3), options.seed)}
    if family == "lca":
        return {"responses": simulate_classes(persons, items, options.seed)}
    return {"responses": simulate(CASES[family].family or family, persons, items, options.seed)}


def compare(family: str, options: argparse.Namespace) -> bool:
    case, succeeded = CASES[family], True
    if family in ("lcdm", "timss") and options.reference is None:
        print(f"\n{family} is skipped: it needs --reference, a folder with its data.")
        return True
    data = data_of(family, options)
    persons, items = data["responses"].shape
    columns = ["Sampler", *COMMON, "Wait s, cold / warm", "ESS/s x", "Wait x, cold / warm"]
    if family in MODELS:
        columns += ["Preparation s", "Preparation x"]
    print_header(f"{family}, {persons:,} x {items}", columns)
    ours: list[Measurement] = []
    for name in ("psychobayes", *case.peers):
        label = CONTESTANTS[name].label
        if name not in options.contestants:
            continue
        if not installed(name):
            print_row([label, "skipped: not installed"], len(columns))
            continue
        share = 0.2 if options.quick else 1
        runs = runs_of(name, data, family, share, options.seed, case.warm)
        if not runs:
            print_row([label, "failed"], len(columns))
            succeeded = False
            continue
        cells = [label, *common_cells(runs), " / ".join(f"{run.wait:.1f}" for run in runs)]
        if name == "psychobayes":
            ours = runs
        elif ours:
            cells.append(f"{ours[-1].rate / runs[-1].rate:,.1f}")
            cells.append(" / ".join(f"{run.wait / own.wait:.1f}" for run, own in zip(runs, ours)))
        if family in MODELS:
            cells += [""] * (columns.index("Preparation s") - len(cells))
            cells.append(f"{runs[-1].preparation:.2f}")
            if ours and name != "psychobayes":
                cells.append(f"{runs[-1].preparation / ours[-1].preparation:.1f}")
        print_row(cells, len(columns))
    return succeeded


def scaling(options: argparse.Namespace) -> bool:
    columns = ["Persons", *COMMON, "Wait s", "Wait / first row's", "CPU / first row's"]
    print_header("Scaling of psychobayes: 2pl, 40 items", columns)
    first = None
    for persons in QUICK_SCALING if options.quick else SCALING:
        responses = simulate("2pl", persons, 40, options.seed)
        runs = runs_of("psychobayes", {"responses": responses}, "2pl", 1, options.seed)
        if not runs:
            print_row([f"{persons:,}", "failed"], len(columns))
            return False
        run, first = runs[0], first or runs[0]
        times = (run.wait, run.wait / first.wait, run.cpu / first.cpu)
        print_row([f"{persons:,}", *common_cells(runs), *(f"{value:.1f}" for value in times)])
    return True


def main() -> int:
    everything = [*CASES, "scaling", "sem-scaling"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="case", help=f"of {', '.join(everything)}")
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--reference", type=Path, metavar="FOLDER", help="has the ECPE and TIMSS data"
    )
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check the set-up")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(everything):
        parser.error(f"no case {', '.join(sorted(unknown))}; choose from {', '.join(everything)}")

    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs, ", end="")
    print(f"Python {platform.python_version()}; {CHAINS} chains on {CORES} cores")
    succeeded = True
    for case in options.cases or everything:
        if case in CASES:
            succeeded &= compare(case, options)
        elif "psychobayes" not in options.contestants:
            continue
        elif case == "scaling":
            succeeded &= scaling(options)
        else:
            sem_scaling(QUICK_SCALING if options.quick else SEM_SCALING, options.seed)
    print(LEGEND)
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
