"""Builds the innermost body of a definition: inline stages are substituted, and other reads become loads."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Generator, Mapping, MutableMapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pipe.analysis.analysis import Analysis
from pipe.analysis.bounds import Scope
from pipe.analysis.guards import guards_of
from pipe.analysis.reductions import as_reduction
from pipe.analysis.regions import Interval
from pipe.graph.loops import LoopNest
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.linear import split_constant
from pipe.ir.node import FALSE, TRUE, Node, const, depends_on_data, walk
from pipe.ir.ops import Op
from pipe.ir.simplify import all_of, cast, remake
from pipe.limits import INLINED_OPERATIONS
from pipe.lower.loops.iteration_space import IterationSpace
from pipe.lower.loops.storage import Storage, register_storage
from pipe.lower.loops.summation import Summation, summation_of
from pipe.lower.program import Allocate, Block, Buffer, For, If, Statement, Store, store_at_once, when
from pipe.transforms.reassociate import Reassociator

T = TypeVar("T")
Task = Generator["Task[Any]", Any, T]
"""A generator that yields subtasks and is sent their results, so that deep pipelines need no recursion."""


def _run_task(task: Task[T]) -> T:
    stack: list[Task[Any]] = [task]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as done:
            stack.pop()
            result = done.value
    return result  # type: ignore[no-any-return]


@dataclass
class _Emitted:
    """The statements emitted so far in one block, and the inlined values that can be reused there."""

    known: MutableMapping[Any, Sequence[Node]] = field(default_factory=dict)
    statements: list[Statement] = field(default_factory=list)


def _stencil_reach(read: Node, guards: Mapping[Node, Node]) -> list[tuple[int, int]]:
    """Gives, for each dimension, how far the stencil that a read is part of extends before and after it.

    The stencil is the unconditional reads of the same source at constant offsets from this one.
    """
    found = []
    for d, (base, offset) in enumerate(map(split_constant, read.args)):
        others = (
            split_constant(o.args[d]) for o, guard in guards.items() if o.ref is read.ref and guard is TRUE
        )
        offsets = [offset, *(theirs for their_base, theirs in others if their_base is base)]
        found.append((offset - min(offsets), max(offsets) - offset))
    return found


class BodyBuilder:
    """Generates the statements that compute one point of a stage, with its inline producers."""

    def __init__(
        self,
        analysis: Analysis,
        inline: Set[Stage],
        reassociator: Reassociator,
        storage: dict[Source, Storage],
        name: Callable[[str], str],
    ) -> None:
        self._analysis, self._inline_stages, self._reassociator = analysis, inline, reassociator
        self._storage, self._name = storage, name
        self._with_loops = set[Source]()
        """The inline stages that are reductions, or that read an inline one."""
        for stage in (stage for stage in analysis.pipeline.stages if stage in inline):
            if stage.updates or not self._with_loops.isdisjoint(stage.sources()):
                self._with_loops.add(stage)
        self.has_fma, self.on_gpu = True, False
        self._unfilled: Definition | None = None
        """The update being built, if its pure definition skipped the points that it writes."""
        self._atomic: Definition | None = None
        self.unread: Set[tuple[Stage, int]] = frozenset()
        """The values of Tuples that need not be stored."""
        self._subject, self._operations = "", 0
        """The stage being built, and the operations inlined into it so far, for the limit on those."""

    def code(
        self,
        stage: Stage,
        definition: Definition,
        point: Mapping[str, Node],
        is_first_to_write: bool,
        is_atomic: bool,
        summation: Summation | None,
    ) -> Block:
        """Gives the statements that compute and store a definition at one point.

        If `is_first_to_write`, the point's pure value may not have been stored, so the update computes it.
        If `is_atomic`, it is a reduction whose terms may be combined in any order.
        """
        body = self._begin(stage)
        self._unfilled = definition if is_first_to_write else None
        self._atomic = definition if is_atomic else None
        _run_task(self._assign(stage, definition, point, self._storage[stage], summation, False, body))
        return tuple(body.statements)

    def values(self, stage: Stage, points: Sequence[Sequence[Node]]) -> tuple[Block, list[list[Node]]]:
        """Computes a stage inline at several points. Gives the statements needed, and each point's values."""
        body = self._begin(stage)
        results = [_run_task(self._inline(stage, point, False, body)) for point in points]
        return tuple(body.statements), results

    def _begin(self, stage: Stage) -> _Emitted:
        self._subject, self._operations = repr(stage.name), 0
        return _Emitted()

    def _loops(self, definition: Definition) -> LoopNest:
        """Gives the loops of a definition that is computed inline, which are only its reduction loops."""
        return replace(definition.nest, loops=tuple(loop for loop in definition.nest.loops if loop.reduces))

    def _assign(
        self,
        stage: Stage,
        definition: Definition,
        point: Mapping[str, Node],
        storage: Storage,
        summation: Summation | None,
        unused: bool,
        body: _Emitted,
    ) -> Task[None]:
        """Emits the stores of a definition at one point.

        `unused` means that the result may be discarded, so bounds inference has not covered its reads and
        they must be clamped.
        """
        reduction = as_reduction(stage, definition) if definition is self._atomic else None
        values = reduction.terms if reduction else self._reassociator.values(stage, definition, self.has_fma)
        ops = reduction.ops if reduction and reduction.ops else [None] * len(values)
        sums = summation.sums if summation and not summation.is_blocked else {}
        values = [sums[i].term if i in sums else value for i, value in enumerate(values)]
        roots = [definition.predicate, *definition.coords, *values, *(each.total for each in sums.values())]
        predicate, *parts = yield self._evaluate(stage, definition, roots, point, storage, unused, body)
        coords, results = parts[: stage.dimensions], parts[stage.dimensions :]
        is_guarded = guards_of(definition.predicate)[0] is not TRUE
        place = storage.place(
            coords, [is_guarded or self._reassociator.depends_on_float([c]) for c in coords]
        )
        stores = []
        for i, total in zip(sums, results[len(values) :]):
            assert summation is not None
            results[i], lost = summation.add(i, total, results[i], place)
            stores.append(lost)
        stores += [
            Store(buffer, place, cast(buffer.type, value), atomic=op)
            for i, (buffer, value, op) in enumerate(zip(storage.buffers, results, ops))
            if (stage, i) not in self.unread
        ]
        body.statements += store_at_once(stores, predicate, lambda: self._name(f"{stage.name}.new"))
        if definition.flag:
            body.known[stage, tuple(coords), False] = results
            (holds,) = yield self._evaluate(stage, definition, definition.flag[1:], point, None, False, body)
            (flag,) = self._storage[definition.flag.target.ref].buffers
            body.statements += self._setting(flag, holds)

    def _setting(self, flag: Buffer, holds: Node) -> Block:
        """Threads need no atomic op to set a flag, since they all write the same byte."""
        if self.on_gpu:
            return when(holds, [Store(flag, (), const(1, flag.type))])
        return (Store(flag, (), cast(flag.type, holds), atomic=Op.OR),)

    def _evaluate(
        self,
        stage: Stage,
        definition: Definition,
        roots: Sequence[Node],
        point: Mapping[str, Node],
        own: Storage | None,
        unused: bool,
        body: _Emitted,
    ) -> Task[list[Node]]:
        """Gives expressions of a definition at one point, with each call inlined or turned into a load."""
        done: dict[Node, Node] = {}
        guards = self._analysis.reads[definition]
        for old in walk(roots, lambda value: bool(value.free)):
            args = tuple([done.get(arg, arg) for arg in old.args])
            if old.op != Op.CALL:
                done[old] = point[old.attr] if old.op == Op.VAR else remake(old, args)
                continue
            source = old.ref
            maybe_unused = unused or guards.get(old, TRUE) is not TRUE or source in self._analysis.windowed
            is_unfilled = definition is self._unfilled and source is stage and old.args == definition.coords
            if source is stage and definition.flag:
                done[old] = body.known[source, args, False][old.attr]
            elif is_unfilled or (source in self._inline_stages and source is not stage):
                key = (source, args, maybe_unused)
                if key not in body.known:
                    work = self._pure if is_unfilled else self._inline
                    body.known[key] = yield work(source, args, maybe_unused, body)
                done[old] = body.known[key][old.attr]
            else:
                storage = own if own and source is stage else self._storage[source]
                unsure = [
                    maybe_unused or (bool(arg.free) and self._reassociator.depends_on_float([arg]))
                    for arg in args
                ]
                # A clamped read may land on memory that was never written, so nothing is known of its value.
                limits = None if any(unsure) and isinstance(source, Stage) else old.limits
                reach = _stencil_reach(old, guards) if any(unsure) and not maybe_unused else None
                done[old] = storage.read(old.attr, storage.place(args, unsure, reach), old.type, limits)
        self._operations += len(done)
        INLINED_OPERATIONS.check(self._operations, self._subject)
        return [done.get(root, root) for root in roots]

    def _pure(self, stage: Stage, coords: Sequence[Node], unused: bool, body: _Emitted) -> Task[list[Node]]:
        definition = stage.definitions[0]
        assert not definition.flag, "a loop's next is never inline"
        values = self._reassociator.values(stage, definition, self.has_fma)
        return self._evaluate(stage, definition, values, dict(zip(stage.vars, coords)), None, unused, body)

    def _when_idle(
        self, stage: Stage, update: Definition, point: Mapping[str, Node], own: Storage, unused: bool
    ) -> Task[Node]:
        """Gives a condition under which an update's step does nothing, if its `where` reads other data."""
        reads, extra = {ref for ref in update.predicate.free if not isinstance(ref, str)}, _Emitted()
        if not reads or stage in reads:
            return FALSE
        (holds,) = yield self._evaluate(stage, update, [update.predicate], point, own, unused, extra)
        return FALSE if extra.statements else ~holds

    def _invariants(
        self, stage: Stage, update: Definition, point: Mapping[str, Node], unused: bool, body: _Emitted
    ) -> Task[dict[Any, Sequence[Node]]]:
        """Computes the inline reductions that all steps of an update share, ahead of its loops.

        Inside, each would be a second copy, and a chain of them would double its code at every link.
        """
        moving, found = {stage, *(axis.name for axis in update.domain)}, {}
        may_be_idle = any(axis.extent.range[0] <= 0 for axis in update.domain)
        for read in update.calls if update.domain else ():
            is_shared = moving.isdisjoint(read.free) and not any(map(depends_on_data, read.args))
            if is_shared and read.ref in self._with_loops:
                args = tuple((yield self._evaluate(stage, update, read.args, point, None, unused, body)))
                is_guarded = unused or self._analysis.reads[update].get(read, TRUE) is not TRUE
                if (read.ref, args, is_guarded) not in body.known:
                    key = read.ref, args, is_guarded or may_be_idle
                    if key not in body.known:
                        body.known[key] = yield self._inline(*key, body)
                    found[read.ref, args, is_guarded] = body.known[key]
        return found

    def _inline(self, stage: Stage, coords: Sequence[Node], unused: bool, body: _Emitted) -> Task[list[Node]]:
        """Gives an inline stage's values at some coordinates, emitting its reduction loops if it has any."""
        if not stage.updates:
            results: list[Node] = yield self._pure(stage, coords, unused, body)
            return results
        registers = register_storage(stage)
        body.statements += [Allocate(buffer, buffer.size) for buffer in registers.buffers]
        for definition in stage.definitions:
            spans = {axis.name: Interval.starting(axis.min, axis.extent) for axis in definition.domain}
            nest = IterationSpace(
                self._loops(definition), Scope(spans, TRUE), {}, lambda v: self._name(f"{stage.name}.{v}")
            )
            loops = nest.loops
            point = {name: span.low for name, span in nest.scope(len(loops)).spans.items()}
            point |= {str(name): coord for name, coord in zip(definition.pure, coords)}
            invariants = yield self._invariants(stage, definition, point, unused, body)
            inner = _Emitted(ChainMap(invariants, body.known))
            summation = (
                None
                if self._reassociator.strict
                else summation_of(stage, definition, nest, registers, self._name)
            )
            yield self._assign(stage, definition, point, registers, summation, unused, inner)
            block = tuple(inner.statements)
            is_idle = yield self._when_idle(stage, definition, point, registers, unused)
            # The loops from this depth in cannot change that, so they are skipped together.
            outer = max((d + 1 for d, var in enumerate(nest.vars) if var.attr in is_idle.free), default=0)
            for depth in reversed(range(len(loops))):
                extent, condition = nest.trimmed_extent(depth)
                block = (*summation.before_iteration(depth), *block) if summation else block
                block = (For(nest.vars[depth], extent, when(condition, block), nest.loops[depth].kind),)
                if depth == outer and is_idle is not FALSE:
                    block = (If(is_idle, (), block, is_fast_path=True),)
            block = summation.around(block) if summation else block
            body.statements += (
                when(all_of([axis.extent > 0 for axis in definition.domain]), block)
                if nest.loops[1:] or is_idle is not FALSE
                else block
            )
        return [registers.read(i, (), type, None) for i, type in enumerate(stage.types)]
