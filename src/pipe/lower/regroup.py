"""Regroups the sums in each definition, and fuses float multiplies into them.

It works on one definition at a time, before any inlining, and no later pass touches float arithmetic. So
every schedule, every window of an image and both the edges and the interior give the same bits.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence, Set

from pipe.analysis.analysis import Analysis
from pipe.graph.pipeline import producers_first
from pipe.graph.stage import Definition, Stage
from pipe.ir.node import Node, const, is_const, walk
from pipe.ir.simplify import make, remake
from pipe.ir.types import F16

_SUMS = ("add", "sub")


def _index_parts(definition: Definition) -> list[Node]:
    return walk([*definition.coords, *(coord for read in definition.calls for coord in read.args)])


def _sum(first: Node, weighted: Sequence[tuple[Node, float]], fuse: bool) -> Node:
    total = first
    for term, weight in weighted:
        if weight == -1:
            total -= term
        elif fuse and weight != 1:
            total = make("fma", total.type, term, const(weight, total.type), total)
        elif fuse and term.op == "mul":
            total = make("fma", total.type, *term.args, total)
        else:
            total = total + term * weight if weight > 0 else total - term * -weight
    return total


def _regrouped(terms: Sequence[tuple[Node, int]], fuse: bool) -> Node:
    """The sum of signed terms, in which those of equal weight share one multiply."""
    groups: dict[float, list[tuple[Node, float]]] = {}
    for term, sign in terms:
        is_scaled = term.op == "mul" and is_const(term.args[1]) and 0 < abs(term.args[1].attr) < math.inf
        part, weight = (term.args[0], term.args[1].attr * sign) if is_scaled else (term, sign)
        if not is_const(part, 0):
            groups.setdefault(abs(weight), []).append((part, math.copysign(1, weight) // 1))
    weighted: list[tuple[Node, float]] = []
    for weight, members in sorted(groups.items(), key=lambda group: group[0] != 1):
        # Starting from a plain, positive term leaves the products free to be fused.
        members.sort(key=lambda member: (member[1] < 0, member[0].op == "mul"))
        sign = int(members[0][1])
        signed = [(part, int(s) * sign) for part, s in members]
        weighted += (
            [(p, int(s)) for p, s in members]
            if weight == 1
            else [(_sum(signed[0][0], signed[1:], fuse), weight * sign)]
        )
    if not weighted:
        return const(0, terms[0][0].type)
    start = next((i for i, (_, weight) in enumerate(weighted) if weight > 0), 0)
    term, weight = weighted.pop(start)
    return _sum(term * weight, weighted, fuse)


def _regroup(roots: Sequence[Node], exact: Set[Node], floats_too: bool, fuse: bool) -> list[Node]:
    def may_change(value: Node) -> bool:
        is_relaxed = floats_too and value.type is not F16
        return value not in exact and (
            is_relaxed if value.type.is_float() else value.type.kind in ("int", "uint")
        )

    ordered = walk(roots)
    uses = Counter([*roots, *(arg for value in ordered for arg in value.args)])
    sums = {value for value in ordered if value.op in _SUMS and may_change(value)}
    absorbed = {arg for value in sums for arg in value.args if arg in sums and uses[arg] == 1}
    done: dict[Node, Node] = {}
    for value in ordered:
        if value in sums and value not in absorbed:
            terms, pending = [], [(value, 1)]
            while pending:
                part, sign = pending.pop()
                if part is value or part in absorbed:
                    pending += [(part.args[1], -sign if part.op == "sub" else sign), (part.args[0], sign)]
                else:
                    terms.append((done[part], sign))
            done[value] = _regrouped(terms, fuse and value.type.is_float())
        elif (
            value.op == "div"
            and value.type.is_float()
            and may_change(value)
            and 1e-30 < abs(_constant(value.args[1])) < 1e30
        ):
            done[value] = done[value.args[0]] * (1 / value.args[1].attr)
        elif value not in absorbed:
            done[value] = value if value in exact else remake(value, [done[arg] for arg in value.args])
    return [done[root] for root in roots]


def _constant(value: Node) -> float:
    return value.attr if is_const(value) else 0.0


class Regrouper:
    """Floats that an index depends on are left as they are, since bounds inference used those very ops."""

    def __init__(self, analysis: Analysis, strict: bool) -> None:
        self._strict = strict
        stages = analysis.pipeline.stages
        self._in_indices = {d: _index_parts(d) for stage in stages for d in stage.definitions}
        feeding = {
            part.ref for parts in self._in_indices.values() for part in parts if isinstance(part.ref, Stage)
        }
        self._feeds_indices = set(producers_first([s for s in stages if s in feeding], Stage.sources))
        self._done: dict[tuple[Definition, bool], list[Node]] = {}
        exact = [walk(d.values) for stage in self._feeds_indices for d in stage.definitions] + [
            *self._in_indices.values()
        ]
        divides = (
            part.op in ("div", "mod", "sqrt") and part.type.is_float() for parts in exact for part in parts
        )
        self.exact_division = strict or any(divides)
        self.from_floats: set[Stage] = set()
        """The stages whose values come of converting a float."""
        for stage in stages:
            if stage in self._feeds_indices and self.depends_on_float(
                [v for d in stage.definitions for v in d.values]
            ):
                self.from_floats.add(stage)

    def depends_on_float(self, roots: Sequence[Node]) -> bool:
        return any(part.type.is_float() or part.ref in self.from_floats for part in walk(roots))

    def values(self, stage: Stage, definition: Definition, fuse: bool) -> list[Node]:
        if (definition, fuse) not in self._done:
            floats_too = not self._strict and stage not in self._feeds_indices
            self._done[definition, fuse] = _regroup(
                definition.values, set(self._in_indices[definition]), floats_too, fuse
            )
        return self._done[definition, fuse]
