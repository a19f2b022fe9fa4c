"""Strip-mining of long inline reductions, which leaves an innermost loop that does nothing but their steps.

The compensation of a float sum and the check for Ctrl-C then come between the strips, where their branches
cost no registers.
"""

from __future__ import annotations

from dataclasses import replace

from pipe.ir.node import FALSE, substitution
from pipe.ir.simplify import minimum
from pipe.ir.types import INDEX
from pipe.lower.context import PassContext
from pipe.lower.loops.summation import BLOCK
from pipe.lower.program import (
    Block,
    For,
    If,
    Kernel,
    Statement,
    Store,
    map_nodes,
    rewrite,
    statements,
    temporary,
)


def _is_long_reduction(loop: For) -> bool:
    """Whether a long innermost loop only updates vectors in registers."""
    inner = list(statements(loop.body))
    stores = [each for each in inner if isinstance(each, Store)]
    in_registers = all(
        s.buffer.memory == "private" and not s.buffer.extents and s.value.type.lanes > 1 for s in stores
    )
    is_innermost = not any(isinstance(each, For) for each in inner)
    return loop.kind == "serial" and loop.var.range[1] >= 2 * BLOCK and is_innermost and in_registers


def _in_strips(loop: Statement) -> Block:
    if not isinstance(loop, For) or not _is_long_reduction(loop):
        return (loop,)
    name = loop.var.attr
    strip = temporary(f"{name}.strip", INDEX, (0, loop.var.range[1] // BLOCK))
    step = temporary(f"{name}.step", INDEX, (0, BLOCK - 1))
    later_step = substitution({name: strip * BLOCK + temporary("later", INDEX, (1, BLOCK - 1))})
    # Only the first step of a strip can take these branches.
    count = next(
        (
            i
            for i, each in enumerate(loop.body)
            if not (isinstance(each, If) and not each.otherwise and later_step(each.condition) is FALSE)
        ),
        0,
    )
    start = map_nodes(loop.body[:count], substitution({name: strip * BLOCK}))
    steps = map_nodes(loop.body[count:], substitution({name: strip * BLOCK + step}))
    inner = For(step, minimum(loop.extent - strip * BLOCK, BLOCK), steps)
    return (For(strip, (loop.extent + BLOCK - 1) // BLOCK, (*start, inner)),)


def strip_mine(kernel: Kernel, context: PassContext) -> Kernel:
    return replace(kernel, body=rewrite(kernel.body, _in_strips))
