"""What users ask of devices outside a call: which there are, and arrays on them or pinned for them."""

from __future__ import annotations

import platform
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pipe.backends.base import BACKENDS
from pipe.backends.cpu.machine import host
from pipe.backends.device_image import DeviceImage
from pipe.backends.listing import DeviceInfo, Devices, PlatformInfo
from pipe.backends.target import Target, as_target
from pipe.errors import DeviceError, InputError, LimitError
from pipe.ir.semantics import Array
from pipe.ir.types import numpy_dtype
from pipe.runtime.arrays import as_operand


def _cpu() -> Iterator[DeviceInfo]:
    import llvmlite.binding as llvm

    processor, version = host(), "LLVM " + ".".join(map(str, llvm.llvm_version_info))
    cpu = processor.described(None)
    limits = {"cores": cpu.cores, "vector_bytes": cpu.vector_bytes, "cache_bytes": cpu.cache_bytes}
    driver = PlatformInfo(f"{platform.system()} {platform.machine()}", "", version)
    yield DeviceInfo(
        "cpu", 0, processor.name, version, False, driver, limits, tuple(sorted(processor.features))
    )


def devices() -> Devices:
    """Lists every device here, the CPU first, with its limits. The list prints as a tree."""
    found = Devices(_cpu())
    for backend in BACKENDS.values():
        with suppress(ImportError, DeviceError):
            found += backend.devices()
    return found


def available(target: Target | str) -> bool:
    """Whether a target works on this machine."""
    try:
        chosen = as_target(target)
        if chosen._kind in BACKENDS:
            chosen._open().renderer(chosen)
    except (DeviceError, InputError):
        return False
    return True


def to_device(array: Any, target: Target | str = "opencl") -> DeviceImage:
    """Copies an array to a target's device. Calls on the copy keep their results there too."""
    chosen = as_target(target)
    if not chosen._backends:
        names = ", ".join(f'"{name}"' for name in BACKENDS)
        raise InputError(
            f"the {chosen.name!r} target works on NumPy arrays as they are; to_device is for {names}"
        )
    pixels = np.asarray(as_operand(array, "the image"))
    if pixels.dtype.kind == "c" or not pixels.dtype.isnative:
        raise InputError(f"a device cannot hold {pixels.dtype}; convert it, as in array.astype(np.float32)")
    return chosen._open().upload(pixels, chosen)


def _pinned_bytes(target: Target, size: int) -> Array | None:
    if target._kind != "auto":
        return target._open().pinned_bytes(size) if target._backends else None
    with suppress(DeviceError):
        return target._open().pinned_bytes(size) if target._open().is_gpu else None
    return None


def empty(shape: int | Sequence[int], dtype: Any, target: Target | str = "auto") -> Array:
    """Allocates an uninitialised NumPy array, in pinned memory if the target's device copies that faster."""
    chosen = as_target(target)
    try:
        like = np.broadcast_to(np.zeros((), numpy_dtype(dtype)), shape)
    except (TypeError, ValueError) as error:
        raise InputError(f"no array has the shape {shape!r} and the dtype {dtype!r}: {error}") from None
    if like.dtype.hasobject:
        raise InputError("an array for a device holds numbers, not objects; give a dtype such as np.uint8")
    try:
        return np.ndarray(like.shape, like.dtype, _pinned_bytes(chosen, like.size * like.itemsize))
    except MemoryError:
        raise LimitError(f"there is no memory for an array of the shape {like.shape}") from None
