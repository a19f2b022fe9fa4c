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
from pipe.backends.cpu.driver.pieces import pieces
from pipe.backends.cpu.driver.profiler import Profiler
from pipe.backends.interrupts import QUICK_SECONDS, interruptibly
from pipe.errors import LimitError
from pipe.ir.evaluate import Evaluator
from pipe.ir.semantics import Array
from pipe.ir.types import Type
from pipe.lower.program import Kernel, Program
from pipe.schedule.machine import Cpu

_STOP_BYTE = 4


def _slots(types: Sequence[Type]) -> str:
    codes = (
        {16: "e6x", 32: "f4x", 64: "d"}[t.width] if t.is_float() else "q" if t.is_int() else "Q"
        for t in types
    )
    return "".join(codes)


def _run_stoppably(
    function: Any, call: bytes, own: ctypes.Array[ctypes.c_char], arrays: Sequence[Array]
) -> int:
    """`own` is a copy of the fixed block that no other call uses."""

    def work(_kept: object = arrays) -> int:
        return int(function(call, own))

    def stop() -> None:
        own[_STOP_BYTE] = b"\1"

    return interruptibly(work, stop)


def render(kernel: Kernel, program: Program, cpu: Cpu) -> str:
    """A kernel's LLVM IR, which Ctrl-C can stop."""
    from pipe.backends.cpu.renderer.emit import emit  # A process that finds its code on disk never needs it.

    wide, strict = program.wide, program.strict
    return emit(kernel, wide=wide, strict=strict, has_fma=cpu.has_fma, stoppable=True, features=cpu.features)


def _loaded(source: str) -> Any:
    from pipe.backends.cpu.driver.jit import load_function

    return load_function(pieces(source), ENTRY)


class CpuKernel:
    """A kernel and its text, which is compiled when it is first bound."""

    def __init__(self, kernel: Kernel, source: str, threads: int) -> None:
        self.kernel, self.source, self._threads = kernel, source, threads

    @cached_property
    def function(self) -> Any:
        return _loaded(self.source)

    @cached_property
    def profiled(self) -> tuple[Profiler, Any]:
        """The copy that times its stages, which ordinary calls never need."""
        profiler = Profiler(self.source, 1 + len(self.kernel.fixed))
        return profiler, _loaded(profiler.source)

    def bind(self, evaluate: Evaluator) -> CpuLaunch:
        slots = _slots([name.type for name, _ in self.kernel.fixed])
        return CpuLaunch(
            self, struct.pack(f"=i4x{slots}", self._threads, *fixed_values(self.kernel, evaluate))
        )


class CpuLaunch:
    """A function of a kernel's buffers and Params, for calls of one shape."""

    def __init__(self, code: CpuKernel, fixed: bytes) -> None:
        self._code, self.kernel, self.function, self.fixed = code, code.kernel, code.function, fixed
        self._pack = self.packer(len(self.kernel.buffers))
        self.seconds = math.inf
        """Of the last call. Calls of one shape run the same loops."""

    def packer(self, addresses: int) -> Callable[..., bytes]:
        """Takes so many addresses, and then the Params."""
        return struct.Struct(f"={addresses}Q{_slots([param.type for param in self.kernel.params])}").pack

    def __call__(self, arrays: Sequence[Array], params: Sequence[Any]) -> None:
        self.at([array.ctypes.data for array in arrays], params, arrays)

    def at(self, addresses: Sequence[int], params: Sequence[Any], arrays: Sequence[Array]) -> None:
        """Makes a call on arrays whose addresses are known. Finding one takes as long as a small kernel."""
        call, start = self._pack(*addresses, *params), time.perf_counter()
        if self.seconds < QUICK_SECONDS:
            has_failed = self.function(call, self.fixed)
        else:
            own = ctypes.create_string_buffer(self.fixed, len(self.fixed))
            has_failed = _run_stoppably(self.function, call, own, arrays)
        self.seconds = math.inf if has_failed else time.perf_counter() - start
        if has_failed:
            raise self._no_memory()

    def profile(self, arrays: Sequence[Array], params: Sequence[Any]) -> dict[str, float]:
        """Makes a call, and gives the seconds of each stage that the kernel stores."""
        profiler, function = self._code.profiled
        own = ctypes.create_string_buffer(self.fixed, len(self.fixed) + 8 * len(profiler.counters))
        call, seconds = self._pack(*[array.ctypes.data for array in arrays], *params), []

        def timed(*blocks: Any) -> int:
            start = time.perf_counter()
            has_failed: int = function(*blocks)
            seconds.append(time.perf_counter() - start)
            return has_failed

        if timed(call, own) if self.seconds < QUICK_SECONDS else _run_stoppably(timed, call, own, arrays):
            raise self._no_memory()
        ticks = struct.unpack_from(f"={len(profiler.counters)}q", own, len(self.fixed))
        return {stage: share * seconds[0] for stage, share in profiler.shares(ticks).items()}

    def _no_memory(self) -> LimitError:
        return LimitError(
            f"there is no memory for the stages of {self.kernel.name!r}; ask for a smaller size at a time"
        )
