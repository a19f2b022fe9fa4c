"""Funcs: how they are defined, read and run."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from pipe.errors import DefinitionError, ScheduleError
from pipe.graph.pipeline import reachable, unique_names
from pipe.graph.stage import Axis, Definition, Directive, Source, Stage, call, copy_of
from pipe.ir.node import TRUE, Node, const, is_const, node
from pipe.ir.ops import Op
from pipe.ir.printer import INFIX
from pipe.ir.types import Type
from pipe.lang.definitions import add_pure_definition, add_update
from pipe.lang.expr import (
    Expr,
    Tuple,
    Value,
    Var,
    check_name,
    made_up_coordinate,
    number,
    split_names,
    to_coordinate,
    to_node,
    to_size,
)
from pipe.lang.inputs import not_callable, to_coordinates, to_estimate
from pipe.lang.location import user_location
from pipe.lang.storage_directives import StorageDirectives
from pipe.lang.update import Update
from pipe.transforms.staging import staged
from pipe.transforms.unroll_steps import can_unroll_steps, unroll_steps

_MOST_UNROLLED_STEPS = 32


class _Undefined(Expr):
    """A read of a Func with no definition yet. It is allowed only so that `+=` and the like can start one."""

    def __init__(self, stage: Stage, step: tuple[Callable[[Any, Any], Any], int, Any] | None = None) -> None:
        self.stage, self.step = stage, step

    @property
    def _node(self) -> NoReturn:
        name = self.stage.name
        raise DefinitionError(
            f"Func {name!r} is read before it is defined; define it first. "
            f"A Func cannot be recursive: give it a start, as in {name}[x] = 0, then update it over an RDom"
        )

    def __iadd__(self, other: Any) -> Expr:
        return _Undefined(self.stage, (operator.add, 0, other))

    def __isub__(self, other: Any) -> Expr:
        return _Undefined(self.stage, (operator.sub, 0, other))

    def __imul__(self, other: Any) -> Expr:
        return _Undefined(self.stage, (operator.mul, 1, other))

    def __itruediv__(self, other: Any) -> Expr:
        return _Undefined(self.stage, (operator.truediv, 1, other))


class Func(StorageDirectives):
    """A value at every point of a grid: `f[x, y] = ...` defines it, and further assignments update it."""

    __iter__ = None

    def __init__(self, name: str = "f") -> None:
        self._stage, self._number = Stage(check_name(name)), 0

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

    def __getitem__(self, indices: Any) -> Any:
        """An Expr, or a Tuple if the Func has several values."""
        stage = self._stage
        if not stage.definitions:
            return _Undefined(stage)
        coords = to_coordinates(stage, indices)
        values = [Expr._wrap(call(stage, coords, i)) for i in range(len(stage.types))]
        return values[0] if len(values) == 1 else Tuple(values)

    def __setitem__(self, indices: Any, value: Any) -> None:
        stage = self._stage
        if stage.definitions:
            add_update(stage, to_coordinates(stage, indices), value)
            return
        coords = [
            to_coordinate(index) for index in (indices if isinstance(indices, tuple | list) else [indices])
        ]
        if isinstance(value, _Undefined) and value.stage is stage and value.step:
            self._start_with_update(coords, *value.step)
        else:
            add_pure_definition(stage, coords, value)

    def __call__(self, *indices: Any) -> NoReturn:
        raise not_callable(self.name(), indices)

    def _start_with_update(
        self, coords: list[Node], op: Callable[[Any, Any], Any], start: int, operand: Any
    ) -> None:
        parts = operand if isinstance(operand, Tuple | tuple | list) else [operand]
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
        return self._source.dimensions

    def args(self) -> list[Var]:
        return [Var(name) for name in self._source.vars]

    def types(self) -> list[Type]:
        return list(self._source.types)

    def type(self) -> Type:
        if len(self.types()) > 1:
            raise DefinitionError(f"Func {self.name()!r} has {len(self.types())} values; ask for .types()")
        return self.types()[0]

    def outputs(self) -> int:
        """The number of values at each point."""
        return len(self.types())

    def has_update_definition(self) -> bool:
        return bool(self._stage.updates)

    def num_update_definitions(self) -> int:
        return len(self._stage.updates)

    def bound(self, var: Var, min: Value, extent: Value) -> Func:
        """Promises that the Func is needed only in this range. It is also an output's default size."""
        self._stage.bounds[self._dimension(var)] = (to_size(min, "a bound"), to_size(extent, "a bound"))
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
                f"unroll_steps needs {self._label} to be the result of a pipe.iterate that has no until and "
                "no loop or hand-written kernel inside it, and whose states all have the same bounds"
            )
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
        target: Any = "auto",
        *,
        origin: Any = None,
        out: Any = None,
        schedule: str | None = None,
        strict: bool = False,
        axes: str | None = None,
    ) -> Any:
        """Compiles and runs, on the values that `ImageParam.set` and `Param.set` gave."""
        from pipe.runtime.executable import compile

        run = compile(self, target, schedule=schedule, strict=strict, axes=axes)
        return run(size=size, origin=origin, out=out)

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


def wrapper_of(source: Source, consumers: Func | Sequence[Func] | None) -> Func:
    given = [] if consumers is None else [consumers] if isinstance(consumers, Func) else list(consumers)
    if not all(isinstance(consumer, Func) for consumer in given):
        raise ScheduleError(
            "in_ takes the Func or Funcs that should read the copy, or nothing for all of them"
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
        wrapper = copy_of(source, "_".join([source.name, "in", *(reader.name for reader in readers)]))
        wrapper.directives.append(
            Directive("in_", (source, *([readers] if readers else [])), None, user_location(), wrapper)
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
