"""Execute the notebooks, each in a fresh kernel. An error, a warning or a missing figure fails."""

import argparse
import os
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

PROGRESS = re.compile(r"(Finding the mode|Warming up|Sampling by .+|Replications|Second step): .*")


def faults_of(path: Path, save: bool) -> list[str]:
    notebook, faults = nbformat.read(path, as_version=4), []
    with tempfile.TemporaryDirectory() as folder:
        where = {"metadata": {"path": folder}}
        try:
            NotebookClient(notebook, timeout=900, record_timing=False, resources=where).execute()
        except CellExecutionError as error:
            return [str(error)]
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        stderr = "".join(out.text for out in cell.outputs if out.get("name") == "stderr")
        lines = (line.strip() for line in stderr.splitlines())
        faults += [x for x in lines if x and ("Warning" in x or not PROGRESS.fullmatch(x))]
        figures = sum("image/png" in out.get("data", {}) for out in cell.outputs)
        if ".plot" in cell.source and figures != 1:
            faults.append(f"{figures} figures from: {cell.source}")
        cell.outputs = [out for out in cell.outputs if out.get("name") != "stderr"]
    if save:
        nbformat.write(notebook, path)
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="by default, all")
    parser.add_argument("--save", action="store_true", help="store the outputs in the notebooks")
    options, failed = parser.parse_args(), 0
    paths = options.paths or sorted(Path(__file__).parent.glob("*.ipynb"))
    os.environ.pop("MPLBACKEND", None)  # let the kernel choose its inline backend
    with ProcessPoolExecutor(2) as workers:
        for path, faults in zip(paths, workers.map(faults_of, paths, [options.save] * len(paths))):
            print(f"{path.name}: {'FAILED' if faults else 'ok'}", *faults, sep="\n", flush=True)
            failed += bool(faults)
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
