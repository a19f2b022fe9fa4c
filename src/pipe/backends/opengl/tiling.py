"""Orders the draws and copies of a call, in tiles wherever a texture would be too large. It uses no driver.

A chain is a pass with those producers that serve it alone. A tile goes through a whole chain on the device.
If no fair tile fits, or tiles would repeat too much of a producer, the chain is cut. What crosses the cut is
put together in the host's memory, unless one texture holds it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

from pipe.analysis.regions import Region
from pipe.backends.opengl.atlas import Box, atlas_of, box_numbers
from pipe.ir.evaluate import Evaluator
from pipe.lower.program import Kernel, Program
from pipe.lower.shaders.fragments import Pass
from pipe.lower.shaders.surfaces import Surface
from pipe.schedule.shaders import Unsupported

_LARGEST_TEXTURE_BYTES = 1 << 28
_MOST_REPEATS = 2
"""How many times over the tiles of a chain may compute a producer."""


class Upload(NamedTuple):
    """Makes a surface's textures anew, from the host's memory."""

    surface: Surface
    box: Box
    is_blank: bool = False
    """Nothing of the surface is needed, but its sampler still wants a texture."""


class Draw(NamedTuple):
    """Makes the textures of a pass's surface anew, unless they are the caller's."""

    each: Pass
    box: Box
    held: Mapping[Surface, Box]
    """What the textures that it reads and writes hold."""


class Download(NamedTuple):
    surface: Surface
    box: Box


Step = Upload | Draw | Download | Kernel
Boxes = dict[Surface, Box]


class _DoesNotFit(Exception):
    def __init__(self, box: Box, cut: Pass) -> None:
        """`cut` is the pass that had better end a chain."""
        self.box, self.cut = box, cut


def _box(region: Region, evaluate: Evaluator) -> Box | None:
    if not evaluate(region.used):
        return None
    box = tuple((evaluate(low), evaluate(high) - evaluate(low) + 1) for low, high in region.spans)
    return box if all(extent > 0 for _, extent in box) else None


def _volume(box: Box) -> int:
    return math.prod(extent for _, extent in box)


def _hull(a: Box, b: Box) -> Box:
    return tuple((min(p, q), max(p + m, q + n) - min(p, q)) for (p, m), (q, n) in zip(a, b))


def _overlap(a: Box, b: Box) -> Box | None:
    box = tuple((max(p, q), min(p + m, q + n) - max(p, q)) for (p, m), (q, n) in zip(a, b))
    return box if all(extent > 0 for _, extent in box) else None


def _with_all_channels(surface: Surface, box: Box) -> Box:
    channels = surface.channels[0], len(surface.channels)
    return tuple(channels if d == surface.channel else span for d, span in enumerate(box))


def _halves(box: Box, d: int) -> list[Box]:
    low, extent = box[d]
    first = (extent + 1) // 2
    return [(*box[:d], span, *box[d + 1 :]) for span in ((low, first), (low + first, extent - first))]


class Tiler:
    def __init__(
        self, program: Program, numbers: Mapping[Any, Any], limit: int, callers: Set[Surface]
    ) -> None:
        """`callers` are the surfaces whose textures the caller gave, which hold their whole windows."""
        self._program, self._numbers, self._limit, self._callers = program, numbers, limit, callers
        self._passes = [each for each in program.kernels if isinstance(each, Pass)]
        evaluate = Evaluator(numbers)
        self._whole: Boxes = {}
        for surface in {s: None for each in self._passes for s in (each.surface, *each.reads)}:
            if (box := _box(surface.whole, evaluate)) is not None:
                self._whole[surface] = _with_all_channels(surface, box)
        self._held: Boxes = {
            surface: tuple((evaluate(span.low), evaluate(span.extent)) for span in surface.storage.spans)
            for surface in callers
        }
        """What each surface's textures hold, as the steps so far leave them."""
        self._blank: set[Surface] = set()

    def _needed(self, region: Region, each: Pass, box: Box) -> Box | None:
        return _box(region, Evaluator({**self._numbers, **box_numbers(each.surface, box)}))

    def _reads(self, each: Pass, box: Box) -> Boxes:
        evaluate, found = Evaluator({**self._numbers, **box_numbers(each.surface, box)}), {}
        for source, region in each.reads.items():
            part = _box(region, evaluate) if source in self._whole else None
            if part is not None and (part := _overlap(part, self._whole[source])) is not None:
                found[source] = _with_all_channels(source, part)
        return found

    def _boxes(self, chain: Sequence[Pass], box: Box) -> Boxes:
        """What one tile of a chain's last pass needs of every surface."""
        boxes = {chain[-1].surface: box}
        for each in reversed(chain):
            for source, part in (
                self._reads(each, boxes[each.surface]).items() if each.surface in boxes else ()
            ):
                boxes[source] = _hull(boxes.get(source, part), part)
        return boxes

    def _excess(self, boxes: Boxes) -> float:
        """How many times the textures for some boxes would have to be halved."""
        ratios = [1.0]
        for surface, box in boxes.items():
            for value, buffer in enumerate(() if surface in self._callers else surface.storage.buffers):
                width, height, *_ = atlas_of(surface, value, box, self._limit)
                size = width * height * buffer.type.bytes() * len(surface.planes(value)[0])
                ratios += [width / self._limit, height / self._limit, size / _LARGEST_TEXTURE_BYTES]
        return sum(math.log2(ratio) for ratio in ratios if ratio > 1)

    def _tiles(self, chain: Sequence[Pass], boxes: Boxes, whole: Boxes) -> Iterator[Boxes]:
        """Halves a tile until it fits, each time along the dimension that helps most."""
        surface = chain[-1].surface
        box = boxes[surface]
        if not self._excess(boxes):
            shares = {s: _volume(boxes[s]) / _volume(whole[s]) for s in boxes.keys() & whole.keys()}
            for each in reversed(chain):
                if shares.get(each.surface, 0) > _MOST_REPEATS * shares[surface]:
                    raise _DoesNotFit(box, each)
            yield boxes
            return
        # Smaller tiles would spend most of their time on the margins that a chain's producers need.
        smallest = dict.fromkeys(surface.long[:2], max(self._limit // 4, 1) if len(chain) > 1 else 1)
        halved = {
            d: self._boxes(chain, _halves(box, d)[0]) for d in surface.long if box[d][1] > smallest.get(d, 1)
        }
        if not halved:
            raise _DoesNotFit(box, chain[len(chain) // 2 - 1])
        best = min(halved, key=lambda d: (round(self._excess(halved[d]), 6), -box[d][1]))
        yield from self._tiles(chain, halved[best], whole)
        yield from self._tiles(chain, self._boxes(chain, _halves(box, best)[1]), whole)

    def _chains(self, cuts: Set[Pass]) -> dict[Pass, list[Pass]]:
        """By their last passes."""
        on_host = {
            b for kernel in self._program.kernels if kernel not in self._passes for b in kernel.buffers
        }
        on_host.update(self._program.externals)
        ends: dict[Pass, Pass] = {}
        for each in reversed(self._passes):
            served = {ends[reader] for reader in ends if each.surface in reader.reads}
            is_end = each in cuts or len(served) != 1 or not on_host.isdisjoint(each.written)
            ends[each] = each if is_end else served.pop()
        return {
            end: [each for each in self._passes if ends[each] is end] for end in dict.fromkeys(ends.values())
        }

    def _refusal(self, each: Pass, pixel: Box) -> Unsupported:
        """Blames an inline stage if it is the one that reads too far, as at an edge that wraps around."""
        source = next(s for s, box in self._reads(each, pixel).items() if self._excess({s: box}))
        culprit = each.surface.name
        for stage, region in each.inline.items():
            box = self._needed(region, each, pixel) if source.source in stage.sources() else None
            if box is not None and all(extent <= self._limit for _, extent in box):
                culprit = stage.name
        limit = self._limit
        return Unsupported(
            f"what one pixel may read of {source.name} does not fit in {limit} x {limit} texels", culprit
        )

    def _tiled_chains(self) -> dict[Pass, tuple[list[Pass], list[Boxes]]]:
        cuts: set[Pass] = set()
        known: dict[tuple[Pass, ...], list[Boxes]] = {}
        while True:
            chains = {end: chain for end, chain in self._chains(cuts).items() if end.surface in self._whole}
            try:
                for end, chain in chains.items():
                    if tuple(chain) not in known:
                        whole = self._boxes(chain, self._whole[end.surface])
                        known[tuple(chain)] = list(self._tiles(chain, whole, whole))
            except _DoesNotFit as failure:
                if len(chain) == 1:
                    raise self._refusal(end, failure.box) from None
                cuts.add(failure.cut)
            else:
                return {end: (chain, known[tuple(chain)]) for end, chain in chains.items()}

    def _provide(self, source: Surface, box: Box | None) -> Iterator[Step]:
        """Sees to it that a source's textures hold a box."""
        held = self._held.get(source)
        if box is None and held is None:
            self._held[source] = _with_all_channels(source, ((0, 1),) * source.source.dimensions)
            yield Upload(source, self._held[source], is_blank=True)
            self._blank.add(source)
        elif box is not None and (held is None or source in self._blank or _hull(held, box) != held):
            whole = self._whole[source]
            self._held[source] = box if self._excess({source: whole}) else whole
            self._blank.discard(source)
            yield Upload(source, self._held[source])

    def _draws(self, chain: Sequence[Pass], boxes: Boxes) -> Iterator[Step]:
        drawn = {each.surface for each in chain if each.surface in boxes}
        for each in (each for each in chain if each.surface in drawn):
            for source in (source for source in each.reads if source not in drawn):
                yield from self._provide(source, boxes.get(source))
            if each.surface not in self._callers:
                self._held[each.surface] = boxes[each.surface]
                self._blank.discard(each.surface)
            yield Draw(each, boxes[each.surface], {s: self._held[s] for s in (each.surface, *each.reads)})

    def steps(self) -> Iterator[Step]:
        """It raises a Refusal if even one pixel of a pass reads more than a texture holds."""
        chains = self._tiled_chains()
        only_on_device: list[Surface] = []

        def fetch(buffers: Set[Any]) -> Iterator[Step]:
            for surface in [s for s in only_on_device if not buffers.isdisjoint(s.storage.buffers)]:
                only_on_device.remove(surface)
                yield Download(surface, self._held[surface])

        for kernel in self._program.kernels:
            if not isinstance(kernel, Pass):
                yield from fetch(set(kernel.buffers))
                yield kernel
            elif kernel in chains:
                chain, tiles = chains[kernel]
                is_kept = len(tiles) == 1 or kernel.surface in self._callers
                for boxes in tiles:
                    yield from self._draws(chain, boxes)
                    if not is_kept:
                        yield Download(kernel.surface, boxes[kernel.surface])
                only_on_device += [kernel.surface] * is_kept
        yield from fetch(set(self._program.externals) - {b for s in self._callers for b in s.storage.buffers})
