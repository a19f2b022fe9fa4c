"""The statements of a host program that find what a tile needs of each surface.

The program keeps three boxes of a surface as numbers: the `whole` that the call needs, the `need` of the
current tile, and the `box` that its textures hold. A box that is not used is one point, since a sampler still
wants a texture.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pipe.analysis.regions import Interval
from pipe.backends.opengl.atlas import atlas_numbers
from pipe.ir.node import FALSE, ONE, TRUE, ZERO, Node, node
from pipe.ir.ops import Op
from pipe.ir.simplify import all_of, maximum, minimum
from pipe.ir.types import BOOL, INDEX
from pipe.lower.host import program as host
from pipe.lower.shaders.fragments import RenderPass
from pipe.lower.shaders.surfaces import Surface

_IS_READ = node(Op.ARG, BOOL, attr=("is_read",))


def flag(kind: str, surface: Surface) -> Node:
    return node(Op.ARG, BOOL, attr=(kind, surface.name))


def box_of(surface: Surface, kind: str) -> list[Interval]:
    """Returns a surface's `whole`, `need` or `box` as the numbers that hold it, with all of its channels."""

    def renamed(number: Node) -> Node:
        word, *rest = number.attr
        return node(Op.ARG, INDEX, attr=(word.replace("box", kind), *rest), limits=number.limits)

    return [
        span if d == surface.channel else Interval.starting(renamed(span.low), renamed(span.extent))
        for d, span in enumerate(surface.box())
    ]


def assign_box(surface: Surface, kind: str, box: Sequence[Interval]) -> host.Assign:
    numbers = box_of(surface, kind)
    pairs = [((numbers[d].extent, box[d].extent), (numbers[d].low, box[d].low)) for d in surface.long]
    return host.Assign(tuple(each for pair in pairs for each in pair))


def assign(number: Node, value: Node) -> host.Assign:
    return host.Assign(((number, value),))


def hold(surface: Surface) -> host.Assign:
    """Sets the numbers that tell shaders where in its textures a surface's `box` lies."""
    return host.Assign(tuple(atlas_numbers(surface)))


def _is_filled(box: Sequence[Interval]) -> Node:
    return all_of([span.low <= span.high for span in box])


def clear(surface: Surface, kind: str) -> host.Block:
    point = [Interval.starting(ZERO, ONE)] * surface.source.dimensions
    return assign_box(surface, kind, point), assign(flag(f"has_{kind}", surface), FALSE)


def find_whole(surface: Surface) -> host.Block:
    spans, used = surface.whole.spans, flag("has_whole", surface)
    is_used = surface.whole.used & _is_filled(spans)
    keep = assign_box(surface, "whole", spans), assign(used, TRUE)
    return *clear(surface, "whole"), *host.when(is_used, *keep)


def _read(d: int) -> Interval:
    """Returns the numbers in which `find_reads` hands one dimension of a box to `include_read`."""
    return Interval(*(node(Op.ARG, INDEX, attr=(f"read_{end}", d)) for end in Interval._fields))


def include_read(source: Surface) -> host.Procedure:
    """Grows a source's `need` to take in what was read of its `whole`."""
    whole, need, has_need = box_of(source, "whole"), box_of(source, "need"), flag("has_need", source)
    read = {d: _read(d) for d in source.long}
    clip = [(span.low, maximum(span.low, whole[d].low)) for d, span in read.items()]
    clip += [(span.high, minimum(span.high, whole[d].high)) for d, span in read.items()]
    grow = host.Assign(tuple(pair for d, span in read.items() for pair in zip(span, span.hull(need[d]))))
    keep = assign_box(source, "need", list(map(_read, range(len(need))))), assign(has_need, TRUE)
    counts = _IS_READ & flag("has_whole", source) & _is_filled(list(read.values()))
    body = host.Assign(tuple(clip)), *host.when(counts, *host.when(has_need, grow), *keep)
    return host.Procedure(f"include read of {source.name}", body)


def find_reads(each: RenderPass, include: Mapping[Surface, host.Procedure]) -> host.Procedure:
    """Makes a pass's `need` the box that it draws, and includes what that reads of each source."""
    body: list[host.Statement] = [assign_box(each.surface, "box", box_of(each.surface, "need"))]
    for source, region in each.reads.items():
        ends = [pair for d in source.long for pair in zip(_read(d), region.spans[d])]
        is_read = flag("has_need", each.surface) & region.used
        body += host.Assign((*ends, (_IS_READ, is_read))), include[source]
    return host.Procedure(f"find reads of {each.name}", tuple(body))
