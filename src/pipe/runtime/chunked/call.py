"""A call on dask arrays: cuts the pipeline at each obstacle, and joins the parts' graphs."""

from __future__ import annotations

import math
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import accumulate, product
from typing import Any

import dask.array as da
import numpy as np

from pipe.analysis.analysis import Analysis
from pipe.analysis.bounds import whole_pipeline
from pipe.analysis.checks import enforce, entry_checks
from pipe.backends.target import Target
from pipe.errors import InputError
from pipe.graph.inputs import Image, array_axes
from pipe.graph.iteration import loops_of
from pipe.graph.pipeline import Pipeline
from pipe.graph.stage import Stage
from pipe.io.chunks import as_dask, is_lazy
from pipe.runtime.arrays import Window, as_operand, check_operand
from pipe.runtime.chunked import cuts, loops
from pipe.runtime.chunked.graphs import Graph
from pipe.runtime.chunked.grids import Grid, Grids
from pipe.runtime.chunked.obstacles import Obstacle, first_obstacle
from pipe.runtime.chunked.rereading import TOTAL
from pipe.runtime.chunked.tasks import SharedExecutable
from pipe.runtime.executable import Executable
from pipe.runtime.geometry import Geometry
from pipe.runtime.partition.bisection import Box, points
from pipe.runtime.partition.survey import Survey

_MOST_CHANNELS = 4
_LARGEST_TOTAL = 1 << 27
_codes: weakref.WeakKeyDictionary[Executable, dict[Hashable, SharedExecutable]] = weakref.WeakKeyDictionary()
"""The compiled parts of each Executable's pipeline, so that a second call compiles nothing."""


def call(
    run: Executable, images: Sequence[Any], values: Sequence[Any], size: Any, origin: Any, out: Any
) -> Any:
    if out is not None:
        raise InputError(
            "a call on a dask array is lazy, so it takes no out; store its result, as in "
            "result.to_zarr(path) or dask.array.store(result, out)"
        )
    results = _LazyCall(run, images, values, size, origin).results()
    return tuple(results) if run._options.always_tuple or len(results) > 1 else results[0]


def _as_dask(image: Image, given: Any) -> Any:
    what = f"input {image.name!r}"
    if isinstance(given, Window):
        raise InputError(f"{what} is a Window, which a call on dask arrays cannot take; pass the whole image")
    if is_lazy(given):
        given = as_dask(given)
    else:
        given = da.from_array(np.array(as_operand(given, what)), chunks=-1, name=False)
    if any(map(math.isnan, given.shape)):
        raise InputError(f"{what} has chunks of unknown size; pass array.compute_chunk_sizes()")
    check_operand(given, what, image.type, image.dimensions, str(image.axes))
    return given


def _grids_of(image: Image, array: Any, whole: Box) -> Grids:
    grids: list[Grid | None] = []
    for d, axis in enumerate(array_axes(image.dimensions, str(image.axes))):
        is_channels = (image.axes, d) == ("image", 2) and len(whole[d]) <= _MOST_CHANNELS
        edges = () if is_channels else sorted(set(accumulate(array.chunks[axis], initial=whole[d].start)))
        grids.append(Grid(tuple(edges)) if len(edges) > 2 else None)
    return grids


def _chunks(box: Box, grids: Grids) -> list[list[range]]:
    dimensions = sum(grid is not None for grid in grids)
    return [grid.split(span, dimensions) if grid else [span] for span, grid in zip(box, grids)]


class _LazyCall:
    def __init__(
        self, run: Executable, images: Sequence[Any], values: Sequence[Any], size: Any, origin: Any
    ) -> None:
        self._options, self._codes = run._options, _codes.setdefault(run, {})
        pipeline, self._params = loops.with_margins(cuts.without_defaults(run._pipeline))
        self._pipeline = pipeline
        self._params |= {p.name: value for p, value in zip(run._pipeline.parameters, values)}
        self._arrays = {
            image.name: _as_dask(image, given)
            for image, given in zip(run._pipeline.images, images)
            if image.data is None
        }
        self._survey, self._shapes = self._surveyed(pipeline, size, origin)
        for loop in loops_of(self._survey.analysis.pipeline.stages):
            self._params |= (margins := loops.margins(self._survey, loop))
            self._survey = self._survey.narrowed((), margins)
        self._boxes = [self._survey.whole(output) for output in pipeline.outputs]
        self._grids = {
            image.name: _grids_of(image, self._arrays[image.name], self._survey.whole(image))
            for image in pipeline.inputs
        }
        self._first = pipeline.inputs[0], self._survey.whole(pipeline.inputs[0])
        self._cuts: tuple[Hashable, ...] = ()

    def results(self) -> list[Any]:
        types = [type for output in self._pipeline.outputs for type in output.types]
        owners = [i for i, output in enumerate(self._pipeline.outputs) for _ in output.types]
        results = [da.empty(shape, dtype=type.dtype) for shape, type in zip(self._shapes, types)]
        while any(map(points, self._boxes)) and (
            obstacle := first_obstacle(self._survey, self._grids, self._options.strict)
        ):
            self._cut(obstacle)
        for box in dict.fromkeys(filter(points, self._boxes)):
            places = [place for place, owner in enumerate(owners) if self._boxes[owner] == box]
            outputs = [output for output, own in zip(self._pipeline.outputs, self._boxes) if own == box]
            for place, array in zip(places, self._outputs(outputs, box, len(self._shapes[places[0]]))):
                results[place] = array
        return results

    def _outputs(self, outputs: list[Stage], box: Box, rank: int) -> list[Any]:
        """Outputs of one region are computed together."""
        is_whole = not self._cuts and len(outputs) == len(self._pipeline.outputs)
        part = self._pipeline if is_whole else cuts.unscheduled(outputs, self._pipeline.axes)
        grids = [next(filter(None, each), None) for each in zip(*(self._grids[o.name] for o in outputs))]
        image, whole = self._first
        if not any(grids) and len(box) > 1 and box[:2] == whole[:2]:
            grids[:2] = self._grids[image.name][:2]
        code = self._code(tuple(output.name for output in outputs), part, not is_whole)
        return self._graph(code, box, rank, {}).results("pipe-result", _chunks(box, grids))

    def _cut(self, obstacle: Obstacle) -> None:
        name, number, box, domain = obstacle.stage, obstacle.number, obstacle.box, obstacle.domain
        if domain:
            sizes = {rvar: max(map(len, spans)) for rvar, spans in domain.items()}
            cut = cuts.cut_update(self._pipeline, name, number, sizes, obstacle.limits)
        else:
            cut = cuts.cut_stage(self._pipeline, name, obstacle.limits)
        self._cuts += ((name, number, *domain, *obstacle.limits.items()),)

        def params(spans: Sequence[range]) -> dict[str, int]:
            return {
                param: value
                for rvar, span in zip(domain, spans)
                for param, value in zip(cuts.domain_params(rvar), (span.start, len(span)))
            }

        whole = params([range(spans[0].start, spans[-1].stop) for spans in domain.values()])
        parts = [params(spans[::-1]) for spans in product(*reversed(domain.values()))]
        graph = self._graph(self._code(0, cut.first, True), box, len(box), whole)
        merge = self._code(1, cut.merge, True, Target("reference")) if cut.merge else None
        size = points(box) * sum(type.bytes() for type in cut.first.outputs[0].types)
        label = TOTAL if domain and size <= _LARGEST_TOTAL else "pipe-stage"
        arrays = graph.results(label, _chunks(box, obstacle.grids), parts, merge)

        self._arrays |= dict(zip(cut.images, arrays))
        self._grids |= {image: [g and replace(g, tears=()) for g in obstacle.grids] for image in cut.images}
        self._params |= {param: span.start for param, span in zip(cut.origin, box)}
        self._pipeline, self._survey = cut.rest, self._surveyed(cut.rest, *_size_and_origin(self._boxes))[0]

    def _surveyed(
        self, pipeline: Pipeline, size: Any, origin: Any, **params: int
    ) -> tuple[Survey, list[tuple[int, ...]]]:
        """Checks a call as one on NumPy arrays would be, and returns its survey and its results' shapes."""
        analysis, shapes = Analysis(pipeline), {name: array.shape for name, array in self._arrays.items()}
        geometry = Geometry.of_shapes(analysis, shapes, self._params | params, size, origin)
        survey = Survey(analysis, whole_pipeline(analysis), geometry.numbers)
        if not geometry.is_empty:
            enforce(entry_checks(analysis, survey.bounds), survey.evaluate)
        return survey, [layout.shape for layout in geometry.results]

    def _code(
        self, key: Hashable, part: Pipeline, automatic: bool, target: Target | None = None
    ) -> SharedExecutable:
        if (self._cuts, key) not in self._codes:
            target = target or self._options.target
            options = replace(
                self._options,
                target=replace(target, threads=target.threads or 1),  # dask keeps the cores busy
                automatic=automatic or self._options.automatic,
                always_tuple=True,
            )
            self._codes[self._cuts, key] = SharedExecutable(Executable(part, options))
        return self._codes[self._cuts, key]

    def _graph(self, code: SharedExecutable, box: Box, rank: int, params: dict[str, int]) -> Graph:
        part = code.run._pipeline
        survey, _ = self._surveyed(part, *_size_and_origin([box] * len(part.outputs)), **params)
        return Graph(code, survey, self._arrays, self._params, rank)


def _size_and_origin(boxes: Sequence[Box]) -> tuple[list[list[int]], list[list[int]]]:
    return [list(map(len, box)) for box in boxes], [[span.start for span in box] for box in boxes]
