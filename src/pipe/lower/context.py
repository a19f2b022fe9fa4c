"""What every pass is given besides the kernel that it rewrites."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass

from pipe.analysis.arguments import Key
from pipe.schedule.machine import Gpu, Machine


@dataclass(frozen=True)
class PassContext:
    machine: Machine
    runtime_params: Set[Key]
    """The Params that no bound depends on, which kernels take as arguments at each call."""
    checking: bool
    """Whether a directive that cannot be obeyed is an error. Otherwise it is ignored."""
    strict: bool = False
    """Whether floats must keep to IEEE's bits."""

    @property
    def gpu(self) -> Gpu:
        assert self.machine.gpu is not None
        return self.machine.gpu
