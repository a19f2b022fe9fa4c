"""OpenCL's image objects and samplers."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np
import pyopencl as cl
from numpy.lib.stride_tricks import as_strided

from pipe.backends.opencl.driver.errors import STATUS, driver_errors, failure
from pipe.backends.opencl.driver.images import READ_AND_WRITE
from pipe.backends.target import Target
from pipe.errors import InputError
from pipe.ir.semantics import Array
from pipe.ir.types import Type
from pipe.opencl.targets import opencl_device
from pipe.runtime.arrays import as_operand

_ORDERS = {"RGBA": cl.channel_order.RGBA, "BGRA": cl.channel_order.BGRA}
_CHANNELS = {
    ("uint8", False): cl.channel_type.UNSIGNED_INT8,
    ("uint8", True): cl.channel_type.UNORM_INT8,
    ("uint32", False): cl.channel_type.UNSIGNED_INT32,
    ("float16", False): cl.channel_type.HALF_FLOAT,
    ("float32", False): cl.channel_type.FLOAT,
}
_ADDRESSES = {
    name: getattr(cl.addressing_mode, name.upper())
    for name in ("none", "clamp_to_edge", "clamp", "repeat", "mirrored_repeat")
}
_FILTERS = {"nearest": cl.filter_mode.NEAREST, "linear": cl.filter_mode.LINEAR}


def _format(dtype: np.dtype[Any], order: str, normalized: bool) -> cl.ImageFormat:
    if order not in _ORDERS:
        raise InputError(f'order must be "RGBA" or "BGRA", not {order!r}')
    if (dtype.name, False) not in _CHANNELS or not dtype.isnative:
        raise InputError(
            f"an Image holds uint8, uint32, float16 or float32, not {dtype}; "
            "convert it, as in array.astype(np.float32)"
        )
    if dtype != np.uint8 and (normalized or order == "BGRA"):
        raise InputError(
            f"only a uint8 Image can be {'normalized' if normalized else 'BGRA'}, and this is {dtype}"
        )
    return cl.ImageFormat(_ORDERS[order], _CHANNELS[dtype.name, normalized])


class Image:
    """A copy of an array, `(W, 4)`, `(H, W, 4)` or `(D, H, W, 4)`, that kernels read through a Sampler.

    `order` is that of the array's channels. Kernels see a `normalized` uint8 as a float from 0 to 1.
    """

    def __init__(
        self, array: Any, *, order: str = "RGBA", normalized: bool = False, target: Target | str = "opencl"
    ) -> None:
        pixels = np.asarray(as_operand(array, "an Image's pixels"))
        self._make(pixels.shape, pixels.dtype, order, normalized, target)
        self._assign(pixels)

    @classmethod
    def empty(
        cls,
        shape: Sequence[int],
        dtype: Any,
        *,
        order: str = "RGBA",
        normalized: bool = False,
        target: Target | str = "opencl",
    ) -> Self:
        """Makes an Image whose pixels are not set."""
        try:
            shape = tuple(map(operator.index, shape))
            dtype = np.dtype(dtype.dtype if isinstance(dtype, Type) else dtype)
        except TypeError as error:
            raise InputError(f"no Image has the shape {shape!r} and the dtype {dtype!r}: {error}") from None
        image = cls.__new__(cls)
        image._make(shape, dtype, order, normalized, target)
        return image

    def _make(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], order: str, normalized: bool, target: Target | str
    ) -> None:
        if not 2 <= len(shape) <= 4 or shape[-1] != 4 or min(shape) < 1:
            raise InputError(
                f"an Image has the shape (W, 4), (H, W, 4) or (D, H, W, 4), with no 0, not {shape}; "
                "add any channel that is missing, as in np.dstack([rgb, alpha])"
            )
        self.shape, self.dtype, self.order, self.normalized = shape, dtype, order, bool(normalized)
        format, self._device = _format(dtype, order, self.normalized), opencl_device(target)
        self._origin, self._region = (0,) * (len(shape) - 1), shape[-2::-1]
        action, info = f"make a {order} {dtype} image of the shape {shape}", self._device.queue.device
        with driver_errors(action):
            limits: tuple[int, ...] = (info.image2d_max_width, info.image2d_max_height)
            if len(shape) == 4:
                limits = info.image3d_max_width, info.image3d_max_height, info.image3d_max_depth
            # PoCL ends the process at an image that is too large.
            if any(extent > most for extent, most in zip(self._region, limits)):
                raise failure(STATUS.INVALID_IMAGE_SIZE, action, f"the device's limit is {limits}, x first")
            self.image: cl.Image = cl.create_image(
                self._device.context, cl.mem_flags.READ_WRITE, format, self._region
            )
            """The pyopencl image beneath."""

    def _assign(self, array: Array) -> None:
        place = self.image, self._origin, self._region
        with driver_errors("copy an image to the device"):  # The public `enqueue_copy` refuses 1D images.
            cl._cl._enqueue_write_image(self._device.queue, *place, np.ascontiguousarray(array))

    def _read(self, array: Array) -> None:
        np.copyto(array, np.asarray(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an Image cannot be seen from the host without a copy; use its map")
        array = np.empty(self.shape, self.dtype)
        with driver_errors("fetch an image"):
            cl._cl._enqueue_read_image(self._device.queue, self.image, self._origin, self._region, array)
        return array.astype(dtype or self.dtype, copy=False)

    def wait(self) -> Self:
        """Waits for the work that was asked of the device so far."""
        self._device.finish()
        return self

    @contextmanager
    def map(self) -> Iterator[Array]:
        """The pixels as a NumPy array, to read and write within a `with` block."""
        mapping: Any = None
        if self._device.shares_memory:
            place = READ_AND_WRITE, self._origin, self._region
            with driver_errors("map an image"):
                pixel, _, row, plane = cl.enqueue_map_image(
                    self._device.queue, self.image, *place, (4,), self.dtype
                )
            strides = (plane, row, pixel.nbytes, pixel.itemsize)[-len(self.shape) :]
            array, mapping = as_strided(pixel, self.shape, strides), pixel.base
        else:
            array = np.asarray(self)
        try:
            yield array
        finally:
            array.flags.writeable = False
            if mapping is None:
                self._assign(array)
            else:
                with driver_errors("unmap an image"):
                    mapping.release()

    def __reduce__(self) -> NoReturn:
        raise InputError("an Image cannot be copied or pickled; fetch its pixels with np.asarray(image)")

    def __repr__(self) -> str:
        format = f"dtype={self.dtype}, order={self.order!r}, normalized={self.normalized}"
        return f"Image(shape={self.shape}, {format})"


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """How a kernel reads an Image. With `normalized`, coordinates run from 0 to 1."""

    normalized: bool = False
    address: str = "clamp_to_edge"
    filter: str = "nearest"

    def __post_init__(self) -> None:
        for what, choices in (("address", _ADDRESSES), ("filter", _FILTERS)):
            if getattr(self, what) not in tuple(choices):
                raise InputError(f"{what} must be one of {', '.join(choices)}, not {getattr(self, what)!r}")
        if self.address.endswith("repeat") and not self.normalized:
            raise InputError(
                f"the address {self.address!r} needs coordinates from 0 to 1; pass normalized=True"
            )

    def _make(self, context: cl.Context) -> cl.Sampler:
        with driver_errors("make a sampler"):
            return cl.Sampler(context, bool(self.normalized), _ADDRESSES[self.address], _FILTERS[self.filter])
