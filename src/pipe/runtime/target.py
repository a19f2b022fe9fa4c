"""Where a pipeline runs."""

from __future__ import annotations

import platform
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from pipe.backends import forks  # noqa: F401 (it must see forks that come before any use)
from pipe.backends.device_image import DeviceImage
from pipe.errors import DeviceError, InputError
from pipe.runtime.arrays import as_operand, is_dense

if TYPE_CHECKING:
    from pipe.backends.opencl.device import Device
    from pipe.backends.opengl.driver.context import Context

_KINDS = ("reference", "cpu", "opencl", "opengl", "auto")
_DIALECTS = ("100", "300 es", "330")
_HOST_WORDS = re.compile(r"host|cpu|x86|arm|32|64|linux|osx|windows|jit")
_HOST = "arm" if platform.machine().lower() in ("aarch64", "arm64") else "x86"
_DEBUG_WORDS = ("debug", "gpu_debug")


def _parse(name: Any) -> tuple[str, bool]:
    """The kind of a target, and whether it logs, from our names and from Halide's."""
    words = name.lower().split("-") if isinstance(name, str) else [""]
    rest = [word for word in words if not _HOST_WORDS.fullmatch(word) and word not in _DEBUG_WORDS]
    if {"arm", "x86"} & set(words) - {_HOST} and not rest:
        raise InputError(f'this machine cannot run code for {name!r}; use "cpu" for the host')
    if len(rest) > 1 or (rest and rest[0] not in _KINDS):
        raise InputError(
            f"unknown target {name!r}; use one of {', '.join(_KINDS)}, or a spelling such as host-opencl"
        )
    return rest[0] if rest else "cpu", any(word in _DEBUG_WORDS for word in words)


@dataclass(frozen=True)
class Target:
    """A target in full.

    `device` is an index or part of a name. `context` is the caller's pyopencl queue or moderngl context.
    `glsl` is the dialect of the shaders, and `max_texture_size` lowers the size above which they are tiled.
    """

    name: str = "auto"
    device: int | str | None = None
    context: Any = None
    glsl: str | None = None
    max_texture_size: int | None = None
    threads: int | None = None
    _kind: str = field(init=False, repr=False)
    _debug: bool = field(init=False, repr=False)

    def __post_init__(self) -> None:
        for attribute, value in zip(("_kind", "_debug"), _parse(self.name)):
            object.__setattr__(self, attribute, value)
        if not isinstance(self.device, int | str | None):
            raise InputError(f"device must be an index or part of a name, not {self.device!r}")
        if self._kind in ("cpu", "reference") and (self.device is not None or self.context is not None):
            raise InputError(f"the {self._kind} target has no device or context; those are for a GPU")
        if self.glsl is not None and self.glsl not in _DIALECTS:
            raise InputError(f"glsl must be one of {', '.join(map(repr, _DIALECTS))}, not {self.glsl!r}")
        if self._kind != "opengl" and (self.glsl or self.max_texture_size is not None):
            raise InputError(f'glsl and max_texture_size are for the "opengl" target, not {self.name!r}')
        for option, least in (("threads", 1), ("max_texture_size", 4)):
            number = getattr(self, option)
            if number is not None and (not isinstance(number, int) or number < least):
                raise InputError(f"{option} must be a whole number of {least} or more, not {number!r}")

    @property
    def device_name(self) -> str:
        """The name of the processor that this target runs on."""
        if self._kind in ("opencl", "opengl"):
            return (self._opencl() if self._kind == "opencl" else self._opengl()).name
        from pipe.backends.cpu.machine import host

        return host().name

    def _opencl(self) -> Device:
        try:
            from pipe.backends.opencl.device import open_device
        except ImportError as error:
            raise DeviceError(
                f"the opencl target needs pyopencl ({error}); run: pip install pyopencl"
            ) from error
        return open_device(self.device, self.context)

    def _opengl(self) -> Context:
        try:
            from pipe.backends.opengl.driver.context import open_context
        except ImportError as error:
            raise DeviceError(
                f"the opengl target needs moderngl ({error}); run: pip install moderngl. On Linux on ARM, "
                "that builds it, so first install Debian's g++, python3-dev and libx11-dev, or their like"
            ) from error
        return open_context(self.context, self.device)


def as_target(target: Target | str) -> Target:
    return target if isinstance(target, Target) else Target(target)


def available(target: Target | str) -> bool:
    """Whether a target works on this machine."""
    try:
        chosen = as_target(target)
        if chosen._kind == "opencl":
            chosen._opencl()
        elif chosen._kind == "opengl":
            return chosen.glsl in (None, *chosen._opengl().limits.dialects)
    except (DeviceError, InputError):
        return False
    return True


def to_device(array: Any, target: Target | str = "opencl") -> DeviceImage:
    """A copy of an array on a target's device. Calls on it keep their results there too."""
    chosen = as_target(target)
    if chosen._kind in ("cpu", "reference"):
        raise InputError(
            f"the {chosen.name!r} target works on NumPy arrays as they are; "
            'to_device is for "opencl" and "opengl"'
        )
    host = np.asarray(as_operand(array, "the image"))
    if host.dtype.kind == "c" or not host.dtype.isnative:
        raise InputError(f"a device cannot hold {host.dtype}; convert it, as in array.astype(np.float32)")
    if chosen._kind == "opengl":
        context = chosen._opengl()
        from pipe.runtime.shading import to_texture

        return to_texture(chosen, context, host)
    device = chosen._opencl()
    from pipe.backends.opencl.memory import upload

    return upload(
        device, host if is_dense(host.shape, host.strides, host.itemsize) else np.array(host, order="K")
    )
