"""Joins consecutive CPU kernels, so that the host makes one native call for them all."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from pipe.ir.ops import Op
from pipe.lower.program import (
    Allocate,
    Buffer,
    Free,
    Kernel,
    Statement,
    Store,
    Work,
    allocated,
    kernels_in,
    loops_in,
    map_runs,
    nodes_in,
    statements,
)


def _root_buffers(kernel: Kernel) -> list[Buffer]:
    own = set(allocated(kernel.body))
    touched = [*kernel.buffers, *(found.ref for found in nodes_in(kernel.body) if found.op == Op.LOAD)]
    touched += [s.buffer for s in statements(kernel.body) if isinstance(s, Store)]
    return [buffer for buffer in dict.fromkeys(touched) if buffer.memory == "heap" and buffer not in own]


def join_cpu_kernels(work: Work) -> Work:
    """Makes each run of CPU kernels one native function, which allocates whatever it alone uses."""
    touched = {kernel: _root_buffers(kernel) for kernel in kernels_in(work)}
    last = {buffer: kernel for kernel, buffers in touched.items() for buffer in buffers}
    first = {buffer: kernel for kernel, buffers in reversed(touched.items()) for buffer in buffers}
    hosts = {buffer for loop in loops_in(work) for buffer in loop.own}

    def joined(kernels: Sequence[Kernel]) -> Iterator[Kernel]:
        for on_cpu, group in itertools.groupby(kernels, lambda kernel: kernel.device == "cpu"):
            run = dict.fromkeys(group)
            if not on_cpu:
                yield from run
                continue
            body: list[Statement] = []
            for kernel in run:
                own = [b for b in touched[kernel] if first[b] in run and last[b] in run and b not in hosts]
                body += [Allocate(buffer, buffer.size) for buffer in own if first[buffer] is kernel]
                body += [*kernel.body, *(Free(buffer) for buffer in own if last[buffer] is kernel)]
            yield Kernel(kernel.name, "cpu", tuple(body))

    return map_runs(work, joined)
