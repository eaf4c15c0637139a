"""Compilation settings: Numba for the few loops that need it, and the cache directories."""

import atexit
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# No assumptions about NaN or infinity: an impossible point must show as one.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
}


def compiled(function: Callable) -> Any:
    """Compile on first use, and cache the code on disk if a cache directory is writable."""
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # Numba found no writable cache directory
        return numba.njit(function, **_OPTIONS)


def _configure_pytensor_cache() -> None:
    """Point PyTensor to a temporary directory if it could not write to its default one.

    Importing PyTensor would otherwise fail. A directory that the user configured is left alone.
    """
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    if "pytensor" in sys.modules or sys.platform == "win32" or "compiledir" in flags:
        return
    default_directory = os.path.expanduser("~/.pytensor")
    if not os.path.exists(default_directory):
        default_directory = os.path.dirname(default_directory)
    if os.path.isdir(default_directory) and os.access(default_directory, os.W_OK):
        return
    for name in os.environ.get("PYTENSORRC", "~/.pytensorrc").split(os.pathsep):
        path = os.path.expanduser(name)
        if os.path.isfile(path) and b"compiledir" in Path(path).read_bytes():
            return
    try:
        directory = tempfile.mkdtemp(prefix="psychobayes-")
    except OSError:  # fit() and optimize() do not need PyTensor
        return
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    setting = f"base_compiledir={shlex.quote(directory)}"
    os.environ["PYTENSOR_FLAGS"] = f"{flags},{setting}" if flags else setting


_configure_pytensor_cache()
