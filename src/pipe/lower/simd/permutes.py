"""Replaces the gathers of horizontal resampling with dense loads and permutes.

Adjacent lanes of such a gather read nearby elements of one row. That is seldom provable, since the index
comes from a float or a table, so each vector tests it at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Set
from typing import NamedTuple

from pipe.ir.linear import combine, split_constant, terms_of
from pipe.ir.node import Node, node, walk
from pipe.ir.ops import Op
from pipe.ir.simplify import all_of, cast
from pipe.ir.types import BOOL, I32, INDEX, Type, with_lanes
from pipe.lower.program import last_index, load
from pipe.lower.simd.wide_access import concatenate, shuffle
from pipe.schedule.machine import Cpu

_LONGEST_PIXEL = 4
_SMALL_TABLE = 256


class Resampling(NamedTuple):
    """A load whose index is `place * stride + rest`, where only `place` differs by lane."""

    read: Node
    place: Node
    stride: int
    rest: Node


def elements_per_permute(type: Type, features: Iterable[str]) -> int:
    """Gives how many elements one instruction can choose among."""
    if "avx512bw" in features:
        return 128 // max(type.bytes(), 1 if "avx512vbmi" in features else 2)
    return 16 if type.bytes() == 1 else 8


def as_resampling(read: Node, lane: Node, varying: Set[object]) -> Resampling | None:
    """Recognises a load that probably moves slowly along a row as the var `lane` rises."""
    moving = [(a, f) for a, f in terms_of(read.args[0])[0].items() if not varying.isdisjoint(a.free)]
    if len(moving) != 1 or read.type.bytes() > 4:
        return None
    ((place, stride),) = moving
    pixels = [part for part in walk([place]) if part.op == Op.LOAD and len(part.ref.extents) > 1]
    # An index that comes only from pixels, or that goes into a list, looks their values up in a table.
    is_lookup = lane not in walk([place], lambda part: part not in pixels) or (
        pixels and len(read.ref.extents) == 1
    )
    is_long = place.range[1] - place.range[0] >= _SMALL_TABLE
    # A product is a step from row to row, by a stride that the call gives.
    if place.op in (Op.VAR, Op.MUL) or is_lookup or not is_long or not 0 < stride <= _LONGEST_PIXEL:
        return None
    return Resampling(read, place, stride, combine([(read.args[0], 1), (place, -stride)]))


def permuted(
    loads: Iterable[Resampling], vector: Callable[[Node], Node], lanes: int, cpu: Cpu
) -> tuple[Node, dict[Node, Node]] | None:
    """Gives the condition that the loads' lanes are near enough, and the vector of each load if they are.

    Each register of indices has its own window, which starts at its first lane's element.
    """
    width = cpu.vector_bytes // I32.bytes()
    if "avx2" not in cpu.features or ("avx512bw" in cpu.features) != (width == 16) or lanes % width:
        return None
    tests: dict[Node, None] = {}
    furthest: dict[tuple[Node, Node], int] = {}
    vectors = {}
    for read, place, stride, rest in loads:
        piece, places = elements_per_permute(read.type, cpu.features), vector(place)
        length = -(-width * max(stride, 2) // piece) * piece
        steps = places - shuffle([places], (i // width * width for i in range(lanes)))
        tests[node(Op.ALL, BOOL, [(steps >= 0) & (steps <= (length - 1) // stride)])] = None
        keys, parts = cast(I32, steps) * stride, []
        for first in range(0, lanes, width):
            start = rest + node(Op.LANE, INDEX, [places], first, limits=place.range) * stride
            base, end = split_constant(start + length - 1)
            furthest[base, last_index(read.ref)] = max(end, furthest.get((base, last_index(read.ref)), end))
            window = concatenate([load(read.ref, [start + i], lanes=piece) for i in range(0, length, piece)])
            operands = window, shuffle([keys], range(first, first + width))
            parts.append(node(Op.PERMUTE, with_lanes(read.type, width), operands, limits=read.limits))
        vectors[read] = concatenate(parts)
    is_inside = [base + end <= last for (base, last), end in furthest.items()]
    return (all_of([*tests, *is_inside]), vectors) if vectors else None
