"""Pairs the narrow products of a colour matrix or a quantised layer, for x86's multiply-and-add of words."""

from __future__ import annotations

import operator
from collections import Counter
from dataclasses import replace
from functools import reduce

from pipe.ir.node import TRUE, Node, Rewriter, const, is_const, node, substitution, with_args
from pipe.ir.ops import Op
from pipe.ir.ranges import fits
from pipe.ir.simplify import cast, compare, maximum
from pipe.ir.types import I16, I32, INDEX, U32, with_lanes
from pipe.lower.context import PassContext
from pipe.lower.program import (
    Block,
    For,
    Kernel,
    Statement,
    Store,
    assigned,
    map_nodes,
    nodes_in,
    rewrite,
    temporary,
    when,
)
from pipe.lower.simd.wide_access import interleave
from pipe.transforms.reassociate import signed_terms

_FEWEST_LANES = 8


def _is_sum(value: Node) -> bool:
    type = value.type
    is_vector = type.lanes >= _FEWEST_LANES and type.lanes.bit_count() == 1
    return value.op in (Op.ADD, Op.SUB) and is_vector and with_lanes(type, 1) in (I32, U32)


def _is_a_word(value: Node) -> bool:
    """Whether a value fits in Int(16), and was no wider than that to begin with."""
    narrow = value.args[0] if value.op == Op.BROADCAST else value
    narrow = narrow.args[0] if narrow.op == Op.CAST else narrow
    return narrow.type.width <= 16 and not narrow.type.is_float() and fits(value.range, I16)


def _factors(term: Node, sign: int = 1) -> tuple[Node, Node] | None:
    """Gives the factors of a term as words."""
    product = term.args[0] if term.op == Op.CAST and not term.args[0].type.is_float() else term
    if product.op != Op.MUL:
        return None
    value, weight = sorted(product.args, key=lambda each: each.op in (Op.BROADCAST, Op.CONST))
    ends = [a * b for a in value.range for b in weight.range]
    wraps = product is not term and not fits((min(ends), max(ends)), product.type)
    if wraps or not _is_a_word(value):
        return None
    if is_const(weight) and fits((sign * weight.attr,) * 2, I16):
        return cast(I16, value), const(sign * weight.attr, with_lanes(I16, term.type.lanes))
    return (cast(I16, value), cast(I16, weight)) if sign > 0 and _is_a_word(weight) else None


def _two_steps_at_a_time(loop: Statement) -> Block:
    """Unrolls a loop that only adds one narrow product to each of its accumulators."""
    if not isinstance(loop, For) or loop.kind != "serial" or not loop.body:
        return (loop,)
    name, changing, stores = loop.var.attr, assigned(loop.body), []
    pair = temporary(f"{name} pair", INDEX, (0, loop.var.range[1] // 2))
    first, second = (substitution({name: 2 * pair + i}) for i in range(2))
    for store in loop.body:
        if not isinstance(store, Store) or store.atomic or store.predicate is not TRUE:
            return (loop,)
        own = [arg for arg in store.value.args if arg.ref is store.buffer and arg.args == store.coords]
        terms = [arg for arg in store.value.args if changing.isdisjoint(arg.free) and _factors(arg)]
        is_sum = _is_sum(store.value) and store.value.op == Op.ADD and len(own) == len(terms) == 1
        if not is_sum or store.coords[0].free:
            return (loop,)
        stores.append(replace(store, value=own[0] + first(terms[0]) + second(terms[0])))
    last = map_nodes(loop.body, substitution({name: loop.extent - 1}))
    pairs = replace(loop, var=pair, extent=loop.extent // 2, body=tuple(stores))
    return (pairs, *when(compare(Op.EQ, maximum(loop.extent, 0) % 2, 1), last))


def pair_products(kernel: Kernel, context: PassContext) -> Kernel:
    if {"sse2", "avx2"}.isdisjoint(context.machine.cpu.features):
        return kernel
    kernel = replace(kernel, body=rewrite(kernel.body, _two_steps_at_a_time))
    parts = nodes_in(kernel.body)
    uses = Counter(arg for part in parts for arg in part.args)
    absorbed = {
        arg for part in parts if _is_sum(part) for arg in part.args if _is_sum(arg) and uses[arg] == 1
    }

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        own = signed_terms(old, absorbed) if _is_sum(old) and old not in absorbed else []
        products = {i: found for i, (term, sign) in enumerate(own) if (found := _factors(paired(term), sign))}
        if len(products) < 2:
            return with_args(old, args)
        # In one order, so that sums of the same values share their interleaving.
        order = sorted(products, key=lambda i: products[i][0].order)[: len(products) // 2 * 2]
        dots = (
            node(
                Op.DOT, with_lanes(I32, old.type.lanes), list(map(interleave, zip(products[i], products[j])))
            )
            for i, j in zip(order[::2], order[1::2])
        )
        total: Node = reduce(operator.add, (cast(old.type, dot) for dot in dots))
        for term, sign in (each for i, each in enumerate(own) if i not in order):
            total = total + paired(term) if sign > 0 else total - paired(term)
        return total

    paired = Rewriter(rule, lambda value: value.type.lanes > 1)
    return replace(kernel, body=map_nodes(kernel.body, paired)) if any(map(_is_sum, parts)) else kernel
