"""What an exported pipeline takes and gives, and what must hold of every call."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Arguments, Fact, Key
from pipe.analysis.bounds import whole_pipeline
from pipe.analysis.checks import Check, entry_checks
from pipe.analysis.default_size import default_extent
from pipe.errors import InputError, LimitError
from pipe.export.text import UniqueNames, primed
from pipe.export.tuned import Winners
from pipe.graph.inputs import Image, Parameter
from pipe.graph.stage import Source, Stage
from pipe.ir.node import TRUE, ZERO, Node, const, node
from pipe.ir.ops import Op
from pipe.ir.printer import number_text
from pipe.ir.simplify import all_of
from pipe.ir.types import Type
from pipe.lower.program import Buffer, Program
from pipe.runtime.builds.variants import call_arrays
from pipe.runtime.executable import Executable
from pipe.runtime.geometry import Geometry

MEMBERS = {"min": "min", "buffer_extent": "extent", "extent": "whole", "stride": "stride", "offset": "offset"}
"""What a `pipe_buffer` calls each of an array's numbers."""
MOST_DIMENSIONS = 8


@dataclass(frozen=True)
class ExportedArray:
    """An input, a table, or one value of an output."""

    name: str
    source: Source
    index: int
    has_channels: bool

    @property
    def type(self) -> Type:
        return self.source.types[self.index]

    @property
    def dimensions(self) -> int:
        return self.source.dimensions


class OutputSpan(NamedTuple):
    min: Node
    extent: Node


class Interface:
    def __init__(self, run: Executable) -> None:
        self.pipeline = pipeline = run._pipeline
        self.request, self.strict = run._dispatcher.engine.request, run._options.strict
        self.specialiser = run._dispatcher.engine.specialiser
        self.winners = Winners(run)
        self.params = pipeline.parameters
        self.typical = Geometry.typical(Analysis(pipeline)).numbers
        tables = [image for image in pipeline.images if image.data is not None]
        self.table_facts: dict[Key, Fact] = {}
        """Tables have one shape for good, so no formula mentions theirs."""
        for each in call_arrays(pipeline, self.typical):
            if each.source in tables:
                self.table_facts |= dict([*each.window_facts(), *each.stride_facts(aligned=False)])
        self.analysis = Analysis(pipeline, Arguments(tuple(self.table_facts.items())))
        self.bounds = whole_pipeline(self.analysis)
        self._taken: set[str] = set()
        self.inputs = [self._array(image, 0) for image in pipeline.inputs]
        self.outputs = [self._array(out, i) for out in pipeline.outputs for i in range(len(out.types))]
        self.tables = [self._array(image, 0) for image in tables]
        self.arrays = self.inputs + self.outputs
        for array in self.arrays:
            if array.dimensions > MOST_DIMENSIONS:
                raise LimitError(
                    f"{array.name!r} has {array.dimensions} dimensions, and an export takes up to "
                    f"{MOST_DIMENSIONS}; join some of them"
                )

    def _array(self, source: Source, index: int) -> ExportedArray:
        name = primed(source.name + f".{index}" * (len(source.types) > 1), self._taken)
        self._taken.add(name)
        axes = source.axes if isinstance(source, Image) else self.pipeline.axes
        return ExportedArray(name, source, index, source.dimensions >= 3 and axes == "image")

    def array_of(self, key: Key) -> ExportedArray:
        """Finds the array that a number of the call, such as a stride, describes."""
        index = key[2] if key[0] in ("stride", "offset") else 0
        return next(each for each in self.arrays if (each.source.name, each.index) == (key[1], index))

    def buffer_names(self, program: Program) -> dict[Buffer, str]:
        """Names a program's buffers: the arrays and tables first, then the stages. No two are the same."""
        given = {array.source: array for array in (*self.inputs, *self.tables)}
        arrays = [*(given[image] for image in self.pipeline.images), *self.outputs]
        names = {buffer: array.name for buffer, array in zip(program.externals, arrays)}
        for buffer in (b for item in program.work for b in item.buffers if b not in names):
            names[buffer] = primed(buffer.name, names.values())
        return names

    @cached_property
    def fields(self) -> dict[str, str]:
        """The name of each Param's field in C."""
        namer = UniqueNames()
        return {param.name: namer.in_c(param.name, "param") for param in self.params}

    @cached_property
    def range_checks(self) -> list[Check]:
        """The checks of the Params' ranges. They run first, since every other formula assumes them."""
        return [check for check in map(_range_check, self.params) if check.holds is not TRUE]

    @cached_property
    def checks(self) -> list[Check]:
        return entry_checks(self.analysis, self.bounds)

    def origins(self, array: ExportedArray) -> list[Node]:
        """Returns the coordinates at which an input is promised to start, which are 0 by default."""
        bounds = self.analysis.image_bounds
        promised = {d: low for (image, d), (low, _) in bounds.items() if image is array.source}
        return [promised.get(d, ZERO) for d in range(array.dimensions)]

    def usual_window(self, array: ExportedArray) -> list[OutputSpan | None]:
        """Returns an output's default span in each dimension: its bound, its default extent, or None."""
        stage = next(out for out in self.analysis.pipeline.outputs if out.name == array.source.name)
        return [self._usual_span(stage, d) for d in range(stage.dimensions)]

    def _usual_span(self, stage: Stage, d: int) -> OutputSpan | None:
        if d in stage.bounds:
            return OutputSpan(*stage.bounds[d])
        extent = default_extent(self.analysis, stage, d)
        return None if extent is None else OutputSpan(ZERO, extent)


def _range_check(param: Parameter) -> Check:
    value = node(Op.ARG, param.type, attr=("param", param.name))
    holds = [value >= const(param.min, param.type)] if param.min is not None else []
    holds += [value <= const(param.max, param.type)] if param.max is not None else []
    low, high = ("any" if end is None else number_text(end, param.type) for end in (param.min, param.max))
    message = (f"Param {param.name!r} is ", value, f", outside its range of {low} to {high}")
    return Check(all_of(holds), InputError, message)
