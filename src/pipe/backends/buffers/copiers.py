"""Threads that copy host memory. One core alone is several times slower than a GPU's bus."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from functools import cache
from queue import SimpleQueue

import numpy as np

from pipe.backends.cpu.machine import cores
from pipe.ir.semantics import Array

THREADS = min(max(cores() - 1, 1), 12)
LARGEST_PIECE = 4 << 20
SMALLEST_PIECE = 1 << 19

_Jobs = SimpleQueue[tuple[Array, Array, SimpleQueue[None]]]


def pieces(size: int) -> list[slice]:
    """Cuts a copy into pieces: enough for every thread to have some, and each worth handing over."""
    step = min(max(size // (2 * THREADS) >> 16 << 16, SMALLEST_PIECE), LARGEST_PIECE)
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def _copy(destination: Array, source: Array, done: SimpleQueue[None]) -> None:
    try:
        np.copyto(destination, source)
    finally:
        done.put(None)


def _work(jobs: _Jobs) -> None:
    while True:
        _copy(*jobs.get())


@cache
def _jobs(threads: int) -> _Jobs:
    # A ThreadPoolExecutor costs several times as much for each job, and refuses them once Python is exiting.
    jobs = _Jobs()
    for _ in range(threads):
        threading.Thread(target=_work, args=(jobs,), name="pipe copier", daemon=True).start()
    return jobs


def start_copy(destination: Array, source: Array) -> SimpleQueue[None]:
    """Starts to copy bytes on another thread. The result's `get` waits for the copy."""
    done: SimpleQueue[None] = SimpleQueue()
    _jobs(THREADS).put((destination, source, done))
    return done


def finish(copies: Iterable[SimpleQueue[None]]) -> None:
    for done in copies:
        done.get()


def copy(destination: Array, source: Array) -> None:
    if source.size <= SMALLEST_PIECE:
        np.copyto(destination, source)
    else:
        finish([start_copy(destination[piece], source[piece]) for piece in pieces(source.size)])
