"""Describes a definition's accesses as stencils: a slope along each variable, and a constant halo."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from pipe.autoschedule.model import Model, depends_on_data
from pipe.graph.stage import Definition, Source
from pipe.ir.node import Node, is_const, walk
from pipe.ir.ops import Op
from pipe.ir.types import INDEX

_STRIDE = 64


class AffineForm(NamedTuple):
    """The affine approximation of an index."""

    slopes: Mapping[str, float]
    offset: float = 0
    others: frozenset[Node] = frozenset()
    """The parts of it that are not affine, or that are known only at run time."""
    is_clamped: bool = False


class Coordinate(NamedTuple):
    """One dimension of a stencil."""

    slopes: tuple[tuple[str, float], ...]
    low: float
    high: float
    """The offset of the last tap, as `low` is that of the first."""
    is_clamped: bool
    is_data: bool
    is_offset: bool
    """Whether it is shifted by a number that the compiler does not know, so that it may be misaligned."""


class Stencil(NamedTuple):
    """The accesses of one source that differ only by constants."""

    source: Source
    coords: tuple[Coordinate, ...]
    taps: int
    vars: frozenset[str]
    others: frozenset[Node]
    opaque: frozenset[str]
    """The variables along which the compiler cannot see that neighbouring points read alike."""


def vars_in(parts: Iterable[Node]) -> frozenset[str]:
    return frozenset(name for part in parts for name in part.free if isinstance(name, str))


def _scaled_sum(parts: Iterable[tuple[AffineForm, float]], offset: float) -> AffineForm:
    slopes: dict[str, float] = defaultdict(float)
    others, is_clamped = frozenset[Node](), False
    for form, factor in parts:
        for name, slope in form.slopes.items():
            slopes[name] += slope * factor
        offset += form.offset * factor
        others |= form.others
        is_clamped |= form.is_clamped
    return AffineForm(slopes, offset, others, is_clamped)


def _slope(model: Model, definition: Definition, index: Node, name: str) -> float:
    moved = model.at_centre(definition, index, {name: _STRIDE}) - model.at_centre(definition, index)
    return float(moved / _STRIDE)


def forms_of(model: Model, definition: Definition, coords: Iterable[Node]) -> dict[Node, AffineForm]:
    """Gives the affine approximation of each index within some coordinates."""
    forms: dict[Node, AffineForm] = {}
    for part in walk(coords, lambda index: index.type is INDEX):
        moving = [forms[arg] for arg in part.args[-2:] if arg.free and arg.type is INDEX]
        if part.op == Op.CONST:
            form = AffineForm({}, part.attr)
        elif part.op == Op.VAR:
            form = AffineForm({part.attr: 1})
        elif part.op == Op.SUM:
            form = _scaled_sum(zip((forms[arg] for arg in part.args), part.attr[0]), part.attr[1])
        elif moving and part.op == Op.DIV and is_const(part.args[1]):
            form = _scaled_sum([(moving[0], 1 / part.args[1].attr)], 0)
        elif moving and part.op == Op.MOD and is_const(part.args[1]):
            form = moving[0]
        elif moving and part.op in (Op.MIN, Op.MAX, Op.SELECT):
            form = moving[0]._replace(is_clamped=True)
        else:
            names = sorted(vars_in([part]))
            if depends_on_data(part):
                # A table along one variable, as of a resize's first taps, most likely rises with it.
                slopes = dict.fromkeys(names if len(names) == 1 else (), 1.0)
            else:
                slopes = {name: _slope(model, definition, part, name) for name in names}
            form = AffineForm(slopes, 0, frozenset([part]))
        forms[part] = form
    return forms


def stencils_of(
    forms: Mapping[Node, AffineForm], accesses: Sequence[tuple[Source, tuple[Node, ...]]]
) -> list[Stencil]:
    """Groups accesses into stencils."""
    lines = {index: (tuple(sorted(form.slopes.items())), form.others) for index, form in forms.items()}
    alike: dict[Hashable, list[tuple[Source, tuple[Node, ...]]]] = defaultdict(list)
    for source, coords in accesses:
        alike[source, *(lines[coord] for coord in coords)].append((source, coords))

    def coordinate(taps: Sequence[Node]) -> Coordinate:
        offsets, is_clamped = [forms[tap].offset for tap in taps], any(forms[tap].is_clamped for tap in taps)
        slopes, others = lines[taps[0]]
        return Coordinate(
            slopes, min(offsets), max(offsets), is_clamped, depends_on_data(taps[0]), bool(others)
        )

    found = []
    for group in alike.values():
        (source, first), by_dimension = group[0], zip(*(coords for _, coords in group))
        others = frozenset(part for coord in first for part in forms[coord].others)
        coordinates = tuple(map(coordinate, by_dimension))
        found.append(Stencil(source, coordinates, len(group), vars_in(first), others, vars_in(others)))
    return found
