"""Copies between host arrays and a device's buffers.

A driver takes ordinary memory through a pinned area of its own, on one thread. Here several threads fill or
empty such an area piece by piece, while the bus carries the other pieces. Only the calling thread speaks to
the driver.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pipe.backends.buffers import copiers
from pipe.backends.host_memory import bytes_of
from pipe.ir.semantics import Array

if TYPE_CHECKING:
    from pipe.backends.buffers.device import BufferDevice

SMALLEST_STAGED = 4 << 20
MOST_STAGED = 128 << 20


def _needs_staging(device: BufferDevice, block: Array) -> bool:
    return block.size >= SMALLEST_STAGED and not device.shares_memory and not device.pinned.holds(block)


def _write_staged(device: BufferDevice, queue: Any, buffer: Any, offset: int, block: Array) -> list[Any]:
    staging, events = device.pinned.block(block.size), []
    pieces = copiers.pieces(block.size)
    for piece, copied in [(piece, copiers.start_copy(staging[piece], block[piece])) for piece in pieces]:
        copied.get()
        events.append(device.write(queue, buffer, offset + piece.start, staging[piece], False))
    return events


def start_write(device: BufferDevice, queue: Any, buffer: Any, offset: int, array: Array) -> list[Any]:
    """Starts an upload. Its events hold the memory that is still being read: keep them, and wait for them."""
    block, events = bytes_of(array), list[Any]()
    with device.calling("copy an image to the device"):
        if not _needs_staging(device, block):
            return [device.write(queue, buffer, offset, block, False)] if block.size else []
        for start in range(0, block.size, MOST_STAGED):
            part, earlier = block[start : start + MOST_STAGED], events
            events = _write_staged(device, queue, buffer, offset + start, part)
            device.wait(earlier)
    return events


def write(device: BufferDevice, buffer: Any, offset: int, array: Array) -> None:
    """Uploads all of the memory that an array spans, and waits."""
    device.backlog.settle()
    block = bytes_of(array)
    if _needs_staging(device, block):
        device.wait(start_write(device, device.queue, buffer, offset, block))
    elif block.size:
        with device.calling("copy an image to the device"):
            device.write(device.queue, buffer, offset, block, True)


def _read_staged(device: BufferDevice, buffer: Any, offset: int, block: Array) -> None:
    staging, pieces, copies = device.pinned.block(block.size), copiers.pieces(block.size), []
    events = [device.read(device.queue, buffer, offset + p.start, staging[p], False) for p in pieces]
    try:
        for piece, event in zip(pieces, events):
            device.wait_for(event)
            copies.append(copiers.start_copy(block[piece], staging[piece]))
    finally:
        copiers.finish(copies)


def read(device: BufferDevice, buffer: Any, offset: int, array: Array) -> None:
    """Downloads into all of the memory that an array spans, and waits."""
    device.backlog.settle()
    block = bytes_of(array)
    with device.calling("fetch an image"):
        if _needs_staging(device, block):
            for start in range(0, block.size, MOST_STAGED):
                _read_staged(device, buffer, offset + start, block[start : start + MOST_STAGED])
        elif block.size:
            device.read(device.queue, buffer, offset, block, True)
