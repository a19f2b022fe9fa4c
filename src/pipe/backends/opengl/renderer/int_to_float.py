"""Rewrites a fragment's code for GLSL ES 1.00: integers become small indices, and texels become bytes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from pipe.analysis.arguments import Key, uses_any
from pipe.backends.opengl.renderer import integers
from pipe.backends.opengl.renderer.integers import Integer, opaque
from pipe.backends.opengl.renderer.writer import Uniform
from pipe.backends.rendering import host_values
from pipe.ir.node import Node, const, node, var, walk, with_args
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.ranges import ANY_FLOAT
from pipe.ir.simplify import cast, clamp, compare, remake, select
from pipe.ir.types import F16, F32, I32, INDEX, U8, Type, with_lanes
from pipe.lower.program import Allocate, Block, Buffer, For, If, Let, Statement, Store, load
from pipe.schedule.shaders import UnsupportedInShader

LARGEST_COORDINATE = 1 << 20
Value = Node | Integer
_BYTE = (0, 255)


def _is_integer(type: Type) -> bool:
    return type.kind in ("int", "uint", "index")


def _held_as(type: Type) -> Type:
    return F32 if type is F16 else type


def _glsl(function: str, type: Type, *args: Node) -> Node:
    return node(Op.GLSL, type, args, function)


def _components(vector: Node, first: int, count: int) -> list[Node]:
    return [node(Op.SHUFFLE, INDEX, [vector], (first + i,), limits=_BYTE) for i in range(count)]


def _rounded_to(type: Type, value: Node) -> Node:
    """Rounds a result that should be a Float(16), since those are held in floats."""
    return _glsl("pipe_round_to_half", F32, value) if type is F16 else value


def _float_from(type: Type, parts: Sequence[Node]) -> Node:
    vector = _glsl(f"vec{len(parts)}", with_lanes(F32, len(parts)), *parts)
    return _glsl(f"pipe_{'half' if type is F16 else 'float'}_from_bytes", F32, vector)


def _truncated(value: Node, type: Type, limits: tuple[int, int]) -> Integer:
    """Converts a float to an integer type, rounding toward zero and saturating."""
    if type.is_int() and value.range == ANY_FLOAT:
        value = select(compare(Op.EQ, value, value), value, 0)
    if value.range[0] < type.low or value.range[1] > type.high:
        value = node(Op.MIN, F32, [node(Op.MAX, F32, [value, const(type.low, F32)]), const(type.high, F32)])
    index = opaque(node(Op.FLOOR if limits[0] >= 0 else Op.TRUNC, F32, [value]), limits)
    if integers.magnitude(index) <= integers.EXACT:
        return Integer(index)
    # The highest value is no float, so it was rounded up.
    parts = zip(integers.constant(type.high).wide, integers.bytes_of(index, type.bytes()))
    return Integer(index, tuple(select(value >= type.high, top, part) for top, part in parts))


class IntToFloat:
    """Translates nodes and statements, and collects in `hoisted` the uniforms that they then need."""

    def __init__(self, fixed: Mapping[Node, Node], runtime_params: Set[Key]) -> None:
        """`fixed` maps each hoisted var to its formula."""
        self._fixed, self._runtime_params = fixed, runtime_params
        self.hoisted: dict[Node, Uniform] = {}
        self._done: dict[Node, Value] = {}
        self._registers: dict[Buffer, list[Buffer]] = {}

    def _uniform(
        self, name: str, formula: Node, type: Type, limit: int | None = None, label: str = ""
    ) -> Node:
        low, high = formula.range
        if limit is not None and low <= limit and high >= -limit:
            low, high = max(low, -limit), min(high, limit)
        uniform = var(name, type, (low, high))
        self.hoisted[uniform] = Uniform(label or host_values.label(formula), formula, limit)
        return uniform

    def _from_host(self, name: str, formula: Node) -> Value:
        """Makes a hoisted value a uniform. An integer that may be wide also gets one for each byte."""
        type = formula.type
        if not _is_integer(type):
            return self._uniform(name, formula, _held_as(type))
        if max(-formula.range[0], formula.range[1]) <= LARGEST_COORDINATE:
            return Integer(self._uniform(name, formula, INDEX))
        is_coordinate = type is INDEX or (formula.op == Op.CAST and formula.args[0].type is INDEX)
        if is_coordinate and not uses_any(formula, self._runtime_params):
            return Integer(self._uniform(name, formula, INDEX, LARGEST_COORDINATE))
        label, formula = host_values.label(formula), cast(I32, formula) if type is INDEX else formula
        parts = [
            self._uniform(f"byte{i}.{name}", cast(U8, formula >> 8 * i), INDEX, label=f"{label} byte{i}")
            for i in range(formula.type.bytes())
        ]
        return Integer(self._uniform(name, formula, INDEX), tuple(parts)).within(formula.range)

    @staticmethod
    def _part_types(type: Type) -> list[Type]:
        """Lists the types of the variables that hold a value: one, or one for each byte if it may be wide."""
        if not _is_integer(type):
            return [_held_as(type)]
        return [INDEX] * (1 if type.width <= 16 else 4 if type is INDEX else type.bytes())

    def _parts(self, value: Node) -> list[Node]:
        found, count = self(value), len(self._part_types(value.type))
        return [found] if isinstance(found, Node) else [found.value] if count == 1 else found.bytes(count)

    @staticmethod
    def _joined(parts: Sequence[Node], type: Type) -> Value:
        if not _is_integer(type):
            return parts[0]
        if len(parts) == 1:
            return Integer(opaque(parts[0], (type.low, type.high)))
        return integers.from_bytes([opaque(part, _BYTE) for part in parts], type.is_int())

    def __call__(self, root: Node) -> Value:
        for old in walk([root], lambda value: value not in self._done):
            new = self._translate(old, [self._done[arg] for arg in old.args])
            self._done[old] = new.within(old.range) if isinstance(new, Integer) else new
        return self._done[root]

    def _plain(self, value: Node) -> Node:
        found = self(value)
        return found if isinstance(found, Node) else found.value

    def _translate(self, old: Node, args: list[Value]) -> Value:
        op, type, nodes = old.op, old.type, [arg if isinstance(arg, Node) else arg.value for arg in args]
        numbers = [arg for arg in args if isinstance(arg, Integer)]
        if op == Op.CONST:
            return integers.constant(old.attr) if _is_integer(type) else const(old.attr, _held_as(type))
        if op == Op.VAR:
            if old in self._fixed:
                return self._from_host(old.attr, self._fixed[old])
            return Integer(old).within((-LARGEST_COORDINATE, LARGEST_COORDINATE))
        if op == Op.CALL:
            # Only a definition that is being checked for support still has calls.
            return self._joined([var(" read", each) for each in self._part_types(type)], type)
        if op == Op.LOAD and old.ref in self._registers:
            return self._joined([load(register, ()) for register in self._registers[old.ref]], type)
        if op == Op.LOAD:
            return node(Op.LOAD, with_lanes(F32, 4), nodes, ref=old.ref)
        if op == Op.SHUFFLE:
            parts = _components(nodes[0], old.attr[0] * type.bytes(), type.bytes())
            return _float_from(type, parts) if type.is_float() else integers.from_bytes(parts, type.is_int())
        if op in (Op.CAST, Op.REINTERPRET):
            return self._converted(old, args[0])
        if numbers:
            return self._integer_op(old, nodes[0], numbers)
        if op == Op.MOD:
            a, b = old.args
            quotient = node(Op.FLOOR, type, [node(Op.DIV, type, [a, b])])
            return self(node(Op.SUB, type, [a, node(Op.MUL, type, [b, quotient])]))
        if type.is_float():
            is_exact = op in (Op.SELECT, Op.MIN, Op.MAX, Op.NEG, Op.ABS)
            limits = None if old.range == ANY_FLOAT else old.range
            return _rounded_to(F32 if is_exact else type, node(op, F32, nodes, limits=limits))
        return with_args(old, nodes) if old.args[-1].type.is_float() else remake(old, nodes)

    @staticmethod
    def _converted(old: Node, value: Value) -> Value:
        type, source = old.type, old.args[0].type
        if isinstance(value, Node) and source.is_bool():
            value = Integer(select(value, const(1), 0))
        if old.op == Op.REINTERPRET:
            if isinstance(value, Node):
                raise UnsupportedInShader(
                    'GLSL 100 cannot see all of the bits of a float (use glsl="300 es")'
                )
            return _float_from(type, value.bytes(type.bytes()))
        if isinstance(value, Integer) and type.is_float():
            return _rounded_to(type, node(Op.CAST, F32, [value.value]))
        if isinstance(value, Integer):
            return integers.wrap(value, type)
        return _rounded_to(type, value) if type.is_float() else _truncated(value, type, old.range)

    @staticmethod
    def _integer_op(old: Node, condition: Node, numbers: Sequence[Integer]) -> Value:
        op, type, a, b = old.op, old.type, numbers[0], numbers[-1]
        if op in COMPARISONS:
            return integers.order(op, a, b)
        match op:
            case Op.SUM:
                factors, constant = old.attr
                return integers.weighted_sum([*zip(numbers, factors), (integers.constant(constant), 1)], type)
            case Op.ADD | Op.SUB:
                return integers.weighted_sum([(a, 1), (b, 1 if op == Op.ADD else -1)], type)
            case Op.NEG | Op.NOT:
                return integers.weighted_sum([(a, -1), (integers.constant(op == Op.NOT), -1)], type)
            case Op.ABS:
                negated = integers.weighted_sum([(a, -1)], type)
                return integers.choose(a.value < 0, negated, integers.wrap(a, type))
            case Op.MUL:
                return integers.multiply(a, b, type)
            case Op.DIV | Op.MOD:
                return integers.divide(op, a, b, type)
            case Op.MIN | Op.MAX:
                return integers.extremum(op, a, b)
            case Op.SELECT:
                return integers.choose(condition, a, b)
            case Op.SHL | Op.SHR:
                return integers.shift(op == Op.SHL, a, b, type)
            case Op.POPCOUNT | Op.CLZ:
                return integers.count_bits(op, a, old.args[0].type)
        return integers.bitwise(op, a, b, type)

    def _stored_bytes(self, value: Node) -> list[Node]:
        found, count = self(value), value.type.bytes()
        if isinstance(found, Integer):
            return found.bytes(count)
        function = f"pipe_{'half' if value.type is F16 else 'float'}_to_bytes"
        return _components(_glsl(function, with_lanes(F32, count), found), 0, count)

    @staticmethod
    def _named(name: str, parts: Sequence[Node]) -> tuple[list[Statement], list[Node]]:
        names = [var(f"{name}.{i}", part.type) for i, part in enumerate(parts)]
        return [Let(*pair) for pair in zip(names, parts)], names

    def _statement(self, statement: Statement) -> Sequence[Statement]:
        match statement:
            case Allocate(buffer):
                types = self._part_types(buffer.type)
                self._registers.setdefault(buffer, [Buffer(buffer.name, type, "private") for type in types])
                return [replace(statement, buffer=register) for register in self._registers[buffer]]
            case Store(buffer, (), value):
                # Each byte is worked out from the old ones before any is replaced, here and for a Let.
                lets, names = self._named(" new", self._parts(value))
                return [*lets, *(Store(to, (), name) for to, name in zip(self._registers[buffer], names))]
            case Store(buffer, (channel,), value):
                parts = self._stored_bytes(value)
                return [Store(buffer, (channel * len(parts) + i,), part) for i, part in enumerate(parts)]
            case Let(name, value):
                first, parts = self._named(" new", self._parts(value))
                lets, names = self._named(name.attr, parts)
                self._done[name] = self._joined(names, name.type)
                return [*first, *lets]
            case For(name, extent, body):
                longest = clamp(opaque(self._plain(extent)), 0, name.range[1] + 1)
                return [replace(statement, extent=longest, body=self.block(body))]
            case If(condition, body, otherwise):
                return [If(self._plain(condition), self.block(body), self.block(otherwise))]
        return [statement]

    def block(self, block: Block) -> Block:
        return tuple(new for old in block for new in self._statement(old))
