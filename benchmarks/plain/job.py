"""A plain job: a pipeline, its arguments, and the peers that compute the same."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import pipe
from tests.tolerances import EXACT, Tolerance

Call = Callable[[], Any]

ONE_THREAD = pipe.Target("cpu", threads=1)
HEIGHT, WIDTH = 1080, 1920


@dataclass
class Job:
    """The quickest of `peers` counts. `as_ours` turns what a peer returns into the arrays that pipe gives.

    `keywords` go to the call: `size`, or a Param's value. With `exported`, pipe's side is that export, which
    writes into the array that it is given, and not the Executable.
    """

    output: pipe.Func
    images: list[np.ndarray]
    peers: dict[str, Call] = field(default_factory=dict)
    tolerance: Tolerance = EXACT
    as_ours: Callable[[Any], Any] = np.asarray
    keywords: dict[str, Any] = field(default_factory=dict)
    axes: str = "image"
    exported: Callable[[np.ndarray], AbstractContextManager[Call]] | None = None

    def compile(self, target: pipe.Target | str = ONE_THREAD, **options: Any) -> pipe.Executable:
        return pipe.compile(self.output, target, axes=self.axes, **options)

    def call(self, run: pipe.Executable, out: Any = None) -> Any:
        return run(*self.images, out=out, **self.keywords)

    def check(self, ours: Any, peer: str) -> None:
        theirs = self.as_ours(self.peers[peer]())
        for a, b in zip(_arrays(ours), _arrays(theirs), strict=True):
            self.tolerance.check(a, b, f"pipe and {peer}")


def _arrays(result: Any) -> list[np.ndarray]:
    return [np.atleast_1d(part) for part in (result if isinstance(result, tuple) else [result])]


def noise(*shape: int, dtype: Any = np.uint8, seed: int = 0) -> np.ndarray:
    """Bytes of any value, or floats in [0, 1)."""
    random = np.random.default_rng(seed)
    return random.integers(0, 256, shape, dtype) if dtype == np.uint8 else random.random(shape, dtype)


def image_like(array: np.ndarray, name: str = "src") -> pipe.ImageParam:
    return pipe.ImageParam(array.dtype, array.ndim, name)


def prepared(output: pipe.Func, *images: np.ndarray) -> Call:
    """A peer that is itself a pipeline, which writes into a preallocated result."""
    run = pipe.compile(output, ONE_THREAD)
    out = run(*images)
    return lambda: run(*images, out=out)
