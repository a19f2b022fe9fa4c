"""Register transposes: turns a short run of elements for each lane into a vector for each element, and back.

They are rounds of shuffles of two `native` vectors, which every instruction set has. AVX2's shuffles are fast
only within a `block` of 16 bytes, so there each half of a vector is transposed by itself.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pipe.ir.node import Node
from pipe.lower.simd.wide_access import concatenate, shuffle


def power_of_two_runs(offsets: Iterable[int], longest: int) -> list[range]:
    """Splits offsets into runs of consecutive ones, each the longest power of two up to `longest`."""
    left, runs = set(offsets), []
    while left:
        start, length = min(left), longest
        while not left.issuperset(range(start, start + length)):
            length //= 2
        runs.append(range(start, start + length))
        left.difference_update(runs[-1])
    return runs


def _in_blocks(pair: Sequence[Node], picks: Sequence[int], block: int) -> Node:
    """Shuffles each block of one vector with the same block of another."""
    lanes = pair[0].type.lanes
    starts = range(0, lanes, block)
    return shuffle(pair, [pick // block * lanes + start + pick % block for start in starts for pick in picks])


def _unzipped(vectors: Sequence[Node], block: int) -> list[Node]:
    """Deinterleaves n vectors, so that result i holds every nth element from element i."""
    if len(vectors) == 1:
        return list(vectors)
    pairs = list(zip(vectors[::2], vectors[1::2]))
    evens, odds = (
        _unzipped([_in_blocks(pair, range(i, 2 * block, 2), block) for pair in pairs], block) for i in (0, 1)
    )
    return [column for pair in zip(evens, odds) for column in pair]


def _zipped(columns: Sequence[Node], block: int) -> list[Node]:
    """Interleaves vectors, which undoes `_unzipped`."""
    if len(columns) == 1:
        return list(columns)
    picks = [part * block + lane for lane in range(block) for part in (0, 1)]
    pairs = zip(_zipped(columns[::2], block), _zipped(columns[1::2], block))
    return [_in_blocks(pair, picks[start : start + block], block) for pair in pairs for start in (0, block)]


def _cut(vector: Node, length: int) -> list[Node]:
    return [shuffle([vector], range(start, start + length)) for start in range(0, vector.type.lanes, length)]


def _batches(items: Sequence[Node], length: int) -> list[Sequence[Node]]:
    return [items[start : start + length] for start in range(0, len(items), length)]


def columns_of(pieces: Sequence[Node], count: int, native: int, block: int) -> list[Node]:
    """Transposes runs of `count` elements, so that vector i of the result holds element i of every run.

    `pieces`, laid end to end, hold the runs.
    """
    blocks = [*map(concatenate, _batches(pieces, block // pieces[0].type.lanes))]
    # A square is transposed either way, and interleaving takes fewer instructions.
    network = _zipped if count == block else _unzipped
    transposes = [
        network([concatenate(batch[i::count]) for i in range(count)], block)
        for batch in _batches(blocks, count * native // block)
    ]
    return [concatenate(parts) for parts in zip(*transposes)]


def runs_of(columns: Sequence[Node], native: int, block: int) -> list[Node]:
    """Transposes vectors into a run for each lane, which undoes `columns_of`."""
    runs = []
    for natives in zip(*(_cut(column, native) for column in columns)):
        for blocks in zip(*(_cut(vector, block) for vector in _zipped(natives, block))):
            runs += [run for each in blocks for run in _cut(each, len(columns))]
    return runs


def transposed_pixels(rows: Sequence[Node]) -> list[Node]:
    """Transposes a square of pixels, each of several lanes, by swapping ever smaller blocks of them."""
    rows, count, lanes = list(rows), len(rows), rows[0].type.lanes
    for step in (count >> n for n in range(1, count.bit_length())):
        block = step * lanes // count
        firsts = [lane + (lanes - block) * (lane // block % 2) for lane in range(lanes)]
        for i in (i for i in range(count) if not i & step):
            pair = rows[i], rows[i + step]
            rows[i], rows[i + step] = (shuffle(pair, [pick + k for pick in firsts]) for k in (0, block))
    return rows
