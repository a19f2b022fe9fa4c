"""Makes the stages that a gradient consists of."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import reduce

from pipe.analysis.regions import Interval
from pipe.graph.stage import Axis, Stage, call, coordinate, define
from pipe.ir.node import TRUE, Node, const, node, substitution
from pipe.ir.ops import Op
from pipe.ir.simplify import all_of, clamp, compare, select
from pipe.ir.types import I32, Type
from pipe.transforms.gradients.symbols import Spans, Symbols, contains

Box = tuple[Interval, ...]


def var_names(count: int) -> list[str]:
    return ["xycn"[d] if d < 4 else f"_{d}" for d in range(count)]


def pure_coords(count: int) -> list[Node]:
    return list(map(coordinate, var_names(count)))


def rvar_name(number: int) -> str:
    return f"r.{'xyzw'[number] if number < 4 else number}"


def hull(boxes: Iterable[Box]) -> Box:
    return reduce(lambda a, b: tuple(map(Interval.hull, a, b)), boxes)


def total(terms: Iterable[Node], type: Type) -> Node:
    parts = list(terms)
    return reduce(lambda a, b: node(Op.ADD, type, [a, b]), parts) if parts else const(0, type)


def pure_stage(name: str, values: Sequence[Node], names: Sequence[str], location: str = "") -> Stage:
    """Makes a stage whose dimensions are the variables of these `names`."""
    stage, coords = Stage(name), pure_coords(len(names))
    rename = substitution(dict(zip(names, coords)), simplifying=False)
    stage.definitions.append(define(stage, coords, list(map(rename, values)), location=location))
    return stage


def zeros(name: str, types: Sequence[Type], dimensions: int, location: str = "") -> Stage:
    return pure_stage(name, [const(0, type) for type in types], var_names(dimensions), location)


def add_sum(
    stage: Stage, coords: Sequence[Node], terms: Sequence[Node], domain: Sequence[Axis], when: Node = TRUE
) -> None:
    """Adds the update `stage[coords] += terms`."""
    values = [node(Op.ADD, term.type, [call(stage, coords, i), term]) for i, term in enumerate(terms)]
    stage.definitions.append(define(stage, coords, values, domain, when, stage.definitions[0].location))


def add_in_turn(
    stage: Stage,
    places: Sequence[Sequence[Node]],
    terms: Sequence[Sequence[Node]],
    domain: Sequence[Axis],
    when: Node = TRUE,
) -> None:
    """Adds an update, each of whose steps adds some terms at each of several places."""
    turn = Axis("r.place", const(0, I32), const(len(places), I32))

    def in_turn(options: Sequence[Node]) -> Node:
        # Choosing by bits needs few selects, and none where a coordinate is the same on both sides.
        for bit in range((len(options) - 1).bit_length()):
            is_clear = compare(Op.EQ, coordinate(turn.name) & 1 << bit, 0)
            pairs = (options[i : i + 2] for i in range(0, len(options), 2))
            options = [select(is_clear, pair[0], pair[-1]) for pair in pairs]
        return options[0]

    coords, values = ([in_turn(options) for options in zip(*each)] for each in (places, terms))
    add_sum(stage, coords, values, [turn] * (len(places) > 1) + list(domain), when)


def axis_over(symbols: Symbols, name: str, span: Interval) -> Axis:
    return Axis(name, symbols.written(span.low), symbols.written(span.extent))


def within(symbols: Symbols, coord: Node, span: Interval) -> Node:
    return (coord >= symbols.written(span.low)) & (coord <= symbols.written(span.high))


def clamped(symbols: Symbols, coord: Node, span: Interval) -> Node:
    return clamp(coord, *map(symbols.written, span))


@dataclass(eq=False)
class Adjoint:
    """The derivative of the loss at each point of something.

    It is one value of `stage` within `box`, and 0 outside, where the stage must not be read.
    """

    stage: Stage
    box: Box
    index: int = 0
    has_holes: bool = False
    """Whether it is 0 at points that a `select` did not take, where the pipeline's values may be NaN."""

    @property
    def type(self) -> Type:
        return self.stage.types[self.index]

    def read(self, symbols: Symbols, coords: Sequence[Node], padded: Set[int] = frozenset()) -> Node:
        """Reads a point, which may lie outside the box in the dimensions that are `padded`."""
        if not padded:
            return call(self.stage, coords, self.index)
        # One stage pads all of a Tuple, so that its values are seen to share their work.
        if (key := (self.stage, self.box, frozenset(padded))) not in symbols.padded:
            at = pure_coords(len(coords))
            inside = all_of([within(symbols, at[d], self.box[d]) for d in sorted(padded)])
            near = [clamped(symbols, v, self.box[d]) if d in padded else v for d, v in enumerate(at)]
            values = [select(inside, call(self.stage, near, i), 0) for i in range(len(self.stage.types))]
            symbols.padded[key] = pure_stage(f"{self.stage.name}_padded", values, var_names(len(at)))
        return call(symbols.padded[key], coords, self.index)

    def leaving(self, symbols: Symbols, coords: Sequence[Node], spans: Spans) -> set[int]:
        """Finds the dimensions in which some coordinates may leave the box."""
        intervals = symbols.intervals(spans)
        return {
            d for d, span in enumerate(self.box) if not contains(span, intervals(symbols.index(coords[d])))
        }

    def over(self, symbols: Symbols, box: Box) -> Node:
        """Gives the value at the usual Vars, for a stage that is read within `box`."""
        at = pure_coords(len(box))
        return self.read(symbols, at, self.leaving(symbols, at, dict(zip(var_names(len(box)), box))))


Adjoints = Mapping[int, Adjoint]
"""The adjoint of each of a stage's values that has one. They all have one box."""
