"""`iterate`: a step that is applied to its own result, again and again."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Literal, TypeAlias, overload

import numpy as np

from pipe.analysis.reductions import as_reduction
from pipe.errors import DefinitionError
from pipe.graph.annotations import has_probes
from pipe.graph.iteration import Iteration, Role
from pipe.graph.pipeline import producers_first
from pipe.graph.stage import Axis, Source, Stage, call, coordinate, define
from pipe.io.chunks import is_lazy
from pipe.ir.node import FALSE, TRUE, Node, const, node, substitution, walk, with_args
from pipe.ir.ops import Op
from pipe.ir.simplify import compare, minimum
from pipe.ir.types import BOOL, I32, short_name
from pipe.lang.definitions import add_pure_definition
from pipe.lang.expr import Expr, Value, number, to_node, to_size
from pipe.lang.func import Func
from pipe.lang.inputs import Buffer, ImageParam
from pipe.lang.location import user_location

Start: TypeAlias = "Func | ImageParam | Buffer | np.ndarray[Any, Any]"
Until: TypeAlias = Literal["stable"] | Callable[[Any, Any], Value] | None
_Bounds = dict[int, tuple[Node, Node]]
_Values = list[tuple[Source, int]]
"""Some values of stages or images, each by its index."""

_ROWS_PER_FLAG = 32
"""A test of each point leaves a flag for each run of this many rows, and the host looks through those."""


def _values(*sources: Source) -> _Values:
    return [(source, i) for source in sources for i in range(len(source.types))]


def _copy(name: str, values: _Values, bounds: _Bounds) -> Stage:
    """Makes a bounded stage that holds some values of others."""
    first = values[0][0]
    usual = ["xyc"[d] if d < 3 else f"n{d}" for d in range(first.dimensions)]
    point = [coordinate(name) for name in (first.vars if isinstance(first, Stage) else usual)]
    stage = Stage(name, bounds=dict(bounds), axes=first.axes)
    reads = [call(source, point, i) for source, i in values]
    stage.definitions.append(define(stage, point, reads, location=user_location()))
    return stage


def _cast_as(stage: Stage, role: Role) -> Stage:
    stage.role, stage.compute = role, "inline" if role == "counter" else "root"
    return stage


def _source(image: Any, what: str) -> Source:
    if is_lazy(image):  # A Buffer would compute all of it.
        lazy, image = image, ImageParam(image.dtype, image.ndim)
        image.set(lazy)
    elif not isinstance(image, Func | ImageParam | Buffer) and hasattr(image, "__array__"):
        image = Buffer(image, "start")
    if not isinstance(image, Func | ImageParam | Buffer):
        raise DefinitionError(
            f"{what} must be a Func, an ImageParam, a Buffer or an array, not a {type(image).__name__}"
            + "; define a Func with it, as in new[x, y] = ..." * isinstance(image, Expr)
        )
    return image._source


def _bounds(start: Source) -> _Bounds:
    dimensions = range(start.dimensions)
    if not isinstance(start, Stage):
        return {d: (start.size("min", d), start.size("extent", d)) for d in dimensions}
    for d in (d for d in dimensions if d not in start.bounds):
        extent = ["src.width()", "src.height()", "3", "n"][min(d, 3)]
        raise DefinitionError(
            f"iterate needs to know where its start {start.name!r} ends in {start.vars[d]}; "
            f"say so first, as in {start.name}.bound({start.vars[d]}, 0, {extent})"
        )
    return {d: start.bounds[d] for d in dimensions}


def _count(times: Any, until: Any) -> Node:
    if not (until is None or _can_take(until, 2) or (isinstance(until, str) and until == "stable")):
        raise DefinitionError(f'until is "stable", or a function of the old and new states, not {until!r}')
    if times is None and until is None:
        raise DefinitionError("iterate needs to know when to stop; give it times, until, or both")
    plain = I32.high if times is None else number(times)
    if plain is not None and not (isinstance(plain, int) and 0 <= plain <= I32.high):
        raise DefinitionError(f"times is a whole number from 0 to {I32.high}, not {times!r}")
    return to_size(times if plain is None else plain, "times")


def _can_take(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _traced(step: Any, olds: Sequence[Stage], counter: Stage, is_tuple: bool) -> list[Source]:
    """Calls the step, and checks that what it gives can take the state's place."""
    state = tuple(map(Func._of, olds))
    ways = [(state,), state] if is_tuple else [state]
    arguments = next((way for way in ways if _can_take(step, len(way) + 1)), None)
    if arguments is None:
        raise DefinitionError("iterate takes a function of the state and the step's number: step(state, i)")
    given = step(*arguments, Expr._wrap(call(counter, [])))
    results = given if isinstance(given, tuple | list) else [given]
    if len(results) != len(olds):
        raise DefinitionError(
            f"{user_location()}: the loop has {len(olds)} states, but its step gives {len(results)}; "
            "return a Func for each"
        )
    news = [_source(each, "what a step returns") for each in results]
    for old, new in zip(olds, news):
        where = (isinstance(new, Stage) and new.definitions[0].location) or user_location()
        if new.dimensions != old.dimensions:
            raise DefinitionError(
                f"{where}: the step gives {new.name!r} with {new.dimensions} dimensions for a state with "
                f"{old.dimensions}; a step must keep the state's rank"
            )
        if new.types != old.types:
            before, after = (", ".join(map(str, each.types)) for each in (old, new))
            raise DefinitionError(
                f"{where}: the step gives {new.name!r} of the type {after} for a state of the type {before}; "
                f"cast it back, as with pipe.{short_name(old.types[0])}(...), or cast the start"
            )
    return news


def _as_state(name: str, olds: Sequence[Stage]) -> Stage:
    """Gives the stage that holds some states, and makes the Funcs that the step has read stand for it."""
    if len(olds) == 1 and not olds[0].updates and not olds[0].directives:
        return _cast_as(olds[0], "state")
    starts = [(read.ref, read.attr) for old in olds for read in old.definitions[0].values]
    state, numbers = _copy(f"{name}_states", starts, olds[0].bounds), iter(range(len(starts)))
    for old in olds:
        pure = old.definitions[0]
        reads = tuple(call(state, pure.coords, next(numbers)) for _ in pure.values)
        old.definitions[0], old.role = replace(pure, values=reads), None
    return _cast_as(state, "state")


def _as_next(name: str, state: Stage, news: Sequence[Source], everything: Sequence[Source]) -> Stage:
    """Gives the stage that holds a step's results: the user's own if it can, so that its schedule counts."""
    new, stages = news[0], producers_first([s for s in everything if isinstance(s, Stage)], Stage.sources)
    if (
        isinstance(new, Stage)
        and len(news) == everything.count(new) == 1
        and new.kind in ("map", "reduce")
        and new.compute in (None, "root")
        and not (new.role or new.packed or new.store or new.folds)
        and new.bounds.items() <= state.bounds.items()
        and state in producers_first([new], Stage.sources)
        and not any(new in stage.sources() for stage in stages)
    ):
        new.bounds = dict(state.bounds)
        return _cast_as(new, "next")
    return _cast_as(_copy(f"{name}_next", _values(*news), state.bounds), "next")


def _anywhere(name: str, condition: Node, state: Stage) -> Stage:
    """Makes flags that tell whether a condition on a state's Vars holds anywhere within its bounds."""
    point, location = list(state.definitions[0].coords), user_location()
    flags, unsettled = (
        Stage(f"{name}_{part}", bounds=dict(state.bounds)) for part in ("goes_on", "unsettled")
    )
    unsettled.definitions.append(define(unsettled, point, [condition], location=location))
    flags.definitions.append(
        define(flags, point, [FALSE if point else call(unsettled, [])], location=location)
    )
    if point:
        d, rows = min(1, len(point) - 1), Axis("$row", const(0, I32), const(_ROWS_PER_FLAG, I32))
        low, extent = state.bounds[d]
        flags.bounds[d] = const(0, I32), (extent - 1) // _ROWS_PER_FLAG + 1
        row = low + minimum(point[d] * _ROWS_PER_FLAG + coordinate(rows.name), extent - 1)
        found = node(Op.OR, BOOL, [call(flags, point), call(unsettled, [*point[:d], row, *point[d + 1 :]])])
        flags.definitions.append(define(flags, point, [found], [rows], location=location))
    return _cast_as(flags, "flags")


def _changes(name: str, state: Stage, new: Stage) -> Stage:
    """Makes flags that tell whether a step has changed a state. NaN counts as equal to itself."""
    at = state.definitions[0].coords
    pairs = ((call(state, at, i), call(new, at, i)) for i in range(len(state.types)))
    tests = (
        compare(Op.NE, a, b) & (compare(Op.EQ, a, a) | compare(Op.EQ, b, b))
        if a.type.is_float()
        else compare(Op.NE, a, b)
        for a, b in pairs
    )
    return _anywhere(name, reduce(operator.or_, tests), state)


def _at_each_point(test: Node, state: Stage) -> Node | None:
    """Turns a limit on a maximum or a minimum over a whole state into a test that each point must pass."""
    for side, read in enumerate(test.args if test.op in (Op.LT, Op.LE) else ()):
        stage, op = read.ref, Op.MIN if side else Op.MAX
        if read.op != Op.CALL or read.args or not isinstance(stage, Stage) or len(stage.updates) != 1:
            continue
        (pure, update), limit = stage.definitions, test.args[1 - side]
        found, ends = as_reduction(stage, update), [axis[1:] for axis in update.domain]
        is_plain = update.predicate is TRUE and not (stage.directives or has_probes(stage) or limit.free)
        if (
            is_plain
            and found
            and found.ops == (op,)
            and ends == list(map(state.bounds.get, range(len(state.bounds))))
        ):
            at = dict(zip((axis.name for axis in update.domain), state.definitions[0].coords))
            term = substitution(at, simplifying=False)(found.terms[0])
            first_step = node(op, read.type, [term, pure.values[0]])  # It skips a NaN, as the reduction does.
            return with_args(test, [limit, first_step] if side else [first_step, limit])
    return None


def _goes_on(name: str, condition: Any, states: Sequence[Stage]) -> Stage:
    """Makes the flags of a loop that ends on a condition."""
    test = to_node(condition)
    if test.type is not BOOL or any(part.op in (Op.VAR, Op.RVAR) for part in walk([test])):
        raise DefinitionError(
            f"{user_location()}: until must give one Bool for the whole state, with no Var; reduce over an "
            "RDom, as in pipe.maximum(pipe.absd(old[r.x, r.y], new[r.x, r.y])) < 1e-3"
        )
    for state in states:
        if (passes := _at_each_point(test, state)) is not None:
            return _anywhere(name, node(Op.NOT, BOOL, [passes]), state)
    flags = Stage(f"{name}_goes_on")
    add_pure_definition(flags, [], Expr._wrap(node(Op.NOT, BOOL, [test])))
    return _cast_as(flags, "flags")


@overload
def iterate(
    step: Callable[..., Any], start: Start, times: Value | None = None, *, until: Until = None
) -> Func: ...
@overload
def iterate(
    step: Callable[..., Any], start: Sequence[Start], times: Value | None = None, *, until: Until = None
) -> tuple[Func, ...]: ...
def iterate(step: Callable[..., Any], start: Any, times: Value | None = None, *, until: Until = None) -> Any:
    """Applies `step(state, i)` to `start`, then to its own result, and so on. It gives the last state.

    `start` is an image with bounds, or a tuple of them, and `step` gives as many Funcs. It is called only
    once, and `i` is an Expr that counts from 0. The loop ends after `times` steps, or after the first step
    for which `until(old, new)` holds. `until="stable"` ends it once a step changes nothing.
    """
    count, is_tuple = _count(times, until), isinstance(start, tuple | list)
    name = name if (name := getattr(step, "__name__", "")).isidentifier() else "iterate"
    starts = [_source(each, "the start of a loop") for each in (start if is_tuple else [start])]
    if not starts:
        raise DefinitionError("iterate needs at least one image to start from")

    def label(part: str, k: int) -> str:
        return f"{name}_{part}{k if len(starts) > 1 else ''}"

    olds = [_copy(label("state", k), _values(each), _bounds(each)) for k, each in enumerate(starts)]
    for old in olds:
        old.role = "state"  # For now the step may still update it, since it is not yet placed at the root.
    counter = _cast_as(Stage(f"{name}_i"), "counter")
    counter.definitions.append(define(counter, [], [count], location=user_location()))
    news = _traced(step, olds, counter, is_tuple)

    # States with the same bounds share a stage, so that one pass computes them all.
    is_by_hand, together = any(getattr(new, "directives", None) for new in news), dict[Any, list[int]]()
    for k, each in enumerate(starts):
        together.setdefault(k if is_by_hand else tuple(_bounds(each).values()), []).append(k)
    groups = list(together.values())
    states = [_as_state(name, [olds[k] for k in group]) for group in groups]
    nexts = [_as_next(name, state, [news[k] for k in group], news) for state, group in zip(states, groups)]

    def unpacked(stages: Sequence[Stage], part: str) -> Any:
        """Gives the Func, or the tuple of them, that users see for a stage of each group."""
        funcs = {}
        for stage, group in zip(stages, groups):
            values = iter(_values(stage))
            for k in group:
                own = [next(values) for _ in starts[k].types]
                funcs[k] = Func._of(_copy(label(part, k), own, stage.bounds))
                funcs[k]._stage.axes = starts[k].axes
        return tuple(funcs[k] for k in range(len(starts))) if is_tuple else funcs[0]

    flags = [_changes(name, *pair) for pair in zip(states, nexts)] if isinstance(until, str) else []
    if callable(until):
        flags = [_goes_on(name, until(unpacked(states, "old"), unpacked(nexts, "new")), states)]
    is_absorbing = isinstance(until, str) and counter not in producers_first(nexts, Stage.sources)
    parts = tuple(states), tuple(nexts), counter, tuple(flags), is_absorbing
    lasts = [_cast_as(_copy(f"{name}_last", _values(each), each.bounds), "last") for each in nexts]
    for place, last in enumerate(lasts):
        last.iteration = Iteration(name, user_location(), count, *parts, number=place)
    return unpacked(lasts, "result")
