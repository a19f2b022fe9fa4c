"""Descriptions of devices and their drivers, as `pipe.devices` gives and prints them."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pipe.backends.target import Target

_WIDTH = 100
_UNITS = ((30, "GiB"), (20, "MiB"), (10, "KiB"))


@dataclass(frozen=True)
class PlatformInfo:
    """Describes a driver, which may serve several devices."""

    name: str
    vendor: str
    version: str
    extensions: tuple[str, ...] = field(default=(), repr=False)
    """The extensions that all of its devices have."""


@dataclass(frozen=True)
class DeviceInfo:
    kind: str
    """The name of the target that runs on it."""
    index: int
    """Its number among the devices of its kind. The default device is 0."""
    name: str
    version: str
    is_gpu: bool
    platform: PlatformInfo
    limits: Mapping[str, Any] = field(hash=False)
    extensions: tuple[str, ...] = field(default=(), repr=False)

    @property
    def target(self) -> Target:
        return Target(self.kind, None if self.kind == "cpu" else self.index)


def is_wanted(wanted: int | str | None, index: int, name: str) -> bool:
    """Tells whether a Target's `device` selects the device that has this index and name."""
    return wanted.lower() in name.lower() if isinstance(wanted, str) else wanted in (None, index)


def _amount(name: str, value: Any) -> str:
    if not isinstance(value, int):
        return ", ".join(map(str, value))
    shift, unit = next(((shift, unit) for shift, unit in _UNITS if value >> shift), (0, "bytes"))
    return f"{value / (1 << shift):.4g} {unit}" if name.endswith("_bytes") else str(value)


def _extensions(names: Sequence[str], indent: str) -> list[str]:
    text = f"{indent}extensions: {' '.join(names)}" if names else ""
    return textwrap.wrap(text, _WIDTH, subsequent_indent=indent + "  ", break_on_hyphens=False)


class Devices(list[DeviceInfo]):
    """A list that prints as a tree of platforms and their devices."""

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        for kind, driver in dict.fromkeys((device.kind, device.platform) for device in self):
            yield f"{kind}: {driver.name}" + f" ({driver.vendor})" * bool(driver.vendor)
            yield f"  version: {driver.version}"
            yield from _extensions(driver.extensions, "  ")
            for device in self:
                if (device.kind, device.platform) == (kind, driver):
                    yield f"  device {device.index}: {device.name}" + " (GPU)" * device.is_gpu
                    yield from [f"    version: {device.version}"] * (device.version != driver.version)
                    for name, value in device.limits.items():
                        yield f"    {name.removesuffix('_bytes').replace('_', ' ')}: {_amount(name, value)}"
                    own = [name for name in device.extensions if name not in driver.extensions]
                    yield from _extensions(own, "    ")
