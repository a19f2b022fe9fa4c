"""`pipe.devices`: what this machine can run pipelines on."""

from __future__ import annotations

import platform
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pipe.backends.cpu.machine import host
from pipe.errors import DeviceError
from pipe.runtime.target import Target

_WIDTH = 100
_UNITS = ((30, "GiB"), (20, "MiB"), (10, "KiB"))


@dataclass(frozen=True)
class PlatformInfo:
    """A driver."""

    name: str
    vendor: str
    version: str
    extensions: tuple[str, ...] = field(default=(), repr=False)
    """Those that all of its devices have."""


@dataclass(frozen=True)
class DeviceInfo:
    kind: str
    """The name of the target that runs on it."""
    index: int
    """Among those of its kind. The default is 0."""
    name: str
    version: str
    is_gpu: bool
    platform: PlatformInfo
    limits: Mapping[str, Any] = field(hash=False)
    extensions: tuple[str, ...] = field(default=(), repr=False)

    @property
    def target(self) -> Target:
        return Target(self.kind, None if self.kind == "cpu" else self.index)


def _amount(name: str, value: Any) -> str:
    if not isinstance(value, int):
        return ", ".join(map(str, value))
    shift, unit = next(((shift, unit) for shift, unit in _UNITS if value >> shift), (0, "bytes"))
    return f"{value / (1 << shift):.4g} {unit}" if name.endswith("_bytes") else str(value)


def _extensions(names: list[str], indent: str) -> list[str]:
    text = "extensions: " + " ".join(names) if names else ""
    return textwrap.wrap(
        text, _WIDTH, initial_indent=indent, subsequent_indent=indent + "  ", break_on_hyphens=False
    )


class Devices(list[DeviceInfo]):
    """A list that prints as a tree of platforms and their devices."""

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        for kind, driver in dict.fromkeys((device.kind, device.platform) for device in self):
            yield f"{kind}: {driver.name}" + f" ({driver.vendor})" * bool(driver.vendor)
            yield f"  version: {driver.version}"
            yield from _extensions(list(driver.extensions), "  ")
            for device in self:
                if (device.kind, device.platform) == (kind, driver):
                    yield f"  device {device.index}: {device.name}" + " (GPU)" * device.is_gpu
                    yield from [f"    version: {device.version}"] * (device.version != driver.version)
                    for name, value in device.limits.items():
                        yield f"    {name.removesuffix('_bytes').replace('_', ' ')}: {_amount(name, value)}"
                    yield from _extensions(
                        [e for e in device.extensions if e not in driver.extensions], "    "
                    )


def _cpu() -> Iterator[DeviceInfo]:
    import llvmlite.binding as llvm

    processor, version = host(), "LLVM " + ".".join(map(str, llvm.llvm_version_info))
    cpu = processor.described(None)
    limits = {"cores": cpu.cores, "vector_bytes": cpu.vector_bytes, "cache_bytes": cpu.cache_bytes}
    driver = PlatformInfo(f"{platform.system()} {platform.machine()}", "", version)
    yield DeviceInfo(
        "cpu", 0, processor.name, version, False, driver, limits, tuple(sorted(processor.features))
    )


def _opencl() -> Iterator[DeviceInfo]:
    from pipe.backends.opencl.survey import survey

    for index, (driver, device) in enumerate(survey()):
        yield DeviceInfo("opencl", index, platform=PlatformInfo(**driver), **device)


def _opengl() -> Iterator[DeviceInfo]:
    from pipe.backends.opengl.driver.context import all_devices

    for index, found in enumerate(all_devices()):
        driver, limits = PlatformInfo("OpenGL", found["vendor"], found["version"]), found["limits"]._asdict()
        yield DeviceInfo("opengl", index, found["name"], found["version"], found["is_gpu"], driver, limits)


def devices() -> Devices:
    """Every CPU, OpenCL and OpenGL device here, with its limits. It prints as a tree."""
    found = Devices()
    for kind in (_cpu, _opencl, _opengl):
        with suppress(ImportError, DeviceError):
            found += kind()
    return found
