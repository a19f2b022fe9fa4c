"""Copies and fills."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

from pipe.backends.host_memory import byte_span, is_dense
from pipe.backends.opencl.driver.commands import BufferFill, DeviceCommand, OtherCommand
from pipe.backends.opencl.driver.device import OpenCLDevice
from pipe.backends.opencl.driver.images import OpenCLImage
from pipe.errors import InputError
from pipe.ir.semantics import Array
from pipe.opencl.calls import DeviceCall, adopted, devices_of
from pipe.opencl.images import Image
from pipe.opencl.parameters import is_in_c_order
from pipe.opencl.targets import one_device
from pipe.opencl.work import HostStep, Sequencer, Work
from pipe.runtime.calls.dispatch import recording


def _memory(name: str, value: Any, on_host: bool) -> Any:
    value = adopted(value)
    if not isinstance(value, OpenCLImage | Image) and not (on_host and isinstance(value, np.ndarray)):
        kinds = "a device image or an Image" + ", or a NumPy array" * on_host
        raise InputError(f"the {name} must be {kinds}, not a {type(value).__name__}")
    if isinstance(value, OpenCLImage) and not is_dense(value):
        raise InputError(f"the {name} must fill one block of memory; pass a whole array, not a slice")
    if isinstance(value, np.ndarray) and name == "destination" and not value.flags.writeable:
        raise InputError("the destination is read-only; pass an array that can be written")
    return value


def _one_device(call: DeviceCall, *others: OpenCLDevice) -> OpenCLDevice:
    if not (found := devices_of(call.arguments)):
        raise InputError("neither side of the copy is on a device; use np.copyto")
    return one_device(None, [*found, *others])


def _copy_on_device(destination: Any, source: Any) -> DeviceCommand:
    if isinstance(destination, OpenCLImage) and isinstance(source, OpenCLImage):
        if not destination._lies_like(source.strides):
            raise InputError("the two sides of the copy differ in layout; copy with a pipeline instead")
        return destination._copy_from(source)
    if any(isinstance(each, OpenCLImage) and not is_in_c_order(each) for each in (destination, source)):
        raise InputError("a device image that is copied to or from an Image must be in C order")
    # pyopencl's `enqueue_copy` does not know 1D images.
    enqueue: Any
    place: tuple[Any, ...]
    if isinstance(source, OpenCLImage):
        enqueue = cl._cl._enqueue_copy_buffer_to_image
        place = source._buffer, destination.image, source._offset, destination._origin, destination._region
    elif isinstance(destination, OpenCLImage):
        enqueue = cl._cl._enqueue_copy_image_to_buffer
        place = source.image, destination._buffer, source._origin, source._region, destination._offset
    elif (source.order, source.normalized) == (destination.order, destination.normalized):
        enqueue = cl._cl._enqueue_copy_image
        place = source.image, destination.image, source._origin, source._origin, source._region
    else:
        raise InputError(f"a copy cannot convert {source!r} to {destination!r}; give both one format")
    return OtherCommand("copy an image", lambda queue: enqueue(queue, *place))


class _CopyCall(DeviceCall):
    label, names = "a copy", ("destination", "source")

    def accept(self, name: str, value: Any) -> Any:
        return _memory(name, value, on_host=True)

    def work(self, device: OpenCLDevice) -> Work:
        work = Work(_one_device(self, device))
        destination, source = (self.arguments[name] for name in self.names)
        if (destination.shape, destination.dtype) != (source.shape, source.dtype):
            raise InputError(
                f"the source is {source.dtype} of the shape {source.shape}, but the destination is "
                f"{destination.dtype} of the shape {destination.shape}; a copy converts nothing"
            )
        if 0 in source.shape or source is destination:
            return work
        if isinstance(source, np.ndarray):
            work.main.append(HostStep(partial(destination._assign, source)))
        elif isinstance(destination, np.ndarray):
            work.main.append(HostStep(partial(source._read, destination)))
        else:
            work.main.append(_copy_on_device(destination, source))
        return work


def _exactly(value: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(all="ignore"):
        converted = value.astype(dtype)
    if dtype.kind in "biu" and converted.tolist() != value.tolist():
        raise InputError(
            f"an image of {dtype} cannot be filled with {value.tolist()}; give a value that it holds"
        )
    return converted


class _FillCall(DeviceCall):
    label, names = "a fill", ("destination", "value")

    def accept(self, name: str, value: Any) -> Any:
        if name == "destination":
            return _memory(name, value, on_host=False)
        numbers = np.array(value, object)
        if not all(
            isinstance(each, int | float | np.integer | np.floating | np.bool_) for each in numbers.flat
        ):
            raise InputError(f"a fill takes a number, or four for an Image, not {value!r}")
        return np.array(value, None if all(abs(each) < 1 << 64 for each in numbers.flat) else float)

    def work(self, device: OpenCLDevice) -> Work:
        work, image = Work(_one_device(self, device)), self.arguments["destination"]
        value = _exactly(self.arguments["value"], image.dtype)
        if value.shape not in ((), (4,) * isinstance(image, Image)):
            raise InputError(f"a fill takes a number, or four for an Image, not {value.tolist()}")
        if isinstance(image, Image):
            pixel = np.broadcast_to(value, 4)[[image.order.index(channel) for channel in "RGBA"]]
            seen_as = np.float32 if image.normalized or image.dtype.kind == "f" else np.uint32
            colour = (pixel / 255 if image.normalized else pixel).astype(seen_as)
            place = image.image, colour, image._origin, image._region
            work.main.append(
                OtherCommand("fill an image", lambda queue: cl.enqueue_fill_image(queue, *place))
            )
        elif size := byte_span(image)[1]:
            work.main.append(BufferFill(image._buffer, image._offset, value.tobytes(), size))
        return work


def _start(call: DeviceCall) -> Any:
    device = _one_device(call)
    if recording.buffer is not None:
        return recording.buffer._add(call)
    sequencer, work = Sequencer(device, timed=True), call.work(device)
    sequencer.record(work.steps)
    return sequencer.play()


def copy(destination: Any, source: Any) -> Any:
    """Copies between device images, Images and NumPy arrays of one shape and dtype. Gives an Event."""
    return _start(_CopyCall({}).given({"destination": destination, "source": source}))


def fill(destination: Any, value: Any) -> Any:
    """Sets every element of a device image or an Image, which also takes a pixel. Gives an Event."""
    return _start(_FillCall({}).given({"destination": destination, "value": value}))
