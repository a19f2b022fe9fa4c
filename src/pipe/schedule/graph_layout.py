"""Lays a graph out in rows, with every edge pointing down: Sugiyama's method."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

_GAP, _LANE_GAP = 20, 10
_SWEEPS = 8


class Position(NamedTuple):
    """The position of a node: the x of its centre, and its row."""

    x: float
    row: int


class _Bend(NamedTuple):
    """A dummy node, where the edges from one node pass through a row."""

    source: Hashable
    row: int


def lay_out(
    sources: Mapping[Hashable, Sequence[Hashable]], widths: Mapping[Hashable, float]
) -> tuple[dict[Hashable, Position], list[tuple[Hashable, Hashable]]]:
    """Gives a position for each node and each bend, and the links between them.

    `sources` has producers first.
    """
    depth = dict.fromkeys(sources, 0)
    for node in reversed(list(sources)):
        for source in sources[node]:
            depth[source] = max(depth[source], depth[node] + 1)
    last = max(depth.values())
    row_of = {node: last - depth[node] for node in sources}
    links: dict[tuple[Hashable, Hashable], None] = {}
    for node in sources:
        for source in sources[node]:
            bends = [_Bend(source, row) for row in range(row_of[source] + 1, row_of[node])]
            row_of |= {bend: bend.row for bend in bends}
            links |= dict.fromkeys(pairwise([source, *bends, node]))
    rows: list[list[Hashable]] = [[] for _ in range(last + 1)]
    for node, row in row_of.items():
        rows[row].append(node)
    above, below = defaultdict(list), defaultdict(list)
    for upper, lower in links:
        above[lower].append(upper)
        below[upper].append(lower)

    x = dict.fromkeys(row_of, 0.0)
    for sweep in range(_SWEEPS + 1):
        neighbours = below if sweep % 2 else above
        for nodes in reversed(rows) if sweep % 2 else rows:
            wishes = {node: fmean(x[n] for n in neighbours[node] or [node]) for node in nodes}
            nodes.sort(key=wishes.__getitem__)
            x |= _spread(nodes, wishes, widths)
    left = min(x[node] - widths.get(node, 0) / 2 for node in x)
    return {node: Position(x[node] - left, row) for node, row in row_of.items()}, list(links)


def _spread(
    nodes: Sequence[Hashable], wishes: Mapping[Hashable, float], widths: Mapping[Hashable, float]
) -> dict[Hashable, float]:
    """Places a row's nodes near their wished positions, in order and apart.

    Neighbours that collide move as one.
    """
    steps = (
        (widths.get(a, 0) + widths.get(b, 0)) / 2 + (_GAP if a in widths or b in widths else _LANE_GAP)
        for a, b in pairwise(nodes)
    )
    offsets, clumps = list(accumulate(steps, initial=0.0)), list[list[float]]()
    for node, offset in zip(nodes, offsets):
        clumps.append([wishes[node] - offset])
        while len(clumps) > 1 and fmean(clumps[-2]) > fmean(clumps[-1]):
            clumps[-2:] = [clumps[-2] + clumps[-1]]
    shifts = [fmean(clump) for clump in clumps for _ in clump]
    return {node: shift + offset for node, shift, offset in zip(nodes, shifts, offsets)}
