"""Textures: their pool, and device images. All of it but finalizers runs within an entered context."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import moderngl
import numpy as np

from pipe.backends.device_image import DeviceImage
from pipe.backends.opengl.driver.context import Context, open_context
from pipe.backends.opengl.formats import FORMATS, Format
from pipe.errors import InputError
from pipe.ir.semantics import Array

_MOST_SPARE_BYTES = 1 << 29
_MOST_SPARE = 64
_BAND_PIXELS = 1 << 17
"""Few enough to stay in the cache."""


class Texture:
    def __init__(self, context: Context, native: moderngl.Texture) -> None:
        self.context, self.native, self.format = context, native, FORMATS[native.dtype]
        self.kind = (*native.size, native.components, native.dtype)
        self.bytes = native.width * native.height * native.components * np.dtype(self.format.dtype).itemsize

    @cached_property
    def framebuffer(self) -> moderngl.Framebuffer:
        return self.context.ctx.framebuffer([self.native])

    def write(self, texels: Array) -> None:
        """From a C-contiguous array of as many components, or of three bytes for four."""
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
        """The first components of each texel, into a C-contiguous array."""
        self.context.wait()
        if components == self.native.components:
            self.native.read_into(texels.data)
        else:
            self.framebuffer.read_into(texels.data, components=components, dtype=self.format.code)

    def release(self, is_ours: bool = True) -> None:
        made = [self.__dict__.pop("framebuffer")] if "framebuffer" in self.__dict__ else []
        self.context.later(*made, *[self.native] * is_ours)


class Pool:
    """Spare textures. They come back from finalizers too, so `give_back` only appends."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._spare: deque[Texture] = deque()

    @staticmethod
    def of(context: Context) -> Pool:
        pool: Pool = context.cache.get(Pool) or context.cache.setdefault(Pool, Pool(context))
        return pool

    def take(self, width: int, height: int, components: int, format: Format) -> Texture:
        for texture in reversed(self._spare.copy()):
            if texture.kind == (width, height, components, format.code):
                self._spare.remove(texture)
                return texture
        self.trim()
        texture = Texture(
            self._context, self._context.ctx.texture((width, height), components, dtype=format.code)
        )
        try:
            self._context.check(f"make a texture of {width} x {height}")
        except BaseException:
            texture.release()
            self.trim(0)
            raise
        return texture

    def give_back(self, texture: Texture) -> None:
        self._spare.append(texture)

    def trim(self, most_bytes: int = _MOST_SPARE_BYTES) -> None:
        """Frees the oldest."""
        while len(self._spare) > _MOST_SPARE or sum(each.bytes for each in self._spare.copy()) > most_bytes:
            oldest = self._spare.popleft()
            if "framebuffer" in oldest.__dict__:
                oldest.framebuffer.release()
            oldest.native.release()


def renderable(components: int) -> int:
    """No version of OpenGL promises to draw to three components of every format."""
    return 4 if components == 3 else components


class TextureImage(DeviceImage):
    """An image in one texture, whose row 0 is `y = 0`."""

    def __init__(self, texture: Texture, shape: Sequence[int], is_ours: bool) -> None:
        self._texture, self._is_ours, self._offset = texture, is_ours, 0
        self.shape, self.dtype = tuple(shape), np.dtype(texture.format.dtype)
        self.strides = tuple(
            int(np.prod(shape[axis + 1 :])) * self.dtype.itemsize for axis in range(len(shape))
        )
        self._place = texture.context, texture.format

    @staticmethod
    def empty(context: Context, shape: Sequence[int], format: Format) -> TextureImage:
        with context.entered():
            components = renderable(shape[2] if len(shape) > 2 else 1)
            return TextureImage(Pool.of(context).take(shape[1], shape[0], components, format), shape, True)

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_exiting():  # This module's names may be gone.
            return
        if self._is_ours:
            Pool.of(self._texture.context).give_back(self._texture)
        else:
            self._texture.release(is_ours=False)

    @property
    def texture(self) -> moderngl.Texture:
        """It is valid for as long as this image is kept. Three channels lie in four components."""
        return self._texture.native

    def wait(self) -> Self:
        with self._texture.context.entered():
            self._texture.context.wait()
        return self

    @contextmanager
    def _unswizzled(self) -> Iterator[Texture]:
        """A caller's swizzle would change what shaders read, but not what the CPU does."""
        swizzle = "RGBA" if self._is_ours else self.texture.swizzle
        if swizzle != "RGBA":
            self.texture.swizzle = "RGBA"
        try:
            yield self._texture
        finally:
            if swizzle != "RGBA":
                self.texture.swizzle = swizzle

    def _overlaps(self, other: DeviceImage) -> bool:
        return isinstance(other, TextureImage) and self.texture.mglo is other.texture.mglo

    def _fetch(self) -> Array:
        pixels = np.empty(self.shape, self.dtype)
        with self._texture.context.entered():
            self._texture.read(pixels, pixels[0, 0].size)
            self._texture.context.check("fetch an image")
        return pixels

    def _write(self, pixels: Array) -> Self:
        pixels = pixels.reshape(*self.shape[:2], -1)
        if pixels.shape[2] < self.texture.components:
            opaque = np.full((*self.shape[:2], 1), self._texture.format.scale, self.dtype)
            pixels = np.concatenate([pixels, opaque], axis=2)
        with self._texture.context.entered():
            self._texture.write(np.ascontiguousarray(pixels))
            self._texture.context.check("copy an image to the device")
        return self


def adopt(texture: Any, what: str) -> TextureImage:
    """The caller's `moderngl.Texture`, with no copy."""
    if type(texture.mglo).__name__ == "InvalidObject":
        raise InputError(f"{what} is a texture that was released; pass one that is alive")
    if texture.samples or texture.depth or texture.dtype not in FORMATS:
        raise InputError(
            f"{what} must be a colour texture that is not multisampled, "
            f"of one of the dtypes {', '.join(FORMATS)}"
        )
    shape = texture.height, texture.width, texture.components
    return TextureImage(
        Texture(open_context(texture.ctx), texture), shape[: 2 + (shape[2] > 1)], is_ours=False
    )
