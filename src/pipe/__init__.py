"""A Halide-style image pipeline language: Funcs over x, y and c, run as SIMD code or GPU kernels."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from pipe import filters
from pipe import tracebacks as _tracebacks
from pipe.backends.device_image import DeviceImage
from pipe.backends.target import Target, get_host_target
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
from pipe.lang.annotations import print, print_when, require, strict_float, undef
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
from pipe.lang.fixed_point import (
    concat_bits,
    count_trailing_zeros,
    div_round_to_zero,
    extract_bits,
    halving_add,
    halving_sub,
    mod_round_to_zero,
    mul_shift_right,
    rounding_halving_add,
    rounding_mul_shift_right,
    rounding_shift_left,
    rounding_shift_right,
    saturating_add,
    saturating_sub,
    widen_right_add,
    widen_right_mul,
    widen_right_sub,
    widening_add,
    widening_mul,
    widening_shift_left,
    widening_shift_right,
    widening_sub,
)
from pipe.lang.func import Func, evaluate, funcs, lambda_func, stages
from pipe.lang.functions import (
    abs,
    absd,
    acos,
    asin,
    atan,
    atan2,
    cbrt,
    ceil,
    clamp,
    cos,
    cosh,
    count_leading_zeros,
    exp,
    exp2,
    fast_cos,
    fast_exp,
    fast_inverse,
    fast_inverse_sqrt,
    fast_log,
    fast_pow,
    fast_sin,
    floor,
    fract,
    hypot,
    is_finite,
    is_inf,
    is_nan,
    lerp,
    likely,
    likely_if_innermost,
    log,
    log2,
    logical_not,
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
    unsafe_promise_clamped,
)  # fmt: skip
from pipe.lang.gradients import Derivative, propagate_adjoints
from pipe.lang.halide import missing as _missing
from pipe.lang.halide.arrays import OutputBuffer as _OutputBuffer
from pipe.lang.halide.arrays import OutputDimension as _OutputDimension
from pipe.lang.halide.hints import LoopAlignStrategy, Partition, PrefetchBoundStrategy
from pipe.lang.halide.implicit import _ as _
from pipe.lang.halide.implicit import _0 as _0
from pipe.lang.halide.implicit import _1 as _1
from pipe.lang.halide.implicit import _2 as _2
from pipe.lang.halide.implicit import _3 as _3
from pipe.lang.halide.implicit import _4 as _4
from pipe.lang.halide.implicit import _5 as _5
from pipe.lang.halide.implicit import _6 as _6
from pipe.lang.halide.implicit import _7 as _7
from pipe.lang.halide.implicit import _8 as _8
from pipe.lang.halide.implicit import _9 as _9
from pipe.lang.inputs import Buffer, ImageParam, Param
from pipe.lang.inputs import Dimension as _Dimension
from pipe.lang.iterate import iterate
from pipe.lang.loop_directives import TailStrategy
from pipe.lang.rdom import RDom, RVar
from pipe.lang.reductions import argmax, argmin, maximum, minimum, product, sum
from pipe.lang.storage_directives import MemoryType
from pipe.lang.update import Update as _Update
from pipe.runtime.arrays import Window
from pipe.runtime.devices import available, devices, empty, to_device
from pipe.runtime.executable import Executable, compile

if _typing.TYPE_CHECKING:
    from pipe import opencl as opencl
    from pipe import torch as torch

    __version__: str
else:

    def __getattr__(name: str) -> object:
        """Loading OpenCL's driver or PyTorch is slow, and so is finding the version, so each waits."""
        if name in ("opencl", "torch"):
            return _importlib.import_module(f"pipe.{name}")
        if name == "__version__":
            return _importlib.import_module("importlib.metadata").version("pipe-dsl")
        _missing.refuse("module 'pipe'", name, _missing.MODULE)

    __getattr__ = _tracebacks.hiding_own_frames(__getattr__)

HalideError = PipeError


__all__ = [
    "Bool",
    "BoundaryConditions",
    "BoundsError",
    "Buffer",
    "DefinitionError",
    "Derivative",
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
    "LoopAlignStrategy",
    "MemoryType",
    "Param",
    "Partition",
    "PipeError",
    "PrefetchBoundStrategy",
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
    "cbrt",
    "ceil",
    "clamp",
    "compile",
    "concat_bits",
    "cos",
    "cosh",
    "count_leading_zeros",
    "count_trailing_zeros",
    "devices",
    "div_round_to_zero",
    "empty",
    "evaluate",
    "exp",
    "exp2",
    "export",
    "extract_bits",
    "f16",
    "f32",
    "f64",
    "fast_cos",
    "fast_exp",
    "fast_inverse",
    "fast_inverse_sqrt",
    "fast_log",
    "fast_pow",
    "fast_sin",
    "filters",
    "floor",
    "fract",
    "funcs",
    "get_host_target",
    "halving_add",
    "halving_sub",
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
    "iterate",
    "lambda_func",
    "lerp",
    "likely",
    "likely_if_innermost",
    "load",
    "log",
    "log2",
    "logical_not",
    "max",
    "maximum",
    "min",
    "minimum",
    "mod_round_to_zero",
    "mul_shift_right",
    "mux",
    "popcount",
    "pow",
    "print",
    "print_when",
    "product",
    "propagate_adjoints",
    "random_float",
    "random_int",
    "random_uint",
    "reinterpret",
    "require",
    "round",
    "rounding_halving_add",
    "rounding_mul_shift_right",
    "rounding_shift_left",
    "rounding_shift_right",
    "saturating_add",
    "saturating_cast",
    "saturating_sub",
    "save",
    "select",
    "sin",
    "sinh",
    "sqrt",
    "stages",
    "strict_float",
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
    "undef",
    "unsafe_promise_clamped",
    "vars",
    "widen_right_add",
    "widen_right_mul",
    "widen_right_sub",
    "widening_add",
    "widening_mul",
    "widening_shift_left",
    "widening_shift_right",
    "widening_sub",
]  # fmt: skip

for _class in (Func, _Update):
    _missing.advise(_class, _missing.SCHEDULE)
for _other in (ImageParam, Buffer, _OutputBuffer):
    _missing.advise(_other, _missing.IMAGE)
_missing.advise(Expr, _missing.EXPR)
_missing.advise(Target, _missing.TARGET)
_missing.advise_when_called(Type, _missing.TYPE)
_missing.advise_when_called(Var, _missing.EXPR, "outermost")
_missing.advise_when_called(Buffer, _missing.IMAGE, *(name for name in _missing.IMAGE if name[:5] == "make_"))
_tracebacks.hide_frames_of(
    _sys.modules[__name__],
    _Update,
    _Dimension,
    _OutputBuffer,
    _OutputDimension,
    skipped={Type, Executable.__call__},
)
