"""Lets one fragment compute several pixels, where only the host will read them.

A wide texel is one to four 32-bit words that hold the next bytes of a row, just as an interleaved array has
them. Neighbouring pixels then share their fetches, and the driver has nothing to convert when it reads back.
Sixteen bytes of RGB touch six pixels, and start at any of a pixel's three bytes.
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
"""Of one pixel's code. More would take long to compile, and gain little."""
_FETCH, _FRAGMENT = 20, 50
"""What they cost, in nodes."""


class WideTexel(NamedTuple):
    pixel_bytes: int

    @staticmethod
    def of(surface: Surface) -> WideTexel | None:
        first, *others = surface.storage.buffers
        size = first.type.bytes() * len(surface.channels)
        return WideTexel(size) if size <= 4 and surface.long == [0, 1] and not others else None

    @property
    def words(self) -> int:
        return 4 if self.pixel_bytes == 3 else self.pixel_bytes

    @property
    def pixels(self) -> int:
        return 6 if self.pixel_bytes == 3 else 4

    def in_a_row(self, pixels: int) -> int:
        return -(-pixels * self.pixel_bytes // (4 * self.words))

    def first_pixel(self, texel: Node) -> Node:
        return texel * (4 * self.words) // self.pixel_bytes

    def packed(self, texel: Node, values: Sequence[Node]) -> list[Node]:
        """The words of a texel, from each channel of each of its pixels."""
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
        return _cost(wide) * self.pixel_bytes < _cost(plain) * 4 * self.words


def may_widen(plain: Block) -> bool:
    return len(nodes_in(plain)) <= _MOST_NODES and not any(isinstance(s, For) for s in statements(plain))


def _cost(code: Block) -> int:
    return _FRAGMENT + sum(_FETCH if part.op == Op.LOAD else bool(part.free) for part in nodes_in(code))
