"""Copies between two images on one device, whatever their strides."""

from __future__ import annotations

import math
import struct
from functools import cache
from typing import TYPE_CHECKING

from cuda.bindings import driver

from pipe.backends.buffers.images import BufferImage
from pipe.backends.buffers.launch_plan import Dispatch
from pipe.backends.cuda.driver.api import checked
from pipe.backends.cuda.driver.launches import Function, Launch
from pipe.backends.cuda.driver.streams import Stream
from pipe.backends.host_memory import is_dense

if TYPE_CHECKING:
    from pipe.backends.cuda.driver.device import CudaDevice

_THREADS = 256
_ELEMENTS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_SOURCE = """\
extern "C" __global__ void copy_kernel(char *to, const char *from, long long count{axes}, int, int)
{{
    long long i = (long long)blockIdx.x * {threads} + threadIdx.x;
    if (i >= count) return;
{steps}    *({type} *)to = *(const {type} *)from;
}}
"""
_AXIS = ", long long extent{0}, long long to{0}, long long from{0}"
_STEP = "    to += i % extent{0} * to{0}, from += i % extent{0} * from{0}, i /= extent{0};\n"


@cache
def _kernel(device: CudaDevice, rank: int, itemsize: int) -> Function:
    axes, steps = ("".join(map(text.format, range(rank))) for text in (_AXIS, _STEP))
    source = _SOURCE.format(axes=axes, steps=steps, threads=_THREADS, type=_ELEMENTS[itemsize])
    return device.function(device.compiled(source, False), "copy_kernel")


def copy(stream: Stream, _: bool, device: CudaDevice, destination: BufferImage, source: BufferImage) -> None:
    count, itemsize = math.prod(source.shape), source.dtype.itemsize
    places = [image._buffer + image._offset for image in (destination, source)]
    if is_dense(source) and destination._lies_like(source.strides):
        checked(driver.cuMemcpyDtoDAsync(*places, count * itemsize, stream.handle))
        return
    axes = sorted(zip(source.shape, destination.strides, source.strides), key=lambda axis: abs(axis[1]))
    if any(number % itemsize for number in (*places, *destination.strides, *source.strides)):
        axes, count, itemsize = [(itemsize, 1, 1), *axes], count * itemsize, 1
    numbers = [struct.pack("q", number) for number in (count, *(n for axis in axes for n in axis))]
    grid = -(-count // _THREADS) * _THREADS, 1, 1
    Launch(Dispatch(_kernel(device, len(axes), itemsize), (*places, *numbers), grid, (_THREADS, 1, 1))).run(
        stream
    )
