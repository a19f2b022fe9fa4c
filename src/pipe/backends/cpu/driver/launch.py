"""Calls a CPU kernel."""

from __future__ import annotations

import ctypes
import math
import struct
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from pipe.backends.base import fixed_values
from pipe.backends.cpu import ENTRY
from pipe.backends.interrupts import QUICK_SECONDS, interruptibly
from pipe.errors import LimitError
from pipe.ir.evaluate import Evaluator
from pipe.ir.semantics import Array
from pipe.ir.types import Type
from pipe.lower.program import Kernel, Program
from pipe.schedule.machine import Cpu


def _slots(types: Sequence[Type]) -> str:
    codes = (
        {16: "e6x", 32: "f4x", 64: "d"}[t.width] if t.is_float() else "q" if t.is_int() else "Q"
        for t in types
    )
    return "".join(codes)


def _run_stoppably(function: Any, call: bytes, fixed: bytes, arrays: Sequence[Array]) -> int:
    own = ctypes.create_string_buffer(fixed, len(fixed))

    def work(_kept: object = arrays) -> int:
        return int(function(call, own))

    def stop() -> None:
        own[len(fixed) - 8] = b"\1"

    return interruptibly(work, stop)


def render(kernel: Kernel, program: Program, cpu: Cpu) -> str:
    """A kernel's LLVM IR, which Ctrl-C can stop."""
    from pipe.backends.cpu.renderer.emit import emit  # A process that finds its code on disk never needs it.

    wide, strict = program.wide, program.strict
    return emit(kernel, wide=wide, strict=strict, has_fma=cpu.has_fma, stoppable=True, features=cpu.features)


class CpuKernel:
    """A kernel and its text, which is compiled when it is first bound."""

    def __init__(self, kernel: Kernel, source: str, threads: int) -> None:
        self._kernel, self.source, self._threads = kernel, source, threads

    @cached_property
    def _function(self) -> Any:
        from pipe.backends.cpu.driver.jit import load_function

        return load_function(self.source, ENTRY)

    def bind(self, evaluate: Evaluator) -> CpuLaunch:
        kernel, slots = self._kernel, _slots([name.type for name, _ in self._kernel.fixed])
        fixed = struct.pack(f"=q{slots}8x", self._threads, *fixed_values(kernel, evaluate))
        return CpuLaunch(kernel, self._function, fixed)


class CpuLaunch:
    """A function of a kernel's buffers and Params, for calls of one shape."""

    def __init__(self, kernel: Kernel, function: Any, fixed: bytes) -> None:
        self.kernel, self.function, self.fixed = kernel, function, fixed
        self._pack = self.packer(len(kernel.buffers))
        self.seconds = math.inf
        """Of the last call. Calls of one shape run the same loops."""

    def packer(self, addresses: int) -> Callable[..., bytes]:
        """Takes so many addresses, and then the Params."""
        return struct.Struct(f"={addresses}Q{_slots([param.type for param in self.kernel.params])}").pack

    def __call__(self, arrays: Sequence[Array], params: Sequence[Any]) -> None:
        call, start = self._pack(*[array.ctypes.data for array in arrays], *params), time.perf_counter()
        if self.seconds < QUICK_SECONDS:
            has_failed = self.function(call, self.fixed)
        else:
            has_failed = _run_stoppably(self.function, call, self.fixed, arrays)
        self.seconds = math.inf if has_failed else time.perf_counter() - start
        if has_failed:
            raise LimitError(
                f"there is no memory for the stages of {self.kernel.name!r}; ask for a smaller size at a time"
            )
