"""What OpenCL C and CUDA C++ have in common: work-groups, local memory, vectors and atomics."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from pipe.backends.rendering.c_writer import CWriter, argument_type
from pipe.backends.rendering.expressions import UNARY, Expression, call, infix, literal, pinned
from pipe.backends.rendering.names import comment
from pipe.backends.rendering.nvidia_faults import is_miscompiled, loop_indices, multiplies_bytes
from pipe.backends.rendering.summaries import buffer_summary, kernel_summary
from pipe.backends.rendering.writer import commented
from pipe.ir.node import Node, Rewriter, is_const, node, var, with_args
from pipe.ir.ops import Op
from pipe.ir.simplify import cast
from pipe.ir.types import I32, INDEX, U32, Type, unsigned, with_lanes
from pipe.lower.gpu.thread_ids import thread_index
from pipe.lower.legalize import legalizer
from pipe.lower.program import (
    Barrier,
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


class KernelWriter(CWriter):
    """Writes a GPU kernel that takes its buffers, then its Params, then its hoisted values."""

    _RESTRICT: str

    def __init__(self, kernel: Kernel, wide: bool, strict: bool) -> None:
        super().__init__(wide)
        legal = map_nodes(kernel.body, legalizer({(Op.SATURATE, 32): _saturated}, strict, lambda _: not wide))
        self._kernel, self._body = kernel, map_nodes(legal, Rewriter(_by_multiplying))
        self._used_types = {with_lanes(value.type, 1) for value in nodes_in(self._body)}
        self._multiplies_bytes, self._hides_zero = multiplies_bytes(kernel.body), False
        self._loop_indices = loop_indices(self._body)
        for axis in range(3):
            self._names[thread_index(axis).attr] = self._cast(INDEX, literal(self._id(axis, is_group=False)))

    @abstractmethod
    def _id(self, axis: int, is_group: bool) -> str:
        """Spells the place of a work-group in the grid, or of a work-item in its group."""

    @abstractmethod
    def _space(self, buffer: Buffer) -> str:
        """Spells what a pointer into a buffer starts with."""

    @abstractmethod
    def _lane(self, vector: Expression, lane: int) -> Expression: ...

    @abstractmethod
    def _reinterpreted(self, type: Type, source: Type, operand: Expression) -> Expression: ...

    @abstractmethod
    def _built_in(self, value: Node, args: list[Expression]) -> Expression:
        """Spells an op that the language has a function for. The result must have the C type of `value`."""

    @abstractmethod
    def _atomic(self, store: Store, place: Expression, value: Expression) -> Expression | None:
        """Spells an atomic update, or gives None if the language has no function for it."""

    @abstractmethod
    def _compare_and_swap(self, store: Store, place: Expression, new: Expression) -> Expression:
        """Spells the call that stores the bits `new` if those in memory are still `seen`."""

    @abstractmethod
    def _barrier(self, barrier: Barrier) -> str: ...

    @abstractmethod
    def _local_array(self, type: Type, name: str, size: int) -> str:
        """Declares an array in local memory, aligned for the widest access."""

    @abstractmethod
    def _heading(self, name: str) -> list[str]:
        """Gives the lines of the kernel's declaration, up to its opening parenthesis."""

    @abstractmethod
    def _preambles(self) -> dict[str, bool]:
        """Gives each text that may go before the kernel, and whether it does. One must define `ZERO`."""

    def _write(self, value: Node, args: list[Expression]) -> Expression:
        if value.op == Op.SHUFFLE and value.type.lanes == 1:
            return self._lane(pinned(args[0]), value.attr[0])
        context = self._wide, self._multiplies_bytes, value in self._loop_indices
        risky = [is_miscompiled(value, arg, *context) for arg in value.args]
        self._hides_zero |= any(risky)
        args = [
            self._cast(arg.type, infix(code, "^", "ZERO")) if is_risky else code
            for arg, code, is_risky in zip(value.args, args, risky)
        ]
        return super()._write(value, args)

    def _call(self, value: Node, args: list[Expression]) -> Expression:
        op, operand = value.op, value.args[-1].type
        if operand.is_bool():  # A comparison is an `int`, which would pick another overload.
            args = [self._cast(operand, arg) for arg in args]
        if op == Op.REINTERPRET:
            return self._reinterpreted(value.type, operand, args[0])
        if operand.is_float() or op not in (Op.MIN, Op.MAX, Op.ABS):
            return self._built_in(value, args)
        if (
            op == Op.ABS
            and operand.is_int()
            and operand.width >= 32
            and value.args[0].range[0] == operand.low
        ):
            # Compilers take the result of `abs` to be positive even as a signed number.
            bits = self._cast(value.type, args[0])
            return call("min", bits, infix(literal("0"), "-", bits))
        if argument_type(operand, self._wide).width <= 32:
            args = self._safe_operands(value, args)
        result = call(str(op), *args)
        return result if op != Op.ABS and operand.width >= 32 else self._converted(value.type, result)

    def _safe_operands(self, value: Node, args: list[Expression]) -> list[Expression]:
        """NVIDIA's assembler gets `min(a, b) == b` wrong in 16 bits, and when a max with 0 comes between."""
        type = value.args[0].type
        if type.width < 32:
            args = [
                self._constant(I32, arg.attr) if is_const(arg) else self._cast(I32, code)
                for arg, code in zip(value.args, args)
            ]
        if value.op == Op.MAX and not type.is_uint() and any(is_const(arg, 0) for arg in value.args):
            self._hides_zero = True
            args = [literal("ZERO") if is_const(arg, 0) else code for arg, code in zip(value.args, args)]
        return args

    def _element(self, buffer: Buffer, index: Node, type: Type, qualifier: str = "") -> Expression:
        element = super()._element(buffer, index, type)
        pointer = f"{qualifier}{self._space(buffer)}{self._type(type)} *"
        return Expression(f"*({pointer})&{{}}", [element], UNARY) if type.lanes > 1 else element

    def _statement(self, statement: Statement) -> None:
        if isinstance(statement, Barrier):
            self.code.statement(self._barrier(statement))
        else:
            super()._statement(statement)

    def _loop(self, loop: For) -> None:
        if loop.kind not in ("gpu_block", "gpu_thread"):
            super()._loop(loop)
            return
        type, threads = self._type(loop.var.type), self._kernel.threads[loop.axis % 3]
        is_block, repeats = loop.kind == "gpu_block", loop.var.range[1] >= threads
        place = self._id(loop.axis, is_block)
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
        if not store.atomic:
            super()._assign(store, guard, place, value)
        elif store.buffer.memory == "private":
            super()._assign(store, guard, place, self._combined(store, place, value))
        elif update := self._atomic(store, place, value):
            self.code.statement("{}{};", guard, update)
        else:
            type, bits = store.value.type, unsigned(store.value.type)
            with self._braces(f"{{}}for ({self._type(bits)} seen = 0, was;; seen = was)", guard):
                new = self._combined(store, self._reinterpreted(type, bits, literal("seen")), value)
                swap = self._compare_and_swap(store, place, self._reinterpreted(bits, type, new))
                self.code.statement("was = {};", swap)
                self.code.statement("if (was == seen) break;")

    def _combined(self, store: Store, old: Expression, value: Expression) -> Expression:
        """Spells the value that an atomic store leaves in memory."""
        type = store.value.type
        assert store.atomic is not None
        return self._expression(node(store.atomic, type, [var("old", type), var("new", type)]), [old, value])

    def _parameters(self) -> list[tuple[str, str]]:
        """Names the kernel's parameters, and gives the declaration and the explanation of each."""
        kernel = self._kernel
        # A compiler may move the accesses of a `restrict` pointer across a barrier.
        is_shared = any(isinstance(each, Barrier) and each.is_global for each in statements(self._body))
        buffers = [
            (
                f"{self._space(b)}{'const ' * (b not in kernel.written)}{self._type(b.type)} "
                f"*{self._RESTRICT * (not is_shared or b not in kernel.written)}{self._declare(b, b.name)}",
                buffer_summary(b, kernel),
            )
            for b in kernel.buffers
        ]
        return buffers + self._scalar_declarations(kernel)

    def _declare_arrays(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            # C has no empty arrays, and a wide load of local memory may reach past the last element.
            step = WIDEST_ACCESS // buffer.type.bytes() if buffer.memory == "local" else 1
            size, name = -(-max(buffer.size.attr, 1) // step) * step, self._declare(buffer, buffer.name)
            self.code.statement(
                self._local_array(buffer.type, name, size)
                if buffer.memory == "local"
                else f"{self._type(buffer.type)} {name}[{size}];"
            )

    def source(self, name: str) -> str:
        """Returns a whole program, with the kernel under this name."""
        parameters, heading = self._parameters(), self._heading(name)
        heading[-1] += ")" * (not parameters)
        ends = [*"," * (len(parameters) - 1), ")"]
        declared = commented([(f"    {code}{end}", text) for (code, text), end in zip(parameters, ends)])
        self._declare_arrays(allocated(self._body))
        self._block(self._body)
        function = [*map(comment, kernel_summary(self._kernel)), *heading, *declared, "{", *self.code.lines()]
        preambles = [text.rstrip() for text, is_needed in self._preambles().items() if is_needed]
        return "\n".join([*preambles, "", *function, "}", ""])
