"""The directives that shape the loops of one definition."""

from __future__ import annotations

import enum
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any, Self

from pipe.analysis.races import race_free_loops
from pipe.analysis.reductions import Reduction, as_reduction
from pipe.analysis.redundancy import Redundancies
from pipe.errors import DefinitionError, InputError, ScheduleError
from pipe.graph.loops import CONCURRENT, Fuse, Loop, LoopKind, LoopNest, Split
from pipe.graph.pipeline import inherit_wrappers
from pipe.graph.stage import Directive, Requirement, Stage
from pipe.graph.uses import both, either
from pipe.ir.node import FALSE, TRUE, Node, node, walk
from pipe.ir.ops import Op
from pipe.ir.simplify import maximum
from pipe.ir.types import BOOL
from pipe.lang.expr import Value, Var, check_known_before_a_call, to_condition, to_size
from pipe.lang.halide.hints import LoopHints, call_text
from pipe.lang.location import user_location
from pipe.lang.rdom import RDom, RVar
from pipe.limits import NESTED_LOOPS
from pipe.transforms.hoist import hoist

if TYPE_CHECKING:
    from pipe.lang.func import Func
    from pipe.lang.update import Update

LoopVar = Var | RVar | RDom | str


class TailStrategy(enum.Enum):
    """Accepted for Halide's sake. Every split works at every size, so the choice changes nothing."""

    Auto = enum.auto()
    RoundUp = enum.auto()
    GuardWithIf = enum.auto()
    Predicate = enum.auto()
    PredicateLoads = enum.auto()
    PredicateStores = enum.auto()
    ShiftInwards = enum.auto()
    ShiftInwardsAndBlend = enum.auto()
    RoundUpAndBlend = enum.auto()


def name_of(var: Any) -> str:
    if isinstance(var, RDom) and len(var) == 1:
        var = var.x
    if not isinstance(var, Var | RVar | str):
        raise ScheduleError(f"a directive takes a Var, an RVar or the name of one here, not {var!r}")
    return var if isinstance(var, str) else var.name()


def _factor(value: Any) -> Node:
    try:
        factor = to_size(value, "a split factor")
    except DefinitionError as error:
        raise ScheduleError(str(error)) from None
    if factor.op == Op.CONST and factor.attr < 1:
        raise ScheduleError(f"a split factor must be 1 or more, not {factor.attr}")
    return maximum(factor, 1)


def _flatten(args: Sequence[Any]) -> list[Any]:
    items = (item for arg in args for item in (arg if isinstance(arg, list | tuple) else [arg]))
    return [item for item in items if not isinstance(item, TailStrategy)]


def _unordered(nest: LoopNest, ids: Container[str]) -> LoopNest:
    return replace(
        nest, loops=tuple(replace(each, ordered=each.ordered and each.id not in ids) for each in nest.loops)
    )


class LoopDirectives(LoopHints):
    """The loop directives of a Func or an update. One that raises an error changes nothing."""

    _stage: Stage
    _number: int
    _branch: tuple[Node, ...] = ()
    """The conditions of the calls of `specialize` that gave this schedule, outermost first."""

    @property
    def _nest(self) -> LoopNest:
        if not self._stage.definitions:
            raise ScheduleError(
                f"Func {self._stage.name!r} has no definition yet; define it, then schedule it"
            )
        if self._number >= len(self._stage.definitions):
            raise ScheduleError(f"{self._label} has moved to another Func; schedule it there")
        nest = self._stage.definitions[self._number].nest
        for condition in self._branch:
            nest = dict(nest.branches)[condition]
        return nest

    def _set_nest(self, nest: LoopNest) -> None:
        def within(outer: LoopNest, path: Sequence[Node]) -> LoopNest:
            if not path:
                return nest
            branches = ((c, within(b, path[1:]) if c is path[0] else b) for c, b in outer.branches)
            return replace(outer, branches=tuple(branches))

        definition = self._stage.definitions[self._number]
        self._stage.definitions[self._number] = replace(
            definition, nest=within(definition.nest, self._branch)
        )

    @property
    def _path(self) -> str:
        return "".join(f".specialize({condition!r})" for condition in self._branch)

    @property
    def _label(self) -> str:
        return self._stage.name + (f".update({self._number - 1})" if self._number else "") + self._path

    def _note(self, call: str) -> None:
        self._stage.hints += (self._label.removeprefix(self._stage.name) + call,)

    def _record(self, method: str, *args: Any, result: Stage | list[Stage] | None = None) -> Self:
        plain = (
            name_of(arg) if isinstance(arg, Var | RVar | RDom) else arg for arg in args if arg is not None
        )
        update = self._number - 1 if self._number else None
        directive = Directive(method, tuple(plain), update, user_location(), result, self._path)
        self._stage.directives.append(directive)
        for new in result if isinstance(result, list) else filter(None, [result]):
            for old in (self._stage, *(arg for arg in args if isinstance(arg, Stage))):
                inherit_wrappers(new, old)
        return self

    def _commit(self, nest: LoopNest, method: str, *args: Any) -> Self:
        NESTED_LOOPS.check(len(nest.loops), self._label)
        for kind in ("gpu_block", "gpu_thread"):
            if sum(loop.kind == kind for loop in nest.loops) > 3:
                raise ScheduleError(f"{self._label} would have more than three {kind} loops; fuse some first")
        self._set_nest(nest)
        return self._record(method, *args)

    def _reduction(self) -> Reduction | None:
        return as_reduction(self._stage, self._stage.definitions[self._number])

    def _find(self, nest: LoopNest, var: Any) -> Loop:
        loop = nest.find(name_of(var))
        if loop is None:
            choices = ", ".join(loop.name for loop in nest.loops) or "none"
            raise ScheduleError(
                f"{self._label} has no loop {name_of(var)!r}; its loops, innermost first, are: {choices}"
            )
        return loop

    def _replace(
        self, nest: LoopNest, old: Sequence[Loop], new: Sequence[Loop], step: Split | Fuse
    ) -> LoopNest:
        """Puts the new loops where the first old one is."""
        loops = [
            each for loop in nest.loops for each in (new if loop is old[0] else [] if loop in old else [loop])
        ]
        for loop in new:
            if sum(other.name == loop.name for other in loops) > 1:
                raise ScheduleError(f"{self._label} would have two loops named {loop.name!r}; use a new Var")
        return replace(nest, loops=tuple(loops), steps=(*nest.steps, step))

    def _split(self, nest: LoopNest, old: Any, outer: Any, inner: Any, factor: Any) -> LoopNest:
        loop = self._find(nest, old)
        parts = [replace(loop, name=name, id=nest.new_id(name)) for name in (name_of(inner), name_of(outer))]
        # One of the two keeps the marking: the inner for lanes and threads, the outer for tasks and blocks.
        plain = 0 if loop.kind in ("parallel", "gpu_block") else 1
        parts[plain] = replace(parts[plain], kind="unrolled" if loop.kind == "unrolled" else "serial")
        return self._replace(nest, [loop], parts, Split(loop.id, parts[1].id, parts[0].id, _factor(factor)))

    def _reorder(self, nest: LoopNest, order: Sequence[Any]) -> LoopNest:
        chosen = [self._find(nest, var) for var in order]
        if len(set(chosen)) < len(chosen):
            raise ScheduleError(f"a reorder of {self._label} names a loop twice")
        remaining = iter(chosen)
        return self._in_order(nest, [next(remaining) if loop in chosen else loop for loop in nest.loops])

    def _is_commutative(self) -> bool:
        return bool((reduction := self._reduction()) and reduction.ops)

    def _in_order(self, nest: LoopNest, loops: Sequence[Loop]) -> LoopNest:
        before, after = ([loop.name for loop in each if loop.ordered] for each in (nest.loops, loops))
        if before != after and not self._is_commutative():
            raise ScheduleError(
                f"the result of {self._label} depends on the order of its RVars, which must stay, innermost "
                f"first: {', '.join(before)}; pure Vars may go anywhere among them"
            )
        return replace(nest, loops=tuple(loops))

    def _mark(self, nest: LoopNest, kind: LoopKind, *variables: Any) -> LoopNest:
        if kind in CONCURRENT and not nest.atomic and any(self._find(nest, v).ordered for v in variables):
            update = replace(self._stage.definitions[self._number], nest=nest)
            vouched = {self._find(nest, var).id for var in variables if nest.races == "allowed"}
            nest = _unordered(nest, race_free_loops(self._stage, update) | vouched)
        marked = [self._find(nest, var) for var in variables]
        if kind in CONCURRENT and nest.races == "avoided":
            for loop in (loop for loop in marked if loop.ordered):
                self._note(f": making {loop.name} {kind}, since the update is not provably associative")
            marked = [loop for loop in marked if not loop.ordered]
        for loop in marked:
            if loop.ordered and kind in CONCURRENT and not nest.atomic:
                free = ", ".join(other.name for other in nest.loops if not other.ordered) or "none"
                raise ScheduleError(
                    f"making {loop.name!r} of {self._label} {kind} would be a race, since its iterations may "
                    f"touch the same point; the loops that are free of races are: {free}. For an associative "
                    "update, call atomic() first, or use rfactor"
                )
            if loop.ordered and kind in CONCURRENT and kind != "vectorized" and not self._is_commutative():
                raise ScheduleError(
                    f"{loop.name!r} of {self._label} cannot be {kind}, since the first of equal values must "
                    "win an argmin or an argmax; vectorize it, or use rfactor"
                )
        return replace(
            nest, loops=tuple(replace(loop, kind=kind) if loop in marked else loop for loop in nest.loops)
        )

    def _mark_part(self, kind: LoopKind, method: str, var: Any, factor: Any, part: str) -> Self:
        nest, marked = self._nest, var
        if factor is None and kind == "unrolled":
            factor = self._promised_extent(nest, var)
        if factor is not None:
            inner = f"{name_of(var)}.{part}"
            while nest.find(inner):
                inner += "'"
            nest, marked = self._split(nest, var, var, inner, factor), var if kind == "parallel" else inner
        return self._commit(self._mark(nest, kind, marked), method, var, factor)

    def _promised_extent(self, nest: LoopNest, var: Any) -> int | None:
        """Gives the constant that `bound_extent` promised for a whole loop, which is its natural factor."""
        pure, loop = self._stage.definitions[self._number].pure, self._find(nest, var)
        extent = self._stage.extents.get(pure.index(loop.id)) if loop.id in pure else None
        return extent.attr if extent is not None and extent.op == Op.CONST and extent.attr > 0 else None

    def _tile(self, method: str, args: Sequence[Any]) -> tuple[LoopNest, list[Any], list[Any]]:
        """Gives the tiled nest, its outer Vars and its inner Vars."""
        variables = [arg for arg in args if isinstance(arg, Var | RVar | RDom | str)]
        factors = args[len(variables) :]
        count = len(factors)
        if count == 0 or len(variables) not in (2 * count, 3 * count):
            raise ScheduleError(
                f"write {method}(x, y, xo, yo, xi, yi, 8, 8), or {method}(x, y, xi, yi, 8, 8) to reuse x and "
                "y"
            )
        old, outer, inner = variables[:count], variables[-2 * count : -count], variables[-count:]
        nest = self._nest
        for parts in zip(old, outer, inner, factors):
            nest = self._split(nest, *parts)
        return self._reorder(nest, inner + outer), outer, inner

    def split(
        self, old: LoopVar, outer: LoopVar, inner: LoopVar, factor: Any, tail: TailStrategy | None = None
    ) -> Self:
        """Makes one loop into two, with `old = outer * factor + inner`."""
        return self._commit(
            self._split(self._nest, old, outer, inner, factor), "split", old, outer, inner, factor
        )

    def fuse(self, inner: LoopVar, outer: LoopVar, fused: LoopVar) -> Self:
        """Makes two loops into one, in the place of the inner."""
        first, second = self._find(self._nest, inner), self._find(self._nest, outer)
        if first is second:
            raise ScheduleError(f"cannot fuse {first.name!r} of {self._label} with itself; name two loops")
        others = [loop for loop in self._nest.loops if loop is not second]
        others.insert(others.index(first) + 1, second)
        nest = self._in_order(self._nest, others)
        name, ordered = name_of(fused), first.ordered or second.ordered
        kind = "serial" if ordered and not (nest.atomic and self._is_commutative()) else first.kind
        loop = Loop(name, nest.new_id(name), kind, first.reduces or second.reduces, ordered)
        nest = self._replace(nest, [first, second], [loop], Fuse(first.id, second.id, loop.id))
        return self._commit(nest, "fuse", inner, outer, fused)

    def reorder(self, *variables: Any) -> Self:
        """Orders these loops among themselves, innermost first."""
        order = _flatten(variables)
        return self._commit(self._reorder(self._nest, order), "reorder", *order)

    def tile(self, *args: Any, tail: TailStrategy | None = None) -> Self:
        """`tile(x, y, xo, yo, xi, yi, width, height)`: splits each Var, and puts the inner loops inside."""
        return self._commit(self._tile("tile", _flatten(args))[0], "tile", *_flatten(args))

    def vectorize(self, var: LoopVar, factor: Any = None, tail: TailStrategy | None = None) -> Self:
        """Runs a loop, or `factor` iterations of it at a time, in the lanes of a vector."""
        return self._mark_part("vectorized", "vectorize", var, factor, "lane")

    def unroll(self, var: LoopVar, factor: Any = None, tail: TailStrategy | None = None) -> Self:
        """Unrolls a loop fully, or `factor` iterations of it at a time."""
        return self._mark_part("unrolled", "unroll", var, factor, "copy")

    def parallel(self, var: LoopVar, task_size: Any = None, tail: TailStrategy | None = None) -> Self:
        """Shares a loop among the CPU's cores, `task_size` iterations at a time."""
        return self._mark_part("parallel", "parallel", var, task_size, "step")

    def serial(self, var: LoopVar) -> Self:
        """Makes a loop an ordinary one again."""
        return self._commit(self._mark(self._nest, "serial", var), "serial", var)

    def rename(self, old_name: LoopVar, new_name: LoopVar) -> Self:
        """Gives a loop another name, for the directives that follow."""
        nest, old, name = self._nest, self._find(self._nest, old_name), name_of(new_name)
        if nest.find(name) not in (None, old):
            raise ScheduleError(f"{self._label} would have two loops named {name!r}; use a new Var")
        loops = tuple(replace(loop, name=name) if loop is old else loop for loop in nest.loops)
        return self._commit(replace(nest, loops=loops), "rename", old_name, new_name)

    def gpu(self, *variables: LoopVar) -> Self:
        """`gpu(bx, by, tx, ty)`: the first half of these loops are work-groups, and the rest work-items."""
        half, odd = divmod(len(variables), 2)
        if odd or not half:
            raise ScheduleError("write gpu(bx, tx), gpu(bx, by, tx, ty) or gpu(bx, by, bz, tx, ty, tz)")
        nest = self._mark(
            self._mark(self._nest, "gpu_block", *variables[:half]), "gpu_thread", *variables[half:]
        )
        return self._commit(nest, "gpu", *variables)

    def gpu_lanes(self, thread_x: LoopVar) -> Self:
        """Halide's directive for the lanes of a warp. Here it is `gpu_threads`."""
        return self.gpu_threads(thread_x)

    def gpu_blocks(self, *variables: LoopVar) -> Self:
        """Makes these loops the work-groups of a GPU kernel."""
        return self._commit(self._mark(self._nest, "gpu_block", *variables), "gpu_blocks", *variables)

    def gpu_threads(self, *variables: LoopVar) -> Self:
        """Makes these loops the work-items of a work-group."""
        return self._commit(self._mark(self._nest, "gpu_thread", *variables), "gpu_threads", *variables)

    def gpu_tile(self, *args: Any, tail: TailStrategy | None = None) -> Self:
        """`tile`, with the outer loops as work-groups and the inner ones as work-items."""
        nest, outer, inner = self._tile("gpu_tile", _flatten(args))
        nest = self._mark(self._mark(nest, "gpu_block", *outer), "gpu_thread", *inner)
        return self._commit(nest, "gpu_tile", *_flatten(args))

    def gpu_single_thread(self) -> Self:
        """Runs all of the loops in one work-item on the GPU."""
        return self._commit(replace(self._nest, single_thread=True), "gpu_single_thread")

    def atomic(self, override_associativity_test: bool = False) -> Self:
        """Makes each step of an associative update indivisible, so that its RVars may run in parallel.

        With `override_associativity_test`, any other update is accepted too, but its RVars stay serial.
        """
        racy = any(loop.ordered for loop in self._nest.loops)
        if racy and not self._reduction():
            if override_associativity_test:
                return self._commit(replace(self._nest, races="avoided"), "atomic", True)
            raise ScheduleError(
                f"{self._label} cannot be atomic: each value must be its old self combined with something by "
                "one of + - * min max & | ^, or it must be an argmin or an argmax"
            )
        return self._commit(replace(self._nest, atomic=racy), "atomic")

    def allow_race_conditions(self) -> Self:
        """Promises that any RVar made concurrent from now on has steps that touch different points."""
        return self._commit(replace(self._nest, races="allowed"), "allow_race_conditions")

    def hoist(self, var: LoopVar) -> Func:
        """Moves the costliest arithmetic that points along `var` share to a new Func, which is returned."""
        from pipe.lang.func import Func

        name = self._find(self._nest, var).id
        if self._branch:
            raise ScheduleError(f"hoist changes the definition of {self._label}; call it before specialize")
        definition = self._stage.definitions[self._number]
        is_plain = not self._stage.is_opaque and name in definition.pure
        if not (is_plain and (found := Redundancies(self._stage, definition).largest(name))):
            raise ScheduleError(
                f"hoist needs {name_of(var)} to be an unsplit Var of {self._label}, and some arithmetic "
                "that does not depend on it, or that is repeated at several places along it"
            )
        new = hoist(self._stage, self._number, found)
        self._record("hoist", var, result=new)
        return Func._of(new)

    def specialize(self, condition: Value) -> Update:
        """Gives a copy of the loops so far, for the calls whose Params and sizes meet a condition."""
        from pipe.lang.update import Update

        try:
            test = check_known_before_a_call(to_condition(condition, "specialize"), "specialize")
        except DefinitionError as error:
            raise ScheduleError(str(error)) from None
        nest = self._nest
        if test not in dict(nest.branches):
            self._set_nest(replace(nest, branches=(*nest.branches, (test, replace(nest, branches=())))))
        return Update(self._stage, self._number, (*self._branch, test))

    def specialize_fail(self, message: str) -> None:
        """Refuses, with this message, each call that meets none of the conditions given to `specialize`."""
        met = reduce(either, dict(self._nest.branches), FALSE)
        reached, nest = TRUE, self._stage.definitions[self._number].nest
        for taken in self._branch:
            for condition, branch in nest.branches:
                if condition is taken:
                    reached, nest = both(reached, condition), branch
                    break
                reached = both(reached, node(Op.NOT, BOOL, [condition]))
        holds = either(node(Op.NOT, BOOL, [reached]), met)
        sizes = [part for part in walk([holds]) if part.op == Op.SIZE]
        if any(size.attr[0] == "stride" or isinstance(size.ref, Stage) for size in sizes):
            self._note(f"{call_text('specialize_fail', message)}: every size and layout works")
        else:
            self._stage.requirements += (Requirement(holds, InputError, (f"{self._label}: {message}",)),)
