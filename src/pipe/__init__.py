"""A Halide-style image pipeline language: Funcs over x, y and c, run as SIMD code or GPU kernels."""

import importlib as _importlib
import typing as _typing

from pipe import filters
from pipe.backends.device_image import DeviceImage
from pipe.errors import (
    BoundsError,
    DefinitionError,
    DeviceError,
    InputError,
    LimitError,
    PipeError,
    ScheduleError,
)
from pipe.export import export
from pipe.io import load, save
from pipe.ir.types import Bool, Float, Int, Type, UInt
from pipe.lang import edges as BoundaryConditions
from pipe.lang.casts import (
    cast,
    f16,
    f32,
    f64,
    i8,
    i8_sat,
    i16,
    i16_sat,
    i32,
    i32_sat,
    i64,
    i64_sat,
    reinterpret,
    saturating_cast,
    u8,
    u8_sat,
    u16,
    u16_sat,
    u32,
    u32_sat,
    u64,
    u64_sat,
)  # fmt: skip
from pipe.lang.expr import Expr, Tuple, Var, vars
from pipe.lang.func import Func, funcs, stages
from pipe.lang.functions import (
    abs,
    absd,
    acos,
    asin,
    atan,
    atan2,
    ceil,
    clamp,
    cos,
    cosh,
    count_leading_zeros,
    exp,
    fast_exp,
    fast_log,
    fast_pow,
    floor,
    fract,
    hypot,
    is_finite,
    is_inf,
    is_nan,
    lerp,
    log,
    max,
    min,
    mux,
    popcount,
    pow,
    random_float,
    random_int,
    random_uint,
    round,
    select,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
)  # fmt: skip
from pipe.lang.inputs import Buffer, ImageParam, Param
from pipe.lang.loop_directives import TailStrategy
from pipe.lang.rdom import RDom, RVar
from pipe.lang.reductions import argmax, argmin, maximum, minimum, product, sum
from pipe.lang.storage_directives import MemoryType
from pipe.runtime.arrays import Window
from pipe.runtime.devices import devices
from pipe.runtime.empty import empty
from pipe.runtime.executable import Executable, compile
from pipe.runtime.target import Target, available, to_device

if _typing.TYPE_CHECKING:
    from pipe import opencl as opencl
else:

    def __getattr__(name: str) -> object:
        """`pipe.opencl` loads the driver, so it is imported at its first use."""
        if name != "opencl":
            raise AttributeError(f"module 'pipe' has no attribute {name!r}")
        return _importlib.import_module("pipe.opencl")


__all__ = [
    "Bool",
    "BoundaryConditions",
    "BoundsError",
    "Buffer",
    "DefinitionError",
    "DeviceError",
    "DeviceImage",
    "Executable",
    "Expr",
    "Float",
    "Func",
    "ImageParam",
    "InputError",
    "Int",
    "LimitError",
    "MemoryType",
    "Param",
    "PipeError",
    "RDom",
    "RVar",
    "ScheduleError",
    "TailStrategy",
    "Target",
    "Tuple",
    "Type",
    "UInt",
    "Var",
    "Window",
    "abs",
    "absd",
    "acos",
    "argmax",
    "argmin",
    "asin",
    "atan",
    "atan2",
    "available",
    "cast",
    "ceil",
    "clamp",
    "compile",
    "cos",
    "cosh",
    "count_leading_zeros",
    "devices",
    "empty",
    "exp",
    "export",
    "f16",
    "f32",
    "f64",
    "fast_exp",
    "fast_log",
    "fast_pow",
    "filters",
    "floor",
    "fract",
    "funcs",
    "hypot",
    "i8",
    "i8_sat",
    "i16",
    "i16_sat",
    "i32",
    "i32_sat",
    "i64",
    "i64_sat",
    "is_finite",
    "is_inf",
    "is_nan",
    "lerp",
    "load",
    "log",
    "max",
    "maximum",
    "min",
    "minimum",
    "mux",
    "popcount",
    "pow",
    "product",
    "random_float",
    "random_int",
    "random_uint",
    "reinterpret",
    "round",
    "saturating_cast",
    "save",
    "select",
    "sin",
    "sinh",
    "sqrt",
    "stages",
    "sum",
    "tan",
    "tanh",
    "to_device",
    "trunc",
    "u8",
    "u8_sat",
    "u16",
    "u16_sat",
    "u32",
    "u32_sat",
    "u64",
    "u64_sat",
    "vars",
]  # fmt: skip
