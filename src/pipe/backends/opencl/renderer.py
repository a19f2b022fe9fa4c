"""Writes a kernel as OpenCL C 1.2. Its arguments are its buffers, then its Params, then its fixed values."""

from __future__ import annotations

from pipe.backends.rendering.c_writer import CWriter, argument_type, scalar_arguments
from pipe.ir.node import Node, Rewriter, is_const, node, var, with_args
from pipe.ir.ops import Op
from pipe.ir.simplify import cast
from pipe.ir.types import F16, F64, I16, U32, Type, with_lanes
from pipe.lower.gpu.workgroups import thread_index
from pipe.lower.legalize import legalizer
from pipe.lower.program import (  # fmt: skip
    Barrier,
    Block,
    Buffer,
    For,
    Kernel,
    Statement,
    Store,
    allocated,
    map_nodes,
    nodes_in,
    statements,
)
from pipe.schedule.machine import WIDEST_ACCESS

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
_FUNCTIONS = {Op.ROUND: "rint", Op.FAST_EXP: "native_exp", Op.FAST_LOG: "log", Op.FAST_POW: "pow"}
_FLOAT_FUNCTIONS = _FUNCTIONS | {Op.MIN: "fmin", Op.MAX: "fmax", Op.ABS: "fabs"}
_HALF_FUNCTIONS = """\
float half_to_float(ushort bits) { return vload_half(0, (const half *)&bits); }
ushort float_to_half(float value) { ushort bits; vstore_half_rte(value, 0, (half *)&bits); return bits; }
"""
_HIDDEN_ZERO = """\
#ifdef __NV_CL_C_VERSION
#define ZERO (int)get_global_offset(0)
#else
#define ZERO 0
#endif
"""


def _reads_sign(value: Node) -> bool:
    """Whether an op needs more of a 16-bit operand than its low 16 bits."""
    if value.op == Op.CAST:
        return value.type.is_float() or value.type.width > 16
    return value.op not in (
        Op.ADD,
        Op.SUB,
        Op.MUL,
        Op.NEG,
        Op.SHL,
        Op.AND,
        Op.OR,
        Op.XOR,
        Op.NOT,
        Op.SELECT,
        Op.SHUFFLE,
    )


def _may_be_negated_minimum(value: Node) -> bool:
    source = value.args[0] if value.op == Op.SHUFFLE and len(value.args) == 1 else value
    is_computed = (
        source.ref.memory == "private" if source.op == Op.LOAD else source.op not in (Op.CONST, Op.ARG)
    )
    return value.type is I16 and value.range[0] == I16.low and is_computed


class _Writer(CWriter):
    _LONG = "l"

    def __init__(self, kernel: Kernel, wide: bool) -> None:
        super().__init__(wide)
        self._kernel, self.hides_zero = kernel, False
        self._names |= {thread_index(axis).attr: f"(int)get_local_id({axis})" for axis in range(3)}

    def _integer(self, type: Type) -> str:
        return "u" * type.is_uint() + _INTEGERS[type.width]

    def _write(self, value: Node, args: list[str]) -> str:
        if value.op == Op.SHUFFLE and value.type.lanes == 1:
            return f"{args[0]}.s{value.attr[0]:x}"
        if _reads_sign(value) and any(map(_may_be_negated_minimum, value.args)):
            # NVIDIA's assembler moves a 16-bit negation past a sign extension, so -(-32768) does not wrap.
            self.hides_zero = True
            args = [
                f"(short)({text} ^ ZERO)" if _may_be_negated_minimum(arg) else text
                for arg, text in zip(value.args, args)
            ]
        return super()._write(value, args)

    def _call(self, value: Node, args: list[str]) -> str:
        op, type, operand = value.op, self._type(value.type), value.args[-1].type
        match op:
            case Op.SHUFFLE:
                return f"({type})({', '.join(args)})"
            case Op.SATURATE:
                return f"convert_{type}_sat({args[0]})"
            case Op.REINTERPRET:
                return f"as_{type}({args[0]})"
            case Op.ABS if operand.is_int() and operand.width >= 32 and value.args[0].range[0] == operand.low:
                # PoCL takes the result of `abs` to be positive even as a signed number.
                return f"min(({type}){args[0]}, 0 - ({type}){args[0]})"
            case Op.EXP if operand is F64:
                # PoCL's overflows just before the result does.
                return f"exp({args[0]} - ({args[0]} > 709)) * ({args[0]} > 709 ? M_E : 1.0)"
        if operand.is_float():
            name = _FLOAT_FUNCTIONS.get(op, op).removeprefix("native_" * (operand is F64))
            return f"{name}({', '.join(args)})"
        if op in (Op.MIN, Op.MAX, Op.ABS) and argument_type(operand, self._wide).width <= 32:
            args = self._safe_operands(value, args)
        return f"{op}({', '.join(args)})"

    def _safe_operands(self, value: Node, args: list[str]) -> list[str]:
        """NVIDIA's assembler gets `min(a, b) == b` wrong in 16 bits, and when a max with 0 comes between."""
        type = value.args[0].type
        if type.width < 32:
            args = [f"(int){arg}" for arg in args]
        if value.op == Op.MAX and not type.is_uint() and any(is_const(arg, 0) for arg in value.args):
            self.hides_zero = True
            args = ["ZERO" if is_const(arg, 0) else text for arg, text in zip(value.args, args)]
        return args

    def _space(self, buffer: Buffer) -> str:
        return buffer.memory if buffer.memory in ("local", "private") else "global"

    def _access(self, buffer: Buffer, index: str, type: Type, qualifier: str = "") -> str:
        if type.lanes > 1:
            return (
                f"*({qualifier}{self._space(buffer)} {self._type(type)} *)({self._names[buffer]} + {index})"
            )
        return super()._access(buffer, index, type)

    def _statement(self, statement: Statement) -> None:
        if isinstance(statement, Barrier):
            self._line(f"barrier(CLK_{'GLOBAL' if statement.is_global else 'LOCAL'}_MEM_FENCE);")
        else:
            super()._statement(statement)

    def _loop(self, loop: For) -> None:
        if loop.kind not in ("gpu_block", "gpu_thread"):
            super()._loop(loop)
            return
        type, axis, threads = self._type(loop.var.type), loop.axis, self._kernel.threads[loop.axis % 3]
        extent = "" if loop.kind == "gpu_block" else self._value(loop.extent)
        name, header = self._counter(loop), ""
        if loop.kind == "gpu_block":
            self._line(f"const {type} {name} = get_group_id({axis});")
        elif loop.var.range[1] >= threads:
            header = f"for ({type} {name} = get_local_id({axis}); {name} < {extent}; {name} += {threads})"
        else:
            self._line(f"const {type} {name} = get_local_id({axis});")
            header = "" if is_const(loop.extent, threads) else f"if ({name} < {extent})"
        with self._braces(header) if header else self._value.block():
            self._block(loop.body)

    def _assign(self, store: Store, guard: str, place: str, value: str) -> None:
        type = store.value.type
        if not store.atomic or store.buffer.memory == "private":
            super()._assign(
                store, guard, place, self._combined(store, place, value) if store.atomic else value
            )
        elif store.atomic != Op.MUL and not type.is_float():
            self._line(f"{guard}atomic_{store.atomic}(&{place}, {value});")
        else:
            with self._braces(f"{guard}for (uint seen = 0, was;; seen = was)"):
                new = self._combined(store, f"as_{self._type(type)}(seen)", value)
                pointer = f"(volatile {self._space(store.buffer)} uint *)&{place}"
                self._line(f"was = atomic_cmpxchg({pointer}, seen, as_uint({new}));")
                self._line("if (was == seen) break;")

    def _combined(self, store: Store, old: str, value: str) -> str:
        type = store.value.type
        assert store.atomic is not None
        return self._expression(node(store.atomic, type, [var("old", type), var("new", type)]), [old, value])

    def kernel(self, name: str, body: Block) -> None:
        kernel = self._kernel
        # A compiler may move the accesses of a `restrict` pointer across a barrier.
        is_shared = any(isinstance(each, Barrier) and each.is_global for each in statements(body))
        parameters = [
            f"global {'const ' * (b not in kernel.written)}{self._type(b.type)} "
            f"*{'restrict ' * (not is_shared or b not in kernel.written)}{self._name(b, b.name)}"
            for b in kernel.buffers
        ]
        parameters += [
            f"const {self._type(scalar.type)} {self._name(scalar.attr, label)}"
            for scalar, label in scalar_arguments(kernel)
        ]
        self.lines.append(
            f"kernel __attribute__((reqd_work_group_size({', '.join(map(str, kernel.threads))})))"
        )
        self.lines += [f"void {name}(", ",\n".join(f"    {parameter}" for parameter in parameters) + ")", "{"]
        for buffer in allocated(body):
            # C has no empty arrays, and a wide load of local memory may reach past the last element.
            step = WIDEST_ACCESS // buffer.type.bytes() if buffer.memory == "local" else 1
            size = -(-max(buffer.size.attr, 1) // step) * step
            declaration = f"{self._type(buffer.type)} {self._name(buffer, buffer.name)}[{size}]"
            self._line(
                f"local {declaration} __attribute__((aligned({WIDEST_ACCESS})));"
                if buffer.memory == "local"
                else f"{declaration};"
            )
        self._block(body)
        self.lines.append("}")


def _saturated(type: Type, value: Node) -> Node:
    return node(Op.SATURATE, type, [value], limits=(type.low, type.high))


def _by_multiplying(old: Node, args: tuple[Node, ...]) -> Node:
    """A small number's quotient is the upper half of a product, which a store of bytes takes as it lies."""
    if old.op == Op.DIV and old.type.is_uint() and is_const(args[1]):
        most, divisor = args[0].range[1], args[1].attr
        for shift in (16, 24):
            factor = -(-(1 << shift) // divisor)
            if most * (factor * divisor - (1 << shift)) < 1 << shift and most * factor <= U32.high:
                return cast(old.type, cast(U32, args[0]) * factor >> shift)
    return with_args(old, args)


def emit(kernel: Kernel, name: str, *, wide: bool, strict: bool) -> str:
    body = map_nodes(kernel.body, legalizer({Op.SATURATE: _saturated}, strict))
    body = map_nodes(body, Rewriter(_by_multiplying))
    types = {with_lanes(value.type, 1) for value in nodes_in(body)}
    writer = _Writer(kernel, wide)
    writer.kernel(name, body)
    preambles = {
        "#pragma OPENCL FP_CONTRACT OFF": True,
        "#pragma OPENCL EXTENSION cl_khr_fp64 : enable": F64 in types,
        _HALF_FUNCTIONS: F16 in types,
        _HIDDEN_ZERO: writer.hides_zero,
    }
    return "\n".join([*(text for text, is_needed in preambles.items() if is_needed), *writer.lines]) + "\n"
