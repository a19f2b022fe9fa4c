"""The pipelines behind the layers, and those of their gradients, each under a key that a graph can hold."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from pipe.analysis.analysis import Analysis
from pipe.analysis.default_size import default_extent
from pipe.graph.digest import whole_digest
from pipe.graph.inputs import Axes, Image, Parameter
from pipe.graph.pipeline import Pipeline, snapshot
from pipe.graph.serialize import from_data, to_data
from pipe.graph.stage import Stage
from pipe.ir.node import Node, const, node
from pipe.ir.ops import Op
from pipe.ir.types import I32, Type
from pipe.lang.func import Func, output_stages
from pipe.lang.gradients import seed
from pipe.runtime.executable import Executable, compile
from pipe.transforms.gradients.gradients import Gradients, Seed
from pipe.transforms.gradients.symbols import as_written

_programs: WeakValueDictionary[str, Program] = WeakValueDictionary()


class Result(NamedTuple):
    """One of the arrays that a pipeline gives."""

    stage: Stage
    value: int
    axes: str
    extents: tuple[Node | None, ...]
    """Its default size, x first, in terms of the call's arguments."""

    @property
    def type(self) -> Type:
        return self.stage.types[self.value]


class Program:
    """A compiled pipeline, with what is needed to give the shapes of its results and to differentiate it."""

    def __init__(
        self, key: str, pipeline: Pipeline, run: Executable, options: dict[str, Any], axes: Sequence[str] = ()
    ) -> None:
        """`axes` has an entry for each output, if they do not all have the pipeline's."""
        self.key, self.pipeline, self.run, self._options = key, pipeline, run, options
        self._gradients: dict[str, Program] = {}
        self.results = []
        analysis = Analysis(pipeline)
        for i, (stage, analysed) in enumerate(zip(pipeline.outputs, analysis.pipeline.outputs)):
            extents = tuple(
                analysed.bounds[d][1] if d in analysed.bounds else default_extent(analysis, analysed, d)
                for d in range(stage.dimensions)
            )
            own = axes[i] if axes else pipeline.axes
            self.results += [Result(stage, index, own, extents) for index in range(len(stage.types))]

    @property
    def variables(self) -> list[Image | Parameter]:
        return [*self.pipeline.inputs, *self.pipeline.parameters]

    def gradient(self, wanted: Sequence[int], sized: int) -> Program:
        """Gives the program for the gradients of the `variables` with these numbers.

        Its inputs are this one's, then an adjoint for each float result. The call that it belongs to was
        given a size in the first `sized` dimensions.
        """
        name = ",".join(map(str, (sized, *wanted)))
        if name not in self._gradients:
            variables = [self.variables[i] for i in wanted]
            seeds = [self._seed(result, sized) for result in self.results if result.type.is_float()]
            stages = list(map(Gradients(seeds, set(variables)).of, variables))
            axes = [stage.axes or self.pipeline.axes for stage in stages]
            common: Any = max(zip(stages, axes), key=lambda pair: pair[0].dimensions)[1]
            run = compile(list(map(Func._of, stages)), axes=common, **self._options)
            made = Program(f"{self.key}/{name}", snapshot(stages, common), run, self._options, axes)
            self._gradients.setdefault(name, made)
        return self._gradients[name]

    def _seed(self, result: Result, sized: int) -> Seed:
        stage, pipeline = result.stage, self.pipeline
        adjoint = Image("adjoint", result.type, stage.dimensions, result.axes, named=False)
        leaves: dict[Any, Node] = {
            ("param", p.name): node(Op.PARAM, p.type, ref=p) for p in pipeline.parameters
        }
        leaves |= {
            ("extent", i.name, d): i.size("extent", d) for i in pipeline.images for d in range(i.dimensions)
        }
        # Sizes in terms of the inputs' own make simpler edges than the adjoint's would.
        bounds = {
            d: (
                stage.bounds[d][0] if d in stage.bounds else const(0, I32),
                adjoint.size("extent", d) if d < sized or extent is None else as_written(extent, leaves),
            )
            for d, extent in enumerate(result.extents)
        }
        return seed(stage, result.value, adjoint, 0, bounds)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.key, to_data(self.pipeline), self.run, self._options)


def _restore(key: str, data: Any, run: Executable, options: dict[str, Any]) -> Program:
    return _programs.get(key) or _programs.setdefault(key, Program(key, from_data(data), run, options))


def register(
    outputs: Func | Sequence[Func], axes: Axes | None, options: dict[str, Any]
) -> tuple[Program, Pipeline]:
    """Compiles a pipeline with `compile`'s options. It also gives the snapshot, which holds the defaults.

    PyTorch keeps compiled graphs on disk, so the key is a hash of the pipeline and not a serial number.
    """
    stages = output_stages(outputs)
    run, pipeline = compile(list(map(Func._of, stages)), axes=axes, **options), snapshot(stages, axes)
    digest = whole_digest(pipeline, {("param", parameter.name) for parameter in pipeline.parameters})
    key = hashlib.sha256(f"{digest} {options}".encode()).hexdigest()[:32]
    # The user's directives are for the forward pass alone.
    backward = options | {"schedule": "tune" if options["schedule"] == "tune" else "auto"}
    return _programs.get(key) or _programs.setdefault(key, Program(key, pipeline, run, backward)), pipeline


def find(key: str) -> Program:
    first, *steps = key.split("/")
    program = _programs[first]
    for step in steps:
        sized, *wanted = map(int, step.split(","))
        program = program.gradient(wanted, sized)
    return program
