"""Describes the OpenCL devices, without opening them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyopencl as cl

from pipe.backends.opencl.device import all_devices
from pipe.backends.opencl.errors import driver_errors


def _tidy(text: str) -> str:
    return " ".join(text.split())


def _names(extensions: str) -> tuple[str, ...]:
    return tuple(sorted(set(extensions.split())))


def _limits(device: cl.Device) -> dict[str, Any]:
    limits: dict[str, Any] = {
        "compute_units": device.max_compute_units,
        "memory_bytes": device.global_mem_size,
        "largest_allocation_bytes": device.max_mem_alloc_size,
        "local_memory_bytes": device.local_mem_size,
        "constant_memory_bytes": device.max_constant_buffer_size,
        "work_group_size": device.max_work_group_size,
        "work_item_sizes": tuple(device.max_work_item_sizes),
    }
    if device.image_support:
        limits["image_2d_size"] = device.image2d_max_width, device.image2d_max_height
        limits["image_3d_size"] = (
            device.image3d_max_width,
            device.image3d_max_height,
            device.image3d_max_depth,
        )
    return limits


def survey() -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each device's platform, and the device, in the order that a target counts them."""
    with driver_errors("describe a device"):
        for device in all_devices():
            driver, language = device.platform, _tidy(device.opencl_c_version)
            yield (
                {
                    "name": _tidy(driver.name),
                    "vendor": _tidy(driver.vendor),
                    "version": _tidy(driver.version),
                    "extensions": _names(driver.extensions),
                },
                {
                    "name": device.name.strip(),
                    "version": f"{_tidy(device.version)}; {language}; driver {device.driver_version}",
                    "is_gpu": bool(device.type & cl.device_type.GPU),
                    "limits": _limits(device),
                    "extensions": _names(device.extensions),
                },
            )
