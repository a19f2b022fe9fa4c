"""Writes legalized nodes as LLVM instructions."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence

from pipe.backends.rendering.values import Values
from pipe.ir.linear import split_constant
from pipe.ir.node import Node, is_const, walk
from pipe.ir.ops import Op
from pipe.ir.ranges import fits
from pipe.ir.types import BOOL, F32, F64, I32, I64, U32, Type, with_lanes
from pipe.lower.program import Buffer

_FLOATS = {16: "half", 32: "float", 64: "double"}
_SPELLINGS: dict[Op, tuple[str | None, str | None, str | None]] = {
    Op.ADD: ("fadd", "add", "add"),
    Op.SUB: ("fsub", "sub", "sub"),
    Op.MUL: ("fmul", "mul", "mul"),
    Op.DIV: ("fdiv", "udiv", "udiv"),
    Op.MOD: (None, "urem", "urem"),
    Op.ABS: ("llvm.fabs", "llvm.abs", None),
    Op.MIN: ("llvm.minnum", "llvm.smin", "llvm.umin"),
    Op.MAX: ("llvm.maxnum", "llvm.smax", "llvm.umax"),
    Op.LT: ("fcmp olt", "icmp slt", "icmp ult"),
    Op.LE: ("fcmp ole", "icmp sle", "icmp ule"),
    Op.EQ: ("fcmp oeq", "icmp eq", "icmp eq"),
    Op.NE: ("fcmp une", "icmp ne", "icmp ne"),
    Op.AND: (None, "and", "and"),
    Op.OR: (None, "or", "or"),
    Op.XOR: (None, "xor", "xor"),
    Op.SHL: (None, "shl", "shl"),
    Op.SHR: (None, "ashr", "lshr"),
    Op.POPCOUNT: (None, "llvm.ctpop", "llvm.ctpop"),
    Op.CLZ: (None, "llvm.ctlz", "llvm.ctlz"),
    Op.FLOOR: ("llvm.floor", None, None),
    Op.CEIL: ("llvm.ceil", None, None),
    Op.TRUNC: ("llvm.trunc", None, None),
    Op.ROUND: ("llvm.rint", None, None),  # Without SSE4.1 it is a call, and few C libraries have roundeven.
    Op.SQRT: ("llvm.sqrt", None, None),
    Op.FMA: ("llvm.fma", None, None),
}
"""Each op's instruction or intrinsic for floats, signed integers and unsigned ones. A transcendental op
needs no row, as it calls the C library."""


def _vector(element: str, numbers: Sequence[int]) -> str:
    return f"<{', '.join(f'{element} {number}' for number in numbers)}>"


def _divides_lanes(value: Node) -> bool:
    return value.type.lanes > 1 and not value.type.is_float() and not is_const(value.args[1])


def _is_uniform(vector: Node) -> bool:
    """Whether all lanes are sure to be equal."""
    parts = walk([vector], lambda part: part.type.lanes > 1)
    return all(part.op in (Op.BROADCAST, Op.CONST) or part.op.info.meaning for part in parts)


class Builder:
    """Appends instructions to the body of one function. Values are passed around as their LLVM text."""

    def __init__(self, declarations: dict[str, str], wide: bool, features: Sequence[str]) -> None:
        self._declarations, self._wide, self.features = declarations, wide, features
        self.register_bytes = 64 if "avx512bw" in features else 32 if "avx2" in features else 16
        self.label = "start"
        """The label of the basic block that is being written."""
        self.lines: list[str] = []
        self.names: dict[object, str] = {}
        """The register that holds each buffer's address, and each var or argument by its name."""
        self.value = Values(self._write)
        self._count = 0

    def fresh(self, stem: str) -> str:
        """Returns an unused name for a register or a label."""
        self._count += 1
        return f"{stem}{self._count}"

    def statement(self, instruction: str) -> None:
        """Appends an instruction that has no result."""
        self.lines.append(f"  {instruction}")

    def emit(self, instruction: str) -> str:
        """Appends an instruction, and returns the register of its result."""
        name = self.fresh("%v")
        self.statement(f"{name} = {instruction}")
        return name

    def width(self, type: Type) -> int:
        """Returns the bits of one lane. Vectors of indices have 32, unless the images are very large."""
        return 32 if type.kind == "index" and type.lanes > 1 and not self._wide else type.width

    def element(self, type: Type) -> str:
        return _FLOATS[type.width] if type.is_float() else f"i{self.width(type)}"

    def type(self, type: Type) -> str:
        return self.element(type) if type.lanes == 1 else f"<{type.lanes} x {self.element(type)}>"

    def typed(self, value: Node) -> str:
        return f"{self.type(value.type)} {self.value(value)}"

    def suffix(self, type: Type) -> str:
        """Spells a type as it appears in the name of an intrinsic, such as `v8f32`."""
        return f"v{type.lanes}" * (type.lanes > 1) + f"{'f' if type.is_float() else 'i'}{self.width(type)}"

    def call(self, result: str, function: str, args: Sequence[tuple[str, str]]) -> str:
        """Declares and calls a function. Each argument is a type and a value."""
        self._declarations[function] = f"declare {result} @{function}({', '.join(type for type, _ in args)})"
        text = f"call {result} @{function}({', '.join(map(' '.join, args))})"
        if result != "void":
            return self.emit(text)
        self.statement(text)
        return ""

    def address(self, buffer: Buffer, index: Node) -> str:
        """Computes a pointer or a vector of them. A constant comes last, to fold into the access."""
        element, pointer = self.type(buffer.type), self.names[buffer]
        base, offset = split_constant(index) if index.type.lanes == 1 else (index, 0)
        pointer = self.emit(f"getelementptr {element}, ptr {pointer}, {self.typed(base)}")
        return self.emit(f"getelementptr {element}, ptr {pointer}, i64 {offset}") if offset else pointer

    def constant(self, type: Type, value: float) -> str:
        if not type.is_float():
            half = 1 << self.width(type) - 1
            text = str(int(value) if type.is_bool() else (int(value) + half) % (2 * half) - half)
        elif type.width == 16:
            text = "0xH" + struct.pack(">e", value).hex().upper()
        else:
            text = "0x" + struct.pack(">d", value).hex().upper()
        return text if type.lanes == 1 else f"splat ({self.element(type)} {text})"

    def _write(self, value: Node, args: list[str]) -> str:
        op, type = value.op, self.type(value.type)
        match op:
            case Op.CONST:
                return self.constant(value.type, value.attr)
            case Op.VAR | Op.ARG:
                return self.names[value.attr]
            case Op.IOTA:
                return _vector(self.element(value.type), range(value.type.lanes))
            case Op.LOAD:
                return self._load(value)
            case Op.SUM:
                return self._sum(value, args)
            case Op.CAST:
                return self.cast(value.args[0].type, value.type, args[0])
            case Op.REINTERPRET:
                return self.emit(f"bitcast {self.type(value.args[0].type)} {args[0]} to {type}")
            case Op.BROADCAST:
                return self._broadcast(value, args[0])
            case Op.LANE:
                return self.lane(value.args[0].type, args[0], value.attr, value.range[0] < 0)
            case Op.ALL:
                # LLVM tests the wrong register unless the lanes are a power of two, so some are repeated.
                mask = value.args[0].type
                whole = with_lanes(mask, 1 << (mask.lanes - 1).bit_length())
                padded = self.shuffle(mask, args, [lane % mask.lanes for lane in range(whole.lanes)])
                return self.call(
                    "i1", f"llvm.vector.reduce.and.{self.suffix(whole)}", [(self.type(whole), padded)]
                )
            case Op.SHUFFLE:
                return self.shuffle(value.args[0].type, args, value.attr)
            case Op.SELECT:
                return self.select(value.args[0].type.lanes, type, *args)
            case Op.NOT:
                ones = self.constant(value.type, 1 if value.type.is_bool() else -1)
                return self.operation(Op.XOR, value.type, [args[0], ones])
            case Op.NEG if value.type.is_float():
                return self.emit(f"fneg {type} {args[0]}")
            case Op.NEG:
                return self.operation(Op.SUB, value.type, ["zeroinitializer", args[0]])
            case Op.MIN | Op.MAX if value.type.is_float():
                return self._float_extremum(value, args)
            case Op.DIV | Op.MOD if _divides_lanes(value) and self.width(value.type) <= 32:
                return self._divide_as_floats(value, args)
        return self.operation(op, value.args[0].type, args)

    def operation(self, op: Op, operand: Type, args: Sequence[str]) -> str:
        """Applies an elementwise op to operands of one type."""
        if op.info.transcendental:
            return self._library_call(op.removeprefix("fast_") + "f" * (operand.width == 32), operand, args)
        column = 0 if operand.is_float() else 1 if operand.is_int() else 2
        type, name = self.type(operand), _SPELLINGS[op][column]
        assert name is not None, f"{op} on {operand} should have been legalized"
        if not name.startswith("llvm."):
            return self.emit(f"{name} {type} {', '.join(args)}")
        flags = [("i1", "false")] if name in ("llvm.abs", "llvm.ctlz") else []  # No operand gives poison.
        return self.call(type, f"{name}.{self.suffix(operand)}", [(type, arg) for arg in args] + flags)

    def select(self, lanes: int, type: str, condition: str, if_true: str, if_false: str) -> str:
        """Chooses between two values of a type, by a condition that has this many lanes."""
        mask = self.type(with_lanes(BOOL, lanes))
        return self.emit(f"select {mask} {condition}, {type} {if_true}, {type} {if_false}")

    def _float_extremum(self, value: Node, args: list[str]) -> str:
        """Writes a minimum or maximum as x86 has it, which gives the second operand if either is NaN."""
        type = self.type(value.type)
        first_wins = self.emit(f"fcmp {'olt' if value.op == Op.MIN else 'ogt'} {type} {args[0]}, {args[1]}")
        return self.select(value.type.lanes, type, first_wins, *args)

    def _divide_as_floats(self, value: Node, args: list[str]) -> str:
        """Vectors have no integer division. A float quotient has the same floor, if the dividend fits."""
        type, lanes = value.type, value.type.lanes
        # By a reciprocal, the two roundings need two more bits, and a half keeps clear of whole quotients.
        is_uniform = _is_uniform(value.args[1])
        floats = with_lanes(F32 if value.args[0].range[1] < 1 << (21 if is_uniform else 23) else F64, lanes)
        # Conversions of Int(32) are the quickest.
        whole = with_lanes(I32 if all(fits(arg.range, I32) for arg in value.args) else U32, lanes)
        a, b = (self.cast(whole, floats, self.cast(type, whole, arg)) for arg in args)
        if is_uniform:
            first = self.emit(f"extractelement {self.type(floats)} {b}, i32 0")
            inverse = self.splat(floats, self.emit(f"fdiv {self.element(floats)} 1.0, {first}"))
            a = self.operation(Op.ADD, floats, [a, self.constant(floats, 0.5)])
            exact = self.operation(Op.MUL, floats, [a, inverse])
        else:
            exact = self.operation(Op.DIV, floats, [a, b])
        quotient = self.cast(whole, type, self.cast(floats, whole, exact))
        if value.op == Op.DIV:
            return quotient
        return self.operation(Op.SUB, type, [args[0], self.operation(Op.MUL, type, [quotient, args[1]])])

    def _library_call(self, function: str, type: Type, args: Sequence[str]) -> str:
        """Calls a function of the C library, once for each lane."""
        element, vector, result = self.element(type), self.type(type), "poison"
        if type.lanes == 1:
            return self.call(element, function, [(element, arg) for arg in args])
        for lane in range(type.lanes):
            parts = [self.emit(f"extractelement {vector} {arg}, i32 {lane}") for arg in args]
            part = self.call(element, function, [(element, part) for part in parts])
            result = self.emit(f"insertelement {vector} {result}, {element} {part}, i32 {lane}")
        return result

    def _load(self, value: Node) -> str:
        """Loads one element, or a vector of consecutive ones."""
        pointer = self.address(value.ref, value.args[0])
        return self.emit(f"load {self.type(value.type)}, ptr {pointer}, align {value.type.bytes()}")

    def lane(self, type: Type, vector: str, lane: int, may_be_negative: bool = True) -> str:
        """Extracts one lane of a vector. An index is widened to 64 bits."""
        part = self.emit(f"extractelement {self.type(type)} {vector}, i32 {lane}")
        narrow = I32 if may_be_negative else U32  # Extending with zeros takes no instruction.
        return part if self.width(type) == type.width else self.cast(narrow, with_lanes(type, 1), part)

    def lanes(self, type: Type, vector: str, may_be_negative: bool) -> Iterator[str]:
        """Extracts every lane of a vector of indices. Two at a time take fewer moves between units."""
        if self.width(type) != 32 or type.lanes % 4:
            yield from (self.lane(type, vector, lane, may_be_negative) for lane in range(type.lanes))
            return
        pairs, shift = with_lanes(I64, type.lanes // 2), "ashr" if may_be_negative else "lshr"
        both = self.emit(f"bitcast {self.type(type)} {vector} to {self.type(pairs)}")
        for number in range(pairs.lanes):
            pair = self.emit(f"extractelement <{pairs.lanes} x i64> {both}, i32 {number}")
            yield self.emit(f"{shift} i64 {self.emit(f'shl i64 {pair}, 32')}, 32")
            yield self.emit(f"{shift} i64 {pair}, 32")

    def value_later(self, value: Node, loop: Node, steps: int) -> str:
        """Computes what a value will be once a loop's var has advanced by this many steps."""
        known, now = self.value, self.names[loop.attr]
        self.value, self.names[loop.attr] = Values(self._write), self.emit(f"add i64 {now}, {steps}")
        later = self.value(value)
        self.value, self.names[loop.attr] = known, now
        return later

    def _sum(self, value: Node, args: list[str]) -> str:
        """Adds the terms with the fewest vars first, so that LLVM can hoist those out of loops."""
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

    def _broadcast(self, value: Node, arg: str) -> str:
        is_narrowed = self.width(value.type) != value.type.width
        return self.splat(value.type, self.emit(f"trunc i64 {arg} to i32") if is_narrowed else arg)

    def splat(self, type: Type, scalar: str) -> str:
        """Makes a vector whose lanes all hold one value."""
        first = self.emit(f"insertelement {self.type(type)} poison, {self.element(type)} {scalar}, i32 0")
        mask = f"<{type.lanes} x i32> zeroinitializer"
        return self.emit(f"shufflevector {self.type(type)} {first}, {self.type(type)} poison, {mask}")

    def shuffle(self, part: Type, args: list[str], picks: Sequence[int]) -> str:
        """Picks lanes from any number of vectors of type `part`, whose lanes are numbered end to end."""
        while len(args) > 2:
            pairs = zip(args[::2], [*args[1::2], "poison"])
            args = [self.shuffle(part, list(pair), range(2 * part.lanes)) for pair in pairs]
            part = with_lanes(part, 2 * part.lanes)
        type, (first, second, *_) = self.type(part), [*args, "poison"]
        mask = f"<{len(picks)} x i32> {_vector('i32', picks)}"
        return self.emit(f"shufflevector {type} {first}, {type} {second}, {mask}")
