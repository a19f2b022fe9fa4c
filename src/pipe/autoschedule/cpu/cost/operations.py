"""Sums up a definition's ops and lists its reads, once for all of the loop bodies that it is a part of."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pipe.autoschedule.accesses import Index, indices_of
from pipe.autoschedule.affine import vars_in
from pipe.autoschedule.model import Model
from pipe.graph.stage import Definition, Source
from pipe.ir.node import Node, const, depends_on_data, is_const, substitution, walk
from pipe.ir.ops import Op
from pipe.ir.ranges import narrowest

INDEX_BYTES = 4
"""The size of one lane of a vector of indices."""

Case = tuple[tuple[Node, int], ...]
"""A constant for each of some selectors."""


class OpKind(NamedTuple):
    width: int
    """In bytes."""
    needs_a_load: bool


@dataclass(eq=False)
class Operations:
    costs: Mapping[tuple[str, ...], Mapping[OpKind, float]]
    """In simple ops, by the variables that they depend on."""
    reads: Sequence[tuple[Source, int, tuple[Index, ...]]]
    """Each source, with the number of the value and the coordinates that are read."""


def _width(value: Node) -> int:
    """Gives the bytes that an op computes in, once integers are narrowed."""
    if value.type.is_bool():
        return max(map(_width, value.args), default=1) if value.op.info.comparison else 1
    if value.type.kind == "index":
        return INDEX_BYTES
    operands = [] if value.op in (Op.CAST, Op.CALL) else [arg for arg in value.args if arg.type is value.type]
    return max(narrowest(each.type, each.range).bytes() for each in (value, *operands))


def _cost(value: Node) -> float:
    if value.op in (Op.DIV, Op.MOD) and is_const(value.args[1]):
        return 1 if value.type.is_float() or value.args[1].attr.bit_count() == 1 else 3
    if value.op in (Op.DIV, Op.MOD) and not value.type.is_float():
        return 3 * value.op.info.cpu_cost  # It goes through floats, and has its corner cases.
    keeps_bits = value.op == Op.CAST and "float" not in (value.type.kind, value.args[0].type.kind)
    return 0 if keeps_bits and _width(value) == _width(value.args[0]) else value.op.info.cpu_cost


def selectors_of(definition: Definition) -> tuple[Node, ...]:
    """Lists the variables that alone decide a `select` or a divisor, so that unrolling them saves work."""
    operands = {Op.SELECT: 0, Op.DIV: 1, Op.MOD: 1}
    tests = (part.args[operands[part.op]] for part in walk(definition.values) if part.op in operands)
    own = [test for test in tests if len(test.free) == 1 and not depends_on_data(test)]
    return tuple(part for part in walk(own) if part.op == Op.VAR)


def operations_of(model: Model, definition: Definition, cases: frozenset[Case]) -> Operations:
    """Describes the copies of a definition for several cases. What they have in common counts once."""
    changes = [
        substitution({var.attr: const(n, var.type) for var, n in case}) for case in sorted(cases, key=str)
    ]
    costs: dict[tuple[str, ...], dict[OpKind, float]] = defaultdict(lambda: defaultdict(float))
    calls, in_lanes = [], set[Node]()
    for part in walk(
        (change(root) for change in changes for root in definition.roots), lambda p: bool(p.free)
    ):
        # Arithmetic on the variables alone is done once for all lanes, and the interior has no edge tests.
        is_free = part.type.kind == "index" or (part.type.is_bool() and part.op in (Op.LT, Op.LE, Op.AND))
        if not is_free or not in_lanes.isdisjoint(part.args):
            in_lanes.add(part)
        if part.op == Op.CALL:
            calls.append(part)
        elif part in in_lanes and part.args:
            costs[tuple(sorted(vars_in([part])))][OpKind(_width(part), depends_on_data(part))] += _cost(part)
    indices = indices_of(model, definition, (coord for read in calls for coord in read.args))
    return Operations(costs, [(read.ref, read.attr, tuple(indices[c] for c in read.args)) for read in calls])
