"""A process for each measurement: a crash then costs one row, and none inherits a heap or threads."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from threading import Lock
from typing import TypeVar
from unittest.mock import patch

T = TypeVar("T")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

# Libraries read these as they load.
_THREAD_LIMITS = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "HL_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "VECLIB_MAXIMUM_THREADS",
]
_starting = Lock()  # The environment belongs to all threads.


def pool(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def alone(job: Callable[[], T], threads: int) -> T:
    """Run `job` in a new process, in which every library has that many threads."""
    settings = dict.fromkeys(_THREAD_LIMITS, str(threads))
    with pool(1) as process:
        with _starting, patch.dict(os.environ, settings):
            result = process.submit(job)
        return result.result()
