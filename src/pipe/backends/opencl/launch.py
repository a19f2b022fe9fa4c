"""Builds a generated kernel, and works out its launch."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from pipe.backends.c_writer import argument_type, identifier
from pipe.backends.opencl.commands import Launch
from pipe.backends.opencl.device import Device
from pipe.backends.opencl.emit import emit
from pipe.ir.evaluate import Evaluator
from pipe.ir.types import I32, Type
from pipe.lower.program import Kernel, Program

_NARROW = I32.high // 2


def _packer(type: Type, wide: bool) -> Callable[[Any], bytes]:
    return struct.Struct(argument_type(type, wide).dtype.char).pack


class BoundKernel(NamedTuple):
    """A kernel for calls of one shape."""

    launch: Callable[..., Launch]
    """Takes its buffers and packed Params, or leaves them open. The kernel is built at the first launch."""
    packers: Sequence[Callable[[Any], bytes]]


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

    def bind(self, evaluate: Evaluator) -> BoundKernel:
        kernel = self._kernel
        fixed = [(name.type, evaluate(value)) for name, value in kernel.fixed]
        wide = self._program.wide or any(
            type.kind == "index" and abs(value) > _NARROW for type, value in fixed
        )
        grid = tuple(evaluate(groups) * threads for groups, threads in zip(kernel.groups, kernel.threads))
        packed = [
            _packer(type, wide)(value if type.is_float() else min(max(value, type.low), type.high))
            for type, value in fixed
        ]
        left_open = (None,) * (len(kernel.buffers) + len(kernel.params))

        def launch(arguments: Sequence[Any] = left_open) -> Launch:
            program = self._build(wide)
            return Launch(kernel.name, program, self._name, (*arguments, *packed), grid, kernel.threads)

        return BoundKernel(launch, [_packer(param.type, wide) for param in kernel.params])
