"""Reassociation: reorders the sums in each definition, and forms fused multiply-adds.

It works on one definition at a time, before any inlining, and no later pass touches float arithmetic. So
every schedule, every crop of an image, and both the edges and the interior give the same bits. So does
code that is specialised for some Params' values, since those are put in afterwards.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Sequence, Set

from pipe.analysis.analysis import Analysis
from pipe.analysis.redundancy import rounds_a_float
from pipe.graph.pipeline import producers_first
from pipe.graph.stage import Definition, Stage
from pipe.ir.node import Node, depends_on_data, is_const, walk
from pipe.ir.ops import Op
from pipe.ir.shapes import shape_of
from pipe.ir.simplify import remake
from pipe.ir.types import F16
from pipe.ir.verify import is_verifying, verify
from pipe.transforms.weighted_sums import as_term, weighted_sum

_SUMS = (Op.ADD, Op.SUB)


def _rounded_places(definition: Definition, in_any_index: Container[Node]) -> list[Node]:
    """Lists the floats behind each whole part that a definition takes of a place.

    A stage of weights must find the same whole part as the stage that reads the pixels, or it is off by one.
    """
    floats = (part.args[0] for part in walk(definition.values) if rounds_a_float(part))
    return walk(f for f in floats if f in in_any_index or list(map(type, f.free)) == [str])


def signed_terms(total: Node, absorbed: Container[Node]) -> list[tuple[Node, int]]:
    """Lists a sum's terms in order, each with its sign. It takes the `absorbed` sums in it apart too."""
    terms, pending = [], [(total, 1)]
    while pending:
        part, sign = pending.pop()
        if part is total or part in absorbed:
            pending += [(part.args[1], -sign if part.op == Op.SUB else sign), (part.args[0], sign)]
        else:
            terms.append((part, sign))
    return terms


def _reassociated(roots: Sequence[Node], exact: Set[Node], floats_too: bool, fuse: bool) -> list[Node]:
    """Rewrites each sum under `roots`, except for the nodes in `exact`. `fuse` allows fused multiply-adds."""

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
    shapes: dict[Node, int] = {}
    for value in ordered:
        shapes[value] = shape_of(value, shapes) if depends_on_data(value) else value.order
        if value in sums and value not in absorbed:
            terms = signed_terms(value, absorbed)
            # The simplifier's order goes by names, which would give each stage of a chain its own code.
            terms.sort(key=lambda term: (shapes[term[0]], term[1]))
            done[value] = weighted_sum(
                [as_term(done[part], sign) for part, sign in terms], fuse and value.type.is_float()
            )
        elif _divides_by_constant(value) and may_change(value):
            done[value] = done[value.args[0]] * (1 / value.args[1].attr)
        elif value not in absorbed:
            done[value] = value if value in exact else remake(value, [done[arg] for arg in value.args])
    return [done[root] for root in roots]


def _divides_by_constant(value: Node) -> bool:
    """Whether a float is divided by a constant whose reciprocal is an ordinary number."""
    is_division = value.op == Op.DIV and value.type.is_float()
    return is_division and is_const(value.args[1]) and 1e-30 < abs(value.args[1].attr) < 1e30


class Reassociator:
    """Gives the reassociated values of a pipeline's definitions.

    Floats that an index depends on are left as they are, since bounds inference used those very ops.
    """

    def __init__(self, analysis: Analysis, strict: bool) -> None:
        self.strict, self._analysis = strict, analysis
        stages = analysis.pipeline.stages
        in_indices = {d: walk(analysis.general[d].indices) for stage in stages for d in stage.definitions}
        feeding = {part.ref for parts in in_indices.values() for part in parts if isinstance(part.ref, Stage)}
        self._feeds_indices = set(producers_first([s for s in stages if s in feeding], Stage.sources))
        self._done: dict[tuple[Definition, bool], list[Node]] = {}
        fed = walk(v for s in self._feeds_indices for d in s.definitions for v in analysis.general[d].values)
        exact = set(fed).union(*in_indices.values())
        self._exact = {
            d: {*own, *_rounded_places(analysis.general[d], exact)} for d, own in in_indices.items()
        }
        divides = (
            part.op in (Op.DIV, Op.MOD, Op.SQRT) and part.type.is_float()
            for part in exact.union(*self._exact.values())
        )
        self.exact_division = strict or any(divides)
        self.from_floats: set[Stage] = set()
        """The stages that feed an index, and whose values were converted from floats."""
        for stage in stages:
            if stage in self._feeds_indices and self.depends_on_float(
                [v for d in stage.definitions for v in d.values]
            ):
                self.from_floats.add(stage)

    def depends_on_float(self, roots: Sequence[Node]) -> bool:
        return any(part.type.is_float() or part.ref in self.from_floats for part in walk(roots))

    def values(self, stage: Stage, definition: Definition, fuse: bool) -> list[Node]:
        if (definition, fuse) not in self._done:
            floats_too = not self.strict and stage not in self._feeds_indices
            general = self._analysis.general[definition].values
            values = _reassociated(general, self._exact[definition], floats_too, fuse)
            self._done[definition, fuse] = list(map(self._analysis.specialise, values))
            if is_verifying():
                verify(self._done[definition, fuse], "reassociation")
        return self._done[definition, fuse]
