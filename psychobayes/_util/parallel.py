"""Runs jobs on one shared object: here, on local processes or threads, or on a Dask cluster."""

import contextlib
import copy
import itertools
import multiprocessing
import operator
import os
import signal
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    as_completed,
)
from contextvars import ContextVar
from typing import Any, Self

import cloudpickle
from threadpoolctl import threadpool_limits

from psychobayes.errors import ModelError, check_whole

MOST_THREADS = 4  # by default, as each holds its own results
_PARENT_POLL_SECONDS = 0.5
_FORK = sys.platform == "linux"  # elsewhere, forking is unsafe or impossible

# Within one job among many, the cores are taken and nobody watches a progress bar.
nested: ContextVar[bool] = ContextVar("nested", default=False)

_target: Any  # in a worker process
_unpacked = threading.local()  # in a Dask worker, whose threads must not share scratch space


def usable_cores(cores: int | None, client: Any = None) -> int:
    """Checks what the user gave. With a client, it is the number of the cluster's threads."""
    if cores is not None:
        check_whole("cores", cores, 1)
    if client is not None:
        if not hasattr(client, "get_executor"):
            raise ModelError(f"client= takes a dask.distributed.Client, not {client!r}.")
        return max(sum(client.nthreads().values()), 1)
    if nested.get():
        return 1
    local = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or local or 1


class Workers:
    """Each worker gets the target once, and calls ``function(target, *arguments)``."""

    def __init__(self, target: Any, cores: int, client: Any = None, threads: bool = False) -> None:
        self.target, self.cores = target, cores
        self._pool: Executor | None = None
        self._call: tuple = (_in_process,)
        self._pending: set[Future] = set()
        if client is not None:
            # Unlike scattered data, a task's result is made again if its worker dies.
            packed = client.submit(bytes, cloudpickle.dumps(target), pure=False)
            self._pool, self._call = (
                client.get_executor(pure=False),
                (_in_dask, packed, uuid.uuid4()),
            )
        elif cores > 1 and threads:
            self._pool, self._call = ThreadPoolExecutor(cores), (_in_thread, target)
        elif cores > 1 and _FORK:
            self._pool = ProcessPoolExecutor(
                cores, _fork_context(), _start_process, (target, os.getpid())
            )
        elif cores > 1:
            import loky  # needs no `if __name__ == "__main__"` in users' scripts

            packed = (cloudpickle.dumps(target), os.getpid())
            self._pool = loky.ProcessPoolExecutor(
                cores, initializer=_start_process, initargs=packed
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        for future in self._pending.copy():
            future.cancel()
        if self._pool is not None:
            self._pool.shutdown()

    def map(self, function: Callable, jobs: Iterable[tuple], ahead: int = 0) -> Iterator[Any]:
        """The results in order. Few jobs are ``ahead``, so large results do not fill the memory."""
        if self._pool is None:
            yield from (function(self.target, *job) for job in jobs)
            return
        futures = (self._submit(function, job) for job in jobs)
        running = deque(itertools.islice(futures, ahead or self.cores + 1))
        while running:
            result = running.popleft().result()
            running.extend(itertools.islice(futures, 1))
            yield result

    def each(self, function: Callable, jobs: list[tuple]) -> Iterator[tuple[int, Any]]:
        """Each job's position and result as it ends, or the error if its worker died."""
        if self._pool is None:
            yield from enumerate(self.map(function, jobs))
            return
        futures = {self._submit(function, job): n for n, job in enumerate(jobs)}
        for future in as_completed(futures):
            yield futures[future], future.exception() or future.result()

    def _submit(self, function: Callable, job: tuple) -> Future:
        assert self._pool is not None
        future = self._pool.submit(*self._call, function, *job)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future


def in_threads(function: Callable, jobs: Iterable[tuple], worthwhile: bool = True) -> Iterator[Any]:
    """``function(*job)`` of each, in order. It is for work that NumPy or Numba does."""
    count = min(usable_cores(None), MOST_THREADS) if worthwhile else 1
    with threadpool_limits(1), Workers(function, count, threads=True) as workers:
        yield from workers.map(operator.call, jobs)


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """An interrupt in a loop of Numba's comes out as the cause of a SystemError. Raise it again."""
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        raise


@contextlib.contextmanager
def one_of_many() -> Iterator[None]:
    token = nested.set(True)
    try:
        with threadpool_limits(1), interruptible():
            yield
    finally:
        nested.reset(token)


def _exit_with_parent(parent_pid: int) -> None:
    """Terminate this worker when its parent dies: a killed parent cannot shut its pool down."""
    if sys.platform == "win32":  # getppid() does not change there
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
    else:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def _start_process(target: Any, parent_pid: int) -> None:
    global _target
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    _target = cloudpickle.loads(target) if isinstance(target, bytes) else target
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt means
    if isinstance(target, bytes):  # a forked worker has inherited the limit
        threadpool_limits(1)


def _in_process(function: Callable, *arguments: Any) -> Any:
    return function(_target, *arguments)


def _in_thread(target: Any, function: Callable, *arguments: Any) -> Any:
    return function(target, *arguments)


def _in_dask(packed: bytes, key: uuid.UUID, function: Callable, *arguments: Any) -> Any:
    if getattr(_unpacked, "key", None) != key:
        _unpacked.target, _unpacked.key = cloudpickle.loads(packed), key
    with one_of_many():
        return function(_unpacked.target, *arguments)


def _fork_context() -> Any:
    """SciPy restarts its FFT threads after a fork, and can hang if the next follows at once."""
    context = copy.copy(multiprocessing.get_context("fork"))

    class Unhurried(context.Process):  # type: ignore[name-defined]
        def start(self) -> None:
            super().start()
            time.sleep(0.003)

    context.Process = Unhurried  # type: ignore[misc]
    return context
