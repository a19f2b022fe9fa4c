"""Sorts calls into the few variants for which code is built: by layout, channel count and class of size."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Arguments, Fact, Key
from pipe.analysis.bounds import Bounds
from pipe.graph.inputs import Image
from pipe.graph.stage import Source, Stage
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import is_const
from pipe.lower.variant import Variant

_CLASSES = ((192 * 192, 96), (1024 * 1024, 512), (math.inf, 2048))
"""The most pixels in each class of size, and the side of the image that it is scheduled for."""
_MOST_CHANNELS = 4
_WIDEST_ACCESS = 16
_NARROW = 1 << 30


def _channel_dimension(source: Source, axes: str, numbers: Mapping[Key, Any]) -> int | None:
    candidates = (2,) if axes == "image" else (2, 0)
    return next(
        (
            d
            for d in candidates
            if source.dimensions >= 3 and numbers["held", source.name, d] <= _MOST_CHANNELS
        ),
        None,
    )


def _window_facts(
    source: Source, channels: int | None, numbers: Mapping[Key, Any]
) -> Iterator[tuple[Key, Fact]]:
    name = source.name
    for d in range(source.dimensions):
        low, held = numbers["min", name, d], numbers["held", name, d]
        promised = [end.attr if is_const(end) else None for end in source.bounds.get(d, ())] or [None, None]
        is_constant = (
            d == channels or held == promised[1] or (isinstance(source, Image) and source.data is not None)
        )
        fact: Fact = ("equals", held) if is_constant else ("at least", min(held, 1))
        if low in (0, promised[0]):
            yield ("min", name, d), ("equals", low)
        if isinstance(source, Image) and numbers["extent", name, d] == held:
            yield ("extent", name, d), fact
            fact = ("same as", ("extent", name, d))
        yield ("held", name, d), fact


def _stride_facts(
    source: Source, index: int, channels: int | None, numbers: Mapping[Key, Any], alignment: int
) -> Iterator[tuple[Key, Fact]]:
    strides = [numbers["stride", source.name, index, d] for d in range(source.dimensions)]
    order = sorted(range(source.dimensions), key=lambda d: (abs(strides[d]), d))
    dense = order[
        : 1
        + (channels in order[:2] and (order[0] == channels or numbers["held", source.name, channels] == 1))
    ]
    is_table = isinstance(source, Image) and source.data is not None
    for d, stride in enumerate(strides):
        is_known = is_table or (d in dense and abs(stride) <= 2 * _MOST_CHANNELS)
        yield (
            ("stride", source.name, index, d),
            ("equals", stride) if is_known else ("multiple of", math.gcd(stride, alignment)),
        )
    if not numbers["offset", source.name, index]:
        yield ("offset", source.name, index), ("equals", 0)


def _span(source: Source, numbers: Mapping[Key, Any]) -> int:
    """The distance, in elements, between the farthest two of an array."""
    return max(
        numbers["offset", source.name, i]
        + sum(
            abs(numbers["stride", source.name, i, d]) * numbers["held", source.name, d]
            for d in range(source.dimensions)
        )
        for i in range(len(source.types))
    )


def _fits_its_array(stage: Stage, bounds: Bounds, evaluate: Evaluator) -> bool:
    """Whether an output is computed on just the window that the caller asked for."""
    region, numbers = bounds.computed[stage], evaluate.known
    return not evaluate(region.used) or all(
        (evaluate(span.low), evaluate(span.extent))
        == (numbers["min", stage.name, d], numbers["held", stage.name, d])
        for d, span in enumerate(region.spans)
    )


def classify(analysis: Analysis, bounds: Bounds, evaluate: Evaluator, aligned: bool) -> Variant:
    """The variant that serves a call. `aligned` is for devices on which wide accesses must be."""
    pipeline = analysis.pipeline
    numbers: Mapping[Key, Any] = evaluate.known  # type: ignore[assignment]
    sources: list[Source] = [*pipeline.images, *pipeline.outputs]
    facts: list[tuple[Key, Fact]] = []
    channels = {s: _channel_dimension(s, getattr(s, "axes", pipeline.axes), numbers) for s in sources}
    pixels = max(
        math.prod(numbers["held", s.name, d] for d in range(s.dimensions) if d != channels[s])
        for s in sources
    )
    side = next(side for most, side in _CLASSES if pixels <= most)
    for source in sources:
        facts += _window_facts(source, channels[source], numbers)
        for index, type in enumerate(source.types):
            alignment = _WIDEST_ACCESS // type.bytes() if aligned and pixels > _CLASSES[0][0] else 1
            facts += _stride_facts(source, index, channels[source], numbers, alignment)
    reach = [_span(source, numbers) for source in sources]
    for stage in pipeline.stages:
        region = bounds.computed[stage]
        if evaluate(region.used):
            reach += [abs(evaluate(end)) for span in region.spans for end in span]
            reach.append(math.prod(evaluate(span.extent) for span in region.spans))
    spilled = tuple(
        output.name for output in pipeline.outputs if not _fits_its_array(output, bounds, evaluate)
    )
    return Variant(Arguments(tuple(facts)), side, spilled, wide=max(reach) >= _NARROW)
