"""Checks a call's arrays and runs its kernel in one native step.

It reads the struct of NumPy's C interface, because `array.ctypes.data` alone takes longer than this whole
step does: through the public interface, a small call takes ten times as long.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from pipe.backends.cpu.driver.jit import load_function
from pipe.backends.cpu.driver.launch import CpuLaunch
from pipe.ir.semantics import Array

_ALIGNED, _WRITEABLE = 0x100, 0x400
_TYPE_OFFSET = object.__basicsize__ - 8


def _address(array: Array) -> int:
    return int(array.ctypes.data)


def _function_address(function: Any) -> int:
    return int(ctypes.cast(function, ctypes.c_void_p).value or 0)


@cache
def is_possible() -> bool:
    """Whether arrays are laid out as trampoline.ll expects, which NumPy's C interface promises on CPython."""
    if sys.implementation.name != "cpython" or sys.maxsize < 1 << 32 or sys.byteorder != "little":
        return False
    sample = np.empty((3, 5), np.uint16)
    words = (ctypes.c_uint64 * 8).from_address(id(sample) + _TYPE_OFFSET)
    found = words[0], words[1], words[2] & 0xFFFF_FFFF, words[6], words[7] & 0xFFFF_FFFF
    return found == (id(np.ndarray), _address(sample), 2, id(sample.dtype), sample.flags.num)


@cache
def _native() -> Any:
    with open(os.path.join(os.path.dirname(__file__), "trampoline.ll"), encoding="utf-8") as file:
        loaded = load_function([file.read()], "pipe_trampoline")
    # It looks at Python's objects, so it keeps the GIL until the kernel starts.
    holding = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p)(_function_address(loaded))
    holding.code = loaded  # type: ignore[attr-defined]
    return holding


class Trampoline:
    """`enter(call, tables)` gives 0 if it ran the kernel. `call` is `pack(*ids_of_arrays, *params)`."""

    def __init__(
        self, launch: CpuLaunch, arrays: Sequence[Array], inputs: int, slots: Sequence[int | None]
    ) -> None:
        """`slots` has the place of each array among the kernel's buffers, if it has one."""
        kernel, fixed, params = launch.function, launch.fixed, len(launch.kernel.params)
        buffers = sum(slot is not None for slot in slots)
        layouts = [np.array([*array.shape, *array.strides, 0], np.int64) for array in arrays]
        rows = []  # Each is a %Wanted, and `table` is a %Table.
        for i, (array, layout, slot) in enumerate(zip(arrays, layouts, slots)):
            flags = _ALIGNED | _WRITEABLE * (i >= inputs)
            low, high = (end - _address(array) for end in np.lib.array_utils.byte_bounds(array))
            place = buffers + params if slot is None else slot
            rows.append([id(array.dtype), array.ndim, flags, _address(layout), low, high, place])
        wanted, own_fixed = np.array(rows, np.int64), np.frombuffer(fixed, np.uint8).copy()
        gil = map(
            _function_address, (ctypes.pythonapi.PyEval_SaveThread, ctypes.pythonapi.PyEval_RestoreThread)
        )
        table = [_function_address(kernel), _address(own_fixed), *gil, id(np.ndarray), _TYPE_OFFSET]
        table += [inputs, len(arrays), buffers, params, _address(wanted)]
        self.pack = launch.packer(len(arrays))
        self.enter: Callable[[bytes, bytes], int] = _native()
        self.tables = np.array(table, np.int64).tobytes()
        self._pointed_to = kernel, own_fixed, wanted, layouts, [array.dtype for array in arrays]
