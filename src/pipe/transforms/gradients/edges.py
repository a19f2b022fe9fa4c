"""The adjoints of clamps and edge rules, which fold what lies beyond an image's edges back onto it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pipe.analysis.indices import IndexConverter
from pipe.analysis.inequalities import proves_at_most, slacks, solve, upper_bound
from pipe.analysis.intervals import Intervals
from pipe.analysis.regions import Interval
from pipe.graph.stage import call, coordinate
from pipe.ir.linear import terms_of
from pipe.ir.node import Node, Rewriter, const, substitution
from pipe.ir.ops import Op
from pipe.ir.ranges import COORDINATES
from pipe.ir.simplify import compare, make, maximum, minimum, remake, select
from pipe.ir.types import I32, INDEX
from pipe.transforms.gradients.resampling import ROUNDINGS
from pipe.transforms.gradients.stages import (
    Adjoint,
    add_sum,
    axis_over,
    pure_coords,
    pure_stage,
    rvar_name,
    total,
    var_names,
    zeros,
)
from pipe.transforms.gradients.symbols import Symbols, conjuncts, contains

_PLACE = "$place"
_MOST_UNROLLED = 16
_ANYWHERE = Interval(*map(const, COORDINATES))


class EdgeRule(NamedTuple):
    """A map of coordinates that leaves those from `low` to `high` alone, and brings the rest among them."""

    low: Node | None
    high: Node | None
    outside: Node | None = None
    """Where the others go, in terms of `_PLACE`. Without it, they go to the nearer edge."""

    def reads(self, reach: Interval) -> Interval:
        """Widens an interval to all that folding it reads, if that is a fixed margin around the edges."""
        if self.low is None or self.high is None:
            return reach
        before, after = (max(upper_bound(each), 0) for each in (self.low - reach.low, reach.high - self.high))
        return Interval(
            self.low - before if before <= _MOST_UNROLLED else minimum(reach.low, self.low),
            self.high + after if after <= _MOST_UNROLLED else maximum(reach.high, self.high),
        )

    def only_where_needed(self, reach: Interval) -> EdgeRule | None:
        """Gives None if no coordinate in an interval is moved."""
        is_above = self.low is None or proves_at_most(self.low, reach.low)
        return None if is_above and (self.high is None or proves_at_most(reach.high, self.high)) else self


class _NeverWrapping(IndexConverter):
    """Takes all Int(32) arithmetic to indices, even on a value that might be huge."""

    def _converted(self, value: Node) -> tuple[Node, int]:
        index, size = super()._converted(value)
        return index, min(size, 1 << 12)


def _plain(index: Node) -> Node:
    """Brings an index's clamps and offsets out of its casts, so `floor(min(v, n))` is `min(floor(v), n)`."""

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == Op.CAST and old.type is INDEX and args[0].type is I32 and old.free:
            return _NeverWrapping()(args[0])
        keeps_order = old.op in ROUNDINGS or (old.op == Op.CAST and old.type is I32)
        is_clamp = keeps_order and args[0].op in (Op.MIN, Op.MAX) and args[0].type.is_float()
        if is_clamp and not all(arg.free for arg in args[0].args):
            return make(args[0].op, old.type, *(rule(old, (arg,)) for arg in args[0].args))
        return remake(old, args)

    return Rewriter(rule, lambda part: bool(part.free) and part.op != Op.CALL)(index)


def _unclamped(index: Node) -> tuple[Node, EdgeRule]:
    varying = [(atom, factor) for atom, factor in terms_of(index)[0].items() if atom.free]
    if len(varying) != 1 or varying[0][1] != 1 or (atom := varying[0][0]).op not in (Op.MIN, Op.MAX):
        return index, EdgeRule(None, None)
    limit, inner = sorted((arg + (index - atom) for arg in atom.args), key=lambda arg: bool(arg.free))
    if limit.free:
        return index, EdgeRule(None, None)
    inner, (low, high, _) = _unclamped(inner)
    if atom.op == Op.MIN:
        low, high = (
            None if low is None else minimum(low, limit),
            limit if high is None else minimum(high, limit),
        )
    else:
        low, high = (
            limit if low is None else maximum(low, limit),
            None if high is None else maximum(high, limit),
        )
    return inner, EdgeRule(low, high)


def _tested_span(condition: Node, name: str) -> Interval | None:
    """Gives the ends that a condition tests a variable against, if that is all that it does."""
    tests = [slacks(test) or [] for test in conjuncts(condition)]
    ends = dict(end for test in tests if len(test) == 1 for end in solve(test[0], name) or ())
    return Interval(ends["low"], ends["high"]) if len(tests) == len(ends) == 2 else None


def edge_rule_of(index: Node) -> tuple[Node, EdgeRule]:
    """Splits an index that does not wrap into an inner one and the rule over that, which may do nothing."""
    if index.op != Op.SELECT:
        return _unclamped(_plain(index))
    # A mirror or a repeat is `select(low <= v <= high, clamp(v, low, high), something within them)`.
    condition, inside, outside = index.args
    inner, rule = _unclamped(inside)
    if inner.op == Op.VAR and index.free == inner.free and (span := _tested_span(condition, inner.attr)):
        span, reach = span.hull(Interval(span.low, span.low)), Intervals({inner.attr: _ANYWHERE})(outside)
        if rule == EdgeRule(*span) and contains(span, reach):
            return inner, EdgeRule(*span, substitution({inner.attr: coordinate(_PLACE, INDEX)})(outside))
    return index, EdgeRule(None, None)


def _beyond(
    symbols: Symbols, adjoint: Adjoint, d: int, rule: EdgeRule, edge: Node, step: int, name: str
) -> Iterator[Node]:
    """Yields the terms that come from beyond one edge, where `step` leads outwards."""
    span, at = adjoint.box[d], pure_coords(len(adjoint.box))
    depth = upper_bound((span[step > 0] - edge) * step)
    is_at_edge = at[d] >= symbols.written(edge) if step > 0 else at[d] <= symbols.written(edge)

    def moved(place: Node) -> Node:
        assert rule.outside is not None
        return symbols.written(substitution({_PLACE: place})(rule.outside))

    def along(coord: Node) -> list[Node]:
        return [*at[:d], coord, *at[d + 1 :]]

    if depth <= _MOST_UNROLLED:
        # Written as a stencil, the fold fuses with its neighbours, and costs nothing away from the edge.
        places = [edge + step * i for i in range(1, depth + 1)]
        is_held = all(proves_at_most(span.low, p) and proves_at_most(p, span.high) for p in places)
        padded = set() if is_held else {d}
        if rule.outside is not None:
            for place in places:
                value = adjoint.read(symbols, along(symbols.written(place)), padded)
                yield select(compare(Op.EQ, at[d], moved(place)), value, 0)
        elif places:
            reads = (adjoint.read(symbols, along(at[d] + step * i), padded) for i in range(1, depth + 1))
            yield select(is_at_edge, total(reads, adjoint.type), 0)
        return
    low, high = (
        (maximum(span.low, edge + 1), span.high) if step > 0 else (span.low, minimum(span.high, edge - 1))
    )
    axis, r = axis_over(symbols, rvar_name(0), Interval(low, high)), coordinate(rvar_name(0))
    if rule.outside is not None:
        border = zeros(f"{name}_border", [adjoint.type], len(at))
        add_sum(border, along(moved(coordinate(axis.name, INDEX))), [adjoint.read(symbols, along(r))], [axis])
        yield call(border, at)
    else:
        border, others = zeros(f"{name}_border", [adjoint.type], len(at) - 1), pure_coords(len(at) - 1)
        add_sum(border, others, [adjoint.read(symbols, [*others[:d], r, *others[d:]])], [axis])
        yield select(is_at_edge, call(border, [*at[:d], *at[d + 1 :]]), 0)


def folded(symbols: Symbols, adjoint: Adjoint, d: int, rule: EdgeRule, name: str) -> Adjoint:
    """Takes the adjoint of an image under an edge rule in one dimension to that of the image itself."""
    (low, high, _), span = rule, adjoint.box[d]
    if low is None or high is None:
        limit = high if low is None else low
        assert limit is not None
        inside = (
            Interval(minimum(span.low, limit), limit)
            if low is None
            else Interval(limit, maximum(span.high, limit))
        )
    else:
        inside = Interval(low, high)
    box = (*adjoint.box[:d], inside, *adjoint.box[d + 1 :])
    name = f"{name}_folded_{var_names(len(box))[d]}"
    terms = [adjoint.over(symbols, box)]
    for edge, step in ((low, -1), (high, 1)):
        terms += () if edge is None else _beyond(symbols, adjoint, d, rule, edge, step, name)
    stage = pure_stage(name, [total(terms, adjoint.type)], var_names(len(box)))
    return Adjoint(stage, box, has_holes=adjoint.has_holes)
