"""Turns Int(32) coordinates into indices, which do not wrap, where a check before the run justifies it."""

from __future__ import annotations

from pipe.ir.node import Node, const, is_const, walk
from pipe.ir.ops import Op
from pipe.ir.ranges import fits
from pipe.ir.simplify import cast, make
from pipe.ir.types import I32, INDEX

_TYPICAL = 1 << 12
"""The size assumed of a Var, an extent or a Param, only to tell coordinates from hashes and raw data."""
_ARITHMETIC = frozenset(
    (Op.ADD, Op.SUB, Op.NEG, Op.MUL, Op.DIV, Op.MOD, Op.MIN, Op.MAX, Op.SELECT, Op.SHL, Op.SHR)
)


def _is_arithmetic(value: Node) -> bool:
    if value.op in (Op.SHL, Op.SHR):
        return value.type is I32 and is_const(value.args[1]) and 0 <= value.args[1].attr < 31
    return value.type is I32 and value.op in _ARITHMETIC


class IndexConverter:
    """Converts the coordinates of one definition."""

    def __init__(self) -> None:
        self.unwrapped: dict[Node, None] = {}
        """The intermediate results that must fit in Int(32) for the conversion to be right."""
        self._done: dict[Node, tuple[Node, int]] = {}

    def __call__(self, coordinate: Node) -> Node:
        for value in walk([coordinate], lambda n: n not in self._done and _is_arithmetic(n)):
            self._done[value] = self._convert(value)
        return self._converted(coordinate)[0]

    def must_fit(self, *indices: Node) -> None:
        """Records indices that an entry check must keep within Int(32)."""
        for index in indices:
            if index.op in (Op.SUM, Op.MUL, Op.DIV) and not fits(index.range, I32):
                self.unwrapped[index] = None

    def _converted(self, value: Node) -> tuple[Node, int]:
        """Gives a value as an index, and an estimate of its magnitude."""
        if value in self._done:
            return self._done[value]
        if value.op == Op.CAST and value.args[0].type is INDEX:
            return value.args[0], _TYPICAL
        largest = max(-value.range[0], value.range[1])
        return cast(INDEX, value), largest if value.free or is_const(value) else min(largest, _TYPICAL)

    def _size_in_clamp(self, clamp: Node, operand: Node) -> int:
        """Between two limits, a value of any size is as small as they are. Its sign may stand for one."""
        is_other_half = operand.op in (Op.MIN, Op.MAX) and operand.op != clamp.op and operand.type is I32
        has_sign = operand.range[0] >= 0 if clamp.op == Op.MIN else operand.range[1] <= 0
        limits = (*operand.args * is_other_half, *clamp.args * has_sign)
        return min(self._converted(each)[1] for each in (operand, *limits))

    def _convert(self, value: Node) -> tuple[Node, int]:
        op, condition = value.op, value.args[:1] if value.op == Op.SELECT else ()
        operands, sizes = map(list, zip(*map(self._converted, value.args[len(condition) :])))
        if op in (Op.SHL, Op.SHR):
            op, sizes[1] = Op.MUL if op == Op.SHL else Op.DIV, 1 << operands[1].attr
            operands[1] = const(sizes[1])
        if op in (Op.MIN, Op.MAX):
            sizes = [self._size_in_clamp(value, arg) for arg in value.args]
        size = sizes[0] * sizes[1] if op == Op.MUL else sum(sizes) if op in (Op.ADD, Op.SUB) else max(sizes)
        size = min(size, max(-value.range[0], value.range[1])) if op not in (Op.ADD, Op.SUB, Op.MUL) else size
        if (
            op in (Op.ADD, Op.SUB, Op.NEG, Op.MUL, Op.DIV)
            and size > I32.high
            and not (op == Op.DIV and is_const(operands[1]))
        ):
            return cast(INDEX, value), -I32.low
        if op in (Op.DIV, Op.MOD, Op.MIN, Op.MAX, Op.SELECT):
            self.must_fit(*operands)
        return make(op, INDEX, *condition, *operands), sizes[1] if op == Op.MOD else size
