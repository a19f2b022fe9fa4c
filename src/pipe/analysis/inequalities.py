"""Proves and solves inequalities between indices."""

from __future__ import annotations

from typing import Literal

from pipe.ir.linear import combine, terms_of
from pipe.ir.node import Node, is_const
from pipe.ir.ops import Op

Side = Literal["low", "high"]
_FUEL = 400


def upper_bound(index: Node) -> int:
    """Gives a constant that `index` never exceeds.

    Unlike its range, this sees that `min(x + 8, w) - x` <= 8.
    """
    quick = _upper_bound(index, _FUEL, is_quick=True) if index.free else index.range[1]
    return min(quick, _upper_bound(index, _FUEL, is_quick=False))


def plain_upper_bound(index: Node) -> int:
    """Gives a bound that takes so little search that `upper_bound` is sure to find it too."""
    return _upper_bound(index, _FUEL // 4, is_quick=bool(index.free))


def _upper_bound(index: Node, fuel: int, is_quick: bool) -> int:
    """Searches for a bound by splitting cases, for at most `fuel` steps.

    If `is_quick`, it splits only the terms that contain vars. The others can be huge, and mostly cancel.
    """
    known: dict[Node, int] = {}

    def bound(value: Node, depth: int) -> int:
        nonlocal fuel
        if value not in known:
            fuel -= 1
            known[value] = value.range[1]
            if fuel > 0 and depth < 60:
                known[value] = min(value.range[1], by_cases(value, depth + 1))
        return known[value]

    def by_cases(value: Node, depth: int) -> int:
        terms = {atom: factor for atom, factor in terms_of(value)[0].items() if atom.free or not is_quick}

        def with_arms(atom: Node) -> list[int]:
            return [
                bound(combine([(value, 1), (atom, -terms[atom]), (arm, terms[atom])]), depth)
                for arm in atom.args[-2:]
            ]

        for atom, factor in terms.items() if is_quick else ():
            moving = [arm for arm in atom.args if arm.free]
            if atom.op == (Op.MIN if factor > 0 else Op.MAX) and len(moving) == 1:
                return bound(combine([(value, 1), (atom, -factor), (moving[0], factor)]), depth)
        for atom, factor in terms.items():
            if atom.op == Op.SELECT or atom.op == (Op.MAX if factor > 0 else Op.MIN):
                return max(with_arms(atom))
        for atom, factor in terms.items():
            if atom.op == Op.DIV and is_const(atom.args[1]):
                dividend, divisor = atom.args[0], int(atom.args[1].attr)
                scaled = [(value, divisor), (atom, -factor * divisor), (dividend, factor)]
                return bound(combine(scaled, max(-factor, 0) * (divisor - 1)), depth) // divisor
        return min(
            (min(with_arms(atom)) for atom in terms if atom.op in (Op.MIN, Op.MAX)), default=value.range[1]
        )

    return bound(index, 0)


def proves_at_most(a: Node, b: Node) -> bool:
    return upper_bound(a - b) <= 0


def slacks(condition: Node) -> list[Node] | None:
    """Turns a comparison of indices into indices that are all 0 or more exactly when it holds."""
    if condition.op not in (Op.LT, Op.LE, Op.EQ) or condition.args[0].type.kind != "index":
        return None
    a, b = condition.args
    return [b - a - 1] if condition.op == Op.LT else [b - a] if condition.op == Op.LE else [b - a, a - b]


def solve(slack: Node, name: str) -> list[tuple[Side, Node]] | None:
    """Solves `slack >= 0` for a var, giving its lower or upper bounds, or None if that is not possible."""
    varying = [(atom, factor) for atom, factor in terms_of(slack)[0].items() if name in atom.free]
    if len(varying) != 1:
        return None
    atom, factor = varying[0]
    rest = slack - atom * factor
    rising = factor > 0
    limit = -(rest // factor) if rising else rest // -factor
    if atom.op == Op.VAR:
        return [("low" if rising else "high", limit)]
    if atom.op == Op.DIV and is_const(atom.args[1]):
        dividend, divisor = atom.args
        return solve(dividend - limit * divisor if rising else (limit + 1) * divisor - 1 - dividend, name)
    return None
