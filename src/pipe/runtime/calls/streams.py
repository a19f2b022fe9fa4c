"""`run.map`: calls a pipeline on each of many frames."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pipe.errors import InputError
from pipe.runtime.arrays import Window
from pipe.runtime.calls.dispatch import Dispatcher, recording
from pipe.runtime.calls.signature import Signature

if TYPE_CHECKING:
    from pipe.backends.buffers.overlap import TransferPipeline


def _arguments(frame: Any, named: Mapping[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
    if isinstance(frame, Mapping):
        return (), {**named, **frame}
    return frame if isinstance(frame, tuple) else (frame,), named


def stream(
    dispatcher: Dispatcher,
    signature: Signature,
    frames: Iterable[Any],
    size: Any,
    origin: Any,
    named: Mapping[str, Any],
) -> Iterator[Any]:
    if "out" in named:
        raise InputError("map makes a result for each frame, so it takes no out; call the pipeline in a loop")
    if not isinstance(frames, Iterable) and not hasattr(frames, "__getitem__"):
        raise InputError(f"map takes an iterable of frames, not a {type(frames).__name__}; pass a list")
    if recording.buffer is not None:
        raise InputError("a command buffer cannot record map; record a call on one frame, and update it")
    return _results(dispatcher, (signature.bind(*_arguments(frame, named)) for frame in frames), size, origin)


def _results(dispatcher: Dispatcher, calls: Iterator[Any], size: Any, origin: Any) -> Iterator[Any]:
    """Gives the result of each call, which is a frame's images and its Params' values."""
    overlap: TransferPipeline | None = None
    is_constant = [image.data is not None for image in dispatcher.analysis.original.images]

    def rest() -> Iterator[Any]:
        return map(dispatcher.returned, overlap.drain() if overlap else ())

    with ExitStack() as stack:
        try:
            for images, values in calls:
                plan, arrays, _ = dispatcher.prepare(images, values, size, origin, None)
                executor: Any = None if plan.is_resident else plan.on_device_alone
                if executor is None or all(is_constant) or not executor.plan.can_overlap:
                    yield from rest()
                    yield dispatcher.call(images, values, size, origin, None)
                    continue
                if overlap is None:
                    from pipe.backends.buffers.overlap import TransferPipeline

                    overlap = stack.enter_context(TransferPipeline(executor.device))
                moving = [i for i, constant in enumerate(is_constant) if not constant]
                dense = [
                    np.array(arrays[i], order="C") if i in plan.copied_inputs else arrays[i] for i in moving
                ]
                for i, image in zip(moving, overlap.upload(dense)):
                    given = images[i]
                    arrays[i] = replace(given, array=image) if isinstance(given, Window) else image
                results = dispatcher.call(arrays, values, size, origin, None)
                yield from map(
                    dispatcher.returned,
                    overlap.advance(results if isinstance(results, tuple) else (results,)),
                )
        except Exception:
            # As in a loop, the frames before a bad one give their results.
            yield from rest()
            raise
        yield from rest()
