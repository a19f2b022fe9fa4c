"""Where a box of a surface lies in a texture, in plain numbers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from pipe.lower.shaders.surfaces import PLANE, Surface

Box = tuple[tuple[int, int], ...]
"""The min and the extent in each dimension."""
Numbers = dict[tuple[Any, ...], Any]


class Atlas(NamedTuple):
    width: int
    height: int
    slice_size: tuple[int, int]
    steps: dict[int, tuple[int, int]]
    """The texels across and down from one slice to the next, by dimension."""


def atlas_of(surface: Surface, value: int, box: Box, limit: int) -> Atlas:
    """Slices go below each other while there is room, since that is how an array has them."""
    extents = {d: box[d][1] for d in surface.long}
    width, height, *_ = [*extents.values(), 1, 1]
    if is_folded := len(extents) == 1:
        width, height = min(width, surface.shaders.table_row), -(-width // surface.shaders.table_row)
    size, steps = (width, height), {}
    for d, count in [*list(extents.items())[2:], (PLANE, len(surface.planes(value)))]:
        if is_folded or height * count <= limit or height <= width:
            steps[d], height = (0, height), height * count
        else:
            steps[d], width = (width, 0), width * count
    return Atlas(width, height, size, steps)


def box_numbers(surface: Surface, box: Box) -> Numbers:
    return {
        (end, surface.name, d): span[i]
        for d, span in enumerate(box)
        for i, end in enumerate(("box_min", "box_extent"))
    }


def texture_numbers(surface: Surface, box: Box, limit: int) -> Numbers:
    """What a shader must know to read the textures that hold a box."""
    numbers = box_numbers(surface, box)
    for value in range(len(surface.storage.buffers)):
        atlas = atlas_of(surface, value, box, limit)
        numbers |= {
            ("width", surface.name, value): atlas.width,
            ("height", surface.name, value): atlas.height,
        }
        for d, (across, down) in atlas.steps.items():
            numbers |= {("across", surface.name, value, d): across, ("down", surface.name, value, d): down}
    return numbers


def slices(surface: Surface, atlas: Atlas, held: Box, box: Box, plane: int) -> Iterator[tuple[Box, Numbers]]:
    """The viewport and the numbers of each draw that fills one plane of a box. The texture has `held`."""
    further = surface.long[2:]
    corner, size = [0, 0], atlas.slice_size
    if len(surface.long) > 1:
        corner = [box[d][0] - held[d][0] for d in surface.long[:2]]
        size = box[surface.long[0]][1], box[surface.long[1]][1]
    for place in itertools.product(*(range(box[d][1]) for d in further)):
        moves = [*zip(further, place), (PLANE, plane)]
        start = [corner[axis] + sum(atlas.steps[d][axis] * at for d, at in moves) for axis in (0, 1)]
        numbers: Numbers = {("slice", d): at for d, at in zip(further, place)}
        yield tuple(zip(start, size)), numbers | {("corner", 0): start[0], ("corner", 1): start[1]}
