"""Writes a kernel as OpenCL C 1.2. Its arguments are its buffers, then its Params, then its fixed values."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pipe.backends.values import Values
from pipe.ir.linear import split_constant
from pipe.ir.node import TRUE, Node, is_const
from pipe.ir.printer import INFIX, linear_text
from pipe.ir.ranges import never_wraps
from pipe.ir.semantics import COMPARISONS
from pipe.ir.types import F16, F64, I32, I64, U8, U16, Type, with_lanes
from pipe.lower.legalize import legalizer
from pipe.lower.program import (  # fmt: skip
    Allocate,
    Barrier,
    Block,
    Buffer,
    For,
    If,
    Kernel,
    Let,
    Produce,
    Statement,
    Store,
    assigned,
    map_nodes,
    nodes_in,
    statements,
)
from pipe.lower.workgroups import thread_index

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
_FUNCTIONS = {"round": "rint", "fast_exp": "native_exp", "fast_log": "log", "fast_pow": "pow"}
_FLOAT_FUNCTIONS = _FUNCTIONS | {"min": "fmin", "max": "fmax", "abs": "fabs"}
_HALF_FUNCTIONS = """\
float half_to_float(ushort bits) { return vload_half(0, (const half *)&bits); }
ushort float_to_half(float value) { ushort bits; vstore_half_rte(value, 0, (half *)&bits); return bits; }
"""


def identifier(name: str) -> str:
    """Only a stem: whoever uses it adds a number, which keeps it clear of keywords and of other names."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:40]
    return stem if stem[:1].islower() and not stem.startswith(("cl_", "cles_")) else f"v_{stem}".rstrip("_")


def argument_type(type: Type, wide: bool) -> Type:
    """The type in which the host passes a value."""
    return U8 if type.is_bool() else (I64 if wide else I32) if type.kind == "index" else type


class _Writer:
    def __init__(self, kernel: Kernel, wide: bool) -> None:
        self._kernel, self._wide = kernel, wide
        self.lines: list[str] = []
        self._depth = 1
        self._count = 0
        self._names: dict[object, str] = {
            thread_index(axis).attr: f"(int)get_local_id({axis})" for axis in range(3)
        }
        self._value = Values(self._write)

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
        name = (
            {32: "float", 64: "double"}[scalar.width]
            if scalar.is_float()
            else "u" * scalar.is_uint() + _INTEGERS[scalar.width]
        )
        return name + (str(type.lanes) if type.lanes > 1 else "")

    def _constant(self, type: Type, value: float) -> str:
        if type is F16:
            return f"(ushort){np.float16(value).view(np.uint16)}"
        if type.is_float():
            if not math.isfinite(value):
                word = "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
                return f"({self._type(type)})({word})"
            text = str(type.dtype.type(value)) + "f" * (type is not F64)
        elif type.kind == "index" and not self._wide:
            # Only a comparison can need more than 32 bits here, and the nearest value decides it alike.
            return self._constant(I32, min(max(value, I32.low), I32.high))
        elif type.width < 32:
            return f"({self._type(type)}){value}"
        else:
            suffix = "u" * type.is_uint() + "l" * (type.width == 64)
            text = f"{value + 1}{suffix} - 1" if value == type.low and value else f"{value}{suffix}"
        return f"({text})" if text.startswith("-") else text

    def _write(self, value: Node, args: list[str]) -> str:
        if value.op == "const":
            return self._constant(value.type, value.attr)
        if value.op in ("var", "arg"):
            return self._names[value.attr]
        if value.op == "shuffle" and value.type.lanes == 1:
            return f"{args[0]}.s{value.attr[0]:x}"
        text, name = self._expression(value, args), self._fresh(value.ref.name if value.op == "load" else "t")
        self._line(f"const {self._type(value.type)} {name} = {text};")
        return name

    def _expression(self, value: Node, args: list[str]) -> str:
        op, type, operand = value.op, self._type(value.type), value.args[-1].type
        match op:
            case "load":
                return self._access(value.ref, args[0], value.type, "const ")
            case "sum":
                base, constant = split_constant(value)
                is_shared = constant and base.op == "sum"
                return (
                    linear_text([self._value(base)], [1], constant)
                    if is_shared
                    else linear_text(args, *value.attr)
                )
            case "shuffle":
                return f"({type})({', '.join(args)})"
            case "cast":
                return self._cast(value, args[0])
            case "reinterpret":
                return f"as_{type}({args[0]})"
            case "select":
                return f"{args[0]} ? {args[1]} : {args[2]}"
            case "not":
                return f"{'!' if operand.is_bool() else '~'}{args[0]}"
            case "neg" if operand.is_float():
                return f"-{args[0]}"
            case "exp" if operand is F64:
                # PoCL's overflows just before the result does.
                return f"exp({args[0]} - ({args[0]} > 709)) * ({args[0]} > 709 ? M_E : 1.0)"
        if operand.is_float() or op in COMPARISONS:
            name = _FLOAT_FUNCTIONS.get(op, op).removeprefix("native_" * (operand is F64))
            return f" {INFIX[op]} ".join(args) if op in INFIX else f"{name}({', '.join(args)})"
        if op in ("min", "max", "abs") and operand.width < 32:
            # NVIDIA's assembler miscompiles a 16-bit max whose result is then compared.
            return f"{op}({', '.join(f'(int){arg}' for arg in args)})"
        if op not in INFIX and op != "neg":
            return f"{op}({', '.join(args)})"
        symbol, args = (INFIX[op], args) if op in INFIX else ("-", ["0", *args])
        is_nonnegative = value.args[0].range[0] >= 0
        if op in ("div", "mod") or (
            op in ("add", "sub", "mul", "neg", "shl")
            and not (never_wraps(value) and (op != "shl" or is_nonnegative))
        ):
            # Signed overflow is undefined in C, and narrow operands are promoted to signed.
            wrapping = "ulong" if "long" in type else "uint"
            return f" {symbol} ".join(arg if type == wrapping else f"({wrapping}){arg}" for arg in args)
        return f" {symbol} ".join(args)

    def _cast(self, value: Node, arg: str) -> str:
        if F16 in (value.type, value.args[0].type):
            return f"{'float_to_half' if value.type is F16 else 'half_to_float'}({arg})"
        return f"({self._type(value.type)}){arg}"

    def _space(self, buffer: Buffer) -> str:
        return buffer.memory if buffer.memory in ("local", "private") else "global"

    def _access(self, buffer: Buffer, index: str, type: Type, qualifier: str = "") -> str:
        if type.lanes > 1:
            return (
                f"*({qualifier}{self._space(buffer)} {self._type(type)} *)({self._names[buffer]} + {index})"
            )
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
            case Barrier():
                self._line("barrier(CLK_LOCAL_MEM_FENCE);")
            case Produce(_, body):
                self._block(body)

    def _loop(self, loop: For) -> None:
        type, axis, threads = self._type(loop.var.type), loop.axis, self._kernel.threads[loop.axis % 3]
        extent = "" if loop.kind == "gpu_block" else self._value(loop.extent)
        self._value.forget(assigned((loop,)))
        name, header = self._name(loop.var.attr, loop.var.attr), ""
        if loop.kind == "gpu_block":
            self._line(f"const {type} {name} = get_group_id({axis});")
        elif loop.kind != "gpu_thread":
            header = f"for ({type} {name} = 0; {name} < {extent}; {name}++)"
        elif loop.var.range[1] >= threads:
            header = f"for ({type} {name} = get_local_id({axis}); {name} < {extent}; {name} += {threads})"
        else:
            self._line(f"const {type} {name} = get_local_id({axis});")
            header = "" if is_const(loop.extent, threads) else f"if ({name} < {extent})"
        with self._braces(header) if header else self._value.block():
            self._block(loop.body)

    def _store(self, store: Store) -> None:
        value, type = self._value(store.value), store.value.type
        place = self._access(store.buffer, self._value(store.coords[0]), type)
        guard = "" if store.predicate is TRUE else f"if ({self._value(store.predicate)}) "
        if not store.atomic or store.buffer.memory == "private":
            self._line(f"{guard}{place} = {self._combined(store, place, value) if store.atomic else value};")
        elif store.atomic != "mul" and not type.is_float():
            self._line(f"{guard}atomic_{store.atomic}(&{place}, {value});")
        else:
            with self._braces(f"{guard}for (uint seen = 0, was;; seen = was)"):
                new = self._combined(store, f"as_{self._type(type)}(seen)", value)
                pointer = f"(volatile {self._space(store.buffer)} uint *)&{place}"
                self._line(f"was = atomic_cmpxchg({pointer}, seen, as_uint({new}));")
                self._line("if (was == seen) break;")
        self._value.forget({store.buffer})

    def _combined(self, store: Store, old: str, value: str) -> str:
        op, is_float = str(store.atomic), store.value.type.is_float()
        if op not in INFIX:
            return f"{'f' * is_float}{op}({old}, {value})"
        return f"{old} {INFIX[op]} {value}" if is_float else f"(uint){old} {INFIX[op]} (uint){value}"

    def kernel(self, name: str, body: Block) -> None:
        kernel = self._kernel
        parameters = [
            f"global {'const ' * (b not in kernel.written)}{self._type(b.type)} "
            f"*restrict {self._name(b, b.name)}"
            for b in kernel.buffers
        ]
        scalars = [(param, param.attr[1]) for param in kernel.params] + [
            (v, v.attr.rsplit(" ", 1)[0]) for v, _ in kernel.fixed
        ]
        parameters += [
            f"const {self._type(scalar.type)} {self._name(scalar.attr, label)}" for scalar, label in scalars
        ]
        self.lines.append(
            f"kernel __attribute__((reqd_work_group_size({', '.join(map(str, kernel.threads))})))"
        )
        self.lines += [f"void {name}(", ",\n".join(f"    {parameter}" for parameter in parameters) + ")", "{"]
        for buffer in {s.buffer: None for s in statements(body) if isinstance(s, Allocate)}:
            declaration = f"{self._type(buffer.type)} {self._name(buffer, buffer.name)}[{buffer.size.attr}]"
            self._line(
                f"local {declaration} __attribute__((aligned(16)));"
                if buffer.memory == "local"
                else f"{declaration};"
            )
        self._block(body)
        self.lines.append("}")


def emit(kernel: Kernel, name: str, *, wide: bool, strict: bool) -> str:
    body = map_nodes(kernel.body, legalizer({}, strict))
    types = {with_lanes(value.type, 1) for value in nodes_in(body)}
    writer = _Writer(kernel, wide)
    writer.lines.append("#pragma OPENCL FP_CONTRACT OFF")
    writer.lines += ["#pragma OPENCL EXTENSION cl_khr_fp64 : enable"] * (F64 in types) + [_HALF_FUNCTIONS] * (
        F16 in types
    )
    writer.kernel(name, body)
    return "\n".join(writer.lines) + "\n"
