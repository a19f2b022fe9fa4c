"""Writes a kernel as CUDA C++ that needs no header."""

from __future__ import annotations

import math

from pipe.backends.cuda.capabilities import dynamic_shared_bytes
from pipe.backends.rendering.c_writer import MATH_FUNCTIONS
from pipe.backends.rendering.expressions import Expression, call, infix, literal, member, pinned
from pipe.backends.rendering.kernel_writer import KernelWriter
from pipe.ir.node import Node
from pipe.ir.ops import Op
from pipe.ir.types import F32, I32, U64, Type, short_name, unsigned, with_lanes
from pipe.lower.program import Barrier, Buffer, Kernel, Store, allocated
from pipe.schedule.machine import WIDEST_ACCESS

_SIGNED = {8: "signed char", 16: "short", 32: "int", 64: "long long"}
_UNSIGNED = {8: "uchar", 16: "ushort", 32: "uint", 64: "unsigned long long"}
_FLOAT_FUNCTIONS = MATH_FUNCTIONS | {Op.MIN: "fmin", Op.MAX: "fmax"}
_ATOMICS = {Op.ADD: "Add", Op.MIN: "Min", Op.MAX: "Max", Op.AND: "And", Op.OR: "Or", Op.XOR: "Xor"}
_RESIDENT_THREADS, _MANY_SUMS = 512, 32
"""So many threads on a multiprocessor leave each 128 registers, which are too few for so many sums."""
_TYPES = """\
// Compile with --fmad=false, so that floats are fused only where this says so.
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
"""
_NOT_FINITE = """\
#ifndef INFINITY
#define INFINITY __uint_as_float(0x7f800000)
#define NAN __uint_as_float(0x7fc00000)
#endif
"""
_HIDDEN_ZERO = """\
// A zero that the compiler cannot see through, to avoid faults in it.
__constant__ int ZERO;
"""
_WARP_MERGE = """\
// Atomic updates of one place wait for each other, so neighbouring lanes of a warp merge theirs first.
// It tells whether this lane is left to make an update.
template <class T, class Combine>
__device__ inline bool merge_in_warp(const void *place, T &value, Combine combine)
{
    const uint all = 0xffffffff;
    if (__activemask() != all) return true;
    const uint lane = (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
    const unsigned long long address = (unsigned long long)place;
    const uint firsts = __ballot_sync(all, __shfl_up_sync(all, address, 1) != address) | 1;
    if (__popc(firsts) > 24) return true;
    const int run = __ffs((firsts >> 1 | 0x80000000) >> lane);
    for (int step = 1; step < 32; step *= 2) {
        const T other = __shfl_down_sync(all, value, step);
        if (step < run) value = combine(value, other);
    }
    return firsts >> lane & 1;
}
"""
_CONVERSIONS = {
    "half_to_float": ("float", "ushort", '"cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value)'),
    "float_to_half": ("ushort", "float", '"cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(value)'),
    "convert_uchar_sat": ("uint", "float", '"cvt.rzi.u8.f32 %0, %1;" : "=r"(result) : "f"(value)'),
    "convert_ushort_sat": ("uint", "float", '"cvt.rzi.u16.f32 %0, %1;" : "=r"(result) : "f"(value)'),
}
"""The conversions that are one instruction, but have no function outside CUDA's headers."""


def _conversion(name: str) -> str:
    result, operand, instruction = _CONVERSIONS[name]
    body = [f"{result} result;", f"asm({instruction});", "return result;"]
    return "\n".join(
        [f"__device__ inline {result} {name}({operand} value)", "{", *(f"    {s}" for s in body), "}"]
    )


class _Writer(KernelWriter):
    _LONG, _RESTRICT = "ll", "__restrict__ "

    def __init__(self, kernel: Kernel, wide: bool, strict: bool) -> None:
        self._strict, self._shared_bytes = strict, 0
        self._vectors: dict[str, bool] = {}
        """The declaration of each type for adjacent elements, which one instruction loads or stores."""
        super().__init__(kernel, wide, strict)

    def _integer(self, type: Type) -> str:
        return (_UNSIGNED if type.is_uint() else _SIGNED)[type.width]

    def _type(self, type: Type) -> str:
        scalar = super()._type(with_lanes(type, 1))
        if type.lanes == 1:
            return scalar
        name, size = (
            f"{short_name(with_lanes(type, 1)).upper()}x{type.lanes}",
            type.lanes * type.dtype.itemsize,
        )
        self._vectors[f"struct __align__({size}) {name} {{ {scalar} lane[{type.lanes}]; }};"] = True
        return name

    def _id(self, axis: int, is_group: bool) -> str:
        name = "xyz"[axis]
        return f"first_group_{name} + " * bool(axis) + f"blockIdx.{name}" if is_group else f"threadIdx.{name}"

    def _space(self, buffer: Buffer) -> str:
        return ""

    def _lane(self, vector: Expression, lane: int) -> Expression:
        return member(vector, f"lane[{lane}]")

    def _reinterpreted(self, type: Type, source: Type, operand: Expression) -> Expression:
        if type.width < 32 or type.is_float() == source.is_float():
            return self._cast(type, operand)
        bits = "uint" if type.width == 32 else "longlong"
        if type.is_float():
            return call(f"__{bits}_as_{self._type(type)}", operand)
        return self._converted(type, call(f"__{self._type(source)}_as_{bits}", operand))

    def _built_in(self, value: Node, args: list[Expression]) -> Expression:
        op, type, operand = value.op, value.type, value.args[-1].type
        match op:
            case Op.SHUFFLE:
                return Expression(f"{self._type(type)}{{{{{', '.join(['{}'] * len(args))}}}}}", args)
            case Op.SATURATE if type is I32:
                return call("__float2int_rz", *args)
            case Op.SATURATE:
                return self._converted(type, call(f"convert_{self._type(type)}_sat", *args))
            case Op.POPCOUNT | Op.CLZ:
                bits = self._cast(operand if operand.is_bool() else unsigned(operand), args[0])
                count = call(("__clz" if op == Op.CLZ else "__popc") + "ll" * (operand.width == 64), bits)
                is_widened = op == Op.CLZ and operand.width < 32
                return self._converted(
                    type, infix(count, "-", str(32 - operand.width)) if is_widened else count
                )
            case Op.FAST_EXP if operand is F32:
                return call("__expf", *args)
        return call(_FLOAT_FUNCTIONS[op] + "f" * (operand is F32), *args)

    def _assign(self, store: Store, guard: Expression, place: Expression, value: Expression) -> None:
        type, memory = store.value.type, store.buffer.memory
        # The hardware resolves conflicts between integers in shared memory quickly by itself.
        if not store.atomic or memory == "private" or (memory == "local" and not type.is_float()):
            super()._assign(store, guard, place, value)
            return
        name, place = self._type(type), pinned(place)
        merge = f"merge_in_warp(&{{}}, merged, []({name} a, {name} b) {{{{ return {{}}; }}}})"
        combined = self._combined(store, literal("a"), literal("b"))
        with self._braces(f"{{}}if ({name} merged = {{}}; {merge})", guard, value, place, combined):
            super()._assign(store, Expression(""), place, literal("merged"))

    def _atomic(self, store: Store, place: Expression, value: Expression) -> Expression | None:
        op, type = store.atomic, store.value.type
        # The hardware's atomic sum of Float(32) flushes subnormals.
        if op not in _ATOMICS or (type.is_float() and (op != Op.ADD or (type is F32 and self._strict))):
            return None
        is_unsigned = type.width == 64 and not type.is_float() and op not in (Op.MIN, Op.MAX)
        pointer = f"({self._type(U64)} *)" * is_unsigned
        return Expression(f"atomic{_ATOMICS[op]}({pointer}&{{}}, {{}})", (place, value))

    def _compare_and_swap(self, store: Store, place: Expression, new: Expression) -> Expression:
        return Expression(
            f"atomicCAS(({self._type(unsigned(store.value.type))} *)&{{}}, seen, {{}})", (place, new)
        )

    def _barrier(self, barrier: Barrier) -> str:
        return "__syncthreads();"

    def _local_array(self, type: Type, name: str, size: int) -> str:
        element, start = self._type(type), self._shared_bytes
        if not dynamic_shared_bytes(self._kernel):
            return f"__shared__ __align__({WIDEST_ACCESS}) {element} {name}[{size}];"
        self._shared_bytes += size * type.bytes()
        return f"{element} *const {name} = ({element} *)&SHARED[{start}];"

    def _parameters(self) -> list[tuple[str, str]]:
        why = "0, unless the grid is too long in {} for one launch"
        return super()._parameters() + [(f"const uint first_group_{axis}", why.format(axis)) for axis in "yz"]

    def _heading(self, name: str) -> list[str]:
        bounds = [threads := math.prod(self._kernel.threads)]
        # Left to itself, ptxas spends so few registers on a long sum that each load waits for the one before.
        if sums := sum(each.size.attr for each in allocated(self._body) if each.is_compensation):
            bounds.append(1 if sums >= _MANY_SUMS else max(_RESIDENT_THREADS // threads, 1))
        return [f'extern "C" __global__ void __launch_bounds__({", ".join(map(str, bounds))})', f"{name}("]

    def _preambles(self) -> dict[str, bool]:
        code = "\n".join(self.code.lines())
        return {
            _TYPES: True,
            _NOT_FINITE: "INFINITY" in code or "NAN" in code,
            **self._vectors,
            _WARP_MERGE: "merge_in_warp(" in code,
            _HIDDEN_ZERO: self._hides_zero,
            f"extern __shared__ __align__({WIDEST_ACCESS}) uchar SHARED[];": bool(self._shared_bytes),
            **{_conversion(name): f"{name}(" in code for name in _CONVERSIONS},
        }


def emit(kernel: Kernel, name: str, *, wide: bool, strict: bool) -> str:
    """Returns the source of a program with one kernel of this name. `wide` gives it 64-bit indices."""
    return _Writer(kernel, wide, strict).source(name)
