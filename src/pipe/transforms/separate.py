"""The rewrite behind `separate`: a reduction over a window takes one axis at a time.

If a term depends on `y` and `r.y` only through `y + r.y`, each row's part of the window is the same for all
of the windows that the row lies in.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from pipe.analysis.indices import IndexConverter
from pipe.analysis.reductions import as_reduction, identity_of
from pipe.graph.stage import Axis, Definition, Stage, call, coordinate, define, is_formula
from pipe.graph.verify import verify_stages
from pipe.ir.node import TRUE, Node, Rewriter, const, is_const, node, replaced, substitution, with_args
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.simplify import cast, maximum
from pipe.ir.types import I32, INDEX


class Separation(NamedTuple):
    """How an update's term is the product of `weights` and of a part that slides along with a Var."""

    op: Op
    rvar: str
    var: str
    sign: int
    """That of the RVar, beside the Var."""
    sliding: Node
    weights: tuple[Node, ...]
    """These depend on none of the other RVars."""


def _product(factors: Sequence[Node]) -> Node:
    return reduce(lambda a, b: node(Op.MUL, a.type, [a, b]), factors)


def _squares(value: Node) -> list[Node]:
    """Splits a multiple of a sum of squares into that multiple of each. Anything else stays whole."""
    varying = [arg for arg in value.args if arg.free]
    if value.op == Op.ADD and all(arg.op == Op.MUL and arg.args[0] is arg.args[1] for arg in value.args):
        return list(value.args)
    is_negated = value.op == Op.NEG or (value.op == Op.SUB and is_const(value.args[0], 0))
    is_scaled = value.type.is_float() and value.op in (Op.MUL, Op.CAST, Op.DIV)
    if (
        (is_negated or is_scaled)
        and len(varying) == 1
        and (value.op != Op.DIV or varying[0] is value.args[0])
    ):
        return [replaced(value, {varying[0]: part}) for part in _squares(varying[0])]
    return [value]


def _factors(term: Node, rvars: Set[str]) -> list[Node]:
    """Takes a product apart. A Gaussian of a distance is one too, even if a Func of weights holds it."""
    found, pending = [], [term]
    while pending:
        part = pending.pop()
        is_joint_weight = (
            len(used := {name for name in part.free if isinstance(name, str)}) > 1 and used <= rvars
        )
        if part.op == Op.MUL and part.args[0] is not part.args[1]:
            pending += part.args[::-1]
        elif part.op == Op.DIV and part.type.is_float() and _is_fixed(part.args[1]):
            pending.append(part.args[0])
            found.append(with_args(part, [const(1, part.type), part.args[1]]))
        elif is_joint_weight and part.op == Op.EXP:
            found += [with_args(part, [each]) for each in _squares(part.args[0])]
        elif is_joint_weight and part.op == Op.CALL and is_formula(part.ref):
            at = substitution(dict(zip(part.ref.vars, part.args)), simplifying=False)
            pending.append(at(part.ref.definitions[0].values[0]))
        else:
            found.append(part)
    return found


def _is_fixed(value: Node) -> bool:
    return not any(isinstance(name, str) for name in value.free)


def _slides(term: Node, var: str, rvar: str, sign: int) -> bool:
    """Whether a term is the same after one step forwards of the Var, and one back of the RVar."""
    to_index = IndexConverter()

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == Op.VAR:
            return cast(I32, coordinate(old.attr, INDEX))
        is_place = old.op == Op.CALL or (old.op in COMPARISONS and args[0].type is I32)
        return with_args(old, list(map(to_index, args)) if is_place else args)

    canonical = Rewriter(rule, lambda part: bool(part.free))
    moved = substitution({var: coordinate(var) + sign, rvar: coordinate(rvar) - 1}, simplifying=False)
    return canonical(term) is canonical(moved(term))


def as_separation(stage: Stage, number: int, rvar: str) -> Separation | None:
    update = stage.definitions[number]
    reduction = as_reduction(stage, update)
    if not (reduction and reduction.ops) or len(stage.types) > 1 or None in update.pure:
        return None
    if update.predicate is not TRUE or update.nest.steps or any(c.op != Op.VAR for c in update.coords):
        return None
    (op,), (term,), others = reduction.ops, reduction.terms, {axis.name for axis in update.domain} - {rvar}
    factors = _factors(term, others | {rvar}) if op == Op.ADD else [term]
    for var, sign in ((str(var), sign) for var in update.pure for sign in (1, -1)):
        sliding = [factor for factor in factors if _slides(factor, var, rvar, sign)]
        weights = tuple(factor for factor in factors if factor not in sliding)
        if any(rvar in each.free for each in sliding) and all(others.isdisjoint(w.free) for w in weights):
            return Separation(op, rvar, var, sign, _product(sliding), weights)
    return None


def _part(stage: Stage, update: Definition, found: Separation, term: Node, domain: Sequence[Axis]) -> Stage:
    """Makes the stage that reduces a term over a domain, which may have no axis."""
    part, point = Stage(stage.name_for("part", "separate")), [c for c in update.coords if c.attr in term.free]
    start = identity_of(found.op, term.type) if domain else term
    part.definitions.append(define(part, point, [start], location=update.location))
    if domain:
        part.definitions.append(_combining(part, replace(update, coords=tuple(point)), found, term, *domain))
    return part


def _combining(stage: Stage, like: Definition, found: Separation, term: Node, *domain: Axis) -> Definition:
    # The term comes first, so that a minimum or a maximum skips a NaN.
    step = node(found.op, term.type, [term, call(stage, like.coords)])
    return define(stage, like.coords, [step], domain, location=like.location)


def _read(part: Stage, found: Separation, offset: Node) -> Node:
    moved = node(Op.ADD if found.sign > 0 else Op.SUB, I32, [coordinate(found.var), offset])
    return call(part, [moved if name == found.var else coordinate(name) for name in part.vars])


def separate(stage: Stage, number: int, found: Separation) -> Stage:
    """Leaves an update with one RVar. The new stage, which is returned, reduces over the others."""
    update = stage.definitions[number]
    own, others = ([a for a in update.domain if (a.name == found.rvar) == is_own] for is_own in (True, False))
    at_zero = substitution({found.rvar: const(0, I32)}, simplifying=False)
    part = _part(stage, update, found, at_zero(found.sliding), others)
    term = _product([*found.weights, _read(part, found, coordinate(found.rvar))])
    stage.definitions[number] = _combining(stage, update, found, term, *own)
    verify_stages([part, stage], "separate")
    return part


def in_blocks(stage: Stage, number: int, found: Separation, size: int) -> Stage:
    """Takes an update's only RVar `size` steps at a time, from the returned stage, which has such runs."""
    update, (axis,) = stage.definitions[number], stage.definitions[number].domain
    count, one = maximum(axis.extent, 0), Axis(axis.name, const(0, I32), const(size, I32))
    part = _part(stage, update, found, found.sliding, [one])
    place = axis.min + coordinate(axis.name) * size
    blocks = _combining(stage, update, found, _read(part, found, place), one._replace(extent=count // size))
    rest = Axis(axis.name, axis.min + count // size * size, count % size)
    left = [] if is_const(rest.extent, 0) else [_combining(stage, update, found, found.sliding, rest)]
    stage.definitions[number : number + 1] = [blocks, *left]
    verify_stages([part, stage], "separate")
    return part
