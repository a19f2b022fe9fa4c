"""Writes a kernel as OpenCL C 1.2. It takes its buffers, then its Params, then its hoisted values."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

from pipe.backends.rendering.c_writer import MATH_FUNCTIONS, CWriter, argument_type
from pipe.backends.rendering.expressions import (
    UNARY,
    Expression,
    call,
    infix,
    literal,
    member,
    pinned,
    ternary,
)
from pipe.backends.rendering.names import comment
from pipe.backends.rendering.summaries import buffer_summary, kernel_summary
from pipe.backends.rendering.writer import commented
from pipe.ir.linear import terms_of
from pipe.ir.node import Node, Rewriter, is_const, node, var, with_args
from pipe.ir.ops import Op
from pipe.ir.simplify import cast
from pipe.ir.types import F16, F32, F64, I8, I16, I32, INDEX, U32, Type, with_lanes
from pipe.lower.gpu.barriers import has_barrier
from pipe.lower.gpu.thread_ids import thread_index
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
_INTEGER_FUNCTIONS = {Op.MIN: "min", Op.MAX: "max", Op.ABS: "abs", Op.POPCOUNT: "popcount", Op.CLZ: "clz"}
_FLOAT_FUNCTIONS = MATH_FUNCTIONS | {Op.MIN: "fmin", Op.MAX: "fmax"}
_SIGN_BLIND = {Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.SHL, Op.AND, Op.OR, Op.XOR, Op.NOT, Op.SELECT, Op.SHUFFLE}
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
_DOUBLED_BARRIER = """\
// PoCL 3 can skip the code between two barriers of a loop, unless each is doubled.
#ifdef POCL_DEVICE_ADDRESS_BITS
#define barrier(fence) (barrier(fence), barrier(fence))
#endif
"""


def _reads_sign(value: Node) -> bool:
    """Whether an op needs more of a narrow operand than its own bits."""
    if value.op == Op.CAST:
        return value.type.is_float() or value.type.width > value.args[0].type.width
    return value.op not in _SIGN_BLIND


def _may_be_negated_minimum(value: Node) -> bool:
    """Whether a value is a narrow integer that the kernel may have computed by negating the least one."""
    source = value.args[0] if value.op == Op.SHUFFLE and len(value.args) == 1 else value
    is_computed = (
        source.ref.memory == "private" if source.op == Op.LOAD else source.op not in (Op.CONST, Op.ARG)
    )
    return value.type in (I8, I16) and value.range[0] == value.type.low and is_computed


def _may_be_negation(value: Node) -> bool:
    """Whether a driver may reduce a value to `-a`, if only by unrolling a loop."""
    match value.op:
        case Op.CAST:
            return _may_be_negation(value.args[0])
        case Op.SUM:
            rests = [value + atom for atom, factor in terms_of(value)[0].items() if factor == -1]
            return any(_is_small_counter(rest) for rest in rests)
        case Op.SUB:
            return _is_small_counter(value.args[0])
    return value.op == Op.NEG or (value.op == Op.MUL and is_const(value.args[1], -1))


def _is_small_counter(value: Node) -> bool:
    return not value.type.is_float() and -128 < value.range[0] <= 0 <= value.range[1] < 128


def _widens_a_byte(value: Node) -> bool:
    return value.op == Op.CAST and not value.type.is_float() and value.args[0].type.width == 8


def _is_third_byte(value: Node) -> bool:
    """Whether a value is the third byte in a word of a vector."""
    is_lane = value.op == Op.SHUFFLE and value.type.lanes == 1
    return is_lane and value.type.width == 8 and value.attr[0] % 4 == 2


class _Writer(CWriter):
    _LONG = "l"

    def __init__(self, kernel: Kernel, wide: bool) -> None:
        super().__init__(wide)
        self._kernel, self.hides_zero = kernel, False
        products = (each for each in nodes_in(kernel.body) if each.op == Op.MUL)
        self._multiplies_bytes = any(_widens_a_byte(arg) for each in products for arg in each.args)
        for axis in range(3):
            self._names[thread_index(axis).attr] = self._cast(INDEX, literal(f"get_local_id({axis})"))

    def _integer(self, type: Type) -> str:
        return "u" * type.is_uint() + _INTEGERS[type.width]

    def _write(self, value: Node, args: list[Expression]) -> Expression:
        if value.op == Op.SHUFFLE and value.type.lanes == 1:
            return member(pinned(args[0]), f"s{value.attr[0]:x}")
        risky = [self._trips_nvidia(value, arg) for arg in value.args]
        self.hides_zero |= any(risky)
        args = [
            self._cast(arg.type, infix(code, "^", "ZERO")) if is_risky else code
            for arg, code, is_risky in zip(value.args, args, risky)
        ]
        return super()._write(value, args)

    def _trips_nvidia(self, value: Node, operand: Node) -> bool:
        """Whether NVIDIA's compiler may get an op wrong, unless this operand is made opaque to it."""
        if value.type.is_float() and value.op != Op.CAST:
            return False
        return (
            # It moves a narrow negation past a sign extension, so -(-32768) does not wrap.
            (_reads_sign(value) and _may_be_negated_minimum(operand))
            # It drops a negation from the minimum or maximum of three.
            or (value.op in (Op.MIN, Op.MAX) and self._is_narrow(value.type) and _may_be_negation(operand))
            # It takes a whole word for its first and third bytes in a dot product.
            or (self._multiplies_bytes and _widens_a_byte(value) and _is_third_byte(operand))
        )

    def _is_narrow(self, type: Type) -> bool:
        return not type.is_bool() and argument_type(type, self._wide).width <= 32

    def _call(self, value: Node, args: list[Expression]) -> Expression:
        op, type, operand = value.op, self._type(value.type), value.args[-1].type
        if operand.is_bool():  # A comparison is an `int`, which would pick another overload.
            args = [self._cast(operand, arg) for arg in args]
        match op:
            case Op.SHUFFLE:
                vector = call(f"({type})", *args)
                return Expression(vector.template, args, UNARY)
            case Op.SATURATE:
                return call(f"convert_{type}_sat", *args)
            case Op.REINTERPRET:
                return call(f"as_{type}", *args)
            case Op.ABS if operand.is_int() and operand.width >= 32 and value.args[0].range[0] == operand.low:
                # PoCL takes the result of `abs` to be positive even as a signed number.
                bits = self._cast(value.type, args[0])
                return call("min", bits, infix(literal("0"), "-", bits))
            case Op.EXP if operand is F64:
                # PoCL's `exp` overflows just before the result does.
                is_large = infix(args[0], ">", "709")
                factor = ternary(is_large, literal("M_E"), literal("1.0"))
                return infix(call("exp", infix(args[0], "-", is_large)), "*", factor)
            case Op.FAST_EXP if operand is F32:
                return call("native_exp", *args)
        if operand.is_float():
            return call(_FLOAT_FUNCTIONS[op], *args)
        if op in (Op.MIN, Op.MAX, Op.ABS) and argument_type(operand, self._wide).width <= 32:
            args = self._safe_operands(value, args)
        result = call(_INTEGER_FUNCTIONS[op], *args)
        return (
            result if op in (Op.MIN, Op.MAX) and operand.width >= 32 else self._converted(value.type, result)
        )

    def _safe_operands(self, value: Node, args: list[Expression]) -> list[Expression]:
        """NVIDIA's assembler gets `min(a, b) == b` wrong in 16 bits, and when a max with 0 comes between."""
        type = value.args[0].type
        if type.width < 32:
            args = [
                self._constant(I32, arg.attr) if is_const(arg) else self._cast(I32, code)
                for arg, code in zip(value.args, args)
            ]
        if value.op == Op.MAX and not type.is_uint() and any(is_const(arg, 0) for arg in value.args):
            self.hides_zero = True
            args = [literal("ZERO") if is_const(arg, 0) else code for arg, code in zip(value.args, args)]
        return args

    def _space(self, buffer: Buffer) -> str:
        return buffer.memory if buffer.memory in ("local", "private") else "global"

    def _element(self, buffer: Buffer, index: Node, type: Type, qualifier: str = "") -> Expression:
        element = super()._element(buffer, index, type)
        pointer = f"{qualifier}{self._space(buffer)} {self._type(type)} *"
        return Expression(f"*({pointer})&{{}}", [element], UNARY) if type.lanes > 1 else element

    def _statement(self, statement: Statement) -> None:
        if isinstance(statement, Barrier):
            self.code.statement(f"barrier(CLK_{'GLOBAL' if statement.is_global else 'LOCAL'}_MEM_FENCE);")
        else:
            super()._statement(statement)

    def _loop(self, loop: For) -> None:
        if loop.kind not in ("gpu_block", "gpu_thread"):
            super()._loop(loop)
            return
        type, threads = self._type(loop.var.type), self._kernel.threads[loop.axis % 3]
        is_block, repeats = loop.kind == "gpu_block", loop.var.range[1] >= threads
        place = f"get_{'group' if is_block else 'local'}_id({loop.axis})"
        extent = literal("0") if is_block else self._extent(loop)
        name = self._counter(loop)
        test = infix(literal(name), "<", extent)
        scope: AbstractContextManager[None]
        if repeats and not is_block:
            scope = self._braces(f"for ({type} {name} = {place}; {{}}; {name} += {threads})", pinned(test))
        else:
            self.code.declaration(f"const {type} {name} = {place};")
            is_whole = is_block or is_const(loop.extent, threads)
            scope = nullcontext() if is_whole else self._braces("if ({})", test)
        with scope, self._value.block():
            self._block(loop.body)

    def _assign(self, store: Store, guard: Expression, place: Expression, value: Expression) -> None:
        type = store.value.type
        if not store.atomic:
            super()._assign(store, guard, place, value)
        elif store.buffer.memory == "private":
            super()._assign(store, guard, place, self._combined(store, place, value))
        elif store.atomic != Op.MUL and not type.is_float():
            self.code.statement(f"{{}}atomic_{store.atomic}(&{{}}, {{}});", guard, place, value)
        else:
            with self._braces("{}for (uint seen = 0, was;; seen = was)", guard):
                new = self._combined(store, literal(f"as_{self._type(type)}(seen)"), value)
                pointer = f"(volatile {self._space(store.buffer)} uint *)"
                self.code.statement(f"was = atomic_cmpxchg({pointer}&{{}}, seen, as_uint({{}}));", place, new)
                self.code.statement("if (was == seen) break;")

    def _combined(self, store: Store, old: Expression, value: Expression) -> Expression:
        """Spells the value that an atomic store leaves in memory."""
        type = store.value.type
        assert store.atomic is not None
        return self._expression(node(store.atomic, type, [var("old", type), var("new", type)]), [old, value])

    def _signature(self, name: str, body: Block) -> list[str]:
        kernel = self._kernel
        # A compiler may move the accesses of a `restrict` pointer across a barrier.
        is_shared = any(isinstance(each, Barrier) and each.is_global for each in statements(body))
        parameters = [
            (
                f"global {'const ' * (b not in kernel.written)}{self._type(b.type)} "
                f"*{'restrict ' * (not is_shared or b not in kernel.written)}{self._declare(b, b.name)}",
                buffer_summary(b, kernel),
            )
            for b in kernel.buffers
        ]
        parameters += self._scalar_declarations(kernel)
        ends = [*"," * (len(parameters) - 1), ")"]
        return [
            *map(comment, kernel_summary(kernel)),
            f"kernel __attribute__((reqd_work_group_size({', '.join(map(str, kernel.threads))})))",
            f"void {name}(" + ")" * (not parameters),
            *commented([(f"    {code}{end}", text) for (code, text), end in zip(parameters, ends)]),
        ]

    def function(self, name: str, body: Block) -> list[str]:
        signature = self._signature(name, body)
        for buffer in allocated(body):
            # C has no empty arrays, and a wide load of local memory may reach past the last element.
            step = WIDEST_ACCESS // buffer.type.bytes() if buffer.memory == "local" else 1
            size = -(-max(buffer.size.attr, 1) // step) * step
            declaration = f"{self._type(buffer.type)} {self._declare(buffer, buffer.name)}[{size}]"
            self.code.statement(
                f"local {declaration} __attribute__((aligned({WIDEST_ACCESS})));"
                if buffer.memory == "local"
                else f"{declaration};"
            )
        self._block(body)
        return [*signature, "{", *self.code.lines(), "}"]


def _saturated(type: Type, value: Node) -> Node:
    return node(Op.SATURATE, type, [value], limits=(type.low, type.high))


def _by_multiplying(old: Node, args: tuple[Node, ...]) -> Node:
    """Divides a small unsigned number by a constant with a multiplication and a shift by whole bytes."""
    if old.op == Op.DIV and old.type.is_uint() and is_const(args[1]):
        most, divisor = args[0].range[1], args[1].attr
        for shift in (16, 24):
            factor = -(-(1 << shift) // divisor)
            if most * (factor * divisor - (1 << shift)) < 1 << shift and most * factor <= U32.high:
                return cast(old.type, cast(U32, args[0]) * factor >> shift)
    return with_args(old, args)


def emit(kernel: Kernel, name: str, *, wide: bool, strict: bool) -> str:
    """Returns the source of a program with one kernel of this name. `wide` gives it 64-bit indices."""
    body = map_nodes(kernel.body, legalizer({Op.SATURATE: _saturated}, strict))
    body = map_nodes(body, Rewriter(_by_multiplying))
    types = {with_lanes(value.type, 1) for value in nodes_in(body)}
    writer = _Writer(kernel, wide)
    lines = writer.function(name, body)
    preambles = {
        "#pragma OPENCL FP_CONTRACT OFF": True,
        "#pragma OPENCL EXTENSION cl_khr_fp64 : enable": F64 in types,
        _HALF_FUNCTIONS: F16 in types,
        _HIDDEN_ZERO: writer.hides_zero,
        _DOUBLED_BARRIER: any(
            isinstance(each, For) and each.kind == "serial" and has_barrier(each.body)
            for each in statements(body)
        ),
    }
    return "\n".join([*(text.rstrip() for text, is_needed in preambles.items() if is_needed), "", *lines, ""])
