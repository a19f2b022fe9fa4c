"""Writes a kernel that has no vectors as C99, which runs on one thread and needs `support.c` before it.

Its function is `int name(void *const *buffers, const slot *arguments)`, which gives 0, or 1 if memory ran
out. `arguments` holds the number of threads, then the Params, then the hoisted values.
"""

from __future__ import annotations

from dataclasses import replace
from importlib.resources import files

from pipe.backends.rendering.c_writer import MATH_FUNCTIONS, CWriter, argument_type, scalar_arguments
from pipe.backends.rendering.expressions import (
    Expression,
    call,
    infix,
    literal,
    ternary,
)
from pipe.backends.rendering.summaries import buffer_summary
from pipe.backends.rendering.writer import commented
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


def support_source() -> str:
    """Returns the C functions and types that the generated code uses."""
    return files(__package__).joinpath("support.c").read_text(encoding="utf-8")


def slot_member(type: Type, wide: bool = True) -> str:
    """Names the member of a `slot` that holds a value of this type."""
    return short_name(U16 if type is F16 else argument_type(type, wide))


class PortableWriter(CWriter):
    """Spells the types and the ops of C99."""

    _LONG = "ll"

    def __init__(self) -> None:
        super().__init__(wide=True)

    def _integer(self, type: Type) -> str:
        return f"{'u' * type.is_uint()}int{type.width}_t"

    def _float_operation(self, value: Node, args: list[Expression]) -> Expression:
        # Some processors keep extra precision until a cast or an assignment.
        return self._converted(value.type, self._operation(value, args))

    def _operation(self, value: Node, args: list[Expression]) -> Expression:
        if value.type.is_bool() and value.op in (Op.AND, Op.OR):  # Compilers warn of `&` between conditions.
            return infix(args[0], "&&" if value.op == Op.AND else "||", args[1])
        return super()._operation(value, args)

    def _call(self, value: Node, args: list[Expression]) -> Expression:
        op, operand, a, b = value.op, value.args[-1].type, args[0], args[-1]
        if op == Op.REINTERPRET and (value.type.width < 32 or value.type.is_float() == operand.is_float()):
            return self._cast(value.type, a)
        if op == Op.REINTERPRET:
            name = self._type(operand if operand.is_float() else value.type)
            result = call(f"{name}_to_bits" if operand.is_float() else f"bits_to_{name}", a)
        elif op in (Op.MIN, Op.MAX):
            takes_b = infix(b, "<" if op == Op.MIN else ">", a)
            result = ternary(infix(takes_b, "||", infix(a, "!=", a)) if operand.is_float() else takes_b, b, a)
        elif operand.is_float():
            result = call(MATH_FUNCTIONS[op] + "f" * (operand is F32), *args)
        elif op == Op.ABS:
            bits = self._cast(U64 if operand.width == 64 else U32, a)
            result = ternary(infix(a, "<", "0"), infix(literal("0"), "-", bits), bits)
        else:
            bits = self._cast(operand if operand.is_bool() else unsigned(operand), a)
            leading_zeros = infix(literal(str(operand.width)), "-", call("count_bits", bits))
            result = {Op.POPCOUNT: call("count_ones", bits), Op.CLZ: leading_zeros}[op]
        return self._converted(value.type, result)


def _without_atomics(statement: Statement) -> list[Statement]:
    """Turns an atomic store into a load and a store, which is enough for one thread."""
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
                    count = self._value_as(size, f"{buffer.name} size")
                    self.code.statement(f"{name} = grow_scratch({block}, {{}}, sizeof *{name});", count)
                    self.code.statement(f"if (!{name}) goto done;")
                self._value.forget({buffer})
            case Free(buffer) if buffer.memory == "heap" and not self._loop_depth:
                self.code.statement(f"free_scratch(&heap[{self._on_heap.index(buffer)}], 1);")
            case _:
                super()._statement(statement)

    def _loop(self, loop: For) -> None:
        self._loop_depth += 1
        super()._loop(loop)
        self._loop_depth -= 1

    def function(self, name: str) -> str:
        kernel, count = self._kernel, len(self._on_heap)
        arguments = []
        for number, buffer in enumerate(kernel.buffers):
            type = "const " * (buffer not in kernel.written) + self._type(buffer.type)
            declared = f"{type} *restrict {self._declare(buffer, buffer.name)}"
            arguments.append((f"    {declared} = buffers[{number}];", buffer_summary(buffer, kernel)))
        scalars = zip(scalar_arguments(kernel), self._scalar_declarations(kernel))
        for number, ((scalar, _), (declared, text)) in enumerate(scalars, 1):
            arguments.append((f"    {declared} = arguments[{number}].{slot_member(scalar.type)};", text))
        for buffer, size in self._sizes.items():
            type, own = self._type(buffer.type), self._declare(buffer, buffer.name)
            self.code.statement(
                f"{type} *{own};" if buffer.memory == "heap" else f"{type} {own}[{size.attr}];"
            )
        if count:
            self.code.statement(f"struct scratch heap[{count}] = {{{{NULL, 0}}}};")
            self.code.statement("int status = 1;")
        self._block(self._body)
        ending = ["    status = 0;", "done:", f"    free_scratch(heap, {count});", "    return status;"]
        body = [*commented(arguments), *self.code.lines(), *(ending if count else ["    return 0;"])]
        return "\n".join([f"static int {name}(void *const *buffers, const slot *arguments)", "{", *body, "}"])


def emit(kernel: Kernel, name: str, *, strict: bool) -> str:
    """Returns the source of a C function of this name that runs the kernel."""
    return _KernelWriter(kernel, strict).function(name)
