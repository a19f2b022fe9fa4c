"""The statements of a host program that draw chains of passes, in tiles if no texture can hold them.

A chain is a pass with those producers that serve it alone. A tile goes through a whole chain on the device.
If no fair tile fits, or tiles would repeat too much of a producer, the chain runs one pass at a time. What
leaves a chain is put together in the host's memory, unless one texture holds it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence, Set

from pipe.analysis.regions import Interval
from pipe.backends.opengl import footprints
from pipe.backends.opengl.atlas import TEXTURE_LIMIT, excess
from pipe.backends.opengl.capabilities import passes_of
from pipe.backends.opengl.drawer import Drawer
from pipe.backends.opengl.footprints import assign, assign_box, box_of, clear, flag, hold
from pipe.backends.opengl.operations import DropTexture
from pipe.ir.node import FALSE, ONE, TRUE, ZERO, Node, node, walk
from pipe.ir.ops import Op
from pipe.ir.simplify import all_of, compare, maximum, select
from pipe.ir.types import INDEX
from pipe.lower.host import program as host
from pipe.lower.host.program import Place
from pipe.lower.program import Kernel, loops_in
from pipe.lower.shaders.fragments import RenderPass
from pipe.lower.shaders.surfaces import Surface, texture_number

_MOST_REPEATS = 2
"""How many times over the tiles of a chain may compute a producer."""


def _read_by(kernels: Iterable[Kernel]) -> set[Surface]:
    return {source for kernel in kernels if isinstance(kernel, RenderPass) for source in kernel.reads}


def hold_all(surface: Surface) -> host.Block:
    """Describes a texture of the caller's, which holds all of its array."""
    return assign_box(surface, "box", surface.storage.spans), hold(surface)


def _volume(box: Sequence[Interval]) -> Node:
    return math.prod((span.extent for span in box), start=ONE)


def _excess(surface: Surface) -> Node:
    return node(Op.ARG, INDEX, attr=("excess", surface.name))


def chains_of(drawer: Drawer) -> dict[object, list[RenderPass]]:
    """Groups passes into chains, by their last. A producer that every tile needs whole ends one too.

    No chain crosses the edge of a loop.
    """
    passes, ends = passes_of(drawer.program), dict[RenderPass, RenderPass]()
    parts = [part for loop in loops_in(drawer.program.work) for part in (loop.step, loop.test)]
    inside = {item: part for part in parts for item in part}
    for each in reversed(passes):
        readers = [reader for reader in ends if each.surface in reader.reads]
        served = {ends[reader] for reader in readers}
        is_shared = not all(_moves_with_the_tile(reader, each.surface) for reader in readers)
        is_shared |= any(inside.get(reader) is not inside.get(each) for reader in readers)
        is_shared |= not each.written.isdisjoint(drawer.carried)
        is_end = len(served) != 1 or is_shared or drawer.is_wanted_on_host(each.surface)
        ends[each] = each if is_end else served.pop()
    return {end: [each for each in passes if ends[each] is end] for end in ends.values()}


def _moves_with_the_tile(reader: RenderPass, source: Surface) -> bool:
    leaves = set(walk(end for span in reader.reads[source].spans for end in span))
    return any(texture_number("box_min", reader.surface.name, d) in leaves for d in reader.surface.long)


class Steps:
    """A procedure for each thing that is done to a surface, which all chains share."""

    def __init__(self, drawer: Drawer) -> None:
        self.drawer, surfaces, passes = drawer, drawer.surfaces, passes_of(drawer.program)
        sources = _read_by(passes)
        include = {s: footprints.include_read(s) for s in sources}
        self.clear = {s: host.Procedure(f"clear {s.name}", clear(s, "need")) for s in sources}
        self.weigh = {s: host.Procedure(f"weigh {s.name}", (self._weigh(s),)) for s in surfaces}
        self.provide = {s: host.Procedure(f"provide {s.name}", self._provide(s)) for s in sources}
        self.draw = {p: host.Procedure(f"draw {p.name}", drawer.draw(p)) for p in passes}
        self.find_reads = {p: footprints.find_reads(p, include) for p in passes}

    def _weigh(self, surface: Surface) -> host.Assign:
        amount = excess(surface, box_of(surface, "need"))
        return assign(_excess(surface), select(self.drawer.is_callers(surface), 0, amount))

    def _provide(self, source: Surface) -> host.Block:
        """Uploads what the tile needs of a source, or all of it for good if that fits."""
        whole = box_of(source, "whole")
        is_needed, is_kept = flag("has_need", source), flag("is_on_device", source)
        keep = assign_box(source, "box", whole), assign(is_kept, TRUE)
        return host.when(
            ~is_kept,
            assign_box(source, "box", box_of(source, "need")),
            *host.when(is_needed & (excess(source, whole) <= 0), *keep),
            hold(source),
            *self.drawer.upload(source, is_needed),
        )


class Chain:
    def __init__(self, steps: Steps, passes: Sequence[RenderPass], read_later: Set[Surface]) -> None:
        """`read_later` has the surfaces that passes after this chain read."""
        self._steps, self._drawer, self._passes, self._read_later = steps, steps.drawer, passes, read_later
        self._result = result = passes[-1].surface
        self._readers: dict[Surface, list[RenderPass]] = {}
        for each in passes:
            for source in each.reads:
                self._readers.setdefault(source, []).append(each)
        self._inside = [each.surface for each in passes[:-1]]
        self._outside = [source for source in self._readers if source not in self._inside]
        self._is_whole = flag("is_untiled", result)

    def statements(self) -> host.Block:
        steps, result, surfaces = self._steps, self._result, (*self._readers, self._result)
        tile, whole = box_of(result, "need"), box_of(result, "whole")
        # Smaller tiles would spend most of their time on the margins that a chain's producers need.
        least = maximum(TEXTURE_LIMIT // 4, 1) if self._inside else ONE
        spans = (
            host.TileSpan(tile[d].low, tile[d].extent, least if d in result.long[:2] else ONE)
            for d in result.long
        )
        measure: host.Block = (
            assign(self._is_whole, all_of([compare(Op.EQ, a.extent, b.extent) for a, b in zip(tile, whole)])),
            *(steps.clear[source] for source in self._readers),
            *(steps.find_reads[each] for each in reversed(self._passes)),
            *(steps.weigh[surface] for surface in surfaces),
        )
        tests = sum(map(_excess, surfaces), ZERO), self._is_wasteful()
        partition = host.Partition(
            result.name, tuple(spans), measure, *tests, tuple(self._tile()), self._otherwise()
        )
        start = assign_box(result, "need", whole), assign(flag("has_need", result), TRUE)
        finished = [surface for surface in (*self._outside, result) if surface not in self._read_later]
        return (
            *host.when(flag("has_whole", result), *start, partition),
            *host.when(self._drawer.is_callers(result), *hold_all(result)),
            *(DropTexture(buffer) for surface in finished for buffer in surface.storage.buffers),
        )

    def _is_wasteful(self) -> Node:
        tile, whole = (_volume(box_of(self._result, kind)) for kind in ("need", "whole"))
        found = FALSE
        for producer in self._inside:
            part, all_of_it = (_volume(box_of(producer, kind)) for kind in ("need", "whole"))
            found |= flag("has_need", producer) & (part * whole > all_of_it * tile * _MOST_REPEATS)
        return found & ~self._is_whole

    def _tile(self) -> Iterator[host.Statement]:
        drawer, result = self._drawer, self._result
        for each in self._passes:
            for source in each.reads:
                if source in self._outside and self._readers[source][0] is each:
                    yield self._steps.provide[source]
            yield self._steps.draw[each]
            for source in (source for source in each.reads if self._readers[source][-1] is each):
                is_last_use = FALSE if source in self._read_later else self._is_whole
                is_done = TRUE if source in self._inside else ~flag("is_on_device", source) | is_last_use
                yield from host.when(is_done, *map(DropTexture, source.storage.buffers))
        is_callers, is_wanted = drawer.is_callers(result), drawer.is_wanted_on_host(result)
        yield from host.when(~is_callers if is_wanted else ~self._is_whole, *drawer.download(result))
        yield from host.when(~is_callers & ~self._is_whole, *map(DropTexture, result.storage.buffers))
        yield assign(flag("is_on_device", result), is_callers | self._is_whole)

    def _otherwise(self) -> host.Block:
        if not self._inside:
            return tuple(self._refusals())
        body: list[host.Statement] = []
        for i, each in enumerate(self._passes):
            read_later = _read_by(self._passes[i + 1 :]) | self._read_later
            body += Chain(self._steps, [each], read_later).statements()
            for source in each.reads:
                if source in self._inside and source not in read_later:
                    body += [host.Free(Place(buffer, False)) for buffer in source.storage.buffers]
        return tuple(body)

    def _refusals(self) -> Iterator[host.Statement]:
        """Names the stage of which one pixel reads too much. It may be inline, as a wrapping edge is."""
        (each,) = self._passes
        too_large = " does not fit in ", TEXTURE_LIMIT, " x ", TEXTURE_LIMIT, " texels"
        for source in each.reads:
            fits, reason = _excess(source) <= 0, (f"what one pixel may read of {source.name}", *too_large)
            for stage, region in reversed(list(each.inline.items())):
                if source.source in stage.sources():
                    is_small = region.used & all_of([span.extent <= TEXTURE_LIMIT for span in region.spans])
                    yield host.Require(fits | ~is_small, stage.name, reason)
            yield host.Require(fits, each.surface.name, reason)
        yield host.Require(FALSE, each.surface.name, ("what one pixel may read", *too_large))
