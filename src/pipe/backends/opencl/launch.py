"""Builds a pipeline's kernel, and works out its launch."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import pyopencl as cl

from pipe.backends.opencl.commands import Launch, largest_group
from pipe.backends.opencl.device import Device
from pipe.backends.opencl.errors import driver_errors
from pipe.backends.rendering.c_writer import argument_type, scalar_arguments
from pipe.backends.rendering.names import identifier
from pipe.backends.runner import GroupTooLarge
from pipe.errors import LimitError
from pipe.ir.evaluate import Evaluator
from pipe.ir.types import Type
from pipe.lower.program import Kernel, Program


def _packer(type: Type, wide: bool) -> Callable[[Any], bytes]:
    return struct.Struct(argument_type(type, wide).dtype.char).pack


class BoundKernel(NamedTuple):
    """A kernel for calls of one shape."""

    launch: Callable[..., Launch]
    """Takes its buffers and packed Params, or leaves them open. The kernel is built at the first launch."""
    packers: Sequence[Callable[[Any], bytes]]
    positions: Sequence[int]
    """Of its buffers and Params, among its arguments."""


def kernel_source(kernel: Kernel, *, wide: bool, strict: bool) -> str:
    from pipe.backends.opencl.renderer import emit

    return kernel.extern.text if kernel.extern else emit(kernel, _entry(kernel), wide=wide, strict=strict)


def _entry(kernel: Kernel) -> str:
    return kernel.extern.name if kernel.extern else identifier(kernel.name) + "_kernel"


class OpenCLKernel:
    def __init__(self, kernel: Kernel, source: str, program: Program, device: Device) -> None:
        self._kernel, self._source, self._program, self._device = kernel, source, program, device

    @cached_property
    def _built(self) -> Any:
        if extern := self._kernel.extern:
            from pipe.backends.opencl.programs import build

            return build(
                self._device, extern.name, extern.label, extern.text, dict(extern.headers), extern.options
            ).program
        needed, most = self._argument_bytes(), self._device.queue.device.max_parameter_size
        if needed > most:
            raise LimitError(
                f"the kernel {self._kernel.name!r} needs {needed} bytes of arguments, and the device takes "
                f"{most}; pass many Params as one input array, or store some stages with compute_root()"
            )
        built = self._device.build(self._source, self._program.exact_division)
        with driver_errors(f"describe the kernel {self._kernel.name!r}"):
            allowed = largest_group(cl._cl.Kernel(built, _entry(self._kernel)), self._device.queue.device)
        if math.prod(self._kernel.threads) > allowed:
            raise GroupTooLarge(
                f"the work-group of {self._kernel.name!r} is {' x '.join(map(str, self._kernel.threads))}, "
                f"but the device allows this kernel up to {allowed} work-items; use a smaller tile, or store "
                "some stages with compute_root()",
                allowed,
            )
        return built

    def _argument_bytes(self) -> int:
        total = len(self._kernel.buffers) * self._device.queue.device.address_bits // 8
        for scalar, _ in scalar_arguments(self._kernel):
            size = argument_type(scalar.type, self._program.wide).bytes()
            total += -total % size + size
        return int(total)

    def bind(self, evaluate: Evaluator) -> BoundKernel:
        kernel, wide = self._kernel, self._program.wide
        fixed = [(name.type, evaluate(value)) for name, value in kernel.fixed]
        group = kernel.threads or None
        grid = tuple(evaluate(groups) * threads for groups, threads in zip(kernel.groups, group or (1, 1, 1)))
        packed = [
            _packer(type, wide)(value if type.is_float() else min(max(value, type.low), type.high))
            for type, value in fixed
        ]
        entry, left_open = _entry(kernel), (None,) * (len(kernel.buffers) + len(kernel.params))
        positions = kernel.positions or range(len(left_open) + len(packed))
        order = sorted(range(len(positions)), key=positions.__getitem__)

        def launch(arguments: Sequence[Any] = left_open) -> Launch:
            given = (*arguments, *packed)
            return Launch(kernel.name, self._built, entry, tuple(given[i] for i in order), grid, group)

        return BoundKernel(launch, [_packer(param.type, wide) for param in kernel.params], positions)
