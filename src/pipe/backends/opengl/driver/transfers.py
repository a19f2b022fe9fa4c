"""Copies boxes between the host's memory, in any layout, and textures."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pipe.backends.opengl.atlas import Atlas, Box
from pipe.backends.opengl.driver.textures import Pool, Texture
from pipe.backends.opengl.formats import BYTES, Format
from pipe.ir.evaluate import Evaluator
from pipe.ir.semantics import Array
from pipe.lower.shaders.surfaces import PLANE, Surface


class Transfer:
    """Of one value of a surface."""

    def __init__(
        self, surface: Surface, value: int, box: Box, atlas: Atlas, format: Format, evaluate: Evaluator
    ) -> None:
        buffer, self._surface, self._atlas, self._format = (
            surface.storage.buffers[value],
            surface,
            atlas,
            format,
        )
        self._dtype, self._planes = buffer.type.dtype, surface.planes(value)
        lows = [evaluate(span.low) for span in surface.storage.spans]
        self._extents = [evaluate(span.extent) for span in surface.storage.spans]
        self._strides = [evaluate(stride) * self._dtype.itemsize for stride in buffer.strides]
        self._crop = tuple(
            slice(low - first, low - first + extent) for (low, extent), first in zip(box, lows)
        )
        self._texels = atlas.height, atlas.width, len(self._planes[0])
        self.components = self._texels[2] * self._dtype.itemsize // np.dtype(format.dtype).itemsize

    def _pixels(self, memory: Array) -> Array:
        """The box, with its long dimensions last to first, and then its channels."""
        surface = self._surface
        whole = np.lib.stride_tricks.as_strided(memory.view(self._dtype), self._extents, self._strides)
        box = whole[(*self._crop, None)]
        if surface.channel is None:
            return box.transpose(*surface.long[::-1], -1)
        return box[..., 0].transpose(*surface.long[::-1], surface.channel)

    def _lies_as_texels(self, pixels: Array) -> bool:
        is_one_column = len(self._planes) == 1 and self._atlas.width == self._atlas.slice_size[0]
        return is_one_column and pixels.flags.c_contiguous and pixels.size == np.prod(self._texels)

    def _pairs(self, pixels: Array, texels: Array) -> Iterator[tuple[Array, Array]]:
        """Views of the same values in each."""
        row, texel, size = texels.strides
        moves = {d: across * texel + down * row for d, (across, down) in self._atlas.steps.items()}
        strides = [
            moves.get(d, step) for d, step in zip(self._surface.long, [texel, row, *[0] * pixels.ndim])
        ]
        for plane, channels in enumerate(self._planes):
            theirs = pixels[..., channels.start : channels.stop]
            ours = np.ndarray(theirs.shape, self._dtype, texels, plane * moves[PLANE], (*strides[::-1], size))
            yield theirs, ours

    def upload(self, memory: Array | None, pool: Pool) -> Texture:
        """With no memory, the texture is left as it comes."""
        # Drivers hold three bytes in four, and are slow to spread them.
        components = 4 if self.components == 3 and self._format is BYTES else self.components
        texture = pool.take(self._atlas.width, self._atlas.height, components, self._format)
        if memory is not None:
            texels = pixels = self._pixels(memory)
            if not self._lies_as_texels(pixels):
                texels = np.empty(self._texels, self._dtype)
                for theirs, ours in self._pairs(pixels, texels):
                    _copy(ours, theirs)
            texture.write(texels)
        return texture

    def download(self, texture: Texture, memory: Array) -> None:
        pixels = self._pixels(memory)
        texels = pixels if self._lies_as_texels(pixels) else np.empty(self._texels, self._dtype)
        texture.read(texels, self.components)
        if texels is not pixels:
            for theirs, ours in self._pairs(pixels, texels):
                _copy(theirs, ours)


class WideTransfer(Transfer):
    """From a texture of wide texels, whose rows are those of an interleaved array but for their padding."""

    def download(self, texture: Texture, memory: Array) -> None:
        pixels, (width, height), words = self._pixels(memory), texture.native.size, texture.native.components
        if pixels.flags.c_contiguous and pixels.nbytes == texture.bytes:
            texture.read(pixels, words)
            return
        rows = np.empty((height, width * words), np.uint32)
        texture.read(rows, words)
        _copy(pixels, rows.view(self._dtype)[:, : pixels[0].size].reshape(pixels.shape))


def _copy(destination: Array, source: Array) -> None:
    """NumPy is slow over a short innermost axis, unless it can join that to the next."""
    channels, size = source.shape[-1], source.itemsize
    if source.strides[-2:] == destination.strides[-2:] == (channels * size, size):
        np.copyto(destination, source)
    else:
        for c in range(channels):
            np.copyto(destination[..., c], source[..., c])
