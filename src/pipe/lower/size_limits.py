"""Refuses loop nests that are too deep, or unroll to too much code, to compile in reasonable time."""

from __future__ import annotations

from pipe.limits import NESTED_LOOPS, UNROLLED_OPERATIONS
from pipe.lower.loops.unroll import LONGEST_UNROLLED
from pipe.lower.program import For, Kernel, nodes_in


def check_size(kernel: Kernel) -> None:
    """Raises a LimitError if a kernel's loops are nested or unrolled beyond the stated limits."""
    subject, unrolled = repr(kernel.name), []
    pending = [(statement, 0, 1) for statement in kernel.body]
    while pending:
        statement, depth, copies = pending.pop()
        if isinstance(statement, For):
            depth += 1
            NESTED_LOOPS.check(depth, subject)
            if statement.kind == "unrolled" and statement.var.range[1] < LONGEST_UNROLLED:
                copies *= statement.var.range[1] + 1
                unrolled.append((statement, copies))
        inner = (*getattr(statement, "body", ()), *getattr(statement, "otherwise", ()))
        pending += [(each, depth, copies) for each in inner]
    for loop, copies in unrolled:
        operations = len(nodes_in(loop.body, lambda value: bool(value.free)))
        UNROLLED_OPERATIONS.check(copies * operations, f"the loop {loop.var.attr}")
