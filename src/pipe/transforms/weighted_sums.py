"""Rewrites a weighted sum so that it takes fewer multiplies, and neighbouring points share more of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from pipe.ir.linear import split_constant
from pipe.ir.node import Node, const, is_const
from pipe.ir.ops import Op
from pipe.ir.simplify import make

_SAME_WEIGHT = 3e-7
"""Two ratios of Float(32) weights that are this close differ only by rounding."""


class Term(NamedTuple):
    value: Node
    weight: Any


def as_term(value: Node, sign: int) -> Term:
    is_scaled = value.op == Op.MUL and is_const(value.args[1]) and 0 < abs(value.args[1].attr) < math.inf
    return Term(value.args[0], value.args[1].attr * sign) if is_scaled else Term(value, sign)


def _chain(terms: Sequence[Term], fuse: bool) -> Node:
    """Adds terms one by one. It starts from a term that is no product, so that all products can be fused."""
    first = min(terms, key=lambda term: (term.weight < 0, term.weight != 1, term.value.op == Op.MUL))
    total: Node = first.value * first.weight
    for value, weight in (term for term in terms if term is not first):
        if fuse and abs(weight) != 1:
            total = make(Op.FMA, total.type, value, const(weight, total.type), total)
        elif fuse and weight == 1 and value.op == Op.MUL:
            total = make(Op.FMA, total.type, *value.args, total)
        else:
            total = total + value * weight if weight > 0 else total - value * -weight
    return total


def _by_weight(terms: Sequence[Term], fuse: bool) -> Node:
    """Adds terms so that those of equal weight share one multiply."""
    groups: dict[Any, list[Term]] = {}
    for term in terms:
        groups.setdefault(abs(term.weight), []).append(term)
    merged = groups.pop(1, [])
    for members in groups.values():
        weight = max(member.weight for member in members)
        merged.append(
            Term(_chain([Term(m.value, 1 if m.weight == weight else -1) for m in members], fuse), weight)
        )
    return _chain(merged, fuse)


def _tap(value: Node) -> tuple[Any, int]:
    """Gives a key for the stencil row that a value reads, and its offset along that row."""
    while value.op == Op.CAST:
        value = value.args[0]
    if value.op != Op.CALL or len(value.args) < 2:
        return value, 0
    return (value.ref, value.attr, value.args[1:]), split_constant(value.args[0])[1]


def _by_row(terms: Sequence[Term], fuse: bool) -> Sequence[Term]:
    """Sums a separable stencil row by row, so that the points above and below can share those sums."""
    rows: dict[Any, list[Term]] = {}
    for term in terms:
        rows.setdefault(_tap(term.value)[0], []).append(term)
    patterns: list[list[Any]] = []
    summed, is_float = [], terms[0].value.type.is_float()
    for row in rows.values():
        row.sort(key=lambda term: _tap(term.value)[1])  # The simplifier has shuffled them.
    # A row with a positive weight keeps its signs. If all were negated, a flat area would sum to -0.0.
    lead = next((row[0].weight for row in rows.values() if any(term.weight > 0 for term in row)), 1)
    for row in rows.values():
        weights = [term.weight for term in row]
        scale = min(map(abs, weights)) if is_float else math.gcd(*weights)
        scale = scale if (weights[0] > 0) == (lead > 0) else -scale
        pattern = [weight / scale if is_float else weight // scale for weight in weights]
        tolerance = _SAME_WEIGHT if terms[0].value.type.width == 32 and is_float else 0
        alike = (
            p
            for p in patterns
            if len(p) == len(row) and all(abs(a - b) <= tolerance * abs(a) for a, b in zip(p, pattern))
        )
        patterns.append(next(alike, pattern))
        summed.append(Term(_by_weight([Term(t.value, w) for t, w in zip(row, patterns[-1])], fuse), scale))
    long_rows = [id(pattern) for pattern in patterns if len(pattern) > 1]
    is_modest = all(abs(weight) < 1e6 for pattern in patterns for weight in pattern)
    return summed if is_modest and len(set(long_rows)) < len(long_rows) else terms


def weighted_sum(terms: Sequence[Term], fuse: bool) -> Node:
    """Builds the sum of some terms with few multiplies. `fuse` allows fused multiply-adds."""
    kept = [term for term in terms if not is_const(term.value, 0)]
    return _by_weight(_by_row(kept, fuse), fuse) if kept else terms[0].value
