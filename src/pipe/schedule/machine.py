"""What the scheduler and the lowering know of the hardware."""

from __future__ import annotations

from dataclasses import dataclass

from pipe.graph.stage import Definition
from pipe.ir.node import walk
from pipe.ir.types import F16, F32, F64
from pipe.schedule.shaders import Shaders

WIDEST_ACCESS = 16
"""In bytes, of one access on a GPU. Buffers are aligned to it, and ours are padded to it."""


@dataclass(frozen=True)
class Cpu:
    vector_bytes: int
    cache_bytes: int
    """Of the largest cache that a core has to itself."""
    cores: int
    has_fma: bool
    features: tuple[str, ...] = ()
    """By LLVM's names."""
    has_vectors: bool = True
    """Without them, as in portable C, a vectorized loop is a plain one."""


@dataclass(frozen=True)
class Gpu:
    target: str
    most_threads: int
    most_threads_by_axis: tuple[int, ...]
    local_bytes: int
    has_double: bool
    has_exact_floats: bool
    """Float(32) keeps denormals, and its division and square root can be correctly rounded."""
    has_local_memory: bool = True
    """Where a CPU stands in, it is ordinary memory, and work-items only take turns."""

    # The rest only guide the scheduler, and tuning varies them.
    units: int = 128
    bytes_per_cycle: int = 20
    """Of the device's memory, for each unit."""
    launch_cycles: int = 9000
    largest_work_item: int = 1400
    """In instructions."""
    wanted_threads: int = 256
    wanted_local_bytes: int = 36 << 10

    @property
    def largest_group(self) -> int:
        return min(self.wanted_threads, self.most_threads, self.most_threads_by_axis[0])

    @property
    def local_budget(self) -> int:
        """It leaves room for what the lowering adds."""
        return min(self.wanted_local_bytes, self.local_bytes * 3 // 4)

    def unsupported_reason(self, definition: Definition, strict: bool) -> str | None:
        """Why this device cannot compute a definition, if it cannot."""
        types = {found.type for found in walk(definition.roots)}
        if F64 in types and not self.has_double:
            return "the device has no Float(64)"
        if types & {F16, F32} and strict and not self.has_exact_floats:
            return "the device cannot round floats as strict=True asks"
        if definition.nest.needs_atomics and any(value.type.width != 32 for value in definition.values):
            return "the device's atomic updates take only 32-bit types"
        return None


@dataclass(frozen=True)
class Machine:
    cpu: Cpu
    gpu: Gpu | None = None
    shaders: Shaders | None = None
