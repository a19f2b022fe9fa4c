"""Widens one channel of interleaved pixels with a single shuffle for each register, on x86.

LLVM would first separate the narrow channels, and then widen each.
"""

from __future__ import annotations

from collections.abc import Sequence

from pipe.backends.cpu.renderer.builder import Builder
from pipe.ir.node import Node
from pipe.ir.ops import Op
from pipe.ir.types import F16, U8, U16, Int, Type, with_lanes
from pipe.lower.simd.moves import Tracer
from pipe.schedule.machine import has_permutes

_LONGEST_PIXEL = 4


def _windows(offsets: list[int], run: int, length: int, loaded: set[int]) -> list[int] | None:
    """Gives the start of a window for each `run` of offsets. The channels of the same pixels share it."""
    starts = []
    for own in (offsets[first : first + run] for first in range(0, len(offsets), run)):
        step = min(max(abs(own[1] - own[0]), 1), _LONGEST_PIXEL)
        starts.append(start := max(min(min(own) // step * step, max(loaded) + 1 - length), min(loaded)))
        if max(own) >= start + length or not loaded.issuperset(range(start, start + length)):
            return None
    return starts


def _lanes_per_shuffle(narrow: Type, wide: Type, features: Sequence[str]) -> int:
    """Gives how many lanes one instruction can pick from their pixels and widen, or 0 if none."""
    if narrow not in (U8, U16) or not narrow.width < wide.width <= 32 or wide is F16:
        return 0
    if has_permutes(narrow, features):
        return 64 // wide.bytes()
    return 16 // _LONGEST_PIXEL if "avx2" in features and (narrow.width, wide.width) == (8, 32) else 0


def widened_channel(code: Builder, value: Node) -> str | None:
    """Writes a cast, if its operand is such a channel."""
    picked, trace = value.args[0], Tracer({}, set())
    narrow, wide = (with_lanes(each.type, 1) for each in (picked, value))
    run = _lanes_per_shuffle(narrow, wide, code.features) if picked.op == Op.SHUFFLE else 0
    elements = trace(picked) if run and picked.type.lanes % run == 0 else None
    if not elements or not (row := elements[0].row) or any(each.row != row for each in elements):
        return None
    offsets, window = [each.offset for each in elements], with_lanes(narrow, run * _LONGEST_PIXEL)
    if (starts := _windows(offsets, run, window.lanes, trace.loaded[row])) is None:
        return None
    pointers = (code.address(row[0], row[1] + start) for start in starts)
    parts = [code.emit(f"load {code.type(window)}, ptr {pointer}, align 1") for pointer in pointers]
    whole, words = with_lanes(narrow, window.lanes * len(parts)), with_lanes(Int(wide.width), len(offsets))
    places = (i // run * window.lanes + offset - starts[i // run] for i, offset in enumerate(offsets))
    lanes = [lane for place in places for lane in (place, *[whole.lanes] * (wide.width // narrow.width - 1))]
    padded = code.shuffle(whole, [code.shuffle(window, parts, range(whole.lanes)), "zeroinitializer"], lanes)
    padded = code.emit(f"bitcast {code.type(with_lanes(narrow, len(lanes)))} {padded} to {code.type(words)}")
    return code.cast(words, value.type, padded)
