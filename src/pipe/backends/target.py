"""Where a pipeline runs."""

from __future__ import annotations

import platform
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pipe.backends.base import BACKENDS, Backend, Device
from pipe.backends.cpu.machine import host
from pipe.errors import DeviceError, InputError
from pipe.ir.types import Type, as_type

_HOST_WORDS = re.compile(r"host|cpu|x86|arm|32|64|linux|osx|windows|jit")
_HOST = "arm" if platform.machine().lower() in ("aarch64", "arm64") else "x86"
_DEBUG_WORDS = ("debug", "gpu_debug")


def _parse(name: Any) -> tuple[str, bool]:
    """Reads a target's name, ours or Halide's, and returns its kind and whether it logs."""
    kinds = ("reference", "cpu", *BACKENDS, "auto")
    words = name.lower().split("-") if isinstance(name, str) else [""]
    rest = [word for word in words if not _HOST_WORDS.fullmatch(word) and word not in _DEBUG_WORDS]
    if {"arm", "x86"} & set(words) - {_HOST} and not rest:
        raise InputError(f'this machine cannot run code for {name!r}; use "cpu" for the host')
    if len(rest) > 1 or (rest and rest[0] not in kinds):
        raise InputError(
            f"unknown target {name!r}; use one of {', '.join(kinds)}, or a spelling such as host-opencl"
        )
    return rest[0] if rest else "cpu", any(word in _DEBUG_WORDS for word in words)


@dataclass(frozen=True)
class Target:
    """A target's name together with its settings.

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
        if not self._backends and self._names_a_device:
            raise InputError(f"the {self._kind} target has no device or context; those are for a GPU")
        for backend in BACKENDS.values():
            backend.check(self)
            if backend.name != self._kind and any(getattr(self, o) is not None for o in backend.options):
                options = " and ".join(backend.options)
                raise InputError(f'{options} are for the "{backend.name}" target, not {self.name!r}')
        for option, least in (("threads", 1), ("max_texture_size", 4)):
            number = getattr(self, option)
            if number is not None and (not isinstance(number, int) or number < least):
                raise InputError(f"{option} must be a whole number of {least} or more, not {number!r}")

    @property
    def device_name(self) -> str:
        """The name of the processor that this target runs on."""
        return self._open().name if self._kind in BACKENDS else host().name

    def has_gpu_feature(self) -> bool:
        """Whether this target names a GPU. `auto` does not, though it may choose one."""
        return self._kind in BACKENDS

    def natural_vector_size(self, type: Type) -> int:
        """How many values of a type fit in one of this machine's vectors."""
        return host().described(self.threads).vector_bytes // as_type(type).bytes()

    @property
    def _backends(self) -> list[Backend]:
        """The backend of this name or, for `auto`, those whose devices it may choose, the best first."""
        if self._kind == "auto":
            return [backend for backend in reversed(BACKENDS.values()) if backend.is_general]
        return [BACKENDS[self._kind]] if self._kind in BACKENDS else []

    @property
    def _names_a_device(self) -> bool:
        return self.device is not None or self.context is not None

    def _open(self, for_externs: bool = False) -> Device:
        """Opens its device. For `auto`, that is the first that opens, unless a fork has spoilt any driver."""
        *preferred, last = [each for each in self._backends if each.runs_externs or not for_externs]
        for backend in (*preferred, last):
            backend.fork_guard.refuse_if_forked()
        for backend in preferred:
            with suppress(DeviceError):
                return backend.open(self)
        return last.open(self)


def get_host_target() -> Target:
    """Halide's name for `Target("cpu")`."""
    return Target("cpu")


def as_target(target: Target | str) -> Target:
    return target if isinstance(target, Target) else Target(target)
