"""The rewrite behind `separate`: a reduction over several RVars takes one at a time.

If a term depends on `y` and `r.y` only through a place such as `y + r.y`, each row's part of the window is
the same for all of the windows that the row lies in. The place may be `2 * y + r.y` in a shrinking, or just
`r.y` in a transform or a product of three matrices.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from pipe.analysis.indices import IndexConverter
from pipe.analysis.reductions import as_reduction, identity_of
from pipe.graph.stage import Axis, Definition, Stage, at_point, call, coordinate, define, is_formula
from pipe.graph.verify import verify_stages
from pipe.ir.node import TRUE, Node, Rewriter, const, is_const, node, replaced, substitution, walk, with_args
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.simplify import cast, maximum
from pipe.ir.types import I32, INDEX
from pipe.transforms.reassociate import signed_terms

_PLACE, _BASE = "$place", "$base"
_ZERO = const(0, I32)


class Place(NamedTuple):
    """The coordinate `base + sign * rvar`, whose base depends on no variable but `var`."""

    var: str
    rvar: str
    base: Node
    sign: int

    def at(self, step: Node) -> Node:
        return node(Op.ADD if self.sign > 0 else Op.SUB, I32, [self.base, step])

    def restated(self, term: Node, place: Node, base: Node, step: Node) -> Node:
        """Rewrites a term for another `base`, with the RVar `step` past where it would give `place`."""
        rvar = node(Op.SUB, I32, [place, base][:: self.sign]) + step
        moved = replaced(term, {self.base: base}) if self.base.free else term
        return substitution({self.rvar: rvar}, simplifying=False)(moved)


class Separation(NamedTuple):
    """How an update's term is the product of `weights` and of a part that moves only with a `place`."""

    op: Op
    place: Place
    sliding: Node
    weights: tuple[Node, ...]
    """These depend on none of the other RVars."""


def _product(factors: Sequence[Node]) -> Node:
    return reduce(lambda a, b: node(Op.MUL, a.type, [a, b]), factors)


def _additions(value: Node) -> set[Node]:
    return set(walk([value], lambda part: part.op == Op.ADD))


def _squares(value: Node) -> list[Node]:
    """Splits a multiple of a sum of squares into that multiple of each. Anything else stays whole."""
    varying = [arg for arg in value.args if arg.free]
    terms = [t for t, _ in signed_terms(value, sums)] if (sums := _additions(value)) else []
    if terms and all(term.op == Op.MUL and term.args[0] is term.args[1] for term in terms):
        return terms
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
            pending.append(at_point(part)(part.ref.definitions[0].values[0]))
        else:
            found.append(part)
    return found


def _is_fixed(value: Node) -> bool:
    return not any(isinstance(name, str) for name in value.free)


def _slides(term: Node, place: Place) -> bool:
    """Whether a term depends on a place's Var and RVar only through that place."""
    to_index = IndexConverter()

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == Op.VAR:
            return cast(I32, coordinate(old.attr, INDEX))
        is_place = old.op == Op.CALL or (old.op in COMPARISONS and args[0].type is I32)
        return with_args(old, list(map(to_index, args)) if is_place else args)

    base = coordinate(_BASE) if place.base.free else place.base
    restated = place.restated(term, coordinate(_PLACE), base, _ZERO)
    canonical = Rewriter(rule, lambda part: bool(part.free))(restated)
    return place.var not in restated.free and _BASE not in canonical.free


def _places(term: Node, update: Definition, rvar: str) -> Iterator[Place]:
    """Yields the places that a term may move with, plainest first."""
    names = [str(name) for name in update.pure if name in term.free]
    bases = {coordinate(name): name for name in names}
    for part in walk([term], lambda part: rvar in part.free):
        operands = part.args if part.type is I32 and part.op in (Op.ADD, Op.SUB) else ()
        bases |= {arg: name for arg in operands for name in names if arg.free == {name}}
    yield from (Place(name, rvar, base, sign) for base, name in bases.items() for sign in (1, -1))
    yield from (Place(name, rvar, _ZERO, 1) for name in names if len(update.domain) > 1)


def as_separation(stage: Stage, number: int, rvar: str) -> Separation | None:
    update = stage.definitions[number]
    reduction = as_reduction(stage, update)
    if not (reduction and reduction.ops) or len(stage.types) > 1 or None in update.pure:
        return None
    if update.predicate is not TRUE or update.nest.steps or any(c.op != Op.VAR for c in update.coords):
        return None
    (op,), (term,), others = reduction.ops, reduction.terms, {axis.name for axis in update.domain} - {rvar}
    factors = _factors(term, others | {rvar}) if op == Op.ADD else [term]
    for place in _places(term, update, rvar):
        sliding = [factor for factor in factors if _slides(factor, place)]
        weights = tuple(factor for factor in factors if factor not in sliding)
        if any(rvar in each.free for each in sliding) and all(others.isdisjoint(w.free) for w in weights):
            return Separation(op, place, _product(sliding), weights)
    return None


def _part(stage: Stage, update: Definition, found: Separation, step: Node, domain: Sequence[Axis]) -> Stage:
    """Makes the stage that reduces the sliding part over a domain, which may have no axis.

    Its Var stands for the place, from which it goes `step` further.
    """
    term = found.place.restated(found.sliding, coordinate(found.place.var), _ZERO, step)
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


def _read(part: Stage, place: Place, step: Node) -> Node:
    return call(part, [place.at(step) if name == place.var else coordinate(name) for name in part.vars])


def separate(stage: Stage, number: int, found: Separation) -> Stage:
    """Leaves an update with one RVar. The new stage, which is returned, reduces over the others."""
    update, rvar = stage.definitions[number], found.place.rvar
    own, others = ([a for a in update.domain if (a.name == rvar) == is_own] for is_own in (True, False))
    part = _part(stage, update, found, _ZERO, others)
    term = _product([*found.weights, _read(part, found.place, coordinate(rvar))])
    stage.definitions[number] = _combining(stage, update, found, term, *own)
    verify_stages([part, stage], "separate")
    return part


def in_blocks(stage: Stage, number: int, found: Separation, size: int) -> Stage:
    """Takes an update's only RVar `size` steps at a time, from the returned stage, which has such runs."""
    update, (axis,) = stage.definitions[number], stage.definitions[number].domain
    count, one = maximum(axis.extent, 0), Axis(axis.name, _ZERO, const(size, I32))
    part = _part(stage, update, found, coordinate(axis.name), [one])
    run = _read(part, found.place, axis.min + coordinate(axis.name) * size)
    blocks = _combining(stage, update, found, run, one._replace(extent=count // size))
    rest = Axis(axis.name, axis.min + count // size * size, count % size)
    left = [] if is_const(rest.extent, 0) else [_combining(stage, update, found, found.sliding, rest)]
    stage.definitions[number : number + 1] = [blocks, *left]
    verify_stages([part, stage], "separate")
    return part
