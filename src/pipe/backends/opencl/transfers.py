"""Copies between host arrays and a device's buffers.

A driver takes ordinary memory through a pinned area of its own, on one thread. Here several threads fill or
empty such an area piece by piece, while the bus carries the other pieces. Only the calling thread speaks to
the driver.
"""

from __future__ import annotations

import numpy as np
import pyopencl as cl
from numpy.lib.stride_tricks import as_strided

from pipe.backends.opencl import copiers
from pipe.backends.opencl.device import Device
from pipe.backends.opencl.errors import driver_errors
from pipe.ir.semantics import Array

SMALLEST_STAGED = 4 << 20
MOST_STAGED = 128 << 20

_enqueue_write, _enqueue_read = cl._cl._enqueue_write_buffer, cl._cl._enqueue_read_buffer


def bytes_of(array: Array) -> Array:
    """The memory of a dense array, whatever the order of its axes."""
    flat = (
        array.reshape(-1) if array.flags.c_contiguous else as_strided(array, (array.size,), (array.itemsize,))
    )
    return flat.view(np.uint8)


def _needs_staging(device: Device, block: Array) -> bool:
    return block.size >= SMALLEST_STAGED and not device.shares_memory and not device.pinned.holds(block)


def _write_staged(
    device: Device, queue: cl.CommandQueue, buffer: cl.Buffer, offset: int, block: Array
) -> list[cl.Event]:
    staging, pieces, events = device.pinned.block(block.size), copiers.pieces(block.size), []
    for piece, copied in [(piece, copiers.start_copy(staging[piece], block[piece])) for piece in pieces]:
        copied.get()
        events.append(_enqueue_write(queue, buffer, staging[piece], offset + piece.start, None, False))
        queue.flush()
    return events


def start_write(
    device: Device, queue: cl.CommandQueue, buffer: cl.Buffer, offset: int, array: Array
) -> list[cl.Event]:
    """Of a dense array. The events hold the memory that is still being read; keep them, and `wait`."""
    block = bytes_of(array)
    events: list[cl.Event] = []
    with driver_errors("copy an image to the device"):
        if _needs_staging(device, block):
            for start in range(0, block.size, MOST_STAGED):
                earlier = events
                events = _write_staged(
                    device, queue, buffer, offset + start, block[start : start + MOST_STAGED]
                )
                wait(earlier)
        elif block.size:
            events = [_enqueue_write(queue, buffer, block, offset, None, False)]
            queue.flush()
    return events


def start_read(queue: cl.CommandQueue, buffer: cl.Buffer, offset: int, array: Array) -> list[cl.Event]:
    """Straight into a dense array."""
    with driver_errors("fetch an image"):
        events = [_enqueue_read(queue, buffer, bytes_of(array), offset, None, False)] if array.size else []
        queue.flush()
    return events


def wait(events: list[cl.Event]) -> None:
    with driver_errors("finish its work"):
        for event in events:
            event.wait()


def write(device: Device, buffer: cl.Buffer, offset: int, array: Array) -> None:
    """From a dense array."""
    device.backlog.settle()
    block = bytes_of(array)
    if _needs_staging(device, block):
        wait(start_write(device, device.queue, buffer, offset, block))
    elif block.size:
        with driver_errors("copy an image to the device"):
            _enqueue_write(device.queue, buffer, block, offset)


def _read_staged(device: Device, buffer: cl.Buffer, offset: int, block: Array) -> None:
    staging, pieces, events, copies = device.pinned.block(block.size), copiers.pieces(block.size), [], []
    for piece in pieces:
        events.append(_enqueue_read(device.queue, buffer, staging[piece], offset + piece.start, None, False))
        device.queue.flush()
    try:
        for piece, event in zip(pieces, events):
            event.wait()
            copies.append(copiers.start_copy(block[piece], staging[piece]))
    finally:
        copiers.finish(copies)


def read(device: Device, buffer: cl.Buffer, offset: int, array: Array) -> None:
    """Into a dense array."""
    device.backlog.settle()
    block = bytes_of(array)
    with driver_errors("fetch an image"):
        if _needs_staging(device, block):
            for start in range(0, block.size, MOST_STAGED):
                _read_staged(device, buffer, offset + start, block[start : start + MOST_STAGED])
        elif block.size:
            _enqueue_read(device.queue, buffer, block, offset)
