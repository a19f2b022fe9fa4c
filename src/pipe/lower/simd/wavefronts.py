"""Vectorizes the rows of an update that depend only on other rows, as in dynamic programming.

Its RVars must stay in order, but the steps of the innermost touch different points.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pipe.ir.node import ONE, ZERO, Node, is_const, substitution
from pipe.ir.ops import Op
from pipe.lower.context import PassContext
from pipe.lower.loops.flatten import flatten_own
from pipe.lower.program import (
    For,
    If,
    Kernel,
    Let,
    Statement,
    Store,
    assigned,
    nodes_in,
    outside_vectors,
    statements,
)

_FEWEST_STEPS = 16


def _is_dense(store: Store, loop: For) -> bool:
    (flat,) = flatten_own(store)
    assert isinstance(flat, Store)
    (index,) = flat.coords
    return substitution({loop.var.attr: loop.var + 1})(index) - index is ONE


def _has_independent_steps(loop: For) -> bool:
    inner, changing = list(statements(loop.body)), assigned(loop.body)
    stores = [each for each in inner if isinstance(each, Store)]
    if not stores or not all(isinstance(each, Store | Let | If) for each in inner):
        return False
    accesses = [(each.ref, each.args) for each in nodes_in(loop.body) if each.op == Op.LOAD]
    accesses += [(store.buffer, store.coords) for store in stores]

    def stay_apart(written: Sequence[Node], other: Sequence[Node]) -> bool:
        """Whether they are one point, or always in different rows."""
        gaps = (b - a for a, b in zip(written, other) if loop.var.attr not in a.free)
        return tuple(written) == tuple(other) or any(is_const(gap) and gap is not ZERO for gap in gaps)

    return all(
        not (store.atomic or store.buffer.folds)
        and all(changing.isdisjoint(coord.free) for coord in store.coords)
        and _is_dense(store, loop)
        and all(stay_apart(store.coords, coords) for buffer, coords in accesses if buffer is store.buffer)
        for store in stores
    )


def vectorize_wavefronts(kernel: Kernel, context: PassContext) -> Kernel:
    cpu = context.machine.cpu

    def rule(loop: Statement) -> Statement:
        if not isinstance(loop, For) or loop.kind != "serial" or not loop.ordered:
            return loop
        if (steps := loop.var.range[1] + 1) < _FEWEST_STEPS or not _has_independent_steps(loop):
            return loop
        narrowest = min(each.buffer.type.bytes() for each in statements(loop.body) if isinstance(each, Store))
        lanes = min(cpu.vector_bytes // narrowest, 1 << steps.bit_length() - 1)
        return replace(loop, kind="vectorized", ordered=False, lanes=lanes)

    return replace(kernel, body=outside_vectors(kernel.body, rule)) if cpu.has_vectors else kernel
