"""Bounds the points of a resampling that can read a given pixel.

An index such as `floor((x + 0.5) * scale)` stays near a straight line. The values of `x` that give one pixel
therefore lie in a short window, whose length the host can work out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pipe.analysis.intervals import Intervals
from pipe.graph.stage import Stage
from pipe.ir.node import Node, Rewriter, const, is_const, substitution, walk
from pipe.ir.ops import Op
from pipe.ir.simplify import cast, clamp, make, maximum, minimum, remake, select
from pipe.ir.types import F16, F32, I32, I64, INDEX
from pipe.transforms.gradients.symbols import Spans, Symbols, variables

ROUNDINGS = {Op.FLOOR: (-1, 0), Op.CEIL: (0, 1), Op.ROUND: (-0.5, 0.5), Op.TRUNC: (-1, 1)}
"""How far each op can move a value down and up."""
_WIDEST_BAND = 8
"""The most pixels or points, for each tap, that an index may stray from its line and still be gathered."""
_ZERO = const(0, F32)


def _abs(value: Node) -> Node:
    return make(Op.ABS, F32, value)


class _Band(NamedTuple):
    """A value lies between `slope * x + low` and `slope * x + high`."""

    slope: Node
    low: Node
    high: Node

    def plus(self, other: _Band) -> _Band:
        return _Band(*(b if a is _ZERO else a if b is _ZERO else a + b for a, b in zip(self, other)))

    def times(self, factor: Node) -> _Band:
        slope, *ends = (part if part is _ZERO else part * factor for part in self)
        return _Band(slope, minimum(*ends), maximum(*ends))

    def widened(self, down: float, up: float) -> _Band:
        return self.plus(_Band(_ZERO, const(down, F32), const(up, F32)))


def _band_of_op(value: Node, bands: Sequence[_Band]) -> _Band | None:
    op, first, last = value.op, bands[0], value.args[-1]
    if op == Op.SUM:
        found = _Band(_ZERO, _ZERO, _ZERO).widened(value.attr[1], value.attr[1])
        for band, factor in zip(bands, value.attr[0]):
            found = found.plus(band.times(const(factor, F32)))
        return found
    if op in (Op.ADD, Op.SUB):
        return first.plus(bands[1].times(const(1 if op == Op.ADD else -1, F32)))
    if op == Op.NEG:
        return first.times(const(-1, F32))
    if op == Op.MUL and not (value.args[0].free and last.free):
        return bands[1].times(first.low) if last.free else first.times(bands[1].low)
    if op == Op.DIV and not last.free:
        exact = first.times(const(1, F32) / bands[1].low)
        return exact if value.type.is_float() else exact.widened(-1, int(last.range[0] <= 0))
    if op in ROUNDINGS:
        return first.widened(*ROUNDINGS[op])
    if op == Op.CAST:
        truncates = last.type.is_float() and not value.type.is_float() and last.op not in ROUNDINGS
        return first.widened(-truncates, truncates)
    if op in (Op.AND, Op.OR, Op.XOR) and is_const(last):
        changed = ~last.attr if op == Op.AND else last.attr
        return first.widened(-changed, changed) if changed >= 0 else None
    if op == Op.SELECT and bands[1].slope is bands[2].slope:
        return _Band(
            bands[1].slope, minimum(bands[1].low, bands[2].low), maximum(bands[1].high, bands[2].high)
        )
    return None


def _band(index: Node, name: str, intervals: Intervals, farthest: Node) -> _Band | None:
    bands: dict[Node, _Band | None] = {}
    for value in walk([index]):
        operands = [band for arg in value.args if (band := bands[arg])]
        found = None
        if not value.free:
            found = _Band(_ZERO, cast(F32, value), cast(F32, value))
        elif value.op == Op.VAR and value.attr == name:
            found = _Band(const(1, F32), _ZERO, _ZERO)
        elif name in value.free and len(operands) == len(value.args):
            never_wraps = value.type.is_float() or value.type in (INDEX, I32, I64)
            if found := _band_of_op(value, operands) if never_wraps else None:
                # This covers the rounding of the op itself, and of the arithmetic here.
                size = _abs(found.slope) * farthest + maximum(_abs(found.low), _abs(found.high))
                error = size * (2.0**-9 if value.type is F16 else 2.0**-21)
                found = found.plus(_Band(_ZERO, -error, error))
        if found is None and (interval := intervals.of_value(value)):
            found = _Band(_ZERO, *(cast(F32, end) for end in interval))
        bands[value] = found
    return bands[index]


def _without_tables(symbols: Symbols, index: Node) -> Node | None:
    """Inlines the stages that an index reads. It gives None if the index depends on data."""

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if (
            old.op != Op.CALL
            or not isinstance(old.ref, Stage)
            or old.ref.updates
            or old.ref.is_opaque
            or old.ref.role
        ):
            return remake(old, args)
        value = symbols.converted(old.ref.definitions[0].values[old.attr])
        return substitution(dict(zip(old.ref.vars, args)))(inline(value))

    inline = Rewriter(rule)
    found = inline(index)
    return found if all(isinstance(name, str) for name in found.free) else None


def window(
    symbols: Symbols, index: Node, target: Node, name: str, spans: Spans, taps: int
) -> tuple[Node, Node] | None:
    """Gives the start and the length of the run of a variable outside which `index` is never `target`."""
    formula, span = _without_tables(symbols, index), spans[name]
    if formula is None or name not in variables(formula):
        return None
    farthest = maximum(*(_abs(cast(F32, end)) for end in span))
    band = _band(formula, name, symbols.intervals(spans), farthest)
    if band is None or band.slope is _ZERO:
        return None
    # A slope of 0 or NaN makes the window the whole span.
    length = (band.high - band.low) / _abs(band.slope)
    if not symbols.typical(minimum(length, band.high - band.low)) <= _WIDEST_BAND * taps:
        return None
    count = minimum(cast(INDEX, cast(I32, minimum(length, cast(F32, span.extent)))) + 1, span.extent)
    first = (cast(F32, target) - select(band.slope > 0, band.high, band.low)) * (const(1, F32) / band.slope)
    start = cast(INDEX, cast(I32, make(Op.CEIL, F32, first)))
    return clamp(start, span.low, span.high - count + 1), count
