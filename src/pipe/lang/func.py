"""Funcs: how they are defined, read and run."""

from __future__ import annotations

import operator
import typing
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from pipe.errors import DefinitionError, ScheduleError
from pipe.graph.annotations import has_probes
from pipe.graph.inputs import Axes
from pipe.graph.pipeline import producers_first, reachable, unique_names
from pipe.graph.stage import Axis, Definition, Directive, Source, Stage, call, copy_of
from pipe.ir.node import TRUE, Node, const, is_const, node
from pipe.ir.ops import Op
from pipe.ir.printer import INFIX
from pipe.ir.types import Type, as_type
from pipe.lang.annotations import traced
from pipe.lang.computable import Computable
from pipe.lang.definitions import add_pure_definition, add_update, elements_of
from pipe.lang.expr import (
    Expr,
    Tuple,
    Value,
    Values,
    Var,
    check_name,
    made_up_coordinate,
    number,
    split_names,
    to_coordinate,
    to_node,
    to_size,
)
from pipe.lang.halide.arrays import OutputBuffer
from pipe.lang.halide.implicit import _, expanded, has_placeholder, implicit_count, listed
from pipe.lang.inputs import Buffer, ImageParam, not_callable, to_coordinates, to_estimate
from pipe.lang.location import user_location
from pipe.lang.loop_directives import name_of
from pipe.lang.storage_directives import StorageDirectives
from pipe.lang.update import Update
from pipe.transforms.reduce_together import loop_shape, reduce_together
from pipe.transforms.staging import moved_to, staged
from pipe.transforms.tabulate import costliest_curve, folds_away, tabulate
from pipe.transforms.unroll_steps import can_unroll_steps, unroll_steps

if TYPE_CHECKING:
    from pipe.runtime.executable import Result, Schedule, TargetLike

_MOST_UNROLLED_STEPS = 32


class _Undefined(Expr):
    """A read of a Func with no definition yet. It is allowed only so that `+=` and the like can start one."""

    def __init__(
        self, stage: Stage, indices: Any, step: tuple[Callable[[Any, Any], Any], int, Any] | None = None
    ) -> None:
        self.stage, self.indices, self.step = stage, indices, step

    @property
    def _node(self) -> NoReturn:
        name = self.stage.name
        raise DefinitionError(
            f"Func {name!r} is read before it is defined; define it first. "
            f"A Func cannot be recursive: give it a start, as in {name}[x] = 0, then update it over an RDom"
        )

    def _then(self, op: Callable[[Any, Any], Any], start: int, operand: Any) -> Expr:
        return _Undefined(self.stage, self.indices, None if self.step else (op, start, operand))

    def __add__(self, other: Any) -> Expr:
        return self._then(operator.add, 0, other)

    def __sub__(self, other: Any) -> Expr:
        return self._then(operator.sub, 0, other)

    def __mul__(self, other: Any) -> Expr:
        return self._then(operator.mul, 1, other)

    def __truediv__(self, other: Any) -> Expr:
        return self._then(operator.truediv, 1, other)


class Func(StorageDirectives, Computable):
    """A value at every point of a grid: `f[x, y] = ...` defines it, and further assignments update it."""

    __iter__ = None
    _declared: tuple[list[Type], int] | None = None
    """The types and the number of dimensions that the constructor asked for."""
    _target: TargetLike = "auto"
    """The target of `compile_jit`, for `realize`."""

    def __init__(
        self,
        source: str | Expr | ImageParam | Buffer | Type | Sequence[Type] | None = None,
        dimensions: int | None = None,
        name: str = "f",
    ) -> None:
        """`Func(name)` is a new Func, and `Func(type, dimensions, name)` one whose definition must be so.

        `Func(image)` and `Func(expr)` are defined already, over implicit Vars.
        """
        is_defined = isinstance(source, Expr | ImageParam | Buffer)
        is_name = source is not None and dimensions is None and not is_defined
        self._stage, self._number = Stage(check_name(source if is_name else name)), 0
        if dimensions is not None:
            self._declared = list(map(as_type, listed(source))), dimensions
        elif isinstance(source, Expr | ImageParam | Buffer):
            self[_] = source if isinstance(source, Expr) else source[_]

    @staticmethod
    def _of(stage: Stage) -> Func:
        func = Func()
        func._stage = stage
        return func

    @property
    def _source(self) -> Stage:
        if not self._stage.definitions:
            raise DefinitionError(
                f"Func {self.name()!r} has no definition; write {self.name()}[x, y] = ... first"
            )
        return self._stage

    def __getitem__(self, indices: Any) -> Expr:
        """An Expr, or a Tuple if the Func has several values."""
        stage = self._stage
        if not stage.definitions:
            return _Undefined(stage, indices)
        coords = to_coordinates(stage, indices)
        values = [Expr._wrap(call(stage, coords, i)) for i in range(len(stage.types))]
        return values[0] if len(values) == 1 else typing.cast(Expr, Tuple(values))

    def __setitem__(self, indices: Any, value: Any) -> None:
        stage = self._stage
        if stage.definitions:
            add_update(stage, to_coordinates(stage, indices), value)
            return
        step = value.step if isinstance(value, _Undefined) and value.stage is stage else None
        values = list(map(to_node, elements_of(step[2] if step else value)))
        count = implicit_count(values) if has_placeholder(indices) else 0
        coords = list(map(to_coordinate, expanded(indices, count)))
        if self._declared and self._declared != (found := ([each.type for each in values], len(coords))):
            raise DefinitionError(
                f"Func {stage.name!r} is declared with the types {self._declared[0]} in {self._declared[1]} "
                f"dimensions, but is defined with {found[0]} in {found[1]}"
            )
        if step and coords == list(map(to_coordinate, expanded(value.indices, count))):
            self._start_with_update(coords, *step)
        else:
            add_pure_definition(stage, coords, value)

    def __call__(self, *indices: Any) -> NoReturn:
        raise not_callable(self.name(), indices)

    def _start_with_update(
        self, coords: list[Node], op: Callable[[Any, Any], Any], start: int, operand: Any
    ) -> None:
        parts = elements_of(operand)
        everywhere = [
            c if c.op == Op.VAR else made_up_coordinate(f"_{i}", coords) for i, c in enumerate(coords)
        ]
        add_pure_definition(
            self._stage, everywhere, [Expr._wrap(const(start, to_node(p).type)) for p in parts]
        )
        try:
            add_update(self._stage, coords, op(self[list(map(Expr._wrap, coords))], operand))
        except DefinitionError:
            self._stage.definitions.clear()
            raise

    def name(self) -> str:
        return self._stage.name

    def defined(self) -> bool:
        return bool(self._stage.definitions)

    def dimensions(self) -> int:
        return self._declared[1] if self._declared else self._source.dimensions

    def args(self) -> list[Var]:
        return [Var(name) for name in self._source.vars]

    def types(self) -> list[Type]:
        return list(self._declared[0] if self._declared else self._source.types)

    def type(self) -> Type:
        if len(self.types()) > 1:
            raise DefinitionError(f"Func {self.name()!r} has {len(self.types())} values; ask for .types()")
        return self.types()[0]

    def outputs(self) -> int:
        """The number of values at each point."""
        return len(self.types())

    def values(self) -> Tuple:
        """The right side of the pure definition."""
        return Tuple(list(map(Expr._wrap, self._source.definitions[0].values)))

    def value(self) -> Expr:
        """The right side of the pure definition, for a Func of one value."""
        self.type()
        return self.values()[0]

    def has_update_definition(self) -> bool:
        return bool(self._stage.updates)

    def num_update_definitions(self) -> int:
        return len(self._stage.updates)

    def bound(self, var: Var, min: Value, extent: Value) -> Func:
        """Promises that the Func is needed only in this range. It is also an output's default size."""
        self._stage.bounds[self._dimension(var)] = (to_size(min, "a bound"), to_size(extent, "a bound"))
        return self

    def bound_extent(self, var: Var, extent: Value) -> Func:
        """Promises that no more than this much of the Func is needed at a time, wherever that starts.

        It is an output's default size, and the factor by which to unroll the whole loop.
        """
        self._stage.extents[self._dimension(var)] = to_size(extent, "a bound")
        for each in (self, *map(self.update, range(self.num_update_definitions()))):
            loop = each._nest.find(name_of(var))
            if loop and loop.kind == "unrolled" and each._promised_extent(each._nest, var):
                each.serial(var).unroll(var)
        return self

    def output_buffers(self) -> list[OutputBuffer]:
        """For each value, the array that it is computed into if this Func is an output."""
        return [OutputBuffer(self, type) for type in self.types()]

    def output_buffer(self) -> OutputBuffer:
        """The array that a Func of one value is computed into, if it is an output."""
        if self.outputs() > 1:
            raise DefinitionError(f"Func {self.name()!r} has several values; ask for .output_buffers()")
        return self.output_buffers()[0]

    def trace_stores(self) -> Func:
        """Prints each value that the definitions so far store, in the order that they are written in."""
        stage = self._source
        stage.definitions = [traced(stage, definition) for definition in stage.definitions]
        return self

    def set_estimate(self, var: Var, min: int, extent: int) -> Func:
        """Tells the scheduler a typical region."""
        self._stage.estimates[self._dimension(var)] = to_estimate(min, extent)
        return self

    def set_estimates(self, estimates: Sequence[tuple[int, int]]) -> Func:
        if len(estimates) != self.dimensions():
            raise DefinitionError(
                f"{self.name()!r} has {self.dimensions()} dimensions but {len(estimates)} estimates"
            )
        for var, estimate in zip(self.args(), estimates):
            self.set_estimate(var, *estimate)
        return self

    def update(self, index: int = 0) -> Update:
        """The schedule of an update; 0 is the first after the pure definition."""
        if not 0 <= index < self.num_update_definitions():
            raise ScheduleError(
                f"Func {self.name()!r} has {self.num_update_definitions()} updates, so no update({index})"
            )
        return Update(self._stage, index + 1)

    def in_(self, consumers: Func | Sequence[Func] | None = None) -> Func:
        """A Func that copies this one, and that `consumers` (by default all) read in its place."""
        return wrapper_of(self._source, consumers)

    def clone_in(self, consumers: Func | Sequence[Func]) -> Func:
        """A Func with this one's definitions and schedule, which `consumers` compute for themselves."""
        if not consumers or self._source.extern or self._source.role:
            raise ScheduleError("clone_in takes the Func or Funcs that should read the clone of a plain Func")
        return wrapper_of(self._source, consumers, "clone_in")

    def staged(self) -> Func:
        """Moves this Func's definitions, with their loops, to a new Func, and makes this one a copy of that.

        Computed in this Func's tiles, the new one runs all of its updates while a tile is in the cache.
        """
        self._nest  # noqa: B018 (raises if there is no definition)
        if self._stage.extern:
            raise ScheduleError(f"{self._label} is a hand-written kernel, so it has no definitions to move")
        new = staged(self._stage, f"{self._stage.name}_staged")
        self._record("staged", result=new)
        return Func._of(new)

    def tabulate(self) -> Func:
        """Moves the costliest part that depends on just one small integer to a table, which it returns."""
        stage = self._source
        curve = None if has_probes(stage) or stage.extern else costliest_curve(stage)
        if curve is None or folds_away(stage, curve):
            raise ScheduleError(
                f"tabulate needs {self._label} to have no print or require, and a part that depends only on "
                "Params and one pixel of at most 16 bits"
            )
        table = tabulate(stage, curve)
        self._record("tabulate", result=table)
        return Func._of(table)

    def reduce_with(self, *others: Func) -> Func:
        """Moves this reduction and others over a like domain to one new Func, which takes a single pass."""
        if not others or not all(isinstance(other, Func) for other in others):
            raise ScheduleError("reduce_with takes the Funcs of one or more other reductions")
        stages = list(dict.fromkeys(func._source for func in (self, *others)))
        for stage in stages:
            if stage.directives or has_probes(stage) or loop_shape(stage) is None:
                raise ScheduleError(
                    f"reduce_with needs {stage.name!r} to have one update, such as a sum or a maximum over "
                    "an RDom, with no print or require and no directive yet"
                )
            if loop_shape(stage) != loop_shape(stages[0]):
                raise ScheduleError(
                    f"reduce_with needs {stage.name!r} to have the dimensions and the RDom of {self._label}"
                )
            if set(producers_first([stage], Stage.sources)[:-1]).intersection(stages):
                raise ScheduleError(
                    f"{stage.name!r} needs another of these reductions, so it must come after"
                )
        new = reduce_together(stages, f"{self.name()}_and_others")
        self._record("reduce_with", *stages[1:], result=new)
        return Func._of(new)

    def unroll_steps(self, steps: int) -> list[Func]:
        """On what `pipe.iterate` gives: takes so many steps in each round of the loop, so that they can fuse.

        It gives the new copies of the step's Funcs, producers first. The originals take a round's last step.
        """
        last = next(
            (each for each in (self._source, *self._source.sources()) if getattr(each, "iteration", None)),
            None,
        )
        if not isinstance(last, Stage) or not last.iteration or not can_unroll_steps(last.iteration):
            raise ScheduleError(
                f"unroll_steps needs {self._label} to be the result of a pipe.iterate that has no loop or "
                "hand-written kernel inside it, and whose states all have the same bounds; "
                'it may have no until, other than "stable" for a step that does not use i'
            )
        if any(has_probes(each) for each in producers_first([last], Stage.sources)):
            raise ScheduleError("unroll_steps would change the steps that print or require watches; drop one")
        if not isinstance(count := number(steps), int) or not 2 <= count <= _MOST_UNROLLED_STEPS:
            raise ScheduleError(
                f"unroll_steps takes a whole number from 2 to {_MOST_UNROLLED_STEPS}, not {steps!r}"
            )
        made = unroll_steps(last, count)
        Func._of(last)._record("unroll_steps", count, result=made)
        return list(map(Func._of, made))

    def realize(
        self,
        size: Any = None,
        target: TargetLike = "auto",
        *,
        origin: Any = None,
        out: Any = None,
        schedule: Schedule | None = None,
        strict: bool = False,
        axes: Axes | None = None,
    ) -> Result:
        """Compiles and runs, on the values that `ImageParam.set` and `Param.set` gave."""
        from pipe.runtime.realize import realize

        if isinstance(size, Buffer):
            raise DefinitionError("a Buffer is a constant; to realize into an array, pass that as out=")
        target = self._target if target == "auto" else target
        return realize(self, target, schedule, strict, axes, size=size, origin=origin, out=out)

    def compile_jit(self, target: TargetLike = "auto") -> None:
        """Checks the pipeline and its schedule now, and makes this the default target of `realize`."""
        from pipe.runtime.executable import compile

        compile(self, target)
        self._target = target

    def print_loop_nest(self, target: Any = "cpu") -> None:
        """Prints the loops that the directives given so far lead to."""
        from pipe.runtime.executable import compile

        print(compile(self, target, schedule="manual").loop_nest())

    def __repr__(self) -> str:
        lines = [_statement(self._stage, definition) for definition in self._stage.definitions]
        return "\n".join(lines) or f"Func({self.name()!r})"


def _end(axis: Axis) -> Node:
    return axis.min + axis.extent if is_const(axis.extent) else node(Op.ADD, axis.min.type, axis[1:])


def _statement(stage: Stage, definition: Definition) -> str:
    """Prints a definition as the user would write it, with its domain as a comment."""
    first, *others = definition.values
    symbol, values = "=", definition.values
    if (
        not others
        and first.op in (Op.ADD, Op.SUB, Op.MUL)
        and first.args[0] is call(stage, definition.coords)
    ):
        symbol, values = f"{INFIX[first.op]}=", first.args[1:]
    left, right = (", ".join(map(repr, part)) for part in (definition.coords, values))
    domain = [f"{axis.name} in range({axis.min!r}, {_end(axis)!r})" for axis in definition.domain]
    domain += [] if definition.predicate is TRUE else [f"where {definition.predicate!r}"]
    return f"{stage.name}[{left or '()'}] {symbol} {right}" + (
        f"  # for {', '.join(domain)}" if domain else ""
    )


def funcs(names: str) -> Any:
    """Funcs from names separated by spaces or commas: `f, g = pipe.funcs("f g")`. One name gives one Func."""
    made = tuple(map(Func, split_names(names)))
    return made[0] if len(made) == 1 else made


def lambda_func(*args: Value | Tuple) -> Func:
    """`lambda_func(x, y, value)`: a Func of these Vars, and of any implicit ones that the value has."""
    func = Func("lambda")
    func[[*args[:-1], *[_] * (not has_placeholder(args[:-1]))]] = args[-1] if args else []
    return func


def evaluate(expr: Values) -> Any:
    """Computes an Expr that has no Vars, as a Python number, or a Tuple of them as a tuple."""
    func = Func("evaluate")
    func[()] = expr
    result = func.realize(target="reference")
    return tuple(each.item() for each in result) if func.outputs() > 1 else result.item()


def _clone(stage: Stage, name: str) -> Stage:
    clone = moved_to(stage, stage.definitions, name)
    vars(clone).update(
        vars(replace(stage.copy(), name=name, definitions=clone.definitions, directives=[], hints=()))
    )
    return clone


def wrapper_of(source: Source, consumers: Func | Sequence[Func] | None, method: str = "in_") -> Func:
    given = [] if consumers is None else [consumers] if isinstance(consumers, Func) else list(consumers)
    if not all(isinstance(consumer, Func) for consumer in given):
        raise ScheduleError(
            f"{method} takes the Func or Funcs that should read the copy"
            + ", or nothing for all of them" * (method == "in_")
        )
    readers = [consumer._stage for consumer in given]
    keys: Sequence[Stage | None] = readers or [None]
    existing = {source.wrappers.get(key) for key in keys}
    if len(existing) > 1:
        raise ScheduleError(
            f"some of these consumers already have their own wrapper of {source.name!r}; call in_ for each"
        )
    wrapper = existing.pop()
    if wrapper is None:
        name = "_".join([source.name, method.rstrip("_"), *(reader.name for reader in readers)])
        wrapper = (
            _clone(source, name)
            if method == "clone_in" and isinstance(source, Stage)
            else copy_of(source, name)
        )
        wrapper.directives.append(
            Directive(method, (source, *([readers] if readers else [])), None, user_location(), wrapper)
        )
        source.wrappers.update(dict.fromkeys(keys, wrapper))
    return Func._of(wrapper)


def output_stages(outputs: Func | Sequence[Func]) -> list[Stage]:
    funcs: list[Any] = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    if not funcs or not all(isinstance(func, Func) for func in funcs):
        raise DefinitionError(f"the outputs must be a Func or a list of Funcs, not {outputs!r}")
    stages = [func._stage for func in funcs]
    if len(set(stages)) < len(stages):
        raise DefinitionError("one Func is listed twice among the outputs; list it once")
    return stages


def stages(outputs: Func | Sequence[Func]) -> dict[str, Func]:
    """Gives every Func of a pipeline by its name in `placement`, to schedule those made for you."""
    roots = output_stages(outputs)
    found, images, parameters = reachable(roots)
    names = unique_names([*roots, *found], [*images, *parameters])
    return {names[stage]: Func._of(stage) for stage in found}
