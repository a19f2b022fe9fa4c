"""Calls a CPU kernel."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from pipe.backends.cpu.emit import ENTRY, emit
from pipe.errors import LimitError
from pipe.ir.evaluate import Evaluator
from pipe.ir.semantics import Array
from pipe.ir.types import Type
from pipe.lower.program import Kernel
from pipe.schedule.machine import Cpu


def _slots(types: Sequence[Type]) -> str:
    codes = (
        {16: "e6x", 32: "f4x", 64: "d"}[t.width] if t.is_float() else "q" if t.is_int() else "Q"
        for t in types
    )
    return "".join(codes)


class CpuKernel:
    def __init__(self, kernel: Kernel, cpu: Cpu, *, wide: bool, strict: bool) -> None:
        self._kernel, self._threads = kernel, cpu.cores
        self.source = emit(kernel, wide=wide, strict=strict, has_fma=cpu.has_fma)

    @cached_property
    def _function(self) -> Any:
        from pipe.backends.cpu.jit import load_function

        return load_function(self.source, ENTRY)

    def bind(self, evaluate: Evaluator) -> Callable[[Sequence[Array], Sequence[Any]], None]:
        """A function of the kernel's buffers and Params."""
        kernel, function = self._kernel, self._function
        types, values = (
            [name.type for name, _ in kernel.fixed],
            [evaluate(value) for _, value in kernel.fixed],
        )
        # A value that nothing uses, such as the size of an empty region, may be out of any range.
        values = [
            value if t.is_float() else min(max(value, t.low), t.high) for t, value in zip(types, values)
        ]
        fixed = struct.pack(f"=q{_slots(types)}", self._threads, *values)
        pack = struct.Struct(f"={len(kernel.buffers)}Q{_slots([param.type for param in kernel.params])}").pack

        def launch(arrays: Sequence[Array], params: Sequence[Any]) -> None:
            if function(pack(*[array.ctypes.data for array in arrays], *params), fixed):
                raise LimitError(
                    f"there is no memory for the stages of {kernel.name!r}; ask for a smaller size at a time"
                )

        return launch
