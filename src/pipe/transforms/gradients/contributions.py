"""Works out what one definition adds to the adjoints of the things that it reads."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pipe.analysis.guards import guarded_calls, guards_of, narrow
from pipe.graph.inputs import Parameter
from pipe.graph.stage import Source, Stage, call, coordinate
from pipe.ir.node import TRUE, Node, Rewriter, substitution, walk, with_args
from pipe.ir.ops import Op
from pipe.ir.simplify import all_of, cast, select
from pipe.ir.types import INDEX, Type
from pipe.transforms.gradients.chain_rule import Slope, may_be_nan, merged, slopes_of, weighted
from pipe.transforms.gradients.stages import Adjoint, Box, pure_stage, total
from pipe.transforms.gradients.symbols import Spans, Symbols, conjuncts, variables

Variable = Source | Parameter
"""Something that has a gradient."""


class Flow(NamedTuple):
    """Values that a loop nest writes at the coordinates `at`, each with the adjoint of where it goes."""

    values: Sequence[tuple[Node, Adjoint]]
    at: Sequence[Node]
    spans: Spans
    rvars: frozenset[str] = frozenset()
    predicate: Node = TRUE


@dataclass(frozen=True)
class Contribution:
    """At each point of `spans`, `adjoint[at]` times `slope` is added to the adjoint of `source[coords]`."""

    source: Variable
    index: int
    coords: tuple[Node, ...]
    """Indices, where the other expressions are as the user would write them."""
    box: Box
    """All that the coordinates reach."""
    adjoint: Adjoint
    at: Sequence[Node]
    slope: Slope
    spans: Spans
    guarded: Spans
    """The part of `spans` outside which the slope is surely 0."""
    rvars: frozenset[str] = frozenset()
    has_holes: bool = False

    def value(self, seed: Node, type: Type) -> Node:
        """Gives what is added where the slope's condition holds, from a read of the adjoint."""
        return scaled(seed, self.adjoint, self.slope, type)


def _is_plain(factor: Node) -> bool:
    return (factor.args[0] if factor.op == Op.CAST else factor).op in (Op.CALL, Op.PARAM, Op.CONST)


def scaled(seed: Node, adjoint: Adjoint, slope: Slope, type: Type) -> Node:
    """Multiplies a read of an adjoint by a slope's factors.

    A box holds points that nothing uses, where a factor may be NaN. Products of plain reads are spared the
    test for that unless a `select` is behind it, so that a convolution's gradient stays a convolution.
    """
    risky = [factor for factor in slope.factors if may_be_nan(factor)]
    absorbs = any(adjoint.has_holes or (variables(factor) and not _is_plain(factor)) for factor in risky)
    work = max(type, seed.type, key=Type.bits)
    return cast(type, weighted(cast(work, seed), slope.product(work), absorbs))


class Reads:
    """The reads in some values, with their guards, and the derivatives with respect to them."""

    def __init__(
        self, symbols: Symbols, values: Sequence[Node], spans: Spans, predicate: Node = TRUE
    ) -> None:
        self._symbols, self._spans, self._predicate = symbols, spans, predicate
        self._guards = guarded_calls(list(map(symbols.converted, values)), symbols.converted(predicate))
        self.portable = Rewriter(self._behind_guard)
        """Rewrites an expression so that its reads stay in bounds, whatever is put for its variables."""

    def _guard(self, read: Node) -> Node:
        return self._guards.get(self._symbols.converted(read), TRUE) if read.op == Op.CALL else TRUE

    def _behind_guard(self, old: Node, args: tuple[Node, ...]) -> Node:
        """Moves a guarded read to a stage of its own, since bounds inference heeds only tests of a Var."""
        if (guard := self._guard(old)) is TRUE:
            return with_args(old, args)
        names = [name for name in self._spans if name in variables(old, guard)]
        value = select(self._symbols.written(guard), old, 0)
        return call(pure_stage(f"{old.ref.name}_guarded", [value], names), list(map(coordinate, names)))

    def slopes(self, value: Node, is_wanted: Callable[[Node], bool]) -> Iterator[tuple[Node, list[Slope]]]:
        start = Slope((), self._predicate, frozenset([self._predicate]))
        for leaf, slopes in slopes_of(value, is_wanted).items():
            yield leaf, [self._portable_slope(start.then(slope)) for slope in slopes]

    def _portable_slope(self, slope: Slope) -> Slope:
        # A test of a Var leaves no holes, since the box is narrowed by it.
        choices = (each for each in slope.choices if not self._is_guard(each))
        return Slope(tuple(map(self.portable, slope.factors)), self.portable(slope.when), frozenset(choices))

    def _is_guard(self, condition: Node) -> bool:
        converted = self._symbols.converted(condition)
        return guards_of(converted)[0] is converted and not any(p.op == Op.EQ for p in walk([converted]))

    def place(self, leaf: Node) -> tuple[tuple[Node, ...], Box, Spans]:
        """Gives a read's indices, the box that they reach, and the spans in which its value is used."""
        symbols, guarded = self._symbols, narrow(self._spans, self._guard(leaf))[0]
        box = tuple(map(symbols.intervals(guarded), map(symbols.index, leaf.args)))
        return tuple(symbols.index(self.portable(arg)) for arg in leaf.args), box, guarded


def contributions_of(
    symbols: Symbols, flow: Flow, is_wanted: Callable[[Node], bool], name: str
) -> list[Contribution]:
    reads = Reads(symbols, [value for value, _ in flow.values], flow.spans, flow.predicate)
    at, found = [reads.portable(coord) for coord in flow.at], []
    for value, adjoint in flow.values:
        for leaf, slopes in reads.slopes(value, is_wanted):
            coords, box, guarded = reads.place(leaf)
            whole = Contribution(
                leaf.ref, leaf.attr or 0, coords, box, adjoint, at, Slope(), flow.spans, guarded, flow.rvars
            )
            found += [
                replace(whole, slope=slope, has_holes=adjoint.has_holes or bool(slope.choices))
                for slope in slopes
            ]
    return _sharing_work(symbols, found, flow, name)


def _grid(flow: Flow) -> list[str]:
    """Lists the loops to store shared work over: all, if an array that is read is as large, else the pure."""
    for read in walk(value for value, _ in flow.values):
        is_plain = read.op == Op.CALL and all(len(variables(coord)) <= 1 for coord in read.args)
        if is_plain and variables(read) >= set(flow.spans):
            return list(flow.spans)
    return [name for name in flow.spans if name not in flow.rvars]


def split(slope: Slope, grid: set[str]) -> tuple[Slope, Slope]:
    """Splits a slope into the part that varies over the grid alone, and the rest."""
    factors = [factor for factor in slope.factors if variables(factor) and variables(factor) <= grid]
    tests = [test for test in conjuncts(slope.when) if variables(test) <= grid]
    others = tuple(factor for factor in slope.factors if factor not in factors)
    return (
        Slope(tuple(factors), all_of(tests)),
        Slope(others, all_of([test for test in conjuncts(slope.when) if test not in tests])),
    )


def _type_of(part: Contribution) -> Type:
    return part.source.type if isinstance(part.source, Parameter) else part.source.types[part.index]


def _sharing_work(symbols: Symbols, parts: list[Contribution], flow: Flow, name: str) -> list[Contribution]:
    """Moves the costly factors to one Tuple stage.

    Each tap of a stencil then reads them there, and they share their subexpressions.
    """
    grid = _grid(flow)
    halves = [split(part.slope, set(grid)) for part in parts]
    places = {(part.adjoint, own, part.coords) for part, (own, _) in zip(parts, halves)}
    taps = Counter(place[:2] for place in places)
    groups: dict[object, list[Contribution]] = defaultdict(list)
    for part, (own, _) in zip(parts, halves):
        is_shared = bool(own.factors) and taps[part.adjoint, own] > 1
        groups[part.source, part.index, part.coords, part.adjoint, is_shared and own].append(part)

    result: list[Contribution] = []
    moved: list[tuple[Contribution, Node]] = []
    for first, *others in groups.values():
        type = _type_of(first)
        slope = merged([each.slope for each in (first, *others)], type)
        part = replace(first, slope=slope, has_holes=any(each.has_holes for each in (first, *others)))
        own, rest = split(slope, set(grid))
        is_costly = not all(map(_is_plain, own.factors)) or any(
            each.op == Op.CALL for each in walk([own.when])
        )
        # An index and the fraction beside it must come from the same float, and so from one definition.
        rounds = any(each.type.is_float() and each.free for each in walk(part.coords))
        is_shared = bool(own.factors) and taps[part.adjoint, own] > 1
        if (is_costly or is_shared) and not rounds and grid and variables(*part.at) <= set(grid):
            seed = part.adjoint.read(symbols, part.at, part.adjoint.leaving(symbols, part.at, part.spans))
            moved.append(
                (replace(part, slope=rest), select(own.when, scaled(seed, part.adjoint, own, type), 0))
            )
        else:
            result.append(part)
    return result + _through_stage(moved, grid, flow, name)


def _through_stage(
    moved: Sequence[tuple[Contribution, Node]], grid: Sequence[str], flow: Flow, name: str
) -> list[Contribution]:
    """Stores each value in a Tuple stage, from which its contribution then starts."""
    sums: dict[object, list[tuple[Contribution, Node]]] = defaultdict(list)
    for part, value in moved:
        sums[part.source, part.index, part.coords, part.slope].append((part, value))
    totals = [total((value for _, value in group), group[0][1].type) for group in sums.values()]
    if not totals:
        return []
    values, box = list(dict.fromkeys(totals)), tuple(flow.spans[each] for each in grid)
    stage, at = pure_stage(f"{name}_partials", values, grid), list(map(coordinate, grid))
    has_holes = any(part.has_holes for part, _ in moved)
    adjoints = {value: Adjoint(stage, box, i, has_holes) for i, value in enumerate(values)}
    return [
        replace(group[0][0], adjoint=adjoints[value], at=at, has_holes=any(p.has_holes for p, _ in group))
        for group, value in zip(sums.values(), totals)
    ]


def passed_through(
    symbols: Symbols, part: Contribution, stage: Stage, is_wanted: Callable[[Node], bool]
) -> Iterator[Contribution]:
    """Takes a contribution to a pure stage on to what that reads, as if the stage were inlined."""
    value = stage.definitions[0].values[part.index]
    reads = Reads(symbols, [value], dict(zip(stage.vars, part.box)))
    at_indices = substitution(dict(zip(stage.vars, part.coords)))
    at_coords = substitution(dict(zip(stage.vars, map(symbols.written, part.coords))), simplifying=False)
    for leaf, slopes in reads.slopes(value, is_wanted):
        (coords, box, _), slope = reads.place(leaf), merged(slopes, leaf.type)
        yield replace(
            part,
            source=leaf.ref,
            index=leaf.attr or 0,
            coords=tuple(map(at_indices, coords)),
            box=box,
            slope=part.slope.then(Slope(tuple(map(at_coords, slope.factors)), at_coords(slope.when))),
            has_holes=part.has_holes or bool(slope.choices),
        )


def unchanged(source: Variable, adjoint: Adjoint, index: int = 0) -> Contribution:
    """Makes the contribution that adds an adjoint to another, point by point."""
    names = [f"${d}" for d in range(len(adjoint.box))]
    coords, spans = tuple(coordinate(name, INDEX) for name in names), dict(zip(names, adjoint.box))
    at = list(map(coordinate, names))
    return Contribution(
        source, index, coords, adjoint.box, adjoint, at, Slope(), spans, spans, has_holes=adjoint.has_holes
    )
