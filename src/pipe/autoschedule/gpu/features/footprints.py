"""How much of each source a tile reads, at the typical size."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from pipe.autoschedule.gpu.features.stages import PipelineFeatures
from pipe.graph.stage import Definition, Source, Stage


def typical_extents(
    features: PipelineFeatures,
    first: Sequence[Definition],
    sizes: Mapping[str, int],
    stages: Iterable[Stage],
) -> dict[Source, list[int]]:
    """Gives the extents, halo included, that a tile of the `first` definitions reads of each source.

    Reads are followed through `stages`, which lists consumers first.
    """
    summaries, extents, layouts = features.summaries, features.extents, features.layouts
    boxes: dict[Source, list[tuple[float, float]]] = {}

    def follow(
        definition: Definition, tile: Mapping[str, tuple[float, float]], skipped: Source | None
    ) -> None:
        scope = {name: tile.get(name, (0, extent - 1)) for name, extent in extents[definition].items()}
        for stencil in (each for each in summaries[definition].reads if each.source is not skipped):
            box = []
            for coord, extent in zip(stencil.coords, layouts[stencil.source].extents):
                low, high = coord.low, coord.high + (extent if coord.is_data and not coord.slopes else 0)
                for name, slope in coord.slopes:
                    start, end = scope[name] if slope > 0 else scope[name][::-1]
                    low, high = low + slope * start, high + slope * end
                box.append((low, high))
            known = boxes.get(stencil.source, box)
            boxes[stencil.source] = [(min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(known, box)]

    for definition in first:
        own = summaries[definition].store.source if len(first) > 1 else None
        follow(definition, {name: (0, size - 1) for name, size in sizes.items()}, own)
    for stage in stages:
        for definition in stage.definitions if stage in boxes else ():
            follow(
                definition, {name: ends for name, ends in zip(definition.pure, boxes[stage]) if name}, stage
            )
    return {
        source: [
            min(math.floor(high) - math.floor(low) + 1, most)
            for (low, high), most in zip(box, layouts[source].extents)
        ]
        for source, box in boxes.items()
    }
