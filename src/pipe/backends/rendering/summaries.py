"""The comments that say what a kernel does, and what its buffers are."""

from __future__ import annotations

import math
from collections import Counter

from pipe.backends.rendering.writer import stage_name
from pipe.lower.program import Block, Buffer, For, If, Kernel, Store

_MOST_COUNTED = 1 << 12
"""A loop whose extent is not known has a bound far above this."""


def buffer_summary(buffer: Buffer, kernel: Kernel) -> str:
    is_written = buffer in kernel.written
    kind = "stage" if buffer.memory != "external" else "output" if is_written else "image"
    return f"the {kind} {buffer.name}, which is {'written' if is_written else 'read'}"


def _stores(block: Block, kernel: Kernel) -> Counter[Buffer]:
    """Counts the most elements of each buffer that one work-item can store."""
    counts: Counter[Buffer] = Counter()
    for statement in block:
        if isinstance(statement, Store):
            counts[statement.buffer] += statement.value.type.lanes
        elif isinstance(statement, If):
            counts += _stores(statement.body, kernel) | _stores(statement.otherwise, kernel)
        else:
            steps = 1
            if isinstance(statement, For) and statement.kind != "gpu_block":
                sharers = kernel.threads[statement.axis] if statement.kind == "gpu_thread" else 1
                steps = math.ceil((statement.var.range[1] + 1) / sharers)
            counts.update({b: n * steps for b, n in _stores(getattr(statement, "body", ()), kernel).items()})
    return counts


def kernel_summary(kernel: Kernel) -> list[str]:
    """Returns lines that name a GPU kernel's stage and say how its work is divided."""
    lines = [f"Computes {kernel.name}, in work-groups of {' x '.join(map(str, kernel.threads))} work-items."]
    for buffer, count in _stores(kernel.body, kernel).items():
        amount = f"up to {count} values" if 1 < count <= _MOST_COUNTED else "many values"
        amount = "one value" if count == 1 else amount
        if buffer.memory != "private":
            place = " in local memory" * (buffer.memory == "local")
            lines.append(f"Each work-item stores {amount} of {stage_name(buffer)}{place}.")
    return list(dict.fromkeys(lines))
