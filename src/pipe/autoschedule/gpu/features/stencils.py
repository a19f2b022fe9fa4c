"""Describes a definition's accesses as stencils: a slope along each variable, and a constant halo."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from pipe.autoschedule.affine import AffineForm, vars_in
from pipe.graph.stage import Source
from pipe.ir.node import Node, depends_on_data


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
