"""`run.map`: calls a pipeline on each of many frames."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pipe.errors import InputError
from pipe.runtime.arrays import Window
from pipe.runtime.calls import Caller, recording
from pipe.runtime.replay import replay_of
from pipe.runtime.results import new_array
from pipe.runtime.signature import Signature

if TYPE_CHECKING:
    from pipe.backends.opencl.conveyor import Conveyor


def _arguments(frame: Any, named: Mapping[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
    if isinstance(frame, Mapping):
        return (), {**named, **frame}
    return frame if isinstance(frame, tuple) else (frame,), named


def stream(
    caller: Caller,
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
    return _results(caller, signature, iter(frames), size, origin, named)


def _results(
    caller: Caller,
    signature: Signature,
    frames: Iterator[Any],
    size: Any,
    origin: Any,
    named: Mapping[str, Any],
) -> Iterator[Any]:
    conveyor: Conveyor | None = None
    is_constant = [image.data is not None for image in caller.analysis.original.images]

    def rest() -> Iterator[Any]:
        return map(caller.returned, conveyor.drain() if conveyor else ())

    with ExitStack() as stack:
        try:
            for frame in frames:
                images, values = signature.bind(*_arguments(frame, named))
                plan, arrays, _ = caller.prepare(images, values, size, origin, None)
                replay = replay_of(plan.run)
                script = replay.script if replay and not replay.has_cpu_stages and not plan.device else None
                if script is None or all(is_constant) or not script.fits_several_times():
                    yield from rest()
                    yield caller.call(images, values, size, origin, None)
                    continue
                if conveyor is None:
                    from pipe.backends.opencl.conveyor import Conveyor

                    conveyor = stack.enter_context(Conveyor(script.device, new_array))
                moving = [i for i, constant in enumerate(is_constant) if not constant]
                dense = [
                    np.array(arrays[i], order="C") if i in plan.copied_inputs else arrays[i] for i in moving
                ]
                for i, image in zip(moving, conveyor.upload(dense)):
                    given = images[i]
                    arrays[i] = replace(given, array=image) if isinstance(given, Window) else image
                results = caller.call(arrays, values, size, origin, None)
                yield from map(
                    caller.returned, conveyor.advance(results if isinstance(results, tuple) else (results,))
                )
        except Exception:
            # As in a loop, the frames before a bad one give their results.
            yield from rest()
            raise
        yield from rest()
