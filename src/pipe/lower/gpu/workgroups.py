"""Maps a kernel's loops to a GPU's grid and work-groups, and merges kernels of a single work-group."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pipe.errors import ScheduleError
from pipe.ir.node import ONE
from pipe.ir.ops import Op
from pipe.ir.simplify import all_of, compare, maximum
from pipe.lower.context import PassContext
from pipe.lower.gpu.kernel_memory import fit_in_one_kernel
from pipe.lower.gpu.thread_ids import UNBOUNDED_THREADS, thread_index
from pipe.lower.program import (
    Allocate,
    Barrier,
    Block,
    For,
    Kernel,
    Let,
    Produce,
    Statement,
    Store,
    rewrite,
    statements,
    when,
    with_blocks,
)
from pipe.schedule.machine import Gpu


def _loops(block: Block, kind: str) -> list[For]:
    return [loop for loop in statements(block) if isinstance(loop, For) and loop.kind == kind]


def _own_thread_loops(block: Block, depth: int = 0) -> list[For]:
    """Lists the work-item loops of the kernel's own stage, leaving out those of its producers."""
    found = []
    for statement in block:
        found += [statement] if isinstance(statement, For) and statement.kind == "gpu_thread" else []
        if not (isinstance(statement, Produce) and depth):
            found += _own_thread_loops(getattr(statement, "body", ()), depth + 1)
    return found


def _work_group(kernel: Kernel, gpu: Gpu) -> tuple[int, ...]:
    """Chooses the work-group size: the extents of the work-item loops of the kernel's own stage.

    Where a producer's loop is longer, each work-item runs several of its iterations.
    """
    own = _own_thread_loops(kernel.body)
    loops = own or _loops(kernel.body, "gpu_thread")
    sizes = [
        max((loop.var.range[1] + 1 for loop in loops if loop.axis == axis), default=1) for axis in range(3)
    ]
    sizes = [size if size < UNBOUNDED_THREADS else 64 if len(loops) == 1 else 8 for size in sizes]
    while not own and math.prod(sizes) > min(gpu.most_threads, 256):
        sizes[sizes.index(max(sizes))] = (max(sizes) + 1) // 2
    if math.prod(sizes) > gpu.most_threads or any(map(int.__gt__, sizes, gpu.most_threads_by_axis)):
        by_axis = " x ".join(map(str, gpu.most_threads_by_axis[:3]))
        raise ScheduleError(
            f"the work-group of {kernel.name!r} is {' x '.join(map(str, sizes))}, but the device allows "
            f"up to {gpu.most_threads} work-items, and {by_axis} by axis; use a smaller tile, such as 16 x 16"
        )
    return tuple(sizes)


def _for_one_work_item(statement: Statement) -> Sequence[Statement]:
    """Drops a barrier, or makes a local buffer private, for a work-group of one work-item."""
    if isinstance(statement, Allocate) and statement.buffer.memory == "local":
        statement.buffer.memory = "private"
    return [] if isinstance(statement, Barrier) else [statement]


def _declares_storage(statement: Statement) -> bool:
    is_size = isinstance(statement, Let) and all(isinstance(name, str) for name in statement.value.free)
    return is_size or isinstance(statement, Allocate)


def _guard_redundant_stores(block: Block, idle: frozenset[int]) -> Block:
    """Lets only the first work-item along each `idle` axis run the code that writes shared memory.

    An axis is idle where no enclosing loop runs along it, so its work-items would all do the same.
    """

    def needs_others(statement: Statement) -> bool:
        return any(
            isinstance(inner, Barrier) or (isinstance(inner, For) and _axes_of(inner) & idle)
            for inner in statements((statement,))
        )

    code: list[Statement] = []
    for is_joint, group in itertools.groupby(block, needs_others):
        run = tuple(group)
        if is_joint:
            code += [with_blocks(s, partial(_guard_redundant_stores, idle=idle - _axes_of(s))) for s in run]
        elif any(isinstance(s, Store) and s.buffer.memory != "private" for s in statements(run)):
            declared = tuple(itertools.takewhile(_declares_storage, run))  # Later code may use it too.
            is_first = all_of([compare(Op.EQ, thread_index(axis), 0) for axis in sorted(idle)])
            code += (*declared, *when(is_first, run[len(declared) :]))
        else:
            code += run
    return tuple(code)


def _axes_of(statement: Statement) -> set[int]:
    return {statement.axis} if isinstance(statement, For) and statement.kind == "gpu_thread" else set()


def map_to_work_groups(kernel: Kernel, context: PassContext) -> Kernel:
    """Sets a kernel's grid and work-group size, and makes its body correct for that work-group."""
    threads = _work_group(kernel, context.gpu)
    blocks = {loop.axis: loop for loop in _loops(kernel.body, "gpu_block")}
    body = kernel.body if math.prod(threads) > 1 else rewrite(kernel.body, _for_one_work_item)
    groups = tuple(maximum(blocks[axis].longest, 0) if axis in blocks else ONE for axis in range(3))
    body = _guard_redundant_stores(body, frozenset(axis for axis, size in enumerate(threads) if size > 1))
    return replace(kernel, body=body, groups=groups, threads=threads)


def _single_work_group(kernel: Kernel, gpu: Gpu) -> tuple[int, ...] | None:
    """Gives the work-group size of a GPU kernel that has one group, or else None."""
    if kernel.device == "cpu" or kernel.extern or _loops(kernel.body, "gpu_block"):
        return None
    threads = _work_group(kernel, gpu)
    return threads if gpu.has_local_memory or math.prod(threads) == 1 else None


def merge_single_group_kernels(kernels: Sequence[Kernel], gpu: Gpu) -> list[Kernel]:
    """Merges consecutive kernels of one work-group each into one launch, with a barrier between them."""
    joined: list[Kernel] = []
    last = None
    for kernel in kernels:
        threads = _single_work_group(kernel, gpu)
        if (
            last
            and threads
            and (threads == last or (1, 1, 1) in (threads, last))
            and fit_in_one_kernel(gpu, joined[-1], kernel)
        ):
            joined[-1] = replace(kernel, body=(*joined[-1].body, Barrier(is_global=True), *kernel.body))
            last = max(last, threads)
        else:
            joined.append(kernel)
            last = threads
    return joined
