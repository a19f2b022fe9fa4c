"""Sorts calls into the few variants for which code is built: by layout, channel count and class of size."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Arguments, Fact, Key
from pipe.analysis.bounds import Bounds
from pipe.analysis.regions import Region
from pipe.autoschedule.model import MOST_CHANNELS, MOST_INTERLEAVED, guessed_extents
from pipe.graph.inputs import Image
from pipe.graph.pipeline import Pipeline
from pipe.graph.stage import Source, Stage
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import is_const, walk
from pipe.ir.ops import Op
from pipe.lower.variant import Variant
from pipe.schedule.machine import WIDEST_ACCESS

_CLASSES = ((192 * 192, 96), (1024 * 1024, 512), (math.inf, 2048))
"""The most pixels in each class of size, and the side of the image that it is scheduled for."""
SIDES = tuple(side for _, side in _CLASSES)
_LONGEST_COLUMN = 1 << 13
_LONG = 128
"""From this extent on, the last vector or tile of a loop wastes little, whatever the exact number is."""
_MUCH_SMALLER, _MUCH_LONGER = 16, 4
_NARROW = 1 << 30


class CallArray:
    """One of a call's arrays, in Func order and in elements."""

    def __init__(
        self, source: Source, index: int, axes: str, numbers: Mapping[Key, Any], longest_pixel: int
    ) -> None:
        self.source, self._index, self._numbers = source, index, numbers
        self.held = [numbers["buffer_extent", source.name, d] for d in range(source.dimensions)]
        self.strides = [numbers["stride", source.name, index, d] for d in range(source.dimensions)]
        self._offset = numbers["offset", source.name, index]
        self.is_table = isinstance(source, Image) and source.data is not None
        self._whole = [numbers.get(("extent", source.name, d), held) for d, held in enumerate(self.held)]
        is_list = source.dimensions == 2 and self._whole[1] >= _LONGEST_COLUMN  # Of points or samples.
        places = (0,) if is_list else () if source.dimensions < 3 else (2,) if axes == "image" else (2, 0)
        most = [longest_pixel if abs(stride) == 1 else MOST_CHANNELS for stride in self.strides]
        self._channels = next((d for d in places if self._whole[d] <= most[d]), None)
        self.is_part = any(self.held[d] != n for d, n in enumerate(self._whole) if d != self._channels)

    @property
    def pixels(self) -> int:
        return math.prod(extent for d, extent in enumerate(self._whole) if d != self._channels)

    @property
    def long_dimensions(self) -> int:
        return len(self.held) - (self._channels is not None)

    @property
    def has_a_tables_shape(self) -> bool:
        """Whether it is an input with an entry for each value of a byte, which may then fit in registers."""
        is_small = 256 in self.held and math.prod(self.held) <= 256 * MOST_CHANNELS
        return is_small and isinstance(self.source, Image) and not (self.is_part or self.is_table)

    @property
    def has_long_pixels(self) -> bool:
        return self._channels is not None and self._whole[self._channels] > MOST_CHANNELS

    @property
    def reach(self) -> int:
        """No index into it is larger."""
        return int(
            self._offset + sum(abs(stride) * extent for stride, extent in zip(self.strides, self.held))
        )

    def _is_promised(self, d: int) -> bool:
        return d in self.source.bounds and is_const(self.source.bounds[d][1], self.held[d])

    def window_facts(self, in_parts: bool = False) -> Iterator[tuple[Key, Fact]]:
        """The parts of an image share one variant, wherever in it they lie."""
        source, name = self.source, self.source.name
        for d, held in enumerate(self.held):
            if in_parts and not self.is_table and d != self._channels:
                yield ("buffer_extent", name, d), ("at least", min(held, 1))
                continue
            is_constant = self.is_table or d == self._channels or self._is_promised(d)
            fact: Fact = ("equals", held) if is_constant else ("at least", min(held, 1))
            low = self._numbers["min", name, d]
            if not low or (d in source.bounds and is_const(source.bounds[d][0], low)):
                yield ("min", name, d), ("equals", low)
            if isinstance(source, Image) and self._numbers["extent", name, d] == held:
                yield ("extent", name, d), fact
                fact = ("same as", ("extent", name, d))
            yield ("buffer_extent", name, d), fact

    def _shortest_usual(self, side: int, on_gpu: bool) -> int:
        """A GPU may not be filled by an input that is far smaller than the rest.

        A CPU's cores may lack tiles if a result or a thin matrix is far shorter than it was guessed.
        """
        if on_gpu:
            return side // 2 if self.pixels * _MUCH_SMALLER < side * side else _LONG
        is_a_picture = isinstance(self.source, Image) and max(self._whole, default=0) <= side
        return _LONG if is_a_picture else max(side // _MUCH_LONGER, _LONG)

    def unusual_extents(self, known: Mapping[Key, Fact], side: int, on_gpu: bool) -> dict[int, int]:
        """Gives the extents that are far from a picture's, such as those of a tensor or a thin matrix."""
        is_volume = self.long_dimensions > 2
        name, dimensions = self.source.name, range(len(self.held))
        kinds = {d: known.get(("extent", name, d), known["buffer_extent", name, d])[0] for d in dimensions}
        guesses = guessed_extents([d for d in dimensions if kinds[d] != "equals"], side)
        long = side * side // _MUCH_SMALLER if len(guesses) == 1 else self._shortest_usual(side, on_gpu)
        is_thin = len(self.held) == 2 and min(self._whole) < long
        return {
            d: extent
            for d, guess in guesses.items()
            if 0 < (extent := self._whole[d]) < (math.inf if is_volume else min(guess / 2, long))
            or (guess < side and extent > 2 * guess)
            or (is_thin and extent >= _MUCH_LONGER * guess)
        }

    def estimate(self, d: int) -> int:
        """Rounds an extent down to its class. Those that vary from call to call have the fewest classes."""
        extent, is_outermost = self._whole[d], abs(self.strides[d]) == max(map(abs, self.strides))
        is_coarse = extent >= _LONG or is_outermost or self.pixels <= _CLASSES[0][0]
        dropped = max(extent.bit_length() - (1 if is_coarse and extent > MOST_CHANNELS else 5), 0)
        return int(extent >> dropped << dropped)

    def estimates(self) -> Iterator[tuple[Key, Fact]]:
        for d in (d for d, extent in enumerate(self._whole) if extent and d != self._channels):
            yield ("estimate", self.source.name, d), ("about", self.estimate(d))

    def stride_facts(self, aligned: bool, packed: bool = False) -> Iterator[tuple[Key, Fact]]:
        """The innermost stride is a constant, and so is the next if the channels lie within it.

        With `packed`, so is each stride that just spans the inner dimensions, if their extents are promised.
        """
        name, channels = self.source.name, self._channels
        order = sorted(range(len(self.strides)), key=lambda d: (abs(self.strides[d]), d))
        holds_channels = channels is not None and channels in order[: 2 if self.held[channels] == 1 else 1]
        alignment = WIDEST_ACCESS // self.source.types[self._index].bytes() if aligned else 1
        known = {d for d in order[: 1 + holds_channels] if abs(self.strides[d]) <= MOST_INTERLEAVED}
        for inner, d in itertools.pairwise(order if packed else ()):
            is_dense = self.strides[d] == self.strides[inner] * self.held[inner]
            known |= {d} if is_dense and inner in known and self._is_promised(inner) else set()
        for d, stride in enumerate(self.strides):
            is_known = self.is_table or d in known
            fact: Fact = ("equals", stride) if is_known else ("multiple of", math.gcd(stride, alignment))
            yield ("stride", name, self._index, d), fact
        if not self._offset:
            yield ("offset", name, self._index), ("equals", 0)


def call_arrays(
    pipeline: Pipeline, numbers: Mapping[Key, Any], longest_pixel: int = MOST_CHANNELS
) -> list[CallArray]:
    """`longest_pixel` is the most values side by side that count as channels."""
    inputs = [CallArray(image, 0, str(image.axes), numbers, longest_pixel) for image in pipeline.images]
    results = [
        CallArray(out, i, pipeline.axes, numbers, longest_pixel)
        for out in pipeline.outputs
        for i in range(len(out.types))
    ]
    return inputs + results


def _fits_its_array(stage: Stage, bounds: Bounds, evaluate: Evaluator) -> bool:
    """Whether an output is computed on just the window that the caller asked for."""
    region, numbers = bounds.computed[stage], evaluate.known
    asked = [
        (numbers["min", stage.name, d], numbers["buffer_extent", stage.name, d])
        for d in range(stage.dimensions)
    ]
    computed = ((evaluate(low), evaluate(high) - evaluate(low) + 1) for low, high in region.spans)
    return not evaluate(region.used) or asked == list(computed)


def _shape_facts(
    arrays: Sequence[CallArray], known: Mapping[Key, Fact], side: int, on_gpu: bool, points_read: int
) -> dict[Key, Fact]:
    """Estimates the unusual extents. A result's count only if it is no mere crop of a picture."""
    of_inputs = {n for array in arrays if isinstance(array.source, Image) for n in array.held}

    def is_a_crop(array: CallArray, extent: int) -> bool:
        is_a_summary = points_read > max(_MUCH_SMALLER * array.pixels, _CLASSES[0][0])
        is_own_size = is_a_summary or (not on_gpu and extent > side)
        return not (extent in of_inputs or array.long_dimensions > 2 or is_own_size)

    return {
        ("estimate", array.source.name, d): ("about", array.estimate(d))
        for array in arrays
        for d, extent in array.unusual_extents(known, side, on_gpu).items()
        if not is_a_crop(array, extent)
    }


def _sums_along_an_image(analysis: Analysis) -> bool:
    """Whether each of a stage's points reduces over a length of an input, as in a matrix product."""
    domains = (u.domain for s in analysis.pipeline.stages if s.kind == "reduce" and s.vars for u in s.updates)
    numbers = walk(axis.extent for domain in domains for axis in domain)
    return any(part.op == Op.ARG and part.attr[0] == "extent" for part in numbers)


def _points(region: Region, evaluate: Evaluator) -> int:
    return math.prod(evaluate(span.extent) for span in region.spans) if evaluate(region.used) else 0


def classify(
    analysis: Analysis,
    bounds: Bounds,
    evaluate: Evaluator,
    aligned: bool,
    shaped: bool = False,
    any_size: bool = False,
    is_coarse: bool = False,
) -> Variant:
    """The variant for a call's arrays. `aligned` is for devices on which wide accesses must be.

    With `shaped`, large arrays of an unusual shape get a schedule of their own, and on a CPU so do long
    pixels. With `any_size`, all pictures count as large ones with unaligned rows.
    """
    on_cpu = shaped and not aligned and not is_coarse
    arrays = call_arrays(analysis.pipeline, evaluate.known, MOST_INTERLEAVED if on_cpu else MOST_CHANNELS)
    pixels = max(array.pixels for array in arrays)
    if any_size and all(array.long_dimensions <= 2 for array in arrays if not array.is_table):
        pixels, aligned, shaped = max(SIDES) ** 2, False, False
    side = next(side for most, side in _CLASSES if pixels <= most)
    tables = [a for a in arrays if on_cpu and pixels > _CLASSES[0][0] and a.has_a_tables_shape]
    for array in tables:
        array.is_table = True
    in_parts = any(array.is_part for array in arrays)
    facts: dict[Key, Fact] = {}
    for array in arrays:
        facts.update(array.window_facts(in_parts))
        facts.update(array.stride_facts(aligned and pixels > _CLASSES[0][0], on_cpu and not in_parts))
    if shaped and not in_parts and pixels > _CLASSES[0][0]:
        read = (
            _points(region, evaluate) for source, region in bounds.needed.items() if isinstance(source, Image)
        )
        facts.update(_shape_facts(arrays, facts, side, aligned, max(read, default=0)))
        # How a GPU shares such work out depends on every extent.
        if aligned and _sums_along_an_image(analysis):
            facts.update(fact for array in arrays for fact in array.estimates())
    reach = [array.reach for array in arrays]
    for region in bounds.computed.values():
        if evaluate(region.used):
            ends = [(evaluate(low), evaluate(high)) for low, high in region.spans]
            reach += [*map(abs, itertools.chain(*ends)), math.prod(high - low + 1 for low, high in ends)]
    spilled = (out.name for out in analysis.pipeline.outputs if not _fits_its_array(out, bounds, evaluate))
    variant = Variant(Arguments(tuple(facts.items())), side, tuple(spilled), wide=max(reach) >= _NARROW)
    if tables or any(array.has_long_pixels for array in arrays):
        return replace(variant, coarser=classify(analysis, bounds, evaluate, aligned, shaped, any_size, True))
    return variant
