"""A stage: the data behind a Func."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from pipe.errors import PipeError
from pipe.graph.extern import Extern
from pipe.graph.inputs import Image, next_serial
from pipe.graph.iteration import Iteration, Role
from pipe.graph.loops import Loop, LoopNest
from pipe.ir.node import TRUE, Node, Rewriter, node, substitution, var, walk
from pipe.ir.ops import Op
from pipe.ir.ranges import COORDINATES, Range
from pipe.ir.types import I32, INDEX, Type


class Axis(NamedTuple):
    """One dimension of a reduction domain."""

    name: str
    min: Node
    extent: Node


Message = tuple[str | Node, ...]
"""Text, with values to fill in."""


def _map_message(message: Message, change: Callable[[Node], Node]) -> Message:
    return tuple(part if isinstance(part, str) else change(part) for part in message)


class Probe(NamedTuple):
    """A message to print, or with `stops` an error to raise, at each point of a definition where `fires`."""

    fires: Node
    message: Message
    stops: bool
    location: str

    @property
    def values(self) -> list[Node]:
        return [part for part in self.message if isinstance(part, Node)]

    def map_nodes(self, change: Callable[[Node], Node]) -> Probe:
        return self._replace(fires=change(self.fires), message=_map_message(self.message, change))


class Flag(NamedTuple):
    """A Bool stage with no dimensions, which becomes true if a condition holds at any point of a definition.

    The condition may read the values that the definition has just given that point.
    """

    target: Node
    condition: Node


@dataclass(frozen=True, eq=False)
class Definition:
    """`stage[coords] = values`, for each point of the pure Vars and of `domain` where `predicate` holds."""

    coords: tuple[Node, ...]
    values: tuple[Node, ...]
    pure: tuple[str | None, ...]
    """For each dimension, the Var that runs over it, if any."""
    nest: LoopNest
    domain: tuple[Axis, ...] = ()
    """The reduction domain, innermost dimension first."""
    predicate: Node = TRUE
    location: str = ""
    probes: tuple[Probe, ...] = ()
    """The reference runs these. The pipeline that is compiled has none."""
    flag: Flag | None = None
    """Only the pure definition of a loop's "next" has one, once the loop's test is fused into it."""
    keeps_order: bool = False
    """Whether it was not associative as written, and so stays in order however it simplifies."""

    @property
    def roots(self) -> tuple[Node, ...]:
        probed = [root for probe in self.probes for root in (probe.fires, *probe.values)]
        return (*self.coords, *self.values, self.predicate, *probed, *(self.flag or ()))

    @cached_property
    def calls(self) -> list[Node]:
        return [found for found in walk(self.roots) if found.op == Op.CALL]

    @property
    def indices(self) -> list[Node]:
        """The coordinates that it writes at, and those that it reads at."""
        return [*self.coords, *(index for read in self.calls for index in read.args)]

    def map_nodes(
        self, change: Callable[[Node], Node], index: Callable[[Node], Node] | None = None
    ) -> Definition:
        """A copy with `change` applied to each value, and `index` (by default the same) to each index."""
        index = index or change
        return replace(
            self,
            coords=tuple(map(index, self.coords)),
            values=tuple(map(change, self.values)),
            nest=self.nest.map_nodes(index),
            domain=tuple(Axis(axis.name, index(axis.min), index(axis.extent)) for axis in self.domain),
            predicate=change(self.predicate),
            probes=tuple(probe.map_nodes(change) for probe in self.probes),
            flag=self.flag and Flag(*map(change, self.flag)),
        )


class Requirement(NamedTuple):
    """A condition on Params and image sizes. A call for which it is false raises the error."""

    holds: Node
    error: type[PipeError]
    message: Message

    def map_nodes(self, change: Callable[[Node], Node]) -> Requirement:
        return Requirement(change(self.holds), self.error, _map_message(self.message, change))


class Level(NamedTuple):
    """A loop level: the inside of the loop `var` of `stage`."""

    stage: Stage
    var: str


@dataclass(frozen=True)
class Directive:
    """The record of one scheduling call, from which it can be printed again."""

    method: str
    args: tuple[Any, ...]
    update: int | None
    location: str
    result: Stage | list[Stage] | None = None
    branch: str = ""
    """The calls of `specialize` that lead to the loops that it was given for, as Python."""
    serial: int = field(default_factory=next_serial)


@dataclass(eq=False)
class Stage:
    name: str
    definitions: list[Definition] = field(default_factory=list)
    """The pure definition, then the updates."""
    bounds: dict[int, tuple[Node, Node]] = field(default_factory=dict)
    estimates: dict[int, tuple[int, int]] = field(default_factory=dict)
    extents: dict[int, Node] = field(default_factory=dict)
    """The extents that `bound_extent` promised."""
    compute: Level | Literal["root", "inline"] | None = None
    store: Level | Literal["root"] | None = None
    memory: str = "Auto"
    storage_order: tuple[int, ...] | None = None
    """The order of its dimensions in memory, innermost first."""
    folds: dict[int, int] = field(default_factory=dict)
    shader: bool = False
    extern: Extern | None = None
    packed: bool = False
    """Whether a hand-written kernel reads or writes it.

    It is then laid out like a NumPy array, and nothing is assumed of its values.
    """
    role: Role | None = None
    """What it is to a loop of `pipe.iterate`, if it is one of that loop's own stages."""
    iteration: Iteration | None = None
    """The loop that it is a result of."""
    is_costly: bool = False
    """Whether its algorithm needs it stored. Only a directive then makes it inline."""
    wrappers: dict[Stage | None, Stage] = field(default_factory=dict)
    """Maps a consumer to the stage that it reads in place of this one.

    The key None covers all other consumers.
    """
    directives: list[Directive] = field(default_factory=list)
    hints: tuple[str, ...] = ()
    """The text of each directive that had no effect, with the reason."""
    requirements: tuple[Requirement, ...] = ()
    is_strict: bool = False
    """Whether it uses `strict_float`."""
    starts_undefined: bool = False
    """Whether its pure definition used `undef`, so that as an output it starts from what `out` holds."""
    axes: str | None = None
    """The order of its array's axes when it is an output, unless `compile` is told another."""

    @property
    def vars(self) -> tuple[str, ...]:
        return tuple(map(str, self.definitions[0].pure))

    @property
    def dimensions(self) -> int:
        return len(self.definitions[0].pure)

    @property
    def types(self) -> tuple[Type, ...]:
        return tuple(value.type for value in self.definitions[0].values)

    @property
    def updates(self) -> list[Definition]:
        return self.definitions[1:]

    @property
    def kind(self) -> Literal["map", "reduce", "scan", "scatter"]:
        """Classifies the stage by its updates.

        A "map" has none. A "reduce" updates each point from itself, a "scan" from its other points, and a
        "scatter" writes at computed coordinates.
        """
        if all(None not in update.pure for update in self.updates):
            return "reduce" if self.updates else "map"
        reads_others = any(
            call.ref is self and call.args != u.coords for u in self.updates for call in u.calls
        )
        return "scan" if reads_others else "scatter"

    @property
    def is_opaque(self) -> bool:
        """Whether it may hold other values than its definition gives, so that nothing is assumed of them."""
        return self.packed or self.role is not None

    @property
    def is_dense(self) -> bool:
        """Whether code that is not generated reads its memory, which is then laid out like a NumPy array."""
        return self.packed or self.role == "flags"

    @property
    def is_for_gpu(self) -> bool:
        """Whether a directive marks any of it for a GPU."""
        return self.shader or any(definition.nest.on_gpu for definition in self.definitions)

    def name_for(self, part: str, method: str) -> str:
        """Names a stage that the directive `method` derives from this one.

        Each use of it gives a new name.
        """
        count = sum(directive.method == method for directive in self.directives)
        return f"{self.name}_{part}{count + 1 if count else ''}"

    def pack(self) -> Stage:
        """Marks the stage as one that a hand-written kernel reads or writes."""
        self.packed, self.compute, self.shader = True, "root", True
        return self

    def sources(self) -> list[Source]:
        """Lists the images and the other stages that it reads. A loop's result needs all of the loop."""
        read = [call.ref for d in self.definitions for call in d.calls if call.ref is not self]
        return list(dict.fromkeys([*self.iteration.parts, *read] if self.iteration else read))

    def nodes(self) -> Iterator[Node]:
        """Yields the root of every expression that it holds."""
        for definition in self.definitions:
            yield from definition.roots
            yield from (end for axis in definition.domain for end in axis[1:])
            yield from definition.nest.nodes()
        yield from (end for bound in self.bounds.values() for end in bound)
        yield from (self.iteration.times, *self.iteration.margins) if self.iteration else ()
        yield from self.extents.values()
        for holds, _, message in self.requirements:
            yield from (holds, *(part for part in message if isinstance(part, Node)))

    def copy(self) -> Stage:
        """A copy that shares nothing mutable, and has no wrappers."""
        return replace(
            self,
            definitions=list(self.definitions),
            bounds=dict(self.bounds),
            extents=dict(self.extents),
            estimates=dict(self.estimates),
            folds=dict(self.folds),
            wrappers={},
            directives=list(self.directives),
        )


Source = Stage | Image


def call(source: Source, coords: Sequence[Node], index: int = 0, limits: Range | None = None) -> Node:
    """Makes the node that reads value `index` of a stage or an image."""
    return node(Op.CALL, source.types[index], coords, index, source, limits)


def coordinate(name: str, type: Type = I32) -> Node:
    """The node of a Var or an RVar in a definition: an Int(32) as written, an index once analysed."""
    return var(name, type, COORDINATES if type is INDEX else None)


def is_formula(source: Source) -> bool:
    """Whether a source is a stage with one value, whose definition may stand in for any read of it."""
    if not isinstance(source, Stage) or source.updates or len(source.types) > 1:
        return False
    return not (source.is_opaque or source.is_costly or source.bounds or source.definitions[0].probes)


def at_point(read: Node) -> Rewriter:
    """Gives a function that puts a read's coordinates in place of the Vars of the stage that it reads."""
    return substitution(dict(zip(read.ref.vars, read.args)), simplifying=False)


def _in_another_plane(read: Sequence[Node], written: Sequence[Node]) -> bool:
    return any(a.op == b.op == Op.CONST and a is not b for a, b in zip(read, written))


def define(
    stage: Stage,
    coords: Sequence[Node],
    values: Sequence[Node],
    domain: Sequence[Axis] = (),
    predicate: Node = TRUE,
    location: str = "",
) -> Definition:
    """Makes a definition of `stage` with its default loops: the domain innermost, then the pure Vars."""
    reducing = [axis.name for axis in domain]
    # Where rfactor puts a Var in two places, it runs over the later one, and scatters into the earlier.
    places = {c.attr: d for d, c in enumerate(coords) if c.op == Op.VAR and c.attr not in reducing}
    pure = tuple(c.attr if c.op == Op.VAR and places.get(c.attr) == d else None for d, c in enumerate(coords))
    own_reads = [
        found
        for found in walk([*coords, *values, predicate])
        if found.op == Op.CALL and found.ref is stage and not _in_another_plane(found.args, coords)
    ]

    def keeps_to_itself(name: str) -> bool:
        own = [d for d, c in enumerate(coords) if c.op == Op.VAR and c.attr == name]
        return any(all(read.args[d] is coords[d] for read in own_reads) for d in own)

    loops = [Loop(name, name, reduces=True, ordered=not keeps_to_itself(name)) for name in reducing]
    loops += [Loop(name, name) for name in pure if name is not None]
    return Definition(
        tuple(coords), tuple(values), pure, LoopNest(tuple(loops)), tuple(domain), predicate, location
    )


def copy_of(source: Source, name: str, type: Type = I32) -> Stage:
    """Makes a new stage whose values are those of `source`."""
    names = source.vars if isinstance(source, Stage) else tuple(f"_{i}" for i in range(source.dimensions))
    coords = [coordinate(name, type) for name in names]
    stage = Stage(name)
    stage.definitions.append(
        define(stage, coords, [call(source, coords, i) for i in range(len(source.types))])
    )
    return stage
