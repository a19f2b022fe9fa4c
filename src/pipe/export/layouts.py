"""The layouts that get code of their own, each as the numbers of a typical call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pipe.analysis.arguments import Key
from pipe.export.interface import ExportedArray, Interface
from pipe.ir.evaluate import Evaluator

Numbers = dict[Key, Any]

_LAYOUTS = (("interleaved", 3), ("interleaved", 4), ("planar", 3), ("planar", 1))
_MOST_CHANNELS = 4


def _size_outputs(interface: Interface, numbers: Numbers, channels: int) -> None:
    for array in interface.outputs:
        name = array.source.name
        for d, span in enumerate(interface.usual_window(array)):
            if d in array.source.bounds and span:
                numbers["min", name, d], numbers["buffer_extent", name, d] = map(Evaluator(numbers), span)
            elif d == 2 and array.has_channels and d not in array.source.estimates:
                numbers["buffer_extent", name, d] = Evaluator(numbers)(span.extent) if span else channels
            numbers["buffer_extent", name, d] = max(numbers["buffer_extent", name, d], 1)


def _with_channels(interface: Interface, channels: int) -> Numbers:
    """An input has this many, unless it is promised or estimated otherwise, or more of them are read."""
    numbers = dict(interface.typical)
    free = [
        a for a in interface.inputs if a.has_channels and 2 not in {*a.source.bounds, *a.source.estimates}
    ]
    for array in free:
        numbers["buffer_extent", array.source.name, 2] = numbers["extent", array.source.name, 2] = channels
    _size_outputs(interface, numbers, channels)
    for array in free:
        region = interface.bounds.needed.get(array.source)
        read = Evaluator(numbers)(region.spans[2].high) + 1 if region else 0
        count = max(channels, 3 if read == 2 else read)
        numbers["buffer_extent", array.source.name, 2] = numbers["extent", array.source.name, 2] = count
    _size_outputs(interface, numbers, channels)
    return numbers


def least_channels(interface: Interface, array: ExportedArray) -> int:
    return int(_with_channels(interface, 1)["buffer_extent", array.source.name, 2])


def _lay_out(array: ExportedArray, numbers: Numbers, interleaved: bool, alignment: int) -> None:
    """As `lay_out` does in the C host."""
    order, name = list(range(array.dimensions)), array.source.name
    if array.has_channels and interleaved and 1 < numbers["buffer_extent", name, 2] <= _MOST_CHANNELS:
        order.insert(0, order.pop(2))
    unit, stride = max(alignment // array.type.bytes(), 1), 1
    for d in order:
        numbers["stride", name, array.index, d] = stride
        stride *= numbers["buffer_extent", name, d]
        if (d, order[0]) != (2, 2):
            stride = -(-stride // unit) * unit


def typical_calls(interface: Interface, alignment: int) -> Iterator[tuple[str, int, Numbers]]:
    """Each layout's name, channels and numbers. Rows start at multiples of `alignment` bytes."""
    first = next((array for array in interface.arrays if array.has_channels), None)
    for layout, channels in _LAYOUTS:
        numbers = _with_channels(interface, channels)
        for array in interface.arrays:
            _lay_out(array, numbers, layout == "interleaved", alignment)
        count = numbers["buffer_extent", first.source.name, 2] if first else 0
        name = f"{layout}{count}" if 1 < count <= _MOST_CHANNELS else "grey" if count == 1 else "dense"
        yield name, count, numbers
