"""Builds a generated kernel, and works out its launch."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from pipe.backends.c_writer import argument_type, identifier
from pipe.backends.opencl.commands import Launch
from pipe.backends.opencl.device import Device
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


def kernel_source(kernel: Kernel, *, wide: bool, strict: bool) -> str:
    from pipe.backends.opencl.emit import emit

    return emit(kernel, _entry(kernel), wide=wide, strict=strict)


def _entry(kernel: Kernel) -> str:
    return identifier(kernel.name) + "_kernel"


class OpenCLKernel:
    def __init__(self, kernel: Kernel, source: str, program: Program, device: Device) -> None:
        self._kernel, self._source, self._program, self._device = kernel, source, program, device

    @cached_property
    def _built(self) -> Any:
        return self._device.build(self._source, self._program.exact_division)

    def bind(self, evaluate: Evaluator) -> BoundKernel:
        kernel, wide = self._kernel, self._program.wide
        fixed = [(name.type, evaluate(value)) for name, value in kernel.fixed]
        grid = tuple(evaluate(groups) * threads for groups, threads in zip(kernel.groups, kernel.threads))
        packed = [
            _packer(type, wide)(value if type.is_float() else min(max(value, type.low), type.high))
            for type, value in fixed
        ]
        entry, left_open = _entry(kernel), (None,) * (len(kernel.buffers) + len(kernel.params))

        def launch(arguments: Sequence[Any] = left_open) -> Launch:
            return Launch(kernel.name, self._built, entry, (*arguments, *packed), grid, kernel.threads)

        return BoundKernel(launch, [_packer(param.type, wide) for param in kernel.params])
