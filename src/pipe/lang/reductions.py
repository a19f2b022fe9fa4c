"""Reductions written inside an expression. Each makes a Func of its own."""

from __future__ import annotations

import operator
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any

from pipe.errors import DefinitionError
from pipe.ir.node import Node, Rewriter, const, node, walk, with_args
from pipe.ir.ops import Op
from pipe.ir.types import Type
from pipe.lang import functions
from pipe.lang.definitions import add_pure_definition, add_update
from pipe.lang.expr import Expr, Tuple, made_up_coordinate, to_node
from pipe.lang.func import Func
from pipe.lang.rdom import Domain, RDom, RVar, domains_in


def _named(args: tuple[Any, ...], name: str | None) -> tuple[Any, ...]:
    return args if name is None else (*args, name)


def _parse(kind: str, args: tuple[Any, ...]) -> tuple[Domain, Node, Func]:
    """Sorts out the arguments of a reduction, which are `([rdom,] expr[, name or Func])`."""
    func = Func(kind)
    if args and isinstance(args[-1], str | Func):
        func, args = Func(args[-1]) if isinstance(args[-1], str) else args[-1], args[:-1]
    if func.defined() or not (len(args) == 1 or (len(args) == 2 and isinstance(args[0], RDom))):
        raise DefinitionError(
            f"write pipe.{kind}(expr) or pipe.{kind}(rdom, expr), then a name or a new Func if you like"
        )
    if isinstance(args[-1], list | Generator):
        raise DefinitionError(
            f"pipe.{kind} reduces one Expr over an RDom; for several Exprs, use Python's own sum or "
            "math.prod, or pipe.min or pipe.max"
        )
    term = to_node(args[-1])
    domains = [args[0]._domain] if len(args) == 2 else domains_in([term])
    if len(domains) != 1:
        raise DefinitionError(
            f"the expression in pipe.{kind} uses {len(domains)} RDoms; say which to reduce over: "
            f"pipe.{kind}(rdom, expr)"
        )
    return domains[0], term, func


def _reduce(
    domain: Domain, term: Node, func: Func, start: list[Node], step: Callable[[Any, Expr, list[Expr]], Any]
) -> Any:
    """Defines `func` over the variables that the reduction leaves free, and reads it at them."""
    leaves = walk([term, domain.predicate])
    free = [leaf for leaf in leaves if leaf.op == Op.VAR or (leaf.op == Op.RVAR and leaf.ref is not domain)]
    # The first index of a read is the dense one in memory, so the Func's dimensions follow the reads'.
    place = {
        leaf: i
        for read in leaves
        if read.op == Op.CALL
        for i, arg in enumerate(read.args)
        for leaf in walk([arg])
    }
    free.sort(key=lambda leaf: place.get(leaf, len(place)))
    own = {
        leaf: leaf if leaf.op == Op.VAR else made_up_coordinate(f"_r{i}", free) for i, leaf in enumerate(free)
    }
    inner = replace(domain)

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        return (
            node(Op.RVAR, old.type, attr=old.attr, ref=inner)
            if old.ref is domain
            else own.get(old, with_args(old, args))
        )

    localise = Rewriter(rule)
    inner.predicate = localise(domain.predicate)
    coords = list(own.values())
    add_pure_definition(func._stage, coords, list(map(Expr._wrap, start)))
    point: list[Expr] = [RVar._of_domain(inner, i) for i in range(len(inner.variables))]
    add_update(
        func._stage,
        coords,
        step(func[list(map(Expr._wrap, coords))], Expr._wrap(localise(term)), point),
        inner,
    )
    return func[list(map(Expr._wrap, free))]


def _fold(
    kind: str, args: tuple[Any, ...], start: Callable[[Type], float], op: Callable[[Any, Any], Any]
) -> Expr:
    domain, term, func = _parse(kind, args)
    if term.type.is_bool() and kind in ("sum", "product"):
        raise DefinitionError(
            f"a {kind} of Bools would wrap at once; cast first, as in pipe.{kind}(pipe.i32(condition))"
        )
    return Expr(
        _reduce(domain, term, func, [const(start(term.type), term.type)], lambda old, new, _: op(old, new))
    )


def _best(
    kind: str, args: tuple[Any, ...], worst: Callable[[Type], float], beats: Callable[[Any, Any], Any]
) -> Tuple:
    domain, term, func = _parse(kind, args)
    start = [*(axis.min for axis in domain.variables), const(worst(term.type), term.type)]

    def step(old: Tuple, new: Expr, point: list[Expr]) -> Any:
        return functions.select(beats(new, old[-1]), Tuple(*point, new), old)

    return Tuple(_reduce(domain, term, func, start, step))


def sum(*args: Any, name: str | None = None) -> Expr:
    """`sum([rdom,] expr)`: the sum over an RDom, in the type of the expression."""
    return _fold("sum", _named(args, name), lambda _: 0, operator.add)


def product(*args: Any, name: str | None = None) -> Expr:
    """`product([rdom,] expr)`: the product over an RDom, in the type of the expression."""
    return _fold("product", _named(args, name), lambda _: 1, operator.mul)


def minimum(*args: Any, name: str | None = None) -> Expr:
    """`minimum([rdom,] expr)`: the least value over an RDom."""
    return _fold("minimum", _named(args, name), Type.max, lambda old, new: functions.min(new, old))


def maximum(*args: Any, name: str | None = None) -> Expr:
    """`maximum([rdom,] expr)`: the greatest value over an RDom."""
    return _fold("maximum", _named(args, name), Type.min, lambda old, new: functions.max(new, old))


def argmin(*args: Any, name: str | None = None) -> Tuple:
    """`argmin([rdom,] expr)`: the coordinates of the first least value, then that value."""
    return _best("argmin", _named(args, name), Type.max, operator.lt)


def argmax(*args: Any, name: str | None = None) -> Tuple:
    """`argmax([rdom,] expr)`: the coordinates of the first greatest value, then that value."""
    return _best("argmax", _named(args, name), Type.min, operator.gt)
