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
    allocated,
    nodes_in,
    statements,
)


def _root_buffers(kernel: Kernel) -> list[Buffer]:
    own = set(allocated(kernel.body))
    touched = [*kernel.buffers, *(found.ref for found in nodes_in(kernel.body) if found.op == Op.LOAD)]
    touched += [s.buffer for s in statements(kernel.body) if isinstance(s, Store)]
    return [buffer for buffer in dict.fromkeys(touched) if buffer.memory == "heap" and buffer not in own]


def join_cpu_kernels(kernels: Sequence[Kernel]) -> Iterator[Kernel]:
    """Makes each run of CPU kernels one native function, which allocates whatever it alone uses."""
    touched = [_root_buffers(kernel) for kernel in kernels]
    last = {buffer: i for i, buffers in enumerate(touched) for buffer in buffers}
    first = {buffer: i for i, buffers in reversed(list(enumerate(touched))) for buffer in buffers}
    for on_cpu, group in itertools.groupby(range(len(kernels)), lambda i: kernels[i].device == "cpu"):
        run = list(group)
        if not on_cpu:
            yield from (kernels[i] for i in run)
            continue
        body: list[Statement] = []
        for i in run:
            own = [buffer for buffer in touched[i] if first[buffer] >= run[0] and last[buffer] <= run[-1]]
            body += [Allocate(buffer, buffer.size) for buffer in own if first[buffer] == i]
            body += [*kernels[i].body, *(Free(buffer) for buffer in own if last[buffer] == i)]
        yield Kernel(kernels[run[-1]].name, "cpu", tuple(body))
