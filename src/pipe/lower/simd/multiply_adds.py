"""Pairs the narrow products in a sum, as in a colour matrix, for x86's multiply-and-add of words."""

from __future__ import annotations

import operator
from collections import Counter
from dataclasses import replace
from functools import reduce

from pipe.ir.node import Node, Rewriter, const, is_const, node, with_args
from pipe.ir.ops import Op
from pipe.ir.ranges import fits
from pipe.ir.simplify import cast
from pipe.ir.types import I16, I32, U32, with_lanes
from pipe.lower.context import PassContext
from pipe.lower.program import Kernel, map_nodes, nodes_in
from pipe.lower.simd.wide_access import interleave
from pipe.transforms.reassociate import signed_terms

_FEWEST_LANES = 8


def _is_sum(value: Node) -> bool:
    type = value.type
    is_vector = type.lanes >= _FEWEST_LANES and type.lanes.bit_count() == 1
    return value.op in (Op.ADD, Op.SUB) and is_vector and with_lanes(type, 1) in (I32, U32)


def _factors(term: Node, sign: int) -> tuple[Node, Node] | None:
    """Gives a value and its constant weight as words, if the value was no wider than that to begin with."""
    if term.op != Op.MUL:
        return None
    value, weight = term.args
    if value.op != Op.CAST or value.args[0].type.width > 16 or value.args[0].type.is_float():
        return None
    if is_const(weight) and fits(value.range, I16) and fits((sign * weight.attr,) * 2, I16):
        return cast(I16, value), const(sign * weight.attr, with_lanes(I16, term.type.lanes))
    return None


def pair_products(kernel: Kernel, context: PassContext) -> Kernel:
    if {"sse2", "avx2"}.isdisjoint(context.machine.cpu.features):
        return kernel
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
