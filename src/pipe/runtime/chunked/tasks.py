"""What runs on the workers."""

from __future__ import annotations

import pickle
import uuid
from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pipe.backends.host_memory import dense_strides, new_array
from pipe.ir.semantics import Array
from pipe.locks import new_lock
from pipe.runtime.arrays import Window
from pipe.runtime.executable import Executable

Slices = tuple[Any, ...]

_MOST_KEPT = 64
_kept: OrderedDict[str, SharedExecutable] = OrderedDict()
_keeping = new_lock()


class SharedExecutable:
    """An Executable that each process unpickles, and so compiles, once, however often it is sent."""

    def __init__(self, run: Executable, token: str | None = None) -> None:
        self.run, self.token = run, token or uuid.uuid4().hex

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(self.run)

    def __reduce__(self) -> tuple[Any, ...]:
        return _revive, (self.token, self._pickled)

    def __dask_tokenize__(self) -> str:
        return self.token


def _revive(token: str, pickled: bytes) -> SharedExecutable:
    with _keeping:
        if token not in _kept:
            _kept[token] = SharedExecutable(pickle.loads(pickled), token)
            _kept[token]._pickled = pickled
        _kept.move_to_end(token)
        if len(_kept) > _MOST_KEPT:
            _kept.popitem(last=False)
        return _kept[token]


class InputWindow(NamedTuple):
    """The window that a chunk reads of one input."""

    shape: tuple[int, ...]
    origin: list[int]
    size: list[int]
    pieces: list[tuple[Slices, Slices]]
    """For each block that it is made of, what to take from it, and where that goes."""


class Chunk:
    """The call that computes one chunk. It is no tuple or dataclass, so dask does not look inside."""

    def __init__(
        self,
        parts: Sequence[InputWindow],
        box: Sequence[range],
        shape: tuple[int, ...],
        params: dict[str, Any],
    ) -> None:
        self.parts, self.shape, self.params = parts, shape, params
        self.origin, self.size = [span.start for span in box], list(map(len, box))


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return new_array(shape, dtype, dense_strides(shape, dtype.itemsize))


def compute(code: SharedExecutable, chunk: Chunk, *blocks: Any) -> tuple[Array, ...]:
    remaining, windows = iter(blocks), []
    for spec, part in zip(code.run.inputs, chunk.parts):
        pieces = [(np.asarray(next(remaining))[(*taken, ...)], place) for taken, place in part.pieces]
        # One layout for every chunk means one build.
        if len(pieces) == 1 and pieces[0][0].flags.c_contiguous:
            pixels = pieces[0][0]
        else:
            pixels = _empty(part.shape, pieces[0][0].dtype if pieces else spec.type.dtype)
            for piece, place in pieces:
                pixels[place] = piece
        windows.append(Window(pixels, part.origin, part.size))
    results = [_empty(chunk.shape, spec.type.dtype) for spec in code.run.outputs]
    code.run(*windows, origin=chunk.origin, size=chunk.size, out=results, **chunk.params)
    return tuple(results)


def merge(code: SharedExecutable, *partials: tuple[Array, ...]) -> tuple[Array, ...]:
    total, *others = ([array.reshape(-1) for array in partial] for partial in partials)
    for other in others:
        total = list(code.run(*total, *other))
    return tuple(array.reshape(partials[0][0].shape) for array in total)


def trim(block: Any, slices: Slices) -> Array:
    """Copies part of a block, so that the rest of it can be freed."""
    return np.array(block[slices])


def first(value: Any, *_: Any) -> Any:
    return value
