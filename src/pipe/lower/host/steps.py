"""The host's steps: which memory to make, copy and free around the kernels."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from pipe.ir.ops import Op
from pipe.lower.program import (
    Allocate,
    Buffer,
    Free,
    Kernel,
    Program,
    Statement,
    Store,
    allocated,
    nodes_in,
    statements,
)


class Step(NamedTuple):
    """`copy` brings a buffer to a side from the other one."""

    action: Literal["allocate", "copy", "free"]
    buffer: Buffer
    on_device: bool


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


def host_steps(program: Program, inputs: int, on_device: Sequence[bool]) -> list[Step | Kernel]:
    """`on_device` tells where each of the caller's arrays is; the first `inputs` hold pixels already."""
    home = dict(zip(program.externals, on_device))
    exists = set(home.items())
    current = set(list(home.items())[:inputs])
    last = {(b, kernel.device != "cpu"): kernel for kernel in program.kernels for b in kernel.buffers}
    steps: list[Step | Kernel] = []

    def bring(buffer: Buffer, side: bool) -> None:
        if (buffer, side) not in exists:
            exists.add((buffer, side))
            steps.append(Step("allocate", buffer, side))
        if (buffer, side) not in current and (buffer, not side) in current:
            steps.append(Step("copy", buffer, side))
        current.add((buffer, side))

    for kernel in program.kernels:
        side = kernel.device != "cpu"
        for buffer in kernel.buffers:
            bring(buffer, side)
        steps.append(kernel)
        current -= {(buffer, not side) for buffer in kernel.written}
        for buffer in kernel.buffers:
            users = [last[buffer, each] for each in (False, True) if (buffer, each) in last]
            if max(users, key=program.kernels.index) is kernel:
                if buffer in home:
                    bring(buffer, home[buffer])
                steps += [
                    Step("free", buffer, s)
                    for s in (False, True)
                    if (buffer, s) in exists and home.get(buffer) != s
                ]
    return steps
