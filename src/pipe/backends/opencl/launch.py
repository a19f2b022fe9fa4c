"""Launches an OpenCL kernel."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import pyopencl as cl

from pipe.backends.opencl.device import Device, as_device_error, driver_errors
from pipe.backends.opencl.emit import argument_type, emit, identifier
from pipe.backends.opencl.memory import OpenCLImage
from pipe.ir.evaluate import Evaluator
from pipe.ir.types import I32, Type
from pipe.lower.program import Kernel, Program

_NARROW = I32.high // 2


def _packer(type: Type, wide: bool) -> Callable[[Any], bytes]:
    return struct.Struct(argument_type(type, wide).dtype.char).pack


class OpenCLKernel:
    def __init__(self, kernel: Kernel, program: Program, device: Device, *, strict: bool) -> None:
        self._kernel, self._program, self._device, self._strict = kernel, program, device, strict
        self._name = identifier(kernel.name) + "_kernel"
        self._built: dict[bool, Any] = {}

    @cached_property
    def source(self) -> str:
        return emit(self._kernel, self._name, wide=self._program.wide, strict=self._strict)

    def _build(self, wide: bool) -> Any:
        if wide not in self._built:
            source = (
                self.source
                if wide == self._program.wide
                else emit(self._kernel, self._name, wide=wide, strict=self._strict)
            )
            self._built[wide] = self._device.build(source, self._program.exact_division)
        return self._built[wide]

    def bind(self, evaluate: Evaluator) -> Callable[[Sequence[OpenCLImage], Sequence[Any]], None]:
        """A function of the kernel's buffers and Params. The other arguments are set once, here."""
        kernel, queue, lock = self._kernel, self._device.queue, self._device.lock
        fixed = [(name.type, evaluate(value)) for name, value in kernel.fixed]
        wide = self._program.wide or any(
            type.kind == "index" and abs(value) > _NARROW for type, value in fixed
        )
        grid = tuple(evaluate(groups) * threads for groups, threads in zip(kernel.groups, kernel.threads))
        with driver_errors(f"prepare the kernel {kernel.name!r}"):
            handle = cl._cl.Kernel(self._build(wide), self._name)
            for number, (type, value) in enumerate(fixed, len(kernel.buffers) + len(kernel.params)):
                handle.set_arg(
                    number,
                    _packer(type, wide)(value if type.is_float() else min(max(value, type.low), type.high)),
                )
        packers = [_packer(param.type, wide) for param in kernel.params]
        enqueue, set_arg, threads, is_empty = (
            cl.enqueue_nd_range_kernel,
            handle.set_arg,
            kernel.threads,
            0 in grid,
        )

        def launch(images: Sequence[OpenCLImage], params: Sequence[Any]) -> None:
            try:
                with lock:
                    for number, image in enumerate(images):
                        set_arg(number, image._buffer)
                    for number, value in enumerate(params):
                        set_arg(len(images) + number, packers[number](value))
                    if not is_empty:
                        enqueue(queue, handle, grid, threads)
            except cl.Error as error:
                raise as_device_error(error, f"run the kernel {kernel.name!r}") from error

        return launch
