"""The partitioner: it halves a call's outputs until each tile fits some limit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

Box = tuple[range, ...]
"""The coordinates in each dimension, x first."""
Tile = tuple[Box, ...]
"""A box of each output."""

_CLEAR_GAIN = 0.9
"""A dimension is preferred to an earlier one only if its halves cost at most this share as much."""


class Indivisible(Exception):
    """A tile does not fit, and cannot usefully be halved."""

    def __init__(self, tile: Tile) -> None:
        self.tile = tile


def points(box: Box) -> int:
    return math.prod(map(len, box))


def halves(tile: Tile, d: int) -> tuple[Tile, Tile]:
    """Halves a tile along one dimension. An output that cannot be halved along it is in both halves."""

    def half(box: Box, is_second: bool) -> Box:
        if d >= len(box) or len(box[d]) < 2:
            return box
        middle = (len(box[d]) + 1) // 2
        return (*box[:d], box[d][middle:] if is_second else box[d][:middle], *box[d + 1 :])

    return tuple(half(box, False) for box in tile), tuple(half(box, True) for box in tile)


def partition(
    whole: Tile,
    fits: Callable[[Tile], bool],
    cost: Callable[[Tile], float],
    dimensions: Callable[[Tile], Iterable[int]],
) -> list[Tile]:
    """Tiles that fit, in order. One that does not is halved along the cheapest of its `dimensions`."""
    tiles, pending = [], [whole]
    while pending:
        if fits(tile := pending.pop()):
            tiles.append(tile)
            continue
        best, least = None, math.inf
        for d in dimensions(tile):
            if (price := max(map(cost, halves(tile, d)))) < least:
                best, least = d, price * _CLEAR_GAIN
        if best is None:
            raise Indivisible(tile)
        pending += reversed(halves(tile, best))
    return tiles
