"""An OpenGL context as a device."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pipe.backends.base import Binding, Device, LaunchPlan, Renderer
from pipe.backends.host_memory import dense_strides
from pipe.backends.listing import DeviceInfo, PlatformInfo
from pipe.backends.opengl import OPENGL
from pipe.backends.opengl.capabilities import ShaderRenderer
from pipe.backends.opengl.driver.context import Context, is_released, open_context, own_contexts
from pipe.backends.opengl.driver.launch_plan import DrawPlan
from pipe.backends.opengl.driver.programs import Programs
from pipe.backends.opengl.driver.textures import Texture, TextureImage, TexturePool
from pipe.backends.opengl.formats import FORMATS, TextureFormat
from pipe.backends.target import Target
from pipe.errors import DeviceError, InputError
from pipe.ir.semantics import Array

_SINGLE_BITS = 23


class OpenGLDevice(Device):
    backend = OPENGL

    def __init__(self, context: Context) -> None:
        self.context, self.name, self.is_gpu = context, context.name, context.is_gpu
        self.textures = TexturePool(context)

    @cached_property
    def programs(self) -> Programs:
        return Programs(self.context)

    def renderer(self, target: Target) -> ShaderRenderer:
        limits = self.context.limits
        dialect = target.glsl or limits.dialects[0]
        if dialect not in limits.dialects:
            raise DeviceError(f"{self.name} cannot compile GLSL {dialect}; use glsl={limits.dialects[0]!r}")
        side = min(limits.texture_size, target.max_texture_size or limits.texture_size)
        has_highp = limits.highp_bits >= _SINGLE_BITS
        return ShaderRenderer.of(dialect, side, limits.samplers, limits.uniforms, has_highp)

    def plan(self, renderer: Renderer, binding: Binding) -> LaunchPlan:
        assert isinstance(renderer, ShaderRenderer)
        return DrawPlan(self, renderer, binding)

    def new_image(
        self, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype[Any], format: Hashable
    ) -> TextureImage:
        assert isinstance(format, TextureFormat)
        channels = shape[2] if len(shape) > 2 else 1
        with self.context.entered():
            # No version of OpenGL promises to draw to three components of every format.
            lease = self.textures.take(shape[1], shape[0], 4 if channels == 3 else channels, format)
        return TextureImage(self, lease.memory, shape, strides, lease)

    def upload(self, array: Array, target: Target) -> TextureImage:
        renderer = self.renderer(target)
        if (format := renderer.image_format(array.shape, array.dtype, "image")) is None:
            types = "uint8" if renderer.glsl.has_only_bytes else "8- to 32-bit numbers"
            raise InputError(
                f"a texture holds up to {renderer.limit} x {renderer.limit} pixels of 1 to 4 channels "
                f"of {types}, and this array is {array.dtype}{array.shape}; pass the array itself, and it is "
                "tiled and packed as needed"
            )
        strides = dense_strides(array.shape, array.itemsize)
        return self.new_image(array.shape, strides, array.dtype, format)._assign(array)

    def finish(self) -> None:
        with self.context.entered():
            self.context.gl.wait()
            self.context.check("finish its work")


def open_device(passed: Any = None, wanted: int | str | None = None) -> OpenGLDevice:
    context = open_context(passed, wanted)
    if OpenGLDevice not in context.cache:
        context.cache.setdefault(OpenGLDevice, OpenGLDevice(context))
    device: OpenGLDevice = context.cache[OpenGLDevice]
    return device


def describe_devices() -> Iterator[DeviceInfo]:
    for index, each in enumerate(own_contexts()):
        platform, limits = PlatformInfo("OpenGL", each.vendor, each.version), each.limits._asdict()
        yield DeviceInfo(OPENGL.name, index, each.name, each.version, each.is_gpu, platform, limits)


def adopt_texture(texture: Any, what: str) -> TextureImage:
    """Wraps the caller's `moderngl.Texture` as an image, with no copy."""
    if is_released(texture):
        raise InputError(f"{what} is a texture that was released; pass one that is alive")
    if texture.samples or texture.depth or texture.dtype not in FORMATS:
        raise InputError(
            f"{what} must be a colour texture that is not multisampled, "
            f"of one of the dtypes {', '.join(FORMATS)}"
        )
    device = open_device(texture.ctx)
    shape = (texture.height, texture.width, texture.components)[: 2 + (texture.components > 1)]
    strides = dense_strides(shape, FORMATS[texture.dtype].size)
    return TextureImage(device, Texture(device.context, texture), shape, strides, None)
