"""Vectorizes searches such as `argmax`, whose steps must stay in order.

A long search seldom finds a better value. So one test dismisses most vectors, and the rest run as scalars.
"""

from __future__ import annotations

from collections.abc import Mapping

from pipe.ir.node import FALSE, Node, const, node, substitution
from pipe.ir.ops import Op
from pipe.ir.types import BOOL, INDEX
from pipe.lower.program import Block, For, If, Let, Store, map_nodes, temporary


def improvement_test(block: Block, name: str, bound: Mapping[str, Node] | None = None) -> Node | None:
    """If a block only replaces fixed elements under conditions, gives the condition that it replaces any.

    `name` is the loop's var, and `bound` has the values of the `Let`s around the block.
    """
    changes, known = FALSE, dict(bound or {})
    for statement in block:
        inlined = substitution(known)
        match statement:
            case Let(variable, value):
                known[variable.attr] = inlined(value)
            case If(condition, body) if (inner := improvement_test(body, name, known)) is not None:
                changes |= inlined(condition) & inner
            case Store(buffer, (index,), value, atomic=None) if (choice := inlined(value)).op == Op.SELECT:
                condition, _, kept = choice.args
                if kept.ref is not buffer or kept.args[0] is not inlined(index) or name in kept.free:
                    return None
                changes |= condition
            case _:
                return None
    return changes


def skip_unless_any(improves: Node, block: Block, var: Node) -> If:
    """Runs a scalar block for each lane of a vector in turn, but only if a condition holds in some lane."""
    lanes = improves.type.lanes
    lane = temporary(f"{var.attr} in turn", INDEX, (0, lanes - 1))
    steps = For(lane, const(lanes), map_nodes(block, substitution({var.attr: var + lane})))
    return If(~node(Op.ALL, BOOL, [~improves]), (steps,), is_rare=True)
