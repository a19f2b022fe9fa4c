"""Where a box of a surface lies in a texture, as formulas."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipe.analysis.regions import Interval
from pipe.ir.node import ONE, TRUE, Node, const
from pipe.ir.simplify import maximum, minimum, select
from pipe.lower.shaders.surfaces import PLANE, Surface, texture_number

TEXTURE_LIMIT = texture_number("texture_limit")
"""The longest side that a texture may have. The host gives this number."""
_LARGEST_TEXTURE_BYTES = 1 << 28


class Atlas(NamedTuple):
    width: Node
    height: Node
    slice_size: tuple[Node, Node]
    steps: tuple[tuple[int, Node, Node], ...]
    """Each dimension that counts slices, with the texels across and down from one slice to the next."""


def atlas_of(surface: Surface, value: int, box: Sequence[Interval]) -> Atlas:
    """Slices go below each other while there is room, since that is how an array has them."""
    extents, row = {d: box[d].extent for d in surface.long}, surface.shaders.table_row
    width, height, *_ = [*extents.values(), ONE, ONE]
    if len(extents) == 1:
        width, height = minimum(width, row), (width + row - 1) // row
    size, steps = (width, height), []
    for d, count in [*list(extents.items())[2:], (PLANE, const(len(surface.planes(value))))]:
        has_room = (height * count <= TEXTURE_LIMIT) | (height <= width)
        is_below = TRUE if len(extents) == 1 or count is ONE else has_room
        steps.append((d, select(is_below, 0, width), select(is_below, height, 0)))
        width, height = select(is_below, width, width * count), select(is_below, height * count, height)
    return Atlas(width, height, size, tuple(steps))


def held_atlas(surface: Surface, value: int) -> Atlas:
    """Describes the layout of a surface's current textures, in terms of the numbers that shaders read."""
    atlas, name = atlas_of(surface, value, surface.box()), surface.name
    width, height = (texture_number(side, name, value) for side in ("width", "height"))
    steps = tuple(
        (d, texture_number("across", name, value, d), texture_number("down", name, value, d))
        for d, *_ in atlas.steps
    )
    return Atlas(width, height, atlas.slice_size, steps)


def atlas_numbers(surface: Surface) -> Iterator[tuple[Node, Node]]:
    """Yields each number that `held_atlas` uses, with the formula that computes it."""
    for value in range(len(surface.storage.buffers)):
        numbers, formulas = held_atlas(surface, value), atlas_of(surface, value, surface.box())
        yield from zip(numbers[:2], formulas[:2])
        for ours, theirs in zip(numbers.steps, formulas.steps):
            yield from zip(ours[1:], theirs[1:])


def excess(surface: Surface, box: Sequence[Interval]) -> Node:
    """Measures by how much a box's textures would be too wide, tall or large. It is 0 if they fit."""
    total = const(0)
    for value, buffer in enumerate(surface.storage.buffers):
        width, height, *_ = atlas_of(surface, value, box)
        size = width * height * (buffer.type.bytes() * len(surface.planes(value)[0]))
        for over in (width - TEXTURE_LIMIT, height - TEXTURE_LIMIT, size - _LARGEST_TEXTURE_BYTES):
            total += maximum(over, 0)
    return total
