"""Outlining: loop nests that are alike, such as a pyramid's levels, become calls of one function.

That function is then unrolled, vectorized and compiled once, which is most of the time of a first call.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from pipe.ir.ops import Op
from pipe.lower.loops.templates import Instance, Template
from pipe.lower.program import (
    Block,
    Buffer,
    Call,
    For,
    Kernel,
    Produce,
    Store,
    allocated,
    most_steps,
    nodes_in,
    statements,
    with_blocks,
)

_FEWEST_NESTS = 8
"""A kernel with fewer compiles quickly as it is."""
_FEWEST_STEPS = 128
"""A shorter nest would notice the cost of a call, and may keep its buffers in registers."""
_LEAST_SAVING = 100
"""In operations, after unrolling."""


def _nests(block: Block) -> Iterator[For]:
    """Yields the outermost loops that compute one stage on one thread, outside vector and unrolled loops."""
    for statement in block:
        if isinstance(statement, For) and not any(
            isinstance(each, Produce) or getattr(each, "kind", "") == "parallel"
            for each in statements((statement,))
        ):
            yield from [statement] if most_steps((statement,)) >= _FEWEST_STEPS else []
        elif getattr(statement, "kind", "") not in ("vectorized", "unrolled"):
            yield from _nests(getattr(statement, "body", ()) + getattr(statement, "otherwise", ()))


def _copies(nest: For) -> int:
    loops = (each for each in statements((nest,)) if isinstance(each, For) and each.kind == "unrolled")
    return math.prod(int(loop.var.range[1]) + 1 for loop in loops)


def _with_arguments(function: Kernel) -> Kernel:
    used, own = nodes_in(function.body), allocated(function.body)
    written = [each.buffer for each in statements(function.body) if isinstance(each, Store)]
    buffers: list[Buffer] = [*(each.ref for each in used if each.op == Op.LOAD), *written]
    return replace(
        function,
        buffers=tuple(buffer for buffer in dict.fromkeys(buffers) if buffer not in own),
        written=frozenset(written).difference(own),
        params=tuple(each for each in used if each.op == Op.ARG),
    )


def share_code(kernel: Kernel, optimize: Callable[[Kernel], Kernel]) -> Kernel:
    """Replaces each set of like nests in a CPU kernel by calls. `optimize` runs the passes on a function."""
    nests = list(_nests(kernel.body))
    alike: dict[object, list[tuple[For, Template]]] = defaultdict(list)
    for nest in nests if len(nests) >= _FEWEST_NESTS else ():
        template = Template(nest)
        alike[tuple(template.rows)].append((nest, template))
    calls: dict[int, Call] = {}
    for members in alike.values():
        first, template = members[0]
        if (len(members) - 1) * len(template.rows) * _copies(first) < _LEAST_SAVING:
            continue
        instance = Instance([template for _, template in members])
        function = _with_arguments(Kernel(f"like {first.var.attr}", "cpu", (instance.loop,)))
        function = _with_arguments(optimize(function))
        for i, (nest, _) in enumerate(members):
            buffers, args = (
                tuple(instance.arguments[each][i] for each in part)
                for part in (function.buffers, function.params)
            )
            calls[id(nest)] = Call(function, buffers, args)

    def replaced(block: Block) -> Block:
        return tuple(calls.get(id(each)) or with_blocks(each, replaced) for each in block)

    return replace(kernel, body=replaced(kernel.body)) if calls else kernel
