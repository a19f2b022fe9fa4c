"""The layouts that get code of their own, each as the numbers of a typical call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pipe.analysis.arguments import Key
from pipe.export.interface import ExportedArray, Interface
from pipe.graph.inputs import Image
from pipe.ir.evaluate import Evaluator
from pipe.runtime.geometry import in_func_order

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


def _with_channels(interface: Interface, channels: int, own: Mapping[ExportedArray, int] = {}) -> Numbers:
    """An input has this many, unless it has its `own`, a promise or an estimate, or more are read."""
    numbers = dict(interface.typical)

    def give(array: ExportedArray, count: int) -> None:
        numbers["buffer_extent", array.source.name, 2] = numbers["extent", array.source.name, 2] = count

    for array in _free_inputs(interface):
        give(array, channels)
    for array, count in own.items():
        give(array, count)
    _size_outputs(interface, numbers, channels)
    for array in (array for array in _free_inputs(interface) if array not in own):
        read = _channels_read(interface, array, numbers)
        give(array, max(channels, 3 if read == 2 else read))
    _size_outputs(interface, numbers, channels)
    return numbers


def _free_inputs(interface: Interface) -> list[ExportedArray]:
    return [
        a for a in interface.inputs if a.has_channels and 2 not in {*a.source.bounds, *a.source.estimates}
    ]


def _channels_read(interface: Interface, array: ExportedArray, numbers: Numbers) -> int:
    region = interface.bounds.needed.get(array.source)
    return int(Evaluator(numbers)(region.spans[2].high)) + 1 if region else 0


def least_channels(interface: Interface, array: ExportedArray) -> int:
    return int(_with_channels(interface, 1)["buffer_extent", array.source.name, 2])


def _is_interleaved(array: ExportedArray, usual: bool) -> bool:
    """What an input's `set_stride` says, or else what is usual."""
    strides = array.source.strides if isinstance(array.source, Image) else {}
    return strides[0] != 1 if 0 in strides else strides[2] == 1 if 2 in strides else usual


def _order(array: ExportedArray, numbers: Numbers, interleaved: bool) -> list[int]:
    """The dimensions, innermost first."""
    order = list(range(array.dimensions))
    if (
        array.has_channels
        and interleaved
        and 1 < numbers["buffer_extent", array.source.name, 2] <= _MOST_CHANNELS
    ):
        order.insert(0, order.pop(2))
    return order


def _lay_out(array: ExportedArray, numbers: Numbers, order: Sequence[int], alignment: int) -> None:
    """As `lay_out` does in the C host."""
    name, unit, stride = array.source.name, max(alignment // array.type.bytes(), 1), 1
    for d in order:
        numbers["stride", name, array.index, d] = stride
        stride *= numbers["buffer_extent", name, d]
        if (d, order[0]) != (2, 2):
            stride = -(-stride // unit) * unit


def _usual_call(interface: Interface, numbers: Numbers, interleaved: bool, alignment: int) -> Numbers:
    for array in interface.arrays:
        _lay_out(array, numbers, _order(array, numbers, _is_interleaved(array, interleaved)), alignment)
    return numbers


def _call_as_set(interface: Interface, alignment: int) -> Numbers | None:
    """A large call whose inputs are laid out like the arrays that `ImageParam.set` gave, if it gave any."""
    given: dict[ExportedArray, tuple[Sequence[int], Sequence[int]]] = {}
    for array in interface.inputs:
        image = array.source
        if isinstance(image, Image) and isinstance(pixels := image.default, np.ndarray):
            if pixels.ndim != array.dimensions and (pixels.ndim, array.dimensions) != (2, 3):
                continue
            strides = [stride // pixels.itemsize for stride in pixels.strides]
            given[array] = (
                in_func_order(pixels.shape, array.dimensions, str(image.axes), 1),
                in_func_order(strides, array.dimensions, str(image.axes), 0),
            )
    if not given:
        return None
    own = {array: max(given[array][0][2], 1) for array in _free_inputs(interface) if array in given}
    first = given.get(interface.inputs[0]) if interface.inputs[0].has_channels else None
    is_planar = first is not None and first[0][2] > 1 and abs(first[1][2]) > abs(first[1][0])
    numbers = _usual_call(interface, _with_channels(interface, 3, own), not is_planar, alignment)
    for array, (extents, steps) in given.items():
        order = sorted(range(array.dimensions), key=lambda d: (extents[d] == 1, abs(steps[d])))
        _lay_out(array, numbers, order, alignment)
        # Gaps between pixels, or channels in reverse, show only in the innermost strides.
        for d in order[: 1 + (array.has_channels and order[0] == 2)]:
            numbers["stride", array.source.name, 0, d] = steps[d]
    return numbers


def typical_calls(interface: Interface, alignment: int) -> Iterator[tuple[str, int, Numbers]]:
    """Each layout's name, channels and numbers. Rows start at multiples of `alignment` bytes."""
    with_channels = [array for array in interface.arrays if array.has_channels]

    def counts(numbers: Numbers, arrays: Sequence[ExportedArray]) -> list[int]:
        return [numbers["buffer_extent", array.source.name, 2] for array in arrays]

    for layout, channels in _LAYOUTS:
        numbers = _usual_call(
            interface, _with_channels(interface, channels), layout == "interleaved", alignment
        )
        (count,) = counts(numbers, with_channels[:1]) or [0]
        name = f"{layout}{count}" if 1 < count <= _MOST_CHANNELS else "grey" if count == 1 else "dense"
        yield name, count, numbers
    # An input of which only one or two channels are read, such as a mask or chroma, seldom has more.
    free, widest = _free_inputs(interface), _with_channels(interface, _MOST_CHANNELS)
    few = {array: read for array in free if 0 < (read := _channels_read(interface, array, widest)) < 3}
    for layout, channels in _LAYOUTS if few else ():
        numbers = _with_channels(interface, channels, few)
        _usual_call(interface, numbers, layout == "interleaved", alignment)
        yield layout + "_".join(map(str, counts(numbers, free))), counts(numbers, free)[0], numbers
    if as_set := _call_as_set(interface, alignment):
        yield "as_set", (counts(as_set, with_channels) or [0])[0], as_set
