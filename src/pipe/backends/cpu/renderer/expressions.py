"""Writes legal nodes as LLVM IR."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from pipe.backends.rendering.values import Values
from pipe.ir.linear import split_constant
from pipe.ir.node import Node
from pipe.ir.ops import TRANSCENDENTALS, Op
from pipe.ir.ranges import fits
from pipe.ir.types import BOOL, I32, U32, Type, with_lanes
from pipe.lower.program import Buffer

_FLOATS = {16: "half", 32: "float", 64: "double"}
_INSTRUCTIONS = {
    "float": {Op.ADD: "fadd", Op.SUB: "fsub", Op.MUL: "fmul", Op.DIV: "fdiv"}
    | {Op.LT: "fcmp olt", Op.LE: "fcmp ole", Op.EQ: "fcmp oeq", Op.NE: "fcmp une"},
    "signed": {Op.LT: "icmp slt", Op.LE: "icmp sle", Op.SHR: "ashr"},
    "unsigned": {Op.LT: "icmp ult", Op.LE: "icmp ule", Op.SHR: "lshr"},
}
for _integers in ("signed", "unsigned"):
    _INSTRUCTIONS[_integers] |= {op: op for op in (Op.ADD, Op.SUB, Op.MUL, Op.AND, Op.OR, Op.XOR, Op.SHL)}
    _INSTRUCTIONS[_integers] |= {Op.DIV: "udiv", Op.MOD: "urem", Op.EQ: "icmp eq", Op.NE: "icmp ne"}
_INTRINSICS = {
    # Without SSE4.1 these become calls, and few C libraries have roundeven.
    "float": {Op.ABS: "fabs", Op.ROUND: "rint"}
    | {op: op for op in (Op.FLOOR, Op.CEIL, Op.TRUNC, Op.SQRT, Op.FMA)},
    "signed": {Op.MIN: "smin", Op.MAX: "smax", Op.ABS: "abs", Op.POPCOUNT: "ctpop", Op.CLZ: "ctlz"},
    "unsigned": {Op.MIN: "umin", Op.MAX: "umax", Op.POPCOUNT: "ctpop", Op.CLZ: "ctlz"},
}


def family(type: Type) -> str:
    return "float" if type.is_float() else "signed" if type.is_int() else "unsigned"


def lanes_text(picks: Sequence[int]) -> str:
    return f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"


class Expressions:
    """The body of one function, as it grows."""

    def __init__(self, declarations: dict[str, str], wide: bool, features: Sequence[str]) -> None:
        self._declarations, self._wide, self.features = declarations, wide, features
        self.label = "start"
        """Of the basic block that is being written."""
        self.lines: list[str] = []
        self.names: dict[object, str] = {}
        """The registers of vars and args, by name, and of buffers' addresses."""
        self.value = Values(self._write)
        self._count = 0

    def fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def emit(self, instruction: str) -> str:
        name = self.fresh("%v")
        self.lines.append(f"  {name} = {instruction}")
        return name

    def width(self, type: Type) -> int:
        """Vectors of indices are 32 bits wide, unless the images are very large."""
        return 32 if type.kind == "index" and type.lanes > 1 and not self._wide else type.width

    def type(self, type: Type) -> str:
        element = _FLOATS[type.width] if type.is_float() else f"i{self.width(type)}"
        return element if type.lanes == 1 else f"<{type.lanes} x {element}>"

    def typed(self, value: Node) -> str:
        return f"{self.type(value.type)} {self.value(value)}"

    def suffix(self, type: Type) -> str:
        return f"v{type.lanes}" * (type.lanes > 1) + f"{'f' if type.is_float() else 'i'}{self.width(type)}"

    def call(self, result: str, function: str, args: Sequence[tuple[str, str]]) -> str:
        self._declarations[function] = f"declare {result} @{function}({', '.join(type for type, _ in args)})"
        text = f"call {result} @{function}({', '.join(map(' '.join, args))})"
        if result != "void":
            return self.emit(text)
        self.lines.append("  " + text)
        return ""

    def address(self, buffer: Buffer, index: Node) -> str:
        """A pointer, or a vector of them. A constant offset is added last, where it folds into the access."""
        element, pointer = self.type(buffer.type), self.names[buffer]
        base, offset = split_constant(index) if index.type.lanes == 1 else (index, 0)
        pointer = self.emit(f"getelementptr {element}, ptr {pointer}, {self.typed(base)}")
        return self.emit(f"getelementptr {element}, ptr {pointer}, i64 {offset}") if offset else pointer

    def constant(self, type: Type, value: float) -> str:
        if not type.is_float():
            half = 1 << self.width(type) - 1
            text = str(int(value) if type.is_bool() else (int(value) + half) % (2 * half) - half)
        else:
            text = (
                "0x"
                + (
                    "H" + struct.pack(">e", value).hex()
                    if type.width == 16
                    else struct.pack(">d", value).hex()
                ).upper()
            )
        element = _FLOATS[type.width] if type.is_float() else f"i{self.width(type)}"
        return text if type.lanes == 1 else f"splat ({element} {text})"

    def _write(self, value: Node, args: list[str]) -> str:
        op, type = value.op, self.type(value.type)
        match op:
            case Op.CONST:
                return self.constant(value.type, value.attr)
            case Op.VAR | Op.ARG:
                return self.names[value.attr]
            case Op.IOTA:
                return (
                    "<"
                    + ", ".join(f"i{self.width(value.type)} {lane}" for lane in range(value.type.lanes))
                    + ">"
                )
            case Op.LOAD:
                return self._load(value)
            case Op.SUM:
                return self._sum(value, args)
            case Op.CAST:
                return self.cast(value.args[0].type, value.type, self._within_range(value, args[0]))
            case Op.REINTERPRET:
                return self.emit(f"bitcast {self.type(value.args[0].type)} {args[0]} to {type}")
            case Op.BROADCAST:
                return self._broadcast(value, args[0])
            case Op.LANE:
                return self.lane(value.args[0].type, args[0], value.attr, value.range[0] < 0)
            case Op.ALL:
                reduction = f"llvm.vector.reduce.and.{self.suffix(value.args[0].type)}"
                return self.call("i1", reduction, [(self.type(value.args[0].type), args[0])])
            case Op.SHUFFLE:
                return self.shuffle(value.args[0].type, args, value.attr)
            case Op.SELECT:
                return self.emit(
                    f"select {self.type(value.args[0].type)} {args[0]}, {type} {args[1]}, {type} {args[2]}"
                )
            case Op.NOT:
                return self.emit(
                    f"xor {type} {args[0]}, {self.constant(value.type, 1 if value.type.is_bool() else -1)}"
                )
            case Op.NEG:
                return self.emit(
                    f"fneg {type} {args[0]}"
                    if value.type.is_float()
                    else f"sub {type} zeroinitializer, {args[0]}"
                )
            case Op.MIN | Op.MAX if value.type.is_float():
                return self._float_extremum(value, args)
        return self.operation(op, value.args[0].type, args)

    def operation(self, op: Op, operand: Type, args: Sequence[str]) -> str:
        type, kind = self.type(operand), family(operand)
        if op in _INSTRUCTIONS[kind]:
            return self.emit(f"{_INSTRUCTIONS[kind][op]} {type} {', '.join(args)}")
        if op in TRANSCENDENTALS:
            return self._library_call(op.removeprefix("fast_") + "f" * (operand.width == 32), operand, args)
        name = f"{op}num" if kind == "float" and op in (Op.MIN, Op.MAX) else _INTRINSICS[kind][op]
        flags = [("i1", "false")] if name in ("abs", "ctlz") else []
        return self.call(type, f"llvm.{name}.{self.suffix(operand)}", [(type, arg) for arg in args] + flags)

    def _float_extremum(self, value: Node, args: list[str]) -> str:
        """One instruction on x86, which gives the second operand if either is NaN."""
        type, mask = self.type(value.type), self.type(with_lanes(BOOL, value.type.lanes))
        first_wins = self.emit(f"fcmp {'olt' if value.op == Op.MIN else 'ogt'} {type} {args[0]}, {args[1]}")
        return self.emit(f"select {mask} {first_wins}, {type} {args[0]}, {type} {args[1]}")

    def _library_call(self, function: str, type: Type, args: Sequence[str]) -> str:
        element, vector, result = _FLOATS[type.width], self.type(type), "poison"
        if type.lanes == 1:
            return self.call(element, function, [(element, arg) for arg in args])
        for lane in range(type.lanes):
            parts = [self.emit(f"extractelement {vector} {arg}, i32 {lane}") for arg in args]
            part = self.call(element, function, [(element, part) for part in parts])
            result = self.emit(f"insertelement {vector} {result}, {element} {part}, i32 {lane}")
        return result

    def _load(self, value: Node) -> str:
        """Of elements in a row."""
        pointer = self.address(value.ref, value.args[0])
        return self.emit(f"load {self.type(value.type)}, ptr {pointer}, align {value.type.bytes()}")

    def lane(self, type: Type, vector: str, lane: int, may_be_negative: bool = True) -> str:
        part = self.emit(f"extractelement {self.type(type)} {vector}, i32 {lane}")
        narrow = I32 if may_be_negative else U32  # Extending with zeros takes no instruction.
        return part if self.width(type) == type.width else self.cast(narrow, with_lanes(type, 1), part)

    def value_later(self, value: Node, loop: Node, steps: int) -> str:
        """What a value will be once a loop's var has gone on by so many steps."""
        known, now = self.value, self.names[loop.attr]
        self.value, self.names[loop.attr] = Values(self._write), self.emit(f"add i64 {now}, {steps}")
        later = self.value(value)
        self.value, self.names[loop.attr] = known, now
        return later

    def _sum(self, value: Node, args: list[str]) -> str:
        base, constant = split_constant(value)
        if constant:
            return self.emit(f"add i64 {self.value(base)}, {constant}")
        total = ""
        for _, factor, arg in sorted(zip((len(atom.free) for atom in value.args), value.attr[0], args)):
            term = arg if factor == 1 else self.emit(f"mul i64 {arg}, {factor}")
            total = self.emit(f"add i64 {total}, {term}") if total else term
        return total

    def cast(self, source: Type, target: Type, arg: str) -> str:
        before, after = self.width(source), self.width(target)
        if source.is_float():
            widening = "fpext" if after > before else "fptrunc"
            instruction = widening if target.is_float() else "fptosi" if target.is_int() else "fptoui"
        elif target.is_float():
            instruction = "sitofp" if source.is_int() else "uitofp"
        elif before == after:
            return arg
        else:
            instruction = "trunc" if after < before else "sext" if source.is_int() else "zext"
        return self.emit(f"{instruction} {self.type(source)} {arg} to {self.type(target)}")

    def _within_range(self, narrowing: Node, arg: str) -> str:
        """LLVM knows no range for a converted float. Told one by a clamp, it packs without masking first."""
        (whole,), type = narrowing.args, narrowing.type
        is_converted = whole.op == Op.CAST and whole.args[0].type.is_float() and whole.type.is_int()
        if is_converted and type.lanes > 1 and type.kind == "uint" and type.width < whole.type.width:
            for op, limit in ((Op.MAX, 0), (Op.MIN, type.high)) if fits(whole.range, type) else ():
                arg = self.operation(op, whole.type, [arg, self.constant(whole.type, limit)])
        return arg

    def _broadcast(self, value: Node, arg: str) -> str:
        type, element = self.type(value.type), self.type(value.args[0].type)
        if self.width(value.type) != value.type.width:
            arg, element = self.emit(f"trunc i64 {arg} to i32"), "i32"
        first = self.emit(f"insertelement {type} poison, {element} {arg}, i32 0")
        return self.emit(
            f"shufflevector {type} {first}, {type} poison, <{value.type.lanes} x i32> zeroinitializer"
        )

    def shuffle(self, part: Type, args: list[str], picks: Sequence[int]) -> str:
        while len(args) > 2:
            type, both = self.type(part), lanes_text(range(2 * part.lanes))
            pairs = zip(args[::2], [*args[1::2], "poison"])
            args = [self.emit(f"shufflevector {type} {a}, {type} {b}, {both}") for a, b in pairs]
            part = with_lanes(part, 2 * part.lanes)
        first, second, *_ = [*args, "poison"]
        return self.emit(
            f"shufflevector {self.type(part)} {first}, {self.type(part)} {second}, {lanes_text(picks)}"
        )
