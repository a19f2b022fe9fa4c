"""Access analysis: how far each coordinate of a read moves for one step of each loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from pipe.autoschedule.model import Model, depends_on_data
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.linear import split_constant, terms_of
from pipe.ir.node import Node, is_const, substitution
from pipe.ir.ops import Op

_PROBE = 8
"""The steps over which the slope of an irregular coordinate is measured."""
_MOST_READS = 2000
Offsets = tuple[int, ...]


class Slope(NamedTuple):
    step: float
    is_regular: bool = True
    """Whether the compiler can see the pattern. If not, `step` is an average, and a vector must gather."""


class Access(NamedTuple):
    """The reads of one source that differ only by constant offsets, such as the taps of a stencil."""

    source: Source
    slopes: Mapping[str, Mapping[int, Slope]]
    """For each variable that moves it, the slope in each dimension that moves."""
    taps: int
    runs: tuple[int, ...]
    """For each dimension, the number of different offsets among the taps."""


def _regular_step(coord: Node, name: str) -> float | None:
    """Gives the slope of a coordinate away from the edges, or None unless it is affine there."""
    if name not in coord.free:
        return 0
    match coord.op:
        case Op.VAR:
            return 1
        case Op.SUM:
            steps = [(_regular_step(atom, name), factor) for atom, factor in terms_of(coord)[0].items()]
            return None if any(s is None for s, _ in steps) else sum((s or 0) * factor for s, factor in steps)
        case Op.MIN | Op.MAX | Op.SELECT:
            # An edge rule's first moving operand is the one for the inside.
            inside = [arg for arg in coord.args[-2:] if name in arg.free]
            return _regular_step(inside[0], name) if inside else None
        case Op.DIV if is_const(coord.args[1]):
            step = _regular_step(coord.args[0], name)
            return step and step / coord.args[1].attr
    return None


class Accesses:
    """Describes the reads of any definition of a model's pipeline."""

    def __init__(self, model: Model, inline: Set[Stage]) -> None:
        """A read of an `inline` stage, which must have no updates, stands for that stage's own reads."""
        self._model, self._inline = model, inline
        self._reads: dict[Definition, list[Access]] = {}

    def _slope(self, definition: Definition, coord: Node, name: str) -> Slope:
        if (step := _regular_step(coord, name)) is not None:
            return Slope(step)
        if depends_on_data(coord):
            return Slope(0, is_regular=False)
        here, there = (self._model.at_centre(definition, coord, {name: move}) for move in (0, _PROBE))
        return Slope((there - here) / _PROBE, is_regular=False)

    def _points_read(self, definition: Definition) -> Iterator[tuple[Source, tuple[Node, ...]]]:
        pending = [(read.ref, read.args) for read in definition.calls]
        seen = set(pending)
        for source, coords in pending:
            if source not in self._inline or len(pending) > _MOST_READS:
                yield source, coords
                continue
            at = substitution(dict(zip(source.vars, coords)))
            own = dict.fromkeys((read.ref, tuple(map(at, read.args))) for read in source.definitions[0].calls)
            pending += (point for point in own if point not in seen)
            seen.update(own)

    def _access(
        self, definition: Definition, source: Source, coords: Sequence[Node], offsets: list[Offsets]
    ) -> Access:
        slopes: dict[str, dict[int, Slope]] = defaultdict(dict)
        for d, coord in enumerate(coords):
            for name in sorted(name for name in coord.free if isinstance(name, str)):
                slopes[name][d] = self._slope(definition, coord, name)
        return Access(source, dict(slopes), len(offsets), tuple(len(set(each)) for each in zip(*offsets)))

    def reads(self, definition: Definition) -> list[Access]:
        if definition not in self._reads:
            stencils: dict[tuple[Source, tuple[Node, ...]], list[Offsets]] = defaultdict(list)
            for source, coords in self._points_read(definition):
                parts = list(map(split_constant, coords))
                stencils[source, tuple(base for base, _ in parts)].append(tuple(n for _, n in parts))
            self._reads[definition] = [self._access(definition, *key, taps) for key, taps in stencils.items()]
        return self._reads[definition]
