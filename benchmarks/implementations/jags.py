"""JAGS, with each person's class or ability sampled."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.implementations import (
    CHAINS,
    CORES,
    INTERCEPT_SD,
    SLOPE_SD,
    Job,
    Outcome,
    summarized,
)
from benchmarks.implementations.class_models import LOGIT_SD, design, rough_classes

MEMBERS = "share ~ ddirch(counts)\n for (i in 1:N) { z[i] ~ dcat(share) }\n"
# The time to compile grows with the square of the cells that index by class, so the LCDM does not.
MODELS = {
    "lca": MEMBERS
    + """for (k in 1:4) { for (j in 1:J) { item[k, j, 1:4] ~ ddirch(counts) } }
    for (i in 1:N) { for (j in 1:J) { y[i, j] ~ dcat(item[z[i], j, ]) } }""",
    "dina": MEMBERS
    + """for (k in 1:2) { for (j in 1:J) { item[k, j] ~ dbeta(1, 1) } }
    for (i in 1:N) {
      own[i, 1:J] <- state[z[i], ]
      for (j in 1:J) { y[i, j] ~ dbern(item[own[i, j], j]) }
    }""",
    "lcdm": MEMBERS
    + f"""for (j in 1:J) {{
      for (k in 1:4) {{ item[k, j] ~ dnorm(0, {LOGIT_SD**-2})
        p[k, j] <- ilogit(item[k, j]) }}
      ordered[j] ~ dbern(step(item[4, j] - item[1, j]) * ifelse(pair[j],
        step(min(item[2:3, j]) - item[1, j]) * step(item[4, j] - max(item[2:3, j])), 1))
    }}
    for (c in 1:length(counts)) {{ for (j in 1:J) {{ right[c, j] <- p[state[c, j], j] }} }}
    for (i in 1:N) {{
      own[i, 1:length(counts)] <- identity[z[i], ]
      for (j in 1:J) {{ y[i, j] ~ dbern(inprod(own[i, ], right[, j])) }}
    }}""",
    "2pl": f"""for (j in 1:J) {{
      discrimination[j] ~ dnorm(0, {SLOPE_SD**-2})
      intercept[j] ~ dnorm(0, {INTERCEPT_SD**-2})
    }}
    for (i in 1:N) {{
      ability[i] ~ dnorm(0, 1)
      for (j in 1:J) {{ y[i, j] ~ dbern(ilogit(discrimination[j] * ability[i] + intercept[j])) }}
    }}""",
}
LENGTHS = {"lca": (100, 1000), "dina": (100, 2000), "lcdm": (50, 250), "2pl": (100, 700)}


def inputs(job: Job) -> tuple[dict, dict, list[str]]:
    """The data, the starts, and what to keep."""
    persons, items = job.responses.shape
    data = {"N": persons, "J": items, "y": job.responses}
    if job.family == "2pl":
        starts = {"discrimination": np.ones(items), "ability": job.rough_abilities()}
        return data, starts, ["discrimination", "intercept"]
    if job.family == "lca":
        starts = dict(zip(("share", "item"), rough_classes(job.responses)))
        return data | {"y": job.responses + 1, "counts": np.ones(4)}, starts, list(starts)
    states, counts = design(job.q_matrix, job.family)
    data, levels = data | {"state": states + 1, "counts": counts}, [0.2, 0.8]
    if job.family == "lcdm":
        data |= {"pair": job.q_matrix.sum(axis=1) - 1, "ordered": np.ones(items)}
        data["identity"], levels = np.eye(len(counts)), [-0.5, 0.5, 0.5, 1.5]
    starts = {"share": counts * 0 + 1 / len(counts), "item": np.outer(levels, np.ones(items))}
    return data, starts, list(starts)


def as_r(named: dict) -> str:
    def array(x: np.ndarray) -> str:
        numbers = f"c({json.dumps(x.ravel('F').tolist())[1:-1]})"
        return f"array({numbers}, c{x.shape})" if x.ndim > 1 else numbers

    return f"list({', '.join(f'{name} = {array(np.asarray(x))}' for name, x in named.items())})"


def run(job: Job) -> Outcome:
    (data, starts, kinds), (warmup, draws) = inputs(job), job.lengths(*LENGTHS[job.family])
    (job.folder / "model.bug").write_text(f"model {{ {MODELS[job.family]} }}")
    (job.folder / "inputs.R").write_text(f"data <- {as_r(data)}\nstarts <- {as_r(starts)}")

    def process(index: int) -> list[np.ndarray]:
        settings = [
            job.folder,
            index,
            warmup,
            draws,
            CORES * job.seed + index,
            CHAINS // CORES,
            *kinds,
        ]
        subprocess.run(
            ["Rscript", Path(__file__).with_suffix(".R"), *map(str, settings)], check=True
        )
        return [np.fromfile(job.folder / f"{name}{index}.bin") for name in ("cpu", *kinds)]

    with ThreadPoolExecutor(CORES) as pool:
        cpu, *chains = map(np.array, zip(*pool.map(process, range(CORES))))
    job.cpu = float(cpu.sum())  # R times itself, so that start-up and compiling are left out
    return summarized({k: x.reshape(CHAINS, draws, -1) for k, x in zip(kinds, chains)}, warmup)
