"""Access analysis: how far each coordinate of a read moves for one step of each loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pipe.autoschedule.model import Model, depends_on_data
from pipe.graph.stage import Definition, Source
from pipe.ir.linear import split_constant, terms_of
from pipe.ir.node import Node, is_const
from pipe.ir.ops import Op

_PROBE = 8
"""The steps over which the slope of an irregular coordinate is measured."""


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
    """Describes the reads and the store of any definition of a model's pipeline."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._reads: dict[Definition, list[Access]] = {}

    def _slope(self, definition: Definition, coord: Node, name: str) -> Slope:
        if (step := _regular_step(coord, name)) is not None:
            return Slope(step)
        if depends_on_data(coord):
            return Slope(0, is_regular=False)
        here, there = (self._model.at_centre(definition, coord, {name: move}) for move in (0, _PROBE))
        return Slope((there - here) / _PROBE, is_regular=False)

    def at(self, definition: Definition, source: Source, coords: Sequence[Node], taps: int = 1) -> Access:
        slopes: dict[str, dict[int, Slope]] = defaultdict(dict)
        for d, coord in enumerate(coords):
            for name in sorted(name for name in coord.free if isinstance(name, str)):
                slopes[name][d] = self._slope(definition, coord, name)
        return Access(source, dict(slopes), taps)

    def reads(self, definition: Definition) -> list[Access]:
        if definition not in self._reads:
            stencils: dict[tuple[Source, tuple[Node, ...]], int] = defaultdict(int)
            for read in definition.calls:
                stencils[read.ref, tuple(split_constant(coord)[0] for coord in read.args)] += 1
            self._reads[definition] = [self.at(definition, *key, taps) for key, taps in stencils.items()]
        return self._reads[definition]
