"""Partitions the loop around a short vectorized one, such as the loop over x around the channels of a pixel.

Its edge rules would otherwise be worked out again for every few vectors.
"""

from __future__ import annotations

from dataclasses import replace

from pipe.analysis.inequalities import solve
from pipe.lower.context import PassContext
from pipe.lower.loops.partitioning import interior_range, partition_interior
from pipe.lower.program import Block, For, If, Kernel, Statement, nodes_in, rewrite

_MOST_VECTORS = 8
_FEWEST_STEPS = 8
_LEAST_SAVING = 8
"""In nodes. The body is compiled twice."""


def _is_short(loop: Statement) -> bool:
    return (
        isinstance(loop, For) and loop.kind == "vectorized" and loop.var.range[1] < _MOST_VECTORS * loop.lanes
    )


def _partitioned(loop: Statement) -> Block:
    if not isinstance(loop, For) or loop.kind != "serial" or loop.var.range[1] < _FEWEST_STEPS:
        return (loop,)
    if not all(map(_is_short, loop.body)):
        return (loop,)
    name = loop.var.attr
    simple, slacks = partition_interior(loop.body, {name}, lambda slack: solve(slack, name) is not None)
    if len(nodes_in(simple)) > len(nodes_in(loop.body)) - _LEAST_SAVING:
        return (loop,)
    start, length = interior_range(slacks, name, loop.extent)
    is_inside = (loop.var >= start) & (loop.var < start + length)
    return (replace(loop, body=(If(is_inside, simple, loop.body),)),)


def partition_outer_loops(kernel: Kernel, context: PassContext) -> Kernel:
    return replace(kernel, body=rewrite(kernel.body, _partitioned))
