"""The algebra of indices. They never wrap, so each has one canonical form: `(x + 1) - 1` is `x`.

A `sum` node is a constant plus whole multiples of its operands, the atoms; its attr is `(factors, constant)`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from operator import attrgetter

from pipe.ir import node as nodes
from pipe.ir.ops import Op
from pipe.ir.types import I32, INDEX

Terms = dict["nodes.Node", int]

_LARGEST_JOINT_DIVISOR = 1 << 29
"""Two divisions become one only up to here, since devices work out indices in 32 bits."""
_CONST, _SUM, _MOD = Op.CONST, Op.SUM, Op.MOD  # Looking a member up is slow before Python 3.12.
_ORDER = attrgetter("order")


def terms_of(index: nodes.Node) -> tuple[Terms, int]:
    """Splits an index into a map from each atom to its factor, and a constant."""
    if index.op is _CONST:
        return {}, index.attr
    if index.op is _SUM:
        return dict(zip(index.args, index.attr[0])), index.attr[1]
    return {index: 1}, 0


def combine(parts: Iterable[tuple[nodes.Node, int]], constant: int = 0) -> nodes.Node:
    """Builds the canonical sum of `constant` and of each index times its factor."""
    terms: Terms = {}
    for index, factor in parts:
        if index.op is _CONST:
            constant += factor * index.attr
        elif index.op is _SUM:
            constant += factor * index.attr[1]
            for atom, inner in zip(index.args, index.attr[0]):
                terms[atom] = terms.get(atom, 0) + factor * inner
        else:
            terms[index] = terms.get(index, 0) + factor
    for atom, factor in terms.items():
        if atom.op is _MOD and factor and atom.args[1].op is _CONST:
            # `a % k + k * (a / k)` is `a`: this is what makes a fused loop dense.
            whole, divisor = atom.args
            quotient = divide(whole, divisor.attr)
            if any(terms.get(q) == f * factor * divisor.attr for q, f in terms_of(quotient)[0].items()):
                rest = [(a, f) for a, f in terms.items() if a is not atom]
                return combine([*rest, (whole, factor), (quotient, -factor * divisor.attr)], constant)
    atoms = sorted([atom for atom, factor in terms.items() if factor], key=_ORDER)
    if not atoms:
        return nodes.const(constant)
    if len(atoms) == 1 and constant == 0 and terms[atoms[0]] == 1:
        return atoms[0]
    return nodes.node(_SUM, INDEX, atoms, (tuple(map(terms.__getitem__, atoms)), constant))


def split_constant(index: nodes.Node) -> tuple[nodes.Node, int]:
    """Splits an index into its variable part and its constant."""
    terms, constant = terms_of(index)
    return (combine(terms.items()) if constant else index), constant


def known_factor(index: nodes.Node) -> int:
    """Gives the largest number that is sure to divide an index, or 0 for the index 0."""
    terms, constant = terms_of(index)
    return math.gcd(constant, *terms.values())


def _may_overflow(index: nodes.Node, offset: int) -> bool:
    """Whether an offset could take data or a Param past 32 bits. Coordinates are checked to leave room."""
    low, high = index.range
    if I32.low <= low + offset and high + offset <= I32.high:
        return False
    pending, seen = [index] * (offset != 0), set()
    while pending:
        part = pending.pop()
        if part.op in (Op.VAR, Op.ARG):
            return False
        if part not in seen and part.op != Op.CAST:
            seen.add(part)
            pending += part.args
    return offset != 0


def _split_multiples(index: nodes.Node, divisor: int) -> tuple[nodes.Node, nodes.Node]:
    """Gives `whole` and `rest` such that `index` is `whole * divisor + rest`."""
    terms, constant = terms_of(index)
    whole = combine([(a, f // divisor) for a, f in terms.items() if f % divisor == 0], constant // divisor)
    return whole, combine([(a, f) for a, f in terms.items() if f % divisor], constant % divisor)


def divide(index: nodes.Node, divisor: int) -> nodes.Node:
    if divisor <= 0:
        return combine([(divide(index, -divisor), -1)]) if divisor else nodes.ZERO
    whole, rest = _split_multiples(index, divisor)
    low, high = rest.range
    if low // divisor == high // divisor:
        return combine([(whole, 1)], low // divisor)
    terms, constant = terms_of(rest)
    common = math.gcd(divisor, *terms.values())
    (atom, factor), *others = terms.items()
    inner = atom.args[1].attr if atom.op == Op.DIV and atom.args[1].op == Op.CONST else 0
    is_nested = not others and factor == 1 and 0 < inner * divisor <= _LARGEST_JOINT_DIVISOR
    if common > 1:
        part = divide(
            combine([(a, f // common) for a, f in terms.items()], constant // common), divisor // common
        )
    elif is_nested and not _may_overflow(atom.args[0], constant * inner):
        part = divide(combine([(atom.args[0], 1)], constant * inner), inner * divisor)
    else:
        part = nodes.node(Op.DIV, INDEX, (rest, nodes.const(divisor)))
    return combine([(whole, 1), (part, 1)])


def remainder(index: nodes.Node, divisor: int) -> nodes.Node:
    divisor = abs(divisor)
    if divisor == 0:
        return nodes.ZERO
    rest = _split_multiples(index, divisor)[1]
    low, high = rest.range
    if low // divisor == high // divisor:
        return combine([(rest, 1)], -(low // divisor) * divisor)
    return nodes.node(Op.MOD, INDEX, (rest, nodes.const(divisor)))


def multiply(a: nodes.Node, b: nodes.Node) -> nodes.Node:
    if a.op == Op.CONST:
        a, b = b, a
    if b.op == Op.CONST:
        return combine([(a, b.attr)])
    # Common factors go outside, where `known_factor` sees them.
    factors = [known_factor(a), known_factor(b)]
    operands = sorted(map(divide, (a, b), factors), key=lambda index: index.order)
    return combine([(nodes.node(Op.MUL, INDEX, operands), math.prod(factors))])


def difference_range(a: nodes.Node, b: nodes.Node) -> tuple[int, int]:
    """Gives constant bounds of `a - b`, without building it."""
    terms, low = terms_of(a)
    others, constant = terms_of(b)
    for atom, factor in others.items():
        terms[atom] = terms.get(atom, 0) - factor
    high = low = low - constant
    for atom, factor in terms.items():
        low += factor * atom.range[factor < 0]
        high += factor * atom.range[factor > 0]
    return low, high


def _candidates(op: Op, index: nodes.Node) -> list[nodes.Node]:
    """Lists the operands of a nest of `min`s or `max`es, with any constant offset moved onto them."""
    found, pending = [], [index]
    while pending:
        current = pending.pop()
        if current.op == op:
            pending += current.args
        elif current.op == Op.SUM and current.attr[0] == (1,) and current.args[0].op == op:
            nest, offset = nodes.walk(current.args, lambda part: part.op == op), current.attr[1]
            operands = [arg for part in nest for arg in part.args if arg.op != op]
            if any(_may_overflow(each, offset) for each in operands):
                found.append(current)
            else:
                pending += [combine([(each, 1)], offset) for each in operands]
        else:
            found.append(current)
    return found


def extremum(op: Op, a: nodes.Node, b: nodes.Node) -> nodes.Node:
    """Builds a `min` or a `max` of indices, without the operands that cannot win."""

    def beats(first: nodes.Node, second: nodes.Node) -> bool:
        low, high = difference_range(first, second)
        return high <= 0 if op == Op.MIN else low >= 0

    if beats(a, b):
        return a
    if beats(b, a):
        return b
    # A chain of clamped stencils has many candidates. Most pairs share no atom, so their ranges decide.
    far, sign = (1, 1) if op == Op.MIN else (0, -1)

    def described(index: nodes.Node) -> tuple[frozenset[nodes.Node], int, int]:
        return frozenset(terms_of(index)[0]), sign * index.range[1 - far], sign * index.range[far]

    kept = {index: described(index) for index in _candidates(op, a)}
    for new in _candidates(op, b):
        if new in kept:
            continue
        atoms, best, worst = description = described(new)
        rivals = [
            old
            for old, (others, old_best, old_worst) in kept.items()
            if old_worst <= best or worst <= old_best or not atoms.isdisjoint(others)
        ]
        if not any(beats(old, new) for old in rivals):
            for old in rivals:
                if beats(new, old):
                    del kept[old]
            kept[new] = description
    # What varies least is combined first, so that it can leave the loops.
    result, *rest = sorted(kept, key=lambda index: (len(index.free), index.order))
    for other in rest:
        result = nodes.node(op, INDEX, (other, result))
    return result
