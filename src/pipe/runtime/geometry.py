"""Works out the numbers that describe a call: the size and layout of each array, and the outputs' windows."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Key
from pipe.analysis.default_size import default_extent
from pipe.backends.host_memory import dense_strides
from pipe.errors import BoundsError, DefinitionError, InputError
from pipe.graph.inputs import Image, array_axes
from pipe.graph.stage import Stage
from pipe.ir.evaluate import Evaluator
from pipe.ir.ops import Op
from pipe.ir.types import I32
from pipe.runtime.arrays import Window

_LISTS = (list, tuple, range, np.ndarray)


@dataclass(frozen=True)
class Layout:
    """An array's shape and strides in bytes, in its own order."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    """In bytes, from the start of its buffer on a device."""

    @staticmethod
    def dense(shape: Sequence[int], itemsize: int, innermost_first: Sequence[int] | None = None) -> Layout:
        return Layout(tuple(shape), dense_strides(shape, itemsize, innermost_first))


def in_func_order(values: Sequence[int], dimensions: int, axes: str, missing: int) -> list[int]:
    """Puts an array's shape or strides x first. A grey image's missing channel axis counts as `missing`."""
    padded = [*values, missing]
    return [padded[axis] for axis in array_axes(dimensions, axes)]


def _whole_numbers(given: Any, what: str) -> list[int | None]:
    try:
        entries = given if isinstance(given, _LISTS) else [] if given is None else [given]
        return [None if entry is None else operator.index(entry) for entry in entries]
    except (TypeError, DefinitionError):
        raise InputError(f"{what} must be a list of whole numbers, x first, not {given!r}") from None


def _for_each_output(given: Any, outputs: Sequence[Stage], what: str) -> list[list[int | None]]:
    if isinstance(given, list | tuple) and any(isinstance(entry, _LISTS) for entry in given):
        if len(given) != len(outputs):
            raise InputError(f"{what} has {len(given)} entries for {len(outputs)} outputs; give one for each")
        lists = [_whole_numbers(entry, what) for entry in given]
    else:
        lists = [_whole_numbers(given, what)] * len(outputs)
    for entries, output in zip(lists, outputs):
        if len(entries) > output.dimensions:
            raise InputError(
                f"{what} has {len(entries)} numbers but {output.name!r} has {output.dimensions} dimensions"
                + "; give a list with one entry for each output" * (len(outputs) > 1)
            )
    return [entries + [None] * (output.dimensions - len(entries)) for entries, output in zip(lists, outputs)]


def _typical_extent(source: Image | Stage, d: int) -> int:
    if d in source.bounds and source.bounds[d][1].op == Op.CONST:
        return int(source.bounds[d][1].attr)
    return source.estimates[d][1] if d in source.estimates else 2048 if d < 2 else 3


@dataclass
class Geometry:
    analysis: Analysis
    numbers: dict[Key, Any]
    results: list[Layout] = field(default_factory=list)
    """The layout of each array that the call gives back."""
    _planar: bool = False
    _grey: bool = False

    @staticmethod
    def typical(analysis: Analysis) -> Geometry:
        """Describes a typical call: large, with three channels, interleaved unless strides were promised."""
        pipeline, layouts = analysis.original, []
        geometry = Geometry(analysis, {("param", each.name): each.typical for each in pipeline.parameters})
        for image in pipeline.images:
            places = array_axes(image.dimensions, str(image.axes))
            shape = [_typical_extent(image, places.index(axis)) for axis in range(image.dimensions)]
            order = places if image.strides.get(0) == 1 else None
            layouts.append(
                Layout.dense(shape if image.data is None else image.data.shape, image.type.bytes(), order)
            )
        geometry.add_inputs(layouts, [None] * len(layouts))
        sizes = [
            [None if d in output.bounds else _typical_extent(output, d) for d in range(output.dimensions)]
            for output in pipeline.outputs
        ]
        geometry.add_outputs(sizes, None, [None for output in pipeline.outputs for _ in output.types])
        return geometry

    @staticmethod
    def of_shapes(
        analysis: Analysis,
        shapes: Mapping[str, Sequence[int]],
        params: Mapping[str, Any],
        size: Any,
        origin: Any,
    ) -> Geometry:
        """Describes a call on dense arrays, whose shapes are given by the inputs' names."""
        pipeline = analysis.pipeline
        geometry = Geometry(analysis, {("param", name): value for name, value in params.items()})
        layouts = []
        for image in pipeline.images:
            shape = shapes.get(image.name, ()) if image.data is None else image.data.shape
            layouts.append(Layout.dense(shape, image.type.bytes()))
        geometry.add_inputs(layouts, [None] * len(layouts))
        geometry.add_outputs(size, origin, [None for output in pipeline.outputs for _ in output.types])
        return geometry

    @property
    def is_empty(self) -> bool:
        """Whether the call asks for no point at all."""
        return all(0 in layout.shape for layout in self.results)

    def _add_strides(self, source: Image | Stage, index: int, layout: Layout, axes: str) -> None:
        itemsize = source.types[index].bytes()
        for d, stride in enumerate(in_func_order(layout.strides, source.dimensions, axes, itemsize)):
            self.numbers["stride", source.name, index, d] = stride // itemsize
        self.numbers["offset", source.name, index] = layout.offset // itemsize

    def add_inputs(self, layouts: Sequence[Layout], windows: Sequence[Window | None]) -> None:
        images = self.analysis.pipeline.images
        for image, layout, window in zip(images, layouts, windows):
            self._add_input(image, layout, window)
        evaluate = Evaluator(self.numbers)
        for (image, d), (low, _) in self.analysis.image_bounds.items():
            self.numbers["min", image.name, d] += evaluate(low)

    def _add_input(self, image: Image, layout: Layout, window: Window | None) -> None:
        axes, name = str(image.axes), image.name
        held = in_func_order(layout.shape, image.dimensions, axes, 1)
        origin = _whole_numbers(window and window.origin, "a Window's origin")
        whole = _whole_numbers(window and window.size, "a Window's size")
        if max(len(origin), len(whole)) > image.dimensions:
            raise InputError(
                f"the Window for {name!r} has more numbers than its {image.dimensions} dimensions"
            )
        for d, count in enumerate(held):
            low = (origin[d] if d < len(origin) else None) or 0
            given = whole[d] if d < len(whole) else None
            extent = count if given is None else given
            if count and (low < 0 or low + count > extent):
                raise InputError(
                    f"the Window for {name!r} runs from {low} to {low + count - 1}, outside its size, "
                    f"{extent}"
                )
            if not 0 <= extent <= I32.high:
                raise BoundsError(
                    f"input {name!r} has an extent of {extent}, which leaves Int(32); use more dimensions"
                )
            self.numbers["min", name, d], self.numbers["buffer_extent", name, d] = low, count
            self.numbers["extent", name, d] = extent
        self._add_strides(image, 0, layout, axes)
        if image is next(iter(self.analysis.pipeline.inputs), None):
            self._grey = len(layout.shape) == 2 and not image.is_operand
            if axes == "image" and len(layout.shape) >= 3:
                self._planar = held[2] > 1 and abs(layout.strides[-1]) > abs(layout.strides[-2])

    def add_outputs(self, size: Any, origin: Any, outs: Sequence[Layout | None]) -> None:
        pipeline, remaining = self.analysis.pipeline, iter(outs)
        sizes = _for_each_output(size, pipeline.outputs, "size")
        origins = _for_each_output(origin, pipeline.outputs, "origin")
        for output, extents, mins in zip(pipeline.outputs, sizes, origins):
            given = [next(remaining) for _ in output.types]
            shapes = [in_func_order(out.shape, output.dimensions, pipeline.axes, 1) for out in given if out]
            held = []
            for d in range(output.dimensions):
                low, extent = self._span(output, d, mins[d], extents[d], shapes[0][d] if shapes else None)
                self.numbers |= {("min", output.name, d): low, ("buffer_extent", output.name, d): extent}
                held.append(extent)
            for index, (type, out) in enumerate(zip(output.types, given)):
                layout = self._result_layout(held, type.bytes())
                if out and in_func_order(out.shape, output.dimensions, pipeline.axes, 1) != held:
                    raise InputError(
                        f"out has the shape {out.shape}, but the result {output.name!r} has {layout.shape}"
                    )
                self.results.append(out or layout)
                self._add_strides(output, index, out or layout, pipeline.axes)

    def _span(
        self, output: Stage, d: int, low: int | None, extent: int | None, of_out: int | None
    ) -> tuple[int, int]:
        if extent is not None and extent < 0:
            raise InputError(
                f"size must not be negative, but is {extent} in {output.vars[d]} of {output.name!r}"
            )
        if d in output.bounds:
            start, count = map(Evaluator(self.numbers), output.bounds[d])
            low = start if low is None else low
            # An origin past the end is left for the check against the bound to report.
            extent = max(start + count - low, int(count > 0)) if extent is None else extent
        if extent is None:
            extent = self._default_extent(output, d) if of_out is None else of_out
        low = low or 0
        if low < I32.low or low + extent - 1 > I32.high or extent > I32.high:
            raise BoundsError(
                f"{output.name!r} is asked for {extent} points from {low}, which leaves Int(32); ask for less"
            )
        return low, extent

    def _default_extent(self, output: Stage, d: int) -> int:
        if (extent := default_extent(self.analysis, output, d)) is not None:
            return max(int(Evaluator(self.numbers)(extent)), 0)
        raise InputError(
            f"the size of {output.name!r} in {output.vars[d]} is not known; pass size=[...] (x first) or "
            f"out=, or promise it with {output.name}.bound({output.vars[d]}, 0, n)"
        )

    def _result_layout(self, held: Sequence[int], itemsize: int) -> Layout:
        axes = self.analysis.pipeline.axes
        has_channels = axes == "image" and len(held) >= 3
        if has_channels and self._grey and list(held[2:]) == [1]:
            held, has_channels = held[:2], False
        places = array_axes(len(held), axes)
        shape = tuple(held[places.index(axis)] for axis in range(len(held)))
        order = places if self._planar and has_channels else None
        return Layout.dense(shape, itemsize, order)
