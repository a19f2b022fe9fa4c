"""Proves and solves inequalities between indices."""

from __future__ import annotations

import math
from functools import cache
from operator import attrgetter
from typing import Any, Literal
from weakref import WeakKeyDictionary

from pipe.ir.linear import Terms, combine, terms_of
from pipe.ir.node import Node, is_const, walk
from pipe.ir.ops import Op

Side = Literal["low", "high"]
_FUEL = 400
_HUGE = 1 << 16
_samples: WeakKeyDictionary[Node, int] = WeakKeyDictionary()
_ORDER = attrgetter("order")
_upper_bounds: WeakKeyDictionary[Node, int] = WeakKeyDictionary()


def upper_bound(index: Node) -> int:
    """Gives a constant that `index` never exceeds.

    Unlike its range, this sees that `min(x + 8, w) - x` <= 8.
    """
    if index not in _upper_bounds:
        _upper_bounds[index] = _searched(index, min(_sample(index), _HUGE))
    return _upper_bounds[index]


def _searched(index: Node, reached: int) -> int:
    """Gives an upper bound. The search ends once it is down to `reached`, and is not made if that is huge."""
    found: int = index.range[1]
    for is_quick in (True, False)[not index.free :]:
        if found > reached and reached < _HUGE:
            found = min(found, _upper_bound(index, _FUEL, is_quick, reached))
    return found


def _sample(index: Node) -> int:
    """Gives an index's value well inside a huge image. No search can find a bound below that."""
    for part in walk([index], lambda each: each not in _samples):
        meaning = part.op.info.index_meaning
        if part.op == Op.SUM:
            value = part.attr[1] + sum(
                factor * _samples[atom] for atom, factor in zip(part.args, part.attr[0])
            )
        elif part.op == Op.SELECT and part.type.kind == "index":
            value = _samples[part.args[1 if _samples[part.args[0]] else 2]]
        elif meaning and all(arg.type.kind in ("index", "bool") for arg in part.args):
            value = int(meaning(*(_samples[arg] for arg in part.args)))
        elif part.op == Op.ARG:
            value = 1 << 28 if "extent" in part.attr[0] else 0
        elif part.op == Op.VAR:
            value = 9 + (5 << 24) * (part.range[1] >= 1 << 31)  # A fused loop gets past its first rows.
        else:
            value = 0
        _samples[part] = min(max(value, part.range[0]), part.range[1])
    return _samples[index]


def plain_upper_bound(index: Node) -> int:
    """Gives a bound that takes so little search that `upper_bound` is sure to find it too."""
    return _upper_bound(index, _FUEL // 4, is_quick=bool(index.free))


def _replaced(terms: Terms, constant: int, atom: Node, part: Node, scale: int = 1) -> tuple[Terms, int]:
    """Multiplies a sum by `scale`, and puts `part` where that leaves `scale * atom`. It builds no node."""
    new = dict(terms) if scale == 1 else {each: factor * scale for each, factor in terms.items()}
    del new[atom]
    added, offset = terms_of(part)
    for each, factor in added.items():
        if total := new.get(each, 0) + factor * terms[atom]:
            new[each] = total
        else:
            del new[each]
    return new, constant * scale + offset * terms[atom]


def _upper_bound(index: Node, fuel: int, is_quick: bool, enough: float = -math.inf) -> int:
    """Searches for a bound by splitting cases, for at most `fuel` steps, or until it is down to `enough`.

    If `is_quick`, it splits only the terms that contain vars. The others can be huge, and mostly cancel.
    """
    known: dict[object, int] = {}
    div, mod, select, least, most = Op.DIV, Op.MOD, Op.SELECT, Op.MIN, Op.MAX

    @cache
    def quotient(remainder: Node) -> Terms:
        whole, divisor = remainder.args
        return terms_of(whole // divisor)[0] if is_const(divisor) else {}

    def bound(terms: Terms, constant: int, depth: int, enough: float) -> int:
        nonlocal fuel
        if any(atom.op is mod and not terms.keys().isdisjoint(quotient(atom)) for atom in terms):
            terms, constant = terms_of(combine(terms.items(), constant))  # The two may cancel.
        key = frozenset(terms.items()), constant
        if (found := known.get(key)) is None:
            fuel -= 1
            found = constant
            for atom, factor in terms.items():
                found += factor * atom.range[factor > 0]
            known[key] = found
            if fuel > 0 and depth < 60 and found > enough:
                found = known[key] = min(found, by_cases(terms, constant, depth + 1, enough))
        return found

    def by_cases(terms: Terms, constant: int, depth: int, enough: float) -> Any:
        atoms = sorted([atom for atom in terms if atom.free] if is_quick else terms, key=_ORDER)
        for atom in atoms if is_quick else ():
            if atom.op is (least if terms[atom] > 0 else most):
                moving = [arm for arm in atom.args if arm.free]
                if len(moving) == 1:
                    return bound(*_replaced(terms, constant, atom, moving[0]), depth, enough)
        for atom in atoms:
            if atom.op is select or atom.op is (most if terms[atom] > 0 else least):
                first = bound(*_replaced(terms, constant, atom, atom.args[-2]), depth, enough)
                second = _replaced(terms, constant, atom, atom.args[-1])
                return max(first, bound(*second, depth, max(enough, first)))
        for atom in atoms:
            if atom.op is div and is_const(atom.args[1]):
                divisor = int(atom.args[1].attr)
                scaled, offset = _replaced(terms, constant, atom, atom.args[0], divisor)
                offset += max(-terms[atom], 0) * (divisor - 1)
                return bound(scaled, offset, depth, (enough + 1) * divisor - 1) // divisor
        best = math.inf
        for atom in atoms:
            for arm in atom.args if atom.op in (least, most) else ():
                if best > enough:
                    best = min(best, bound(*_replaced(terms, constant, atom, arm), depth, enough))
        return best

    return bound(*terms_of(index), 0, enough)


def proves_at_most(a: Node, b: Node) -> bool:
    return _sample(a - b) <= 0 and _searched(a - b, 0) <= 0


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
