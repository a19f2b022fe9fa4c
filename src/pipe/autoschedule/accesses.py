"""Access analysis: how far each coordinate of a read moves for one step of each loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from enum import IntEnum
from typing import NamedTuple

from pipe.autoschedule.affine import AffineForm, forms_of, vars_in
from pipe.autoschedule.model import Model
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.linear import split_constant
from pipe.ir.node import Node, depends_on_data, substitution
from pipe.ir.ops import Op

_LONGEST_PERIOD = 16
_MOST_READS = 2000
Offsets = tuple[int, ...]


class Motion(IntEnum):
    """How a coordinate moves along a loop."""

    NONE = 0
    LINEAR = 1
    PERIODIC = 2
    """By a pattern that the compiler can see, as in `x // 2`."""
    COMPUTED = 3
    DATA = 4


class Index(NamedTuple):
    form: AffineForm
    motions: Mapping[str, Motion]
    """For each variable that it depends on."""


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


def _inside(coord: Node) -> Iterator[Node]:
    """Yields the parts of an index that move, away from the edges: of an edge rule, only the first."""
    pending = [coord]
    for part in pending:
        yield part
        is_rule = part.op in (Op.MIN, Op.MAX, Op.SELECT)
        moving = [arg for arg in part.args[-2 * is_rule :] if arg.free and arg.type is coord.type]
        pending += (arg for arg in (moving[:1] if is_rule else moving) if arg not in pending)


def _index(coord: Node, form: AffineForm) -> Index:
    motions = dict.fromkeys(sorted(vars_in([coord])), Motion.LINEAR)
    for part in _inside(coord):
        if part in form.others:
            motion = Motion.DATA if depends_on_data(part) else Motion.COMPUTED
        elif part.op in (Op.DIV, Op.MOD) and part.free:
            motion = Motion.PERIODIC if part.args[1].range[1] <= _LONGEST_PERIOD else Motion.COMPUTED
        else:
            continue
        motions |= {name: max(motions[name], motion) for name in vars_in([part])}
    is_cycle = coord.op == Op.MOD and coord.range[1] < _LONGEST_PERIOD
    return Index(AffineForm({}, 0, frozenset([coord])) if is_cycle else form, motions)


def indices_of(model: Model, definition: Definition, coords: Iterable[Node]) -> dict[Node, Index]:
    forms = forms_of(model, definition, distinct := dict.fromkeys(coords))
    return {coord: _index(coord, forms[coord]) for coord in distinct}


class Accesses:
    """Describes the reads of any definition of a model's pipeline."""

    def __init__(self, model: Model, inline: Set[Stage]) -> None:
        """A read of an `inline` stage, which must have no updates, stands for that stage's own reads."""
        self._model, self._inline = model, inline
        self._reads: dict[Definition, list[Access]] = {}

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
        indices = indices_of(self._model, definition, coords)
        for d, (form, motions) in enumerate(map(indices.__getitem__, coords)):
            for name, motion in motions.items():
                step = 0 if motion == Motion.DATA else form.slopes.get(name, 0)
                slopes[name][d] = Slope(step, motion <= Motion.PERIODIC)
        return Access(source, dict(slopes), len(offsets), tuple(len(set(each)) for each in zip(*offsets)))

    def reads(self, definition: Definition) -> list[Access]:
        if definition not in self._reads:
            stencils: dict[tuple[Source, tuple[Node, ...]], list[Offsets]] = defaultdict(list)
            for source, coords in self._points_read(definition):
                parts = list(map(split_constant, coords))
                stencils[source, tuple(base for base, _ in parts)].append(tuple(n for _, n in parts))
            self._reads[definition] = [self._access(definition, *key, taps) for key, taps in stencils.items()]
        return self._reads[definition]
