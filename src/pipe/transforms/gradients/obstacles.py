"""Finds the ways from an input to the output along which a gradient would mislead."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum, auto

from pipe.errors import DefinitionError
from pipe.graph.stage import Definition, Stage
from pipe.ir.node import Node
from pipe.ir.ops import Op
from pipe.transforms.gradients.contributions import Variable


class _Way(Enum):
    """The worst that lies between a value and the output."""

    SMOOTH = auto()
    INTEGERS = auto()
    """The value is rounded to an integer, which is a step function."""
    BITS = auto()
    """A float's bits are computed on, so the slope is not 0, but no rule finds it."""
    KERNEL = auto()


_REASONS = {
    _Way.INTEGERS: "it reaches the output only through the integers in {!r}, whose slope is 0 everywhere; "
    "keep those values as floats",
    _Way.BITS: "{!r} works on the bits of a float, which have no derivative; write it with float functions",
    _Way.KERNEL: "{!r} is a hand-written kernel, which has no derivative; write that stage as a Func",
}

_Place = tuple[Stage, Definition]


def _operands(value: Node, way: _Way) -> Iterator[tuple[Node, _Way]]:
    """Yields the operands whose values flow into a node. An index or a test only chooses among values."""
    for arg in () if value.op == Op.CALL else value.args:
        if way in (_Way.BITS, _Way.KERNEL):
            if not (arg.type.is_bool() and value.type.is_float()):
                yield arg, way
        elif arg.type.is_bool():
            continue
        elif value.type.is_float() == arg.type.is_float():
            yield arg, way
        else:
            yield arg, _Way.BITS if value.op == Op.REINTERPRET else _Way.INTEGERS


class Obstacles:
    """For each input, Param and stage, the ways in which its values reach some outputs."""

    def __init__(self, outputs: Sequence[tuple[Stage, int]]) -> None:
        self._ways: dict[Variable, dict[_Way, _Place | None]] = {}
        self._pending: list[tuple[Node, _Way, _Place, _Place | None]] = []
        self._entered: set[tuple[Stage, int, _Way]] = set()
        self._nexts: dict[Stage, Stage] = {}
        seen: set[tuple[Node, _Way]] = set()
        for stage, index in outputs:
            self._reach(stage, index, _Way.SMOOTH, None)
        while self._pending:
            value, way, place, blamed = self._pending.pop()
            if (value, way) not in seen:
                seen.add((value, way))
                if value.op in (Op.CALL, Op.PARAM):
                    self._reach(value.ref, value.attr, way, blamed)
                for arg, onward in _operands(value, way):
                    # The stage to blame is the one that makes the integer.
                    rounds = way is _Way.INTEGERS and arg.type.is_float() and not value.type.is_float()
                    is_new = rounds or onward != way
                    self._pending.append((arg, onward, place, place if is_new else blamed))

    def _reach(self, source: Variable, index: int, way: _Way, blamed: _Place | None) -> None:
        self._ways.setdefault(source, {}).setdefault(way, blamed)
        if isinstance(source, Stage) and (source, index, way) not in self._entered:
            self._entered.add((source, index, way))
            if loop := source.iteration:
                self._nexts.update(zip(loop.states, loop.nexts))
            if source in self._nexts:
                self._reach(self._nexts[source], index, way, blamed)
            for definition in source.definitions:
                place = source, definition
                if source.extern:
                    self._pending += [(value, _Way.KERNEL, place, place) for value in definition.values]
                else:
                    self._pending.append((definition.values[index], way, place, blamed))

    def check(self, variable: Variable) -> None:
        """Raises a DefinitionError if the gradient would be wrong, or would be 0 only because of rounding."""
        ways = self._ways.get(variable, {})
        for way in (_Way.KERNEL, _Way.BITS, *[_Way.INTEGERS] * (_Way.SMOOTH not in ways)):
            if blamed := ways.get(way):
                stage, definition = blamed
                reason = _REASONS[way].format(stage.name)
                raise DefinitionError(f"{definition.location}: {variable.name!r} has no gradient: {reason}")
