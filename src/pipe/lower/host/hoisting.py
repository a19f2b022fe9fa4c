"""Moves what does not change within a kernel out to the host, and lists what the host must pass."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from pipe.analysis.arguments import Key
from pipe.ir.linear import combine, split_constant
from pipe.ir.node import Node, Rewriter, is_const, var, with_args
from pipe.ir.ops import Op
from pipe.lower.program import Call, Kernel, Store, allocated, map_nodes, nodes_in, statements


def capture(kernel: Kernel, runtime_params: Set[Key]) -> Kernel:
    """`runtime_params` names the Params that may differ between calls of one shape."""
    everything = nodes_in(kernel.body)
    fixed: set[Node] = set()
    for value in everything:
        is_leaf_of_code = (
            value.free or value.type.lanes > 1 or (value.op == Op.ARG and value.attr in runtime_params)
        )
        if not is_leaf_of_code and fixed.issuperset(value.args):
            fixed.add(value)
    names: dict[Node, Node] = {}

    def passed(value: Node) -> Node:
        if value not in fixed or is_const(value):
            return value
        if value not in names:
            label = ".".join(map(str, value.attr)) if value.op == Op.ARG else "k"
            names[value] = var(f"{label} {len(names)}", value.type, value.range)
        return names[value]

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == Op.SUM:
            factors, constant = old.attr
            still = combine([(atom, factor) for atom, factor in zip(old.args, factors) if atom in fixed])
            fixed.add(still)
            moving = [
                (new, factor) for atom, new, factor in zip(old.args, args, factors) if atom not in fixed
            ]
            return combine([(passed(still), 1), *moving], constant)
        if old.op == Op.BROADCAST and old.type.kind == "index" and args[0] in fixed:
            # The renderer finds adjacent gathers by their constant offsets.
            base, constant = split_constant(args[0])
            fixed.add(base)
            return with_args(old, [passed(base) + constant])
        return with_args(old, [passed(arg) for arg in args])

    rewriter = Rewriter(rule, lambda value: value not in fixed)
    body = map_nodes(kernel.body, lambda value: passed(rewriter(value)))
    written = [s.buffer for s in statements(body) if isinstance(s, Store)]
    calls = [s for s in statements(body) if isinstance(s, Call)]
    written += [buffer for call in calls for buffer in call.written]
    own = set(allocated(body))
    read = [value.ref for value in everything if value.op == Op.LOAD]
    touched = dict.fromkeys([*read, *written, *(buffer for call in calls for buffer in call.buffers)])
    return replace(
        kernel,
        body=body,
        buffers=tuple(buffer for buffer in touched if buffer not in own),
        written=frozenset(written) - own,
        fixed=tuple((name, value) for value, name in names.items()),
        params=tuple(value for value in everything if value.op == Op.ARG and value.attr in runtime_params),
    )
