"""The renderer of CUDA devices, and what they all can do."""

from __future__ import annotations

from pipe.backends.buffers.renderer import KernelRenderer, entry_name
from pipe.lower.program import Kernel, Program
from pipe.schedule.machine import Gpu

MOST_GROUPS = 65535
"""The most work-groups of one launch along y, and along z."""
MOST_ARGUMENT_BYTES = 32764 - 12
"""It leaves room for the two arguments that place a launch in its grid."""
ANY_GPU = Gpu(
    "cuda",
    most_threads=1024,
    most_threads_by_axis=(1024, 1024, 64),
    local_bytes=48 << 10,
    has_exact_floats=True,
    launch_cycles=2100,  # Within a graph.
    atomic_types=("int32", "uint32", "float32", "int64", "uint64", "float64"),
)


def dynamic_shared_bytes(kernel: Kernel) -> int:
    """The local memory that a launch must ask for, as it is more than a kernel may declare."""
    return kernel.local_bytes if kernel.local_bytes > ANY_GPU.local_bytes else 0


class CudaRenderer(KernelRenderer):
    def render(self, kernel: Kernel, program: Program) -> dict[str, str]:
        # Imported here, since a process that finds its code on disk never needs it.
        from pipe.backends.cuda.renderer import emit

        return {kernel.name: emit(kernel, entry_name(kernel), wide=program.wide, strict=program.strict)}
