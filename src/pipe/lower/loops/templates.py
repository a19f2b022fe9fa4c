"""Describes a loop nest without its names and surroundings, so that nests that are alike compare equal.

A template is a list of rows, each a node, a buffer or a statement that refers to earlier rows by number.
Whatever the nest takes from outside, such as its bounds and its buffers' strides, is a hole.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pipe.ir.linear import combine, known_factor, split_constant
from pipe.ir.node import Node, const, is_const, node, var, walk
from pipe.ir.ops import Op
from pipe.ir.ranges import Range
from pipe.ir.shapes import ordered_operands, shape_of
from pipe.ir.simplify import make
from pipe.ir.types import INDEX
from pipe.lower.program import Allocate, Buffer, For, Free, If, Let, Statement, Store, nodes_in, statements

_SMALL = 8
_MOST_LANES = 256


def _kind(value: Node) -> str:
    """The first word of a hole's key, from which loop partitioning guesses which edge a test is for."""
    atoms = value.args if value.op == Op.SUM else (value,)
    words = {part.attr[0] for part in walk(a for a in atoms if not a.free) if part.op == Op.ARG}
    return next((word for word in ("param", "extent") if word in words), "outer")


class Template:
    def __init__(self, loop: For) -> None:
        self.rows: list[tuple[Any, ...]] = []
        self.own: list[Any] = []
        """For each row, what this nest has there: a hole's value, a var, a buffer, or nothing."""
        self._bound = {s.var.attr for s in statements((loop,)) if isinstance(s, Let | For)}
        self._numbers: dict[object, int] = {}
        self._shapes: dict[Node, int] = {}
        self._bases: dict[Node, Node] = {}
        """For each sum, its terms that come from outside."""
        self._anchors: dict[Node, int] = {}
        """For each base, the constant that goes into its hole. Its uses differ from that by small offsets."""
        self._survey(loop)
        self._statement(loop)

    def _varies(self, value: Node) -> bool:
        return any(name in self._bound or not isinstance(name, str) for name in value.free)

    def _survey(self, loop: For) -> None:
        inside = nodes_in((loop,), self._varies)
        constants: dict[Node, list[int]] = {}
        for value in inside:
            if value.op == Op.SUM:
                outer = [term for term in zip(value.args, value.attr[0]) if not self._varies(term[0])]
                if outer:
                    self._bases[value] = combine(outer)
                    constants.setdefault(self._bases[value], []).append(value.attr[1])
        for base, found in constants.items():
            self._anchors[base] = min(found) // known_factor(base) * known_factor(base)
        bound = {s.var: n for n, s in enumerate(statements((loop,))) if isinstance(s, Let | For)}
        shapes = self._shapes
        for value in inside:
            for operand in value.args:
                if operand not in shapes:
                    shapes[operand] = operand.order if is_const(operand) else 0
            if value in self._bases:
                terms = [(shapes[a], f) for a, f in ordered_operands(value, shapes) if self._varies(a)]
                shapes[value] = hash((value.attr[1] - self._anchors[self._bases[value]], *terms))
            else:
                shapes[value] = bound.get(value, 0) + 1 if value.op == Op.VAR else shape_of(value, shapes)

    def _add(self, row: tuple[Any, ...], own: Any = None) -> int:
        self.rows.append(row)
        self.own.append(own)
        return len(self.rows) - 1

    def _hole(self, value: Node, is_tested: bool = False) -> int:
        return self._add(("hole", value.type, _kind(value) if is_tested else "outer"), value)

    def _size(self, value: Node) -> int:
        """Numbers an extent or a stride, which may be a constant in one nest and not in another."""
        return self._node(value) if self._varies(value) else self._hole(value)

    def _step(self, value: Node) -> int:
        """As `_size`, but a small constant is part of the template, since it decides what code is made."""
        return (
            self._add(("const", value))
            if is_const(value) and abs(value.attr) <= _SMALL
            else self._size(value)
        )

    def _node(self, root: Node) -> int:
        """Numbers a node and its operands, in an order that does not depend on any name."""
        pending = [root]
        while pending:
            value = pending[-1]
            if value in self._numbers:
                pending.pop()
            elif not self._varies(value):
                self._numbers[value] = self._add(("const", value)) if is_const(value) else self._hole(value)
            else:
                operands = ordered_operands(value, self._shapes)
                if value.op == Op.SUM:
                    operands = [(operand, factor) for operand, factor in operands if self._varies(operand)]
                if missing := [operand for operand, _ in operands if operand not in self._numbers]:
                    pending += reversed(missing)
                else:
                    self._numbers[value] = self._row(value, operands)
        return self._numbers[root]

    def _row(self, value: Node, operands: Sequence[tuple[Node, int]]) -> int:
        if value.op == Op.SUM:
            return self._sum(value)
        args = [self._numbers[operand] for operand, _ in operands]
        if value.op == Op.LOAD:
            limits = None if value.type.is_float() else value.limits  # Integers are narrowed to fit theirs.
            return self._add(("load", self._buffer(value.ref), value.type, limits, *args), value)
        if value.op in (Op.LT, Op.LE) and value.args[0].type is INDEX:
            args = list(map(self._side, value.args))
        return self._add(("op", value.op, value.type, *args))

    def _side(self, value: Node) -> int:
        """Numbers one side of a test. Its constant stays in sight, since loop partitioning goes by that."""
        if self._varies(value) or is_const(value):
            return self._sum(value, is_tested=True) if value in self._bases else self._numbers[value]
        base, constant = split_constant(value)
        return self._add(("sum", constant, (self._hole(base, is_tested=True), 1)))

    def _sum(self, value: Node, is_tested: bool = False) -> int:
        terms = [(self._numbers[a], f) for a, f in ordered_operands(value, self._shapes) if self._varies(a)]
        anchor = 0
        if value in self._bases:
            anchor = 0 if is_tested else self._anchors[self._bases[value]]
            terms.append((self._hole(self._bases[value] + anchor, is_tested), 1))
        return self._add(("sum", value.attr[1] - anchor, *terms))

    def _buffer(self, buffer: Buffer, is_own: bool = False) -> int:
        if buffer not in self._numbers:
            size, step = (self._node, self._node) if is_own else (self._size, self._step)
            layout = tuple(map(size, buffer.extents)), tuple(map(step, buffer.strides))
            row = (
                "buffer",
                *layout,
                size(buffer.offset),
                size(buffer.size),
                _flags(buffer),
                *buffer.folds.items(),
            )
            self._numbers[buffer] = self._add(row, buffer)
        return self._numbers[buffer]

    def _var(self, name: Node, is_exact: bool) -> int:
        self._numbers[name] = self._add(("var", name.type, name.range if is_exact else None), name)
        return self._numbers[name]

    def _block(self, block: Sequence[Statement]) -> tuple[int, ...]:
        return tuple(map(self._statement, block))

    def _statement(self, statement: Statement) -> int:
        row: tuple[Any, ...]
        match statement:
            case For(index, extent, body, kind, lanes):
                sets_lanes = kind == "vectorized" and lanes == 1 and index.range[1] < _MOST_LANES
                is_exact = kind == "unrolled" or sets_lanes
                size = self._node if is_exact else self._step if kind == "vectorized" else self._size
                row = "for", size(extent), self._size(statement.longest), self._var(index, is_exact)
                row += (self._block(body),)
            case Let(name, value):
                row = "let", self._node(value), self._var(name, False)
            case If(condition, body, otherwise):
                row = "if", self._node(condition), self._block(body), self._block(otherwise)
            case Store(buffer, coords, value, predicate):
                row = "store", self._buffer(buffer), tuple(map(self._node, coords))
                row += self._node(value), self._node(predicate)
            case Allocate(buffer, count):
                row = "allocate", self._buffer(buffer, is_own=True), self._node(count)
            case Free(buffer):
                row = "free", self._buffer(buffer)
            case _:
                raise TypeError(f"a template cannot hold a {type(statement).__name__}")
        return self._add((*row, _flags(statement)), statement)


def _flags(record: Statement | Buffer) -> tuple[Any, ...]:
    """The fields that hold no code, which must be equal in nests that are alike."""
    fields = (value for name, value in vars(record).items() if name != "name")
    return tuple(value for value in fields if not isinstance(value, Node | Buffer | tuple | list | dict))


def _hull(values: Sequence[Node]) -> Range | None:
    ends = [end for value in values for end in value.range]
    return (min(ends), max(ends)) if all(map(math.isfinite, ends)) else None


class Instance:
    """One loop nest that stands for several whose templates are equal.

    A hole becomes an argument, unless all have the same constant there. It keeps what is known of all its
    values: their range, and their common factor.
    """

    def __init__(self, templates: Sequence[Template]) -> None:
        self.arguments: dict[Node | Buffer, Sequence[Any]] = {}
        """For each argument and buffer of `loop`, the one that each nest has in its place."""
        self._made: list[Any] = []
        self._holes: dict[object, Node] = {}
        for number, (kind, *parts) in enumerate(templates[0].rows):
            make_row: Callable[..., Any] = getattr(self, f"_{kind}")
            self._made.append(make_row([template.own[number] for template in templates], *parts))
        self.loop: For = self._made[-1]

    def _all(self, numbers: Sequence[int]) -> tuple[Any, ...]:
        return tuple(self._made[number] for number in numbers)

    def _const(self, _: Any, value: Node) -> Node:
        return value

    def _hole(self, values: Sequence[Node], type: Any, kind: str) -> Node:
        if is_const(values[0]) and len(set(values)) == 1:
            return values[0]
        factor = math.gcd(*map(known_factor, values)) if type is INDEX else 1
        values = [value // factor for value in values] if factor > 1 else values
        new = node(Op.ARG, type, attr=(kind, len(self._made)), limits=_hull(values))
        argument = self._holes.setdefault((kind, *values), new)
        self.arguments[argument] = values
        return argument * const(factor) if factor > 1 else argument

    def _var(self, names: Sequence[Node], type: Any, _: Any) -> Node:
        return var(names[0].attr, type, _hull(names))

    def _sum(self, _: Any, constant: int, *terms: tuple[int, int]) -> Node:
        return combine([(self._made[number], factor) for number, factor in terms], constant)

    def _op(self, _: Any, op: Op, type: Any, *args: int) -> Node:
        return make(op, type, *self._all(args))

    def _load(
        self, loads: Sequence[Node], buffer: int, type: Any, limits: Range | None, *coords: int
    ) -> Node:
        limits = _hull(loads) if type.is_float() else limits
        return node(Op.LOAD, type, self._all(coords), ref=self._made[buffer], limits=limits)

    def _buffer(self, buffers: Sequence[Buffer], extents: Any, strides: Any, *rest: Any) -> Buffer:
        offset, size = self._all(rest[:2])
        made = replace(
            buffers[0], extents=[*self._all(extents)], strides=[*self._all(strides)], offset=offset, size=size
        )
        self.arguments[made] = buffers
        return made

    def _for(self, loops: Sequence[For], extent: int, longest: int, index: int, body: Any, _: Any) -> For:
        made = self._made
        return replace(
            loops[0], var=made[index], extent=made[extent], longest=made[longest], body=self._all(body)
        )

    def _let(self, _: Any, value: int, name: int, flags: Any) -> Let:
        return Let(self._made[name], self._made[value])

    def _if(self, ifs: Sequence[If], condition: int, body: Any, otherwise: Any, flags: Any) -> If:
        return replace(
            ifs[0], condition=self._made[condition], body=self._all(body), otherwise=self._all(otherwise)
        )

    def _store(self, stores: Sequence[Store], buffer: int, coords: Any, *rest: Any) -> Store:
        value, predicate = self._all(rest[:2])
        return replace(
            stores[0], buffer=self._made[buffer], coords=self._all(coords), value=value, predicate=predicate
        )

    def _allocate(self, _: Any, buffer: int, size: int, flags: Any) -> Allocate:
        return Allocate(self._made[buffer], self._made[size])

    def _free(self, _: Any, buffer: int, flags: Any) -> Free:
        return Free(self._made[buffer])
