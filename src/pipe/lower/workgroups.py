"""Shapes a kernel for a GPU: its grid, its work-group, and a quicker body for groups away from the edges."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pipe.errors import ScheduleError
from pipe.ir.node import ONE, Node, is_const, var
from pipe.ir.simplify import all_of, compare, maximum, minimum
from pipe.ir.types import INDEX
from pipe.lower.barriers import waits
from pipe.lower.interior import interior
from pipe.lower.program import (
    Allocate,
    Barrier,
    Block,
    For,
    Kernel,
    Produce,
    Statement,
    Store,
    rewrite,
    statements,
    when,
    with_blocks,
)
from pipe.schedule.machine import Gpu

_LARGEST_PRIVATE = 1 << 14
_FEWEST_MOVING = 4
_UNBOUNDED = 1 << 20


def thread_index(axis: int) -> Node:
    """A work-item's place in its group."""
    return var(f" thread {axis}", INDEX, (0, _UNBOUNDED))


def _loops(block: Block, kind: str) -> list[For]:
    return [loop for loop in statements(block) if isinstance(loop, For) and loop.kind == kind]


def _own_thread_loops(block: Block, depth: int = 0) -> list[For]:
    """Those of the kernel's own stage, leaving out the stages that are computed within it."""
    found = []
    for statement in block:
        found += [statement] if isinstance(statement, For) and statement.kind == "gpu_thread" else []
        if not (isinstance(statement, Produce) and depth):
            found += _own_thread_loops(getattr(statement, "body", ()), depth + 1)
    return found


def _work_group(kernel: Kernel, gpu: Gpu) -> tuple[int, ...]:
    """The extents of the stage's own loops over work-items. Longer loops of its producers go round again."""
    own = _own_thread_loops(kernel.body)
    loops = own or _loops(kernel.body, "gpu_thread")
    sizes = [
        max((loop.var.range[1] + 1 for loop in loops if loop.axis == axis), default=1) for axis in range(3)
    ]
    sizes = [size if size < _UNBOUNDED else 64 if len(loops) == 1 else 8 for size in sizes]
    while not own and math.prod(sizes) > min(gpu.most_threads, 256):
        sizes[sizes.index(max(sizes))] = (max(sizes) + 1) // 2
    if math.prod(sizes) > gpu.most_threads or any(map(int.__gt__, sizes, gpu.most_threads_by_axis)):
        by_axis = " x ".join(map(str, gpu.most_threads_by_axis[:3]))
        raise ScheduleError(
            f"the work-group of {kernel.name!r} is {' x '.join(map(str, sizes))}, but the device allows "
            f"up to {gpu.most_threads} work-items, and {by_axis} by axis; use a smaller tile, such as 16 x 16"
        )
    return tuple(sizes)


def _check_memory(kernel: Kernel, gpu: Gpu) -> None:
    buffers = list({s.buffer: None for s in statements(kernel.body) if isinstance(s, Allocate)})
    for buffer in buffers:
        if not is_const(buffer.size):
            raise ScheduleError(
                f"{buffer.name!r} is stored inside the kernel {kernel.name!r}, so its size must have a "
                "constant limit; compute it in a loop further in, give the Params it depends on a set_range, "
                "or use compute_root()"
            )
    for memory, most in (("local", gpu.local_bytes), ("private", _LARGEST_PRIVATE)):
        sizes = {b.name: -(-b.size.attr * b.type.bytes() // 16) * 16 for b in buffers if b.memory == memory}
        if sum(sizes.values()) > most:
            raise ScheduleError(
                f"the kernel {kernel.name!r} needs {sum(sizes.values())} bytes of {memory} memory for "
                f"{', '.join(sizes)}, but may have {most}; "
                "use a smaller tile, or compute_root() for some of them"
            )


def _without_sharing(statement: Statement) -> Sequence[Statement]:
    if isinstance(statement, Allocate) and statement.buffer.memory == "local":
        statement.buffer.memory = "private"
    return [] if isinstance(statement, Barrier) else [statement]


def _stored_once(block: Block, idle: frozenset[int]) -> Block:
    """Along an axis that no loop uses, only the first work-item runs the code that writes shared memory."""

    def needs_others(statement: Statement) -> bool:
        return any(
            isinstance(inner, Barrier) or (isinstance(inner, For) and _axes_of(inner) & idle)
            for inner in statements((statement,))
        )

    code: list[Statement] = []
    for is_joint, group in itertools.groupby(block, needs_others):
        run = tuple(group)
        if is_joint:
            code += [with_blocks(s, partial(_stored_once, idle=idle - _axes_of(s))) for s in run]
        elif any(isinstance(s, Store) and s.buffer.memory != "private" for s in statements(run)):
            code += when(all_of([compare("eq", thread_index(axis), 0) for axis in sorted(idle)]), run)
        else:
            code += run
    return tuple(code)


def _axes_of(statement: Statement) -> set[int]:
    return {statement.axis} if isinstance(statement, For) and statement.kind == "gpu_thread" else set()


def shape_kernel(kernel: Kernel, gpu: Gpu) -> Kernel:
    threads = _work_group(kernel, gpu)
    blocks = {loop.axis: loop for loop in _loops(kernel.body, "gpu_block")}
    body = kernel.body if math.prod(threads) > 1 else rewrite(kernel.body, _without_sharing)
    _check_memory(kernel, gpu)
    groups = tuple(maximum(blocks[axis].longest, 0) if axis in blocks else ONE for axis in range(3))
    body = _stored_once(body, frozenset(axis for axis, size in enumerate(threads) if size > 1))
    return replace(kernel, body=body, groups=groups, threads=threads)


def split_interior(body: Block) -> Block:
    """Whole groups take one branch or the other, so none of their work-items waits for another's."""
    if any(isinstance(s, For) and s.kind != "gpu_block" and waits(s.body) for s in statements(body)):
        return body  # PoCL miscompiles the branches where a loop goes around barriers.
    moving = {loop.var.attr for loop in _loops(body, "gpu_block") if loop.var.range[1] >= _FEWEST_MOVING}

    def rule(statement: Statement) -> Sequence[Statement]:
        if not isinstance(statement, For) or statement.kind != "gpu_block" or statement.axis:
            return [statement]
        simple, slacks = interior(statement.body, moving, lambda _: True)
        return [
            replace(statement, body=when(minimum(*slacks) >= 0, simple, statement.body))
            if slacks
            else statement
        ]

    return rewrite(body, rule)
