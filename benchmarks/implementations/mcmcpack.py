"""MCMCpack's Gibbs sampler. It has only the normal ogive, so the priors shrink by 1.7."""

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


def run(job: Job) -> Outcome:
    responses = job.folder / "responses.csv"
    np.savetxt(responses, job.responses, fmt="%d", delimiter=",")
    warmup, draws = job.lengths(1000, 20000)

    def chain(index: int) -> np.ndarray:
        output = job.folder / f"chain{index}.bin"
        settings = [warmup, draws, CHAINS * job.seed + index, INTERCEPT_SD / 1.7, SLOPE_SD / 1.7]
        command = ["Rscript", Path(__file__).with_suffix(".R"), responses, output, *settings]
        subprocess.run([str(word) for word in command], check=True)
        return np.fromfile(output)

    with ThreadPoolExecutor(CORES) as pool:
        chains = np.array(list(pool.map(chain, range(CHAINS))))
    job.cpu = float(chains[:, 0].sum())  # R times itself, so that its start-up is left out
    pairs = chains[:, 1:].reshape(CHAINS, draws, -1, 2)  # P = Phi(beta * theta - alpha)
    return summarized({"discrimination": pairs[..., 1], "intercept": -pairs[..., 0]}, warmup)
