"""The capabilities of the hardware: all that the schedulers and the lowering know about a device.

They hold only plain data, because the key of compiled code is their JSON. Types go by NumPy's names.
"""

from __future__ import annotations

from collections.abc import Collection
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

    # The rest are the scheduler's costs, in cycles. `python -m benchmarks.generated.fit` finds them.
    op_cycles: float = 0.35
    """A simple op on a full register."""
    shuffle_cycles: float = 1.2
    load_cycles: float = 0.65
    store_cycles: float = 0.4
    gather_cycles: float = 1.0
    """One lane of a gather."""
    uniform_cycles: float = 0.35
    """An op or a load within a reduction's loop that all lanes share."""
    scalar_cycles: float = 0.8
    loop_cycles: float = 0.4
    """One iteration of a vector loop, beyond its body."""
    row_cycles: float = 6.0
    address_cycles: float = 1.0
    """Finding the start of one row of a buffer."""
    spill_cycles: float = 0.04
    """What each instruction of a long body costs more, for each doubling of its length."""
    step_cycles: float = 33.0
    """Working out the region of a member for one step."""
    near_byte_cycles: float = 0.01
    """Moving a byte between the core's two nearest caches."""
    far_byte_cycles: float = 0.07
    run_cycles: float = 80.0
    """The wait for memory at the start of a run of adjacent points."""
    hop_cycles: float = 2.0
    """The same where the run is in the cache."""
    stream_cycles: float = 0.3
    """The wait for a cache line, for each doubling of the rows that a loop walks along."""
    overlap_share: float = 0.6
    """How much of a loop's work can go on while it waits for memory."""
    root_byte_penalty: float = 0.12
    """The cycles that a byte of a large buffer must save, to be worth the memory."""
    instruction_share: float = 3e-5
    """The share of a pipeline's time that an instruction must save, to be worth compiling."""

    @property
    def registers(self) -> int:
        return 32 if self.vector_bytes == 64 or "neon" in self.features else 16


def has_permutes(type: Type, features: Collection[str]) -> bool:
    """Whether one instruction picks elements of a type from a pair of AVX-512 registers."""
    return type.bytes() <= 4 and ("avx512vbmi" if type.bytes() == 1 else "avx512bw") in features


def is_small_table(type: Type, entries: float, features: Collection[str]) -> bool:
    """Whether a CPU looks a vector up in a table more quickly with shuffles than with a gather."""
    if has_permutes(type, features):
        return entries * type.bytes() <= 1024
    return "avx2" in features and type.bytes() == 1 and entries <= 256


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
