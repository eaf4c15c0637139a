"""Running without a writable cache directory, and workers whose parent is killed."""

import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import psychobayes as pb

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX pipes and signals")

WORKER_SCRIPT = """
import os, sys, time
from psychobayes._util import parallel

def block(target):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(600)

parallel._FORK &= sys.argv[1] == "fork"
with parallel.Workers(None, 2) as workers:
    list(workers.map(block, [(), ()]))
"""
CACHE_SCRIPT = """
import io
import psychobayes as pb

data = pb.datasets.load("lsat7")
model = pb.Model(data, pb.IRT("t", data.columns))
assert round(model.optimize().log_likelihood, 2) == -2658.81
assert model.to_pymc().free_RVs
import arviz
from matplotlib import pyplot

pyplot.figure().savefig(io.BytesIO())
"""


@pytest.mark.parametrize("start_method", ["fork", pytest.param("loky", marks=pytest.mark.slow)])
def test_workers_exit_when_their_parent_is_killed(start_method):
    command = [sys.executable, "-c", WORKER_SCRIPT, start_method]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        try:
            worker_pids = [int(parent.stdout.readline()) for _ in range(2)]
        finally:
            parent.kill()
        # The pipe reaches its end when the last process that inherited it has exited.
        is_closed = bool(select.select([parent.stdout], [], [], 60)[0])
        if not is_closed:
            for pid in worker_pids:
                os.kill(pid, signal.SIGKILL)
        assert is_closed
        assert parent.stdout.read() == b""


@pytest.mark.slow
def test_library_runs_without_a_writable_cache_directory(tmp_path):
    """A file in the place of each directory blocks writing, for the root user too."""
    package = tmp_path / "psychobayes"
    shutil.copytree(Path(pb.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for directory in {path.parent for path in package.rglob("*.py")}:
        (directory / "__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "temporary").mkdir()
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("NUMBA_", "XDG_", "PYTENSOR", "MPLCONFIG", "PYTHONPATH"))
    }
    environment |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "temporary")}
    subprocess.run([sys.executable, "-c", CACHE_SCRIPT], cwd=tmp_path, env=environment, check=True)
    assert not list((tmp_path / "temporary").glob("psychobayes-*"))
