"""Vectorizes a running sum of integers along a row. Each vector adds up its own lanes in log2 steps."""

from __future__ import annotations

from dataclasses import replace

from pipe.analysis.accumulations import term_added
from pipe.ir.node import ONE, TRUE, Node, const, substitution, walk
from pipe.lower.context import PassContext
from pipe.lower.loops.flatten import flatten
from pipe.lower.program import Block, For, Kernel, Statement, Store, outside_vectors
from pipe.lower.simd.wide_access import concatenate, halves, shuffle

_REGISTERS = 4
"""Each vector waits for the total of the one before, so it should be a long one."""


def as_prefix_sum(block: Block, loop_var: Node) -> tuple[Node, Node] | None:
    """Gives the load of the element before and the term, if flat code only stores their sum."""
    if len(block) != 1 or not isinstance(store := block[0], Store) or store.predicate is not TRUE:
        return None
    (index,), value = store.coords, store.value
    moved = substitution({loop_var.attr: loop_var + 1})(index) - index
    reads = [part for part in walk([value]) if part.ref is store.buffer and part.args[0] is not index]
    if store.atomic or value.type.is_float() or moved is not ONE or len(reads) != 1:
        return None
    term = term_added(value, reads[0]) if reads[0].args[0] is index - 1 else None
    return None if term is None else (reads[0], term)


def running_sums(terms: Node, register_lanes: int) -> Node:
    """Gives each lane the sum of all up to it."""
    lanes = terms.type.lanes
    if lanes > register_lanes and lanes % 2 == 0:
        low, high = (running_sums(half, register_lanes) for half in halves(terms))
        return concatenate([low, high + shuffle([low], [lanes // 2 - 1] * (lanes // 2))])
    for step in (1 << bit for bit in range((lanes - 1).bit_length())):
        terms = terms + shuffle([const(0, terms.type), terms], range(lanes - step, 2 * lanes - step))
    return terms


def vectorize_prefix_sums(kernel: Kernel, context: PassContext) -> Kernel:
    """Marks such loops as vectorized. Rows that were interleaved to hide each step's latency go outside."""
    cpu = context.machine.cpu

    def rule(loop: Statement) -> Statement:
        if not isinstance(loop, For) or loop.kind != "serial" or not loop.ordered or len(loop.body) != 1:
            return loop
        body: Block = loop.body
        rows = body[0]
        is_interleaved = isinstance(rows, For) and rows.kind == "unrolled" and not rows.ordered
        if isinstance(rows, For) and is_interleaved and loop.var.attr not in rows.extent.free:
            body = rows.body
        if not body or not isinstance(store := body[0], Store) or not as_prefix_sum(flatten(body), loop.var):
            return loop
        lanes = _REGISTERS * cpu.vector_bytes // store.buffer.type.bytes()
        if loop.var.range[1] < lanes:
            return loop
        along = replace(loop, body=body, kind="vectorized", lanes=min(lanes, 64))
        return replace(rows, body=(along,), kind="serial") if isinstance(rows, For) else along

    return replace(kernel, body=outside_vectors(kernel.body, rule)) if cpu.has_vectors else kernel
