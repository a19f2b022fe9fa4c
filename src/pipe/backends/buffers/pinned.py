"""Host memory that the driver has pinned, which a device copies at the full rate of its bus."""

from __future__ import annotations

import weakref
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from pipe.backends.host_memory import keeping
from pipe.backends.pool import Pool, size_class
from pipe.ir.semantics import Array

if TYPE_CHECKING:
    from pipe.backends.buffers.device import BufferDevice

_MOST_KEPT = 1 << 30


def _pin(device: BufferDevice, blocks: weakref.WeakValueDictionary[int, Array], size: int) -> Array:
    with device.calling(f"pin {size} bytes of memory"):
        block = device.pin(size)
    blocks[block.ctypes.data] = block
    return block


class PinnedMemory:
    def __init__(self, device: BufferDevice) -> None:
        self._device = device
        self._blocks: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self.pool = Pool(partial(_pin, device, self._blocks), _MOST_KEPT)

    def block(self, size: int) -> Array:
        """Takes this many uninitialised bytes from the pool."""
        lease = self.pool.take(min(size_class(size), max(size, self._device.largest_buffer)))
        return keeping(lease.memory[:size], lease)

    def _live(self) -> list[Array]:
        return [block for ref in self._blocks.valuerefs() if (block := ref()) is not None]

    def holds(self, array: Array) -> bool:
        return any(np.may_share_memory(array, block) for block in self._live())

    @property
    def used_bytes(self) -> int:
        return sum(block.size for block in self._live()) - self.pool.idle_bytes
