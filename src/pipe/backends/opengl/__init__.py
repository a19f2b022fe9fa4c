"""The `opengl` target: stages as GLSL fragment shaders, drawn into textures."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pipe.backends.base import Backend, Device
from pipe.backends.forks import ForkGuard
from pipe.errors import DeviceError, InputError

if TYPE_CHECKING:
    from pipe.backends.device_image import DeviceImage
    from pipe.backends.listing import DeviceInfo
    from pipe.backends.target import Target

DIALECTS = ("100", "300 es", "330")


class _OpenGL(Backend):
    name, options = "opengl", ("glsl", "max_texture_size")
    is_general, follows_thread = False, True
    # moderngl imports one of these modules when it makes a context.
    fork_guard = ForkGuard("OpenGL", "glcontext.egl", "glcontext.x11", "glcontext.darwin")

    def open(self, target: Target) -> Device:
        try:
            from pipe.backends.opengl.driver.device import open_device
        except ImportError as error:
            raise DeviceError(
                f"the opengl target needs moderngl ({error}); run: pip install moderngl. On Linux on ARM, "
                "that builds it, so first install Debian's g++, python3-dev and libx11-dev, or their like"
            ) from error
        return open_device(target.context, target.device)

    def devices(self) -> Iterator[DeviceInfo]:
        from pipe.backends.opengl.driver.device import describe_devices

        return describe_devices()

    def adopt(self, value: Any, what: str) -> DeviceImage | None:
        if not isinstance(value, getattr(sys.modules.get("moderngl"), "Texture", ())):
            return None
        from pipe.backends.opengl.driver.device import adopt_texture

        return adopt_texture(value, what)

    def check(self, target: Target) -> None:
        if target.glsl is not None and target.glsl not in DIALECTS:
            raise InputError(f"glsl must be one of {', '.join(map(repr, DIALECTS))}, not {target.glsl!r}")


OPENGL = _OpenGL()
