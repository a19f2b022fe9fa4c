"""Describes how a stored stage or an input is laid out in textures.

A texture holds a box of one value. Up to four channels share a texel, and the first two other dimensions run
across and down. Further dimensions, and channels that do not fit in a texel, become slices that lie side by
side in an atlas. One-dimensional data is wrapped into rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pipe.analysis.regions import Interval, Region
from pipe.graph.stage import Source
from pipe.ir.node import ZERO, Node, const, is_const, node
from pipe.ir.ops import Op
from pipe.ir.ranges import COORDINATES, Range
from pipe.ir.simplify import compare, select
from pipe.ir.types import I32, INDEX
from pipe.lower.loops.storage import Storage
from pipe.lower.program import Buffer, load
from pipe.schedule.shaders import Shaders

LARGEST_TEXTURE = 1 << 15
"""The most texels along a side of a texture, on any device."""
PLANE = -1
"""The number of an atlas's extra dimension of planes. A plane is a group of channels that share a texel."""


def texture_number(*key: Any) -> Node:
    """Gives the node for a number that the host passes to each draw. Its key is one of:

    ("box_min", source, dimension) and ("box_extent", ...): the box that is drawn, or that a texture holds
    ("across", source, value, dimension) and ("down", ...): the texels from one slice of an atlas to the next
    ("width", source, value) and ("height", ...): of the texture
    ("slice", dimension): where the slice that is drawn lies in the box
    ("corner", axis): the texel at which it starts
    """
    limits: dict[str, Range] = {"box_min": COORDINATES, "box_extent": (1, I32.high)}
    return node(Op.ARG, INDEX, attr=key, limits=limits.get(key[0], (0, LARGEST_TEXTURE)))


@dataclass(eq=False)
class Surface:
    """The texture layout of one stage or input."""

    source: Source
    storage: Storage
    """Its buffers in the host's memory."""
    whole: Region
    """The region of it that the whole pipeline needs."""
    channel: int | None
    """The dimension whose coordinates are the components of a texel, if any."""
    channels: range
    """The coordinates along that dimension."""
    shaders: Shaders

    @staticmethod
    def of(
        source: Source, storage: Storage, held: Sequence[Interval], whole: Region, shaders: Shaders
    ) -> Surface:
        """Lays out a source whose storage spans `held`. A short, constant dimension becomes the channels."""
        candidates = (2, *reversed(range(len(held)))) if len(held) > 2 else ()
        for d in candidates:
            if all(map(is_const, held[d])) and 1 <= held[d].extent.attr <= 4:
                return Surface(
                    source, storage, whole, d, range(held[d].low.attr, held[d].high.attr + 1), shaders
                )
        return Surface(source, storage, whole, None, range(1), shaders)

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def long(self) -> list[int]:
        """The dimensions other than the channels'."""
        return [d for d in range(self.source.dimensions) if d != self.channel]

    def planes(self, value: int) -> list[range]:
        """Gives the channels, counted from 0, that each plane of a value holds."""
        size, count = self.storage.buffers[value].type.bytes(), len(self.channels)
        together = max(4 // size, 1) if self.shaders.has_only_bytes else 4
        return [range(first, min(first + together, count)) for first in range(0, count, together)]

    def box(self) -> list[Interval]:
        """Gives the region that a texture holds or a draw covers, in terms of `texture_number`s."""
        return [
            Interval(const(self.channels[0]), const(self.channels[-1]))
            if d == self.channel
            else Interval.starting(*(texture_number(end, self.name, d) for end in ("box_min", "box_extent")))
            for d in range(self.source.dimensions)
        ]

    def read(self, value: int, place: Sequence[Node], limits: Range | None) -> Node:
        """Gives the texture fetch that reads a value, at coordinates relative to the box."""
        channel = ZERO if self.channel is None else place[self.channel]
        buffer: Buffer = self.storage.buffers[value]
        choices = [
            node(
                Op.SHUFFLE,
                buffer.type,
                [load(buffer, self._address(value, place, p), lanes=4)],
                (i,),
                None,
                limits,
            )
            for p, plane in enumerate(self.planes(value))
            for i in range(len(plane))
        ]
        result = choices[-1]
        for c in reversed(range(len(choices) - 1)):
            result = select(compare(Op.EQ, channel, c), choices[c], result)
        return result

    def _address(self, value: int, place: Sequence[Node], plane: int) -> list[Node]:
        """Gives the operands of a texture fetch.

        They are x and y within a slice, and then three for each dimension of the atlas: the slice's number,
        and the distances across and down from one slice to the next.
        """
        coords = {d: place[d] for d in self.long}
        address = [coords.pop(d) for d in self.long[:2]] or [ZERO, ZERO]
        if len(address) == 1:
            address = [address[0] % self.shaders.table_row, address[0] // self.shaders.table_row]
        for d, coord in (coords | ({PLANE: const(plane)} if plane else {})).items():
            address += [coord, *(texture_number(way, self.name, value, d) for way in ("across", "down"))]
        return address
