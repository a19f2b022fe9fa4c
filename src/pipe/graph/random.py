"""Random numbers, as integer arithmetic that every target does alike."""

from collections.abc import Sequence

from pipe.ir.node import Node, const
from pipe.ir.simplify import cast
from pipe.ir.types import U32


def _scramble(bits: Node) -> Node:
    """MurmurHash3's finaliser: a bijection in which each bit affects every other."""
    bits = (bits ^ bits >> 16) * 0x85EBCA6B
    bits = (bits ^ bits >> 13) * 0xC2B2AE35
    return bits ^ bits >> 16


def random_bits(draw: int, seed_and_coords: Sequence[Node]) -> Node:
    """Builds the 32 bits of the pipeline's `draw`-th random call, as a hash of its seed and coordinates."""
    seed, *coords = seed_and_coords
    bits = _scramble(const(draw + 1, U32))
    # x goes last, so that the rest is worked out once for a row.
    for part in (seed, *reversed(coords)):
        bits = _scramble(bits + cast(U32, part) * 0x9E3779B9)
    return bits
