"""Turns the short runs of memory that each lane wants into whole vectors, and back.

It takes rounds of shuffles of two native vectors, which every instruction set has.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pipe.ir.node import Node
from pipe.lower.wide_access import shuffle


def power_of_two_runs(offsets: Iterable[int], longest: int) -> list[range]:
    """Cuts offsets into runs of consecutive ones, each as long a power of two as may be."""
    left, runs = set(offsets), []
    while left:
        start, length = min(left), longest
        while not left.issuperset(range(start, start + length)):
            length //= 2
        runs.append(range(start, start + length))
        left.difference_update(runs[-1])
    return runs


def _joined(parts: Sequence[Node]) -> Node:
    return shuffle(parts, range(len(parts) * parts[0].type.lanes))


def _unzipped(vectors: Sequence[Node]) -> list[Node]:
    if len(vectors) == 1:
        return list(vectors)
    pairs, lanes = list(zip(vectors[::2], vectors[1::2])), vectors[0].type.lanes
    evens, odds = (_unzipped([shuffle(pair, range(i, 2 * lanes, 2)) for pair in pairs]) for i in (0, 1))
    return [column for pair in zip(evens, odds) for column in pair]


def _zipped(columns: Sequence[Node]) -> list[Node]:
    if len(columns) == 1:
        return list(columns)
    lanes = columns[0].type.lanes
    picks = [part * lanes + lane for lane in range(lanes) for part in (0, 1)]
    pairs = zip(_zipped(columns[::2]), _zipped(columns[1::2]))
    return [shuffle(pair, picks[start : start + lanes]) for pair in pairs for start in (0, lanes)]


def _cut(vector: Node, length: int) -> list[Node]:
    return [shuffle([vector], range(start, start + length)) for start in range(0, vector.type.lanes, length)]


def columns_of(pieces: Sequence[Node], count: int, native: int) -> list[Node]:
    """Vector i holds element i of every run. End to end, `pieces` are the runs, of `count` elements each."""
    together = native // pieces[0].type.lanes
    vectors = [_joined(pieces[i : i + together]) for i in range(0, len(pieces), together)]
    blocks = [_unzipped(vectors[i : i + count]) for i in range(0, len(vectors), count)]
    return [_joined(parts) for parts in zip(*blocks)]


def runs_of(columns: Sequence[Node], native: int) -> list[Node]:
    """The reverse: a run for each lane."""
    blocks = zip(*(_cut(column, native) for column in columns))
    return [run for block in blocks for vector in _zipped(block) for run in _cut(vector, len(columns))]
