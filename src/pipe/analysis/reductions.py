"""Recognises the updates that are associative, which `rfactor` and atomics can run in parallel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from pipe.graph.stage import Definition, Stage, call
from pipe.ir.node import TRUE, Node, const, node
from pipe.ir.ops import Op
from pipe.ir.types import BOOL, Type


@dataclass(frozen=True)
class Reduction:
    """An associative update: `stage[coords] = combine(stage[coords], terms)`, with no read of it in terms."""

    terms: tuple[Node, ...]
    identity: tuple[Node, ...]
    combine: Callable[[Sequence[Node], Sequence[Node]], list[Node]]
    ops: tuple[Op, ...] | None
    """The commutative op of each value. None for argmin and argmax, where the first of equals wins."""


def identity_of(op: Op, type: Type) -> Node:
    """Returns the constant that an associative op can combine with any value without changing it."""
    assert op.info.identity is not None
    return const(op.info.identity(type), type)


def operand_of(stage: Stage, value: Node, own: Node) -> tuple[Op, Node] | None:
    """Gives the associative `op` and the `term` such that `value` is `own op term`, or None."""
    op = Op.ADD if value.op == Op.SUB else value.op
    terms = []
    while value is not own:
        if op.info.identity is None or (value.op != op and (value.op, op) != (Op.SUB, Op.ADD)):
            return None
        chain, other = value.args if value.op == Op.SUB or stage in value.args[0].free else value.args[::-1]
        if stage in other.free:
            return None
        terms.append(node(Op.NEG, other.type, [other]) if value.op == Op.SUB else other)
        value = chain
    return (op, reduce(lambda a, b: node(op, a.type, [a, b]), terms[::-1])) if terms else None


def _best_so_far(stage: Stage, values: Sequence[Node], own: Sequence[Node]) -> Reduction | None:
    """Matches an argmin, `select(term < own, terms, own)`, or the argmax that mirrors it."""
    condition = values[0].args[0] if values[0].op == Op.SELECT else TRUE
    if condition.op != Op.LT or any(
        v.op != Op.SELECT or v.args[::2] != (condition, o) or stage in v.args[1].free
        for v, o in zip(values, own)
    ):
        return None
    terms = tuple(value.args[1] for value in values)
    for key, (term, best) in enumerate(zip(terms, own)):
        if condition.args in ((term, best), (best, term)):
            step = 1 if condition.args[0] is term else -1

            def combine(
                old: Sequence[Node], new: Sequence[Node], key: int = key, step: int = step
            ) -> list[Node]:
                better = node(Op.LT, BOOL, [new[key], old[key]][::step])
                return [node(Op.SELECT, o.type, [better, n, o]) for o, n in zip(old, new)]

            worst = const(term.type.high if step == 1 else term.type.low, term.type)
            identity = tuple(worst if i == key else const(0, t.type) for i, t in enumerate(terms))
            return Reduction(terms, identity, combine, None)
    return None


def as_reduction(stage: Stage, update: Definition) -> Reduction | None:
    """Gives an update as a Reduction, or None if it is not provably one."""
    if any(stage in root.free for root in (*update.coords, update.predicate)):
        return None
    own = [call(stage, update.coords, i) for i in range(len(update.values))]
    parts = [part for value, mine in zip(update.values, own) if (part := operand_of(stage, value, mine))]
    if len(parts) < len(own):
        return _best_so_far(stage, update.values, own)
    ops, terms = zip(*parts)
    identity = tuple(identity_of(op, term.type) for op, term in parts)
    return Reduction(
        terms, identity, lambda old, new: [node(op, a.type, [a, b]) for op, a, b in zip(ops, old, new)], ops
    )
