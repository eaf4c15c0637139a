"""Runs a contestant in a new process, and judges its draws the same way for all."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import arviz as az
import numpy as np
import psutil


class Failed(Exception):
    """A contestant ended with an error; the message is the end of its output."""


@dataclass(frozen=True)
class Measurement:
    warmup: int | None
    draws: int
    ess: float
    r_hat: float
    converged: bool | None
    preparation: float | None
    cpu: float
    wait: float
    megabytes: float

    @property
    def rate(self) -> float:
        return self.ess / self.cpu


def measure(
    module: str, data: dict[str, np.ndarray], family: str, share: float, seed: int, cache: str
) -> Measurement:
    """An empty folder as ``cache`` gives a cold run; the same folder again gives a warm one."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "data.npz", **data)
        job = {"family": family, "share": share, "seed": seed}
        (folder / "job.json").write_text(json.dumps(job))
        command = [sys.executable, "-m", "benchmarks.implementations", module, name]
        with open(folder / "log", "w") as log:
            began = time.time()
            process = subprocess.Popen(
                command,
                cwd=Path(__file__).parent.parent,
                env=_environment(module, cache),
                stdout=log,
                stderr=log,
            )
            peak = 0
            while process.poll() is None:
                peak = max(peak, _bytes_in_use(process.pid))
                time.sleep(0.1)
        if process.returncode:
            raise Failed((folder / "log").read_text()[-3000:])
        outcome = json.loads((folder / "outcome.json").read_text())
        with np.load(folder / "draws.npz") as saved:
            kinds = [draws.reshape(*draws.shape[:2], -1) for draws in saved.values()]
    draws = np.concatenate(kinds, axis=-1)
    tree = az.from_dict({"posterior": {"all": draws}})
    return Measurement(
        draws=draws.shape[1],
        ess=az.ess(tree, method="bulk")["all"].to_numpy().min(),
        r_hat=az.rhat(tree)["all"].to_numpy().max(),
        wait=outcome.pop("finished") - began,
        megabytes=peak / 1e6,
        **outcome,
    )


def _environment(module: str, cache: str) -> dict[str, str]:
    flags = [os.environ.get("PYTENSOR_FLAGS"), f"base_compiledir={cache}"]
    own = {"PYTENSOR_FLAGS": ",".join(filter(None, flags)), "NUMBA_CACHE_DIR": f"{cache}/jit"}
    # Idle BLAS threads spin, and would be charged to a peer as CPU time.
    if not module.startswith("ours"):
        own |= {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
    return os.environ | own


def _bytes_in_use(pid: int) -> int:
    """Of a process and its descendants. On Linux, pages that forked workers share count once."""
    total = largest = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                memory = process.memory_full_info() if psutil.LINUX else process.memory_info()
                total += getattr(memory, "pss", memory.rss)
                largest = max(largest, memory.rss)
    return max(total, largest)
