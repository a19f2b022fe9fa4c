"""`run.map`: calls a pipeline on each of many frames."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pipe.backends.base import Device
from pipe.errors import InputError
from pipe.runtime.arrays import Window
from pipe.runtime.calls.dispatch import Dispatcher, recording
from pipe.runtime.calls.feedback import Feedback
from pipe.runtime.calls.signature import Signature

if TYPE_CHECKING:
    from pipe.backends.buffers.overlap import TransferPipeline


def _arguments(
    frame: Any, named: Mapping[str, Any], fed: Feedback
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    named = {**named, **fed.latest}
    if isinstance(frame, Mapping):
        return (), {**named, **frame}
    images = frame if isinstance(frame, tuple) else (frame,)
    return ((), {**named, **fed.by_name(images)}) if fed.places else (images, named)


def stream(
    dispatcher: Dispatcher,
    signature: Signature,
    frames: Iterable[Any],
    size: Any,
    origin: Any,
    named: Mapping[str, Any],
    fed: Feedback,
    before: Callable[[Any], Any],
) -> Iterator[Any]:
    """`before` is given each frame's images and values before it runs, and gives them back."""
    if "out" in named:
        raise InputError("map makes a result for each frame, so it takes no out; call the pipeline in a loop")
    if not isinstance(frames, Iterable) and not hasattr(frames, "__getitem__"):
        raise InputError(f"map takes an iterable of frames, not a {type(frames).__name__}; pass a list")
    if recording.buffer is not None:
        raise InputError("a command buffer cannot record map; record a call on one frame, and update it")
    calls = (signature.bind(*_arguments(frame, named, fed)) for frame in frames)
    return _results(dispatcher, map(before, calls), size, origin, fed)


def _uploaded(dispatcher: Dispatcher, device: Device, given: Any, axes: Any) -> Any:
    """Gives a state as a device image, if it is an array that the device can hold."""
    target = dispatcher.engine.target
    fits = isinstance(given, np.ndarray) and device.renderer(target).image_format(
        given.shape, given.dtype, axes
    )
    return device.upload(given, target) if fits else given


def _results(
    dispatcher: Dispatcher, calls: Iterator[Any], size: Any, origin: Any, fed: Feedback
) -> Iterator[Any]:
    """Gives the result of each call, which is a frame's images and its Params' values."""
    overlap: TransferPipeline | None = None
    specs = dispatcher.analysis.original.images
    holds_state = False  # Whether the feedback is on a device only because it was put there here.

    def rest() -> Iterator[Any]:
        return map(dispatcher.returned, overlap.drain() if overlap else ())

    def call(images: Sequence[Any], values: list[Any]) -> Sequence[Any]:
        results = dispatcher.call(images, values, size, origin, None)
        fed.take(results := results if isinstance(results, tuple) else (results,))
        return results

    with ExitStack() as stack:
        try:
            for images, values in calls:
                plan, arrays, _ = dispatcher.prepare(images, values, size, origin, None)
                on_device = {i for i, array in enumerate(arrays) if not isinstance(array, np.ndarray)}
                is_resident = bool(on_device.difference(fed.places if holds_state else ()))
                device = None if is_resident else getattr(plan.executor, "device", None)
                holds_state |= bool(device and fed.places)
                executor: Any = plan.on_device_alone if device else None
                moving = [i for i, spec in enumerate(specs) if spec.data is None and i not in on_device]
                if executor is None or not moving or not executor.plan.can_overlap:
                    yield from rest()
                    images = [
                        _uploaded(dispatcher, device, each, specs[i].axes)
                        if device and i in fed.places
                        else each
                        for i, each in enumerate(images)
                    ]
                    results = call(images, values)
                    yield dispatcher.returned(results if is_resident else list(map(np.asarray, results)))
                    continue
                if overlap is None:
                    from pipe.backends.buffers.overlap import TransferPipeline

                    overlap = stack.enter_context(TransferPipeline(executor.device))
                dense = [
                    np.array(arrays[i], order="C") if i in plan.copied_inputs else arrays[i] for i in moving
                ]
                for i, image in zip(moving, overlap.upload(dense)):
                    given = images[i]
                    arrays[i] = replace(given, array=image) if isinstance(given, Window) else image
                yield from map(dispatcher.returned, overlap.advance(call(arrays, values)))
        except Exception:
            # As in a loop, the frames before a bad one give their results.
            yield from rest()
            raise
        yield from rest()
