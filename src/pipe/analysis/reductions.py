"""Recognises the updates that are associative, which `rfactor` and atomics can run in parallel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from pipe.graph.stage import Definition, Stage, call
from pipe.graph.uses import both
from pipe.ir.node import FALSE, TRUE, Node, const, node, with_args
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
    if update.keeps_order or any(stage in root.free for root in (*update.coords, update.predicate)):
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


def _taken_if(value: Node, own: Node) -> tuple[Node, Node] | None:
    """Gives the comparison and the term such that a value is `select(comparison, term, own)`, or None."""
    if value.op != Op.SELECT or value.args[0].op not in (Op.LT, Op.LE):
        return None
    test, a, b = value.args
    if b is own:
        return test, a
    # A float's comparison has no opposite, because of NaN.
    if a is own and not test.args[0].type.is_float():
        return node(Op.LE if test.op == Op.LT else Op.LT, BOOL, test.args[::-1]), b
    return None


def respelled(stage: Stage, update: Definition) -> Definition:
    """Rewrites the rarer ways to write an associative update into those that `as_factorable` knows.

    They are a `select` for `min` or `max`, a value that stays as it is, and an argmin that uses `min`.
    """
    own = [call(stage, update.coords, i) for i in range(len(update.values))]
    choices = list(map(_taken_if, update.values, own))

    def by_itself(value: Node, mine: Node, choice: tuple[Node, Node] | None) -> Node:
        if value is mine:
            op = Op.MUL if value.type.is_float() else Op.OR
            return node(op, value.type, [mine, identity_of(op, value.type)])
        if choice and set(choice[0].args) == {mine, choice[1]} and not value.type.is_float():
            return node(Op.MAX if choice[0].args[0] is mine else Op.MIN, value.type, [mine, choice[1]])
        return value

    def as_a_search(value: Node, mine: Node, choice: tuple[Node, Node] | None) -> Node:
        test = next((each[0] for each in choices if each), TRUE)
        if value.op in (Op.MIN, Op.MAX) and set(value.args) == set(test.args):
            term = test.args[value.op == Op.MAX]
            choice = None if term is mine else (test, term)
        return node(Op.SELECT, value.type, [*choice, mine]) if choice else value

    spellings = (
        replace(update, values=tuple(map(way, update.values, own, choices)))
        for way in (by_itself, as_a_search)
    )
    return next((each for each in (update, *spellings) if as_factorable(stage, each)), update)


def as_factorable(stage: Stage, update: Definition) -> Reduction | None:
    """Like `as_reduction`, but it also takes an argmin or an argmax in which the last of equals wins.

    That has no identity, so its Reduction has one more value: whether any step has been taken.
    """
    test = update.values[0].args[0] if update.values[0].op == Op.SELECT else TRUE
    if test.op != Op.LE:
        return as_reduction(stage, update)
    strictly = node(Op.LT, BOOL, test.args)
    values = (with_args(v, [strictly, *v.args[1:]]) if v.args[:1] == (test,) else v for v in update.values)
    first_wins = as_reduction(stage, replace(update, values=tuple(values)))
    if first_wins is None:
        return None

    def combine(old: Sequence[Node], new: Sequence[Node]) -> list[Node]:
        better = first_wins.combine(old[: len(update.values)], new)[0].args[0]
        taken = both(new[-1], node(Op.LE, BOOL, better.args))
        return [node(Op.SELECT, o.type, [taken, n, o]) for o, n in zip(old, new)]

    return Reduction((*first_wins.terms, TRUE), (*first_wins.identity, FALSE), combine, None)
