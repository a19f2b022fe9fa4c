"""Textures, their pool, and the device images that lie in them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import moderngl
import numpy as np

from pipe.backends.base import Device
from pipe.backends.device_image import DeviceImage
from pipe.backends.opengl.driver.context import Context
from pipe.backends.opengl.formats import FORMATS, TextureFormat
from pipe.backends.pool import Lease, Pool
from pipe.errors import DeviceError
from pipe.ir.semantics import Array

_MOST_SPARE_BYTES = 1 << 29
_MOST_SPARE = 64
_BAND_PIXELS = 1 << 17
"""How many pixels of an RGB upload are padded at a time: few enough to stay in the CPU's cache."""


class Texture:
    """A texture and its framebuffer. Every method but `release` needs the context to be entered."""

    def __init__(self, context: Context, native: moderngl.Texture) -> None:
        self.context, self.native, self.format = context, native, FORMATS[native.dtype]
        self.bytes = native.width * native.height * native.components * self.format.size

    @cached_property
    def framebuffer(self) -> moderngl.Framebuffer:
        return self.context.ctx.framebuffer([self.native])

    def write(self, texels: Array) -> None:
        """Uploads a C-contiguous array that has as many components, or three bytes for RGBA's four."""
        (width, height), flat = self.native.size, texels.reshape(-1)
        if texels.nbytes == self.bytes:
            self.native.write(texels.data)
            return
        # Each pixel is read as a word, whose last byte is the next pixel's. The last pixel has no next.
        words = np.ndarray((width * height - 1,), np.uint32, flat, 0, (3,))
        rows = max(_BAND_PIXELS // width, 1)
        band = np.empty(min(rows, height) * width, np.uint32)
        for top in range(0, height, rows):
            count, part = min(rows, height - top), words[top * width : (top + rows) * width]
            band[: part.size] = part
            if top + count == height:
                band[part.size :].view(np.uint8)[:3] = flat[-3:]
            self.native.write(band[: count * width].data, viewport=(0, top, width, count))

    def read(self, texels: Array, components: int) -> None:
        """Downloads the first `components` of each texel into a C-contiguous array."""
        self.context.gl.wait()
        if components == self.native.components:
            self.native.read_into(texels.data)
        else:
            self.framebuffer.read_into(texels.data, components=components, dtype=self.format.code)

    def release(self, is_ours: bool = True) -> None:
        made = [self.__dict__.pop("framebuffer")] if "framebuffer" in self.__dict__ else []
        self.context.later(*made, *[self.native] * is_ours)


def _allocate(context: Context, _charge: int, size: tuple[int, int], components: int, code: str) -> Texture:
    context.collect()
    texture = Texture(context, context.ctx.texture(size, components, dtype=code))
    try:
        context.check(f"make a texture of {size[0]} x {size[1]}")
    except BaseException:
        texture.release()
        raise
    return texture


class TexturePool:
    def __init__(self, context: Context) -> None:
        self._pool = Pool(partial(_allocate, context), _MOST_SPARE_BYTES, Texture.release)

    def take(self, width: int, height: int, components: int, format: TextureFormat) -> Lease:
        # Each texture is charged at least a share of the pool, which limits their number too.
        charge = max(width * height * components * format.size, _MOST_SPARE_BYTES // _MOST_SPARE)
        try:
            return self._pool.take(charge, (width, height), components, format.code)
        except DeviceError:
            self._pool.trim(0)
            raise


class TextureImage(DeviceImage):
    """An image in one texture, whose row 0 is `y = 0`. Its strides are those of its copies on the host."""

    def __init__(
        self,
        device: Device,
        texture: Texture,
        shape: Sequence[int],
        strides: Sequence[int],
        lease: Lease | None,
    ) -> None:
        """The texture is the caller's if there is no `lease`."""
        super().__init__(device, shape, strides, np.dtype(texture.format.dtype), texture.format)
        self._texture, self._lease = texture, lease

    def __del__(self) -> None:
        if self._lease is None:
            self._texture.release(is_ours=False)

    @property
    def texture(self) -> moderngl.Texture:
        """The moderngl texture, valid while this image is kept. Three channels lie in four components."""
        return self._texture.native

    @contextmanager
    def _unswizzled(self) -> Iterator[Texture]:
        """Turns the caller's swizzle off for a while, since shaders would obey it and the CPU would not."""
        swizzle = "RGBA" if self._lease else self.texture.swizzle
        if swizzle != "RGBA":
            self.texture.swizzle = "RGBA"
        try:
            yield self._texture
        finally:
            if swizzle != "RGBA":
                self.texture.swizzle = swizzle

    def _overlaps(self, other: Any) -> bool:
        return isinstance(other, TextureImage) and self.texture.mglo is other.texture.mglo

    def _download(self, mirror: Array) -> None:
        pixels = mirror if mirror.flags.c_contiguous else np.empty(self.shape, self.dtype)
        with self._texture.context.entered():
            self._texture.read(pixels, pixels[0, 0].size)
            self._texture.context.check("fetch an image")
        if pixels is not mirror:
            np.copyto(mirror, pixels)

    def _upload(self, mirror: Array) -> None:
        pixels = mirror.reshape(*self.shape[:2], -1)
        if pixels.shape[2] < self.texture.components:
            opaque = np.full((*self.shape[:2], 1), self._texture.format.scale, self.dtype)
            pixels = np.concatenate([pixels, opaque], axis=2)
        with self._texture.context.entered():
            self._texture.write(np.ascontiguousarray(pixels))
            self._texture.context.check("copy an image to the device")
