"""Guards: the parts of a condition that compare a Var with known numbers, and so narrow a region."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pipe.analysis.indices import IndexConverter
from pipe.analysis.inequalities import proves_at_most, slacks, solve
from pipe.analysis.regions import Interval, Region
from pipe.graph.stage import Axis, Definition, coordinate
from pipe.ir.linear import terms_of
from pipe.ir.node import FALSE, TRUE, Node, substitution, walk
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.simplify import all_of, cast, maximum, minimum
from pipe.ir.types import BOOL, I32, INDEX


def compares_a_var(a: Node, b: Node) -> bool:
    """Whether comparing two indices tests a single var against a value that is fixed for the call."""
    varying = [atom for atom in terms_of(a - b)[0] if atom.free]
    return len(varying) == 1 and varying[0].op == Op.VAR


def guards_of(condition: Node) -> tuple[Node, Node]:
    """Gives a guard that holds wherever `condition` does, and one that holds wherever it does not."""
    found: dict[Node, tuple[Node, Node]] = {}
    for part in walk([condition], lambda n: n.type is BOOL):
        holds, fails = TRUE, TRUE
        if part.op in COMPARISONS and part.args[0].type is INDEX and compares_a_var(*part.args):
            a, b = part.args
            differ = (a < b) | (b < a)
            holds, fails = (differ if part.op == Op.NE else part), (differ if part.op == Op.EQ else ~part)
        elif part.op == Op.NOT:
            fails, holds = found[part.args[0]]
        elif part.op in (Op.AND, Op.OR):
            (p, not_p), (q, not_q) = (found[arg] for arg in part.args)
            holds, fails = (p & q, not_p | not_q) if part.op == Op.AND else (p | q, not_p & not_q)
        elif part.op == Op.SELECT and part.args[2] is FALSE:
            holds = found[part.args[0]][0] & found[part.args[1]][0]
        found[part] = holds, fails
    return found[condition]


def implied_guard(predicate: Node, domain: Sequence[Axis], to_index: IndexConverter) -> Node:
    """Gives the guard that follows where a predicate compares RVars with each other.

    In an 8 by 8 domain, `r.x < r.y` implies `r.x <= 6` and `r.y >= 1`.
    """
    spans = {coordinate(axis.name, INDEX): Interval.starting(axis.min, axis.extent) for axis in domain}
    guard, pending = TRUE, [predicate]
    while pending:
        part = pending.pop()
        if part.op == Op.AND:
            pending += part.args
        elif part.op in (Op.LT, Op.LE) and part.args[0].type is I32:
            attempt = IndexConverter()
            a, b = map(attempt, part.args)
            slack = b - a - int(part.op == Op.LT)
            terms = {atom: factor for atom, factor in terms_of(slack)[0].items() if atom.free}
            if len(terms) > 1 and terms.keys() <= spans.keys():
                to_index.must_fit(a, b, *attempt.unwrapped)
                lost = {atom: (spans[atom][factor > 0] - atom) * factor for atom, factor in terms.items()}
                most = sum(lost.values(), slack)
                for atom, factor in terms.items():
                    if not proves_at_most((spans[atom].extent - 1) * abs(factor), most):
                        guard &= lost[atom] <= most
    return guard


def with_guard_written_out(update: Definition) -> Definition:
    """Adds the `implied_guard` to a user's predicate, where it outlives a change of the domain."""
    to_index, tests = IndexConverter(), [update.predicate]
    domain = [Axis(axis.name, to_index(axis.min), to_index(axis.extent)) for axis in update.domain]
    whole = {axis.name: Interval.starting(axis.min, axis.extent) for axis in domain}
    predicate = substitution({name: cast(I32, coordinate(name, INDEX)) for name in whole})(update.predicate)
    for name, span in narrow(whole, implied_guard(predicate, domain, to_index))[0].items():
        if span != whole[name]:
            tests += [coordinate(name) >= cast(I32, span.low), coordinate(name) <= cast(I32, span.high)]
    return replace(update, predicate=all_of(tests)) if tests[1:] else update


def guarded_calls(roots: Sequence[Node], predicate: Node, implied: Node = TRUE) -> dict[Node, Node]:
    """Maps each call under `roots` to the guard outside which its value is never used."""
    guard = dict.fromkeys(roots, guards_of(predicate)[0] & implied) | {predicate: TRUE}
    ordered = walk([*roots, predicate], lambda n: bool(n.free))
    for parent in reversed(ordered):
        own = guard[parent]
        narrower = (TRUE, *guards_of(parent.args[0])) if parent.op == Op.SELECT else None
        if parent.op == Op.CALL and all(own.free.isdisjoint(coord.free) for coord in parent.args):
            own = guard[parent] = TRUE
        for i, arg in enumerate(parent.args):
            mine = own & narrower[i] if narrower else own
            guard[arg] = guard[arg] | mine if guard.get(arg, mine) is not mine else mine
    return {found: guard[found] for found in ordered if found.op == Op.CALL}


def narrow(scope: Mapping[str, Interval], guard: Node) -> tuple[dict[str, Interval], Node]:
    """Gives the part of a scope in which a guard may hold, and the condition that this part is not empty."""
    names = [name for name in scope if name in guard.free]
    whole = Region(tuple(scope[name] for name in names))
    parts: dict[Node, Region] = {FALSE: Region(whole.spans, FALSE)}

    def region(spans: Sequence[Interval], used: Node) -> Region:
        changed = [span for span, before in zip(spans, whole.spans) if span != before]
        return Region(tuple(spans), used & all_of([span.low <= span.high for span in changed]))

    for part in walk([guard], lambda n: n.type is BOOL and n is not FALSE):
        if part.op == Op.OR:
            parts[part] = parts[part.args[0]].hull(parts[part.args[1]])
        elif part.op == Op.AND:
            a, b = (parts[arg] for arg in part.args)
            both = [
                Interval(maximum(p.low, q.low), minimum(p.high, q.high)) for p, q in zip(a.spans, b.spans)
            ]
            parts[part] = region(both, a.used & b.used)
        else:
            spans = list(whole.spans)
            for i, name in enumerate(names):
                for side, limit in (
                    bound for slack in slacks(part) or () for bound in solve(slack, name) or ()
                ):
                    low, high = spans[i]
                    spans[i] = (
                        Interval(maximum(low, limit), high)
                        if side == "low"
                        else Interval(low, minimum(high, limit))
                    )
            parts[part] = region(spans, TRUE)
    return {**scope, **dict(zip(names, parts[guard].spans))}, parts[guard].used
