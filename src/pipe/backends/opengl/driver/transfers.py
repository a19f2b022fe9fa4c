"""Copies boxes between the host's memory, in any layout, and textures."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import as_strided

from pipe.backends.opengl.driver.textures import Texture
from pipe.backends.opengl.formats import TextureFormat
from pipe.backends.opengl.operations import CopyBox
from pipe.ir.evaluate import Evaluator
from pipe.ir.semantics import Array


class Transfer:
    """A `CopyBox` with its formulas evaluated, ready to upload or download."""

    def __init__(self, copy: CopyBox, format: TextureFormat, evaluate: Evaluator) -> None:
        self._surface, self._is_wide, self._dtype = copy.surface, format.is_wide, copy.buffer.type.dtype
        size, atlas, self._planes = self._dtype.itemsize, copy.atlas, copy.surface.planes(copy.value)
        self._offset, self._extents = evaluate(copy.offset) * size, list(map(evaluate, copy.extents))
        self._strides = [evaluate(stride) * size for stride in copy.buffer.strides]
        self._steps = [(evaluate(across), evaluate(down)) for across, down in copy.steps]
        self._texels = evaluate(atlas.height), evaluate(atlas.width), len(self._planes[0])
        self._is_one_column = len(self._planes) == 1 and self._texels[1] == evaluate(atlas.slice_size[0])
        self._components = self._texels[2] * size // format.size

    def _pixels(self, memory: Array) -> Array:
        """Views the box in the host's memory, with its long dimensions last to first, then its channels."""
        surface, elements = self._surface, memory.view(self._dtype)
        box = as_strided(elements, (2, *self._extents), (self._offset, *self._strides))[1, ...]
        if surface.channel is None:
            return box[..., None].transpose(*surface.long[::-1], -1)
        return box.transpose(*surface.long[::-1], surface.channel)

    def _lies_as_texels(self, pixels: Array) -> bool:
        return self._is_one_column and pixels.flags.c_contiguous and pixels.size == np.prod(self._texels)

    def _pairs(self, pixels: Array, texels: Array) -> Iterator[tuple[Array, Array]]:
        """Views of the same values in each."""
        row, texel, size = texels.strides
        *moves, plane_step = (across * texel + down * row for across, down in self._steps)
        strides = [moves[d] for d in reversed(self._surface.long)]
        for plane, channels in enumerate(self._planes):
            theirs = pixels[..., channels.start : channels.stop]
            ours = np.ndarray(theirs.shape, self._dtype, texels, plane * plane_step, (*strides, size))
            yield theirs, ours

    def upload(self, texture: Texture, memory: Array) -> None:
        texels = pixels = self._pixels(memory)
        if not self._lies_as_texels(pixels):
            texels = np.empty(self._texels, self._dtype)
            for theirs, ours in self._pairs(pixels, texels):
                _copy(ours, theirs)
        texture.write(texels)

    def download(self, texture: Texture, memory: Array) -> None:
        pixels = self._pixels(memory)
        if self._is_wide:
            _download_wide(texture, pixels)
            return
        texels = pixels if self._lies_as_texels(pixels) else np.empty(self._texels, self._dtype)
        texture.read(texels, self._components)
        if texels is not pixels:
            for theirs, ours in self._pairs(pixels, texels):
                _copy(theirs, ours)


def _download_wide(texture: Texture, pixels: Array) -> None:
    """Downloads wide texels, whose rows are those of an interleaved array with padding at their ends."""
    (width, height), words = texture.native.size, texture.native.components
    if pixels.flags.c_contiguous and pixels.nbytes == texture.bytes:
        texture.read(pixels, words)
        return
    rows = np.empty((height, width * words), np.uint32)
    texture.read(rows, words)
    _copy(pixels, rows.view(pixels.dtype)[:, : pixels[0].size].reshape(pixels.shape))


def _copy(destination: Array, source: Array) -> None:
    """Copies a channel at a time unless pixels are contiguous, as NumPy is slow over a short last axis."""
    channels, size = source.shape[-1], source.itemsize
    if source.strides[-2:] == destination.strides[-2:] == (channels * size, size):
        np.copyto(destination, source)
    else:
        for c in range(channels):
            np.copyto(destination[..., c], source[..., c])
