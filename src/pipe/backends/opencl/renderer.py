"""Writes a kernel as OpenCL C 1.2."""

from __future__ import annotations

from pipe.backends.rendering.c_writer import MATH_FUNCTIONS
from pipe.backends.rendering.expressions import UNARY, Expression, call, infix, literal, member, ternary
from pipe.backends.rendering.kernel_writer import KernelWriter
from pipe.ir.node import Node
from pipe.ir.ops import Op
from pipe.ir.types import F16, F32, F64, I32, Type
from pipe.lower.gpu.barriers import has_barrier
from pipe.lower.program import Barrier, Buffer, For, Kernel, Store, statements
from pipe.schedule.machine import WIDEST_ACCESS

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
_FLOAT_FUNCTIONS = MATH_FUNCTIONS | {Op.MIN: "fmin", Op.MAX: "fmax"}
_HALF_FUNCTIONS = """\
float half_to_float(ushort bits) { return vload_half(0, (const half *)&bits); }
ushort float_to_half(float value) { ushort bits; vstore_half_rte(value, 0, (half *)&bits); return bits; }
"""
_HIDDEN_ZERO = """\
// A zero that the compiler cannot see through, to avoid faults in NVIDIA's compiler.
#ifdef __NV_CL_C_VERSION
#define ZERO (int)get_global_offset(0)
#else
#define ZERO 0
#endif
"""
_DOUBLE_ATOMICS = """\
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
void atomic_add_double(global double *sum, double term)
{
#ifdef __NV_CL_C_VERSION
    asm volatile("red.global.add.f64 [%0], %1;" : : "l"(sum), "d"(term) : "memory");
#else
    for (ulong seen = 0, was;; seen = was) {
        was = atom_cmpxchg((volatile global ulong *)sum, seen, as_ulong(as_double(seen) + term));
        if (was == seen) break;
    }
#endif
}
"""
_DOUBLED_BARRIER = """\
// PoCL 3 can skip the code between two barriers of a loop, unless each is doubled.
#ifdef POCL_DEVICE_ADDRESS_BITS
#define barrier(fence) (barrier(fence), barrier(fence))
#endif
"""


class _Writer(KernelWriter):
    _LONG, _RESTRICT = "l", "restrict "

    def _integer(self, type: Type) -> str:
        return "u" * type.is_uint() + _INTEGERS[type.width]

    def _id(self, axis: int, is_group: bool) -> str:
        return f"get_{'group' if is_group else 'local'}_id({axis})"

    def _space(self, buffer: Buffer) -> str:
        return f"{buffer.memory} " if buffer.memory in ("local", "private") else "global "

    def _lane(self, vector: Expression, lane: int) -> Expression:
        return member(vector, f"s{lane:x}")

    def _reinterpreted(self, type: Type, source: Type, operand: Expression) -> Expression:
        return call(f"as_{self._type(type)}", operand)

    def _built_in(self, value: Node, args: list[Expression]) -> Expression:
        type, operand = self._type(value.type), value.args[-1].type
        match value.op:
            case Op.SHUFFLE:
                return Expression(call(f"({type})", *args).template, args, UNARY)
            case Op.SATURATE if value.type is I32:  # OpenCL only recommends that NaN becomes 0.
                return ternary(call("isnan", *args), literal("0"), call("convert_int_sat", *args))
            case Op.SATURATE:
                return call(f"convert_{type}_sat", *args)
            case Op.POPCOUNT | Op.CLZ:
                return self._converted(value.type, call(str(value.op), *args))
            case Op.EXP if operand is F64:
                # PoCL's `exp` overflows just before the result does.
                is_large = infix(args[0], ">", "709")
                factor = ternary(is_large, literal("M_E"), literal("1.0"))
                return infix(call("exp", infix(args[0], "-", is_large)), "*", factor)
            case Op.FAST_EXP if operand is F32:
                return call("native_exp", *args)
        return call(_FLOAT_FUNCTIONS[value.op], *args)

    def _atomic(self, store: Store, place: Expression, value: Expression) -> Expression | None:
        if (store.atomic, store.value.type) == (Op.ADD, F64) and self._space(store.buffer) == "global ":
            return Expression("atomic_add_double(&{}, {})", (place, value))
        if store.atomic == Op.MUL or store.value.type.is_float():
            return None
        return Expression(f"atomic_{store.atomic}(&{{}}, {{}})", (place, value))

    def _compare_and_swap(self, store: Store, place: Expression, new: Expression) -> Expression:
        function, bits = ("atom", "ulong") if store.value.type is F64 else ("atomic", "uint")
        pointer = f"(volatile {self._space(store.buffer)}{bits} *)"
        return Expression(f"{function}_cmpxchg({pointer}&{{}}, seen, {{}})", (place, new))

    def _barrier(self, barrier: Barrier) -> str:
        return f"barrier(CLK_{'GLOBAL' if barrier.is_global else 'LOCAL'}_MEM_FENCE);"

    def _local_array(self, type: Type, name: str, size: int) -> str:
        return f"local {self._type(type)} {name}[{size}] __attribute__((aligned({WIDEST_ACCESS})));"

    def _heading(self, name: str) -> list[str]:
        threads = ", ".join(map(str, self._kernel.threads))
        return [f"kernel __attribute__((reqd_work_group_size({threads})))", f"void {name}("]

    def _preambles(self) -> dict[str, bool]:
        return {
            "#pragma OPENCL FP_CONTRACT OFF": True,
            "#pragma OPENCL EXTENSION cl_khr_fp64 : enable": F64 in self._used_types,
            _DOUBLE_ATOMICS: any(
                isinstance(each, Store) and each.atomic and each.value.type is F64
                for each in statements(self._body)
            ),
            _HALF_FUNCTIONS: F16 in self._used_types,
            _HIDDEN_ZERO: self._hides_zero,
            _DOUBLED_BARRIER: any(
                isinstance(each, For) and each.kind == "serial" and has_barrier(each.body)
                for each in statements(self._body)
            ),
        }


def emit(kernel: Kernel, name: str, *, wide: bool, strict: bool) -> str:
    """Returns the source of a program with one kernel of this name. `wide` gives it 64-bit indices."""
    return _Writer(kernel, wide, strict).source(name)
