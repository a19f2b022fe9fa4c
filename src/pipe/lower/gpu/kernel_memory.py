"""Manages a GPU kernel's local and private memory: reuses it, moves arrays, and checks the limits."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from pipe.errors import ScheduleError
from pipe.ir.node import Node, Rewriter, is_const, node, with_args
from pipe.ir.ops import Op
from pipe.ir.simplify import maximum
from pipe.lower.context import PassContext
from pipe.lower.gpu.barriers import split_at_barriers
from pipe.lower.gpu.thread_ids import work_item_number
from pipe.lower.program import (  # fmt: skip
    Allocate,
    Block,
    Buffer,
    For,
    Free,
    Kernel,
    Statement,
    Store,
    allocated,
    assigned,
    map_nodes,
    nodes_in,
    rewrite,
    statements,
)
from pipe.schedule.machine import WIDEST_ACCESS, Gpu
from pipe.schedule.storage import share_memory


def _bytes(buffer: Buffer) -> int:
    return -(-int(buffer.size.range[1]) * buffer.type.bytes() // WIDEST_ACCESS) * WIDEST_ACCESS


def fit_in_one_kernel(gpu: Gpu, *kernels: Kernel) -> bool:
    """Whether these kernels, if merged, would stay within the limits on arguments and memory."""
    body = tuple(statement for kernel in kernels for statement in kernel.body)
    outside = {part.ref or part for part in nodes_in(body) if part.op in (Op.LOAD, Op.ARG)}
    size = sum(map(_bytes, allocated(body)))
    return len(outside) <= gpu.most_merged_arguments and size <= min(gpu.private_bytes, gpu.local_bytes)


def _shared_allocations(parts: Sequence[Block], buffers: Sequence[Buffer]) -> dict[Buffer, Buffer]:
    """Maps each buffer to the one whose memory it will use, given the phases in which each is live.

    The buffers that are used by others grow to fit them.
    """
    uses = [assigned(part) | {found.ref for found in nodes_in(part)} for part in parts]
    lives = {b: [i for i, used in enumerate(uses) if b in used] or [0] for b in buffers}
    buffers = sorted(buffers, key=lambda buffer: lives[buffer][0])
    homes = [buffers[i] for i in share_memory([(b.type, lives[b][0], lives[b][-1]) for b in buffers])]
    for buffer, home in zip(buffers, homes):
        home.size = maximum(home.size, buffer.size)
    return dict(zip(buffers, homes))


def _redirected(body: Block, homes: Mapping[Buffer, Buffer], place: Callable[[Node], Node]) -> Block:
    """Redirects each buffer's flat accesses to its entry in `homes`, with `place` applied to the index."""

    def load(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == Op.LOAD and old.ref in homes:
            return node(Op.LOAD, old.type, [place(args[0])], ref=homes[old.ref], limits=old.limits)
        return with_args(old, args)

    def other(statement: Statement) -> Sequence[Statement]:
        if isinstance(statement, Store) and statement.buffer in homes:
            return [replace(statement, buffer=homes[statement.buffer], coords=(place(statement.coords[0]),))]
        if isinstance(statement, Allocate | Free) and statement.buffer in homes:
            return [replace(statement, buffer=homes[statement.buffer])]
        return [statement]

    return rewrite(map_nodes(body, Rewriter(load, lambda value: bool(value.free))), other)


def reuse_local_memory(kernel: Kernel, context: PassContext) -> Kernel:
    """Lets a stage take over the local memory of one that is no longer read. The code must be flattened."""
    buffers = [b for b in allocated(kernel.body) if b.memory == "local" and is_const(b.size)]
    inner = kernel.body
    while len(inner) == 1 and isinstance(inner[0], For) and inner[0].kind == "gpu_block":
        inner = inner[0].body
    if len(buffers) < 3 or (parts := split_at_barriers(inner)) is None:
        return kernel
    return replace(kernel, body=_redirected(kernel.body, _shared_allocations(parts, buffers), lambda i: i))


def move_scatters_to_local_memory(kernel: Kernel, context: PassContext) -> Kernel:
    """Moves private arrays that are written at computed indices to local memory, while there is room.

    Such an array cannot stay in registers, and local memory is faster than spilling. The work-items' copies
    are interleaved, which avoids bank conflicts.
    """
    gpu, work_item = context.gpu, work_item_number(kernel.threads)
    buffers, threads, homes = allocated(kernel.body), math.prod(kernel.threads), {}
    spare = gpu.local_budget * gpu.has_local_memory - sum(_bytes(b) for b in buffers if b.memory == "local")
    stores = (s for s in statements(kernel.body) if isinstance(s, Store) and s.buffer.memory == "private")
    for buffer in {
        s.buffer: None for s in stores if s.buffer.scattered and s.coords[0].free and not s.atomic
    }:
        home = replace(buffer, memory="local", size=buffer.size * threads)
        if is_const(home.size) and _bytes(home) <= spare:
            homes[buffer], spare = home, spare - _bytes(home)
    return (
        replace(kernel, body=_redirected(kernel.body, homes, lambda i: i * threads + work_item))
        if homes
        else kernel
    )


def check_memory(kernel: Kernel, context: PassContext) -> Kernel:
    """Raises a ScheduleError if a kernel's buffers have no constant size, or do not fit the device."""
    gpu, buffers = context.gpu, allocated(kernel.body)
    for buffer in buffers:
        if not is_const(buffer.size):
            raise ScheduleError(
                f"{buffer.name!r} is stored inside the kernel {kernel.name!r}, so its size must have a "
                "constant limit; compute it in a loop further in, give the Params it depends on a set_range, "
                "or use compute_root()"
            )
    for memory, most in (("local", gpu.local_bytes), ("private", gpu.private_bytes)):
        sizes = {b.name: _bytes(b) for b in buffers if b.memory == memory and not b.is_compensation}
        if sum(sizes.values()) > most:
            raise ScheduleError(
                f"the kernel {kernel.name!r} needs {sum(sizes.values())} bytes of {memory} memory for "
                f"{', '.join(sizes)}, but may have {most}; "
                "use a smaller tile, or compute_root() for some of them"
            )
    local = [max(_bytes(buffer), WIDEST_ACCESS) for buffer in buffers if buffer.memory == "local"]
    return replace(kernel, local_bytes=sum(local))
