"""Adds up the contributions to one value of a stage, an image or a Param, as gathers wherever it can."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from pipe.graph.stage import Axis, Stage, call, coordinate
from pipe.ir.node import FALSE, TRUE, Node, is_const, substitution, walk
from pipe.ir.ops import Op
from pipe.ir.simplify import all_of, compare, select
from pipe.ir.types import F16, F32, INDEX, Type
from pipe.transforms.gradients.chain_rule import Slope
from pipe.transforms.gradients.contributions import Contribution, split, unchanged
from pipe.transforms.gradients.edges import EdgeRule, edge_rule_of, folded
from pipe.transforms.gradients.inversion import Inversion, target_name
from pipe.transforms.gradients.stages import (
    Adjoint,
    Box,
    add_in_turn,
    add_sum,
    axis_over,
    clamped,
    hull,
    pure_coords,
    pure_stage,
    rvar_name,
    total,
    var_names,
    within,
    zeros,
)
from pipe.transforms.gradients.symbols import Symbols, variables

_MOST_UNROLLED = 4
_MOST_LEVELS = 64


class _Term(NamedTuple):
    """`adjoint[coords] += value` over `domain`, where `when` holds. Solved coordinates are the usual Vars."""

    coords: tuple[Node, ...]
    value: Node
    when: Node
    domain: tuple[Axis, ...]
    fixed: tuple[int, ...]
    is_scatter: bool


def _as_an_index(value: Node) -> Node:
    """Passes a value through an index, so that its floats are rounded exactly as the pipeline's own were."""
    identity = pure_stage("exact_index", pure_coords(1), var_names(1))
    identity.compute = "inline"
    return call(identity, [value])


def _without_edge_rules(
    symbols: Symbols, part: Contribution
) -> tuple[Contribution, tuple[EdgeRule | None, ...]]:
    """Takes off the edge rules under which an index can be solved, and those that move nothing."""
    coords, box, intervals = list(part.coords), list(part.box), symbols.intervals(part.guarded)
    rules: list[EdgeRule | None] = [None] * len(coords)
    for d, (inner, rule) in enumerate(map(edge_rule_of, part.coords)):
        if inner is coords[d] or symbols.is_wild(reach := intervals(inner)):
            continue
        if not Inversion(symbols, [inner], part.spans, part.rvars, [reach]).scattered:
            coords[d], box[d], rules[d] = inner, reach, rule.only_where_needed(reach)
    return replace(part, coords=tuple(coords), box=tuple(box)), tuple(rules)


def scatters(symbols: Symbols, part: Contribution) -> bool:
    """Whether a contribution cannot be written as a gather."""
    inner, _ = _without_edge_rules(symbols, part)
    return bool(Inversion(symbols, inner.coords, inner.spans, inner.rvars, inner.box).scattered)


def _term(symbols: Symbols, part: Contribution, box: Box, type: Type) -> _Term:
    found = Inversion(symbols, part.coords, part.spans, part.rvars, box)
    unsolved = {d: symbols.written(part.coords[d]) for d in (*found.scattered, *found.tested)}
    # A loop's variable may cancel only once the solutions are in, as in f[x - r, x + r].
    unsolved |= {d: symbols.written(found.coords[d]) for d in found.fixed}
    conditions = list(map(symbols.written, found.conditions))
    # A variable that only the adjoint is read at needs no test, since the adjoint can be padded with zeros.
    elsewhere = variables(
        *part.slope.factors,
        part.slope.when,
        *unsolved.values(),
        *conditions,
        *(solution.value for solution in found.solutions),
        *(coord for coord in part.at if coord.op != Op.VAR),
    )
    direct = {
        coord.attr: d
        for d, coord in enumerate(part.at)
        if coord.op == Op.VAR and part.spans[coord.attr] == part.adjoint.box[d] and part.at.count(coord) == 1
    }
    padded = part.adjoint.leaving(symbols, part.at, part.spans)
    places = {target_name(d): coord for d, coord in enumerate(pure_coords(len(box)))}
    places |= {name: coordinate(rvar_name(i)) for i, name in enumerate(found.loops)}
    tests = []
    for name, index, limit, is_from_floats in reversed(found.solutions):
        place = substitution(places, simplifying=False)(symbols.written(index))
        places[name] = place = _as_an_index(place) if is_from_floats else place
        if limit is not None and name in direct and name not in elsewhere:
            padded.add(direct[name])
        elif limit is not None:
            tests.append(within(symbols, place, limit))
            places[name] = clamped(symbols, place, limit)
    solved, coords = substitution(places, simplifying=False), pure_coords(len(box))
    tests += [compare(Op.EQ, _as_an_index(solved(unsolved[d])), coords[d]) for d in found.tested]
    for d in (*found.fixed, *found.scattered):
        coords[d] = solved(unsolved[d])
    return _Term(
        tuple(coords),
        solved(part.value(part.adjoint.read(symbols, part.at, padded), type)),
        all_of([*tests, *map(solved, conditions), solved(part.slope.when)]),
        tuple(axis_over(symbols, rvar_name(i), span) for i, span in enumerate(found.loops.values())),
        tuple(found.fixed),
        bool(found.scattered),
    )


def _is_at(coords: Sequence[Node], dimensions: Sequence[int]) -> Node:
    at = pure_coords(len(coords))
    return all_of(
        [
            compare(Op.EQ, at[d], _as_an_index(coords[d]) if _has_floats(coords[d]) else coords[d])
            for d in dimensions
        ]
    )


def _has_floats(index: Node) -> bool:
    return any(part.free and part.type.is_float() for part in walk([index]))


def _unrolled(symbols: Symbols, term: _Term) -> list[_Term]:
    """Writes out a very short sum, as over the two points of an upsampling, whose tests may then fold."""
    extents = [axis.extent for axis in term.domain]
    is_short = all(map(is_const, extents)) and math.prod(abs(each.attr) for each in extents) <= _MOST_UNROLLED
    if term.is_scatter or term.fixed or not term.domain or not is_short:
        return [term]
    found = []
    for steps in itertools.product(*(range(each.attr) for each in extents)):
        at = substitution({axis.name: axis.min + i for axis, i in zip(term.domain, steps)})
        if (when := symbols.decided(at(term.when))) is not FALSE:
            found.append(term._replace(value=at(term.value), when=when, domain=()))
    return found


def _reduced(terms: Sequence[_Term], name: str, type: Type) -> list[Node]:
    """Sums terms with one domain in one loop. A Tuple holds the sum for each fixed place, such as a tap."""
    first, by_place = terms[0], defaultdict(list)
    for term in terms:
        by_place[term.coords].append(select(term.when, term.value, 0))
    kept = [coord for d, coord in enumerate(pure_coords(len(first.coords))) if d not in first.fixed]
    own = pure_coords(len(kept))
    rename = substitution({old.attr: new for old, new in zip(kept, own)}, simplifying=False)
    stage = zeros(name, [type] * len(by_place), len(kept))
    add_sum(stage, own, [rename(total(values, type)) for values in by_place.values()], first.domain)
    return [select(_is_at(place, first.fixed), call(stage, kept, i), 0) for i, place in enumerate(by_place)]


def _scattered(terms: Sequence[_Term], name: str, type: Type) -> Node:
    """Makes one update for each domain, whose innermost loop runs over the places that a step adds to."""
    stage, at = zeros(name, [type], len(terms[0].coords)), pure_coords(len(terms[0].coords))
    updates: dict[object, dict[tuple[Node, ...], list[_Term]]] = defaultdict(lambda: defaultdict(list))
    for term in terms:
        updates[term.domain, *(a is b for a, b in zip(term.coords, at))][term.coords].append(term)
    for places in updates.values():
        first, *others = (term for group in places.values() for term in group)
        when = first.when if all(other.when is first.when for other in others) else TRUE
        values = [
            total((t.value if t.when is when else select(t.when, t.value, 0) for t in group), type)
            for group in places.values()
        ]
        add_in_turn(stage, list(places), [[value] for value in values], first.domain, when)
    return call(stage, at)


def _deferred(symbols: Symbols, part: Contribution, box: Box) -> int | None:
    """Picks a dimension to sum along afterwards, if that leaves less work for the others.

    A resampling is then taken one axis at a time. A bilateral grid's level is left with no loop to vary in,
    so it is tested against each level in vectors, which is far quicker than a scatter.
    """
    found = Inversion(symbols, part.coords, part.spans, part.rvars, box)
    if found.scattered:
        (d, *others), extent = found.scattered, box[found.scattered[0]].extent
        is_level = not any(each.op == Op.VAR for each in walk([part.coords[d]], lambda n: n.op != Op.CALL))
        if others or not is_level or (is_const(extent) and extent.attr > _MOST_LEVELS):
            return None
        candidates = found.looped if variables(part.coords[d]).isdisjoint(found.loops) else []
    else:
        candidates = found.windowed[:-1]
    return next((d for d in candidates if len(variables(part.coords[d])) == 1), None)


def _separated(
    symbols: Symbols, parts: Sequence[Contribution], box: Box, name: str, type: Type
) -> list[Contribution]:
    """Replaces the contributions that have a deferred dimension by those of their sums along the others."""
    result, groups = [], defaultdict(list)
    for part in parts:
        if (d := _deferred(symbols, part, box)) is None:
            result.append(part)
            continue
        (var,) = variables(part.coords[d])
        outer, inner = split(part.slope, {var})
        coords = (*part.coords[:d], coordinate(var, INDEX), *part.coords[d + 1 :])
        groups[d, var, part.spans[var], part.coords[d], outer].append(
            replace(part, coords=coords, slope=inner)
        )
    sums: dict[object, Adjoint] = {}
    for (d, var, span, index, outer), group in groups.items():
        # The taps along the deferred dimension usually share one sum.
        key = d, *((p.coords, p.adjoint, tuple(p.at), p.slope, *p.spans.items()) for p in group)
        if key not in sums:
            sums[key] = _gathered(symbols, group, (*box[:d], span, *box[d + 1 :]), f"{name}_{var}", type)
        part = unchanged(group[0].source, sums[key])
        moved, rename = (
            substitution({var: part.coords[d]}),
            substitution({var: part.at[d]}, simplifying=False),
        )
        coords = (*part.coords[:d], moved(index), *part.coords[d + 1 :])
        result.append(
            replace(part, coords=coords, slope=Slope(tuple(map(rename, outer.factors)), rename(outer.when)))
        )
    return result


def _gathered(symbols: Symbols, parts: Sequence[Contribution], box: Box, name: str, type: Type) -> Adjoint:
    whole = (_term(symbols, part, box, type) for part in _separated(symbols, parts, box, name, type))
    terms = [each for term in whole for each in _unrolled(symbols, term)]
    values, loops, scattering = [], defaultdict(list), []
    for term in terms:
        if term.is_scatter:
            scattering.append(term)
        elif term.domain:
            loops[term.domain, term.fixed].append(term)
        else:
            values.append(select(term.when & _is_at(term.coords, term.fixed), term.value, 0))
    values += [value for group in loops.values() for value in _reduced(group, f"{name}_sum", type)]
    values += [_scattered(scattering, f"{name}_scatter", type)] if scattering else []
    value, has_holes = total(values, type), any(part.has_holes for part in parts)
    if value.op == Op.CALL and isinstance(value.ref, Stage) and list(value.args) == pure_coords(len(box)):
        return Adjoint(value.ref, box, value.attr, has_holes)
    return Adjoint(pure_stage(name, [value], var_names(len(box))), box, 0, has_holes)


def accumulated(symbols: Symbols, parts: Sequence[Contribution], box: Box, name: str, type: Type) -> Adjoint:
    """Gives the sum of some contributions over a box."""
    work = F32 if type is F16 else type
    groups: dict[tuple[EdgeRule | None, ...], list[Contribution]] = defaultdict(list)
    for part in parts:
        inner, rules = _without_edge_rules(symbols, part)
        groups[rules].append(inner)
    plain = groups.pop((None,) * len(box), [])
    for rules, group in groups.items():
        reach = hull(part.box for part in group)
        reach = tuple(rule.reads(own) if rule else wanted for rule, own, wanted in zip(rules, reach, box))
        adjoint = _gathered(symbols, group, reach, f"{name}_unfolded", work)
        for d, rule in enumerate(rules):
            adjoint = folded(symbols, adjoint, d, rule, name) if rule else adjoint
        plain.append(unchanged(group[0].source, adjoint))
    return _gathered(symbols, plain, box, name, work)
