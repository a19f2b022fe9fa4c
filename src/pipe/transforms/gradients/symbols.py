"""Takes expressions as the user wrote them to the algebra of indices, and the results back.

Gradients are ordinary stages, which are made before any snapshot. So their regions must be written in terms
of the user's own images and Params.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Key
from pipe.analysis.guards import compares_a_var
from pipe.analysis.indices import IndexConverter
from pipe.analysis.inequalities import proves_at_most
from pipe.analysis.intervals import Intervals
from pipe.analysis.regions import Interval
from pipe.graph.inputs import Image, array_axes
from pipe.graph.pipeline import Pipeline, producers_first
from pipe.graph.stage import Stage, call, coordinate
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import Node, Rewriter, const, is_const, node, walk
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.ranges import COORDINATES, fits
from pipe.ir.simplify import cast, clamp, compare, make, remake
from pipe.ir.types import I32, I64, INDEX

Spans = Mapping[str, Interval]
"""The interval that each loop variable runs over, innermost loop first."""

_TYPICAL_EXTENT = 1 << 10
_WILD = 1 << 20


def variables(*values: Node) -> set[str]:
    return {name for value in values for name in value.free if isinstance(name, str)}


def conjuncts(condition: Node) -> list[Node]:
    """Lists the conditions that `&` joins."""
    joins = walk([condition], lambda part: part.op == Op.AND)
    parts = [arg for join in joins for arg in join.args if arg.op != Op.AND]
    return list(dict.fromkeys(parts)) or [condition]


def contains(outer: Interval, inner: Interval) -> bool:
    """Whether one interval provably holds another."""
    return proves_at_most(outer.low, inner.low) and proves_at_most(inner.high, outer.high)


def as_written(value: Node, leaves: Mapping[Key, Node]) -> Node:
    """Rewrites indices as Int(32)s, and a call's arguments as the Params and sizes in `leaves`."""
    magnitudes: dict[Node, int] = {}

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == Op.CALL:
            return call(old.ref, [cast(I32, arg) for arg in args], old.attr)
        if old.op in (Op.VAR, Op.ARG):
            return coordinate(old.attr) if old.op == Op.VAR else leaves[old.attr]
        indices = [new for arg, new in zip(old.args, args) if arg.type is INDEX]
        if old.type is not INDEX and not indices:
            return node(old.op, old.type, args, old.attr, old.ref)
        sizes = [magnitudes.get(arg, _TYPICAL_EXTENT) for arg in old.args]
        if old.op == Op.SUM:
            size = sum(abs(factor) * each for factor, each in zip(old.attr[0], sizes)) + abs(old.attr[1])
        else:
            size = abs(old.attr) if is_const(old) else sizes[0] * sizes[1] if old.op == Op.MUL else max(sizes)
        magnitudes[old] = size
        # Bounds that stand for "anything" must not wrap.
        is_wide = size > I32.high or any(each.type is I64 for each in indices)
        type = I64 if is_wide or (old.op == Op.CAST and not fits(args[0].range, I32)) else I32
        if is_const(old):
            return const(old.attr, type)
        args = tuple(cast(type, new) if arg.type is INDEX else new for arg, new in zip(old.args, args))
        if old.op != Op.SUM:
            return make(old.op, type if old.type is INDEX else old.type, *args)
        total = const(0, type)
        for factor, arg in sorted(zip(old.attr[0], args), key=lambda term: term[0] < 0):
            total = total + arg * factor if factor > 0 else total - arg * -factor
        offset: int = old.attr[1]
        return total + offset if offset >= 0 else total - -offset

    written: Node = Rewriter(rule)(value)
    return cast(I32, clamp(written, *COORDINATES)) if value.type is INDEX else written


class Symbols(Analysis):
    """An Analysis of the user's own stages, each of which is converted when it is first read."""

    def __init__(self) -> None:
        self._arguments: dict[Node, Node] = {}
        self._leaves: dict[Key, Node] = {}
        self._typical: dict[Key, Any] = {}
        self._written: dict[Node, Node] = {}
        self.assumptions: dict[Node, Image] = {}
        """What was taken from the images' promised bounds, which the user could still change."""
        self.padded: dict[Hashable, Stage] = {}
        """The stages that extend an adjoint with zeros."""
        self._to_index, self.converted = IndexConverter(), Rewriter(self._converted)
        super().__init__(Pipeline((), (), (), (), "image"))

    def index(self, coord: Node) -> Node:
        return self._to_index(self.converted(coord))

    def decided(self, condition: Node) -> Node:
        """Folds the comparisons of coordinates that algebra settles, such as `2 * x % 2 == 0`."""

        def rule(old: Node, args: tuple[Node, ...]) -> Node:
            if old.op in COMPARISONS and args[0].type is I32:
                known = compare(old.op, *map(self.index, args))
                return known if is_const(known) else old
            return remake(old, args)

        return Rewriter(rule, lambda part: part.type.is_bool())(condition)

    def span(self, low: Node, extent: Node) -> Interval:
        return Interval.starting(self.index(low), self.index(extent))

    def written(self, value: Node) -> Node:
        if value not in self._written:
            self._written[value] = as_written(value, self._leaves)
        return self._written[value]

    def intervals(self, spans: Spans) -> Intervals:
        def value_of_call(read: Node, at: Sequence[Interval]) -> Interval | None:
            source = self._copies.get(read.ref, read.ref)
            return self.value_of_call(call(source, read.args, read.attr), at)

        return Intervals(spans, value_of_call)

    def typical(self, value: Node) -> Any:
        """Estimates a value that is fixed for a call. Only the choice between right answers rests on it."""
        return Evaluator(self._typical)(value)

    def is_wild(self, span: Interval) -> bool:
        """Whether an interval is far too long to store anything over."""
        return bool(self.typical(span.extent) > _WILD) and not (
            is_const(span.extent) and self.typical(span.low) == 0 and self.typical(span.high) < I32.high
        )

    def _converted(self, old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == Op.CALL:
            if isinstance(old.ref, Stage):
                self._add(old.ref)
            read = self._call(old, list(map(self._to_index, args)))
            return call(old.ref, read.args, old.attr, read.limits)
        if old.op in COMPARISONS and args[0].type is I32 and len(args[0].free | args[1].free) == 1:
            a, b = map(self._to_index, args)
            if compares_a_var(a, b):
                return make(old.op, old.type, a, b)
        return self._simplified(old, args)

    def _add(self, stage: Stage) -> None:
        for each in producers_first([stage], lambda s: [] if s in self._copies else s.sources()):
            if each not in self._copies:
                self._copies[each] = each.copy()
                self._convert_stage(each)

    def _simplified(self, old: Node, args: Sequence[Node]) -> Node:
        if old.op not in (Op.PARAM, Op.SIZE, Op.AXES_ARE_REVERSED):
            return super()._simplified(old, args)
        if old not in self._arguments:
            self._arguments[old] = self._argument(old)
            if old.op == Op.SIZE and (known := _known_size(old)) is not None:
                self._arguments[old] = Rewriter(self._simplified)(known)
                self.assumptions[compare(Op.EQ, old, known)] = old.ref
        return self._arguments[old]

    def _argument(self, leaf: Node) -> Node:
        is_extent = leaf.op == Op.SIZE and leaf.attr[0] == "extent"
        key = "extent" if is_extent else "param", len(self._leaves)
        self._leaves[key] = leaf
        self._typical[key] = leaf.ref.typical if leaf.op == Op.PARAM else _TYPICAL_EXTENT * is_extent
        # An empty image has an empty gradient, so nothing is lost by supposing that it has pixels.
        if is_extent:
            return cast(I32, node(Op.ARG, INDEX, attr=key, limits=(1, I32.high)))
        return node(Op.ARG, leaf.type, attr=key)


def _known_size(size: Node) -> Node | None:
    """Gives an image's min or extent in simpler terms, if its data or a promise settles it."""
    image, (part, dimension) = size.ref, size.attr
    if not isinstance(image, Image) or part not in ("min", "extent"):
        return None
    if part == "extent" and image.data is not None and (image.axes or image.dimensions < 3):
        return const(image.data.shape[array_axes(image.dimensions, image.axes or "image")[dimension]], I32)
    if dimension not in image.bounds:
        return const(0, I32) if part == "min" else None
    promised = image.bounds[dimension][part == "extent"]
    return None if size in walk([promised]) else promised
