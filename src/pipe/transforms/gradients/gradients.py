"""Makes the stages that users get: gradients with bounds, which take the same arguments as the pipeline."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from pipe.errors import DefinitionError
from pipe.graph.inputs import Image, Parameter
from pipe.graph.iteration import enclosing_loops
from pipe.graph.pipeline import producers_first, reachable
from pipe.graph.stage import Requirement, Stage, call
from pipe.ir.node import TRUE, Node, const, node, walk
from pipe.ir.ops import Op
from pipe.ir.simplify import cast
from pipe.ir.types import BOOL, I32
from pipe.transforms.gradients.backward import BackwardPass, types_of, users, uses
from pipe.transforms.gradients.contributions import Variable
from pipe.transforms.gradients.obstacles import Obstacles
from pipe.transforms.gradients.stages import (
    Adjoint,
    Adjoints,
    Box,
    hull,
    pure_coords,
    pure_stage,
    total,
    var_names,
)
from pipe.transforms.gradients.symbols import Symbols
from pipe.transforms.gradients.unscheduled import original_of, unscheduled
from pipe.transforms.staging import moved_to

Bounds = Sequence[tuple[Node, Node]]
"""The min and the extent of each dimension."""


class Seed(NamedTuple):
    """The derivative of the loss with respect to one value of an output, within some bounds."""

    output: Stage
    value: int
    adjoint: Stage
    bounds: Bounds


def _mention(leaves: Sequence[Node]) -> Requirement:
    """Makes a check that always passes, and that keeps these leaves in a pipeline."""
    holds = TRUE
    for leaf in leaves:
        holds = node(Op.OR, BOOL, [node(Op.EQ, BOOL, [leaf, leaf]), holds])
    return Requirement(holds, DefinitionError, ())


class Gradients:
    """The gradients of one loss. With `wanted`, only those of these variables may be asked for."""

    def __init__(self, seeds: Sequence[Seed], wanted: Set[Variable] | None = None) -> None:
        outputs, adjoints = [seed.output for seed in seeds], [seed.adjoint for seed in seeds]
        _, self._images, self._parameters = reachable([*outputs, *adjoints])
        self._copies = copies = unscheduled(producers_first(outputs, Stage.sources))
        self._whole = producers_first([*outputs, *adjoints], Stage.sources)
        self._symbols = symbols = Symbols()
        starts = {
            (copies[output], index): Adjoint(adjoint, tuple(symbols.span(*ends) for ends in bounds))
            for output, index, adjoint, bounds in seeds
        }
        self._obstacles, stages = Obstacles(list(starts)), list(copies.values())
        self._in_loops, everything = enclosing_loops(stages), set(stages).union(*map(uses, stages))
        self._full = self._light = BackwardPass(
            symbols, starts, everything - users(stages, wanted or everything)
        )
        self._of_steps: set[Variable] = set()
        """What the steps of loops depend on, besides their states."""
        if self._in_loops and not wanted:
            # A backward loop sums the gradients of all that its step reads, which may need every state.
            fixed = {
                each
                for stage in self._in_loops
                for each in uses(stage)
                if each not in self._in_loops and not getattr(each, "role", None)
            }
            behind = producers_first([each for each in fixed if isinstance(each, Stage)], Stage.sources)
            self._of_steps = fixed.union(*map(uses, behind))
            self._light = BackwardPass(symbols, starts, self._of_steps)
        self._made: dict[tuple[Variable, int], Stage] = {}

    def of(self, variable: Variable, definition: int = -1) -> Stage:
        """Gives the gradient with respect to an image, a Param, or the result of a stage's definition."""
        if (variable, definition) not in self._made:
            if not any(type.is_float() for type in types_of(variable)):
                raise DefinitionError(
                    f"{variable.name!r} has no gradient: it is {types_of(variable)[0]}, and not a float"
                )
            stage = (
                self._of_stage(variable, definition)
                if isinstance(variable, Stage)
                else self._of_input(variable)
            )
            stage.requirements = tuple(dict.fromkeys(self._requirements()))
            stage.is_strict = any(each.is_strict for each in self._whole)
            if not isinstance(variable, Parameter):
                stage.axes, stage.estimates = variable.axes, dict(variable.estimates)
            self._made[variable, definition] = stage
        return self._made[variable, definition]

    def _adjoints(self, variable: Variable, box: Box | None = None, definition: int = -1) -> Adjoints:
        self._obstacles.check(variable)
        return (self._full if variable in self._of_steps else self._light).adjoints(variable, box, definition)

    def _unused(self, variable: Variable) -> DefinitionError:
        return DefinitionError(f"{variable.name!r} has no gradient: the output's pipeline does not use it")

    def _of_input(self, variable: Image | Parameter) -> Stage:
        if variable not in self._images and variable not in self._parameters:
            raise self._unused(variable)
        bounds = [] if isinstance(variable, Parameter) else bounds_of(variable)
        box, name = tuple(self._symbols.span(*ends) for ends in bounds), f"d_{variable.name}"
        adjoint = self._adjoints(variable, box).get(0)
        made = adjoint.stage if adjoint and adjoint.box == box else None
        if made and made.updates and made.types == (variable.type,):
            stage = moved_to(made, made.definitions, name)  # This spares a copy of the result.
        else:
            value = adjoint.over(self._symbols, box) if adjoint else const(0, variable.type)
            stage = pure_stage(name, [cast(variable.type, value)], var_names(len(box)))
        stage.bounds = dict(enumerate(bounds))
        return stage

    def _of_stage(self, stage: Stage, definition: int) -> Stage:
        # The gradient of a gradient may read a stage and also its unscheduled copies.
        copies = [copy for copy in self._copies.values() if copy is stage or original_of(copy) is stage]
        if not copies:
            raise self._unused(stage)
        if any(copy.role or copy in self._in_loops for copy in copies):
            raise DefinitionError(
                f"{stage.name!r} has no one gradient, since it changes at each step of a pipe.iterate; "
                "ask for that of the loop's start or result"
            )
        symbols, found = self._symbols, [self._adjoints(copy, definition=definition) for copy in copies]
        boxes = [adjoint.box for adjoints in found for adjoint in adjoints.values()]
        used = enumerate(hull(boxes)) if boxes else ()
        bounds = {d: (symbols.written(s.low), symbols.written(s.extent)) for d, s in used} | stage.bounds
        at = pure_coords(stage.dimensions)
        box = tuple(symbols.span(*bounds[d]) for d in sorted(bounds))
        values = [
            total((cast(type, each[i].over(symbols, box)) for each in found if i in each), type)
            for i, type in enumerate(stage.types)
        ]
        result = pure_stage(f"d_{stage.name}", values, var_names(len(at)))
        result.bounds = bounds
        return result

    def _requirements(self) -> Iterator[Requirement]:
        """Yields the pipeline's own checks, and others that keep its arguments and its random numbers."""
        yield from (requirement for stage in self._whole for requirement in stage.requirements)
        for holds, image in self._symbols.assumptions.items():
            message = f"the bounds of {image.name!r} were changed after propagate_adjoints; set them first"
            yield Requirement(holds, DefinitionError, (message,))
        inputs = [call(each, [const(0, I32)] * each.dimensions) for each in self._images if each.data is None]
        parameters = [node(Op.PARAM, each.type, ref=each) for each in self._parameters]
        # A random call is known by its place among all those of the pipeline.
        draws = [
            part for part in walk(root for s in self._whole for root in s.nodes()) if part.op == Op.RANDOM
        ]
        yield _mention(
            [*inputs, *parameters, *(node(d.op, d.type, [const(0, d.type)], d.attr) for d in draws)]
        )


def bounds_of(image: Image) -> Bounds:
    return [(image.size("min", d), image.size("extent", d)) for d in range(image.dimensions)]
