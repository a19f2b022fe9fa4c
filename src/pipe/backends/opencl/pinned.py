"""Host memory that the driver has pinned, which a device copies at the full rate of its bus."""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

from pipe.backends.opencl.errors import driver_errors
from pipe.backends.opencl.pool import Pool
from pipe.ir.semantics import Array

READ_AND_WRITE: Any = cl.map_flags.READ | cl.map_flags.WRITE
_MOST_KEPT = 1 << 30


class _Keeper:
    def __init__(self, array: Array, kept: object) -> None:
        self.__array_interface__, self._kept = array.__array_interface__, (array, kept)


def keeping(array: Array, kept: object) -> Array:
    """The same memory. `kept` lives until the last view of it has gone."""
    return np.asarray(_Keeper(array, kept))


def _pin(queue: cl.CommandQueue, blocks: weakref.WeakValueDictionary[int, Array], size: int) -> Array:
    """OpenCL's one way to pinned memory is to map a buffer, which then stays mapped and is never used."""
    with driver_errors(f"pin {size} bytes of memory"):
        buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size)
        block: Any = cl.enqueue_map_buffer(queue, buffer, READ_AND_WRITE, 0, (size,), np.dtype(np.uint8))[0]
    blocks[block.ctypes.data] = block
    return np.asarray(block)


class PinnedMemory:
    def __init__(self, queue: cl.CommandQueue, largest: int) -> None:
        self._blocks: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self.pool = Pool(partial(_pin, queue, self._blocks), _MOST_KEPT, largest)

    def block(self, size: int) -> Array:
        """Uninitialised bytes."""
        lease = self.pool.take(size)
        return keeping(lease.memory[:size], lease)

    def _live(self) -> list[Array]:
        return [block for ref in self._blocks.valuerefs() if (block := ref()) is not None]

    def holds(self, array: Array) -> bool:
        return any(np.may_share_memory(array, block) for block in self._live())

    @property
    def used_bytes(self) -> int:
        return sum(block.size for block in self._live()) - self.pool.idle_bytes
