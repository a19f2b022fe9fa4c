"""Loop rerolling: turns a very long sum into a loop over tables of its constants.

LLVM and the GPU drivers take quadratic time over one long block. A sum is left alone wherever rolling could
change its result, or a region that bounds inference asks for.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from pipe.analysis.arguments import Arguments
from pipe.graph.inputs import Image
from pipe.graph.pipeline import Pipeline
from pipe.graph.stage import Axis, Definition, Stage, call, coordinate, define
from pipe.graph.verify import verify_stages
from pipe.ir.node import TRUE, Node, Rewriter, const, node, substitution, walk, with_args
from pipe.ir.ops import Op
from pipe.ir.ranges import ANY_FLOAT
from pipe.ir.simplify import remake
from pipe.ir.types import I32

_LONG_SUM = 1200
"""The fewest additions in a sum that is rolled. A 31x31 convolution runs faster as straight code."""
_LARGE_GROUP = 32
_MOST_TABLES = 64
"""The most tables for one sum. Each is a kernel argument, and devices promise room for only 128."""
_STEP = coordinate("$term")

_Column = tuple[Node, ...]
"""The nodes that stand at the same position in each term of a group."""


def reroll(pipeline: Pipeline, strict: bool) -> Pipeline:
    """Gives a copy of a pipeline with loops for its long sums, or itself if it has none.

    `strict` keeps the order of floats.
    """
    if not any(_may_be_long(definition) for stage in pipeline.stages for definition in stage.definitions):
        return pipeline
    copy = pipeline.copy()
    roller, indexing = _Roller(copy, strict), _used_as_indices(copy)
    for stage in copy.stages:
        if stage not in indexing:
            stage.definitions = [roller.roll(stage, d) if _may_be_long(d) else d for d in stage.definitions]
    verify_stages(copy.stages, "rerolling")
    return copy.copy()


def _may_be_long(definition: Definition) -> bool:
    return sum(part.op == Op.ADD for part in walk(definition.values)) >= _LONG_SUM


def _used_as_indices(pipeline: Pipeline) -> set[Hashable]:
    """Finds the stages whose values reach an index.

    They stay unrolled, since a loop's result has no bounds.
    """
    found: set[Hashable] = set()
    for stage in reversed(pipeline.stages):
        found.update(*(index.free for definition in stage.definitions for index in definition.indices))
        if stage in found:
            found.update(stage.sources())
    return found


class _Roller:
    def __init__(self, pipeline: Pipeline, strict: bool) -> None:
        self._strict = strict
        self._shapes: dict[Node, Hashable] = {}
        self._shape_numbers: dict[Hashable, int] = {}
        self._simplified = Rewriter(self._simplify)
        for stage in pipeline.stages:  # Producers first, so that `_simplify` never recurses far.
            for value in stage.definitions[0].values:
                self._simplified(value)

    def _simplify(self, old: Node, args: Sequence[Node]) -> Node:
        """Simplifies a node as the analysis later will, to learn its range and which reads it keeps."""
        if old.op == Op.PARAM:
            return Arguments().parameter(old.ref)
        if old.op == Op.CALL and isinstance(old.ref, Image):
            return call(old.ref, args, 0, old.ref.limits)
        if old.op == Op.CALL and not old.ref.updates and not old.ref.is_opaque:
            return call(
                old.ref, args, old.attr, self._simplified(old.ref.definitions[0].values[old.attr]).range
            )
        return remake(old, args)

    def _loses_a_read(self, part: Node) -> bool:
        """Whether simplifying drops a read, as a weight of zero does. A loop would make that read."""
        result, args = self._simplified(part), set(map(self._simplified, part.args))
        reads = [refs for arg in args if (refs := {ref for ref in arg.free if not isinstance(ref, str)})]
        return any(not refs <= result.free for refs in reads) or (result in args and len(reads) > 1)

    def _shape(self, term: Node) -> Hashable:
        """Gives a key that is equal for terms which differ only in their constants."""
        shapes, numbers = self._shapes, self._shape_numbers
        for part in walk([term], lambda n: n not in shapes):
            attr = None if part.op == Op.CONST else part.attr
            key = (part.op, part.type, attr, part.ref, *(shapes[arg] for arg in part.args))
            shapes[part] = part if self._loses_a_read(part) else numbers.setdefault(key, len(numbers))
        return shapes[term]

    def _keeps_order(self, total: Node) -> bool:
        return self._strict and total.type.is_float()

    def roll(self, stage: Stage, definition: Definition) -> Definition:
        if definition.predicate is not TRUE:
            return definition
        parts = walk(definition.values)
        fixed = set(walk([*definition.indices, *(part for part in parts if part.op == Op.SELECT)]))
        sums = {part for part in parts if part.op == Op.ADD and part not in fixed and stage not in part.free}
        uses = Counter([*definition.values, *(arg for part in parts for arg in part.args)])
        partial = {
            arg
            for total in sums
            for arg in total.args[: 1 if self._keeps_order(total) else 2]
            if arg in sums and uses[arg] == 1
        }

        def rule(old: Node, args: tuple[Node, ...]) -> Node:
            if old in sums and old not in partial:
                links = {old, *walk(old.args, partial.__contains__)}
                if len(links) >= _LONG_SUM:
                    terms = [rewrite(term) for term in _terms(old, links)]
                    return self._in_range_of(old, self._sum(terms, stage, definition))
            return with_args(old, args)

        rewrite = Rewriter(rule)
        return replace(definition, values=tuple(map(rewrite, definition.values)))

    def _sum(self, terms: Sequence[Node], stage: Stage, definition: Definition) -> Node:
        total, *rest = terms
        if self._keeps_order(total):
            groups = [list(run) for _, run in groupby(rest, self._shape)]
        else:
            alike: dict[Hashable, list[Node]] = {}
            for term in rest:
                alike.setdefault(self._shape(term), []).append(term)
            groups = sorted(alike.values(), key=len, reverse=True)
        room = _MOST_TABLES
        for group in groups:
            found = _general_term(group, f"{stage.name}$table") if len(group) >= _LARGE_GROUP else None
            if found is not None and found[1] <= room:
                room -= max(found[1], 1)
                total = _loop(total, found[0], len(group), f"{stage.name}$sum", definition)
            else:
                for term in group:
                    total = node(Op.ADD, total.type, [total, term])
        return total

    def _in_range_of(self, old: Node, total: Node) -> Node:
        """Clamps a rolled sum to the range that it had unrolled, on which later simplification may rely."""
        ends = self._simplified(old).range
        widest = ANY_FLOAT if total.type.is_float() else (total.type.low, total.type.high)
        for op, end, limit in zip((Op.MAX, Op.MIN), ends, widest):
            could_change_a_sign = end == 0 and self._keeps_order(total)
            if end != limit and not could_change_a_sign:
                total = node(op, total.type, [total, const(end, total.type)])
        return total


def _terms(total: Node, links: set[Node]) -> list[Node]:
    """Lists the terms of a sum from left to right. `links` are its addition nodes."""
    terms, pending = [], [total]
    while pending:
        part = pending.pop()
        if part in links:
            pending += part.args[::-1]
        else:
            terms.append(part)
    return terms


def _general_term(group: Sequence[Node], name: str) -> tuple[Node, int] | None:
    """Gives one expression for term number `_STEP` of a group, and the number of tables that it reads.

    Gives None if that expression would have looser bounds than the terms.
    """
    general: dict[_Column, Node] = {}
    offsets: dict[_Column, int] = {}  # How many differing constants are added in: 2 for any other use too.
    tables, pending = 0, [tuple(group)]
    while pending:
        column = pending.pop()
        first = column[0]
        if column in general:
            continue
        if len(set(column)) == 1:
            general[column], offsets[column] = first, 0
        elif first.op == Op.CONST:
            data = np.array([part.attr for part in column], first.type.dtype)
            data.flags.writeable = False
            general[column], offsets[column] = call(Image(name, first.type, 1, data=data), [_STEP]), 1
            tables += 1
        else:
            operands = list(zip(*(part.args for part in column)))
            if missing := [operand for operand in operands if operand not in general]:
                pending += [column, *missing]
                continue
            counts = [offsets[operand] for operand in operands]
            if (first.op == Op.CALL and max(counts) > 1) or (first.op == Op.SELECT and counts[0]):
                return None
            general[column] = with_args(first, [general[operand] for operand in operands])
            offsets[column] = min(sum(counts), 2) if first.op in (Op.ADD, Op.SUB) else 2
    return general[tuple(group)], tables


def _loop(start: Node, term: Node, count: int, name: str, definition: Definition) -> Node:
    """Makes a stage that adds `count` terms to `start`, and gives a read of it."""
    variables = [*definition.pure, *(axis.name for axis in definition.domain)]
    used = [v for v in dict.fromkeys(variables) if v is not None and (v in start.free or v in term.free)]
    coords = [coordinate(f"_{i}") for i in range(len(used))]
    rename = substitution(dict(zip(used, coords)), simplifying=False)
    stage = Stage(name, compute="inline" if coords else None)  # One value for all points is computed once.
    stage.definitions.append(define(stage, coords, [rename(start)], location=definition.location))
    step = node(Op.ADD, term.type, [call(stage, coords), rename(term)])
    domain = [Axis(_STEP.attr, const(0, I32), const(count, I32))]
    stage.definitions.append(define(stage, coords, [step], domain, location=definition.location))
    return call(stage, [coordinate(v) for v in used])
