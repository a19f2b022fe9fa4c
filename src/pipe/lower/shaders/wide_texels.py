"""Lets one fragment compute several pixels, for a result that only the host will read.

A wide texel is one to four 32-bit words that hold consecutive bytes of a row, exactly as an interleaved array
has them. Neighbouring pixels then share their fetches, and the driver has nothing to convert when it reads
back. Sixteen bytes of RGB touch six pixels, and may start at any of a pixel's three bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pipe.ir.node import Node, const
from pipe.ir.ops import Op
from pipe.ir.simplify import cast, reinterpret
from pipe.ir.types import U32, unsigned
from pipe.lower.program import Block, For, nodes_in, statements
from pipe.lower.shaders.surfaces import Surface

_MOST_NODES = 500
"""The largest code for one pixel that is widened. More would take long to compile, and gain little."""
_FETCH, _FRAGMENT = 20, 50
"""The cost of a texture fetch and the overhead of a fragment, in arithmetic operations."""


class WideTexel(NamedTuple):
    """The packing of pixels of this many bytes into wide texels."""

    pixel_bytes: int

    @staticmethod
    def of(surface: Surface) -> WideTexel | None:
        """Gives the packing for a surface, or None unless it is an image of one value and up to 4 bytes a
        pixel.
        """
        first, *others = surface.storage.buffers
        size = first.type.bytes() * len(surface.channels)
        return WideTexel(size) if size <= 4 and surface.long == [0, 1] and not others else None

    @property
    def words(self) -> int:
        return 4 if self.pixel_bytes == 3 else self.pixel_bytes

    @property
    def pixels(self) -> int:
        """The number of pixels that one fragment computes."""
        return 6 if self.pixel_bytes == 3 else 4

    def in_a_row(self, pixels: Node) -> Node:
        """Gives the number of texels that hold a row of this many pixels."""
        return -(-pixels * self.pixel_bytes // (4 * self.words))

    def first_pixel(self, texel: Node) -> Node:
        return texel * (4 * self.words) // self.pixel_bytes

    def packed(self, texel: Node, values: Sequence[Node]) -> list[Node]:
        """Gives the words of a texel, from the values of each channel of each of its pixels."""
        words: dict[int, Node] = {}
        for i, value in enumerate(values):
            place, shift = divmod(i * value.type.width, 32)
            bits = cast(U32, reinterpret(unsigned(value.type), value)) << shift
            words[place] = words.get(place, const(0, U32)) | bits
        if self.pixel_bytes != 3:
            return list(words.values())
        skipped = cast(U32, texel % 3)
        return [words[i] >> skipped * 8 | words[i + 1] << 16 << 16 - skipped * 8 for i in range(self.words)]

    def is_cheaper(self, wide: Block, plain: Block) -> bool:
        """Whether the `wide` code costs less for each byte written than the `plain` code for one pixel."""
        return _cost(wide) * self.pixel_bytes < _cost(plain) * 4 * self.words


def may_widen(plain: Block) -> bool:
    """Whether one pixel's code is small and free of loops, so that a wide version is worth lowering."""
    return len(nodes_in(plain)) <= _MOST_NODES and not any(isinstance(s, For) for s in statements(plain))


def _cost(code: Block) -> int:
    return _FRAGMENT + sum(_FETCH if part.op == Op.LOAD else bool(part.free) for part in nodes_in(code))
