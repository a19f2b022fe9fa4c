"""Writes dask's graph for one pipeline: a task for each chunk, on just the pixels that it needs."""

from __future__ import annotations

import math
import operator
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, product
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from pipe.errors import LimitError
from pipe.graph.inputs import Image, array_axes
from pipe.graph.stage import Source
from pipe.runtime.chunked import tasks
from pipe.runtime.chunked.rereading import is_total, readings
from pipe.runtime.chunked.tasks import Chunk, InputWindow, SharedExecutable
from pipe.runtime.partition.bisection import Box, points
from pipe.runtime.partition.survey import Survey

_FAN_IN = 4
_MOST_BYTES, _MOST_CHUNKS = 1 << 29, 16
"""A task may hold an array of this size, or of so many of the inputs' chunks if that is more."""


def in_array_order(values: Sequence[Any], axes: str, rank: int) -> tuple[Any, ...]:
    """Reorders values from x first to an array's axes. A grey image's array has no channel axis."""
    places = array_axes(len(values), axes)
    return tuple(values[places.index(axis)] for axis in range(rank))


def _overlaps(edges: Sequence[int], span: range) -> Iterator[tuple[Any, ...]]:
    """Yields each block that a span touches, and their overlap as a slice of the block and of the span."""
    for i in range(bisect_right(edges, span.start) - 1, bisect_right(edges, span.stop - 1)):
        start, stop = max(edges[i], span.start), min(edges[i + 1], span.stop)
        if start < stop:
            yield i, slice(start - edges[i], stop - edges[i]), slice(start - span.start, stop - span.start)


class Graph:
    def __init__(
        self,
        code: SharedExecutable,
        survey: Survey,
        arrays: Mapping[str, Any],
        params: Mapping[str, Any],
        rank: int,
    ) -> None:
        """`rank` is the number of axes of each result."""
        self._code, self._survey, self._rank = code, survey, rank
        self._pipeline = pipeline = survey.analysis.pipeline
        self._arrays = {image: arrays[image.name] for image in pipeline.inputs}
        totals = [array for array in self._arrays.values() if is_total(array.name)]
        self._readings = {image: readings(array, totals) for image, array in self._arrays.items()}
        self._edges = {
            image: [[0, *accumulate(sizes)] for sizes in array.chunks]
            for image, array in self._arrays.items()
        }
        self._params = {p.name: params[p.name] for p in pipeline.parameters if p.name in params}
        largest = max((math.prod(a.chunksize) * a.itemsize for a in arrays.values()), default=0)
        self._most_bytes = max(_MOST_BYTES, _MOST_CHUNKS * largest)
        self._layer: dict[Any, Any] = {}
        self._token = ""

    def results(
        self,
        name: str,
        chunks: Sequence[Sequence[range]],
        domain: Sequence[Mapping[str, int]] = ({},),
        merge: SharedExecutable | None = None,
    ) -> list[Any]:
        """Makes a dask array for each output value. Each chunk merges one call per part of `domain`."""
        names = [array.name for array in self._arrays.values()]
        self._token = token = tokenize(self._code.token, names, repr((self._params, chunks, domain)))
        code = self._shared(self._code)
        by_axis = in_array_order(chunks, self._pipeline.axes, self._rank)
        finished = {}
        for placed in product(*map(enumerate, chunks)):
            box = tuple(span for _, span in placed)
            partials = [self._chunk(code, box, params) for params in domain]
            while merge and len(partials) > 1:
                groups = [partials[i : i + _FAN_IN] for i in range(0, len(partials), _FAN_IN)]
                partials = [self._add("merge", tasks.merge, self._shared(merge), *group) for group in groups]
            finished[in_array_order([i for i, _ in placed], self._pipeline.axes, self._rank)] = partials[0]
        base = f"pipe-{token}"
        sources = [array for pair in self._readings.values() for array in pair]
        graph = HighLevelGraph.from_collections(base, self._layer, sources)
        sizes, arrays = tuple(tuple(map(len, spans)) for spans in by_axis), []
        for i, spec in enumerate(self._code.run.outputs):
            own = f"{name}-{tokenize(token, i)}"
            layer: Any = {
                (own, *at): Task((own, *at), operator.getitem, ref, i) for at, ref in finished.items()
            }
            whole = HighLevelGraph({**graph.layers, own: layer}, {**graph.dependencies, own: {base}})
            arrays.append(da.Array(whole, own, sizes, meta=np.empty((0,) * self._rank, spec.type.dtype)))
        return arrays

    def _shared(self, code: SharedExecutable) -> TaskRef:
        key = f"pipe-code-{tokenize(self._token, code.token)}"
        self._layer[key] = DataNode(key, code)
        return TaskRef(key)

    def _add(self, kind: str, function: Any, *args: Any) -> TaskRef:
        key = (f"pipe-{kind}-{self._token}", len(self._layer))
        self._layer[key] = Task(key, function, *args)
        return TaskRef(key)

    def _chunk(self, code: TaskRef, box: Box, params: Mapping[str, int]) -> TaskRef:
        survey, blocks = self._survey.narrowed((box,) * len(self._pipeline.outputs), params), list[TaskRef]()
        for output in self._pipeline.outputs:
            self._check_size(output, survey.box(survey.bounds.computed[output]), survey)
        parts = [self._part(image, survey, blocks) for image in self._pipeline.inputs]
        shape = in_array_order(list(map(len, box)), self._pipeline.axes, self._rank)
        chunk = Chunk(parts, box, shape, {**self._params, **params})
        return self._add("chunk", tasks.compute, code, chunk, *blocks)

    def _part(self, image: Image, survey: Survey, blocks: list[TaskRef]) -> InputWindow:
        """Adds the blocks that it is made of to `blocks`."""
        (array, borders), whole = self._readings[image], self._survey.whole(image)
        window = survey.window(image)
        self._check_size(image, window, survey)
        # The size of an input that is not read may still be asked.
        box = [range(len(span))[:1] for span in whole] if window is None else list(window)
        if image.axes == "image" and len(box) > 2 and len(whole[2]) <= 4:
            box[2] = range(len(whole[2]))  # Whole pixels are quicker to copy.
        spans, pieces = in_array_order(box, str(image.axes), array.ndim), []
        for shared in product(*map(_overlaps, self._edges[image], spans)):
            at, taken, place = (tuple(each[i] for each in shared) for i in range(3))
            block = TaskRef((array.name, *at))
            held = math.prod(sizes[i] for sizes, i in zip(array.chunks, at))
            if 2 * math.prod(part.stop - part.start for part in taken) < held:
                block, taken = self._add("border", tasks.trim, TaskRef((borders.name, *at)), taken), ()
            blocks.append(block)
            pieces.append((taken, place))
        return InputWindow(
            tuple(map(len, spans)), [span.start for span in box], list(map(len, whole)), pieces
        )

    def _check_size(self, source: Source, box: Box | None, survey: Survey) -> None:
        count = 0 if box is None else points(box)
        size = count * sum(type.bytes() for type in source.types)
        if size <= self._most_bytes:
            return

        def is_large(region: Any) -> bool:
            found = survey.box(region)
            return found is not None and 2 * points(found) >= count

        bounds = self._survey.bounds
        culprit = next(
            (
                stage
                for stage in reversed(self._pipeline.stages)
                if is_large(bounds.computed[stage])
                or any(is_large(bounds.needed[s]) for s in stage.sources())
            ),
            source,
        )
        raise LimitError(
            f"{culprit.name!r} cannot be split into chunks of a fair size: one would need {size >> 20} MiB "
            f"of {source.name!r}; keep each point's reads and writes close together, or rechunk the input"
        )
