"""Finds the arithmetic that different points of a definition have in common.

It is either the same all along a Var, as a resize's weights are, or one formula at several places, as when a
Python function gives each tap of a stencil.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Set
from functools import reduce
from typing import NamedTuple

from pipe.graph.stage import Definition, Stage, coordinate
from pipe.ir.node import TRUE, Node, depends_on_data, replaced, walk
from pipe.ir.ops import Op
from pipe.ir.types import I32

_LEAST_REPEATED, _MOST_REPEATED = 6, 400
"""The simple ops of a formula that is looked for at other places."""
_MONOTONIC = (Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX)
_ROUNDINGS = (Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNC)

_Path = tuple[Node, ...]


class Redundancy(NamedTuple):
    """Some parts of a definition, each of which is a `formula` of some `variables` at its own coordinates."""

    formula: Node
    variables: tuple[str, ...]
    parts: Mapping[Node, tuple[Node, ...]]
    saving: float
    """In simple ops for each point, at best."""


def is_arithmetic(part: Node) -> bool:
    """Indices and conditions stay as they are written, since bounds inference reads them."""
    return bool(part.free) and part.op != Op.CALL and not part.type.is_bool()


def rounds_a_float(part: Node) -> bool:
    is_to_whole = part.op in _ROUNDINGS or (part.op == Op.CAST and not part.type.is_float())
    return is_to_whole and part.args[0].type.is_float()


def _common_start(a: _Path, b: _Path) -> _Path:
    return tuple(p for p, q in zip(a, b) if p is q)


def _reads_within_the_same_box(formula: Node, moved: Set[str]) -> bool:
    """Whether a formula reads no further over the box around some places than at those places."""
    indices = walk(coord for part in walk([formula]) if part.op == Op.CALL for coord in part.args)
    moving = (part for part in indices if part.args and not moved.isdisjoint(part.free))
    return all(part.op in _MONOTONIC and sum(bool(arg.free) for arg in part.args) == 1 for part in moving)


class Redundancies:
    def __init__(self, stage: Stage, definition: Definition) -> None:
        self._stage, self._definition = stage, definition
        self._variables = [*filter(None, definition.pure), *(axis.name for axis in definition.domain)]
        self._in_indices = set(walk(definition.indices))
        self._arithmetic = walk(definition.values, is_arithmetic)

    def _guarded(self, var: str) -> set[Node]:
        """Finds the parts that may read only where a condition holds, and that would leave it behind."""
        selects = (
            p for p in self._arithmetic if p.op == Op.SELECT and not p.free.isdisjoint((var, self._stage))
        )
        arms = (arm for select in selects for arm in select.args[1:])
        guarded = walk(arms if self._definition.predicate is TRUE else self._definition.values)
        return set(filter(depends_on_data, guarded))

    def _variables_of(self, part: Node) -> tuple[str, ...]:
        return tuple(name for name in self._variables if name in part.free)

    def _invariants(self, var: str) -> Iterator[Redundancy]:
        """Yields the largest parts that vary, but not with `var`."""
        changing, guarded = (var, self._stage), self._guarded(var)
        operands = (
            arg for part in self._arithmetic if not part.free.isdisjoint(changing) for arg in part.args
        )
        for part in dict.fromkeys((*self._definition.values, *operands)):
            names = self._variables_of(part)
            if names and is_arithmetic(part) and part.free.isdisjoint(changing) and part not in guarded:
                work = walk([part], lambda each: bool(each.free) and each not in self._in_indices)
                cost = sum(each.op.info.cpu_cost for each in work if each.op not in (Op.VAR, Op.CALL))
                yield Redundancy(part, names, {part: tuple(map(coordinate, names))}, cost)

    def _paths(self) -> dict[Node, dict[str, _Path]]:
        """Gives, for each part and each of its variables, the indices that all uses of it pass through."""
        paths: dict[Node, dict[str, _Path]] = {}
        for part in walk(self._definition.values, lambda each: bool(each.free)):
            own = (part,) * (part.type is I32 and len(part.free) == 1)
            paths[part] = {
                name: reduce(
                    _common_start, [paths[arg][name] for arg in part.args if name in arg.free] or [()]
                )
                + own
                for name in self._variables_of(part)
            }
        return paths

    def _lookalikes(self) -> list[tuple[float, list[Node]]]:
        """Groups the parts of equal cost, so that few need to be compared."""
        costs: dict[Node, float] = {}
        groups: dict[tuple[float, Hashable], list[Node]] = defaultdict(list)
        for part in walk(self._definition.values, lambda each: bool(each.free)):
            inner = 0 if part.op == Op.CALL else sum(costs.get(arg, 0) for arg in part.args)
            costs[part] = inner + part.op.info.cpu_cost if depends_on_data(part) else 0
        for part in self._arithmetic:
            if _LEAST_REPEATED <= costs[part] <= _MOST_REPEATED and self._stage not in part.free:
                groups[costs[part], (part.op, part.type, part.free)].append(part)
        return [(cost, parts) for (cost, _), parts in groups.items() if len(parts) > 1]

    def _repeats(self, var: str) -> Iterator[Redundancy]:
        """Yields the formulas that stand at several places along `var`."""
        lookalikes, guarded = self._lookalikes(), self._guarded(var)
        paths = self._paths() if lookalikes else {}
        for cost, alike in lookalikes:
            names = self._variables_of(alike[0])
            formulas: dict[Node, dict[Node, tuple[Node, ...]]] = defaultdict(dict)
            for part in (each for each in alike if var in names and each not in guarded):
                point = {paths[part][name][-1]: coordinate(name) for name in names}
                formula = replaced(part, point)
                formulas[formula][part] = tuple(point)
            for formula, parts in formulas.items():
                moved = {n for point in parts.values() for n, c in zip(names, point) if c.op != Op.VAR}
                # A whole part must round as it does in an index that was not moved.
                rounds = any(rounds_a_float(p) and not moved.isdisjoint(p.free) for p in walk([formula]))
                is_spread = len({point[names.index(var)] for point in parts.values()}) > 1
                if is_spread and not rounds and _reads_within_the_same_box(formula, moved):
                    yield Redundancy(formula, names, parts, cost * (len(parts) - 1))

    def largest(self, var: str) -> Redundancy | None:
        """Gives the one that saves most, of those that points along `var` share."""
        found = (each for each in (*self._invariants(var), *self._repeats(var)) if each.saving)
        return max(found, key=lambda each: each.saving, default=None)
