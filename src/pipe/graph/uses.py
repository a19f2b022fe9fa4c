"""Where the parts of a definition are used: a `select` uses only the arm that it chooses."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from pipe.ir.node import FALSE, TRUE, Node, node, walk
from pipe.ir.ops import Op
from pipe.ir.types import BOOL


def both(first: Node, second: Node) -> Node:
    """Gives `first & second` as a `select`, so that the first guards the reads in the second."""
    if first is TRUE or second is TRUE:
        return second if first is TRUE else first
    return node(Op.SELECT, BOOL, [first, second, FALSE])


def either(first: Node, second: Node) -> Node:
    if first is second or FALSE in (first, second):
        return second if first is FALSE else first
    return TRUE if TRUE in (first, second) else node(Op.OR, BOOL, [first, second])


def where_used(parts: Collection[Node], roots: Sequence[Node], predicate: Node = TRUE) -> dict[Node, Node]:
    """Gives, for each part, the condition under which its value reaches the predicate or one of the roots.

    The roots count only where the predicate holds.
    """
    used = dict.fromkeys(roots, predicate) | {predicate: TRUE}
    holders: dict[Node, None] = {}
    for each in walk(used):
        if each in parts or any(arg in holders for arg in each.args):
            holders[each] = None
    for parent in reversed(holders):
        for i, arg in enumerate(parent.args):
            if arg in holders:
                condition = used[parent]
                if parent.op == Op.SELECT and i > 0:
                    test = parent.args[0]
                    condition = both(condition, test if i == 1 else node(Op.NOT, BOOL, [test]))
                used[arg] = either(used.get(arg, FALSE), condition)
    return {part: used.get(part, FALSE) for part in parts}
