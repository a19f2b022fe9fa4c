"""Footprints: the box of each source that a box of a definition reads, as a linear function of its corners.

They are measured on bounds inference itself, so they are as loose as the regions that the code will compute.
A box is an array whose last axis holds the low end of each dimension, and then the high ends.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipe.analysis.bounds import Scope, reads
from pipe.analysis.regions import Interval, Region, hull
from pipe.autoschedule.model import Model
from pipe.graph.stage import Definition, Source, Stage, coordinate
from pipe.ir.node import TRUE
from pipe.ir.types import INDEX

Numbers = NDArray[np.float64]

_LONGEST_PROBE = 64


class Footprint(NamedTuple):
    slopes: Numbers
    offsets: Numbers

    def __call__(self, box: Numbers) -> Numbers:
        return box @ self.slopes + self.offsets


def extents_of(box: Numbers) -> Numbers:
    count = box.shape[-1] // 2
    return np.maximum(box[..., count:] - box[..., :count] + 1, 1)


def union(a: Numbers, b: Numbers) -> Numbers:
    count = a.shape[-1] // 2
    return np.concatenate([np.minimum(a, b)[..., :count], np.maximum(a, b)[..., count:]], -1)


class Footprints:
    """A definition's box has a dimension for each of its pure Vars, and then for each of its RVars."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._direct, self.through = cache(self._direct_of), cache(self._through)
        self.gathered = cache(self._gathered)
        self.scope, self.region = cache(self._scope), cache(self._region)

    def _box(self, spans: Iterable[Interval]) -> Numbers:
        return np.array([[*map(self._model.value, span)] for span in spans], float).T.reshape(-1)

    def _scope(self, definition: Definition) -> Numbers:
        """Gives the box of all of a definition's points."""
        return self._box(self._model.bounds.scopes[definition].spans.values())

    def _region(self, source: Source) -> Numbers:
        """Gives the box of all that is stored of a stage, or read of an image."""
        bounds = self._model.bounds
        return self._box(
            (bounds.computed[source] if isinstance(source, Stage) else bounds.needed[source]).spans
        )

    def typical_point(self, definition: Definition) -> Numbers:
        """Gives a point away from the edges and the diagonals, where a mirror or a transpose would hide."""
        low, high = np.split(self.scope(definition), 2)
        return low + np.floor((high - low) * (0.2 + 0.07 * (np.arange(len(low)) % 3)))

    def _probes(self, definition: Definition) -> Numbers:
        """Gives a basis of boxes: a point, and for each variable, a line from it and the far end of that."""
        point, high = self.typical_point(definition), np.split(self.scope(definition), 2)[1]
        moves = np.diag(np.clip(high - point, 1, _LONGEST_PROBE))
        steps = np.block([[0 * moves, moves], [moves, moves]])
        return np.asarray(np.tile(point, 2) + np.vstack([np.zeros(len(steps)), steps]))

    @staticmethod
    def _fitted(probes: Numbers, found: Numbers) -> Footprint:
        slopes = np.linalg.solve(probes[1:] - probes[0], found[1:] - found[0])
        return Footprint(slopes, found[0] - probes[0] @ slopes)

    def _direct_of(self, definition: Definition) -> dict[Source, Footprint]:
        model, names = self._model, list(self._model.bounds.scopes[definition].spans)
        ends = [f"{name} {end}" for end in ("low", "high") for name in names]
        corners = [coordinate(end, INDEX) for end in ends]
        scope = Scope(dict(zip(names, map(Interval, corners, corners[len(names) :]))), TRUE)
        regions: dict[Source, list[Region]] = defaultdict(list)
        for source, region in reads(model.analysis, definition, scope):
            regions[source].append(Region(region.spans))
        probes, found = self._probes(definition), {}
        evaluators = [model.evaluator(dict(zip(ends, map(int, probe)))) for probe in probes]
        for source, parts in regions.items():
            limits = [end for ends in zip(*hull(parts).spans) for end in ends]
            found[source] = self._fitted(
                probes, np.array([[*map(each, limits)] for each in evaluators], float)
            )
        return found

    def _gathered(self, definition: Definition, inline: Sequence[Stage]) -> set[Source]:
        """Finds the sources along which just one step may read nearly anywhere, as in a warp or a table."""
        found = set[Source]()
        readers = [(None, definition), *((stage, each) for stage in inline for each in stage.definitions)]
        for stage, each in readers:
            for source, footprint in self._direct(each).items():
                whole, one = map(
                    extents_of, (self.region(source), footprint(np.tile(self.typical_point(each), 2)))
                )
                if stage in found or np.any((whole > _LONGEST_PROBE) & (2 * one > whole)):
                    found.add(source)
        return found

    def within(self, stage: Stage, definition: Definition, box: Numbers) -> Numbers:
        """Converts a box of a stage to the box of one of its definitions, whose RVars run in full."""
        if not definition.domain and None not in definition.pure:
            return box
        own = [d for d, name in enumerate(definition.pure) if name]
        result = np.broadcast_to(
            self.scope(definition), (*box.shape[:-1], 2 * (len(own) + len(definition.domain)))
        )
        result, count = result.copy(), result.shape[-1] // 2
        result[..., : len(own)] = box[..., own]
        result[..., count : count + len(own)] = box[..., [d + stage.dimensions for d in own]]
        return result

    def _through(self, definition: Definition, inline: Sequence[Stage]) -> dict[Source, Footprint]:
        """Gives the footprints on what is loaded, when the stages in `inline`, consumers first, are not."""
        if not inline:
            return self._direct(definition)
        probes = self._probes(definition)
        boxes = {source: each(probes) for source, each in self._direct(definition).items()}
        for stage in (each for each in inline if each in boxes):
            box = boxes.pop(stage)
            for inner in stage.definitions:
                for source, footprint in self._direct(inner).items():
                    if source is not stage:
                        new = footprint(self.within(stage, inner, box))
                        boxes[source] = union(boxes[source], new) if source in boxes else new
        return {source: self._fitted(probes, found) for source, found in boxes.items()}
