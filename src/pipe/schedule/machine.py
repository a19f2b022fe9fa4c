"""The capabilities of the hardware: all that the schedulers and the lowering know about a device.

They hold only plain data, because the key of compiled code is their JSON. Types go by NumPy's names.
"""

from __future__ import annotations

from dataclasses import dataclass

from pipe.graph.stage import Definition
from pipe.ir.node import walk
from pipe.ir.types import F16, F32, INDEX, Type
from pipe.schedule.shaders import Shaders

WIDEST_ACCESS = 16
"""The bytes in a GPU's widest load or store. Buffers are aligned to it, and our own are padded to it."""


@dataclass(frozen=True)
class Cpu:
    """The capabilities of the host's processor."""

    vector_bytes: int
    cache_bytes: int
    """The size of the largest cache that a core has to itself."""
    cores: int
    has_fma: bool
    features: tuple[str, ...] = ()
    """The instruction set extensions, which only the renderer reads."""
    has_vectors: bool = True
    """Whether the renderer has vector types. If not, as in portable C, a vectorized loop stays scalar."""


@dataclass(frozen=True)
class Gpu:
    """The capabilities of a device that runs compute kernels, and hints for scheduling them."""

    target: str
    """The name that kernels and placements give this device. The compiler only passes it on."""
    most_threads: int
    """The most work-items in a work-group."""
    most_threads_by_axis: tuple[int, ...]
    local_bytes: int
    """The local (shared) memory that a work-group may use."""
    has_exact_floats: bool
    """Whether Float(32) keeps denormals, and its division and square root can be correctly rounded."""
    unsupported_types: tuple[str, ...] = ()
    """The types that it cannot compute in, such as "float64". A stage that uses one runs on the CPU."""
    atomic_types: tuple[str, ...] = ("int32", "uint32", "float32")
    """The types that it can update atomically."""
    subgroup_size: int = 32
    """The number of work-items that run in lockstep: a warp, or a wavefront."""
    has_local_memory: bool = True
    """Whether local memory is faster than global memory. It is not where a CPU stands in for a GPU."""
    private_bytes: int = 16 << 10
    """The private memory that a work-item may use."""
    most_merged_arguments: int = 48
    """Kernels are merged into one launch only while they read at most this many buffers and scalars."""

    # The rest only guide the scheduler, and tuning varies them.
    units: int = 128
    """The number of compute units."""
    bytes_per_cycle: int = 20
    """The bandwidth of global memory, for each compute unit."""
    launch_cycles: int = 9000
    largest_work_item: int = 1400
    """The most instructions that a work-item's code should have."""
    wanted_threads: int = 256
    wanted_local_bytes: int = 36 << 10

    @property
    def largest_group(self) -> int:
        """The most work-items that the scheduler puts in a work-group."""
        return min(self.wanted_threads, self.most_threads, self.most_threads_by_axis[0])

    @property
    def local_budget(self) -> int:
        """The local memory that the scheduler may plan for, leaving room for what the lowering adds."""
        return min(self.wanted_local_bytes, self.local_bytes * 3 // 4)

    def has_atomics(self, type: Type) -> bool:
        return type.dtype.name in self.atomic_types

    def unsupported_reason(self, definition: Definition, strict: bool) -> str | None:
        """Says why this device cannot compute a definition, or gives None if it can."""
        types = {found.type for found in walk(definition.roots)} - {INDEX}
        if missing := sorted(str(type) for type in types if type.dtype.name in self.unsupported_types):
            return f"the device has no {missing[0]}"
        if types & {F16, F32} and strict and not self.has_exact_floats:
            return "the device cannot round floats as strict=True asks"
        for value in definition.values if definition.nest.needs_atomics else ():
            if not self.has_atomics(value.type):
                return f"the device has no atomic updates of {value.type}"
        return None


@dataclass(frozen=True)
class Machine:
    """What a pipeline is compiled for: a CPU, and perhaps a device that runs kernels or shaders."""

    cpu: Cpu
    gpu: Gpu | None = None
    shaders: Shaders | None = None
