"""Turns a scatter into a gather: solves `coords(loops) == target` for the loop variables."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import NamedTuple

from pipe.analysis.regions import Interval
from pipe.graph.stage import coordinate
from pipe.ir.linear import terms_of
from pipe.ir.node import ZERO, Node, Rewriter, is_const, substitution, walk
from pipe.ir.ops import Op
from pipe.ir.simplify import clamp, compare, remake
from pipe.ir.types import INDEX
from pipe.transforms.gradients.resampling import window
from pipe.transforms.gradients.symbols import Spans, Symbols, contains, variables


class Solution(NamedTuple):
    """The value of a loop variable, in terms of the target and of variables that are solved later."""

    name: str
    value: Node
    limit: Interval | None
    """The variable's span, unless the value is sure to lie in it."""
    is_from_floats: bool = False


def target_name(dimension: int) -> str:
    return f"$target{dimension}"


def _only_atom(index: Node, name: str) -> tuple[Node, int] | None:
    atoms = [(atom, factor) for atom, factor in terms_of(index)[0].items() if name in atom.free]
    return atoms[0] if len(atoms) == 1 else None


def _is_linear(index: Node, name: str) -> bool:
    """Whether a variable reaches an index only through sums, quotients and remainders."""
    while found := _only_atom(index, name):
        atom, _ = found
        if atom.op not in (Op.DIV, Op.MOD):
            return atom.op == Op.VAR
        index, divisor = atom.args
        inner = _only_atom(index, name)
        # With a factor within the quotient, most of its candidates would be in vain.
        if divisor.free or divisor.range[0] <= 0 or (atom.op == Op.DIV and inner and abs(inner[1]) > 1):
            break
    return False


class Inversion:
    """The points of a loop nest at which some coordinates equal a target, which lies within `box`."""

    def __init__(
        self, symbols: Symbols, coords: Sequence[Node], spans: Spans, rvars: Set[str], box: Sequence[Interval]
    ) -> None:
        self._symbols, self._rvars = symbols, rvars
        self.coords = list(coords)
        """The coordinates, with the solutions put in."""
        self._targets = {target_name(d): span for d, span in enumerate(box)}
        self._added = 0
        self.loops = dict(spans)
        """The loops that are left, innermost first."""
        self.solutions: list[Solution] = []
        self.conditions: list[Node] = []
        self.tested: list[int] = []
        """The dimensions whose coordinate is only sure to be near the target, and must be compared to it."""
        self.fixed: list[int] = []
        """The dimensions whose coordinate is the same in all of the loops that are left."""
        self.scattered: list[int] = []
        """The dimensions that could not be solved."""
        self.windowed: list[int] = []
        """The dimensions that are resampled, so that a window of points had to be searched."""
        self.looped: list[int] = []
        """The dimensions in which several points reach each target."""
        # An index that reads data may stop varying once the others are solved.
        for d in sorted(
            range(len(coords)), key=lambda d: not all(isinstance(each, str) for each in coords[d].free)
        ):
            added = self._added
            self._solve(d)
            self.looped += [d] * (self._added > added)

    def _length(self, name: str) -> int:
        """Ranks a loop by its likely length. Solving for a short one would leave a long one at each point."""
        extent = self.loops[name].extent
        if is_const(extent):
            return int(extent.attr)
        if name not in self._rvars:
            return 1 << 20
        return 64 if any(part.op == Op.ARG and part.attr[0] == "extent" for part in walk([extent])) else 16

    def _solve(self, d: int) -> None:
        index, target = self.coords[d], coordinate(target_name(d), INDEX)
        names = sorted((name for name in reversed(self.loops) if name in index.free), key=self._length)
        if not names:
            self.fixed.append(d)
        elif _is_linear(index, names[-1]):
            self._solve_exactly(index, target, names[-1])
        elif not self._solve_in_window(d, target, names[-1], names[:-1]):
            self.scattered.append(d)

    def _new_loop(self, span: Interval) -> Node:
        if span.low is span.high:
            return span.low
        name, self._added = f"$loop{self._added}", self._added + 1
        added = {each: self.loops[each] for each in self.loops if each.startswith("$loop")}
        self.loops = added | {name: span} | self.loops
        return coordinate(name, INDEX)

    def _assign(self, name: str, value: Node, is_inside: bool = False, is_from_floats: bool = False) -> None:
        span = self.loops.pop(name)
        reach = None if is_inside else self._symbols.intervals(self.loops | self._targets)(value)
        limit = None if reach is None or contains(span, reach) else span
        self.solutions.append(Solution(name, value, limit, is_from_floats))
        in_bounds = substitution({name: value if limit is None else clamp(value, *limit)})

        def rule(old: Node, args: tuple[Node, ...]) -> Node:
            return value if old.op == Op.VAR else in_bounds(old) if old.op == Op.CALL else remake(old, args)

        self.coords = list(map(Rewriter(rule, lambda part: name in part.free), self.coords))

    def _taps(self, index: Node, but: str) -> list[tuple[Node, int]]:
        """Lists the other loop variables that are terms of an index, with their factors."""
        found = [_only_atom(index, name) for name in self.loops if name != but]
        return [each for each in found if each and each[0].op == Op.VAR]

    def _solve_exactly(self, index: Node, target: Node, name: str) -> None:
        while found := _only_atom(index, name):
            atom, stride = found
            multiple = target - (index - atom * stride)
            if abs(stride) > 2 and (taps := [each for each in self._taps(index, name) if abs(each[1]) == 1]):
                # Only every `stride`-th tap of a window can reach the target.
                (tap, sign), step = taps[0], abs(stride)
                span = self.loops[tap.attr]
                phase = (multiple * sign + tap - span.low) % step
                later = self._new_loop(Interval(ZERO, (span.extent - 1) // step)) * step
                self._assign(tap.attr, span.low + phase + later)
                multiple = substitution({tap.attr: span.low + phase + later})(multiple)
            elif abs(stride) > 1:
                self.conditions.append(compare(Op.EQ, multiple % stride, 0))
            target = multiple // stride
            if atom.op == Op.VAR:
                return self._assign(name, target)
            index, divisor = atom.args
            if atom.op == Op.DIV:
                target = target * divisor + self._new_loop(Interval(ZERO, divisor - 1))
            else:
                self.conditions += [target >= 0, target < divisor]
                reach = self._symbols.intervals(self.loops | self._targets)(index)
                target += divisor * self._new_loop(Interval(reach.low // divisor, reach.high // divisor))

    def _solve_in_window(self, d: int, target: Node, name: str, others: Sequence[str]) -> bool:
        index, taps = self.coords[d], self._taps(self.coords[d], name)
        width = sum(abs(self._symbols.typical(self.loops[tap.attr].extent) * step) for tap, step in taps)
        if len(others) > len(taps) or not variables(index) <= set(self.loops):
            return False
        found = window(self._symbols, index, target, name, self.loops, 1 + width)
        if found is None:
            return False
        for tap, step in taps[:1]:
            self._assign(tap.attr, (target - index) // step + tap, is_from_floats=True)
        if not taps or abs(taps[0][1]) > 1:
            self.tested.append(d)
        start, count = found
        self.windowed.append(d)
        self._assign(name, start + self._new_loop(Interval(ZERO, count - 1)), is_inside=True)
        return True
