"""Differentiates one expression with respect to the reads and the Params in it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import takewhile
from typing import NamedTuple

from pipe.ir.derivative_rules import Partial
from pipe.ir.node import FALSE, TRUE, Node, const, walk
from pipe.ir.ops import Op
from pipe.ir.ranges import ANY_FLOAT
from pipe.ir.simplify import cast, compare, select
from pipe.ir.types import Type
from pipe.transforms.gradients.stages import total

LEAVES = (Op.CALL, Op.PARAM)


class Slope(NamedTuple):
    """A derivative: the product of `factors` where `when` holds, and exactly 0 elsewhere.

    The condition is kept apart, so that a factor that is NaN where it fails does no harm.
    """

    factors: tuple[Node, ...] = ()
    when: Node = TRUE
    choices: frozenset[Node] = frozenset()
    """The conditions of the `select`s on the way."""

    def product(self, type: Type) -> Node:
        return reduce(lambda a, b: a * cast(type, b), self.factors, const(1, type))

    def then(self, other: Slope) -> Slope:
        return Slope(self.factors + other.factors, self.when & other.when, self.choices | other.choices)


def merged(slopes: Sequence[Slope], type: Type, keeps_condition: bool = True) -> Slope:
    """Adds up slopes. Without `keeps_condition`, the sum may be a plain 0 where none of them holds."""
    if len(slopes) == 1:
        return slopes[0]
    choices = frozenset().union(*(slope.choices for slope in slopes))
    shared = len(list(takewhile(lambda each: len(set(each)) == 1, zip(*(slope.factors for slope in slopes)))))
    common, by_condition = slopes[0].factors[:shared], defaultdict(list)
    for slope in slopes:
        by_condition[slope.when].append(Slope(slope.factors[shared:]).product(type))
    if len(by_condition) == 1:
        return Slope((*common, total(by_condition[slopes[0].when], type)), slopes[0].when, choices)
    value = total((select(when, total(parts, type), 0) for when, parts in by_condition.items()), type)
    keeps_condition = keeps_condition or any(map(may_be_nan, common))
    return Slope((*common, value), reduce(Node.__or__, by_condition) if keeps_condition else TRUE, choices)


def may_be_nan(value: Node) -> bool:
    return value.range == ANY_FLOAT


def weighted(adjoint: Node, factor: Node, absorbs_nan: bool) -> Node:
    """Multiplies an adjoint by a factor. With `absorbs_nan`, 0 times an infinity or a NaN is 0.

    It tests the product and not the adjoint alone, which would lose second derivatives wherever that is 0.
    """
    product = adjoint * factor
    if not absorbs_nan:
        return product
    return select(compare(Op.EQ, adjoint, 0) & compare(Op.NE, product, product), 0, product)


def _step(value: Node, partial: Partial) -> Slope:
    factor = partial.factor if isinstance(partial.factor, Node) else const(partial.factor, value.type)
    return Slope(
        () if factor is const(1, value.type) else (factor,),
        TRUE if partial.when is None else partial.when,
        frozenset(value.args[:1] if value.op == Op.SELECT else ()),
    )


def slopes_of(root: Node, is_wanted: Callable[[Node], bool]) -> dict[Node, list[Slope]]:
    """Gives, for each wanted read or Param, the derivative of `root` through each op that uses it."""
    steps: dict[Node, list[tuple[Node, Slope]]] = {}
    scales_by_nan: set[Node] = set()
    for value in walk([root], lambda part: part.type.is_float()):
        rule = value.op.info.derivative
        if value.op in LEAVES and is_wanted(value):
            steps[value] = []
        elif rule and any(arg in steps for arg in value.args):
            found = [(p.operand, _step(value, p)) for p in rule(value, *value.args) if p.operand in steps]
            if found:
                steps[value] = found
            if any(operand in scales_by_nan or any(map(may_be_nan, s.factors)) for operand, s in found):
                scales_by_nan.add(value)
    slopes: dict[Node, list[Slope]] = defaultdict(list, {root: [Slope()]} if root in steps else {})
    for value in reversed(steps):
        if value in slopes and value.op not in LEAVES:
            own = merged(slopes.pop(value), value.type, value in scales_by_nan)
            for operand, step in steps[value]:
                if (slope := own.then(step)).when is not FALSE:
                    slopes[operand].append(slope)
    return dict(slopes)
