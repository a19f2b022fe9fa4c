"""Unroll and jam: moves the vectorized loop of a tile outside the tile's unrolled loops.

The copies of the body then lie in one vector loop, where they share values, and where loads or stores that
are dense along an unrolled loop become a transpose in registers.
"""

from __future__ import annotations

from dataclasses import replace

from pipe.lower.context import PassContext
from pipe.lower.program import Block, For, Kernel, Statement, rewrite

_WIDEST_TILE = 256


def _jammed(outer: Statement) -> Block:
    match outer:
        case For(kind="unrolled", body=(For(kind="vectorized") as inner,)):
            is_free = outer.var.attr not in inner.extent.free and not (outer.ordered and inner.ordered)
            if is_free and inner.var.range[1] < _WIDEST_TILE:
                return (replace(inner, body=(replace(outer, body=inner.body),)),)
    return (outer,)


def jam_tiles(kernel: Kernel, context: PassContext) -> Kernel:
    return replace(kernel, body=rewrite(kernel.body, _jammed))
