"""Infers an output's extent for a call that gives no size.

Each Var is followed from the output back through every read. It ends at "anchors": dimensions of images, of
bounded stages and of histograms, whose extents are known.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Iterator, Set
from enum import IntEnum
from typing import NamedTuple

from pipe.analysis.analysis import Analysis
from pipe.analysis.intervals import Intervals
from pipe.analysis.regions import Interval
from pipe.graph.inputs import Image
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.linear import terms_of
from pipe.ir.node import ZERO, Node, const, walk
from pipe.ir.ops import Op
from pipe.ir.ranges import COORDINATES
from pipe.ir.simplify import maximum


class Dependence(IntEnum):
    """How an index depends on a Var, from most to least direct.

    A chain of reads takes its least direct link.
    """

    IDENTITY = 0
    SHIFTED = 1
    """It moves one step for each of the Var's, forwards or backwards, as in a stencil."""
    CLAMPED = 2
    """It is shifted, under an edge rule or a guard."""
    APPENDED = 3
    """It is shifted back by the whole extent of an input, as when images are put side by side."""
    WARPED = 4
    INDIRECT = 5
    """It depends on the Var only through the values of other reads."""


class _Anchor(NamedTuple):
    """A dimension of known extent that an output's Var reaches, and how it gets there."""

    extent: Node
    dependence: Dependence
    source: Source
    dimension: int

    @property
    def is_table(self) -> bool:
        return isinstance(self.source, Image) and self.source.data is not None


def _is_extent(atom: Node) -> bool:
    return atom.op == Op.ARG and atom.attr[0] == "extent"


def _dependence(index: Node, name: str, other_vars: Set[str | None]) -> Dependence:
    found: dict[Node, Dependence] = {}
    for part in walk([index], lambda each: name in each.free):
        operands = part.args[1:] if part.op == Op.SELECT else part.args
        moving = [arg for arg in operands if arg in found]
        best = min((found[arg] for arg in moving), default=Dependence.INDIRECT)
        if part.op == Op.VAR:
            found[part] = Dependence.IDENTITY
        elif part.op == Op.CALL:
            found[part] = Dependence.INDIRECT
        elif part.op in (Op.MIN, Op.MAX, Op.SELECT):
            found[part] = max(best, Dependence.CLAMPED)
        elif part.op == Op.SUM and len(moving) == 1 and part.free.isdisjoint(other_vars):
            terms = terms_of(part)[0]
            slope, extents = terms[moving[0]], [factor for atom, factor in terms.items() if _is_extent(atom)]
            is_appended = slope == 1 and extents and max(extents) < 0
            own = (
                Dependence.APPENDED
                if is_appended
                else Dependence.SHIFTED
                if abs(slope) == 1
                else Dependence.WARPED
            )
            found[part] = max(best, own)
        else:
            found[part] = max(best, Dependence.WARPED)
    return found[index]


def _reads_along(
    analysis: Analysis, definition: Definition, d: int
) -> Iterator[tuple[Source, int, Dependence]]:
    """Yields each source and dimension whose index moves with dimension `d` of a definition."""
    if definition.coords[d].op != Op.VAR:
        return
    name = definition.coords[d].attr
    other_vars = set(definition.pure) - {name}
    for read, guard in analysis.reads[definition].items():
        least = Dependence.CLAMPED if name in guard.free else Dependence.IDENTITY
        for dimension, index in enumerate(read.args):
            if name in index.free:
                yield read.ref, dimension, max(least, _dependence(index, name, other_vars))


def _bins(analysis: Analysis, update: Definition, d: int) -> Node | None:
    """Counts the bins that a histogram can reach along a dimension. None if it is no histogram."""
    coord = update.coords[d]
    if not coord.free or any(part.op == Op.VAR for part in walk([coord], lambda part: part.op != Op.CALL)):
        return None
    scope = {name: Interval(*map(const, COORDINATES)) for name in update.pure if name}
    scope |= {axis.name: Interval.starting(axis.min, axis.extent) for axis in update.domain}
    return Intervals(scope, analysis.value_of_call)(coord).high + 1


def _anchors(analysis: Analysis, output: Stage, d: int) -> list[_Anchor]:
    """Lists the anchors of an output's dimension: the inputs' first, and the constant images' last."""
    pipeline = analysis.pipeline
    reached: dict[tuple[Source, int], set[Dependence]] = defaultdict(
        set, {(output, d): {Dependence.IDENTITY}}
    )
    extents = {
        (image, i): analysis.arguments("extent", image.name, i)
        for image in pipeline.images
        for i in range(image.dimensions)
    }
    of_inputs = {extent: place for place, extent in extents.items() if place[0] in pipeline.inputs}
    of_stages = []
    for stage in reversed(pipeline.stages):
        for i in range(stage.dimensions):
            low, extent = stage.bounds.get(i, (None, ZERO))
            bins = [count for update in stage.updates if (count := _bins(analysis, update, i)) is not None]
            for dependence in sorted(reached.get((stage, i), ())):
                if low is ZERO and dependence in (Dependence.IDENTITY, Dependence.CLAMPED):
                    if extent in of_inputs:
                        reached[of_inputs[extent]].add(dependence)
                    else:
                        of_stages.append(_Anchor(extent, dependence, stage, i))
                    continue
                of_stages += [_Anchor(maximum(*bins), dependence, stage, i)] if bins else []
                for definition in stage.definitions:
                    for source, dimension, step in _reads_along(analysis, definition, i):
                        if source is not stage:
                            reached[source, dimension].add(max(dependence, step))
    of_images = [
        _Anchor(extents[at], dependence, *at) for at in extents for dependence in sorted(reached[at])
    ]
    return [*(a for a in of_images if not a.is_table), *of_stages, *(a for a in of_images if a.is_table)]


def _is_alike(image: Source, output: Stage, d: int) -> bool:
    """Whether dimension `d` means the same in both. Ranks 2 and 3 share x and y."""
    ranks = {image.dimensions, output.dimensions}
    return len(ranks) == 1 or (d < 2 and ranks == {2, 3})


def _chosen(analysis: Analysis, output: Stage, d: int) -> Node | None:
    """Picks the anchor that sets the default extent, preferring the first input and the most direct reads."""
    anchors, inputs = _anchors(analysis, output, d), analysis.pipeline.inputs
    of_inputs = [anchor for anchor in anchors if anchor.source in inputs]
    if any(anchor.dependence is Dependence.APPENDED for anchor in of_inputs):
        return None
    has_usual = inputs and _is_alike(inputs[0], output, d)
    usual = [analysis.arguments("extent", inputs[0].name, d)] if has_usual else []
    on_usual = min((anchor.dependence for anchor in anchors if anchor.extent in usual), default=None)
    # The result cannot be larger than what is read with no edge rule, so nothing is lost at that size.
    tight = [anchor for anchor in anchors if anchor.dependence <= Dependence.SHIFTED]
    if on_usual is not None and on_usual <= Dependence.SHIFTED:
        return usual[0]
    if on_usual is not None and on_usual < Dependence.INDIRECT:
        return maximum(*usual, *(anchor.extent for anchor in tight[:1] if not anchor.is_table))
    clamped = [
        anchor for anchor in anchors if anchor.dependence is Dependence.CLAMPED and not anchor.is_table
    ]
    if tight and not (tight[0].is_table and clamped):
        return tight[0].extent
    if on_usual is Dependence.INDIRECT:
        return maximum(*usual, *(anchor.extent for anchor in clamped[:1]))
    warped = [anchor for anchor in of_inputs if anchor.dependence is Dependence.WARPED]
    along = clamped or [a for a in warped if a.dimension == d and _is_alike(a.source, output, d)]
    return along[0].extent if along else usual[0] if usual and not warped else None


_known: weakref.WeakKeyDictionary[Analysis, dict[tuple[str, int], Node | None]] = weakref.WeakKeyDictionary()


def default_extent(analysis: Analysis, output: Stage, d: int) -> Node | None:
    """Gives the default extent of an output's unbounded dimension, or None if the pipeline does not tell."""
    known = _known.setdefault(analysis, {})
    if (output.name, d) not in known:
        promised = next(each for each in analysis.original.outputs if each.name == output.name).extents
        known[output.name, d] = analysis.size(promised[d]) if d in promised else _chosen(analysis, output, d)
    return known[output.name, d]
