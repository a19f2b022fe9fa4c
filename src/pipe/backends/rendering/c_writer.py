"""What the dialects of C have in common: names, constants, arithmetic and statements."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pipe.backends.rendering.values import Values
from pipe.ir.linear import split_constant
from pipe.ir.node import TRUE, Node
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.printer import INFIX, linear_text, number_text
from pipe.ir.ranges import never_wraps
from pipe.ir.types import F16, F64, I32, I64, U8, U16, U32, U64, Type, with_lanes
from pipe.lower.program import Block, Buffer, For, If, Kernel, Let, Produce, Statement, Store, assigned


def identifier(name: str) -> str:
    """Only a stem: whoever uses it adds a number, which keeps it clear of keywords and of other names."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:40]
    return stem if stem[:1].islower() and not stem.startswith(("cl_", "cles_")) else f"v_{stem}".rstrip("_")


def argument_type(type: Type, wide: bool) -> Type:
    """The type in which the host passes a value."""
    return U8 if type.is_bool() else (I64 if wide else I32) if type.kind == "index" else type


def scalar_arguments(kernel: Kernel) -> list[tuple[Node, str]]:
    """What a kernel takes after its buffers, each with a label: its Params, then its fixed values."""
    params = [(param, param.attr[1]) for param in kernel.params]
    return params + [(name, name.attr.rsplit(" ", 1)[0]) for name, _ in kernel.fixed]


class CWriter(ABC):
    """Writes legal nodes and statements into `lines`. A dialect spells the types and the functions."""

    _LONG: str
    """The suffix of a 64-bit constant."""

    def __init__(self, wide: bool) -> None:
        self._wide = wide
        self.lines: list[str] = []
        self._depth = 1
        self._count = 0
        self._names: dict[object, str] = {}
        self._value = Values(self._write)

    @abstractmethod
    def _integer(self, type: Type) -> str: ...

    @abstractmethod
    def _call(self, value: Node, args: list[str]) -> str:
        """An op that C has no operator for."""

    def _line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def _fresh(self, name: str) -> str:
        self._count += 1
        return f"{identifier(name)}_{self._count}"

    def _name(self, key: object, label: str) -> str:
        self._names[key] = self._fresh(label)
        return self._names[key]

    def _type(self, type: Type) -> str:
        """Float(16) is held as its bits."""
        scalar = argument_type(with_lanes(type, 1), self._wide)
        scalar = U16 if scalar is F16 else scalar
        name = {32: "float", 64: "double"}[scalar.width] if scalar.is_float() else self._integer(scalar)
        return name + (str(type.lanes) if type.lanes > 1 else "")

    def _constant(self, type: Type, value: float) -> str:
        if type is F16:
            return f"({self._type(type)}){np.float16(value).view(np.uint16)}"
        if type.is_float():
            if not math.isfinite(value):
                word = "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
                return f"({self._type(type)})({word})"
            text = number_text(value, type) + "f" * (type is not F64)
        elif type.kind == "index":
            # Only a comparison can need more bits than there are, and the nearest value decides it alike.
            held = argument_type(type, self._wide)
            return self._constant(held, min(max(value, held.low), held.high))
        elif type.width < 32:
            return f"({self._type(type)}){value}"
        else:
            suffix = "u" * type.is_uint() + self._LONG * (type.width == 64)
            text = f"{value + 1}{suffix} - 1" if value == type.low and value else f"{value}{suffix}"
        return f"({text})" if text.startswith("-") else text

    def _write(self, value: Node, args: list[str]) -> str:
        if value.op == Op.CONST:
            return self._constant(value.type, value.attr)
        if value.op in (Op.VAR, Op.ARG):
            return self._names[value.attr]
        text, name = (
            self._expression(value, args),
            self._fresh(value.ref.name if value.op == Op.LOAD else "t"),
        )
        self._line(f"const {self._type(value.type)} {name} = {text};")
        return name

    def _expression(self, value: Node, args: list[str]) -> str:
        op, operand = value.op, value.args[-1].type
        match op:
            case Op.LOAD:
                return self._access(value.ref, args[0], value.type, "const ")
            case Op.SUM:
                base, constant = split_constant(value)
                is_shared = constant and base.op == Op.SUM
                return (
                    linear_text([self._value(base)], [1], constant)
                    if is_shared
                    else linear_text(args, *value.attr)
                )
            case Op.CAST if F16 in (value.type, operand):
                return f"{'float_to_half' if value.type is F16 else 'half_to_float'}({args[0]})"
            case Op.CAST:
                return f"({self._type(value.type)}){args[0]}"
            case Op.SELECT:
                return f"{args[0]} ? {args[1]} : {args[2]}"
            case Op.NOT:
                return f"{'!' if operand.is_bool() else '~'}{args[0]}"
            case Op.NEG if operand.is_float():
                return f"-{args[0]}"
        if op not in INFIX and op != Op.NEG:
            return self._call(value, args)
        if operand.is_float() or op in COMPARISONS:
            return f" {INFIX[op]} ".join(args)
        symbol, args = (INFIX[op], args) if op in INFIX else ("-", ["0", *args])
        is_nonnegative = value.args[0].range[0] >= 0
        if op in (Op.DIV, Op.MOD) or (
            op in (Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.SHL)
            and not (never_wraps(value) and (op != Op.SHL or is_nonnegative))
        ):
            # Signed overflow is undefined in C, and narrow operands are promoted to signed.
            is_long = argument_type(value.type, self._wide).width == 64
            type, wrapping = self._type(value.type), self._type(U64 if is_long else U32)
            return f" {symbol} ".join(arg if type == wrapping else f"({wrapping}){arg}" for arg in args)
        return f" {symbol} ".join(args)

    def _access(self, buffer: Buffer, index: str, type: Type, qualifier: str = "") -> str:
        return f"{self._names[buffer]}[{index}]"

    @contextmanager
    def _braces(self, header: str) -> Iterator[None]:
        self._line(f"{header} {{")
        self._depth += 1
        with self._value.block():
            yield
        self._depth -= 1
        self._line("}")

    def _block(self, block: Block) -> None:
        for statement in block:
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        match statement:
            case Store():
                self._store(statement)
            case Let(var, value):
                self._names[var.attr] = self._value(value)
                self._value.forget({var.attr})
            case For():
                self._loop(statement)
            case If(condition, body, otherwise):
                with self._braces(f"if ({self._value(condition)})"):
                    self._block(body)
                if otherwise:
                    with self._braces("else"):
                        self._block(otherwise)
            case Produce(_, body):
                self._block(body)

    def _loop(self, loop: For) -> None:
        type, extent = self._type(loop.var.type), self._value(loop.extent)
        name = self._counter(loop)
        with self._braces(f"for ({type} {name} = 0; {name} < {extent}; {name}++)"):
            self._block(loop.body)

    def _counter(self, loop: For) -> str:
        self._value.forget(assigned((loop,)))
        return self._name(loop.var.attr, loop.var.attr)

    def _store(self, store: Store) -> None:
        value = self._value(store.value)
        place = self._access(store.buffer, self._value(store.coords[0]), store.value.type)
        guard = "" if store.predicate is TRUE else f"if ({self._value(store.predicate)}) "
        self._assign(store, guard, place, value)
        self._value.forget({store.buffer})

    def _assign(self, store: Store, guard: str, place: str, value: str) -> None:
        self._line(f"{guard}{place} = {value};")
