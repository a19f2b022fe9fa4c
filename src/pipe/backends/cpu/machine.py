"""The processor that code is built for."""

from __future__ import annotations

import contextlib
import os
import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pipe.backends.cpu.quota import cpu_quota
from pipe.schedule.machine import Cpu

_USUAL_CACHE = 512 << 10
_quota = cache(cpu_quota)

llvm_lock = threading.RLock()
"""Held for every call into LLVM, whose objects threads cannot share. A fork waits for it, or else the child
could find llvmlite's own lock held for good."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=llvm_lock.acquire, after_in_parent=llvm_lock.release, after_in_child=llvm_lock.release
    )


@dataclass(frozen=True)
class Processor:
    triple: str
    name: str
    features: frozenset[str]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    def described(self, threads: int | None) -> Cpu:
        cache_bytes = _cache_bytes() if self == host() else _USUAL_CACHE
        return Cpu(
            self.vector_bytes,
            cache_bytes,
            threads or cores(),
            not self.is_x86 or "fma" in self.features,
            tuple(sorted(self.features)),
        )


@cache
def host() -> Processor:
    with llvm_lock:
        import llvmlite.binding as llvm

        features = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
        return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def cores() -> int:
    """How many threads can run at once: the processors that are allowed, or a container's quota if less."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, _quota() or allowed)


@cache
def _cache_bytes() -> int:
    with contextlib.suppress(OSError, ValueError):
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return min(max(int(size.strip().removesuffix("K")) << 10, 256 << 10), 2 << 20)
    return _USUAL_CACHE
