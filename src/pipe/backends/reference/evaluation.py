"""Runs a pipeline's definitions as they were written, each on whole arrays."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Key
from pipe.analysis.bounds import Bounds
from pipe.analysis.regions import Interval
from pipe.errors import LimitError
from pipe.graph.iteration import LoopBody, run_order
from pipe.graph.stage import Definition, Source, Stage, call
from pipe.ir.evaluate import Evaluator, apply
from pipe.ir.node import Node, walk
from pipe.ir.ops import Op
from pipe.ir.semantics import Array

_LARGEST_STORED = 1 << 28
"""A pure stage with a larger region, as a sparsely read one has, is evaluated where it is read."""


class Evaluation:
    def __init__(self, analysis: Analysis, bounds: Bounds, numbers: Mapping[Key, Any]) -> None:
        self._analysis, self._bounds, self._numbers = analysis, bounds, numbers
        self._evaluate, self._size = Evaluator(numbers), cache(analysis.size)
        self._analysed = {stage.name: stage for stage in analysis.pipeline.stages}
        self.stored: dict[Source, tuple[Sequence[int], list[Array]]] = {}
        """The mins of each source, and an array in Func order for each of its values."""

    def _range(self, span: Interval) -> range:
        return range(self._evaluate(span.low), self._evaluate(span.high) + 1)

    def _mins(self, array: Source) -> list[int]:
        return [self._numbers["min", array.name, d] for d in range(array.dimensions)]

    def asked_for(self, output: Stage) -> tuple[Sequence[int], list[Array]]:
        """Gives the mins and the arrays of the part of an output that the call asked for."""
        (lows, arrays), mins = self.stored[output], self._mins(output)
        extents = [self._numbers["buffer_extent", output.name, d] for d in range(output.dimensions)]
        part: list[Any] = [slice(m - low, m - low + n) for m, low, n in zip(mins, lows, extents)]
        return mins, [array[(*part, ...)] for array in arrays]

    def before_step(self, stage: Stage, definition: Definition, scope: Mapping[str, Array]) -> None:
        """Is called before a definition runs at some points, whose coordinates broadcast together."""

    def after_definition(self) -> None:
        """Is called when a definition has run at all of its points."""

    def compute_all(self, stages: Sequence[Stage], inputs: Sequence[Array], keep: Container[Source]) -> None:
        """Computes some stages in order. Those not in `keep` are freed once all of their readers are done."""
        pipeline = self._analysis.original
        for image, array in zip(pipeline.images, inputs):
            self.stored[image] = self._mins(image), [array]
        readers = {source: len(consumers) for source, consumers in pipeline.consumers.items()}
        with np.errstate(all="ignore"):
            for stage in run_order(stages):
                self._run_in_order([stage])
                if isinstance(stage, LoopBody):
                    continue
                is_finished = stage in self.stored and stage.name not in self._analysis.read_anywhere
                for source in stage.sources() if is_finished else ():
                    readers[source] -= 1
                    if not readers[source] and source not in keep:
                        self.stored.pop(source, None)

    def _run_in_order(self, items: Sequence[Stage | LoopBody]) -> None:
        for item in items:
            if isinstance(item, LoopBody):
                self._repeat(item)
            elif item.role != "counter":
                self._compute(item)

    def _repeat(self, body: LoopBody) -> None:
        loop, stored = body.loop, self.stored
        if loop.states[0] not in stored:
            return
        stored.update(zip(loop.nexts, [stored[state] for state in loop.states]))
        for step in range(self._evaluate(self._size(loop.times))):
            stored.update(zip(loop.states, [stored[each] for each in loop.nexts]))
            if loop.counter:
                stored[loop.counter] = [], [np.array(step, np.int32)]
            self._run_in_order([*body.step, *body.test])
            if loop.flags and not any(stored[flags][1][0].any() for flags in loop.flags):
                break

    def _compute(self, stage: Stage) -> None:
        analysed = self._analysed.get(stage.name)
        if analysed is None or not self._evaluate(self._bounds.computed[analysed].used):
            return
        ranges = [self._range(span) for span in self._bounds.computed[analysed].spans]
        is_sparse = (
            math.prod(map(len, ranges)) > _LARGEST_STORED and stage not in self._analysis.original.outputs
        )
        if is_sparse and not stage.updates and not stage.role:
            for probe in stage.definitions[0].probes:
                raise LimitError(
                    f"{probe.location}: {stage.name!r} is needed on too large a region to print or require "
                    "at each point; do that in the Func that reads it"
                )
            return
        arrays = [np.zeros([len(r) for r in ranges], type.dtype) for type in stage.types]
        self.stored[stage] = [r.start for r in ranges], arrays
        for definition, converted in zip(stage.definitions, analysed.definitions):
            scope = self._bounds.scopes[converted]
            if self._evaluate(scope.used):
                self._run(stage, definition, {name: self._range(span) for name, span in scope.spans.items()})
                self.after_definition()

    def _run(self, stage: Stage, definition: Definition, ranges: Mapping[str, range]) -> None:
        pure = [name for name in definition.pure if name is not None]
        domain = [axis.name for axis in reversed(definition.domain)]
        mins, arrays = self.stored[stage]
        if definition is stage.definitions[0]:
            self.before_step(stage, definition, grid := _grid(pure, ranges))
            for array, value in zip(arrays, self.values(definition.values, grid)):
                array[...] = value
            return
        accumulation = accumulation_of(stage, definition)
        # Steps run one by one, but an accumulation's inner RVars go to NumPy, which keeps their order.
        together = list(pure)
        while (
            accumulation and domain and math.prod(len(ranges[n]) for n in [*together, domain[-1]]) <= 1 << 22
        ):
            together.insert(0, domain.pop())
        grid = _grid(together, ranges)
        shape = [len(ranges[name]) for name in together] or [1]
        terms = [accumulation[1]] if accumulation else definition.values
        roots = [definition.predicate, *definition.coords, *terms]
        for point in _points([ranges[name] for name in domain]):
            scope = grid | {name: np.array([value], np.int32) for name, value in zip(domain, point)}
            self.before_step(stage, definition, scope)
            chosen, *parts = (np.broadcast_to(part, shape) for part in self.values(roots, scope))
            parts = [part[chosen] for part in parts]
            where = tuple(part.astype(np.int64) - low for part, low in zip(parts, mins))
            for array, value in zip(arrays, parts[len(mins) :]):
                target, places = (array, where) if where else (array[None], (np.zeros(len(value), np.intp),))
                if accumulation:
                    accumulation[0].at(target, places, value)
                else:
                    target[places] = value

    def values(self, roots: Sequence[Node], scope: Mapping[str, Array]) -> list[Array]:
        ordered = walk(roots)
        uses = Counter([*roots, *(arg for node in ordered for arg in node.args)])
        known: dict[Node, Array] = {}
        for node in ordered:
            known[node] = self._value(node, [known[arg] for arg in node.args], scope)
            for arg in node.args:
                uses[arg] -= 1
                if not uses[arg]:
                    del known[arg]
        return [known[root] for root in roots]

    def _value(self, node: Node, args: list[Array], scope: Mapping[str, Array]) -> Array:
        match node.op:
            case Op.VAR:
                return scope[node.attr]
            case Op.CONST:
                return np.array([node.attr], node.type.dtype)
            case Op.PARAM:
                return np.array([self._numbers["param", node.ref.name]], node.type.dtype)
            case Op.SIZE:
                return np.array([self._evaluate(self._size(node))], np.int32)
            case Op.CALL:
                return self._read(node, args)
        return apply(node.op, node.type, args)

    def _read(self, node: Node, coords: list[Array]) -> Array:
        source = node.ref
        is_pure = isinstance(source, Stage) and not source.updates
        if is_pure and (source not in self.stored or source.name in self._analysis.read_anywhere):
            definition, scope = source.definitions[0], dict(zip(source.vars, coords))
            self.before_step(source, definition, scope)
            return self.values([definition.values[node.attr]], scope)[0]
        mins, arrays = self.stored.get(source, ((), []))
        if not arrays or not arrays[node.attr].size:
            return np.zeros(1, node.type.dtype)
        # Only a read whose value is not used, as in the other arm of a select, can fall outside.
        array = arrays[node.attr]
        places = tuple(
            np.clip(c.astype(np.int64) - low, 0, n - 1) for c, low, n in zip(coords, mins, array.shape)
        )
        return np.atleast_1d(array[places])


def _points(ranges: Sequence[range]) -> Iterator[tuple[int, ...]]:
    """Like `itertools.product`, but without first listing each range, which may be billions long."""
    if not ranges:
        yield ()
        return
    for outer in _points(ranges[:-1]):
        for last in ranges[-1]:
            yield (*outer, last)


def _grid(names: Sequence[str], ranges: Mapping[str, range]) -> dict[str, Array]:
    axes = [np.arange(ranges[name].start, ranges[name].stop).astype(np.int32) for name in names]
    return dict(zip(names, np.meshgrid(*axes, indexing="ij", sparse=True)))


def accumulation_of(stage: Stage, update: Definition) -> tuple[Any, Node] | None:
    """Returns the ufunc and the term of an update of the form `f[i] = f[i] op term`, or else None."""
    value, own = update.values[0], call(stage, update.coords)
    if len(update.values) > 1 or value.op not in (Op.ADD, Op.MUL, Op.MIN, Op.MAX) or own not in value.args:
        return None
    term = value.args[value.args[0] is own]
    others = [term, *(root for i, root in enumerate(update.roots) if i != len(update.coords))]
    is_independent = all(stage not in root.free for root in others)
    return (value.op.info.meaning, term) if is_independent else None


def evaluate(
    analysis: Analysis,
    bounds: Bounds,
    numbers: Mapping[Key, Any],
    inputs: Sequence[Array],
    outputs: Sequence[Array],
) -> None:
    """Fills `outputs`, one for each value of each output. All arrays are in Func order."""
    run, pipeline = Evaluation(analysis, bounds, numbers), analysis.original
    run.compute_all(pipeline.stages, inputs, keep=pipeline.outputs)
    results = iter(outputs)
    for stage in pipeline.outputs:
        for index, result in zip(range(len(stage.types)), results):
            if result.size:
                result[...] = run.asked_for(stage)[1][index]
