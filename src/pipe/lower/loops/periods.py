"""Cuts a vectorized loop into the periods of indices such as `x % width` and `x // 100`.

Within a period, the quotient is fixed and the remainder counts up, so what were gathers are dense loads.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from pipe.ir.linear import split_constant
from pipe.ir.node import Node, Rewriter, substitution
from pipe.ir.ops import Op
from pipe.ir.simplify import maximum, minimum, remake
from pipe.ir.types import INDEX
from pipe.lower.context import PassContext
from pipe.lower.loops.partitioning import WIDEST_BORDER, partition_interior
from pipe.lower.program import (  # fmt: skip
    Block,
    For,
    Kernel,
    Let,
    Statement,
    Store,
    assigned,
    map_nodes,
    nodes_in,
    rewrite,
    statements,
    temporary,
    when,
)

_FEWEST_VECTORS = 4
_LONGEST = 1 << 28
"""With a longer period, the bounds of the loops could overflow."""
_LARGEST_BODY = 600
"""In nodes. A period that is not a constant needs a second copy, in case it is short."""


def _divisions(loop: For, body: Block) -> dict[tuple[Node, Node], dict[Node, int]]:
    """Groups the nodes that divide `var + offset + k` by their offset and their period, each with its `k`."""
    changing = {loop.var.attr, *assigned(body)}
    found: dict[tuple[Node, Node], dict[Node, int]] = defaultdict(dict)
    for part in nodes_in(body):
        if part.op in (Op.DIV, Op.MOD) and part.type is INDEX and loop.var.attr in part.free:
            (offset, constant), period = split_constant(part.args[0] - loop.var), part.args[1]
            names = offset.free | period.free
            is_known = changing.isdisjoint(names) and all(isinstance(name, str) for name in names)
            if is_known and period.range[1] > loop.lanes:
                found[offset, period][part] = constant
    return found


def _by_periods(loop: For, offset: Node, period: Node, shifts: dict[Node, int]) -> For:
    """The steps of a stencil that lie across two periods run one at a time."""
    name, low, high = loop.var.attr, min(shifts.values()), max(shifts.values())
    offset, reach = offset + low, max(map(abs, (loop.var + offset + low).range))
    number, start = (temporary(f"{name} {role}", INDEX, loop.var.range) for role in ("period", "start"))
    quotient = temporary(f"{name} quotient", INDEX, (-reach, reach))
    remainder = temporary(f"{name} remainder", INDEX, (0, period.range[1] - 1))
    first = number * period - offset % period

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old in shifts:
            return quotient if old.op == Op.DIV else remainder + loop.var + (shifts[old] - low)
        return start + loop.var if old is loop.var else remake(old, args)

    def steps_before(end: Node) -> Node:
        return maximum(minimum(end, loop.extent) - start, 0)

    inside, whole = steps_before(first + period - (high - low)), steps_before(first + period)
    body = map_nodes(loop.body, Rewriter(rule, lambda value: name in value.free))
    across = map_nodes(loop.body, substitution({name: start + inside + loop.var}))
    code: Block = (
        Let(quotient, offset // period + number),
        Let(start, maximum(first, 0)),
        Let(remainder, start - first),
        replace(loop, extent=inside, body=body, may_overrun=False),
        *[For(loop.var, whole - inside, across)] * (high > low),
    )
    return For(number, (offset % period + loop.extent - 1) // period + 1, code)


def split_periods(kernel: Kernel, context: PassContext) -> Kernel:
    def rule(loop: Statement) -> Block:
        if not isinstance(loop, For) or loop.kind != "vectorized" or loop.ordered or loop.lanes < 2:
            return (loop,)
        if loop.var.range[1] < _FEWEST_VECTORS * loop.lanes or not (found := _divisions(loop, loop.body)):
            return (loop,)
        # The divisions of an edge rule are not in the interior.
        inside = _divisions(loop, partition_interior(loop.body, {loop.var.attr}, lambda _: True)[0])
        if not (found := {key: shifts for key, shifts in found.items() if key in inside}):
            return (loop,)
        (offset, period), shifts = max(found.items(), key=lambda each: len(each[1]))
        reduces = any(isinstance(each, Store) and each.atomic for each in statements(loop.body))
        spread = max(shifts.values()) - min(shifts.values())
        if reduces or spread > WIDEST_BORDER or len(nodes_in(loop.body)) > _LARGEST_BODY:
            return (loop,)
        pays = (period > max(loop.lanes + spread, 8 * spread)) & (period < _LONGEST)
        return when(pays, [_by_periods(loop, offset, period, shifts)], [loop])

    return replace(kernel, body=rewrite(kernel.body, rule)) if context.machine.cpu.has_vectors else kernel
