"""Checks a call's arrays and runs its kernel in one native step.

It reads the struct of NumPy's C interface, because `array.ctypes.data` alone takes longer than this whole
step does: through the public interface, a small call takes ten times as long.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from pipe.backends.cpu.driver.jit import load_function
from pipe.backends.cpu.driver.launch import CpuLaunch
from pipe.backends.host_memory import byte_span
from pipe.ir.semantics import Array

_ALIGNED, _WRITEABLE = 0x100, 0x400
_TYPE = object.__basicsize__ - 8
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(_TYPE + 8, _TYPE + 64, 8)
"""The offsets of NumPy's PyArrayObject_fields. They follow the type, which ends any object's header."""


def _address(pointer: Any) -> int:
    return int(ctypes.cast(pointer, ctypes.c_void_p).value or 0)


@cache
def is_possible() -> bool:
    """Whether arrays have their fields at those offsets, which NumPy's C interface promises on CPython."""
    if sys.implementation.name != "cpython" or sys.maxsize < 1 << 32 or sys.byteorder != "little":
        return False
    sample = np.empty((3, 5), np.uint16)
    words = [ctypes.c_uint64.from_address(id(sample) + field).value for field in (_TYPE, _DATA, _DTYPE)]
    words += [ctypes.c_uint32.from_address(id(sample) + field).value for field in (_RANK, _FLAGS)]
    return words == [id(np.ndarray), sample.ctypes.data, id(sample.dtype), 2, sample.flags.num]


@lru_cache(64)
def _native(body: str) -> Any:
    source = f"define i32 @trampoline(ptr %call, ptr %table) {{\n{body}\nrefuse:\nret i32 -1\n}}"
    loaded = load_function(
        [f"{source}\ndeclare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)"], "trampoline"
    )
    # It looks at Python's objects, so it keeps the GIL until the kernel starts.
    holding = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p)(_address(loaded))
    holding.code = loaded  # type: ignore[attr-defined]
    return holding


class _Code:
    """LLVM IR whose numbers are all in a table, so that calls of any shape and dtype share one build."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.table: list[int] = []

    def __call__(self, instruction: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = {instruction}")
        return f"%v{len(self.lines) - 1}"

    def at(self, pointer: str, offset: int | str) -> str:
        return self(f"getelementptr i8, ptr {pointer}, i64 {offset}")

    def load(self, type: str, pointer: str, offset: int) -> str:
        return self(f"load {type}, ptr {self.at(pointer, offset)}")

    def number(self, value: int, type: str = "i64") -> str:
        self.table.append(value)
        return self.load(type, "%table", 8 * (len(self.table) - 1))

    def require(self, type: str, value: str, number: int, comparison: str = "eq") -> None:
        """Refuses the call unless a value compares so with a number."""
        holds = self(f"icmp {comparison} {type} {value}, {self.number(number, type)}")
        self.lines.append(f"br i1 {holds}, label {holds}.holds, label %refuse\n{holds[1:]}.holds:")

    def data_of(self, given: str, like: Array, flags: int) -> str:
        """Requires an object to be an array just like another, and gives its first element's address."""
        self.require("i64", self.load("i64", given, _TYPE), id(np.ndarray))
        self.require("i64", self.load("i64", given, _DTYPE), id(like.dtype))
        self.require("i32", self.load("i32", given, _RANK), like.ndim)
        self.require("i32", self(f"and i32 {self.load('i32', given, _FLAGS)}, {flags}"), flags)
        for field, numbers in ((_SHAPE, like.shape), (_STRIDES, like.strides)):
            for axis, number in enumerate(numbers):
                self.require("i64", self.load("i64", self.load("ptr", given, field), 8 * axis), number)
        return self.load("i64", given, _DATA)


class Trampoline:
    """`enter(call, table)` gives 0 if it ran the kernel. `call` is `pack(*ids_of_arrays, *params)`."""

    def __init__(
        self, launch: CpuLaunch, arrays: Sequence[Array], inputs: int, slots: Sequence[int | None]
    ) -> None:
        """`slots` has the place of each array among the kernel's buffers, if it has one."""
        code, buffers, params = _Code(), len(launch.kernel.buffers), len(launch.kernel.params)
        arguments, spans = code(f"alloca i64, i64 {code.number(buffers + params)}"), list[tuple[str, int]]()
        for i, (array, slot) in enumerate(zip(arrays, slots)):
            data = code.data_of(
                code.load("ptr", "%call", 8 * i), array, _ALIGNED | _WRITEABLE * (i >= inputs)
            )
            before, size = byte_span(array)
            last = code(f"add i64 {data}, {code.number(size - before - 1)}")
            for first, other_size in spans if i >= inputs else ():  # A result may overlap no other array.
                code.require("i64", code(f"sub i64 {last}, {first}"), size + other_size - 1, "uge")
            spans.append((code(f"sub i64 {data}, {code.number(before)}"), size))
            if slot is not None:
                code.lines.append(f"store i64 {data}, ptr {code.at(arguments, code.number(8 * slot))}")
        to, source = code.at(arguments, code.number(8 * buffers)), code.at("%call", 8 * len(arrays))
        code.lines.append(
            f"call void @llvm.memcpy.p0.p0.i64(ptr {to}, ptr {source}, i64 {code.number(8 * params)}, i1 0)"
        )
        gil = ctypes.pythonapi.PyEval_SaveThread, ctypes.pythonapi.PyEval_RestoreThread
        release, take, kernel, fixed = (
            code.number(_address(each), "ptr") for each in (*gil, launch.function, launch.fixed)
        )
        thread = code(f"call ptr {release}()")
        status = code(f"call i32 {kernel}(ptr {arguments}, ptr {fixed})")
        code.lines += [f"call void {take}(ptr {thread})", f"ret i32 {status}"]
        self.pack, self.enter = launch.packer(len(arrays)), _native("\n".join(code.lines))
        self.table = np.array(code.table, np.int64).tobytes()
        self._pointed_to = launch, [array.dtype for array in arrays]
