"""Runs one contestant in this process, on the job that `benchmarks.measure` left in a folder."""

import importlib
import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.implementations import Job

if __name__ == "__main__":
    module, folder = sys.argv[1], Path(sys.argv[2])
    settings = json.loads((folder / "job.json").read_text())
    job = Job(**np.load(folder / "data.npz"), folder=folder, **settings)
    outcome = vars(importlib.import_module(f"benchmarks.implementations.{module}").run(job))
    np.savez(folder / "draws.npz", **outcome.pop("draws"))
    (folder / "outcome.json").write_text(json.dumps(outcome | {"cpu": job.cpu}))
