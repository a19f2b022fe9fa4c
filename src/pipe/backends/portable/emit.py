"""Writes a kernel that has no vectors as C99, which runs on one thread and needs `support.c` before it.

Its function is `int name(void *const *buffers, const slot *arguments)`, which gives 0, or 1 if memory ran
out. `arguments` holds the number of threads, then the Params, then the fixed values.
"""

from __future__ import annotations

from dataclasses import replace
from importlib.resources import files

from pipe.backends.rendering.c_writer import CWriter, argument_type, scalar_arguments
from pipe.ir.node import Node, node
from pipe.ir.ops import Op
from pipe.ir.types import F16, F32, U16, U32, U64, Type, short_name, unsigned
from pipe.lower.legalize import legalizer
from pipe.lower.program import (
    Allocate,
    For,
    Free,
    Kernel,
    Statement,
    Store,
    load,
    map_nodes,
    rewrite,
    statements,
)

_FLOAT_FUNCTIONS = {Op.ROUND: "rint", Op.ABS: "fabs"}


def support_source() -> str:
    return files(__package__).joinpath("support.c").read_text(encoding="utf-8")


def slot_member(type: Type, wide: bool = True) -> str:
    """The member of a `slot` that holds a value."""
    return short_name(U16 if type is F16 else argument_type(type, wide))


class PortableWriter(CWriter):
    _LONG = "ll"

    def __init__(self) -> None:
        super().__init__(wide=True)

    def _integer(self, type: Type) -> str:
        return f"{'u' * type.is_uint()}int{type.width}_t"

    def _call(self, value: Node, args: list[str]) -> str:
        op, operand, (a, *_) = value.op, value.args[-1].type, args
        if op == Op.REINTERPRET:
            if value.type.width < 32 or value.type.is_float() == operand.is_float():
                return f"({self._type(value.type)}){a}"
            name = self._type(operand if operand.is_float() else value.type)
            return f"{name}_to_bits({a})" if operand.is_float() else f"bits_to_{name}({a})"
        if op in (Op.MIN, Op.MAX):
            is_nan = f" || {a} != {a}" * operand.is_float()
            return f"{args[1]} {'<' if op == Op.MIN else '>'} {a}{is_nan} ? {args[1]} : {a}"
        if operand.is_float():
            name = _FLOAT_FUNCTIONS.get(op, op.removeprefix("fast_")) + "f" * (operand is F32)
            return f"{name}({', '.join(args)})"
        if op == Op.ABS:
            bits = f"({self._type(U64 if operand.width == 64 else U32)}){a}"
            return f"{a} < 0 ? 0 - {bits} : {bits}"
        bits = f"({self._type(operand if operand.is_bool() else unsigned(operand))}){a}"
        return {Op.POPCOUNT: f"count_ones({bits})", Op.CLZ: f"{operand.width} - count_bits({bits})"}[op]


def _without_atomics(statement: Statement) -> list[Statement]:
    """One thread has no need of them."""
    if not isinstance(statement, Store) or not statement.atomic:
        return [statement]
    old = load(statement.buffer, statement.coords)
    return [replace(statement, value=node(statement.atomic, old.type, [old, statement.value]), atomic=None)]


class _KernelWriter(PortableWriter):
    def __init__(self, kernel: Kernel, strict: bool) -> None:
        super().__init__()
        self._kernel = kernel
        self._body = map_nodes(rewrite(kernel.body, _without_atomics), legalizer({}, strict))
        self._sizes = {s.buffer: s.size for s in statements(self._body) if isinstance(s, Allocate)}
        self._on_heap = [buffer for buffer in self._sizes if buffer.memory == "heap"]
        self._loop_depth = 0

    def _statement(self, statement: Statement) -> None:
        match statement:
            case Allocate(buffer, size):
                if buffer.memory == "heap":
                    name, block = self._names[buffer], f"&heap[{self._on_heap.index(buffer)}]"
                    self._line(f"{name} = grow_scratch({block}, {self._value(size)}, sizeof *{name});")
                    self._line(f"if (!{name}) goto done;")
                self._value.forget({buffer})
            case Free(buffer) if buffer.memory == "heap" and not self._loop_depth:
                self._line(f"free_scratch(&heap[{self._on_heap.index(buffer)}], 1);")
            case _:
                super()._statement(statement)

    def _loop(self, loop: For) -> None:
        self._loop_depth += 1
        super()._loop(loop)
        self._loop_depth -= 1

    def function(self, name: str) -> str:
        kernel, count = self._kernel, len(self._on_heap)
        self.lines += [f"static int {name}(void *const *buffers, const slot *arguments)", "{"]
        for number, buffer in enumerate(kernel.buffers):
            type = "const " * (buffer not in kernel.written) + self._type(buffer.type)
            self._line(f"{type} *restrict {self._name(buffer, buffer.name)} = buffers[{number}];")
        for number, (scalar, label) in enumerate(scalar_arguments(kernel), 1):
            declared = f"const {self._type(scalar.type)} {self._name(scalar.attr, label)}"
            self._line(f"{declared} = arguments[{number}].{slot_member(scalar.type)};")
        for buffer, size in self._sizes.items():
            type, own = self._type(buffer.type), self._name(buffer, buffer.name)
            self._line(f"{type} *{own};" if buffer.memory == "heap" else f"{type} {own}[{size.attr}];")
        if count:
            self._line(f"struct scratch heap[{count}] = {{{{NULL, 0}}}};")
            self._line("int status = 1;")
        self._block(self._body)
        ending = ["    status = 0;", "done:", f"    free_scratch(heap, {count});", "    return status;"]
        return "\n".join([*self.lines, *(ending if count else ["    return 0;"]), "}"])


def emit(kernel: Kernel, name: str, *, strict: bool) -> str:
    return _KernelWriter(kernel, strict).function(name)
