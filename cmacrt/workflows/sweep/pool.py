"""A sweep's workers: local processes or a Dask cluster, both behind joblib."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from multiprocessing import resource_tracker
from typing import Any

from joblib import Parallel, cpu_count, delayed, effective_n_jobs, parallel_config

from cmacrt.errors import CmacrtError, InputError

_CONNECT_TIMEOUT_S = 10


@contextmanager
def _connect_cluster(address: str) -> Iterator[dict[str, Any]]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'cmacrt[dask]'") from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"--scheduler {address}: no Dask scheduler answers there ({error})") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT_S)
        except TimeoutError:
            raise InputError(f"--scheduler {address} has no workers: start some with `dask worker {address}`") from None
        try:
            yield {"backend": "dask", "client": client}
        except (KilledWorker, ImportError) as error:
            raise CmacrtError(f"a Dask worker failed; each needs this cmacrt, and memory enough: {error}") from None


def _start_worker(parent: int) -> None:
    """Ctrl-C reaches the workers too, but it is the parent that ends them. If it is killed, they end themselves."""

    def watch_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch_parent, daemon=True).start()


def _spawn_workers(parallel: Parallel) -> None:
    """Workers inherit this mask, which keeps Ctrl-C from them while they are still importing."""
    resource_tracker.ensure_running()  # Starting it would lift the mask.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        parallel([delayed(int)()])
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


@contextmanager
def _configure_processes() -> Iterator[dict[str, Any]]:
    try:
        yield {"backend": "loky", "initializer": _start_worker, "initargs": (os.getpid(),)}
    except BrokenExecutor:
        raise CmacrtError("a worker process died, perhaps for lack of memory: run again with fewer --jobs") from None


@contextmanager
def open_pool(jobs: int | None, scheduler: str | None, runs: int) -> Iterator[tuple[Parallel, int]]:
    """The workers, and how many runs they take at once."""
    with _connect_cluster(scheduler) if scheduler else _configure_processes() as backend, parallel_config(**backend):
        # A cluster is never asked for one job, since joblib would then stay in this process.
        requested_jobs = -1 if scheduler else min(jobs or cpu_count(), runs)
        with Parallel(requested_jobs, batch_size=1, pre_dispatch="all", mmap_mode="c") as parallel:
            _spawn_workers(parallel)
            yield parallel, jobs or effective_n_jobs(requested_jobs)
