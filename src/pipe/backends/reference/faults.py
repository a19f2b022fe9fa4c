"""Finds, in each stage, the first integer that wraps and the first NaN that is made."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipe.backends.reference.evaluation import accumulation_of
from pipe.backends.reference.watching import Scope, Watched, batches, place
from pipe.graph.stage import Definition, Stage
from pipe.graph.uses import where_used
from pipe.ir.node import Node, const, walk, with_args
from pipe.ir.ops import Op
from pipe.ir.semantics import Array
from pipe.ir.types import Type, short_name

_UNWRAPPED: dict[Op, Any] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.NEG: np.negative,
    Op.SHL: lambda value, amount: np.floor(value * np.exp2(np.minimum(amount, 100))),
    Op.CAST: lambda value: value,
}
"""The ops that can wrap, each on Float(64)s."""


class _Fault(NamedTuple):
    """An op that went wrong, at one point of a batch."""

    at: int
    node: Node
    operands: Sequence[Any]
    result: Any


def _is_integer(value: Node) -> bool:
    return value.type.kind in ("int", "uint")


def _can_wrap(value: Node) -> bool:
    return value.op in _UNWRAPPED and _is_integer(value) and _is_integer(value.args[0])


def _carries(parent: Node, operand: Node) -> bool:
    """Whether an op gives the same result whether or not this operand has wrapped."""
    if not _can_wrap(parent) or (parent.op == Op.SHL and operand is parent.args[1]):
        return False
    return parent.type.width <= operand.type.width and (parent.op != Op.SHL or parent.args[1].range[0] >= 0)


def _has_wrapped(exact: Array, actual: Array, type: Type) -> Any:
    return np.abs(exact - actual) > 2.0 ** (type.width - 1)


def _results_to_check(ordered: Sequence[Node], roots: Sequence[Node]) -> list[Node]:
    """Lists the values that can wrap and whose wrapping would matter.

    A wrap within `a - b + c` is undone by the end. What goes into or comes out of `^` is a hash.
    """
    users: Mapping[Node, list[Node]] = defaultdict(list)
    hashed: set[Node] = set()
    for each in ordered:
        for arg in each.args:
            users[arg].append(each)
        if each.op == Op.XOR or (_can_wrap(each) and not hashed.isdisjoint(each.args)):
            hashed.add(each)
    return [
        each
        for each in filter(_can_wrap, ordered)
        if each not in hashed and all(user.op != Op.XOR for user in users[each])
        if each in roots or not all(_carries(user, each) for user in users[each])
    ]


def _wraps(known: Mapping[Node, Array], results: Sequence[Node]) -> Iterator[tuple[Node, Array, Any]]:
    """Yields each result, where it has wrapped, and a function that finds the op at fault at one point."""
    exact: dict[Node, Array] = {}
    for each in filter(_can_wrap, known):
        operands = (
            exact[a] if a in exact and _carries(each, a) else known[a].astype(float) for a in each.args
        )
        exact[each] = _UNWRAPPED[each.op](*operands)
    for result in results:

        def culprit(at: int, result: Node = result) -> Node:
            parts = walk([result], exact.__contains__)
            return next(p for p in parts if _has_wrapped(exact[p][at], known[p][at], p.type))

        yield result, _has_wrapped(exact[result], known[result], result.type), culprit


def _new_nans(known: Mapping[Node, Array]) -> Iterator[tuple[Node, Array, Any]]:
    """Yields each op on floats, and where it gives NaN though no operand is one."""
    for each, values in known.items():
        if each.type.is_float() and each.op.info.meaning and (is_nan := np.isnan(values)).any():
            for arg in each.args:
                is_nan &= ~np.isnan(known[arg])
            yield each, is_nan, lambda _, each=each: each


def _message(fault: _Fault) -> str:
    node, type = fault.node, fault.node.type
    filled_in = with_args(node, [const(v, arg.type) for v, arg in zip(fault.operands, node.args)])
    if type.is_float():
        return f"{node!r} made a NaN: it was {filled_in!r}"
    advice = f"widen an operand first, as in pipe.{short_name(type.with_bits(min(2 * type.width, 64)))}(...)"
    if node.op == Op.CAST:
        advice = f"to saturate, use pipe.{short_name(type)}_sat"
    elif type.is_uint() and node.op in (Op.SUB, Op.NEG):
        advice = f"use a signed type, as in pipe.i{min(2 * type.width, 64)}(...), or pipe.absd"
    return f"{node!r} wrapped around in {type}: {filled_in!r} gave {fault.result}; {advice}"


class Inspected(Watched):
    """An evaluation that also notes what went wrong, where it affects a stage's value."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.warnings: dict[tuple[Stage, bool], str] = {}
        """By stage, and by whether it is a float that went wrong."""

    def look(self, stage: Stage, definition: Definition, scope: Scope) -> None:
        super().look(stage, definition, scope)
        accumulation = accumulation_of(stage, definition)
        roots = [*definition.coords, *([accumulation[1]] if accumulation else definition.values)]
        ordered = walk([*roots, definition.predicate])
        results = _results_to_check(ordered, roots)
        totals = self.stored[stage][1][0].flatten() if accumulation else None
        for batch in batches(definition, scope):
            known = dict(zip(ordered, self.on_batch(ordered, batch)))
            faults = []
            for value, is_wrong, culprit in (*_wraps(known, results), *_new_nans(known)):
                if (stage, value.type.is_float()) not in self.warnings and is_wrong.any():
                    used = where_used([value], roots, definition.predicate)[value]
                    for at in np.flatnonzero(is_wrong & self.on_batch([used], batch)[0])[:1]:
                        op = culprit(at)
                        faults.append(_Fault(at, op, [known[arg][at] for arg in op.args], known[op][at]))
            if accumulation and totals is not None:
                faults += self._accumulate(stage, definition, *accumulation, totals, known)
            for fault in sorted(faults, key=lambda fault: fault.at):
                text = f"{place(stage, definition, batch, fault.at)}, {_message(fault)}"
                line = f"{definition.location}: " * bool(definition.location)
                self.warnings.setdefault((stage, fault.node.type.is_float()), line + text)

    def _accumulate(
        self,
        stage: Stage,
        update: Definition,
        ufunc: Any,
        term: Node,
        totals: Array,
        known: Mapping[Node, Array],
    ) -> Iterator[_Fault]:
        """Adds a batch's terms to a copy of the stage, and yields a step at which a total went wrong."""
        value, (mins, (array,)) = update.values[0], self.stored[stage]
        if value.op not in (Op.ADD, Op.MUL) or (stage, value.type.is_float()) in self.warnings:
            return
        steps = np.flatnonzero(known[update.predicate])
        coords = [known[coord][steps].astype(np.int64) - low for coord, low in zip(update.coords, mins)]
        flat = np.ravel_multi_index(coords, array.shape) if coords else np.zeros(len(steps), np.intp)
        slots, slot_of = np.unique(flat, return_inverse=True)
        terms, old = known[term][steps], totals[slots]
        new, exact = old.copy(), old.astype(float)
        ufunc.at(new, slot_of, terms)
        ufunc.at(exact, slot_of, terms.astype(float))
        totals[slots] = new
        is_float = value.type.is_float()
        is_wrong = np.isnan(new) & ~np.isnan(old) if is_float else _has_wrapped(exact, new, value.type)
        if is_float:
            is_wrong[slot_of[np.isnan(terms)]] = False
        for slot in slot_of[is_wrong[slot_of]][:1]:
            own = slot_of == slot
            series = np.concatenate([old[slot : slot + 1], terms[own]])
            running = ufunc.accumulate(series, dtype=series.dtype)
            exactly = ufunc.accumulate(series.astype(float))
            i = np.argmax(np.isnan(running) if is_float else _has_wrapped(exactly, running, value.type))
            operands = [series[i] if arg is term else running[i - 1] for arg in value.args]
            yield _Fault(steps[own][i - 1], value, operands, running[i])
