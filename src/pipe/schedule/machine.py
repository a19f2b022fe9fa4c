"""What the scheduler and the lowering know of the hardware."""

from __future__ import annotations

from dataclasses import dataclass

from pipe.graph.stage import Definition
from pipe.ir.node import walk
from pipe.ir.types import F16, F32, F64
from pipe.schedule.shaders import Shaders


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

    # The rest only guide the scheduler, and tuning varies them.
    busy_work_items: int = 100_000
    """Enough to keep the device busy."""
    group_threads: int = 128
    group_rows: int = 4
    item_columns: int = 4
    """The most that one work-item computes side by side, or twice as many if pixels are small."""
    item_rows: int = 4
    """The most that one work-item of a stencil computes."""
    largest_work_item: int = 3200
    """In simple ops, as is the cost of a byte of the device's memory."""
    byte_cost: int = 10

    def objection(self, definition: Definition, strict: bool) -> str | None:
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
